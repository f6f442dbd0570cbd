"""A reset or a replay changes no more than it has to, whatever has happened since the first load."""

import pytest

from flow_defs_tests.deliveries.senders import FORGIVING, PLAN, add_history, send, shown, versions

NUMBERS = {"id": "int", "v": "int"}
RESET = "reprocess.reset=true"


def test_replayed_records_are_no_snapshot_of_a_day_that_was_upserted(box):
    box.target("t", NUMBERS, ["id"]).pipeline("p", NUMBERS, "t", runtime=FORGIVING)
    send(box, "p/20260103.csv", "1,3 2,3 3,x", header="id,v")
    box.load("p")
    snapshot = {"target": "t", "mode": "snapshot", "effective": "day"}
    add_history(box, "h", "t").pipeline("p", NUMBERS, snapshot, "p/{day:%Y%m%d}.csv", runtime=FORGIVING)
    send(box, "p/20260104.csv", "1,4 2,3 3,1", header="id,v")
    box.load("p")
    box.replay_with("p", lambda record: record | {"v": "7"})
    send(box, "p/20260102.csv", "1,2 2,2 3,1", header="id,v")
    box.load("p")
    assert shown(box, "t") == "1,4 2,3 3,1"


def test_a_reset_does_not_ask_again_about_a_snapshot_that_was_accepted(box):
    output = {"target": "t", "mode": "snapshot", "effective": "day"}
    add_history(box.target("t", PLAN, ["id"]), "h", "t").pipeline("p", PLAN, output, "p/{day:%Y%m%d}.csv")
    for day, rows in ((1, "1,a 2,a 3,a 4,a 5,a 6,a 7,a"), (2, "1,a 2,a 3,a"), (3, "1,a 2,a 3,a")):
        send(box, f"p/2026010{day}.csv", rows)
        box.load("p", "errors.max_deleted_percent=100")
    before = versions(box, "h")
    box.load("p", RESET)
    assert versions(box, "h") == before
    box.pipeline("p", PLAN, output | {"filter": "id = '1'"}, "p/{day:%Y%m%d}.csv")
    assert "would delete 2 of the 3 rows" in box.run("p", RESET, "files.select=p/20260103.csv").error


def parents_and_children(box, mode, has_history, **child_settings):
    parent, child = {"id": "int", "op": "string"}, {"id": "int", "parent": "int"}
    box.target("t", {"id": "int"}, ["id"]).target("c", child, ["id"], references={"parent": "t"})
    if has_history:
        add_history(box, "h", "c")
    dated = {"effective": "day"} if has_history else {}
    output = {"target": "t", "delete_when": "op = 'D'", "dependents": "clear"}
    box.pipeline("p", parent, output | dated, "p/{day:%Y%m%d}.csv")
    box.pipeline("c", child, {"target": "c", "mode": mode} | dated, "c/{day:%Y%m%d}.csv", **child_settings)
    send(box, "p/20260101.csv", "1, 2,", header="id,op")
    box.load("p")
    for day, rows in ((1, "10,1 20,1"), (2, "10,1 20,2")):
        send(box, f"c/2026010{day}.csv", rows, header="id,parent")
        box.load("c")
    send(box, "p/20260104.csv", "1,D", header="id,op")
    box.load("p")
    assert shown(box, "c") == "10, 20,2"


@pytest.mark.parametrize(("mode", "has_history"), [("upsert", False), ("upsert", True), ("snapshot", True)])
def test_a_record_that_is_read_again_may_refer_to_an_entity_that_was_deleted_since(either, mode, has_history):
    parents_and_children(either, mode, has_history)
    for selection in ([], ["files.select=c/20260101.csv"], ["files.select=c/20260102.csv"]):
        assert either.load("c", RESET, *selection).records_rejected == 0
        assert shown(either, "c") == "10, 20,2"
        if has_history:
            assert versions(either, "h", "id", "parent") == "10,1:1-4 10,None:4- 20,1:1-2 20,2:2-"
    send(either, "c/20260105.csv", "10,1 20,2", header="id,parent")
    assert "No t has this key" in either.run("c").error


