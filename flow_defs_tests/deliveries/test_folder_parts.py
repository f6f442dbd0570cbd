"""With `delivery: folder`, parts that come apart give the tables of parts that come together."""

import pytest

from flow_defs_tests.deliveries.senders import FORGIVING, send, shown

NUMBERS = {"id": "int", "v": "int"}
FOLDERS = {"delivery": "folder", "read": "incremental"}
PATH = "p/{day:%Y%m%d}/*.csv"


def part(box, path, rows, modified=1):
    send(box, f"p/2026010{path}.csv", rows, modified, header="id,v")


@pytest.mark.parametrize("mode", ["snapshot", "overwrite"])
def test_a_late_part_may_have_only_bad_records(box, mode):
    box.target("t", NUMBERS, ["id"])
    box.pipeline("p", NUMBERS, {"target": "t", "mode": mode}, PATH, FOLDERS, runtime=FORGIVING)
    for path, rows in (("1/a", "1,1 2,1 3,1"), ("2/a", "1,2 2,2"), ("2/b", "3,x")):
        part(box, path, rows)
        box.load("p")
    box.replay_with("p", lambda record: record | {"v": "2"})
    assert shown(box, "t") == "1,2 2,2 3,2"


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_part_that_is_sent_again_does_not_replace_the_archived_others(box, is_whole):
    box.target("t", NUMBERS, ["id"])
    archiving = {"after": {"action": "archive", "archive_url": "archive"}}
    box.pipeline("p", NUMBERS, {"target": "t", "mode": "overwrite"}, PATH, FOLDERS, runtime=archiving)
    part(box, "1/a", "1,1 2,1")
    part(box, "1/b", "4,1")
    box.load("p")
    part(box, "1/b", "4,5", modified=2)
    refusal = box.run("p").error
    assert "put the others back" in refusal
    assert "max_deleted_percent" not in refusal
    assert shown(box, "t") == "1,1 2,1 4,1"
    if is_whole:
        box.load("p", "files.on_change=append")
    else:
        part(box, "1/a", "1,1 2,1", modified=3)
        box.load("p")
    assert shown(box, "t") == ("4,5" if is_whole else "1,1 2,1 4,5")


@pytest.mark.parametrize("action", ["keep", "archive", "delete"])
@pytest.mark.parametrize("mode", ["snapshot", "overwrite"])
def test_an_unchanged_part_that_failed_with_its_folder_is_still_a_part(box, mode, action):
    box.target("t", NUMBERS, ["id"])
    box.pipeline("p", NUMBERS, {"target": "t", "mode": mode}, PATH, FOLDERS, runtime={"after": {"action": action}})
    for modified, rows in enumerate(("4,1 5,1", "4,x 5,1", "4,5 5,1")):
        if modified < 2:
            part(box, "1/a", "1,1", modified)
        part(box, "1/b", rows, modified)
        assert box.run("p").status == ("failed" if "x" in rows else "succeeded")
    assert shown(box, "t") == "1,1 4,5 5,1"


def archived_folder(box, output, **more):
    runtime = {"after": {"action": "archive", "archive_url": "archive"}}
    box.pipeline("p", NUMBERS, {"target": "t"} | output, PATH, FOLDERS, runtime=runtime, **more)
    part(box, "1/a", "1,1")
    part(box, "1/b", "1,10")
    box.load("p")


def test_a_part_that_is_sent_again_does_not_replace_the_total_of_its_archived_folder(box):
    steps = [{"sql": "SELECT id, sum(v)::INT AS v FROM input GROUP BY id"}]
    archived_folder(box.target("t", NUMBERS, ["id"]), {}, steps=steps)
    part(box, "1/b", "1,20", modified=2)
    assert "put the others back" in box.run("p").error
    part(box, "1/a", "1,1", modified=3)
    box.load("p")
    assert shown(box, "t") == "1,21"


def test_a_change_that_was_dismissed_leaves_its_part_as_it_was_loaded(box):
    archived_folder(box.target("t", NUMBERS), {"mode": "overwrite"})
    part(box, "1/b", "1,20", modified=2)
    assert box.run("p").status == "failed"
    box.ask("files", "p", "--dismiss", "p/20260101/b.csv")
    part(box, "1/c", "2,1")
    box.load("p")
    assert shown(box, "t") == "1,1 1,10 2,1"


def test_parts_that_come_again_under_other_names_are_not_added(box):
    archived_folder(box.target("t", NUMBERS), {"mode": "overwrite"})
    part(box, "1/c", "1,1", modified=2)
    part(box, "1/d", "1,10", modified=2)
    assert "files.skip_identical" in box.run("p").error
    box.run("p", "files.skip_identical=true")
    assert shown(box, "t") == "1,1 1,10"
