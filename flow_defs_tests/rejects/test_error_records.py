import csv
import io
import json
import uuid

import pytest
from confluent_kafka import Consumer, TopicPartition
from hypothesis import given, settings
from hypothesis import strategies as st

from flow_defs_tests.sandbox import Sandbox

pytestmark = pytest.mark.usefixtures("any_ledger")

N = {"id": "int", "n": "int", "zip": "string"}
FORGIVING = {"errors": {"mode": "forgiving"}}
REPLAY = "reprocess.replay=true"


def flow(box, content, key=None, schema=N, **more):
    box.target("t", N, key).pipeline("p", schema, more.pop("output", "t"), **{"runtime": FORGIVING} | more)
    box.put("p/a.csv", f"id,n,zip\n{content}")


def edit(box, change, delimiter=","):
    export = box.root / "export.csv"
    assert box.cli("errors", "p", "--export", export).status == 0
    rows = list(csv.DictReader(io.StringIO(export.read_text("utf-8-sig"), newline="")))
    with export.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(filter(None, map(change, rows)))
    return export


LINES = {"good": "{},1,a", "filtered": "{},0,a", "bad": "{},x,a", "short": "{}", "keyless": ",1,a", "repeat": "0,2,b"}


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from(list(LINES)), max_size=12),
    st.sampled_from(["strict", "forgiving", "inline"]),
    st.integers(1, 5),
)
@pytest.mark.parametrize("any_ledger", ["sqlite"], indirect=True)
def test_the_counts_balance(tmp_path, kinds, mode, chunk):
    box = Sandbox(tmp_path / uuid.uuid4().hex).target("all", N)
    content = "".join(LINES[kind].format(number) + "\n" for number, kind in enumerate(kinds, start=1))
    flow(box, content, ["id"], output=["t", "all"], steps=[{"filter": "n IS DISTINCT FROM 0"}])
    result = box.run("p", f"errors.mode={mode}", f"chunking.records={chunk}")
    aside = ("short", "keyless") if mode == "inline" else ("short", "keyless", "bad")
    rejected = [line for line, kind in enumerate(kinds, start=2) if kind in aside]
    assert [error["line"] for error in box.errors("p")] == rejected
    assert (result.records_read, result.records_rejected) == (len(kinds), len(rejected))
    if mode == "strict" and rejected:
        assert (result.status, box.rows("t"), box.rows("all")) == ("failed", [], [])
        return
    entity = result.outputs["t"]
    assert (result.records_filtered, entity["superseded"]) == (
        kinds.count("filtered"),
        max(0, kinds.count("repeat") - 1),
    )
    assert (
        len(box.rows("t")) + entity["superseded"]
        == len(box.rows("all"))
        == len(kinds) - len(rejected) - result.records_filtered
    )


@pytest.mark.parametrize("mode", ["forgiving", "inline"])
@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ("threshold=2", "succeeded"),
        ("threshold=1", "failed"),
        ("max_percent=50", "succeeded"),
        ("max_percent=49.9", "failed"),
    ],
)
def test_limits_count_the_whole_load(box, mode, limit, status):
    flow(box, "1,x,a\n")
    box.put("p/b.csv", "id,n,zip\n2,2,a\n3,y,a\n")
    box.put("p/c.csv", "id,n,zip\n4,4,a\n")
    assert box.run("p", f"errors.mode={mode}", f"errors.{limit}").status == status
    assert status == "succeeded" or box.statuses("p") == {"a.csv": "failed", "b.csv": "failed", "c.csv": "pending"}


