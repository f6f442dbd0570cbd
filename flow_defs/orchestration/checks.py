"""Asset checks: whether the last run, and what it left behind, is in order."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from flow_defs.monitoring.status import PipelineStatus
from flow_defs.orchestration.names import pipeline_key
from flow_defs.orchestration.reporting import table
from flow_defs.records.result import Result
from flow_defs.sources.run import Run
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import Errors
from flow_defs.transaction.row_counts import row_count_warnings

# Whether a check has passed, and its metadata.
_Outcome = tuple[bool, dict[str, Any]]

ON_TIME = "deliveries_on_time"
_DESCRIPTIONS = {
    "counts_balance": "Each table has as many rows as the loads in the ledger have left in it.",
    "no_failed_files": "No file waits with the status failed.",
    "error_rate": "The last load had no bad records, or no more than errors.threshold and errors.max_percent allow.",
    "errors_delivered": "No error record waits for a destination that is down.",
    "no_unexpected_columns": "The last load's input had no columns that the schema lacks.",
    "no_identical_files": "No file of the last load had the bytes of one that was loaded under another name.",
    "no_conflicting_keys": "No file of the last load had differing records for one key.",
    ON_TIME: "Every deadline of `expect` that has passed has its delivery.",
}


def check_specs(project: Project, pipeline: Pipeline) -> list[dg.AssetCheckSpec]:
    plugin = pipeline.source.plugin
    is_keyed = pipeline.is_keyed(project.settings.targets)
    applies = {
        "no_failed_files": plugin.lists_files,
        "no_identical_files": plugin.lists_files,
        "no_unexpected_columns": plugin.reports_extra_columns,
        "no_conflicting_keys": plugin.lists_files and is_keyed,
        ON_TIME: pipeline.expect is not None,
    }
    return [
        dg.AssetCheckSpec(name, asset=pipeline_key(pipeline.name), description=description)
        for name, description in _DESCRIPTIONS.items()
        if applies.get(name, True)
    ]


def evaluations(run: Run, result: Result) -> Iterator[dg.AssetCheckResult]:
    """A run that read nothing leaves the verdicts on the last load's records as they are."""
    outcomes = dict(_outcomes(run, result))
    for spec in check_specs(run.services.project, run.pipeline):
        if spec.name in outcomes:
            passed, metadata = outcomes[spec.name]
            is_grave = spec.name in ("counts_balance", "no_failed_files", ON_TIME)
            severity = dg.AssetCheckSeverity.ERROR if is_grave else dg.AssetCheckSeverity.WARN
            yield dg.AssetCheckResult(
                passed=passed, asset_key=spec.asset_key, check_name=spec.name, metadata=metadata, severity=severity
            )


def _outcomes(run: Run, result: Result) -> Iterator[tuple[str, _Outcome]]:
    failed = run.services.ledger.files.with_status(run.pipeline.name, "failed")
    yield "no_failed_files", _none_of("files", [{"path": file.path, "reason": file.error} for file in failed])
    yield "errors_delivered", (not result.undelivered_errors, {"waiting": result.undelivered_errors})
    if run.pipeline.expect:
        yield ON_TIME, on_time(PipelineStatus(run.services, run.services.project.file(run.pipeline.name)))
    if result.load or result.identical_files:
        twins = [{"path": path, "same as": twin} for path, twin in result.identical_files.items()]
        yield "no_identical_files", _none_of("files", twins)
    if result.load:
        extras = [{"source": source, "columns": ", ".join(names)} for source, names in result.extra_columns.items()]
        yield "no_unexpected_columns", _none_of("sources", extras)
        yield "error_rate", _error_rate(run.runtime.errors, result)
    if result.load and result.status == "succeeded":
        yield "no_conflicting_keys", _none_of("files", [{"path": path} for path in result.conflicting_keys])
    if result.table_rows:
        yield "counts_balance", _counts_balance(run.services.project, result)


def on_time(status: PipelineStatus) -> _Outcome:
    return _none_of("late", [{"due": late.due.isoformat(), **late.fields} for late in reversed(status.late)])


def _error_rate(errors: Errors, result: Result) -> _Outcome:
    bad = result.records_rejected + result.records_flagged
    has_limit = errors.mode != "strict" and (errors.threshold >= 0 or errors.max_percent is not None)
    percent = round(100 * bad / result.records_read, 4) if result.records_read else 0.0
    return not bad or (has_limit and result.status != "failed"), {"bad records": bad, "percent": percent}


def _counts_balance(project: Project, result: Result) -> _Outcome:
    rows = [
        {"target": name, "rows by the ledger": count.expected, "rows in the table": count.found}
        for name, count in result.table_rows.items()
    ]
    metadata: dict[str, Any] = {"tables": table(rows)}
    if warnings := list(row_count_warnings(project, result)):
        metadata["advice"] = "\n".join(warnings)
    return not warnings, metadata


def _none_of(what: str, rows: list[dict[str, Any]]) -> _Outcome:
    return not rows, {"count": len(rows), what: table(rows)} if rows else {}
