"""Snapshots, deletes and history."""

import json
import random
from datetime import UTC, datetime

import pytest

from flow_defs.storage.sql import Sql
from flow_defs.writes.events import as_parent_age
from flow_defs_tests.deliveries.senders import FORGIVING, PLAN, add_history, send, shown, versions
from flow_defs_tests.topics import Topics

MEMBER = {"id": "string", "plan": "string", "who": "string"}
PATH = "{who}/{day:%Y%m%d}.csv"
SNAPSHOT = {"target": "t", "mode": "snapshot", "scope": ["who"]}


def days(box, *deliveries):
    for who, day, rows in deliveries:
        send(box, f"{who}/202601{day:02}.csv", rows)
        result = box.load("p")
    return result


def test_each_partner_has_its_own_scope_and_a_late_snapshot_changes_nothing(either):
    either.target("t", MEMBER, ["who", "id"]).pipeline("p", PLAN, SNAPSHOT, PATH)
    counts = days(either, ("a", 1, "1,x 2,x 3,x"), ("b", 1, "1,y"), ("a", 3, "1,x 2,z 4,x")).outputs["t"]
    assert [counts[name] for name in ("written", "inserted", "updated", "unchanged", "deleted")] == [3, 1, 1, 1, 1]
    assert days(either, ("a", 2, "9,x")).outputs["t"]["superseded"] == 1
    assert shown(either, "t") == "1,x,a 1,y,b 2,z,a 4,x,a"


@pytest.mark.parametrize("cut", ["1,x", ""])
def test_a_snapshot_that_is_cut_short_fails_and_holds_back_no_other_scope(box, cut):
    box.target("t", MEMBER, ["who", "id"]).pipeline("p", PLAN, SNAPSHOT, PATH)
    days(box, ("a", 1, "1,x 2,x 3,x"), ("b", 1, "1,y 2,y"))
    send(box, "a/20260102.csv", cut)
    send(box, "b/20260102.csv", "1,z")
    assert "of the 3 rows in its scope of t, which is more than errors.max_deleted_percent" in box.run("p").error
    box.load("p", "files.include_failed=false")
    assert shown(box, "t", "who", "id") == "a,1 a,2 a,3 b,1"
    box.load("p", "errors.max_deleted_percent=100")
    assert shown(box, "t", "who", "id") == ("a,1 b,1" if cut else "b,1")


def test_a_new_version_that_is_cut_short_fails(box):
    box.target("t", MEMBER, ["who", "id"]).pipeline("p", PLAN, SNAPSHOT, PATH, {"delivery": ["who", "day"]})
    days(box, ("a", 1, "1,x 2,x 3,x"))
    send(box, "a/20260101.csv", "1,y")
    assert "delete 2 of the 3 rows" in box.run("p").error


STEPS = {
    "none": [],
    "map": [{"map": {"id": "upper(id)"}}, {"filter": "born > DATE '1900-01-01'"}],
    "sql": [{"sql": "SELECT upper(id) AS id, born FROM input"}],
    "python": [{"python": "steps.py:upper"}],
}


@pytest.mark.parametrize("mode", ["snapshot", "overwrite"])
@pytest.mark.parametrize("steps", STEPS)
def test_a_rejected_record_is_not_an_absent_one(box, mode, steps):
    member, link = {"id": "string", "born": "date"}, {"member": "string"}
    box.write("steps.py", "def upper(rows):\n    return rows.assign(id=rows['id'].str.upper())\n")
    box.target("t", member, ["id"]).target("link", link, ["member"], kind="relation", references={"member": "t"})
    output = {"target": "t", "mode": mode, "dependents": "clear"}
    box.pipeline("p", member, output, source={"read": "incremental"}, steps=STEPS[steps], runtime=FORGIVING)
    box.pipeline("links", link, "link")
    a, b, c = "ABC" if steps == "none" else "abc"
    send(box, "p/1.csv", f"{a},2000-01-01 {b},2000-01-02 {c},2000-01-03", 1, "id,born")
    send(box, "links/1.csv", "A B C", header="member")
    box.load("p")
    box.load("links")
    send(box, "p/2.csv", f"{a},2001-01-01 {b},2000-13-02", 2, "id,born")
    box.load("p")
    assert (shown(box, "t"), shown(box, "link")) == ("A,2001-01-01 B,2000-01-02", "A B")
    send(box, "p/3.csv", f"{a},2002-01-01 {b},2000-01-02,!", 3, "id,born")
    assert "p/3.csv line 3: This bad record's key cannot be read" in box.run("p").error
    assert shown(box, "t") == "A,2001-01-01 B,2000-01-02"


