"""A loss is noticed and named, and `flow recover` makes the ledger agree with the tables."""

import shutil

import psycopg
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from flow_defs.storage.locations import open_store
from flow_defs.testing.kills import kill_at
from flow_defs_tests.load.two_tables import ID, assert_whole, deliver, on_delta


def refused(box, words):
    box.put("p/9.csv", "id\n9\nbad\n")
    before = box.rows("a")
    error = box.run("p").error
    assert words in error and "flow recover p" in error
    assert box.rows("a") == before


def test_a_lost_ledger(two):
    deliver(two, 1)
    deliver(two, 2)
    shutil.rmtree(two.root / ".flow")
    refused(two, "ledger is lost")
    two.ask("recover", "p")
    assert two.ask("recover", "p")["done"] == []
    assert_whole(two, 1, 2, 9)


@on_delta
def test_an_older_ledger(two):
    deliver(two, 1)
    backup = (two.root / ".flow/ledger.sqlite").read_bytes()
    deliver(two, 2)
    two.write(".flow/ledger.sqlite", backup)
    refused(two, "ledger is older")
    two.ask("recover", "p")
    assert_whole(two, 1, 2, 9)


@pytest.mark.parametrize("gone", ["b", "ab"])
def test_a_vanished_table(two, gone):
    deliver(two, 1)
    deliver(two, 2)
    for name in gone:
        two.drop(name)
    refused(two, "has vanished")
    two.ask("recover", "p")
    two.load("p")
    assert two.ask("recover", "p")["done"] == []
    shutil.rmtree(two.root / ".flow")
    two.ask("recover", "p")
    assert_whole(two, 1, 2, 9)


@pytest.mark.parametrize("anywhere", ["delta", "postgres"], indirect=True)
def test_a_restored_table(two):
    deliver(two, 1)
    version = two.delta("b") and two.delta("b").version()
    if not two.target_defaults:
        deliver(two, 2)
        two.delta("b").restore(version)
    else:
        with psycopg.connect(two.settings["systems"]["dw"]["url"], autocommit=True) as connection:
            connection.execute("CREATE TABLE dump AS TABLE b")
            deliver(two, 2)
            connection.execute("TRUNCATE b; INSERT INTO b TABLE dump")
    refused(two, "was restored")
    two.ask("recover", "p")
    assert_whole(two, 1, 2, 9)


@on_delta
@pytest.mark.parametrize("boundary", ["decided", "first target committed"])
@pytest.mark.parametrize("lost", [".flow/staging", ".flow"])
def test_a_commit_that_cannot_succeed(two, boundary, lost):
    deliver(two, 1)
    two.put("p/2.csv", "id\n2\nbad\n")
    kill_at(two, "p", boundary)
    shutil.rmtree(two.root / lost)
    assert ("flow recover p" + (" --abandon" if lost != ".flow" else "")) in two.run("p").error
    two.ask("recover", "p", "--abandon")
    assert_whole(two, 1, 2)


@on_delta
def test_a_ledger_that_is_lost_after_the_whole_warehouse_was(two):
    deliver(two, 1)
    deliver(two, 2)
    shutil.rmtree(two.root / "warehouse")
    two.ask("recover", "p")
    two.load("p", "batch.max_files=1")
    shutil.rmtree(two.root / ".flow")
    two.ask("recover", "p")
    assert_whole(two, 1, 2)


@on_delta
def test_a_ledger_of_another_history_is_refused(two):
    deliver(two, 1)
    backup = (two.root / ".flow/ledger.sqlite").read_bytes()
    for folder in (".flow", "warehouse"):
        shutil.rmtree(two.root / folder)
    two.load("p")
    two.write(".flow/ledger.sqlite", backup)
    assert "different histories" in two.cli("recover", "p").err


def test_a_name_that_was_archived_before_the_ledger_was_lost_brings_a_new_delivery(box):
    box.target("a", ID).pipeline("p", ID, "a", runtime={"after": {"action": "archive"}})
    box.put("p/daily.csv", "id\n1\n")
    box.load("p")
    shutil.rmtree(box.root / ".flow")
    box.put("p/daily.csv", "id\n2\n")
    box.ask("recover", "p")
    box.load("p")
    assert box.column("a", "id") == [1, 2]


