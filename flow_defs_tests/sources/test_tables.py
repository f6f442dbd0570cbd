import shutil

import psycopg
import pytest
from deltalake import PostCommitHookProperties

from flow_defs.ledger.staging import StagingReports
from flow_defs.sources.opening import source_of

NO_CLEANING = PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False)
ITEM = {"id": "int", "name": "string"}


@pytest.fixture
def chain(anywhere):
    anywhere.target("item", ITEM, ["id"]).pipeline(
        "p", ITEM, "item", runtime={"metadata": {"columns": ["ingested_at"]}}
    )
    anywhere.target("log", ITEM).pipeline("q", None, "log", source={"table": "item"})
    return anywhere


def test_an_increment_is_the_rows_added_or_changed(chain):
    assert chain.run("q").status == "skipped"
    chain.put("p/a.csv", 'id,name\n1," a "\n2,b\n3,""\n')
    chain.load("p", "content.trim=false", "content.null_values=[]")
    chain.load("q")
    assert chain.rows("log") == [(1, " a "), (2, "b"), (3, "")]
    chain.put("p/b.csv", "id,name\n2,b\n")
    chain.load("p")
    assert chain.run("q").status == "skipped"
    chain.target("item", ITEM | {"added": "int"}, ["id"])
    chain.put("p/c.csv", "id,name\n2,changed\n4,d\n")
    chain.load("p")
    assert chain.load("q").records_read == 2
    assert "on_change" in chain.run("q", "reprocess.reset=true").error


@pytest.mark.parametrize("anywhere", ["delta"], indirect=True)
@pytest.mark.parametrize(
    ("content", "names"), [({"trim": True}, ["", "NA", "a"]), ({"null_values": ["NA"]}, ["", " a ", None])]
)
@pytest.mark.parametrize("for_one_run", [False, True])
def test_each_content_setting_does_only_what_it_says(chain, content, names, for_one_run):
    chain.put("p/a.csv", 'id,name\n1," a "\n2,NA\n3,""\n')
    chain.load("p", "content.trim=false", "content.null_values=[]")
    chain.pipeline("q", None, "log", source={"table": "item"}, runtime={} if for_one_run else {"content": content})
    overrides = [f"--set=content.{name}={value}" for name, value in content.items()] if for_one_run else []
    chain.ask("run", "q", *overrides)
    assert chain.column("log", "name") == sorted(names, key=lambda name: (name is None, name))


def test_equal_rows_of_a_dataset_count_and_later_ones_win(anywhere):
    anywhere.target("item", ITEM).pipeline("p", ITEM, "item")
    anywhere.target("latest", ITEM, ["id"]).pipeline("q", None, "latest", source={"table": "item"})
    for number, (name, read) in enumerate([("a", 0), ("b", 0), ("a", 3), ("a", 1)]):
        anywhere.put(f"p/{number}.csv", f"id,name\n1,{name}\n")
        anywhere.load("p", "files.skip_identical=false")
        if read:
            anywhere.ask("maintain")
            assert anywhere.load("q").records_read == read
            assert anywhere.rows("latest") == [(1, "a")]


def test_a_full_read_rebuilds_its_target(chain):
    chain.target("total", {"n": "int"})
    steps = [{"sql": "SELECT count(*) AS n FROM input"}]
    chain.pipeline(
        "r", None, {"target": "total", "mode": "overwrite"}, source={"table": "item", "read": "full"}, steps=steps
    )
    for number in (1, 2):
        chain.put(f"p/{number}.csv", f"id,name\n{number},x\n")
        chain.load("p")
        chain.load("r")
        assert chain.rows("total") == [(number,)]


def test_a_schema_converts_rows_and_their_errors_replay(chain):
    chain.target("log", {"id": "int", "name": "int"})
    chain.pipeline("q", {"id": "int", "name": {"type": "int", "max": "5"}}, "log", source={"table": "item"})
    chain.put("p/a.csv", "id,name\n1,3\n2,7\n")
    chain.load("p")
    assert chain.load("q", "errors.mode=forgiving").records_rejected == 1
    chain.pipeline("q", {"id": "int", "name": "int"}, "log", source={"table": "item"})
    chain.load("q", "reprocess.replay=true")
    assert chain.rows("log") == [(1, 3), (2, 7)]


