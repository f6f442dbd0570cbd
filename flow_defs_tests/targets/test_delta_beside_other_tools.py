"""Delta tables that Spark and others restore, optimize, constrain and read."""

import json
import shutil
import subprocess
import sys

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from flow_defs.testing.sandbox import in_order

ROW = {"id": "int", "city": "string"}
BY_CITY = {"target": "t", "mode": "overwrite_partitions", "partition_columns": ["city"]}


def deliver(box, *rows, settings=()):
    box.put(f"p/{len(box.listing('inbox')):02}.csv", "id,city\n" + "".join(f"{row}\n" for row in rows))
    return box.run("p", *settings)


def define(box, output="t", key=None):
    box.target("t", ROW, key).pipeline("p", ROW, output, source={"read": "incremental"})


def entry(box, version):
    return box.root / f"warehouse/t/_delta_log/{version:020}.json"


def actions(box, version):
    return [json.loads(line) for line in entry(box, version).read_text().splitlines()]


def write_entry(box, version, new):
    entry(box, version).write_text("".join(json.dumps(action, ensure_ascii=False) + "\n" for action in new))


def restore_to_a_time(box, version):
    """As Spark logs it."""
    box.delta("t").restore(version)
    latest = box.delta("t").version()
    written = actions(box, latest)
    for action in written:
        if "commitInfo" in action:
            action["commitInfo"]["operationParameters"] = {"version": None, "timestamp": "2027-01-01 03:45:00.123"}
    write_entry(box, latest, written)


def optimize_into_folders(box):
    """As Spark does it, which leaves letters such as ü in a path as they are."""
    table, new = box.delta("t"), []
    added = [a["add"] for version in range(table.version() + 1) for a in actions(box, version) if "add" in a]
    for number, file in enumerate(added):
        path = f"city={file['partitionValues']['city']}/part-{number}.parquet"
        box.write(f"warehouse/t/{path}", (box.root / "warehouse/t" / file["path"]).read_bytes())
        new.append({"remove": {"path": file["path"], "dataChange": False, "deletionTimestamp": 1}})
        new.append({"add": file | {"path": path.replace(" ", "%20"), "dataChange": False}})
    write_entry(box, table.version() + 1, [{"commitInfo": {"operation": "OPTIMIZE", "timestamp": 1}}, *new])


