"""What every destination must do: deliver each error record unchanged, at least once."""

import json
from abc import abstractmethod
from operator import attrgetter
from typing import Any

import pytest

from flow_defs.rejects.destinations.opening import sink_for
from flow_defs.rejects.destinations.sink import Outgoing, Sink
from flow_defs.spec.project import read_project
from flow_defs.spec.runtime import Destination
from flow_defs.testing.contracts.contract import Contract
from flow_defs.testing.kills import kill_at
from flow_defs.testing.sandbox import Sandbox

_BATCH = "load_patients/1798752000123-0001"


class DestinationContract(Contract):
    @abstractmethod
    def create_destination(self, box: Sandbox) -> tuple[dict[str, Any], dict[str, str]]:
        """Makes an empty place. Gives its entry under `systems`, and its address in `errors.to`, such as a `topic`."""

    @abstractmethod
    def received(self, box: Sandbox) -> list[Outgoing]:
        """All that has arrived, with any repeats."""

    @pytest.fixture
    def route(self, box: Sandbox) -> dict[str, str]:
        system, address = self.create_destination(box)
        box.system("out", **system)
        return {"system": "out", **address}

    @pytest.fixture
    def sink(self, box: Sandbox, route: dict[str, str]) -> Sink:
        return sink_for(Destination(**route), read_project(box.root).settings.systems["out"], box.root, patience=30)

    def test_records_arrive_unchanged_beyond_one_requests_count(self, box: Sandbox, sink: Sink) -> None:
        records = [_outgoing("a", {"name": ["é", 1]}), _outgoing("b", '"unclosed\n')]
        records += [_outgoing(f"c{number:04}", {"n": number}) for number in range(1100)]
        sink.send(_BATCH, records)
        assert sorted(self.received(box), key=attrgetter("id")) == records

    def test_large_records_arrive_beyond_one_requests_size(self, box: Sandbox, sink: Sink) -> None:
        size = min(sink.max_record_bytes or 1 << 20, 1 << 20)
        records = [_outgoing(key, "x" * (size - len(_outgoing(key, "").body))) for key in "abcdef"]
        sink.send(_BATCH, records)
        assert sorted(self.received(box), key=attrgetter("id")) == records

    def test_records_of_a_killed_load_are_delivered_by_the_next_run(self, box: Sandbox, route: dict[str, str]) -> None:
        runtime = {"errors": {"mode": "forgiving", "to": ["file", route]}}
        box.target("t", {"id": "int"}).pipeline("p", {"id": "int"}, "t", runtime=runtime)
        box.put("p/a.csv", "id\n1\nx\n")
        kill_at(box, "p", "finished")
        assert box.run("p").undelivered_errors == 0
        assert {record.id for record in self.received(box)} == {error["id"] for error in box.errors("p")} != set()


def _outgoing(key: str, record: object) -> Outgoing:
    return Outgoing(
        key, json.dumps({"id": key, "line": 2, "code": "bad_date", "record": record}, ensure_ascii=False).encode()
    )
