"""Down a chain, a key that several rows give goes only with the last of them."""

import pytest

from flow_defs_tests.deliveries.senders import FORGIVING, PLAN, send, shown

CHAIN = {"table": "m", "deletes": "apply"}


def snapshots(box, *days):
    for rows in days:
        day = len(box.listing("inbox"))
        send(box, f"ms/{day}.csv", rows, modified=day)
        box.load("ms", "errors.max_deleted_percent=100")
        box.load("ps")


@pytest.fixture
def members(either):
    either.target("m", PLAN, ["id"]).pipeline("ms", PLAN, {"target": "m", "mode": "snapshot"})
    return either


@pytest.mark.parametrize(("expression", "other"), [("plan", "g"), ("lower(plan)", "G")])
def test_a_key_stays_while_another_row_gives_it(members, expression, other):
    members.target("pl", {"plan": "string"}, ["plan"]).target("copy", PLAN)
    members.pipeline("ps", None, [{"target": "pl", "map": {"plan": expression}}, "copy"], source=CHAIN)
    snapshots(members, "1,g 3,x", f"1,g 2,{other} 3,x", f"1,s 2,{other} 3,x")
    assert (shown(members, "pl"), shown(members, "copy")) == ("g s x", f"1,s 2,{other} 3,x")
    snapshots(members, "1,s 3,x")
    assert (shown(members, "pl"), shown(members, "copy")) == ("s x", "1,s 3,x")


def test_a_bad_row_that_shares_a_key_gets_no_second_error_record(members):
    members.target("pl", {"plan": "string", "id": "int"}, ["plan"])
    members.pipeline(
        "ps", None, {"target": "pl", "map": {"plan": "plan", "id": "CAST(id AS INT)"}}, source=CHAIN, runtime=FORGIVING
    )
    snapshots(members, "1,g 2,g bad,g", "1,g bad,g")
    assert (shown(members, "pl"), len(members.errors("ps"))) == ("g,1", 1)


def test_a_partition_that_is_restored_keeps_its_place(box):
    output = {"target": "m", "mode": "overwrite_partitions", "partition_columns": ["plan"]}
    source = {"read": "incremental", "delivery": ["day"], "order": ["day", "version"]}
    box.target("m", PLAN).pipeline("ms", PLAN, output, "ms/{day:d}_v{version:d}.csv", source)
    box.target("last", PLAN, ["id"]).pipeline("ps", None, "last", source=CHAIN)
    for name, rows in (("1_v1", "1,old"), ("2_v1", "1,new"), ("3_v1", "2,old"), ("3_v2", "2,other")):
        send(box, f"ms/{name}.csv", rows)
        box.load("ms")
        box.load("ps")
    assert shown(box, "last") == "1,new 2,other"


def test_a_row_that_a_new_version_repeats_takes_its_new_place(box):
    source = {"delivery": ["day"], "order": ["day", "version"]}
    box.target("m", PLAN).pipeline("ms", PLAN, "m", "ms/{day:d}_v{version:d}.csv", source)
    box.target("last", PLAN, ["id"]).pipeline("ps", None, "last", source=CHAIN)
    for name, rows in (("1_v1", "1,last"), ("1_v2", "1,first 1,last")):
        send(box, f"ms/{name}.csv", rows)
        box.load("ms")
        box.load("ps")
    assert shown(box, "last") == "1,last"
