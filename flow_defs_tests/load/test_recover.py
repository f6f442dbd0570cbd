import shutil

import psycopg
import pytest

from flow_defs_tests.faults import kill_at

ID = {"id": "int"}


@pytest.fixture
def two(anywhere):
    anywhere.target("a", ID).target("b", ID).pipeline("p", ID, ["a", "b"], runtime={"errors": {"mode": "forgiving"}})
    return anywhere


def deliver(box, number):
    box.put(f"p/{number}.csv", f"id\n{number}\nbad\n")
    box.load("p")


def assert_whole(box, *numbers):
    while (result := box.run("p")).status == "succeeded":
        pass
    assert result.status == "skipped", result.error
    assert box.column("a", "id") == box.column("b", "id") == list(numbers)
    assert sorted(error["file"] for error in box.errors("p")) == [f"p/{number}.csv" for number in numbers]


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


@pytest.mark.parametrize("anywhere", ["delta"], indirect=True)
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
            query = "SELECT obj_description(oid) FROM pg_constraint WHERE conrelid = 'b'::regclass"
            [(stamp,)] = connection.execute(query)
            deliver(two, 2)
            # What pg_restore does with a dump of this table alone.
            connection.execute(f"DELETE FROM b WHERE id = 2; COMMENT ON CONSTRAINT flow_defs_stamp ON b IS '{stamp}'")
    refused(two, "was restored")
    two.ask("recover", "p")
    assert_whole(two, 1, 2, 9)


@pytest.mark.parametrize("anywhere", ["delta"], indirect=True)
def test_archived_files_and_replayed_records_come_back_to_the_table_that_lost_them(two):
    two.put("p/1.csv", "id\n1\n1.5\n")
    two.load("p", "after.action=archive")
    two.pipeline("p", {"id": "float"}, ["a", "b"], steps=[{"map": {"id": "ceil(id)"}}])
    two.load("p", "reprocess.replay=true")
    two.pipeline("p", ID, ["a", "b"], runtime={"errors": {"mode": "forgiving"}})
    two.drop("b")
    assert "archive/p/1.csv" in two.cli("recover", "p").out
    shutil.move(two.root / "archive/p/1.csv", two.root / "inbox/p")
    two.load("p")
    two.pipeline("p", {"id": "float"}, ["a", "b"], steps=[{"map": {"id": "ceil(id)"}}])
    two.load("p", "reprocess.replay=true")
    assert (two.column("a", "id"), two.column("b", "id"), two.errors("p")) == ([1, 2], [1, 2], [])


@pytest.mark.parametrize("anywhere", ["delta"], indirect=True)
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