@pytest.mark.parametrize("anywhere", ["postgres"], indirect=True)
def test_a_copy_that_takes_a_tables_place_is_known_by_its_rows(two):
    deliver(two, 1)
    with psycopg.connect(two.settings["systems"]["dw"]["url"]) as connection:
        connection.execute("CREATE TABLE c AS TABLE b; DROP TABLE b; ALTER TABLE c RENAME TO b")
    assert two.ask("recover", "p")["done"] == []
    deliver(two, 2)
    assert_whole(two, 1, 2)


@pytest.mark.parametrize("anywhere", ["postgres"], indirect=True)
def test_a_table_with_rows_and_no_markers_is_not_loaded_again_unasked(two):
    deliver(two, 1)
    with psycopg.connect(two.settings["systems"]["dw"]["url"]) as connection:
        connection.execute("DROP TABLE _flow_commits")
    assert "--replaced same" in two.cli("recover", "p").err
    two.ask("recover", "p", "--replaced", "same")
    deliver(two, 2)
    assert_whole(two, 1, 2)


@on_delta
def test_a_table_of_other_rows_is_loaded_when_told(two):
    deliver(two, 1)
    two.drop("b")
    write_deltalake(two.root / "warehouse/b", pa.table({"id": [7]}))
    two.ask("recover", "p", "--replaced", "other")
    two.load("p")
    assert (two.column("a", "id"), two.column("b", "id")) == ([1], [1, 7])


@on_delta
def test_a_restore_to_before_a_fresh_start_is_refused(two):
    two.configure(environment="development")
    deliver(two, 1)
    two.load("p", "reprocess.existing_data=delete")
    two.delta("b").restore(two.delta("b").version() - 1)
    assert "existing_data=delete" in two.cli("recover", "p").err
    two.drop("b")
    two.ask("recover", "p")
    assert_whole(two, 1)


@pytest.mark.parametrize("anywhere", ["delta", "s3"], indirect=True)
def test_a_lost_error_store_is_named_and_can_be_given_up(two):
    deliver(two, 1)
    with two.services() as services:
        services.error_store.delete_folder("p")
    deliver(two, 2)
    assert "flow recover p --accept-gap" in two.cli("errors", "p").err
    two.ask("recover", "p", "--accept-gap")
    assert [error["file"] for error in two.errors("p")] == ["p/2.csv"]


@pytest.mark.parametrize("anywhere", ["delta", "s3"], indirect=True)
def test_a_missing_data_file_is_named(two):
    deliver(two, 1)
    with two.services() as services:
        store = open_store(services.settings.warehouse, two.root, services.settings.s3)
        (file,) = (entry.path for entry in store.list("a") if entry.path.endswith(".parquet"))
        store.delete([file])
    outcome = two.cli("query", "FROM a")
    assert (outcome.status, file in outcome.err.replace("\n", ""), "Traceback" in outcome.err) == (1, True, False)


@pytest.mark.parametrize("anywhere", ["delta", "postgres"], indirect=True)
@pytest.mark.parametrize("is_a_copy", [False, True])
def test_another_pipelines_marker_does_not_show_that_a_table_began_empty(anywhere, is_a_copy):
    anywhere.target("a", ID).pipeline("p", ID, "a")
    anywhere.pipeline("q", ID, "a")
    anywhere.put("p/1.csv", "id\n1\n")
    anywhere.load("p")
    anywhere.drop("a")
    if is_a_copy and anywhere.target_defaults:
        with psycopg.connect(anywhere.settings["systems"]["dw"]["url"]) as connection:
            connection.execute("DROP TABLE _flow_commits; CREATE TABLE a AS SELECT 1::bigint AS id")
    elif is_a_copy:
        write_deltalake(anywhere.root / "warehouse/a", pa.table({"id": [1]}))
    anywhere.put("q/2.csv", "id\n2\n")
    anywhere.load("q")
    assert ("Nobody can tell" in anywhere.cli("recover", "p").err) == is_a_copy
    anywhere.run("p")
    assert anywhere.column("a", "id") == [1, 2]
