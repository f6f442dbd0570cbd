"""The error store: one Parquet file for each load that had bad records. The ledger says which are open."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from flow_defs.ledger.errors import ErrorBlob
from flow_defs.ledger.records import LoadId
from flow_defs.problems import FlowError, some
from flow_defs.records.hidden_columns import DELIVERY, DERIVED, LINE, LINES_IN_A_MEMBER, POSITION, SPLIT
from flow_defs.records.split import Split
from flow_defs.rejects.rulings import dismissed_ids
from flow_defs.services import Services
from flow_defs.storage.blobs import write_query
from flow_defs.storage.sql import Sql, literal, quoted

# What users see of an error record, beside `record`.
PUBLIC_COLUMNS = (
    *("id", "pipeline", "run_id", "file", "line", "topic", "partition", "offset"),
    *("stage", "field", "code", "message"),
)
_OWN_FILE = re.compile(r"(\d{13})-(replayed-|corrected-|dismissed-)?[0-9a-f]{32}\.parquet")
_SPLIT_SCHEMA: dict[str, Any] = {
    "source": pl.String,
    "load": pl.Int64,
    "order": pl.Int64,
    "size": pl.Int64,
    "modified": pl.Float64,
    "delivery": pl.Int64,
    "partition": pl.Int64,
    "start": pl.Int64,
    "end": pl.Int64,
}


def splits_table(sql: Sql, splits: Sequence[Split]) -> str:
    frame = pl.DataFrame({name: [getattr(split, name) for split in splits] for name in _SPLIT_SCHEMA}, _SPLIT_SCHEMA)
    fields = (json.dumps(split.placement.fields) for split in splits)
    # Polars would make a Series of each list.
    paths = pl.Series(
        [json.dumps(split.former_paths) if split.former_paths else "[]" for split in splits], dtype=pl.String
    )
    frame = frame.with_columns(
        path_fields=pl.Series(fields, dtype=pl.String), former_paths=paths.str.json_decode(pl.List(pl.String))
    )
    return sql.table(f"FROM {sql.register(frame.with_row_index(SPLIT))}")


def store_errors(
    services: Services,
    sql: Sql,
    load: LoadId,
    run_id: str,
    rejects: str,
    splits: Sequence[Split],
    *,
    of_files: bool,
    has_members: bool,
    mixes_splits: bool,
    earlier_ids: str | None = None,
) -> ErrorBlob:
    """`rejects` has REJECT_SCHEMA, DELIVERY and POSITION. A replayed record keeps its id, from `earlier_ids`."""
    traced = f"r.{DERIVED} = 0"
    source = f"CASE WHEN {traced} OR {not mixes_splits} THEN p.source ELSE '' END"
    # The same record at the same place has the same id in every attempt, wherever its file has moved.
    # The letter keeps it text in a spreadsheet.
    first_name = f"CASE WHEN {source} <> '' THEN coalesce(p.former_paths[-1], p.source) ELSE '' END"
    place = f"{literal(load.pipeline)}, {first_name}, p.partition, p.delivery, r.{LINE}, r.{DERIVED}"
    identity = f"'e' || md5(concat_ws(chr(31), {place}, coalesce(r.original, r.record)))"
    line = f"r.{LINE} % {LINES_IN_A_MEMBER}" if has_members else f"r.{LINE}"
    joined = f"{rejects} r JOIN {splits_table(sql, splits)} p USING ({SPLIT})"
    if earlier_ids:
        identity = f"coalesce(earlier.id, {identity})"
        joined += f" LEFT JOIN {earlier_ids} earlier USING ({SPLIT}, {LINE}, {DERIVED})"
    query = f"""
        SELECT {identity} AS id, {literal(load.pipeline)} AS pipeline, {literal(run_id)} AS run_id,
            CASE WHEN {of_files} THEN nullif({source}, '') END AS file,
            CASE WHEN {traced} AND p.partition IS NULL THEN {line} END AS line,
            CASE WHEN p.partition IS NOT NULL THEN nullif({source}, '') END AS topic,
            CASE WHEN {source} <> '' THEN p.partition END AS partition,
            CASE WHEN {traced} AND p.partition IS NOT NULL THEN r.{LINE} END AS "offset",
            r.stage, r.field, r.code, r.message, r.record, r.original, r.reading, r.resume,
            {load.number}::BIGINT AS load, {source} AS source, p.load AS part_load, p."order" AS part_order,
            p.size AS part_size, p.modified AS part_modified, p.delivery AS part_delivery,
            r.{LINE} AS place, r.{DERIVED} AS derived,
            r.{DELIVERY} AS delivery_position, r.{POSITION} AS position, p.path_fields
        FROM {joined}"""
    blob = write_query(sql, services.error_store, f"{load.pipeline}/{load.number}-", query, wide_rows=True)
    return ErrorBlob(path=blob.path, counts=dict(sql.rows(f"SELECT {source}, count(*) FROM {joined} GROUP BY 1")))


def listed_errors(services: Services, sql: Sql, pipeline: str) -> str | None:
    """A query for the error records that the ledger lists, replayed or not, with `committed`. None if it lists none."""
    listed = services.ledger.errors.groups(pipeline)
    if not listed:
        return None
    require_stored(services, pipeline)
    stored = _with_positions(sql.parquet(services.error_store, sorted({row.blob for row in listed})))
    sources = pl.DataFrame({name: [getattr(row, name) for row in listed] for name in ("load", "source", "committed")})
    return f"SELECT * FROM {stored} JOIN {sql.table(f'FROM {sql.register(sources)}')} USING (load, source)"


def require_stored(services: Services, pipeline: str) -> None:
    errors = services.ledger.errors
    needed = {group.blob for group in errors.groups(pipeline)} | {replay.blob for replay in errors.replays(pipeline)}
    needed |= {ruling.blob for ruling in errors.rulings(pipeline)}
    if missing := needed - _stored_files(services, pipeline):
        raise FlowError(
            f"The error store lacks {some(sorted(missing))}. Restore it from a backup, "
            f"or give up those error records with: flow recover {pipeline} --accept-gap"
        )


def _with_positions(stored: str) -> str:
    """Those that 0.1.0 stored stand in the order of loading."""
    columns = (
        "SELECT NULL::VARCHAR AS delivery_position, NULL::VARCHAR AS position, NULL::VARCHAR AS path_fields LIMIT 0"
    )
    return f"""(
        SELECT * REPLACE (
            coalesce(delivery_position, printf('%015d', part_load)) AS delivery_position,
            coalesce(position, printf('%015d-%09d', part_load, part_order)) AS position
        ) FROM (FROM {stored} UNION ALL BY NAME ({columns})))"""


def open_errors(services: Services, sql: Sql, pipeline: str) -> str | None:
    """A view of the open error records, or None if there can be none.

    It adds `committed`, and `reopened`: a replay that some targets have lost since, and the others still hold.
    """
    query = listed_errors(services, sql, pipeline)
    if query is None:
        return None
    if dismissed := dismissed_ids(services, sql, pipeline):
        query = f"FROM ({query}) ANTI JOIN {dismissed} USING (id)"
    replays = services.ledger.errors.replays(pipeline)
    if not replays:
        return sql.view(f"SELECT *, NULL::BIGINT AS reopened FROM ({query})")
    closed = (
        f"SELECT id, max({[row.load for row in replays]}[file_index::INT + 1]) AS load "
        f"FROM {sql.parquet(services.error_store, [row.blob for row in replays])} GROUP BY id"
    )
    is_open = "c.id IS NULL"
    if lost := ", ".join(str(replay.load) for replay in replays if replay.awaits_reload):
        # A record that failed again in that replay is open as its later self.
        is_open += f" OR (c.load IN ({lost}) AND e.load = (SELECT max(load) FROM ({query}) WHERE id = e.id))"
    return sql.view(
        f"SELECT e.*, c.load AS reopened FROM ({query}) e "
        f"LEFT JOIN ({closed}) c ON c.id = e.id AND c.load > e.load AND e.committed WHERE {is_open}"
    )


def count_open_errors(services: Services, pipeline: str, *, only_committed: bool = False) -> int:
    """The ledger alone knows, as long as none has been replayed or dismissed."""
    errors = services.ledger.errors
    listed = errors.count(pipeline, only_committed=only_committed)
    if not (listed and (errors.replays(pipeline) or errors.rulings(pipeline, "dismissed"))):
        return listed
    with services.sql() as sql:
        return sql.count(f"{open_errors(services, sql, pipeline)} WHERE committed OR {not only_committed}")


def listing(view: str, condition: str = "true") -> str:
    order = "part_load, part_order, place, derived"
    return f"SELECT {quoted(PUBLIC_COLUMNS)}, committed, record, resume FROM {view} WHERE {condition} ORDER BY {order}"


def stored_errors(services: Services, sql: Sql, blob: str, start: int = 0) -> str:
    """A query for the error records in one file, open or not, from its row `start` on. It ends in a condition."""
    stored = sql.parquet(services.error_store, [blob])
    return f"SELECT {quoted(PUBLIC_COLUMNS)}, record, resume FROM {stored} WHERE file_row_number >= {start}"


def place_of(error: Mapping[str, Any]) -> str:
    if error["topic"]:
        return f"{error['topic']} partition {error['partition']} offset {error['offset']}"
    return " ".join(filter(None, (error["file"], error["line"] and f"line {error['line']}")))


def as_json(error: dict[str, Any]) -> str:
    """The record goes in as the text that was stored, so that its numbers stay exact."""
    about = json.dumps({name: value for name, value in error.items() if name != "record"}, ensure_ascii=False)
    record = (error["record"] or "null").replace("\r", " ").replace("\n", " ")
    return f'{about[:-1]}, "record": {record}}}'


def sweep_errors(services: Services, load: LoadId) -> None:
    """Removes the files, up to this load's, that nothing refers to: they hold raw data."""
    unused = {
        path
        for path in _stored_files(services, load.pipeline)
        if (own := _OWN_FILE.fullmatch(path.removeprefix(f"{load.pipeline}/"))) and int(own[1]) <= load.number
    }
    if unused:
        services.error_store.delete(unused - services.ledger.errors.blobs(load.pipeline))


def forget_missing_errors(services: Services, pipeline: str) -> bool:
    """Drops what the ledger lists and the store lacks. True if there was any."""
    missing = services.ledger.errors.blobs(pipeline) - _stored_files(services, pipeline)
    services.ledger.errors.forget_blobs(pipeline, missing)
    return bool(missing)


def _stored_files(services: Services, pipeline: str) -> set[str]:
    return {entry.path for entry in services.error_store.list(pipeline, enter=lambda folder: False)}


def keep_failure_detail(services: Services, pipeline: str, name: str, failure: FlowError) -> str:
    """An exception's text may quote records, so it goes here and not to a log. Gives the message that says where."""
    if not failure.detail:
        return str(failure)
    path = f"{pipeline}/failures/{name}.txt"
    services.error_store.write(path, services.project.secrets.redact(failure.detail).encode(errors="replace"))
    return f"{failure} The exception's text is in the error store, in {path}."
