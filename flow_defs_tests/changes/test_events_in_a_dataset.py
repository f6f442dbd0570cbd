"""A dataset has each change event once, however often it comes."""

import json
import random

import pytest

from flow_defs_tests.changes.events import event, lines
from flow_defs_tests.upkeep.eager import eager_upkeep

COLUMNS = {"n": "int"}


def feed(box, output="log", **more):
    box.target("log", COLUMNS).pipeline("p", COLUMNS, output, source={"envelope": "debezium"}, **more)
    return box


def send(box, *events):
    # The blank lines keep a file from being the same as another.
    number = len(box.listing("inbox"))
    box.put(f"p/{number:03}.jsonl", lines(*events) + "\n" * number, modified=1000 + number)
    return box.run("p")


def change(number, sent=0):
    return event("u", number + 1, {"id": 1, "n": number}) | {"ts_ms": sent}


@pytest.mark.parametrize("seed", range(3))
def test_in_any_order_and_through_upkeep_and_losses(box, seed):
    draw, sent = random.Random(seed), set()
    feed(box)
    mishaps = [box.lose_ledger, lambda: box.drop("log"), lambda: restore(box), *[None] * 5]
    draw.shuffle(mishaps)
    with eager_upkeep():
        for turn, mishap in enumerate(mishaps):
            numbers = [draw.randrange(3 + 3 * turn) for _ in range(5)]
            result = send(box, *(change(number, sent=turn) for number in numbers))
            assert result.balances
            assert result.outputs["log"]["written"] == len(set(numbers) - sent)
            sent |= set(numbers)
            if mishap:
                mishap()
                box.ask("recover", "p")
                box.load_all("p")
            assert box.column("log", "n") == sorted(sent)


def restore(box):
    table = box.delta("log")
    table.restore(table.version() // 2)


def test_different_events_with_equal_fields_all_count(box):
    snapshot = [event("r", 5, {"id": key, "n": 1}, table=table) for key in (1, 2) for table in "ab"]
    without_a_key = [event("r", 5, {"n": 1}, table="c") | {"ts_us": sent} for sent in (1, 2)]
    deletes = [{"key": {"id": key}, "value": event("d", 6)} for key in (1, 2)]
    snapshot += [{"key": {"id": key}, "value": event("r", 5, {"n": 1}, table="d")} for key in (1, 2)]
    events = [*snapshot, *without_a_key, *deletes, event("c", 7, {"n": 1}), event("c", 8, {"n": 1})]
    feed(box)
    for _ in range(2):
        send(box, *events, *events)
        assert box.column("log", "n") == [1] * 10 + [None] * 2


def test_an_event_keeps_all_its_rows_through_steps(box):
    box.target("log", COLUMNS)
    output = {"target": "log", "explode": "items", "map": {"n": "item"}}
    steps = [{"sql": "SELECT items FROM input"}]
    box.pipeline("p", {"items": "json"}, output, source={"envelope": "debezium"}, steps=steps)
    for _ in range(2):
        send(box, *[event("c", 1, {"items": [7, 7]})] * 2)
        assert box.column("log", "n") == [7, 7]


@pytest.mark.parametrize("total", ["sum(n)", "sum(n) OVER ()"])
def test_a_step_that_combines_events_is_refused(box, total):
    feed(box, steps=[{"sql": f"SELECT {total} AS n FROM input"}])
    assert "would count twice" in send(box, change(1), change(1)).error


def test_a_bad_event_that_came_twice_is_replayed_once(box):
    feed(box, runtime={"errors": {"mode": "forgiving"}})
    for _ in range(2):
        send(box, event("c", 1, {"n": "x"}))
    box.replay_with("p", lambda record: record | {"after": {"n": 5}})
    box.put("p/last.jsonl", json.dumps(event("c", 1, {"n": 5}), separators=(",", ":")))
    box.load("p")
    assert (box.column("log", "n"), box.errors("p")) == ([5], [])


def test_a_file_can_be_redone_but_not_corrected(box):
    feed(box, runtime={"files": {"on_change": "replace"}, "metadata": {"columns": ["source_file"]}})
    send(box, change(1), change(2))
    send(box, change(2), change(3))
    box.load("p", "reprocess.reset=true", "files.select=p/000.jsonl")
    assert box.column("log", "n") == [1, 2, 3]
    box.put("p/000.jsonl", lines(change(1), change(4)))
    assert "does not take change events back" in box.run("p").error
    box.load("p", "files.on_change=append", "files.select=p/000.jsonl")
    assert box.column("log", "n") == [1, 2, 3, 4]


def test_versions_of_a_file_are_refused(box):
    source = {"envelope": "debezium", "delivery": ["day"]}
    box.target("log", COLUMNS).pipeline("p", COLUMNS, "log", "p/{day:%Y%m%d}_v{v:d}.jsonl", source)
    outcome = box.cli("validate")
    assert "cannot name versions" in outcome.out + outcome.err


def test_the_same_event_in_other_json(box):
    one = event("c", 1, {"id": "é", "n": 1})
    feed(box).put("p/a.jsonl", json.dumps(one, ensure_ascii=False, separators=(",", ":")))
    send(box, one, one | {"after": {"n": 1, "id": "é"}}, {"key": {"id": "é"}, "value": one})
    assert box.column("log", "n") == [1]