def test_an_error_record(box):
    flow(box, '1,1,"two\nlines"\nx, y ,00420\n')
    failed = box.run("p", "errors.mode=strict")
    [first] = box.errors("p")
    result = box.load("p")
    [error] = box.errors("p")
    assert (first["id"], first["run_id"], first["committed"]) == (error["id"], failed.run_id, False)
    expected = {
        "pipeline": "p",
        "run_id": result.run_id,
        "file": "p/a.csv",
        "line": 4,
        "stage": "schema",
        "field": "id",
    }
    assert error == error | expected | {"record": {"id": "x", "n": " y ", "zip": "00420"}}
    assert "Also n: " in error["message"]
    assert [
        len(box.errors("p", *f)) for f in (("--field", "ID"), ("--field", "n"), ("--file", "p/a*"), ("--code", "none"))
    ] == [1, 0, 1, 0]
    assert len(box.listing("errors")) == 1


def test_discard_only_counts(box):
    flow(box, "x,1,a\n")
    assert box.load("p", "errors.to=discard").records_rejected == 1
    assert (box.errors("p"), box.listing("errors")) == ([], [])


def test_a_replay_lands_each_record_once(box):
    flow(
        box,
        "1,50,a\n2,x,a\n",
        schema=N | {"n": {"type": "int", "max": "9"}},
        runtime=FORGIVING | {"metadata": {"columns": ["source_line"]}},
    )
    box.load("p")
    still_bad = box.errors("p")[1]["id"]
    box.pipeline("p", N, "t", runtime=FORGIVING | {"metadata": {"columns": ["source_line"]}})
    for read in (2, 1):
        assert box.load("p", REPLAY).records_read == read
        assert (box.rows("t", "id", "_source_line"), [error["id"] for error in box.errors("p")]) == (
            [(1, 2)],
            [still_bad],
        )
    assert box.load("p", REPLAY, "errors.mode=strict").records_rejected == 1
    assert ([error["id"] for error in box.errors("p")], box.statuses("p")) == ([still_bad], {"a.csv": "processed"})


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_a_corrected_export_is_safe_and_exact(box, delimiter):
    flow(box, "-1,=cmd(),=SUM(A1)\n2,x,'quoted\n3,too,many,fields\n4,left,out\n")
    box.load("p")

    def correct(row):
        assert not any(cell.startswith(("=", "+", "-", "@")) for cell in row.values())
        if row["record"]:
            return row | {"record": "3,3,z"}
        return None if row["record.id"] == "4" else row | {"record.n": "7"}

    export = edit(box, correct, delimiter)
    assert box.ask("replay", "p", export)["records_read"] == 3
    assert box.ask("replay", "p", "--from", export)["status"] == "skipped"
    assert box.rows("t") == [(-1, 7, "=SUM(A1)"), (2, 7, "'quoted"), (3, 3, "z")]
    assert [error["line"] for error in box.errors("p")] == [5]


@pytest.mark.parametrize(
    ("change", "words"),
    [({"record.zip": "420"}, "record.zip: row 2"), ({"id": "e123"}, "no such error"), ({"id": ""}, "no id")],
)
def test_a_damaged_export_is_refused(box, change, words):
    flow(box, "1,x,00420\n")
    box.load("p")
    outcome = box.cli("replay", "p", edit(box, lambda row: row | {"record.n": "1"} | change))
    assert (outcome.status, words in outcome.err, len(box.errors("p"))) == (2, True, 1)


def test_a_json_export_may_be_one_record_but_nothing_else(box):
    flow(box, "1,x,a\n")
    box.load("p")
    for text in ("null", "true", "[1]"):
        assert box.cli("replay", "p", box.write("fixed.json", text)).status == 2
    box.ask("replay", "p", box.write("fixed.json", json.dumps(box.errors("p")[0]).replace('"x"', "2")))
    assert box.rows("t") == [(1, 2, "a")]


def test_a_replayed_record_keeps_its_place(anywhere):
    box, strict_zip = anywhere, N | {"zip": {"type": "string", "pattern": "ok"}}
    flow(box, "1,1,ok\n1,2,replayed\n2,1,same file\n2,2,ok\n3,1,later load\n4,1,other columns\n", ["id"], strict_zip)
    box.load("p")
    box.put("p/b.csv", "id,n,zip\n3,2,ok\n")
    box.load("p")
    box.pipeline("q", {"id": "int", "n": "int"}, "t")
    box.put("q/a.csv", "id,n\n4,9\n")
    box.load("q")
    box.ask("maintain")
    box.pipeline("p", N, "t")
    assert box.load("p", REPLAY).outputs["t"]["superseded"] == 2
    assert box.rows("t") == [(1, 2, "replayed"), (2, 2, "ok"), (3, 2, "ok"), (4, 9, "other columns")]


