"""A loaded file that is moved, grows, or comes again."""

import os
import shutil

import pytest

from flow_defs_tests.deliveries.senders import FORGIVING, PLAN, send, shown

NUMBERED = {"id": "int", "plan": "string"}


def grow(file, text, encoding="utf-8"):
    with file.open("ab") as log:
        log.write(text.encode(encoding))


@pytest.mark.parametrize("key", [None, ["id"]])
@pytest.mark.parametrize("how", ["rename", "copy and delete", "away and back"])
def test_a_moved_file_is_not_loaded_again(box, key, how):
    box.target("t", PLAN, key).pipeline("p", PLAN, "t", "p/**/*.csv")
    file, moved = send(box, "p/jan.csv", "1,jan", 100), box.root / "inbox/p/done/z.csv"
    send(box, "p/feb.csv", "1,feb", 200)
    box.load("p")
    before = shown(box, "t")
    moved.parent.mkdir()
    if how == "away and back":
        file = file.rename(box.root / "away")
        box.run("p")
    shutil.move(file, moved, shutil.copy) if how != "copy and delete" else (shutil.copy(file, moved), file.unlink())
    result = box.run("p")
    assert (result.status, result.notes, shown(box, "t")) == (
        "skipped",
        ["p/jan.csv was moved to p/done/z.csv."],
        before,
    )
    box.drop("t")
    box.ask("recover", "p")
    box.load_all("p")
    assert shown(box, "t") == before


def test_the_systems_url_moves_above_the_files(box):
    box.target("t", PLAN).system("inbox", type="files", url="inbox/p").pipeline("p", PLAN, "t", "{day:%Y%m%d}.csv")
    send(box, "p/20260101.csv", "1,a")
    box.load("p")
    box.system("inbox", type="files", url="inbox").pipeline("p", PLAN, "t", "p/{day:%Y%m%d}.csv")
    assert (box.run("p").status, shown(box, "t")) == ("skipped", "1,a")


@pytest.mark.parametrize("action", ["keep", "delete"])
@pytest.mark.parametrize(("skips", "rows"), [(True, "1,a"), (False, "1,a 1,a")])
def test_the_same_bytes_under_another_name(box, skips, rows, action):
    box.target("t", PLAN).pipeline("p", PLAN, "t", runtime={"after": {"action": action}})
    for name in ("data.csv", "empty.csv", "empty too.csv"):
        send(box, f"p/{name}", "" if "empty" in name else "1,a", 100)
    box.load("p")
    send(box, "p/data (1).csv", "1,a", 100)
    assert "files.skip_identical" in box.run("p").error
    box.run("p", f"files.skip_identical={skips}")
    assert (shown(box, "t"), set(box.statuses("p").values())) == (rows, {"processed"})


def test_the_same_bytes_for_another_day_are_new(box):
    box.target("t", PLAN).pipeline("p", PLAN, "t", "p/{day:%Y%m%d}.csv", runtime={"files": {"skip_identical": True}})
    file = send(box, "p/20260101.csv", "1,a", 100)
    box.load("p")
    file.unlink()
    send(box, "p/20260102.csv", "1,a")
    assert (box.load("p").identical_files, shown(box, "t")) == ({}, "1,a 1,a")


@pytest.mark.parametrize(
    ("mode", "path", "rows", "modified", "if_moved", "if_new"),
    [
        ("snapshot", "p/*", "a,1", 300, "a,2", "a,1"),
        ("upsert", "p/*", "a,1 b,1", 300, "a,2 b,1", "a,1 b,1"),
        ("append", "p/*", "a,1 b,1", 300, "a,1 a,2 b,1", "a,1 a,1 a,2 b,1"),
        ("append", "p/{day}.csv", "a,1", 100, "a,1 a,2", "a,1 a,1 a,2"),
    ],
)
@pytest.mark.parametrize("is_moved", [True, False])
def test_a_file_that_may_be_a_moved_one_needs_a_word(box, mode, path, rows, modified, if_moved, if_new, is_moved):
    box.target("t", PLAN, None if mode == "append" else ["id"]).pipeline("p", PLAN, {"target": "t", "mode": mode}, path)
    first = send(box, "p/mon.csv", "a,1", 100)
    send(box, "p/tue.csv", "a,2", 200)
    box.load("p")
    first.unlink()
    send(box, "p/wed.csv", rows, modified)
    assert "files.skip_identical" in box.run("p").error
    box.load_all("p", f"files.skip_identical={is_moved}")
    assert (shown(box, "t"), box.run("p").status) == (if_moved if is_moved else if_new, "skipped")


def test_a_file_without_records_is_the_start_of_no_other(box):
    box.target("t", PLAN).pipeline("p", PLAN, "t")
    empty = send(box, "p/mon.csv", "", 100)
    box.load("p")
    empty.unlink()
    send(box, "p/tue.csv", "a,1", 200)
    assert (box.load("p").notes, shown(box, "t")) == ([], "a,1")


