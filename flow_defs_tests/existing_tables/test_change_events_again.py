"""Change events that come again, or late, to a table with constraints and other writers."""

import pytest

from flow_defs_tests.changes.events import event, lines


@pytest.fixture
def send(dba):
    dba.make("CREATE TABLE t (id int PRIMARY KEY, name text UNIQUE)")
    dba.feed({"id": "int", "name": "string"}, ["id"], mode="strict", source={"envelope": "debezium"})
    return lambda *events: dba.load(lines(*events), "jsonl")


def change(op, position, key, name=None):
    return event(op, position, {"id": key, "name": name})


def test_an_old_event_is_not_tried_against_the_constraints(box, send):
    send(change("c", 1, 1, "a"), change("u", 3, 1, "b"), change("c", 4, 2, "a"))
    send(change("c", 1, 1, "a"))
    send(change("u", 2, 1, "c"), change("c", 5, 3, "c"))
    assert box.rows("t") == [(1, "b"), (2, "a"), (3, "c")]


def test_one_that_comes_again_leaves_the_work_of_others(box, dba, send):
    events = [change("c", 1, 1, "a"), change("c", 2, 2, "b"), change("d", 3, 2)]
    send(*events)
    dba("UPDATE t SET name = 'theirs'; INSERT INTO t VALUES (2, 'also theirs')")
    result = send(*events, change("c", 4, 3, "c"))
    assert box.rows("t") == [(1, "theirs"), (2, "also theirs"), (3, "c")]
    assert (result.outputs["t"]["superseded"], result.outputs["t"]["written"]) == (3, 1)


def test_another_change_at_the_same_position_is_no_repeat(box, send):
    send(change("u", 1, 1, "a"))
    send(change("u", 1, 1, "b"))
    assert box.rows("t") == [(1, "b")]
