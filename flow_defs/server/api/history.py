"""Shows the loads on their assets in Dagster. That takes longer than a load, so no sender waits for it."""

import logging
import threading
from collections import Counter
from dataclasses import replace

import dagster as dg

from flow_defs.orchestration.checks import evaluations
from flow_defs.orchestration.names import pipeline_key
from flow_defs.orchestration.reporting import result_metadata, target_events
from flow_defs.problems import plural
from flow_defs.records.result import Result
from flow_defs.services import Services
from flow_defs.sources.run import Run

# The loads of that time are shown as one, so that a busy pipeline does not fill Dagster's history.
_SECONDS_BETWEEN_REPORTS = 10
_COUNTS = ("records_read", "records_filtered", "records_rejected", "records_flagged", "records_added", "lines_skipped")

log = logging.getLogger("flow_defs.api")


class LoadHistory:
    def __init__(self, instance: dg.DagsterInstance) -> None:
        self._instance = instance
        # By pipeline: the last run, the sum of the results, and the number of requests.
        self._unshown: dict[str, tuple[Run, Result, int]] = {}
        self._lock = threading.Lock()
        self._has_news, self._is_closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_showing, name="flow-history", daemon=True)

    def __enter__(self) -> "LoadHistory":
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._is_closing.set()
        self._has_news.set()
        self._thread.join()

    def add(self, run: Run, result: Result) -> None:
        if result.status != "succeeded":
            log.warning("%s: %s", run.pipeline.name, result.error)
            return
        requests, run = len(run.requests), replace(run, request=None, shared_with=())
        with self._lock:
            if earlier := self._unshown.get(run.pipeline.name):
                result, requests = _added_up(earlier[1], result), earlier[2] + requests
            self._unshown[run.pipeline.name] = run, result, requests
        self._has_news.set()

    def _keep_showing(self) -> None:
        while not self._is_closing.is_set():
            self._has_news.wait()
            self._has_news.clear()
            self._show_all()
            self._is_closing.wait(_SECONDS_BETWEEN_REPORTS)
        self._show_all()

    def _show_all(self) -> None:
        with self._lock:
            unshown, self._unshown = self._unshown, {}
        for run, result, requests in unshown.values():
            try:
                with Services(run.services.project) as services:
                    self._show(replace(run, services=services), result, requests)
            except Exception as error:
                log.warning("%s: a load is not shown in Dagster: %s.", run.pipeline.name, type(error).__name__)

    def _show(self, run: Run, result: Result, requests: int) -> None:
        report, name = self._instance.report_runless_asset_event, run.pipeline.name
        report(
            dg.AssetMaterialization(
                pipeline_key(run.services.project, name), f"{plural(requests, 'request')}.", result_metadata(result)
            )
        )
        for event in target_events(run.services, name, result):
            report(event)
        for check in evaluations(self._instance, run.services, run.pipeline, result, run.runtime.errors):
            report(check)


def _added_up(earlier: Result, later: Result) -> Result:
    outputs = {name: Counter(counts) for name, counts in earlier.outputs.items()}
    for name, counts in later.outputs.items():
        outputs.setdefault(name, Counter()).update(counts)
    reasons = {(reason.field, reason.code): reason.model_copy() for reason in earlier.reasons}
    for reason in later.reasons:
        reasons.setdefault(
            (reason.field, reason.code), reason.model_copy(update={"records": 0})
        ).records += reason.records
    sums = {name: getattr(earlier, name) + getattr(later, name) for name in _COUNTS}
    others = {"outputs": outputs, "reasons": list(reasons.values())}
    return later.model_copy(update=sums | others | {"extra_columns": earlier.extra_columns | later.extra_columns})