def test_an_orphan_is_not_absent_either(box):
    box.target("plan", {"name": "string"}, ["name"]).target("t", PLAN, ["id"], references={"plan": "plan"})
    box.pipeline("plans", {"name": "string"}, "plan")
    box.pipeline("p", PLAN, {"target": "t", "mode": "overwrite"}, source={"read": "incremental"}, runtime=FORGIVING)
    send(box, "plans/1.csv", "x", header="name")
    box.load("plans")
    for number, rows in enumerate(["1,x 2,x 3,x", "1,x 2,unknown"]):
        send(box, f"p/{number}.csv", rows, number)
        box.load("p")
    assert shown(box, "t") == "1,x 2,x"


def invoices(box, order_by=None, **line_output):
    invoice, line = {"id": "int", "version": "int"}, {"invoice": "int", "position": "int"}
    box.target("invoice", invoice, ["id"], order_by=order_by or [])
    box.target("line", line, ["invoice", "position"], references={"invoice": "invoice"})
    lines = {"target": "line", "explode": "lines", "map": {"invoice": "id", "position": "item_index"}} | line_output
    box.pipeline("p", invoice | {"lines": {"type": "json", "optional": True}}, ["invoice", lines])

    def post(name, *records):
        whole = (
            {"id": id, "version": version} | ({} if n is None else {"lines": [0] * n}) for id, version, n in records
        )
        box.put(f"p/{name}.jsonl", "".join(json.dumps(record) + "\n" for record in whole), modified=name)
        return box.run("p")

    return post


def test_an_invoices_lines_are_replaced_with_it(either):
    post = invoices(either, mode="snapshot", scope=["invoice"])
    post(1, (1, 1, 3), (2, 1, 2), (3, 1, 1), (4, 1, 1))
    post(3, (1, 2, 2), (1, 2, 1), (2, 2, 0), (3, 2, None))
    post(2, (1, 1, 4), (2, 1, 4))
    assert shown(either, "line") == "1,0 3,0 4,0"


def test_the_lines_follow_their_invoices_order_by(box):
    post = invoices(box, "version", mode="snapshot", scope=["invoice"])
    post(1, (1, 10, 1), (2, 1, 2))
    post(2, (1, 9, 3), (2, 2, 1))
    assert (shown(box, "invoice"), shown(box, "line")) == ("1,10 2,2", "1,0 2,0")


def test_a_parents_age_is_logged_in_a_form_that_must_not_change():
    with Sql() as sql:
        row = "SELECT 5::BIGINT AS n, 'a' AS t, DATE '2026-01-01' AS d, NULL::BIGINT AS x"
        assert sql.value(f"SELECT {as_parent_age('ntdx')} FROM ({row})") == "0280000000000000050262000280004FE601"


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_without_a_mode_a_parent_may_not_lose_rows(box, order):
    post, lines = invoices(box), {1: 3, 2: 1}
    assert post(order[0], (1, 1, lines[order[0]])).status == "succeeded"
    error = post(order[1], (1, 1, lines[order[1]])).error
    assert "mode: upsert" in error and "mode: snapshot" in error
    invoices(box, mode="upsert")
    box.load("p")
    assert shown(box, "line") == "1,0 1,1 1,2"


def test_a_delete_keeps_its_place_by_a_list_of_order_by(either):
    columns = {"id": "int", "major": "int", "minor": "int"}
    either.target("t", columns, ["id"], order_by=["major", "minor"])
    either.pipeline("p", columns | {"op": "string"}, {"target": "t", "delete_when": "op = 'D'"})
    steps = [("1,2,1,U 2,5,0,U 3,1,1,U", "1,2,1 2,5,0 3,1,1"), ("1,2,2,D 2,,,D 3,1,0,D 4,9,9,D", "3,1,1")]
    steps += [("1,2,1,U 2,4,9,U 4,1,1,U", "3,1,1"), ("1,3,0,U 2,5,1,U", "1,3,0 2,5,1 3,1,1")]
    for number, (rows, expected) in enumerate(steps):
        send(either, f"p/{number}.csv", rows, number, "id,major,minor,op")
        either.load("p")
        assert shown(either, "t") == expected


def with_history(box, **more):
    add_history(box.target("t", MEMBER, ["who", "id"]), "h", "t", **more)
    box.pipeline("p", PLAN, SNAPSHOT | {"effective": "day"}, PATH, {"delivery": ["who", "day"]})


