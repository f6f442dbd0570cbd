"""Readers that skip files by our statistics get the same rows as from a full scan."""

import json
import math
import operator
import subprocess
import sys
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import QueryBuilder
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from flow_defs_tests.sandbox import Sandbox
from flow_defs_tests.upkeep.eager import eager_upkeep

letters = st.text('az\u00e9\uffff\U0001f600\U00020bb7\U0010fffd"\\', min_size=1, max_size=3)
KINDS = {
    "string": (pa.string(), st.builds(operator.add, st.sampled_from(["", "m" * 31, "m" * 58, "m" * 300]), letters)),
    "int": (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    "float": (pa.float64(), st.sampled_from([math.nan, math.inf, -math.inf, 0.0, -0.0, 0.1, -1e300, 5e-324])),
    "decimal(12,2)": (pa.decimal128(12, 2), st.decimals(-(10**9), 10**9, places=2)),
    "decimal(38,9)": (pa.decimal128(38, 9), st.integers(0, 9).map(lambda n: Decimal(f"{10**20}.00000000{n}"))),
    "date": (pa.date32(), st.dates(date(1, 1, 2))),
    "timestamp": (pa.timestamp("us", "UTC"), st.integers(0, 2000).map(lambda n: datetime(2026, 1, 1, 0, 0, 0, n, UTC))),
}
COLUMNS = {f"c{index}": kind for index, kind in enumerate(KINDS)}
files = st.lists(
    st.lists(
        st.tuples(*(st.one_of(values, values, st.none()) for _, values in KINDS.values())), min_size=1, max_size=3
    ),
    min_size=2,
    max_size=3,
)
TESTS = {"=": operator.eq, "<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


def loaded(folder, deliveries, key=None):
    box, number = Sandbox(folder), 0
    box.target("t", {"id": "int"} | COLUMNS, key)
    box.pipeline("p", {"id": "int"} | COLUMNS, "t")
    for index, rows in enumerate(deliveries):
        arrays = [pa.array(values, KINDS[kind][0]) for values, kind in zip(zip(*rows, strict=True), KINDS, strict=True)]
        ids, number = pa.array(range(number, number + len(rows))), number + len(rows)
        pq.write_table(pa.table([ids, *arrays], ["id", *COLUMNS]), box.put(f"p/{index}.parquet", ""))
        box.load("p", "errors.mode=forgiving")
    return box


def as_sql(kind, value):
    text = str(value).replace("'", "''")
    return (
        f"'{text}'"
        if kind == "string"
        else f"CAST('{text}' AS {kind.replace('int', 'bigint').replace('float', 'double')})"
    )


def conditions(whole):
    for name in COLUMNS:
        for value in dict.fromkeys(whole[name].drop_null().to_pylist()):
            yield from ((name, symbol, value) for symbol in TESTS)


def ids(table):
    return sorted(pa.table(table)["id"].to_pylist())


@settings(max_examples=10, phases=[Phase.explicit, Phase.generate])
@given(deliveries=files, is_merged=st.booleans())
@example(
    deliveries=[[("a", 1, value, None, None, None, None) for value in (1.0, math.nan)], [(None,) * 7]], is_merged=False
)
def test_skipping_readers(tmp_path, deliveries, is_merged):
    box = loaded(tmp_path / uuid.uuid4().hex, deliveries)
    if is_merged:
        box.ask("maintain")
    delta = box.delta("t")
    whole = pa.concat_tables(
        pq.read_table(file).cast(pa.schema(delta.schema().to_arrow())) for file in delta.file_uris()
    )
    dataset, lazy, frame = delta.to_pyarrow_dataset(), pl.scan_delta(delta), pl.DataFrame(whole)
    query = QueryBuilder().register("t", delta)
    for name, symbol, value in conditions(whole):
        test = TESTS[symbol]
        in_arrow = test(pc.field(name), pa.scalar(value, whole[name].type))
        assert ids(dataset.to_table(["id"], in_arrow)) == ids(whole.filter(in_arrow)), (name, symbol, value)
        in_polars = test(pl.col(name), pl.lit(value, frame[name].dtype))
        assert ids(lazy.filter(in_polars).collect()) == ids(frame.filter(in_polars)), (name, symbol, value)
        in_sql = f"{name} {symbol} {as_sql(COLUMNS[name], value)}"
        every = pa.table(query.execute(f"SELECT id, {in_sql} AS is_in FROM t").read_all())
        skipping = query.execute(f"SELECT id FROM t WHERE {in_sql}").read_all()
        assert ids(skipping) == ids(every.filter(every["is_in"])), in_sql
    for name in COLUMNS:
        for test in (pc.field(name).is_null(), pc.field(name).is_valid()):
            assert ids(dataset.to_table(["id"], test)) == ids(whole.filter(test))
        for test in (pl.col(name).is_null(), pl.col(name).is_not_null()):
            assert ids(lazy.filter(test).collect()) == ids(frame.filter(test))


def test_a_file_with_nan_has_no_bounds_when_an_upsert_has_copied_it(box):
    box.target("t", {"id": "int", "x": "float"}, ["id"]).pipeline("p", {"id": "int", "x": "float"}, "t")
    for name, lines in {"a": "1,1\n2,NaN\n3,3\n", "b": "3,0\n"}.items():
        box.put(f"p/{name}.csv", f"id,x\n{lines}")
        box.load("p")
    assert ids(QueryBuilder().register("t", box.delta("t")).execute("SELECT id FROM t WHERE x > 5").read_all()) == [2]


def test_clickhouse_finds_the_edges(tmp_path):
    stamp = datetime(2026, 1, 1, 0, 0, 0, 999, UTC)
    edges = ("m" * 300 + "z", 2**63 - 1, 0.1, Decimal("0.07"), Decimal(f"{10**20}.000000001"), date(2026, 1, 1), stamp)
    box = loaded(tmp_path, [[edges], [(None,) * 7]])
    texts = [str(value).removesuffix("+00:00") for value in edges]
    tests = [
        f"{name} {symbol} '{text}'" for name, text in zip(COLUMNS, texts, strict=True) for symbol in ("=", ">=", "<=")
    ]
    script = (
        "import sys, chdb\n"
        "for test in sys.argv[2:]:\n"
        "    print(chdb.query(f\"SELECT id FROM deltaLakeLocal('{sys.argv[1]}') WHERE {test}\").data().split())"
    )
    command = [sys.executable, "-c", script, box.root / "warehouse/t", *tests]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env={"TZ": "UTC"})
    assert done.stdout.splitlines() == ["['0']"] * len(tests), done.stderr


def test_the_bounds_are_exact(tmp_path):
    stamp = datetime(2026, 1, 1, 0, 0, 0, 999, UTC)
    rows = [("b", 5, 0.5, Decimal("1.25"), None, date(2026, 1, 2), stamp), ("a", -1, 2.0, None, None, None, stamp)]
    log = loaded(tmp_path, [rows]).root / "warehouse/t/_delta_log"
    actions = map(json.loads, max(log.glob("*.json")).read_text().splitlines())
    [found] = [json.loads(action["add"]["stats"]) for action in actions if "add" in action]
    same = {"c3": 1.25, "c5": "2026-01-02", "c6": "2026-01-01T00:00:00.000999Z"}
    assert found["minValues"] == {"id": 0, "c0": "a", "c1": -1, "c2": 0.5} | same
    assert found["maxValues"] == {"id": 1, "c0": "b", "c1": 5, "c2": 2.0} | same
    assert {name: nulls for name, nulls in found["nullCount"].items() if nulls} == {"c3": 1, "c4": 2, "c5": 1}


@settings(max_examples=10, phases=[Phase.generate])
@given(deliveries=st.lists(st.lists(KINDS["string"][1], min_size=1, max_size=4), min_size=3, max_size=4))
def test_an_upsert_that_skips_files_finds_every_key(tmp_path, deliveries):
    box, expected = Sandbox(tmp_path / uuid.uuid4().hex).target("t", {"id": "string", "n": "int"}, ["id"]), {}
    box.pipeline("p", {"id": "string", "n": "int"}, "t")
    with eager_upkeep():
        for number, keys in enumerate(deliveries):
            box.put(f"p/{number}.json", json.dumps([{"id": key, "n": number} for key in keys + deliveries[0][:1]]))
            box.load("p")
            expected |= dict.fromkeys(keys + deliveries[0][:1], number)
    assert box.rows("t") == sorted(expected.items())


@pytest.mark.parametrize("name", ["\U00020bb7\u7530", "\U0010ffff", "\U0001f600"])
def test_rare_characters_in_keys_and_partitions(box, name):
    fields = {"id": "string", "n": "int"}
    box.target("by_key", fields, ["id"]).target("by_part", fields)
    by_part = {"target": "by_part", "mode": "overwrite_partitions", "partition_columns": ["id"]}
    box.pipeline("p", fields, ["by_key", by_part], source={"read": "incremental"})
    with eager_upkeep():
        for number in (1, 2):
            box.put(f"p/{number}.csv", f"id,n\n{name},{number}\n")
            box.load("p")
    assert box.rows("by_key") == box.rows("by_part") == [(name, 2)]