@pytest.mark.parametrize("selection", [[], ["files.select=c/20260102.csv"]])
def test_such_a_reference_does_not_come_back_into_the_table(box, selection):
    parents_and_children(box, "upsert", has_history=True)
    output = {"target": "c", "effective": "day", "filter": "parent <> 2"}
    box.pipeline("c", {"id": "int", "parent": "int"}, output, "c/{day:%Y%m%d}.csv")
    assert "which t no longer has" in box.run("c", RESET, *selection).error
    assert shown(box, "c") == "10, 20,2"


@pytest.mark.parametrize(("mode", "has_history"), [("upsert", False), ("snapshot", True)])
def test_a_lost_table_is_recovered_after_an_entity_was_deleted(either, mode, has_history):
    parents_and_children(either, mode, has_history)
    either.drop("c")
    either.ask("recover", "c")
    either.load_all("c")
    assert shown(either, "c") == "10, 20,2"
    if has_history:
        assert versions(either, "h", "id", "parent") == "10,1:1-4 10,None:4- 20,1:1-2 20,2:2-"


def test_a_reference_that_was_nulled_inline_is_nulled_again(box):
    child = {"id": "int", "parent": "int"}
    box.target("t", {"id": "int"}, ["id"]).target("c", child, ["id"], references={"parent": "t"})
    box.pipeline("p", {"id": "int"}, "t")
    box.pipeline("c", child, "c", runtime={"errors": {"mode": "inline"}})
    send(box, "p/a.csv", "1", header="id")
    box.load("p")
    for number, rows in enumerate(("30,1", "30,9", "30,8")):
        send(box, f"c/{number}.csv", rows, modified=number, header="id,parent")
        box.load("c")
    box.load("c", RESET)
    assert shown(box, "c", "id", "parent") == "30,1"


@pytest.mark.parametrize(("mode", "has_history"), [("upsert", False), ("upsert", True), ("snapshot", True)])
@pytest.mark.parametrize(("corrected", "expected"), [("10,2 20,2", "10,2 20,2"), ("20,2", "20,2")])
def test_a_corrected_row_is_cleared_only_if_it_still_refers_to_the_deleted_entity(
    box, mode, has_history, corrected, expected
):
    correcting = {"metadata": {"columns": ["source_file"]}, "files": {"on_change": "replace"}}
    parents_and_children(box, mode, has_history, runtime=correcting)
    for day in (1, 2):
        send(box, f"c/2026010{day}.csv", corrected, modified=day, header="id,parent")
    box.load("c")
    assert shown(box, "c", "id", "parent") == expected
    if has_history:
        assert versions(box, "h", "id", "parent") == " ".join(f"{row}:1-" for row in expected.split())


def test_a_mirror_with_a_corrected_record_is_recovered_after_a_vacuum(box):
    box.target("t", NUMBERS, ["id"]).target("d", NUMBERS, ["id"]).pipeline("p", NUMBERS, "t")
    output = {"target": "d", "map": {"id": "id", "v": "CASE WHEN v = 0 THEN error('zero') ELSE v END"}}
    box.pipeline("q", None, output, source={"table": "t", "deletes": "apply"}, runtime=FORGIVING)
    for number, rows in enumerate(("1,1 2,0", "1,2")):
        send(box, f"p/{number}.csv", rows, modified=number, header="id,v")
        box.load("p")
        box.load("q")
    box.replay_with("q", lambda record: record | {"v": 7})
    assert box.cli("maintain", "--retention-hours", "0").status == 0
    box.drop("d")
    box.ask("recover", "q")
    box.load_all("q")
    assert shown(box, "d") == "1,2 2,7"


def test_a_snapshot_with_a_mistyped_year_does_not_freeze_its_table(box):
    box.target("t", PLAN, ["id"]).pipeline("p", PLAN, {"target": "t", "mode": "snapshot"}, "p/{day:%Y%m%d}.csv")
    send(box, "p/22060102.csv", "1,b")
    assert "Correct its name" in box.run("p").error
    (box.root / "inbox/p/22060102.csv").rename(box.root / "inbox/p/20260102.csv")
    send(box, "p/20260103.csv", "1,c")
    box.load("p")
    assert shown(box, "t") == "1,c"
