"""One behaviour for Delta on disk, Delta on S3 and PostgreSQL."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

ITEM = {"id": "int", "name": "string"}


def items(box, mode, key=None, **output):
    box.target("item", ITEM, key)
    box.pipeline("p", ITEM, {"target": "item", "mode": mode, **output}, source={"read": "incremental"})


def test_every_type_is_stored_exactly(anywhere):
    columns = {"s": "string", "i": "int", "f": "float", "d": "decimal(38,10)", "b": "bool", "day": "date"}
    columns |= {"at": "timestamp", 'odd "name", 100%': "string"}
    anywhere.target("t", columns | {"j": "json"}).pipeline("p", columns | {"j": "json"}, "t")
    record = {"s": ' 007 "x"\r\n\\.', "i": -(2**63), "f": 0.1 + 0.2, "d": "1234567890123456789012345678.0123456789"}
    record |= {"b": False, "day": "0001-01-01", "at": "2026-01-31T10:00:00.000001+02:00", 'odd "name", 100%': ""}
    anywhere.put("p/a.jsonl", json.dumps(record | {"j": {"a": [1]}}) + "\n" + json.dumps(dict.fromkeys([*record, "j"])))
    anywhere.load("p", "content.trim=false", "content.null_values=[]")
    expected = (record["s"], -(2**63), 0.1 + 0.2, Decimal(record["d"]), False, date(1, 1, 1))
    assert anywhere.rows("t", *columns) == [(*expected, datetime(2026, 1, 31, 8, 0, 0, 1, UTC), ""), (None,) * 8]
    queried = record | {"at": "2026-01-31T08:00:00.000001+00:00", "j": {"a": [1]}}
    assert anywhere.ask("query", "SELECT * FROM t ORDER BY i") == [queried, dict.fromkeys(queried)]


def test_append_keeps_equal_rows(anywhere):
    items(anywhere, "append")
    anywhere.put("p/a.csv", "id,name\n1,Ana\n1,Ana\n")
    anywhere.load("p")
    anywhere.put("p/b.csv", "id,name\n1,Ana\n")
    assert anywhere.load("p").outputs["item"]["written"] == 1
    assert anywhere.rows("item") == [(1, "Ana")] * 3
    assert anywhere.run("p").status == "skipped"


@pytest.mark.parametrize(
    ("mode", "key", "left"),
    [
        ("append", None, 1),
        ("overwrite", None, 0),
        ("overwrite_partitions", None, 1),
        ("upsert", ["id"], 1),
        ("insert", ["id"], 1),
        ("overwrite", ["id"], 0),
    ],
)
def test_what_an_empty_result_does(anywhere, mode, key, left):
    items(anywhere, mode, key, **({"partition_columns": ["name"]} if mode == "overwrite_partitions" else {}))
    anywhere.put("p/a.csv", "id,name\n1,Ana\n")
    anywhere.load("p")
    anywhere.put("p/b.csv", "id,name\n")
    assert anywhere.load("p").records_read == 0
    assert len(anywhere.rows("item")) == left


def test_overwrite_partitions_replaces_only_those_in_the_result(anywhere):
    items(anywhere, "overwrite_partitions", partition_columns=["name"])
    anywhere.put("p/a.csv", "id,name\n1,a/'b\n2,\n3,kept\n4,%41 =x\n")
    anywhere.load("p")
    anywhere.put("p/b.csv", "id,name\n5,a/'b\n6,\n7,%41 =x\n")
    assert anywhere.load("p").outputs["item"]["deleted"] == 3
    assert anywhere.rows("item") == [(3, "kept"), (5, "a/'b"), (6, None), (7, "%41 =x")]


def test_upsert_updates_only_what_is_passed(anywhere):
    anywhere.target("item", {"id": "int", "a": "string", "b": "string", "c": "string"}, ["id"])
    anywhere.pipeline("p", {"id": "int", "a": "string", "b": {"type": "string", "optional": True}}, "item")
    anywhere.pipeline("q", {"id": "int", "c": "string"}, {"target": "item", "mode": "append"})
    anywhere.put("p/1.csv", "id,a,b\n1,a1,b1\n2,a2,b2\n")
    anywhere.load("p")
    anywhere.put("q/1.csv", "id,c\n1,c1\n3,c3\n")
    assert anywhere.load("q").outputs["item"] | {"inserted": 1, "updated": 1} == {
        "written": 2,
        "inserted": 1,
        "updated": 1,
        "superseded": 0,
        "filtered": 0,
        "deleted": 0,
    }
    anywhere.put("p/2.csv", "id,a\n1,\n")
    anywhere.load("p")
    assert anywhere.rows("item") == [(1, None, "b1", "c1"), (2, "a2", "b2", None), (3, None, None, "c3")]


def test_order_by_then_file_then_line(anywhere):
    columns = {"id": "int", "v": "int", "name": "string"}
    anywhere.target("item", columns, ["id"], order_by="v").pipeline("p", columns, "item")
    anywhere.put("p/b.csv", "id,v,name\n1,2,newest\n2,1,earlier file\n3,1,x\n3,1,later line\n", modified=100)
    anywhere.put("p/a.csv", "id,v,name\n1,1,old\n2,1,later file\n", modified=200)
    result = anywhere.load("p")
    assert (result.outputs["item"]["superseded"], result.conflicting_keys) == (3, ["p/b.csv"])
    anywhere.put("p/c.csv", "id,v,name\n1,1,still old\n3,,no age\n")
    assert anywhere.load("p").outputs["item"]["written"] == 0
    assert anywhere.column("item", "name") == ["later file", "later line", "newest"]


@pytest.mark.parametrize(
    ("second", "words"), [("2,b\n1,again", "line 3: the key (id) is already in"), ("2,b\n2,b", "repeats")]
)
def test_insert_fails_on_a_taken_key_in_any_error_mode(anywhere, second, words):
    items(anywhere, "append-strict", ["id"])
    anywhere.put("p/a.csv", "id,name\n1,Ana\n")
    anywhere.load("p")
    anywhere.put("p/b.csv", f"id,name\n{second}\n")
    assert words in anywhere.run("p", "errors.mode=forgiving").error
    assert anywhere.rows("item") == [(1, "Ana")]
    assert anywhere.statuses("p") == {"a.csv": "processed", "b.csv": "failed"}


@pytest.mark.parametrize("key", [None, ["id"]])
def test_a_corrected_file_takes_the_place_of_its_rows(anywhere, key):
    anywhere.target("item", ITEM, key)
    runtime = {
        "files": {"on_change": "replace"},
        "metadata": {"columns": ["source_file"]},
        "errors": {"mode": "forgiving"},
    }
    anywhere.pipeline("p", ITEM, "item", runtime=runtime)
    anywhere.put("p/a.csv", "id,name\n1,Ana\n2,Wrong\nx,Bad\n")
    anywhere.put("p/b.csv", "id,name\n3,Olu\ny,Bad\n")
    anywhere.load("p", "after.action=archive")
    before = anywhere.delta("item")
    anywhere.put("p/a.csv", "id,name\n1,Anna\n4,Li\n")
    anywhere.load("p")
    assert anywhere.rows("item") == [(1, "Anna"), (3, "Olu"), (4, "Li")]
    assert [error["file"] for error in anywhere.errors("p")] == ["p/b.csv"]
    assert before is None or anywhere.delta("item").version() == before.version() + 1


def test_columns_are_added_and_widened_but_never_lost(anywhere):
    anywhere.target("item", {"id": "int", "n": "decimal(5,1)"}).pipeline(
        "p", {"id": "int", "n": "decimal(5,1)"}, "item"
    )
    anywhere.put("p/a.csv", "id,n\n1,1.5\n")
    anywhere.load("p")
    wider = {"id": "int", "n": "decimal(9,3)", "more": "string"}
    anywhere.target("item", wider).pipeline("p", wider, "item")
    assert anywhere.ask("query", "SELECT more FROM item") == [{"more": None}]
    anywhere.put("p/b.csv", "id,n,more\n2,2.125,x\n")
    anywhere.load("p", "metadata.columns=[source_line]")
    assert anywhere.rows("item", *wider, "_source_line") == [
        (1, Decimal("1.5"), None, None),
        (2, Decimal("2.125"), "x", 2),
    ]

    for columns, words in (
        (wider | {"n": "decimal(9,1)"}, "'n' holds decimal(9,3)"),
        ({"id": "int", "n": "decimal(9,3)"}, "'more'"),
    ):
        anywhere.target("item", columns).pipeline("p", columns, "item")
        assert words in anywhere.run("p").error
        assert anywhere.cli("validate").status == 2


def test_an_overwrite_is_guarded(anywhere):
    anywhere.target("item", ITEM)
    output = {"target": "item", "mode": "overwrite"}
    anywhere.pipeline("p", ITEM, output, source={"read": "incremental"}, steps=[{"filter": "id < 100"}])
    anywhere.put("p/a.csv", "id,name\n1,Ana\n")
    anywhere.load("p")
    assert anywhere.run("p").status == "skipped"
    anywhere.put("p/b.csv", "id,name\nx,Bad\n")
    assert "would overwrite stay" in anywhere.run("p", "errors.mode=forgiving").error
    anywhere.put("p/c.csv", "id,name\n100,Filtered\n")
    assert "p/b.csv failed" in anywhere.run("p", "files.include_failed=false").error
    assert anywhere.rows("item") == [(1, "Ana")]
    (anywhere.root / "inbox/p/b.csv").unlink()
    assert anywhere.load("p").records_filtered == 1
    assert anywhere.rows("item") == []


def test_maintenance_changes_no_row_and_no_increment(anywhere):
    items(anywhere, "upsert", ["id"])
    anywhere.target("copy", ITEM).pipeline("q", None, "copy", source={"table": "item"})
    for number in range(3):
        anywhere.put(f"p/{number}.csv", f"id,name\n{number},x\n")
        anywhere.load("p")
    anywhere.load("q")
    anywhere.put("p/fix.csv", "id,name\n1,fixed\n2,x\n")
    anywhere.load("p")
    done = anywhere.ask("maintain", "--retention-hours", 0)
    assert anywhere.target_defaults or done["item"]["files_compacted"] > 1
    assert anywhere.rows("item") == [(0, "x"), (1, "fixed"), (2, "x")]
    assert anywhere.load("q").records_read == 1
    done = anywhere.ask("maintain", "--retention-hours", 0)
    assert anywhere.target_defaults or done["item"]["files_removed"] > 0
    assert anywhere.run("q").status == "skipped"
    assert anywhere.rows("copy") == [(0, "x"), (1, "fixed"), (1, "x"), (2, "x")]