@pytest.mark.parametrize("anywhere", ["delta"], indirect=True)
def test_a_vacuum_by_another_tool_is_named(chain):
    for number in (1, 2):
        chain.put(f"p/{number}.csv", f"id,name\n1,{number}\n")
        chain.load("p")
        if number == 1:
            chain.load("q")
    chain.delta("item").vacuum(0, dry_run=False, enforce_retention_duration=False)
    error = chain.run("q").error
    assert "drop log and recover" in error and "flow recover q --accept-gap" in error
    chain.ask("recover", "q", "--accept-gap")
    feed(chain, 3, then="q")
    assert chain.rows("log") == [(1, "1"), (3, "x")]


@pytest.mark.parametrize("anywhere", ["delta"], indirect=True)
def test_maintenance_keeps_the_version_that_an_open_load_is_reading(chain, monkeypatch):
    def while_staging(*arguments, **options):
        monkeypatch.undo()
        chain.put("p/2.csv", "id,name\n1,changed\n")
        chain.load("p")
        chain.ask("maintain", "item", "--retention-hours", "0")
        return StagingReports.save_task(*arguments, **options)

    feed(chain, 1)
    monkeypatch.setattr(StagingReports, "save_task", while_staging)
    chain.load("q")
    chain.load("q")
    assert chain.rows("log") == [(1, "changed"), (1, "x")]


@pytest.mark.parametrize("anywhere", ["delta"], indirect=True)
def test_a_new_column_removes_no_log_entry_that_a_reader_needs(chain):
    feed(chain, 1, then="q")
    keeping = {"delta.logRetentionDuration": "interval 0 days", "delta.checkpointInterval": "1"}
    chain.delta("item").alter.set_table_properties(keeping, post_commithook_properties=NO_CLEANING)
    feed(chain, 2)
    chain.target("item", ITEM | {"added": "int"}, ["id"])
    feed(chain, 3, then="q")
    assert chain.column("log", "id") == [1, 2, 3]


@pytest.mark.parametrize("anywhere", ["delta"], indirect=True)
def test_a_catch_up_does_not_take_a_row_for_a_rejected_one_that_looks_like_it(chain):
    chain.put("p/a.csv", 'id,name\n1,"{""no"":null}"\n1,"{""ok"":null}"\n')
    chain.target("item", ITEM).pipeline("p", ITEM, "item")
    chain.load("p")
    schema = {"id": "int", "name": {"type": "string", "pattern": ".*ok.*"}}
    chain.pipeline("q", schema, "log", source={"table": "item"}, runtime={"errors": {"mode": "forgiving"}})
    chain.load("q")
    chain.drop("log")
    chain.ask("recover", "q")
    chain.load("q")
    assert chain.rows("log") == [(1, '{"ok":null}')]


def test_one_of_two_targets_catches_up_after_it_vanished(chain):
    chain.target_defaults = {}
    chain.target("other", ITEM).pipeline("q", None, ["log", "other"], source={"table": "item"})
    for number in (1, 2, 3):
        chain.put(f"p/{number}.csv", f"id,name\n{number},x\n")
        chain.load("p")
        if number < 3:
            chain.load("q")
    chain.drop("other")
    chain.ask("recover", "q")
    chain.load("q")
    chain.load("q")
    assert chain.run("q").status == "skipped"
    assert chain.column("log", "id") == chain.column("other", "id") == [1, 2, 3]


def feed(chain, *numbers, then=None):
    for number in numbers:
        chain.put(f"p/{number}.csv", f"id,name\n{number},x\n")
        chain.load("p")
        if then:
            chain.load(then)