def test_a_late_snapshot_and_a_new_version_take_their_place_in_the_history(either):
    with_history(either)
    days(either, ("a", 1, "1,A 2,A"), ("a", 3, "1,A 2,A"), ("a", 2, "1,B"))
    assert versions(either, "h") == "1,A:1-2 1,B:2-3 1,A:3- 2,A:1-2 2,A:3-"
    days(either, ("a", 2, "1,A 2,C"))
    assert versions(either, "h") == "1,A:1- 2,A:1-2 2,C:2-3 2,A:3-"


def test_a_history_is_made_anew_without_any_file(either):
    with_history(either)
    days(either, ("a", 1, "1,A"), ("a", 2, "1,B"))
    for file in (either.root / "inbox/a").iterdir():
        file.unlink()
    either.drop("h")
    either.load("p")
    assert (versions(either, "h"), either.run("p").status) == ("1,A:1-2 1,B:2-", "skipped")
    with_history(either, track=["who"])
    either.load("p")
    assert versions(either, "h") == "1,B:1-"


def test_a_history_that_is_added_later_begins_with_the_stored_rows(box):
    box.target("t", MEMBER, ["who", "id"]).pipeline("p", PLAN, "t", PATH)
    days(box, ("a", 1, "1,A 2,A"), ("a", 2, "1,B"))
    add_history(box, "h", "t").pipeline("p", PLAN, {"target": "t", "effective": "day"}, PATH)
    days(box, ("a", 5, "1,C"), ("a", 4, "1,D"))
    assert (versions(box, "h"), min(box.column("h", "valid_from")).year) == ("1,B:1-4 1,D:4-5 1,C:5- 2,A:1-", 1900)
    box.load("p", "reprocess.reset=true")
    assert versions(box, "h") == "1,B:1-1 1,A:1-2 1,B:2-4 1,D:4-5 1,C:5- 2,A:1-"


def test_cleared_rows_end_in_their_own_history(box):
    box.target("plan", {"id": "string"}, ["id"]).target("t", PLAN, ["id"], references={"plan": "plan"})
    output = {"target": "plan", "mode": "snapshot", "dependents": "clear", "effective": "day"}
    add_history(box, "h", "t").pipeline("plans", {"id": "string"}, output, "plans/{day:%Y%m%d}.csv")
    box.pipeline("p", PLAN, {"target": "t", "effective": "day"}, "p/{day:%Y%m%d}.csv")
    send(box, "plans/20260101.csv", "x y", header="id")
    box.load("plans")
    days(box, ("p", 2, "1,x 2,y"))
    send(box, "plans/20260104.csv", "x", header="id")
    send(box, "plans/20260109.csv", "x", header="id")
    box.load("plans")
    assert (shown(box, "t"), versions(box, "h")) == ("1,x 2,", "1,x:2- 2,y:2-4 2,None:4-")
    # It had left that plan in time.
    days(box, ("p", 3, "2,x"))
    assert (shown(box, "t"), versions(box, "h")) == ("1,x 2,x", "1,x:2- 2,y:2-3 2,x:3-")


def test_a_snapshot_has_one_time(box):
    columns = PLAN | {"since": "date"}
    add_history(box.target("t", PLAN, ["id"]), "h", "t")
    box.pipeline("p", columns, {"target": "t", "mode": "snapshot", "effective": "since"})
    send(box, "p/a.csv", "1,x,2026-01-01 2,x,2026-01-02", header="id,plan,since")
    assert "several values of `effective`" in box.run("p").error


@pytest.mark.parametrize(
    ("output", "source", "message"),
    [
        ({"target": "h"}, None, "follows 't' by itself"),
        ({"target": "t"}, None, "give `effective`"),
        ({"target": "t", "effective": "plan"}, None, "plan is text"),
        ({"target": "u", "scope": "plan"}, None, "goes with `mode: snapshot`"),
        ({"target": "u", "mode": "snapshot", "scope": "plna"}, None, "no column 'plna'"),
        ({"target": "u", "mode": "snapshot", "delete_when": "true"}, None, "for an upsert"),
        ({"target": "u", "mode": "snapshot"}, {"table": "t"}, "`read: full`"),
        ({"target": "u", "mode": "snapshot", "explode": "plan"}, None, "name the parent's columns"),
        ({"target": "u", "mode": "snapshot", "explode": "plan", "scope": "id", "map": {"id": "item"}}, None, "an item"),
    ],
)
def test_mistakes_in_an_output(box, output, source, message):
    add_history(box.target("t", PLAN, ["id"]).target("u", PLAN, ["id"]), "h", "t").pipeline(
        "p", PLAN, output, source=source
    )
    outcome = box.cli("validate")
    assert outcome.status == 2 and message in outcome.out + outcome.err


