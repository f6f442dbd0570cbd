"""Asset checks: whether the last run, and what it left behind, is in order."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import dagster as dg

from flow_defs.monitoring.status import PipelineStatus
from flow_defs.orchestration.names import broken_key, pipeline_key
from flow_defs.orchestration.reporting import table
from flow_defs.problems import FlowError
from flow_defs.records.result import Result
from flow_defs.services import Services
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import PipelineFile, Project
from flow_defs.spec.runtime import Errors
from flow_defs.transaction.row_counts import row_count_warnings

# Whether a check has passed, and its metadata.
_Outcome = tuple[bool, dict[str, Any]]

ON_TIME, DEFINITION_VALID = "deliveries_on_time", "definition_valid"
_NOT_CHECKED = "Not checked in this run. This is the verdict of an earlier one."
_NEVER_CHECKED = "Not checked yet: no load has come this far."
_DESCRIPTIONS = {
    "counts_balance": "Each table has as many rows as the loads in the ledger have left in it.",
    "no_failed_files": "No file waits with the status failed.",
    "no_open_errors": "No error record waits to be replayed or dismissed.",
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
        dg.AssetCheckSpec(name, asset=pipeline_key(project, pipeline.name), description=description)
        for name, description in _DESCRIPTIONS.items()
        if applies.get(name, True)
    ]


def evaluations(
    instance: dg.DagsterInstance, services: Services, pipeline: Pipeline, result: Result | None, errors: Errors
) -> Iterator[dg.AssetCheckEvaluation]:
    """One for every check, since Dagster shows a missing one as failed or skipped.

    A check that this run cannot judge keeps its verdict, and says so.
    """
    outcomes: dict[str, _Outcome] = {}
    with suppress(FlowError):
        outcomes.update(standing_outcomes(PipelineStatus(services, services.project.file(pipeline.name))))
        outcomes.update(_outcomes_of_the_load(services.project, errors, result) if result else ())
    keys = [spec.key for spec in check_specs(services.project, pipeline)]
    earlier = last_evaluations(instance, [key for key in keys if key.name not in outcomes])
    for key in keys:
        if key.name in outcomes:
            yield evaluation(key, outcomes[key.name])
        elif (last := earlier.get(key)) and last.description != _NEVER_CHECKED:
            yield evaluation(key, (last.passed, dict(last.metadata)), _NOT_CHECKED)
        else:
            yield evaluation(key, (True, {}), _NEVER_CHECKED)


def evaluation(key: dg.AssetCheckKey, outcome: _Outcome, description: str | None = None) -> dg.AssetCheckEvaluation:
    is_grave = key.name in ("counts_balance", "no_failed_files", ON_TIME, DEFINITION_VALID)
    severity = dg.AssetCheckSeverity.ERROR if is_grave else dg.AssetCheckSeverity.WARN
    return dg.AssetCheckEvaluation(key.asset_key, key.name, *outcome, severity=severity, description=description)


def last_evaluations(
    instance: dg.DagsterInstance, keys: Sequence[dg.AssetCheckKey]
) -> dict[dg.AssetCheckKey, dg.AssetCheckEvaluation]:
    summaries = instance.event_log_storage.get_asset_check_summary_records(keys) if keys else {}
    records = {key: summary.last_completed_check_execution_record for key, summary in summaries.items()}
    return {key: record.evaluation for key, record in records.items() if record and record.evaluation}


def standing_outcomes(status: PipelineStatus) -> Iterator[tuple[str, _Outcome]]:
    """Those that change without a load, as when a failed file is removed or a deadline passes."""
    assert status.file.pipeline is not None
    if status.file.pipeline.source.plugin.lists_files:
        reasons = status.failed_files.items()
        yield "no_failed_files", _none_of("files", [{"path": path, "reason": reason} for path, reason in reasons])
    yield "no_open_errors", (not status.open_errors, {"count": status.open_errors})
    if status.file.pipeline.expect:
        yield (
            ON_TIME,
            _none_of("late", [{"due": late.due.isoformat(), **late.fields} for late in reversed(status.late)]),
        )


def broken_definition(project: Project, file: PipelineFile) -> dg.AssetCheckEvaluation:
    problems = [{"problem": project.secrets.redact(str(problem))} for problem in file.problems]
    return evaluation(dg.AssetCheckKey(broken_key(project, file), DEFINITION_VALID), _none_of("problems", problems))


def _outcomes_of_the_load(project: Project, errors: Errors, result: Result) -> Iterator[tuple[str, _Outcome]]:
    if result.load or result.status != "failed":
        yield "errors_delivered", (not result.undelivered_errors, {"waiting": result.undelivered_errors})
    if result.load or result.identical_files:
        twins = [{"path": path, "same as": twin} for path, twin in result.identical_files.items()]
        yield "no_identical_files", _none_of("files", twins)
    if result.load:
        extras = [{"source": source, "columns": ", ".join(names)} for source, names in result.extra_columns.items()]
        yield "no_unexpected_columns", _none_of("sources", extras)
        yield "error_rate", _error_rate(errors, result)
    if result.load and result.status == "succeeded":
        yield "no_conflicting_keys", _none_of("files", [{"path": path} for path in result.conflicting_keys])
    if result.table_rows:
        yield "counts_balance", _counts_balance(project, result)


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
