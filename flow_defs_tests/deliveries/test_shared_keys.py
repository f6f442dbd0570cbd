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