def test_a_referenced_row_holds_back_only_its_own_scope(box):
    box.target("t", MEMBER, ["id"]).target("link", PLAN, references={"id": "t"})
    box.pipeline("p", PLAN, SNAPSHOT, "in/" + PATH)
    box.pipeline("links", PLAN, "link")
    days(box, ("in/a", 1, "1,x 2,x"), ("in/b", 1, "3,x"))
    send(box, "links/a.csv", "1,x")
    box.load("links")
    send(box, "in/a/20260102.csv", "2,x")
    send(box, "in/b/20260102.csv", "3,y")
    assert "dependents: clear" in box.run("p").error
    box.load("p", "files.include_failed=false")
    assert shown(box, "t", "id", "plan") == "1,x 2,x 3,y"


def test_a_tombstone_ends_a_version_at_its_own_time(box, kafka):
    bus = Topics(box, kafka)
    source = {"system": "bus", "topics": [bus.new()], "key_field": "id", "tombstones": "delete"}
    add_history(box.target("t", PLAN, ["id"]), "h", "t")
    box.pipeline("p", PLAN | {"day": "date"}, {"target": "t", "effective": "day"}, source=source)
    for day, value in ((2, {"plan": "x", "day": "2026-01-02"}), (4, None)):
        bus.send(bus.last, [("1", value)], timestamp=int(datetime(2026, 1, day, tzinfo=UTC).timestamp() * 1000))
        box.load("p")
    assert versions(box, "h") == "1,x:2-4"


def test_a_preview_shows_deletes_apart(box):
    box.target("t", PLAN, ["id"]).pipeline("p", PLAN, {"target": "t", "delete_when": "plan IS NULL"})
    send(box, "p/a.csv", "1,a 2,")
    stages = {stage["stage"]: stage["rows"] for stage in box.ask("preview", "p")["stages"]}
    assert (stages["output t"], stages["deleted from t"]) == ([{"id": "1", "plan": "a"}], [{"id": "2"}])


def test_the_deletion_guard_is_not_set_where_it_does_nothing(box):
    box.target("t", PLAN, ["id"]).pipeline("p", PLAN, "t", runtime={"errors": {"max_deleted_percent": 10}})
    assert "mode: snapshot" in box.cli("validate").err


@pytest.mark.parametrize("order", ["123", "132", "321", "312"])
@pytest.mark.parametrize("ageless", [{"version": None, "is_gone": True}, {"is_gone": True}])
def test_an_invoice_that_is_deleted_without_an_age_takes_its_lines_along(box, order, ageless):
    box.target("invoice", {"id": "int", "version": "int"}, ["id"], order_by="version")
    box.target("line", {"invoice": "int", "n": "int"}, ["invoice", "n"])
    lines = {"target": "line", "mode": "snapshot", "scope": ["invoice"], "explode": "lines"}
    outputs = [{"target": "invoice", "delete_when": "is_gone"}, lines | {"map": {"invoice": "id", "n": "item"}}]
    version = {"type": "int", "optional": True}
    box.pipeline("p", {"id": "int", "version": version, "is_gone": "bool", "lines": "json"}, outputs)
    records = {"1": {"version": 2, "lines": [1, 2]}, "2": {"version": 5, "lines": [2, 3]}, "3": ageless | {"lines": []}}
    records |= {"4": {"version": 4, "lines": [1, 4]}, "5": {"version": 6, "lines": [5]}}
    for name in order + "45":
        box.put(f"p/{name}.jsonl", json.dumps({"id": 7, "is_gone": False} | records[name]) + "\n", modified=int(name))
        if name == "5":
            assert (shown(box, "invoice"), shown(box, "line")) == ("", "")
        box.load("p")
    assert (shown(box, "invoice"), shown(box, "line")) == ("7,6", "7,5")


def test_a_scope_may_be_called_rowid(box):
    box.target("t", PLAN | {"rowid": "string"}, ["id"])
    box.pipeline("p", PLAN, SNAPSHOT | {"scope": ["rowid"]}, "{rowid}/{day:%Y%m%d}.csv")
    days(box, ("a", 1, "1,x 2,x"), ("a", 2, "1,y"))
    assert shown(box, "t") == "1,y,a"


