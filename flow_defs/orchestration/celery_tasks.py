"""Sends a step to Celery again when its worker is gone. dagster-celery alone would wait for it for ever."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dagster as dg
from celery.exceptions import WorkerLostError
from dagster_celery.core_execution_loop import core_celery_execution_loop
from dagster_celery.executor import _submit_task
from kombu.exceptions import ChannelError

_MOST_ATTEMPTS = 4
_REPLY_SECONDS = 1.0


def execute_on_celery(patience: float, plan_context: Any, plan: Any) -> Iterator[dg.DagsterEvent]:
    """A step counts as lost once no worker has owned to it for `patience` seconds."""

    def submit(app: Any, context: Any, step: Any, queue: str, *more: Any) -> _SentStep:
        def send() -> Any:
            return _submit_task(app, context, step, queue, *more)

        return _SentStep(
            app, queue, send, patience, partial(context.log.warning, f"The worker with {step.key} is gone.")
        )

    yield from core_celery_execution_loop(plan_context, plan, step_execution_fn=submit)


class _SentStep:
    """Stands in for Celery's AsyncResult. Every step can be repeated, so a wrong guess only wastes work."""

    def __init__(
        self, app: Any, queue: str, send: Callable[[], Any], patience: float, warn: Callable[[], None]
    ) -> None:
        self._app = app
        self._queue = queue
        self._send = send
        self._patience = patience
        self._warn = warn
        self._attempts = [send()]
        self._was_taken = False
        self._last_seen = self._last_asked = time.monotonic()

    def ready(self) -> bool:
        if self._finished():
            return True
        if self._attempts[-1].ready() or self._is_lost():
            if self._finished() or len(self._attempts) == _MOST_ATTEMPTS:
                return True
            self._warn()
            self._attempts.append(self._send())
            self._was_taken, self._last_seen = False, time.monotonic()
        return False

    def get(self) -> Any:
        finished = self._finished()
        for attempt in self._attempts:
            if attempt is not finished:
                attempt.revoke()
        if finished is None:
            raise WorkerLostError(f"The step lost its worker {_MOST_ATTEMPTS} times.")
        return finished.get()

    def revoke(self) -> None:
        for attempt in self._attempts:
            attempt.revoke()

    def _finished(self) -> Any:
        return next((a for a in self._attempts if a.ready() and not isinstance(a.result, WorkerLostError)), None)

    def _is_lost(self) -> bool:
        if time.monotonic() - self._last_asked < self._patience / 2:
            return False
        replies = self._app.control.inspect(timeout=_REPLY_SECONDS).query_task(self._attempts[-1].id) or {}
        self._last_asked = time.monotonic()
        is_held = any(replies.values())
        self._was_taken = self._was_taken or is_held
        if is_held or (not self._was_taken and self._may_be_queued()):
            self._last_seen = self._last_asked
        return self._last_asked - self._last_seen > self._patience

    def _may_be_queued(self) -> bool:
        with self._app.connection_for_read() as connection:
            try:
                return bool(connection.default_channel.queue_declare(self._queue, passive=True).message_count)
            except ChannelError:
                # Redis has no such thing as an empty queue.
                return False
