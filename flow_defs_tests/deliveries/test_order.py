"""A delivery keeps its place."""

import pytest

from flow_defs_tests.deliveries.senders import DATED, FORGIVING, PLAN, add_history, send, shown

REPLACE = {"metadata": {"columns": ["source_file"]}, "files": {"on_change": "replace"}}


def upserting(box, path="p/**/*.csv", source=None, **more):
    box.target("t", PLAN, ["id"]).pipeline("p", PLAN, "t", path, source, **more)


def test_a_file_that_waited_for_its_parent_does_not_undo_a_later_one(either):
    box = either.target("plan", {"name": "string"}, ["name"]).target("t", PLAN, ["id"], references={"plan": "plan"})
    box.pipeline("plans", {"name": "string"}, "plan")
    box.pipeline("p", PLAN, "t")
    send(box, "plans/1.csv", "feb", header="name")
    box.load("plans")
    send(box, "p/jan.csv", "1,jan 2,jan", modified=100)
    assert box.run("p").fault == "data"
    send(box, "p/feb.csv", "1,feb", modified=200)
    box.load("p", "files.include_failed=false")
    send(box, "plans/2.csv", "jan", header="name")
    box.load("plans")
    result = box.load("p", "files.include_failed=false")
    assert (shown(box, "t"), result.outputs["t"]["superseded"]) == ("1,feb 2,jan", 1)
    assert "1 record for t superseded" in result.notes[-1]


@pytest.mark.parametrize(
    ("path", "order", "first", "second", "winner"),
    [
        ("p/*.csv", [], ("part10", 100), ("part9", 100), "first"),
        ("p/*.csv", [], ("a", 200), ("b", 100), "first"),
        ("p/*.csv", ["name"], ("b", 100), ("a", 200), "first"),
        ("p/*.csv", ["arrival"], ("b", 200), ("a", 100), "second"),
        (DATED, [], ("2026-02-01", 100), ("2026-01-31", 200), "first"),
        ("p/{n:d}.csv", ["n"], ("010", 100), ("9", 200), "first"),
        ("p/{day:%d%b%y}.csv", [], ("01FEB26", 100), ("31Jan26", 200), "first"),
    ],
)
@pytest.mark.parametrize("together", [False, True])
def test_the_order_of_files(box, path, order, first, second, winner, together):
    upserting(box, path, {"order": order})
    send(box, f"p/{first[0]}.csv", "1,first", first[1])
    box.ask("sync", "p") if together else box.load("p")
    send(box, f"p/{second[0]}.csv", "1,second", second[1])
    box.load("p")
    assert shown(box, "t") == f"1,{winner}"


def test_a_changed_file_follows_its_earlier_version_whatever_its_time(box):
    upserting(box)
    for text, modified in (("1,a", 200), ("1,b", 100), ("1,c", 50)):
        send(box, "p/a.csv", text, modified)
        box.load("p")
        assert shown(box, "t") == text


def test_a_correction_keeps_its_place(either):
    upserting(either, runtime=REPLACE)
    send(either, "p/jan.csv", "1,jan 2,jan 3,jan 4,jan", 100)
    send(either, "p/feb.csv", "1,feb 4,feb", 200)
    either.load("p")
    send(either, "p/jan.csv", "1,fixed 2,fixed", 300)
    either.load("p")
    assert shown(either, "t", "id", "plan") == "1,feb 2,fixed 4,feb"


def test_a_correction_without_a_sound_record_fails(box):
    columns = {"id": "int", "plan": "string"}
    box.target("t", columns).pipeline("p", columns, "t", runtime=REPLACE | FORGIVING)
    send(box, "p/a.csv", "1,a")
    box.load("p")
    send(box, "p/a.csv", "x,a y,b")
    send(box, "p/b.csv", "2,b")
    assert "no sound one" in box.run("p").error
    assert (shown(box, "t", "id"), box.statuses("p")) == ("1", {"a.csv": "failed", "b.csv": "pending"})


def test_a_late_file_stands_before_what_another_pipeline_wrote_since(box):
    upserting(box)
    box.pipeline("q", PLAN, "t")
    send(box, "p/feb.csv", "1,feb", 200)
    box.load("p")
    send(box, "q/edit.csv", "2,edited", 1)
    box.load("q")
    send(box, "p/jan.csv", "2,jan", 100)
    box.load("p")
    assert shown(box, "t") == "1,feb 2,edited"


