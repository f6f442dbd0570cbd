"""Order, removed rows and sums down a chain."""

import pytest

from flow_defs.transaction.progress import Progress
from flow_defs.upkeep.maintain import maintain
from flow_defs_tests.deliveries.senders import FORGIVING, PLAN, send, shown

REPLACE = {"metadata": {"columns": ["source_file"]}, "files": {"on_change": "replace"}}


def load_chain(box, *names):
    for name in names:
        box.load_all(name)


@pytest.mark.parametrize("key", [None, ["n"]])
def test_a_replayed_or_late_row_does_not_win_further_down(either, key):
    columns = PLAN | {"n": "int"}
    either.target("raw", columns, key).target("copy", columns).target("t", PLAN, ["id"])
    either.pipeline("p", columns, "raw", runtime=FORGIVING)
    either.pipeline("copying", None, "copy", source={"table": "raw"})
    either.pipeline("latest", None, "t", source={"table": "copy"})
    send(either, "p/feb.csv", "1,old,x 1,new,2 2,feb,3", 200, "id,plan,n")
    load_chain(either, "p", "copying", "latest")
    either.replay_with("p", lambda record: record | {"n": "1"})
    send(either, "p/jan.csv", "2,jan,4 3,jan,5", 100, "id,plan,n")
    load_chain(either, "p", "copying", "latest")
    assert shown(either, "t") == "1,new 2,feb 3,jan"


@pytest.mark.parametrize(
    ("deletes", "rows", "keys"),
    [("apply", "1,b 3,a 3,a", "1,b 3,a"), ("ignore", "1,a 1,b 2,a 3,a 3,a 3,a", "1,b 2,a 3,a")],
)
def test_removed_rows_need_a_word(either, deletes, rows, keys):
    def define(**source):
        either.pipeline("down", None, ["copy", "t"], source={"table": "raw"} | source)

    either.target("raw", PLAN).target("copy", PLAN).target("t", PLAN, ["id"]).pipeline(
        "p", PLAN, "raw", runtime=REPLACE
    )
    define()
    send(either, "p/a.csv", "2,a 3,a 1,a", 100)
    send(either, "p/b.csv", "3,a 3,a", 200)
    load_chain(either, "p", "down")
    send(either, "p/a.csv", "1,b", 300)
    either.load("p")
    assert "3 rows left raw" in either.run("down").error and "source.deletes" in either.run("down").error
    define(deletes=deletes)
    either.load("down")
    assert (shown(either, "copy"), shown(either, "t"), either.run("down").status) == (rows, keys, "skipped")


def test_a_changed_row_is_not_a_removed_one(either):
    either.target("raw", PLAN, ["id"]).target("t", PLAN, ["id"])
    either.pipeline("p", PLAN, {"target": "raw", "delete_when": "plan IS NULL"})
    either.pipeline("down", None, "t", source={"table": "raw"})
    for number, rows in enumerate(["1,a 2,a", "1,b"]):
        send(either, f"p/{number}.csv", rows, number)
        load_chain(either, "p", "down")
    send(either, "p/2.csv", "2, 3,a", 2)
    either.load("p")
    assert "1 row left raw" in either.run("down").error
    either.pipeline("down", None, "t", source={"table": "raw", "deletes": "apply"})
    either.load("down")
    assert shown(either, "t") == "1,b 3,a"


def test_a_removed_row_that_cannot_be_found_stops_the_run(box):
    box.target("raw", PLAN, ["id"]).target("copy", PLAN | {"at": "timestamp"})
    box.pipeline("p", PLAN, {"target": "raw", "delete_when": "plan IS NULL"})
    box.pipeline("down", None, "copy", source={"table": "raw", "deletes": "apply"}, steps=[{"map": {"at": "now()"}}])
    send(box, "p/1.csv", "1,a 2,a")
    load_chain(box, "p", "down")
    send(box, "p/2.csv", "1, 2,b")
    box.load("p")
    assert ("lacks 2 of" in box.run("down").error, shown(box, "copy", "id", "plan")) == (True, "1,a 2,a")


