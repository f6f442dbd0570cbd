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


def plans_and_charges(box, plans_output, charges_output, **charges_source):
    """Plan 1 is deleted after it was charged."""
    charge = {"month": "int", "plan": "int"}
    box.target("t", {"id": "int"}, ["id"]).target("c", charge, references={"plan": "t"})
    box.pipeline(
        "p", {"id": "int"}, {"target": "t", "dependents": "clear"} | plans_output, source={"read": "incremental"}
    )
    source = {"read": "incremental", "order": ["day", "version"]} | charges_source
    box.pipeline("c", charge, {"target": "c"} | charges_output, "c/{day:d}_v{version:d}.csv", source)
    send(box, "p/1.csv", "1 2", header="id", modified=1)
    box.load("p")
    send(box, "c/1_v1.csv", "1,1 1,2", header="month,plan")
    box.load("c")
    for number in (2, 3):
        send(box, f"p/{number}.csv", f"2 {number + 1}", header="id", modified=number)
        box.load("p")
    assert shown(box, "c") == "1,2 1,"


@pytest.mark.parametrize("mode", ["snapshot", "overwrite"])
def test_a_lost_dataset_is_recovered_after_an_entity_was_deleted(either, mode):
    plans_and_charges(either, {"mode": mode}, {})
    either.drop("c")
    either.ask("recover", "c")
    either.load_all("c")
    assert shown(either, "c") == "1,2 1,"


def test_a_new_version_replaces_rows_whose_reference_was_cleared(either):
    plans_and_charges(either, {"mode": "snapshot"}, {}, delivery=["day"])
    send(either, "c/1_v2.csv", "1,4", header="month,plan")
    either.load("c")
    assert shown(either, "c") == "1,4"


def test_a_partition_that_is_restored_does_not_get_a_cleared_reference_back(either):
    output = {"mode": "overwrite_partitions", "partition_columns": ["month"]}
    plans_and_charges(either, {"mode": "snapshot"}, output, delivery=["day"])
    for name, rows in (("2_v1", "1,4"), ("2_v2", "2,4")):
        send(either, f"c/{name}.csv", rows, header="month,plan")
        either.load("c")
    assert shown(either, "c") == "1,2 1, 2,4"