@pytest.mark.parametrize("output", [{"mode": "overwrite"}, {"mode": "overwrite_partitions", "partition_columns": "id"}])
def test_two_files_for_one_overwrite_need_a_word_on_delivery(box, output):
    def define(**source):
        box.target("t", PLAN).pipeline("p", PLAN, {"target": "t"} | output, source={"read": "incremental"} | source)

    define()
    send(box, "p/a.csv", "1,a", 100)
    send(box, "p/b.csv", "1,b", 200)
    assert "source.delivery" in box.run("p").error
    assert (shown(box, "t"), set(box.statuses("p").values())) == ("", {"pending"})
    define(delivery="run")
    box.load("p")
    box.load("p", "reprocess.reset=true", "files.select=p/a.csv")
    assert shown(box, "t") == "1,a 1,b"
    define(delivery="file")
    send(box, "p/d.csv", "1,d", 400)
    send(box, "p/c.csv", "1,c", 300)
    assert (box.load("p").outputs["t"]["superseded"], shown(box, "t")) == (1, "1,d")


def test_a_reset_that_fails_holds_nothing_back(box):
    output = {"target": "t", "mode": "overwrite_partitions", "partition_columns": "id"}
    box.target("t", PLAN).pipeline("p", PLAN, output, source={"read": "incremental"})
    send(box, "p/a.csv", "1,a")
    box.load("p")
    assert box.run("p", "reprocess.reset=true", "content.encoding=utf-16").fault == "data"
    send(box, "p/b.csv", "2,b")
    box.load("p", "files.include_failed=false")
    assert (shown(box, "t"), set(box.statuses("p").values())) == ("1,a 2,b", {"processed"})


@pytest.mark.parametrize("action", ["keep", "archive"])
@pytest.mark.parametrize("key", [None, ["id"]])
def test_the_parts_of_a_folder(box, key, action):
    source = {"read": "incremental", "delivery": "folder"}
    output, runtime = {"target": "t", "mode": "overwrite"}, {"after": {"action": action}}
    box.target("t", PLAN, key).pipeline("p", PLAN, output, "p/{day:%Y%m%d}/*.csv", source, runtime=runtime)
    send(box, "p/20260102/1.csv", "1,b")
    send(box, "p/20260101/1.csv", "9,a")
    box.load("p")
    send(box, "p/20260102/2.csv", "2,b")
    send(box, "p/20260101/2.csv", "8,a")
    box.load("p")
    assert shown(box, "t") == "1,b 2,b"
    send(box, "p/20260102/2.csv", "3,c")
    if action == "archive":
        assert "put the others back" in box.run("p").error
        send(box, "p/20260102/1.csv", "1,b")
    box.load("p")
    assert shown(box, "t") == "1,b 3,c"


def test_a_folder_fails_as_a_whole_and_steps_aside(box):
    columns = {"id": "int", "plan": "string"}
    box.target("t", columns).pipeline("p", columns, "t", "p/*/*.csv", {"delivery": "folder"})
    for path, rows in {"a/1": "1,a", "a/2": "x,a", "b/1": "3,b"}.items():
        send(box, f"p/{path}.csv", rows)
    assert box.run("p").fault == "data"
    box.load("p", "files.include_failed=false")
    assert shown(box, "t") == "3,b"
    send(box, "p/a/2.csv", "2,a")
    box.load("p", "files.include_failed=false", "batch.max_files=1")
    assert shown(box, "t") == "1,a 2,a 3,b"


def test_a_later_version_clears_a_failed_one_and_an_earlier_one_is_not_read(box):
    columns, paths = {"id": "int", "plan": "string"}, ["p/{day:%Y%m%d}.csv", "p/{day:%Y%m%d}_v{v:d}.csv"]
    source = {"path": paths, "delivery": ["day"], "order": ["day", "v"]}
    box.target("t", columns).pipeline("p", columns, "t", source=source, runtime={"after": {"action": "archive"}})
    send(box, "p/20260101.csv", "x,a")
    assert box.run("p").fault == "data"
    send(box, "p/20260101_v3.csv", "3,a")
    box.load("p", "files.include_failed=false")
    send(box, "p/20260101_v2.csv", "2,a")
    assert "later version p/20260101_v3.csv" in box.run("p").notes[0]
    assert (shown(box, "t"), box.errors("p"), box.listing("inbox"), len(box.listing("archive"))) == ("3,a", [], [], 3)


def test_a_whole_load_step_sees_one_stated_delivery_at_a_time(box):
    steps = [{"sql": "SELECT 'all' AS id, count(*)::VARCHAR AS plan FROM input"}]
    box.target("t", PLAN).pipeline("p", PLAN, "t", source={"delivery": "file"}, steps=steps)
    send(box, "p/a.csv", "1,a 2,a")
    send(box, "p/b.csv", "3,a")
    box.load("p")
    assert shown(box, "t") == "all,1 all,2"


