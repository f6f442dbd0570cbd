"""Keeps a pipeline's entries in the write logs few: drops those that nothing can need, and merges small ones."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import polars as pl

from flow_defs.ledger.records import LoadId, WriteLogRecord
from flow_defs.rejects.store import open_errors
from flow_defs.services import Services
from flow_defs.spec.log_needs import can_be_late
from flow_defs.storage.blobs import write_query
from flow_defs.storage.tiers import worth_merging
from flow_defs.transaction.write_log import MERGED_ENTRY, MERGED_LOAD, LogEntry, WriteLog, entry_of, file_prefix

# The last says whether the log keeps values, and a chained pipeline reads those since its last load.
_NEWEST_LEFT_ALONE = 3
_SMALL_ROWS = 100_000
_FILES_AT_ONCE = 500
_KINDS_OF_FILES = "blob", "rows", "row_positions", "changes"


def unlisted_files(services: Services, pipeline: str) -> list[str]:
    """Those of dropped and merged entries. A reader without the lock may be using ones that go from the ledger now."""
    listed = {path for record in services.ledger.write_log.of_pipeline(pipeline) for path in entry_of(record).files}
    return [entry.path for entry in services.metadata_store.list(f"{pipeline}/history") if entry.path not in listed]


def condense_write_log(services: Services, holder: LoadId, target: str, retention_hours: float) -> None:
    """`holder` has the pipeline's lease and the target's lock. The files that go from the ledger stay for now."""
    ledger, pipeline = services.ledger, holder.pipeline
    records = {(record.pipeline, record.load): record for record in ledger.write_log.of_target(target)}
    log = WriteLog(services, target, map(entry_of, records.values()))
    needless = {entry.load for entry in _needless(services, log, retention_hours) if entry.pipeline == pipeline}
    with ledger.fenced(holder):
        ledger.write_log.forget(pipeline, target, needless)
    older = [e for e in log.entries[:-_NEWEST_LEFT_ALONE] if e.pipeline == pipeline and e.load not in needless]
    for group in _groups_to_merge(log, older):
        merged = WriteLogRecord(
            target=target,
            pipeline=pipeline,
            load=group[-1].load,
            entry=_merged(services, holder, group).model_dump_json(exclude_defaults=True),
            first_load=min(records[pipeline, entry.load].first_load or entry.load for entry in group),
        )
        with ledger.fenced(holder):
            ledger.write_log.forget(pipeline, target, [entry.load for entry in group])
            ledger.write_log.add(merged)


def _needless(services: Services, log: WriteLog, retention_hours: float) -> list[LogEntry]:
    target = services.settings.targets.get(log.target)
    if target is None:
        # That of a reference is needed for as long as any input can be read again.
        return []
    if target.of:
        # Only a history's last entry counts.
        return log.all_entries[:-_NEWEST_LEFT_ALONE]
    # A restore of the table may undo a later overwrite, and bring what came before it back into use.
    cutoff = (time.time() - retention_hours * 3600) * 1000
    settled = [index for index, entry in enumerate(log.all_entries) if entry.starts_afresh and entry.sequence <= cutoff]
    needless = log.all_entries[: max(settled, default=0)]
    temporary = [entry for entry in log.entries if entry.is_temporary]
    if temporary and not (target.key and can_be_late(services.project, log.target)):
        oldest = _oldest_open_error(services, log.target)
        needless += [entry for entry in temporary if entry.load < oldest]
    return needless


def _oldest_open_error(services: Services, target: str) -> float:
    """The load that first read it."""
    ledger, oldest = services.ledger, math.inf
    with services.sql() as sql:
        for pipeline in ledger.errors.pipelines():
            if target in ledger.marks.of_pipeline(pipeline) and (view := open_errors(services, sql, pipeline)):
                oldest = min(oldest, sql.value(f"SELECT min(part_load) FROM {view} WHERE committed") or oldest)
    return oldest


def _groups_to_merge(log: WriteLog, entries: Sequence[LogEntry]) -> list[list[LogEntry]]:
    alike = defaultdict(list)
    for entry in log.present([entry for entry in entries if _is_plain(entry) and entry.size < _SMALL_ROWS]):
        kinds_of_files = tuple(bool(getattr(entry, kind)) for kind in _KINDS_OF_FILES)
        alike[entry.columns, entry.has_values, entry.is_temporary, kinds_of_files].append(entry)
    tails = (worth_merging(same, attrgetter("size")) for same in alike.values())
    groups = (tail[start : start + _FILES_AT_ONCE] for tail in tails for start in range(0, len(tail), _FILES_AT_ONCE))
    return [group for group in groups if len(group) > 1]


def _is_plain(entry: LogEntry) -> bool:
    """Whether all that it says is in the rows of its files."""
    says_more = entry.retracts or entry.starts_afresh or entry.wiped_by or entry.baseline or entry.lost_loads
    return bool(entry.sequence) and not says_more


def _merged(services: Services, holder: LoadId, group: Sequence[LogEntry]) -> LogEntry:
    def greatest(name: str) -> Any:
        return max((value for value in map(attrgetter(name), group) if value is not None), default=None)

    bounds = ("sequence", "last_position", "last_effective", "last_parent_age")
    flags = ("has_values", "has_deletes", "has_scopes", "has_gaps", "forgets_ages", "is_late", "is_temporary")
    return LogEntry(
        **{name: greatest(name) for name in (*bounds, *flags)},
        **{name: _merged_file(services, holder, group, name) for name in _KINDS_OF_FILES},
        columns=group[0].columns,
        size=sum(entry.size for entry in group),
        merged=sum(entry.merged or 1 for entry in group),
        merged_sequences=sum(entry.merged_sequences or entry.sequence for entry in group),
    )


def _merged_file(services: Services, holder: LoadId, group: Sequence[LogEntry], kind: str) -> Any:
    paths, store = list(map(attrgetter(kind), group)), services.metadata_store
    if paths[0] is None:
        return None
    about = pl.DataFrame({"__own_entry": [e.sequence for e in group], "__own_load": [e.load for e in group]})
    with services.sql() as sql:
        rows = f"SELECT *, file_index::INT AS __file FROM {sql.parquet(store, paths)}"
        marks = f"SELECT NULL::BIGINT AS {MERGED_ENTRY}, NULL::BIGINT AS {MERGED_LOAD} LIMIT 0"
        numbered = sql.table(f"FROM {sql.register(about.with_row_index('__file'))}")
        query = f"""
            SELECT * EXCLUDE (__file, __own_entry, __own_load) REPLACE (
                coalesce({MERGED_ENTRY}, __own_entry) AS {MERGED_ENTRY},
                coalesce({MERGED_LOAD}, __own_load) AS {MERGED_LOAD}
            ) FROM ({rows} UNION ALL BY NAME ({marks})) JOIN {numbered} USING (__file)"""
        return write_query(sql, store, file_prefix(holder), query).path
