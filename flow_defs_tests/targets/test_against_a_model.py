"""Random sequences of loads in every mode, against a small model in memory."""

import json
import uuid

from hypothesis import given, settings
from hypothesis import strategies as st

from flow_defs.testing.sandbox import in_order
from flow_defs_tests.sandbox import Sandbox

COLUMNS = {"k1": "int", "k2": "string", "age": "int", "a": "string", "b": "string"}
SCHEMA = {name: {"type": kind, "optional": name in "ab"} for name, kind in COLUMNS.items()}
TEXTS = st.sampled_from([None, "x", "it's", 'a/b="c"', "100%25"])
RECORDS = st.fixed_dictionaries(
    {"k1": st.integers(0, 1), "k2": st.sampled_from(["p", "q'"]), "age": st.none() | st.integers(0, 2)},
    optional={"a": TEXTS, "b": TEXTS},
)


def loads(*modes):
    files = st.lists(st.lists(RECORDS, max_size=5), min_size=1, max_size=2)
    return st.lists(st.tuples(st.sampled_from(modes), files), min_size=2, max_size=4)


def fresh(template, mode_names, **output):
    """A new project whose table lies where the template's would."""
    box = Sandbox(template.root.parent / uuid.uuid4().hex, **template.settings)
    box.target_defaults = template.target_defaults
    name = f"t{uuid.uuid4().hex[:12]}"
    for mode in mode_names:
        box.pipeline(
            mode, SCHEMA, {"target": name, "mode": mode, **output}, source={"read": "incremental", "delivery": "run"}
        )
    return box, name


def load(box, mode, files):
    for records in files:
        box.put(f"{mode}/{len(box.listing('inbox')):03}.json", json.dumps(records), modified=100)
    result = box.run(mode, "files.include_failed=false", "files.skip_identical=false", "chunking.records=3")
    return result, [record for records in files for record in records]


def whole(record):
    return {name: record.get(name) for name in COLUMNS}


def age(record):
    return -1 if record["age"] is None else record["age"]


def examples(box):
    return settings(max_examples=6 if "s3" in box.settings else 20)


def test_datasets(anywhere):
    modes = ("append", "overwrite", "overwrite_partitions")

    @examples(anywhere)
    @given(loads(*modes))
    def check(steps):
        box, name = fresh(anywhere, modes, partition_columns=["a", "k1"])
        box.target(name, COLUMNS)
        model = []
        for mode, files in steps:
            result, records = load(box, mode, files)
            new = [whole(record) for record in records]
            replaced = {(row["a"], row["k1"]) for row in new} if mode == "overwrite_partitions" else ()
            model = [row for row in model if mode != "overwrite" and (row["a"], row["k1"]) not in replaced] + new
            assert result.outputs[name]["written"] == len(new), result.error
            assert box.rows(name) == in_order(tuple(row.values()) for row in model)

    check()


def test_entities(anywhere):
    modes = ("upsert", "insert", "overwrite")

    @examples(anywhere)
    @given(loads("upsert", *modes), st.booleans())
    def check(steps, ordered):
        box, name = fresh(anywhere, modes)
        box.target(name, COLUMNS, ["k1", "k2"], **({"order_by": "age"} if ordered else {}))
        model = {}
        for mode, files in steps:
            result, records = load(box, mode, files)
            keys = [(record["k1"], record["k2"]) for record in records]
            if mode == "insert" and (len(set(keys)) < len(keys) or set(keys) & set(model)):
                assert result.fault == "data"
                for file in (box.root / "inbox/insert").iterdir():
                    file.rename(box.root / "inbox" / f"away-{file.name}")
            else:
                model = {} if mode == "overwrite" else model
                for record in sorted(records, key=age) if ordered else records:
                    stored = model.get((record["k1"], record["k2"]))
                    if not (ordered and stored and age(record) < age(stored)):
                        model[record["k1"], record["k2"]] = whole(
                            (stored or {}) | record if mode == "upsert" else record
                        )
                counts = result.outputs[name]
                assert counts["written"] + counts["superseded"] == len(records)
            assert box.rows(name) == in_order(tuple(row.values()) for row in model.values())

    check()