@pytest.mark.parametrize("anywhere", ["delta"], indirect=True)
def test_rows_that_a_restored_source_gets_back_are_not_new(chain):
    feed(chain, 1, 2, then="q")
    chain.delta("item").restore(chain.delta("item").version() - 1)
    assert chain.run("q").status == "skipped"
    with chain.services() as services:
        assert not source_of(services, services.project.pipeline("q")).poll(0).is_due
    chain.ask("recover", "p")
    chain.load("p")
    feed(chain, 3, then="q")
    assert chain.column("log", "id") == [1, 2, 3]


@pytest.mark.parametrize("anywhere", ["delta"], indirect=True)
def test_a_source_from_a_backup_that_reuses_a_version_is_noticed(chain, tmp_path):
    feed(chain, 1)
    shutil.copytree(chain.root / "warehouse/item", tmp_path / "backup")
    feed(chain, 2, then="q")
    chain.drop("item")
    shutil.copytree(tmp_path / "backup", chain.root / "warehouse/item")
    chain.ask("recover", "p")
    chain.load("p")
    assert "last read is gone" in chain.run("q").error


@pytest.mark.parametrize("anywhere", ["delta"], indirect=True)
def test_skipping_a_source_that_was_made_anew_takes_what_comes_after(chain):
    feed(chain, 1, then="q")
    chain.drop("item")
    chain.ask("recover", "p")
    chain.load("p")
    assert "made anew" in chain.run("q").error
    assert "passed over" in chain.run("q", "files.on_change=skip").notes[0]
    feed(chain, 2, then="q")
    assert chain.column("log", "id") == [1, 2]


@pytest.mark.parametrize("anywhere", ["delta"], indirect=True)
@pytest.mark.parametrize(("way_out", "ids"), [("drop", [1, 2, 3, 4]), ("give up", [1, 4])])
def test_a_catch_up_whose_versions_were_vacuumed(chain, way_out, ids):
    for number in (1, 2, 3):
        feed(chain, number, then="q")
        chain.ask("maintain", "item", "--retention-hours", "0")
    chain.delta("log").restore(chain.delta("log").version() - 2)
    chain.ask("recover", "q")
    assert "Drop log and recover again" in chain.run("q").error
    if way_out == "drop":
        chain.drop("log")
    chain.ask("recover", "q", *["--accept-gap"] * (way_out != "drop"))
    feed(chain, 4)
    while chain.run("q").status == "succeeded":
        pass
    assert chain.column("log", "id") == ids


@pytest.mark.parametrize("anywhere", ["postgres"], indirect=True)
def test_postgres_rows_from_others_are_read_and_a_new_metadata_field_changes_none(chain):
    feed(chain, 1, then="q")
    with psycopg.connect(chain.settings["systems"]["dw"]["url"]) as connection:
        connection.execute("INSERT INTO item VALUES (2, 'x')")
    chain.pipeline("q", ITEM | {"_ingested_at": "timestamp"}, "log", source={"table": "item"})
    chain.load("q")
    assert (chain.column("log", "id"), chain.run("q").status) == ([1, 2], "skipped")


@pytest.mark.parametrize("anywhere", ["delta"], indirect=True)
def test_rows_that_left_the_source_catch_up_and_may_come_as_new_again(chain):
    chain.pipeline("p", ITEM, {"target": "item", "mode": "overwrite"}, source={"read": "incremental"})
    chain.pipeline("q", None, "log", source={"table": "item", "deletes": "ignore"})
    for number, ids in enumerate(["1,x", "2,x\n3,x", "2,x", "2,x\n3,x"]):
        chain.put(f"p/{number}.csv", f"id,name\n{ids}\n")
        chain.load("p")
        chain.run("q")
    assert chain.column("log", "id") == [1, 2, 3, 3]
    chain.drop("log")
    chain.ask("recover", "q")
    chain.load("q")
    assert chain.column("log", "id") == [1, 2, 3, 3]


@pytest.mark.parametrize("anywhere", ["delta"], indirect=True)
def test_a_source_and_its_reader_that_were_both_lost(chain):
    feed(chain, 1, 2, then="q")
    shutil.rmtree(chain.root / "warehouse")
    for name in "pq":
        chain.ask("recover", name)
        chain.load(name)
    assert (chain.column("log", "id"), chain.run("q").status) == ([1, 2], "skipped")
