"""What a table lost is loaded into it again, once and as it was."""

from unittest.mock import Mock

import pytest

from flow_defs.load.protocol import Loader
from flow_defs.problems import OutageError
from flow_defs.sources.run import Request
from flow_defs_tests.load.two_tables import ID, ITEM, assert_whole, deliver, on_delta, run_until_skipped
from flow_defs_tests.topics import Topics


def catch_up(box, name="p"):
    box.ask("recover", name)
    run_until_skipped(box, name)


@on_delta
def test_archived_files_and_replayed_records_come_back_to_the_table_that_lost_them(two):
    two.put("p/1.csv", "id\n1\n1.5\n")
    two.load("p", "after.action=archive")
    two.pipeline("p", {"id": "float"}, ["a", "b"], steps=[{"map": {"id": "ceil(id)"}}])
    two.load("p", "reprocess.replay=true")
    two.pipeline("p", ID, ["a", "b"], runtime={"errors": {"mode": "forgiving"}})
    two.drop("b")
    told = two.cli("recover", "p").out
    assert "1 file will be read again from the archive" in told and "replay the others" in told
    two.load("p")
    two.pipeline("p", {"id": "float"}, ["a", "b"], steps=[{"map": {"id": "ceil(id)"}}])
    two.load("p", "reprocess.replay=true")
    assert (two.column("a", "id"), two.column("b", "id"), two.errors("p")) == ([1, 2], [1, 2], [])


def test_a_correction_replaces_its_rows_again(box):
    runtime = {"files": {"on_change": "replace"}, "metadata": {"columns": ["source_file"]}}
    box.target("a", ITEM).target("b", ITEM).pipeline("p", ITEM, ["a", "b"], runtime=runtime)
    for name in ("wrong", "right"):
        box.put("p/a.csv", f"id,name\n1,{name}\n")
        box.load("p")
    box.delta("a").restore(box.delta("a").version() - 1)
    box.ask("recover", "p")
    box.load("p")
    assert box.rows("a") == box.rows("b") == [(1, "right")]


@on_delta
def test_a_file_that_changed_in_place_still_needs_on_change(two):
    deliver(two, 1)
    two.put("p/1.csv", "id\n1\n2\n")
    two.drop("a")
    assert "changed or removed since" in two.cli("recover", "p").out
    assert "on_change" in two.run("p").error
    assert two.column("b", "id") == [1]


def test_a_file_that_is_put_back_late_does_not_undo_later_ones(box):
    box.target("item", ITEM, ["id"]).pipeline("p", ITEM, "item")
    for name, action in (("old", "delete"), ("new", "keep")):
        box.put(f"p/{name}.csv", f"id,name\n1,{name}\n")
        box.load("p", f"after.action={action}")
    box.drop("item")
    assert "p/old.csv" in box.cli("recover", "p").out
    box.load("p")
    box.put("p/old.csv", "id,name\n1,old\n")
    assert box.load("p").outputs["item"]["superseded"] == 1
    assert box.rows("item") == [(1, "new")]


@on_delta
def test_a_file_that_is_put_back_while_its_copy_is_read_loads_once(two):
    two.put("p/1.csv", "id\n1\nbad\n")
    two.load("p", "after.action=archive")
    two.drop("a")
    two.ask("recover", "p")
    with two.services() as services:
        loader = Loader(two.new_run(services, "p"))
        plan = loader.begin()
        two.put("p/1.csv", "id\n1\nbad\n")
        two.ask("sync", "p")
        assert loader.stage(plan, 0) is None and loader.conclude(plan).status == "succeeded"
    assert_whole(two, 1)


def test_an_archived_copy_that_fails_holds_the_pipeline_until_it_is_given_up(box):
    box.target("a", ID).pipeline("p", ID, "a", runtime={"after": {"action": "archive"}})
    for number in (7, 1):
        box.put("p/daily.csv", f"id\n{number}\n")
        box.load("p")
    box.drop("a")
    box.pipeline("p", {"id": {"type": "int", "max": 5}}, "a", runtime={"after": {"action": "archive"}})
    box.put("p/daily.csv", "id\n2\n")
    box.ask("recover", "p")
    assert "p/daily.csv line 2" in box.run("p").error
    assert box.statuses("p") == {"daily.csv": "pending"}
    assert "Given up" in box.cli("recover", "p", "--accept-gap").out
    box.load("p")
    box.load("p")
    assert box.column("a", "id") == [1, 2]


def test_a_table_of_snapshots_gets_only_the_last(box):
    box.target("a", ID).pipeline("p", ID, {"target": "a", "mode": "overwrite"}, source={"read": "incremental"})
    for number in (1, 2, 3):
        box.put(f"p/{number}.csv", f"id\n{number}\n")
        box.load("p")
    box.drop("a")
    box.ask("recover", "p")
    assert box.load("p").records_read == 1
    assert (box.column("a", "id"), box.run("p").status) == ([3], "skipped")


def test_a_request_that_is_sent_again_goes_to_the_table_that_lost_it(box):
    box.target("a", ID).target("b", ID).pipeline("p", ID, ["a", "b"], source={"http": True})
    request = Request("request.csv", b"id\n1\n", "key")
    box.load("p", request=request)
    for lost in "ab":
        box.drop(lost)
        box.ask("recover", "p")
        assert list(box.load("p", request=request).outputs) == [lost]
        box.load("p", request=request)
        assert box.column("a", "id") == box.column("b", "id") == [1]


