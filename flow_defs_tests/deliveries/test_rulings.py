"""Corrections that are kept, and what an operator dismisses."""

import pytest

from flow_defs_tests.deliveries.senders import FORGIVING, send, shown

NUMBERED = {"id": "int", "plan": "string"}


def corrected(record):
    return {"id": "3", "plan": "c"} if isinstance(record, str) else record | {"id": "2"}


@pytest.mark.parametrize(
    ("key", "mode", "source", "again"),
    [
        (["id"], "upsert", {}, ["reprocess.reset=true"]),
        (None, "overwrite", {"read": "full"}, []),
        (["id"], "overwrite", {"read": "full"}, []),
        (None, "append", {}, ["reprocess.existing_data=delete"]),
    ],
)
def test_a_correction_applies_whenever_its_record_is_read_again(box, key, mode, source, again):
    columns = {"id": "int", "plan": {"type": "string", "values": ["a", "b", "c"]}}
    box.configure(environment="development").target("t", NUMBERED, key)
    box.pipeline("p", columns, {"target": "t", "mode": mode}, source=source, runtime=FORGIVING)
    send(box, "p/a.csv", "1,a 2,x" + ("" if mode == "overwrite" and key else " 3,c,!"))
    box.load("p")
    for plan in ("still bad", "b"):
        box.replay_with("p", lambda record, plan=plan: "3,c" if isinstance(record, str) else record | {"plan": plan})
    before = shown(box, "t")
    result = box.load("p", *again, "errors.mode=strict")
    assert (shown(box, "t"), box.errors("p"), result.records_filtered) == (before, [], 0)
    assert before.startswith("1,a 2,b")


def test_a_correction_comes_back_with_a_lost_table_and_is_for_its_own_bytes(box):
    box.target("t", NUMBERED).pipeline("p", NUMBERED, "t", runtime=FORGIVING)
    send(box, "p/a.csv", "1,a two,b")
    box.load("p")
    box.replay_with("p", corrected)
    box.drop("t")
    box.lose_ledger()
    box.ask("recover", "p")
    box.load_all("p")
    assert (shown(box, "t"), box.errors("p")) == ("1,a 2,b", [])
    send(box, "p/b.csv", "5,a two,b")
    assert box.load("p").records_rejected == 1


def test_a_dismissed_file_holds_nothing_back_until_it_changes(box):
    box.target("t", NUMBERED).pipeline("p", NUMBERED, {"target": "t", "mode": "overwrite"}, source={"read": "full"})
    send(box, "p/a.csv", "1,a")
    send(box, "p/b.csv", "x,b")
    box.run("p")
    assert "Only a failed file" in box.cli("files", "p", "--dismiss", "p/a.csv").err
    assert "p/b.csv" in box.cli("files", "p", "--dismiss", "b.csv").err
    box.ask("files", "p", "--dismiss", "p/b.csv")
    box.load("p")
    box.lose_ledger()
    box.ask("recover", "p")
    box.load("p")
    assert (shown(box, "t"), box.statuses("p")["b.csv"], box.errors("p")) == ("1,a", "dismissed", [])
    send(box, "p/b.csv", "2,b")
    box.load("p")
    assert shown(box, "t") == "1,a 2,b"


def test_dismissed_error_records_stay_closed(box):
    columns = {"id": "int", "plan": {"type": "string", "required": True}}
    box.target("t", NUMBERED, ["id"]).pipeline("p", columns, "t", runtime=FORGIVING)
    send(box, "p/a.csv", "1,a x,b 3,")
    box.load("p")
    assert box.ask("errors", "p", "--field", "id", "--dismiss") == {"dismissed": 1}
    box.load("p", "reprocess.reset=true")
    box.lose_ledger()
    box.ask("recover", "p")
    assert [error["field"] for error in box.errors("p")] == ["plan"]


def test_a_folder_is_dismissed_as_a_whole_and_an_unmatched_file_is_named_no_more(box):
    box.target("t", NUMBERED).pipeline("p", NUMBERED, "t", "p/*/part_{n:d}.csv", {"delivery": "folder"})
    for path, rows in {"a/part_1": "1,a", "a/part_2": "x,a", "b/Copy of part-1": "2,a"}.items():
        send(box, f"p/{path}.csv", rows)
    assert "Copy of part-1.csv" in box.run("p").notes[0]
    box.ask("files", "p", "--dismiss", "p/a/part_2.csv", "--dismiss", "p/b/Copy of part-1.csv")
    result = box.run("p")
    assert (result.status, result.notes, list(box.statuses("p").values())) == ("skipped", [], ["dismissed"] * 3)
