"""Loads the requests that wait for one pipeline: together as far as they can be, and each with its own outcome."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from flow_defs.ledger.records import LoadState
from flow_defs.load.protocol import Loader
from flow_defs.load.shares import can_share_loads
from flow_defs.problems import FlowError
from flow_defs.records.result import Result
from flow_defs.services import Services
from flow_defs.sources.run import Request, Run
from flow_defs.spec.overrides import effective_runtime
from flow_defs.spec.pipeline import Pipeline

# A request's index, and its result.
Outcomes = Iterator[tuple[int, Result]]


class RequestLoader:
    def __init__(self, services: Services, pipeline: Pipeline, on_load: Callable[[Run, Result], None]) -> None:
        """`on_load` hears of each load, but not of a request that only gets its earlier answer."""
        self._services = services
        self._pipeline = pipeline
        self._on_load = on_load

    def load(self, requests: Sequence[Request]) -> Outcomes:
        """Nothing more is loaded until the caller takes the next outcome, so it can read a failure's error records."""
        by_encoding: dict[str | None, dict[int, Request]] = {}
        repeated = self._repeated(requests) if len(requests) > 1 else set()
        for index, request in enumerate(requests):
            if index not in repeated:
                by_encoding.setdefault(request.encoding, {})[index] = request
        for group in by_encoding.values():
            yield from self._together(group)
        yield from self._one_by_one({index: requests[index] for index in sorted(repeated)})

    def _repeated(self, requests: Sequence[Request]) -> set[int]:
        """Those whose key has been seen. The load looks again once it has the lease."""
        seen: set[str] = set()
        with suppress(FlowError):
            keys = [request.stored_key for request in requests if request.stored_key]
            seen = self._services.ledger.receipts.known(self._pipeline.name, keys)
        repeated = set()
        for index, request in enumerate(requests):
            if request.stored_key in seen:
                repeated.add(index)
            elif request.stored_key:
                seen.add(request.stored_key)
        return repeated

    def _together(self, requests: dict[int, Request]) -> Outcomes:
        while len(requests) > 1 and can_share_loads(self._services.project, self._pipeline):
            result = self._run(list(requests.values()))
            if result.status == "succeeded":
                yield from zip(requests, result.shares, strict=True)
                return
            if result.fault == "outage" or (result.fault != "data" and self._may_have_been_decided(result)):
                yield from ((index, result) for index in requests)
                return
            if not result.blamed:
                break
            indexes = list(requests)
            yield from self._one_by_one({indexes[split]: requests.pop(indexes[split]) for split in result.blamed})
        yield from self._one_by_one(requests)

    def _one_by_one(self, requests: dict[int, Request]) -> Outcomes:
        return ((index, self._run([request])) for index, request in requests.items())

    def _may_have_been_decided(self, result: Result) -> bool:
        """Then loading its requests again would double those without a key."""
        with suppress(FlowError):
            load = self._services.ledger.loads.latest_of_run(self._pipeline.name, result.run_id)
            return load is not None and load.state != LoadState.DISCARDED
        return True

    def _run(self, requests: Sequence[Request]) -> Result:
        *others, last = requests
        overrides = {"content": {"encoding": last.encoding}} if last.encoding else {}
        runtime = effective_runtime(self._services.project, self._pipeline, overrides)
        run = Run(self._services, self._pipeline, runtime, str(uuid.uuid4()), request=last, shared_with=tuple(others))
        result = Loader(run).run_to_end()
        if result.run_id == run.id and not result.blamed:
            self._on_load(run, result)
        return result
