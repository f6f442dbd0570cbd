"""A run's result as Dagster events. They name files, lines, fields and reasons, never values."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import dagster as dg

from flow_defs.orchestration.assets import partitions_def
from flow_defs.orchestration.names import collection_key, target_key
from flow_defs.problems import FlowError, plural, some, unexpected
from flow_defs.records.result import Result
from flow_defs.records.split import Split
from flow_defs.rejects.store import keep_failure_detail
from flow_defs.services import Services
from flow_defs.sources.source import Observation
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project
from flow_defs.transaction.progress import Progress
from flow_defs.transaction.retries import as_outage

MOST_ROWS = 200
STAGED = "Staged"
SUMMARY = "In all:"
NOTHING_NEW = "Skipped: there is nothing new to load."
CONSOLE = "This run, its files and its error records are in the console."
_PROGRESS_SECONDS = 2


def table(rows: Sequence[Mapping[str, Any]]) -> dg.MetadataValue[Any]:
    records = [
        dg.TableRecord({name: "" if value is None else value for name, value in row.items()})
        for row in rows[:MOST_ROWS]
    ]
    schema = dg.TableSchema([dg.TableColumn(name) for name in (rows[0] if rows else ())])
    return dg.MetadataValue.table(records, schema)


class LogProgress(Progress):
    def __init__(self, services: Services, note: Callable[[str], None], report: Callable[[Any], None]) -> None:
        """`report` takes asset events."""
        super().__init__(note)
        self._services = services
        self._report = report
        self._last_told = time.monotonic()

    def planned(self, splits: Sequence[Split], tasks: int) -> None:
        if splits:
            runners = f" on {tasks} runners" if tasks > 1 else ""
            self.note(f"Processing{runners}: {some([split.label for split in splits], 20)}.")

    def staged(self, records: int) -> None:
        if time.monotonic() - self._last_told >= _PROGRESS_SECONDS:
            self.note(f"{STAGED} {plural(records, 'record')}.")
            self._last_told = time.monotonic()

    def recovered(self, pipeline: str, result: Result) -> None:
        for event in target_events(self._services, pipeline, result):
            self._report(event)


def result_metadata(result: Result) -> dict[str, Any]:
    metadata: dict[str, Any] = {
        "records read": result.records_read,
        "records filtered": result.records_left_out,
        "records rejected": result.records_rejected,
    }
    optional = {
        "action": result.action_in_words,
        "records combined": result.records_combined,
        "rows made of those": result.rows_of_combined,
        "records flagged inline": result.records_flagged,
        "records added by steps": result.records_added,
        "lines skipped": result.lines_skipped,
        "tombstones": result.tombstones,
        "idle batches": result.idle_batches,
        "chunks reused": result.chunks_reused,
    }
    metadata |= {name: count for name, count in optional.items() if count}
    files = sorted(result.files, key=lambda file: file.status != "failed")
    tables = {
        "targets": [
            {"target": name, **{key: counts.get(key, 0) for key in ("written", "superseded", "filtered", "deleted")}}
            for name, counts in result.outputs.items()
        ],
        "files": [file.model_dump() for file in files[:MOST_ROWS]],
        "offsets": result.offsets,
        "bad records by field and reason": [
            {"field": r.field, "reason": r.code, "records": r.records, "first at": r.place, "message": r.message}
            for r in result.reasons
        ],
    }
    return metadata | {name: table(rows) for name, rows in tables.items() if rows}


def closing_summary(pipeline: str, result: Result) -> str:
    lines = [f"{SUMMARY} {result.counts_in_words}.", *filter(None, [result.action_in_words])]
    lines += [f"{name}: {plural(counts.get('written', 0), 'row')} written." for name, counts in result.outputs.items()]
    lines += [
        f"{plural(r.records, 'bad record')}, {r.field or 'whole record'}, {r.code}; first at {r.place}."
        for r in result.reasons
    ]
    return "\n".join(lines + [f"See the records with: flow errors {pipeline}"] * bool(result.errors_file))


def target_events(services: Services, pipeline: str, result: Result) -> Iterator[dg.AssetMaterialization]:
    """One for each target, or for each of its days."""
    days = days_touched(services, pipeline, result)
    for name, counts in result.outputs.items():
        metadata: dict[str, Any] = {"pipeline": pipeline, **{f"rows {key}": count for key, count in counts.items()}}
        with suppress(FlowError, KeyError):
            metadata["dagster/row_count"] = _row_count(services, name, result)
        if len(days) > 1:
            metadata["days in this load"] = len(days)
        is_partitioned = name in services.settings.targets and services.project.partitions_of(name)
        for day in days if days and is_partitioned else [None]:
            key = target_key(services.project, name)
            yield dg.AssetMaterialization(key, f"Loaded by {pipeline}.", metadata, partition=day)


def days_touched(services: Services, name: str, result: Result) -> list[str]:
    """Those that are partitions."""
    pipeline = services.project.pipelines.get(name)
    partitions = partitions_def(pipeline.partitions) if pipeline else None
    if pipeline is None or partitions is None:
        return []
    return list(filter(partitions.has_partition_key, result.days))


def _row_count(services: Services, target: str, result: Result) -> int:
    counted = result.table_rows.get(target)
    if counted and counted.found is not None:
        return counted.found
    return services.warehouse.table(target).estimated_rows()


def source_event(project: Project, pipeline: Pipeline, observation: Observation) -> dg.AssetObservation:
    metadata = {
        name: table(value) if isinstance(value, list) else value for name, value in observation.items() if value != []
    }
    return dg.AssetObservation(collection_key(project, pipeline), metadata=metadata)


def safe_message(project: Project, pipeline: str, name: str, error: Exception) -> str:
    """For Dagster's history. The text of an unexpected error goes to the error store, under that name."""
    failure = error if isinstance(error, FlowError) else as_outage(error) or unexpected(error)
    message = str(failure)
    with suppress(FlowError), Services(project) as services:
        message = keep_failure_detail(services, pipeline, name, failure)
    return project.secrets.redact(message)