def test_a_first_snapshot_is_reset_corrected_and_preceded(either):
    either.target("t", MEMBER, ["who", "id"])
    add_history(either, "h", "t")
    either.pipeline("p", PLAN, SNAPSHOT | {"effective": "day"}, PATH, {"delivery": ["who", "day"]})
    days(either, ("a", 2, "1,x 2,x 3,x"), ("a", 4, "1,x 2,y 3,x"))
    counts = either.load("p", "reprocess.reset=true").outputs
    assert (counts["t"]["unchanged"], counts["h"]["written"]) == (2, 0)
    days(either, ("a", 2, "1,x 2,x 3,z"), ("a", 1, "1,x 2,w"), ("a", 3, "2,x 3,z"))
    assert versions(either, "h") == "1,x:1-3 1,x:4- 2,w:1-2 2,x:2-4 2,y:4- 3,z:2-4 3,x:4-"


def test_a_second_snapshot_of_the_first_day_is_guarded_by_all_its_rows(box):
    box.target("t", MEMBER, ["id"]).pipeline("p", PLAN, SNAPSHOT | {"effective": "day"}, "{who}/{day:%Y%m%d}*.csv")
    for name, rows in (("a", "1,x 2,x 3,x"), ("b", "1,x 2,x")):
        send(box, f"a/20260101{name}.csv", rows)
        box.load("p")
    assert shown(box, "t", "id") == "1 2"


@pytest.mark.parametrize("runs_between", [True, False])
def test_a_record_from_before_1900_comes_after_a_row_that_is_older_than_its_history(box, runs_between):
    box.target("t", PLAN, ["id"]).pipeline("p", PLAN, "t", PATH)
    days(box, ("a", 1, "1,x"))
    output = {"target": "t", "effective": "if(plan = 'y', DATE '1899-12-30', day)"}
    add_history(box, "h", "t").pipeline("p", PLAN, output, PATH)
    if runs_between:
        days(box, ("a", 2, "2,x"))
    days(box, ("a", 3, "1,y"))
    assert (shown(box, "t").split()[0], versions(box, "h").split()[0]) == ("1,y", "1,y:30-")
    assert box.column("h", "id").count("1") == 1


def test_a_history_that_is_made_anew_leaves_out_what_a_correction_took_back(box):
    runtime = {"files": {"on_change": "replace"}, "metadata": {"columns": ["source_file"]}}
    box.target("t", PLAN, ["id"]).pipeline("p", PLAN, "t", PATH, runtime=runtime)
    days(box, ("a", 2, "1,A"), ("a", 4, "1,B"))
    add_history(box, "h", "t", track=["plan"])
    box.pipeline("p", PLAN, {"target": "t", "effective": "day"}, PATH, runtime=runtime)
    days(box, ("a", 4, "1,CC"), ("a", 1, "1,X"))
    kept_up = versions(box, "h")
    assert kept_up.endswith("1,X:1-4 1,CC:4-")
    box.drop("h")
    days(box, ("a", 5, "1,CC"))
    assert versions(box, "h") == kept_up


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 13, 28])
def test_the_lines_are_those_of_the_invoices_last_record_in_any_order(box, seed):
    dice = random.Random(seed)
    box.target("invoice", {"id": "int", "version": "int", "n": "int"}, ["id"], order_by="version")
    box.target("line", {"invoice": "int", "n": "int"}, ["invoice", "n"])
    lines = {"target": "line", "mode": "snapshot", "scope": ["invoice"], "explode": "lines"}
    outputs = [{"target": "invoice", "delete_when": "is_gone"}, lines | {"map": {"invoice": "id", "n": "item"}}]
    version = {"type": "int", "optional": True}
    box.pipeline("p", {"id": "int", "n": "int", "version": version, "is_gone": "bool", "lines": "json"}, outputs)
    files, last = [[] for _ in range(5)], {}
    for number, records in enumerate(files):
        for invoice in dice.sample(range(8), 6):
            is_gone, stated = dice.random() < 0.2, {"version": dice.randint(1, 3)} if dice.random() < 0.7 else {}
            items = [] if is_gone else dice.sample(range(3), dice.randint(0, 3))
            records.append({"id": invoice, "n": number, "is_gone": is_gone, "lines": items} | stated)
            newest = last.get(invoice, (0, None))[0]
            if stated.get("version", newest) >= newest:
                last[invoice] = stated.get("version", newest), records[-1]
    for number in dice.sample(range(5), 5):
        text = "".join(json.dumps(record) + "\n" for record in files[number])
        box.put(f"p/{number}.jsonl", text, modified=number + 1)
        if dice.random() < 0.8:
            box.load("p")
    box.load_all("p")
    staying = [record for _, record in last.values() if not record["is_gone"]]
    assert box.rows("invoice", "id", "n") == sorted((record["id"], record["n"]) for record in staying)
    assert box.rows("line") == sorted((record["id"], item) for record in staying for item in record["lines"])