def read_by_clickhouse(*folders):
    """In a process of its own, since it brings its own threads and allocator."""
    script = (
        "import sys, chdb\n"
        "for folder in sys.argv[1:]:\n"
        "    query = f\"SELECT id, city FROM deltaLakeLocal('{folder}')\"\n"
        "    print(chdb.query(query, 'JSONCompactEachRow').data().replace('\\n', ','))"
    )
    command = [sys.executable, "-c", script, *map(str, folders)]
    done = subprocess.run(command, cwd=folders[0].parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = (json.loads(f"[{line.rstrip(',')}]") for line in done.stdout.splitlines())
    return [in_order((int(number), city) for number, city in rows) for rows in lines]


def test_a_restore_to_a_time_is_found_by_its_files(box):
    define(box)
    for number in (1, 2, 3):
        deliver(box, f"{number},Oslo")
    restore_to_a_time(box, 2)
    assert "was restored" in deliver(box, "4,Oslo").error
    box.ask("recover", "p")
    for _ in range(2):
        box.load("p")
    assert box.column("t", "id") == [1, 2, 3, 4]


def test_a_restore_that_the_log_no_longer_explains_is_asked_about(box):
    define(box)
    for number in (1, 2, 3):
        deliver(box, f"{number},Oslo")
    restore_to_a_time(box, 1)
    box.delta("t").create_checkpoint()
    for version in range(3):
        entry(box, version).unlink()
    assert "--replaced same" in box.cli("recover", "p").err
    assert (box.run("p").status, box.column("t", "id")) == ("failed", [1])


def test_a_restore_that_takes_back_a_restore_doubles_nothing(box):
    define(box)
    for number in (1, 2, 3):
        deliver(box, f"{number},Oslo")
    box.delta("t").restore(1)
    box.ask("recover", "p")
    box.delta("t").restore(2)
    assert "has loads back" in box.run("p").error
    assert box.column("t", "id") == [1, 2]


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_file_that_spark_named_is_removed_under_that_name(box, has_checkpoint):
    define(box, BY_CITY)
    deliver(box, "1,München", "2,São Paulo", "3,Oslo")
    optimize_into_folders(box)
    if has_checkpoint:
        box.delta("t").create_checkpoint()
    assert deliver(box, "4,München", "5,São Paulo").outputs["t"]["deleted"] == 2
    box.ask("maintain", "--retention-hours", "0")
    assert box.rows("t") == [(3, "Oslo"), (4, "München"), (5, "São Paulo")]


def test_a_null_for_a_not_null_column_is_a_bad_record(box):
    schema = pa.schema([pa.field("id", pa.int64()), pa.field("city", pa.string(), nullable=False)])
    DeltaTable.create(box.root / "warehouse/t", schema)
    define(box)
    assert deliver(box, "1,Oslo", "2,", settings=["errors.mode=forgiving"]).records_rejected == 1
    assert (box.rows("t"), [error["line"] for error in box.errors("p")]) == ([(1, "Oslo")], [3])


def test_an_empty_text_for_the_tables_own_partition_column_is_a_bad_record(box):
    DeltaTable.create(box.root / "warehouse/t", pa.schema({"id": pa.int64(), "city": pa.string()}), partition_by="city")
    define(box)
    result = deliver(box, "1,Oslo", '2,""', settings=["errors.mode=forgiving", "content.null_values=[]"])
    assert (result.records_rejected, box.rows("t")) == (1, [(1, "Oslo")])


def test_an_append_only_table_refuses_a_change_before_it_is_decided(box):
    define(box, key=["id"])
    deliver(box, "1,Oslo")
    box.delta("t").alter.set_table_properties({"delta.appendOnly": "true"})
    assert "delta.appendOnly" in deliver(box, "1,Lima").error
    (box.root / "inbox/p/01.csv").unlink()
    assert deliver(box, "2,Lima").status == "succeeded"
    assert box.rows("t") == [(1, "Oslo"), (2, "Lima")]


def test_a_marker_has_a_time_that_no_retention_reaches(box):
    define(box)
    deliver(box, "1,Oslo")
    [marker] = (action["txn"] for action in actions(box, 1) if "txn" in action)
    assert marker["lastUpdated"] > 4_000_000_000_000


def test_a_marker_that_another_tool_expired_is_asked_about(box):
    define(box)
    deliver(box, "1,Oslo")
    write_entry(box, 1, [action for action in actions(box, 1) if "txn" not in action])
    assert "--replaced same" in box.cli("recover", "p").err
    box.ask("recover", "p", "--replaced", "same")
    deliver(box, "2,Oslo")
    assert box.column("t", "id") == [1, 2]


@pytest.mark.parametrize(
    ("output", "key", "ids"),
    [
        ({"mode": "append"}, None, [1, 2, 3, 4, 5]),
        ({"mode": "overwrite"}, None, [5]),
        (BY_CITY, None, [2, 4, 5]),
        ({"mode": "upsert"}, ["city"], [2, 4, 5]),
        ({"mode": "insert"}, ["id"], [1, 2, 3, 4, 5]),
        ({"mode": "overwrite"}, ["id"], [5]),
    ],
)
def test_another_reader_sees_the_same_rows(box, tmp_path, output, key, ids):
    def keep():
        copy = tmp_path / f"copy{len(seen)}"
        shutil.copytree(box.root / "warehouse/t", copy)
        seen[copy] = box.rows("t", "id", "city")

    seen = {}
    define(box, output | {"target": "t"}, key)
    for rows in (["1,München", "2,a/b=c 100%"], ["3,München", "4,Oslo"], ["5,München"]):
        assert deliver(box, *rows).status == "succeeded"
        keep()
        box.target("t", ROW | {"added": "int"}, key)
    box.ask("maintain", "--retention-hours", "0")
    keep()
    assert box.column("t", "id") == ids
    assert read_by_clickhouse(*seen) == list(seen.values())


def test_an_open_table_shows_what_others_commit_and_a_table_made_anew(box):
    box.target("t", {"id": "int"}).pipeline("p", {"id": "int"}, "t")
    box.put("p/a.csv", "id\n1\n2\n")
    box.load("p")
    with box.services() as services:
        table = services.warehouse.table("t")
        first = table.state()
        box.drop("t")
        box.ask("recover", "p")
        box.load("p")
        assert (table.state().version, table.state().id != first.id) == (first.version, True)
        box.delta("t").delete("id = 1")
        assert table.row_count() == 1