@pytest.mark.parametrize(("mode", "left"), [("overwrite", [5]), ("overwrite_partitions", [3, 4, 5])])
def test_a_replay_completes_an_overwrite_and_revives_nothing(box, mode, left):
    output, source = {"target": "t", "mode": mode, "partition_columns": ["zip"]}, {"read": "incremental"}
    flow(
        box,
        "1,1,a\n2,99,a\n3,1,b\n4,99,b\n",
        schema=N | {"n": {"type": "int", "max": "9"}},
        output=output,
        source=source,
    )
    box.load("p")
    box.put("p/b.csv", "id,n,zip\n5,1,a\n")
    box.load("p")
    box.pipeline("p", N, output, source=source)
    box.load("p", REPLAY)
    assert (box.column("t", "id"), box.errors("p")) == (left, [])


@pytest.mark.parametrize("corrected", [False, True])
def test_a_record_kept_as_it_stood_goes_through_no_step_twice(box, corrected):
    steps = [{"map": {"n": "n * 100"}}, {"map": {"id": "zip::INT"}}]
    flow(box, "1,2,x\n", steps=steps, runtime={"errors": {"mode": "forgiving", "record": "current"}})
    box.load("p")
    assert box.errors("p")[0]["record"] == {"id": "1", "n": "200", "zip": "x"}
    if corrected:
        box.ask("replay", "p", edit(box, lambda row: row | {"record.zip": "1"}))
    else:
        box.pipeline("p", N, "t", steps=steps[:1])
        box.load("p", REPLAY)
    assert box.rows("t", "id", "n") == [(1, 200)]


def test_reading_the_same_bytes_again_does_not_double_their_errors(box):
    flow(box, "1,1,a\n2,x,a\n", output={"target": "t", "mode": "overwrite"}, source={"read": "full"})
    seen = set()
    for _ in range(3):
        box.load("p")
        [error] = box.errors("p")
        seen.add(error["id"])
    assert len(seen) == len(box.listing("errors")) == 1


def test_records_wait_while_a_destination_is_down(box):
    box.system("out", type="files", url="out")
    flow(box, "x,1,a\n", runtime={"errors": {"mode": "forgiving", "to": [{"system": "out"}]}})
    obstacle = box.write("out", "not a folder")
    assert box.load("p").undelivered_errors == 1
    obstacle.unlink()
    assert box.run("p").undelivered_errors == 0
    [delivered] = box.listing("out")
    assert json.loads((box.root / "out" / delivered).read_text())["record"]["id"] == "x"
    assert (box.errors("p"), box.listing("errors")) == ([], [])


def test_a_record_too_large_for_kafka_goes_as_a_pointer(box, kafka):
    topic = f"rejects-{uuid.uuid4().hex}"
    box.system("bus", type="kafka", bootstrap_servers=kafka)
    flow(
        box,
        f"x,1,{'z' * 1_100_000}\ny,1,a\n",
        runtime={"errors": {"mode": "forgiving", "to": [{"system": "bus", "topic": topic}]}},
    )
    assert box.load("p").undelivered_errors == 0
    consumer = Consumer({"bootstrap.servers": kafka, "group.id": topic})
    consumer.assign([TopicPartition(topic, partition, 0) for partition in range(4)])
    pointer, whole = sorted(
        (json.loads(message.value()) for message in consumer.consume(2, 20)), key=lambda error: error["line"]
    )
    consumer.close()
    assert (pointer["record"], whole["record"]["id"]) == (None, "y")
    assert box.listing("errors") == [pointer["record_stored_at"]]