def test_a_removed_rows_error_record_is_closed(either):
    numbered = {"id": "string", "plan": "int"}
    either.target("raw", PLAN, ["id"]).target("t", numbered, ["id"])
    either.pipeline("p", PLAN, {"target": "raw", "delete_when": "plan IS NULL"})
    either.pipeline("down", numbered, "t", source={"table": "raw", "deletes": "apply"}, runtime=FORGIVING)
    for number, rows in enumerate(["1,x 2,x 3,x", "1, 2,2"]):
        send(either, f"p/{number}.csv", rows)
        load_chain(either, "p", "down")
    either.replay_with("down", lambda record: record | {"plan": "9"})
    assert shown(either, "t") == "2,2 3,9"


@pytest.mark.parametrize(
    "step",
    [
        {"sql": "SELECT id, sum(n) AS n FROM input GROUP BY id"},
        {"sql": "SELECT DISTINCT id, sum(n) OVER (PARTITION BY id) AS n FROM input"},
        {"sql": "SELECT id, (SELECT sum(n) FROM input j WHERE j.id = i.id) AS n FROM input i"},
        {"python": "steps.py:add"},
    ],
)
def test_a_sum_of_new_rows_does_not_replace_a_total(box, step):
    columns = {"id": "string", "n": "int"}
    box.write("steps.py", "def add(rows):\n    return rows.groupby('id', as_index=False).sum()\n")
    box.target("raw", columns).target("t", columns, ["id"]).pipeline("p", columns, "raw")
    box.pipeline("down", None, "t", source={"table": "raw"}, steps=[step])
    send(box, "p/1.csv", "a,10", header="id,n")
    load_chain(box, "p", "down")
    send(box, "p/2.csv", "a,10 b,1", header="id,n")
    box.load("p")
    assert ("read: full" in box.run("down").error, shown(box, "t")) == (True, "a,10")
    box.pipeline("down", None, "t", source={"table": "raw", "read": "full"}, steps=[step])
    box.load("down")
    assert shown(box, "t") == "a,20 b,1"
    box.target("u", columns, ["id"]).pipeline("each", columns, "u", "p/*", {"delivery": "file"}, steps=[step])
    box.load_all("each", "batch.max_files=1")
    assert shown(box, "u") == "a,10 b,1"


def test_picking_the_last_record_of_a_key_is_no_sum(box):
    ranked = "SELECT *, row_number() OVER (PARTITION BY id ORDER BY plan DESC) AS n FROM input"
    query = f"SELECT id, plan FROM ({ranked}) WHERE n = 1"
    box.target("t", PLAN, ["id"]).pipeline("p", PLAN, "t", steps=[{"sql": query}])
    for number, rows in enumerate(["1,a", "1,c 1,b"]):
        send(box, f"p/{number}.csv", rows)
        box.load("p")
    assert shown(box, "t") == "1,c"


@pytest.mark.parametrize("last", ["2,c 3,c", ""])
def test_a_lost_mirror_is_recovered_after_the_versions_that_it_read_have_gone(box, last):
    box.target("t", PLAN, ["id"]).target("mirror", PLAN, ["id"])
    box.pipeline("p", PLAN, {"target": "t", "mode": "overwrite"}, source={"read": "incremental"})
    box.pipeline("q", None, "mirror", source={"table": "t", "deletes": "apply"})
    for number, rows in enumerate(("1,a 2,a", "2,b", last)):
        send(box, f"p/{number}.csv", rows, modified=number)
        box.load("p")
        box.load("q")
    with box.services() as services:
        maintain(services, [], 0, Progress())
    box.drop("mirror")
    box.ask("recover", "q")
    box.load_all("q")
    assert shown(box, "mirror") == last
    send(box, "p/3.csv", "4,d", modified=3)
    box.load("p")
    box.load_all("q")
    assert shown(box, "mirror") == "4,d"