def test_the_url_moves_up_and_the_folder_becomes_a_field(box):
    box.target("t", PLAN).system("inbox", type="files", url="inbox/a").pipeline("p", PLAN, "t", "*.csv")
    send(box, "a/1.csv", "1,a")
    box.load("p")
    box.system("inbox", type="files", url="inbox").pipeline("p", PLAN, "t", "{who}/*.csv")
    assert (box.run("p").status, shown(box, "t")) == ("skipped", "1,a")


@pytest.mark.parametrize(
    ("name", "start", "more", "encoding"),
    [
        ("a.csv", "id,plan\n1,a\nx,bad\n", "2,b\n", "utf-8"),
        ("a.csv", 'id,plan\r\n1,"a"\r\n\r\nx,"b\r\nad"', "\r\n2,b", "utf-8"),
        ("a.csv", "id,plan\r1,a\rx,bad\r", "2,b\r", "utf-16-le"),
        ("a.jsonl", '{"id": 1, "plan": "a"}\n{"id\n', '{"id": 2, "plan": "b"}\n', "utf-8"),
    ],
)
def test_of_a_grown_file_only_the_new_records_load(box, name, start, more, encoding):
    box.target("t", NUMBERED).pipeline("p", NUMBERED, "t", runtime=FORGIVING | {"content": {"encoding": encoding}})
    file = box.put(f"p/{name}", start.encode(encoding))
    box.load("p")
    file.rename(box.root / "away")
    box.run("p")
    grow((box.root / "away").rename(file), more, encoding)
    assert (box.load("p").records_read, shown(box, "t"), len(box.errors("p"))) == (1, "1,a 2,b", 1)
    box.drop("t")
    box.ask("recover", "p")
    grow(file, more.replace("2", "3"), encoding)
    box.load_all("p")
    assert (shown(box, "t"), len(box.errors("p"))) == ("1,a 2,b 3,b", 1)


def test_a_line_that_was_cut_is_no_growth(box):
    box.target("t", PLAN).pipeline("p", PLAN, "t")
    file = box.put("p/a.csv", "id,plan\n1,go")
    box.load("p")
    grow(file, "ld\n")
    assert "files.on_change" in box.run("p").error


def test_each_part_of_a_grown_file_keeps_its_place(box):
    box.target("t", PLAN, ["id"]).pipeline("p", PLAN, "t")
    file = send(box, "p/log.csv", "1,early 2,early", 100)
    box.load("p")
    send(box, "p/other.csv", "1,between 2,between", 200)
    grow(file, "2,late\n")
    os.utime(file, (300, 300))
    box.load("p")
    box.load("p", "reprocess.reset=true", "files.select=p/log.csv")
    assert shown(box, "t") == "1,between 2,late"
    box.drop("t")
    box.ask("recover", "p")
    box.load_all("p")
    assert shown(box, "t") == "1,between 2,late"


def test_a_rotated_log(box):
    box.target("t", PLAN).pipeline("p", PLAN, "t")
    log, first, second = (box.root / "inbox/p" / name for name in ("log.csv", "log.1.csv", "log.2.csv"))
    send(box, "p/log.csv", "1,a")
    box.load("p")
    grow(log, "2,a\n")
    log.rename(first)
    send(box, "p/log.csv", "3,a")
    box.load("p")
    first.rename(second)
    log.rename(first)
    send(box, "p/log.csv", "4,a")
    box.load("p")
    box.lose_ledger()
    box.ask("recover", "p")
    result = box.run("p")
    assert (result.status, shown(box, "t")) == ("skipped", "1,a 2,a 3,a 4,a"), result.error


def test_a_failed_file_that_is_renamed_leaves_no_error_records_behind(box):
    box.target("t", {"n": "int"}).pipeline("p", {"n": "int"}, "t")
    file = box.put("p/a.csv", "n\nx\n2\n")
    assert box.run("p").status == "failed"
    file.rename(file.with_name("b.csv"))
    box.load("p", "errors.mode=forgiving")
    assert [error["file"] for error in box.errors("p")] == ["p/b.csv"]
    box.replay_with("p", lambda record: {"n": "1"})
    assert box.column("t", "n") == [1, 2]


@pytest.mark.parametrize("columns", [[], ["source_file"]])
def test_replace_is_offered_for_a_changed_file_only_if_its_rows_can_be_found(box, columns):
    box.target("t", PLAN).pipeline("p", PLAN, "t", runtime={"metadata": {"columns": columns}})
    send(box, "p/a.csv", "1,gold", modified=1)
    box.load("p")
    send(box, "p/a.csv", "1,silver", modified=2)
    assert ("replace (it is a correction)" in box.run("p").error) == bool(columns)


def test_a_moved_file_that_has_turned_up_casts_no_doubt_on_another_day_with_its_bytes(box):
    box.target("t", PLAN).pipeline("p", PLAN, "t", "p/**/{day:%Y%m%d}.csv")
    send(box, "p/20260101.csv", "1,gold", modified=1)
    box.load("p")
    (box.root / "inbox/p/old").mkdir()
    (box.root / "inbox/p/20260101.csv").rename(box.root / "inbox/p/old/20260101.csv")
    send(box, "p/20260102.csv", "1,gold", modified=1)
    box.load("p")
    assert shown(box, "t") == "1,gold 1,gold"
