"""Asset checks: whether the last run, and what it left behind, is sound."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from flow_defs.load.result import Result
from flow_defs.orchestration.names import pipeline_key
from flow_defs.orchestration.reporting import table
from flow_defs.sources.source import Run
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project

_DESCRIPTIONS = {
    "counts_balance": "Every record read was written, filtered, superseded or rejected.",
    "no_failed_files": "No file waits with the status failed.",
    "error_rate": "The last load had no bad records, or no more than errors.threshold and errors.max_percent allow.",
    "errors_delivered": "No error record waits for a destination that is down.",
    "no_unexpected_columns": "The last load's input had no columns that the schema lacks.",
    "no_identical_files": "No file of the last load had the bytes of one that was loaded under another name.",
    "no_conflicting_keys": "No file of the last load had differing records for one key.",
}


def check_specs(project: Project, pipeline: Pipeline) -> list[dg.AssetCheckSpec]:
    kind = pipeline.source.kind
    applies = {
        "no_failed_files": kind == "files",
        "no_identical_files": kind == "files",
        "no_unexpected_columns": kind != "table",
        "no_conflicting_keys": kind == "files"
        and any(project.settings.targets[name].key for name in pipeline.target_names),
    }
    return [
        dg.AssetCheckSpec(name, asset=pipeline_key(pipeline.name), description=description)
        for name, description in _DESCRIPTIONS.items()
        if applies.get(name, True)
    ]


def evaluations(run: Run, result: Result) -> Iterator[dg.AssetCheckResult]:
    """A run that read nothing leaves the verdicts on the last load as they are."""
    failed = run.services.ledger.files.with_status(run.pipeline.name, "failed")
    bad, errors = result.records_rejected + result.records_flagged, run.runtime.errors
    limited = errors.mode != "strict" and (errors.threshold >= 0 or errors.max_percent is not None)
    verdicts: dict[str, tuple[bool, dict[str, Any]]] = {
        "no_failed_files": _none_of("files", [{"path": row.path, "reason": row.error} for row in failed]),
        "errors_delivered": (not result.undelivered_errors, {"waiting": result.undelivered_errors}),
    }
    if result.load or result.identical_files:
        twins = [{"path": path, "same as": twin} for path, twin in result.identical_files.items()]
        verdicts["no_identical_files"] = _none_of("files", twins)
    if result.load:
        percent = round(100 * bad / result.records_read, 4) if result.records_read else 0.0
        verdicts["error_rate"] = (
            not bad or (limited and result.status != "failed"),
            {"bad records": bad, "percent": percent},
        )
        extras = [{"source": source, "columns": ", ".join(names)} for source, names in result.extra_columns.items()]
        verdicts["no_unexpected_columns"] = _none_of("sources", extras)
    if result.load and result.status == "succeeded":
        counts = result.model_dump(
            include={f"records_{name}" for name in ("read", "added", "filtered", "rejected", "passed")}
        )
        verdicts["counts_balance"] = (result.balances, {name.removeprefix("records_"): n for name, n in counts.items()})
        verdicts["no_conflicting_keys"] = _none_of("files", [{"path": path} for path in result.conflicting_keys])
    for spec in check_specs(run.services.project, run.pipeline):
        if spec.name in verdicts:
            passed, metadata = verdicts[spec.name]
            is_grave = spec.name in ("counts_balance", "no_failed_files")
            severity = dg.AssetCheckSeverity.ERROR if is_grave else dg.AssetCheckSeverity.WARN
            yield dg.AssetCheckResult(
                passed=passed, asset_key=spec.asset_key, check_name=spec.name, metadata=metadata, severity=severity
            )


def _none_of(what: str, rows: list[dict[str, Any]]) -> tuple[bool, dict[str, Any]]:
    return not rows, {"count": len(rows), what: table(rows)} if rows else {}