@pytest.mark.parametrize("gone", ["b", "ab"])
@pytest.mark.parametrize("source", ["files", "table", "topic"])
def test_a_record_that_was_set_aside_lands_once_though_it_would_pass_now(box, kafka, source, gone):
    box.target("a", ID).target("b", ID).target("raw", ID).pipeline("raw", ID, "raw", path="p/*")
    box.put("p/1.csv", "id\n1\n7\n")
    box.load("raw")
    bus = Topics(box, kafka)
    bus.send(bus.new(), [{"id": 1}, {"id": 7}])
    where = {"table": {"table": "raw"}, "topic": {"system": "bus", "topics": [bus.last]}}.get(source)
    box.pipeline("p", {"id": {"type": "int", "max": 5}}, ["a", "b"], source=where)
    box.load("p", "errors.mode=forgiving")
    box.pipeline("p", ID, ["a", "b"], source=where)
    box.load("p", "reprocess.replay=true")
    for name in gone:
        box.drop(name)
    box.ask("recover", "p")
    assert "First: flow run p" in box.run("p", "reprocess.replay=true").error
    catch_up(box)
    box.load("p", "reprocess.replay=true")
    assert (box.column("a", "id"), box.column("b", "id"), box.errors("p")) == ([1, 7], [1, 7], [])


def test_a_child_that_catches_up_before_its_parent_waits_and_orphans_stay_out(box):
    box.target("person", ID, ["id"]).pipeline("people", ID, "person")
    box.target("visit", ID, references={"id": "person"}).target("log", ID)
    box.pipeline("p", ID, ["visit", "log"], runtime={"errors": {"mode": "forgiving"}})
    for name, ids in (("people", "1"), ("p", "1\n2")):
        box.put(f"{name}/a.csv", f"id\n{ids}\n")
        box.load(name)
    for name in ("person", "visit"):
        box.drop(name)
    box.ask("recover", "p")
    assert "flow recover people" in box.run("p").error
    catch_up(box, "people")
    assert box.statuses("p") == {"a.csv": "pending"}
    catch_up(box)
    box.drop("log")
    catch_up(box)
    assert (box.column("visit", "id"), box.column("log", "id"), len(box.errors("p"))) == ([1], [1], 1)


def test_a_record_that_another_table_holds_must_pass_again(box):
    box.target("kept", ID).target("lost", ID).pipeline("p", ID, ["kept", "lost"])
    box.put("p/a.csv", "id\n1\n2\n")
    box.load("p")
    box.drop("lost")
    box.ask("recover", "p")
    outputs = ["kept", {"target": "lost", "map": {"id": "CASE WHEN id = 2 THEN error('no') ELSE id END"}}]
    box.pipeline("p", ID, outputs, runtime={"errors": {"mode": "forgiving"}})
    assert "must pass again" in box.run("p").error


def test_an_output_that_was_added_later_gets_none_of_the_old_input(box):
    box.target("log", ITEM).target("item", ITEM, ["id"])
    for name, outputs in (("old", ["log"]), ("new", ["log", "item"])):
        box.pipeline("p", ITEM, outputs)
        box.put(f"p/{name}.csv", f"id,name\n1,{name}\n")
        box.load("p")
    box.drop("log")
    catch_up(box)
    assert (box.column("log", "name"), box.column("item", "name")) == (["new", "old"], ["new"])


def test_a_step_over_the_whole_load_gives_one_result_for_each_again(box):
    box.target("a", ID).pipeline("p", ID, "a", steps=[{"sql": "SELECT sum(id) AS id FROM input"}])
    for number in (1, 2):
        box.put(f"p/{number}.csv", f"id\n{number}\n10\n")
        box.load("p")
    box.drop("a")
    catch_up(box)
    assert box.column("a", "id") == [11, 12]


def test_the_archive_is_kept_for_a_recovery_even_one_that_was_cut_short(box, monkeypatch):
    box.target("a", ID).pipeline("p", ID, "a", runtime={"after": {"action": "archive"}})
    box.put("p/1.csv", "id\n1\n")
    box.load("p")
    box.drop("a")
    box.pipeline("p", ID, "a", runtime={"after": {"action": "archive", "retention_days": 0}})
    with monkeypatch.context() as patch:
        patch.setattr(
            "flow_defs.sources.files.source.search_for_lost_files", Mock(side_effect=OutageError("cut short"))
        )
        assert box.cli("recover", "p").status == 1
    assert "not finished" in box.run("p").error
    catch_up(box)
    assert (box.column("a", "id"), box.listing("archive")) == ([1], [])


def test_input_that_is_gone_leaves_its_error_records_and_holds_up_nothing(box):
    runtime = {"errors": {"mode": "forgiving"}, "files": {"skip_identical": True}}
    box.target("a", ID, ["id"]).pipeline("p", ID, "a", runtime=runtime)
    for number, action in ((1, "keep"), (2, "delete")):
        box.put(f"p/{number}.csv", f"id\n{number}\nbad\n")
        box.load("p", f"after.action={action}")
    box.drop("a")
    box.ask("recover", "p", "--accept-gap")
    catch_up(box)
    assert (box.column("a", "id"), len(box.errors("p"))) == ([1], 2)
    box.put("p/sent-again.csv", "id\n2\nbad\n")
    box.load("p")
    assert box.column("a", "id") == [1, 2]


def test_a_full_read_names_the_files_that_it_cannot_bring_back(box):
    box.target("a", ID, ["id"]).pipeline(
        "p", ID, "a", source={"read": "full"}, runtime={"errors": {"mode": "forgiving"}}
    )
    for number in (1, 2):
        deliver(box, number)
    (box.root / "inbox/p/1.csv").unlink()
    box.drop("a")
    assert "p/1.csv" in box.cli("recover", "p").out
    box.load("p")
    assert (box.column("a", "id"), [error["file"] for error in box.errors("p")]) == ([2], ["p/1.csv", "p/2.csv"])
