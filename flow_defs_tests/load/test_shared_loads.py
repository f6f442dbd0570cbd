"""Requests that share a load get what they would have got one by one."""

import json
import uuid

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from flow_defs.load.requests import RequestLoader
from flow_defs.sources.run import Request
from flow_defs.testing.kills import BOUNDARIES, kill_at
from flow_defs_tests.sandbox import Sandbox

ROW = {"key": "int", "n": "int"}
ANSWERED = {"status", "fault", "records_read", "records_filtered", "records_rejected", "outputs", "error"}

records = st.fixed_dictionaries({"key": st.integers(0, 3), "n": st.sampled_from([-1, 1, 2, 3, 4, 5, "bad"])})
bodies = st.one_of(*[st.lists(records, max_size=3).map(json.dumps)] * 4, st.sampled_from(["{broken", '{"key": 1}']))
requests = st.lists(st.tuples(bodies, st.sampled_from([None, None, "a", "b", "c"])), min_size=2, max_size=6)


def define(box, mode="forgiving", key=("key",), **errors):
    box.target("log", ROW).target("latest", ROW, list(key))
    runtime = {"errors": {"mode": mode, **errors}}
    box.pipeline("p", ROW, ["latest", "log"], source={"http": True}, steps=[{"filter": "n > 0"}], runtime=runtime)
    return box


def request(body, key=None):
    return Request("request.json", body.encode(), key)


def send(box, batch):
    """The results, and how many loads they took."""
    loads = []
    with box.services() as services:
        loader = RequestLoader(services, services.project.pipeline("p"), lambda run, result: loads.append(result))
        results = dict(loader.load(batch))
    return [results[index] for index in range(len(batch))], len(loads)


def open_errors(box):
    return sorted((error["record"]["key"], error["code"]) for error in box.errors("p") if error["committed"])


@pytest.mark.parametrize("errors", [{"mode": "strict"}, {"mode": "forgiving"}, {"mode": "forgiving", "threshold": 1}])
@settings(max_examples=12, phases=[Phase.generate])
@given(sent=requests)
def test_together_is_like_one_by_one(tmp_path, errors, sent):
    together, singly = (define(Sandbox(tmp_path / uuid.uuid4().hex), **errors) for _ in range(2))
    batch = [request(*one) for one in sent]
    shared, _ = send(together, batch)
    # A key's repeats wait for the others.
    keys = [key for _, key in sent]
    order = sorted(range(len(batch)), key=lambda index: keys[index] is not None and keys[index] in keys[:index])
    alone = {index: send(singly, [batch[index]])[0][0] for index in order}
    for index, result in enumerate(shared):
        assert result.model_dump(include=ANSWERED) == alone[index].model_dump(include=ANSWERED)
    for target in ("log", "latest"):
        assert together.rows(target) == singly.rows(target)
    assert open_errors(together) == open_errors(singly)


def numbered(count):
    return [request(json.dumps([{"key": n % 2, "n": n + 1}, {"key": n, "n": "bad"}]), f"k{n}") for n in range(count)]


def test_sound_requests_take_one_commit_and_keep_their_keys_when_the_ledger_is_lost(anywhere):
    box = define(anywhere)
    first, loads = send(box, numbered(5))
    assert loads == 1
    box.lose_ledger()
    box.ask("recover", "p")
    again, loads = send(box, numbered(5))
    assert (loads, [result.outputs for result in again]) == (0, [result.outputs for result in first])
    assert (box.column("log", "n"), box.rows("latest")) == ([1, 2, 3, 4, 5], [(0, 5), (1, 4)])


def test_after_a_lost_table_each_request_can_be_sent_again_once(box):
    send(define(box), numbered(4))
    box.drop("log")
    box.ask("recover", "p")
    for _ in range(2):
        assert {result.status for result in send(box, numbered(4))[0]} == {"succeeded"}
    assert (box.column("log", "n"), box.rows("latest")) == ([1, 2, 3, 4], [(0, 3), (1, 4)])
    assert len(open_errors(box)) == 4


@pytest.mark.parametrize("boundary", [name for name in BOUNDARIES if name != "chunk staged"])
def test_a_kill_and_the_senders_retries_load_each_once(box, boundary):
    kill_at(define(box), "p", boundary, numbered(4))
    results, _ = send(box, numbered(6))
    assert [(result.status, result.records_rejected) for result in results] == [("succeeded", 1)] * 6
    assert (box.column("log", "n"), box.rows("latest")) == ([1, 2, 3, 4, 5, 6], [(0, 5), (1, 6)])
    assert len(open_errors(box)) == 6