def test_a_missing_write_log_is_named(box):
    upserting(box)
    send(box, "p/feb.csv", "1,feb", 200)
    box.load("p")
    for file in (box.root / "warehouse/_flow/p/history").iterdir():
        file.unlink()
    send(box, "p/jan.csv", "1,jan", 100)
    assert ("write log of t lacks" in box.run("p").error, shown(box, "t")) == (True, "1,feb")


def test_a_folder_that_was_emptied_may_be_filled_anew(box):
    def define(delivery):
        output, source = {"target": "t", "mode": "overwrite"}, {"read": "incremental", "delivery": delivery}
        box.target("t", PLAN).pipeline("p", PLAN, output, "p/*/*", source, runtime={"after": {"action": "delete"}})

    define("folder")
    send(box, "p/out/aaa.csv", "1,a")
    box.load("p")
    send(box, "p/out/bbb.csv", "2,a")
    assert "source.delivery: run" in box.run("p").error
    box.load("p", "files.on_change=append")
    assert shown(box, "t") == "1,a 2,a"
    define("run")
    send(box, "p/out/ccc.csv", "3,a")
    box.load("p")
    assert shown(box, "t") == "3,a"


@pytest.mark.parametrize("is_one_run", [True, False])
@pytest.mark.parametrize(("order", "rows"), [(["v"], "1,second"), (["modified"], "1,first")])
def test_a_newer_file_with_a_lower_version_needs_an_order(box, is_one_run, order, rows):
    source = {"path": ["p/{day:%Y%m%d}.csv", "p/{day:%Y%m%d}_v{v:d}.csv"], "delivery": ["day"]}
    box.target("t", PLAN).pipeline("p", PLAN, "t", source=source)
    send(box, "p/20260101_v2.csv", "1,second", 100)
    if not is_one_run:
        box.load("p")
    send(box, "p/20260101.csv", "1,first", 200)
    assert "source.order" in box.run("p").error
    box.pipeline("p", PLAN, "t", source=source | {"order": order})
    box.load_all("p")
    assert shown(box, "t") == rows


def test_a_version_replaces_rows_from_before_delivery_was_set_once_they_are_reloaded(box):
    source = {"path": ["p/{day:%Y%m%d}.csv", "p/{day:%Y%m%d}_v{v:d}.csv"], "order": ["day", "v"]}
    box.target("t", PLAN).pipeline("p", PLAN, "t", source=source)
    send(box, "p/20260101.csv", "1,first")
    box.load("p")
    box.pipeline("p", PLAN, "t", source=source | {"delivery": ["day"]})
    send(box, "p/20260101_v2.csv", "1,second")
    assert "flow recover" in box.run("p").error
    box.drop("t")
    box.ask("recover", "p")
    box.load_all("p")
    assert shown(box, "t") == "1,second"


TRACED = {"metadata": {"columns": ["source_file"]}}


@pytest.mark.parametrize("interruption", [["errors.mode=strict"], ["batch.max_files=1"]])
def test_the_rest_of_a_reset_is_not_loaded_with_other_settings(box, interruption):
    schema = {"id": "int", "plan": "string"}
    runtime = TRACED | {"errors": {"mode": "forgiving"}, "files": {"on_change": "append"}}
    box.target("t", schema).pipeline("p", schema, "t", runtime=runtime)
    send(box, "p/1.csv", "1,a", modified=1)
    send(box, "p/2.csv", "2,b x,b", modified=2)
    box.load("p")
    result = box.run("p", "reprocess.reset=true", "files.on_change=replace", *interruption)
    if result.status == "failed":
        assert set(box.statuses("p").values()) == {"processed"}
        assert [file.status for file in result.files] == ["processed", "failed"]
    send(box, "p/3.csv", "3,c", modified=3)
    box.load("p")
    assert shown(box, "t", "id") == "1 2 3"


@pytest.mark.parametrize("correction", ["1,2026-01-01,A 2,2026-01-01,A", "2,2026-01-01,A"])
@pytest.mark.parametrize(("target", "output"), [({"order_by": "since"}, {}), ({}, {"effective": "since"})])
def test_a_correction_takes_back_the_newest_record(either, target, output, correction):
    schema, header = {"id": "int", "since": "date", "plan": "string"}, "id,since,plan"
    either.target("t", schema, ["id"], **target)
    either.pipeline("p", schema, {"target": "t", **output}, runtime=TRACED | {"files": {"on_change": "replace"}})
    for name, rows in ((1, "1,2062-01-01,typo"), (2, "1,2026-01-02,B"), (1, correction)):
        send(either, f"p/{name}.csv", rows, modified=name, header=header)
        either.load("p")
    assert shown(either, "t", "id", "since", "plan") == "1,2026-01-02,B 2,2026-01-01,A"


