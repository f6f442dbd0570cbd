"""One pipeline's requests, from their bodies to their answers. Those that wait at the same time share a commit."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from starlette.concurrency import run_in_threadpool

from flow_defs.load.requests import RequestLoader
from flow_defs.problems import FlowError
from flow_defs.records.result import Result
from flow_defs.rejects.masking import Masks, shown_errors
from flow_defs.rejects.store import as_json, stored_errors
from flow_defs.services import Services
from flow_defs.sources.run import Request, Run
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project

_STATUS_BY_FAULT = {None: 200, "data": 422, "conflict": 409, "outage": 503, "call": 500, "other": 500}
_ANSWERED = {
    "run_id",
    "status",
    "records_read",
    "records_filtered",
    "records_rejected",
    "records_flagged",
    "outputs",
    "files",
    "error",
}
_LONGEST_GATHERING_SECONDS = 0.1


class Answer(NamedTuple):
    status: int
    json: str


class _Waiting(NamedTuple):
    request: Request
    answer: asyncio.Future[Answer]


class RequestQueue:
    def __init__(self, project: Project, pipeline: Pipeline, on_load: Callable[[Run, Result], None]) -> None:
        self._project = project
        self._pipeline = pipeline
        self._on_load = on_load
        self._waiting: list[_Waiting] = []
        self._has_arrivals = asyncio.Event()
        self._worker: asyncio.Task[None] | None = None

    async def answer(self, request: Request) -> Answer:
        """It comes once the rows are committed."""
        self._waiting.append(waiting := _Waiting(request, asyncio.get_running_loop().create_future()))
        self._has_arrivals.set()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await asyncio.shield(waiting.answer)

    async def _work(self) -> None:
        while self._waiting:
            batch, self._waiting, started = self._waiting, [], time.monotonic()
            try:
                await run_in_threadpool(self._load, batch, asyncio.get_running_loop())
            except Exception as error:
                for waiting in batch:
                    if not waiting.answer.done():
                        waiting.answer.set_exception(error)
            # Senders that were just answered tend to send again. Without them, each load would have half the senders.
            if len(batch) > 1 or self._waiting:
                await self._gather(len(batch) + len(self._waiting), (time.monotonic() - started) / 2)

    async def _gather(self, senders: int, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, _LONGEST_GATHERING_SECONDS)):
                while len(self._waiting) < senders:
                    self._has_arrivals.clear()
                    await self._has_arrivals.wait()

    def _load(self, batch: Sequence[_Waiting], loop: asyncio.AbstractEventLoop) -> None:
        with Services(self._project, is_one_of_many=True) as services:
            loader = RequestLoader(services, self._pipeline, self._on_load)
            for index, result in loader.load([waiting.request for waiting in batch]):
                loop.call_soon_threadsafe(batch[index].answer.set_result, self._answer_to(services, result))

    def _answer_to(self, services: Services, result: Result) -> Answer:
        errors = []
        # The rows are committed. A failure now would only make the sender send them again.
        with suppress(FlowError):
            errors = self._error_records(services, result) if "origin" in self._pipeline.runtime.errors.to else []
        summary = json.dumps(result.model_dump(mode="json", include=_ANSWERED))
        return Answer(_STATUS_BY_FAULT[result.fault], f'{summary[:-1]}, "errors": [{", ".join(errors)}]}}')

    def _error_records(self, services: Services, result: Result) -> list[str]:
        file = result.errors_file
        if file and services.error_store.entry(file) is None:
            # Upkeep has written the load's open records to a new file, or they are all gone.
            of_load = file.rpartition("-")[0] + "-"
            groups = services.ledger.errors.groups(self._pipeline.name)
            file = next((group.blob for group in groups if group.blob.startswith(of_load)), None)
        if file is None:
            return []
        is_own = f"part_load = {result.load}" if result.is_share else "true"
        with services.sql() as sql:
            query = f"{stored_errors(services, sql, file)} AND {is_own} ORDER BY place, derived"
            masks = Masks.of(services.project, self._pipeline.name)
            return [as_json(error) for errors in sql.records(query) for error in shown_errors(errors, masks)]