@pytest.mark.parametrize("order", ["123", "231", "321"])
def test_a_record_without_its_age_is_as_new_as_a_late_one_before_it(box, order):
    box.target("t", {"id": "int", "age": "int", "plan": "string"}, ["id"], order_by="age")
    box.pipeline("p", {"id": "int", "age": {"type": "int", "optional": True}, "plan": "string"}, "t")
    files = {"1": ("1,5,one", "id,age,plan"), "2": ("1,two", "id,plan"), "3": ("1,1,three", "id,age,plan")}
    for name in order:
        send(box, f"p/{name}.csv", files[name][0], modified=int(name), header=files[name][1])
        box.load("p")
    assert shown(box, "t") == "1,5,two"


def test_a_dismissed_record_stays_closed_when_its_file_is_moved_and_reset(box):
    schema = {"id": "int", "plan": "string"}
    box.target("t", schema, ["id"]).pipeline("p", schema, "t", "**/*.csv", runtime={"errors": {"mode": "forgiving"}})
    file = send(box, "p/1.csv", "1,a x,a")
    box.load("p")
    assert box.cli("errors", "p", "--dismiss").status == 0
    for name in ("2.csv", "3.csv"):
        file = file.rename(file.with_name(name))
        assert box.load("p", "reprocess.reset=true").records_rejected == 1
        assert box.errors("p") == []


@pytest.mark.parametrize("runs", ["1 2 3", "3 1 2", "123", "2 13", "13 2"])
@pytest.mark.parametrize("rejected", ["", "9,x"])
@pytest.mark.parametrize("traced", [{}, TRACED])
def test_order_by_only_chooses_within_an_overwrite(box, runs, rejected, traced):
    schema, source = {"id": "int", "age": "int"}, {"read": "incremental", "delivery": "file"}
    runtime = traced | {"errors": {"mode": "forgiving"}}
    box.target("t", schema, ["id"], order_by="age")
    box.pipeline("p", schema, {"target": "t", "mode": "overwrite"}, source=source, runtime=runtime)
    files = {"1": "1,5 2,9 3,9", "2": "1,7 4,9", "3": "1,3 1,2 2,1"}
    for names in runs.split():
        for name in names:
            send(box, f"p/{name}.csv", f"{files[name]} {rejected}", modified=int(name), header="id,age")
        box.load("p")
    assert shown(box, "t", "id", "age") == "1,3 2,1"


@pytest.mark.parametrize("has_history", [False, True])
@pytest.mark.parametrize("rejected", ["", "9,x,"])
def test_an_overwrite_ends_the_ages_that_upserts_gave_before_it(box, has_history, rejected):
    schema, header = {"id": "int", "age": "int", "op": "string"}, "id,age,op"
    box.target("t", schema, ["id"], order_by="age")
    dated = {"effective": "DATE '2026-01-01'"} if has_history else {}
    if has_history:
        add_history(box, "h", "t")
    box.pipeline("some", schema, {"target": "t", "delete_when": "op = 'D'"} | dated, "some/*.csv")
    full = {"target": "t", "mode": "overwrite"} | dated
    box.pipeline("all", schema, full, "all/*.csv", {"read": "incremental"}, runtime=FORGIVING)
    sent = [("some", "1,9, 2,9, 3,9,D 4,9, 9,9,"), ("all", f"1,2, 4,5, {rejected}"), ("some", "2,1, 3,1, 4,4, 9,1,")]
    for number, (pipeline, rows) in enumerate(sent):
        send(box, f"{pipeline}/{number}.csv", rows, modified=number, header=header)
        box.load(pipeline)
        if pipeline == "all":
            (box.root / "pipelines/all.yaml").unlink()
    # The row of a rejected record's key stays as it is, and so does its age.
    expected = f"1,2 2,1 3,1 4,5 9,{9 if rejected else 1}"
    assert shown(box, "t", "id", "age") == expected
    assert not has_history or shown(box, "h", "id", "age") == expected


def test_a_delete_without_an_age_loses_the_age_that_a_correction_withdraws(box):
    schema = {"id": "int", "age": "int", "op": "string"}
    box.target("t", schema, ["id"], order_by="age")
    source = {"delivery": ["day"], "order": ["day", "version"]}
    box.pipeline("p", schema, {"target": "t", "delete_when": "op = 'D'"}, "p/{day:%Y%m%d}_{version:d}.csv", source)
    for name, rows in (("1_1", "1,9,"), ("2_1", "1,,D"), ("1_2", "1,1,"), ("3_1", "1,2,")):
        send(box, f"p/2026010{name}.csv", rows, header="id,age,op")
        box.load("p")
    assert shown(box, "t", "id", "age") == "1,2"
