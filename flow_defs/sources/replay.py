"""Open error records as a source. Each keeps the place in the order that it had when it was read."""

from functools import partial

import polars as pl

from flow_defs.formats.stored import parse_stored, still_not_records
from flow_defs.ledger import tables
from flow_defs.ledger.loads import LoadId
from flow_defs.ledger.owed import holders, not_owed
from flow_defs.problems import FlowError
from flow_defs.records.batch import LINE, SPLIT, TextBatch
from flow_defs.records.raw_batch import Chunk, Chunks, RawBatch
from flow_defs.records.rejects import DERIVED, IDENTITY, Resume
from flow_defs.records.stored import Split
from flow_defs.rejects.store import open_errors
from flow_defs.sources.files.owed import next_owed_file
from flow_defs.sources.findings import Findings
from flow_defs.sources.grouping import keeps_splits_apart, read_options
from flow_defs.sources.owed import owed_loads
from flow_defs.sources.source import Selection, Source, Task
from flow_defs.sources.tables.source import TABLE_READING, table_batch
from flow_defs.sources.topics.messages import TOMBSTONE_READING, tombstone_batch, with_keys, with_optional_key
from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.storage.blobs import write_query
from flow_defs.storage.sql import quoted
from flow_defs.usercode.runner import UserCode

_MOST_RECORDS = 100_000


class ReplaySource(Source):
    def select(self, load: LoadId, retried: Selection | None, code: UserCode) -> Selection:
        if self._is_catching_up():
            raise FlowError(f"A table still lacks input that would undo this replay. First: flow run {self.name}")
        with self.services.sql() as sql:
            view = open_errors(self.services, sql, self.name)
            if view is None:
                return Selection()
            wanted = "(SELECT NULL::VARCHAR AS id, NULL::VARCHAR AS correction)"
            if self.run.corrections:
                wanted = sql.parquet(self.services.staging, [self.run.corrections])
            join = "JOIN" if self.run.corrections else "LEFT JOIN"
            chosen = sql.table(f"SELECT * FROM {view} {join} {wanted} c USING (id) WHERE committed")
            groups = sql.rows(f"SELECT DISTINCT reopened FROM {chosen} ORDER BY 1 NULLS LAST")
            if not groups:
                return Selection()
            reopened = groups[0][0]
            chosen = sql.view(f"FROM {chosen} WHERE reopened IS NOT DISTINCT FROM {reopened or 'NULL'}")
            place = "part_load, part_order, source"
            about = "any_value(part_size), any_value(part_modified), any_value(part_delivery), any_value(partition)"
            splits = [
                Split(
                    load=number,
                    order=order,
                    source=source,
                    size=size,
                    modified=modified,
                    delivery=delivery,
                    partition=partition,
                )
                for number, order, source, size, modified, delivery, partition in sql.rows(
                    f"SELECT {place}, {about} FROM {chosen} GROUP BY ALL ORDER BY {place}"
                )
            ]
            # An uncorrected record starts again as it was read, wherever it failed.
            afresh = "correction IS NULL AND original IS NOT NULL"
            rows = f"""
                SELECT id, (dense_rank() OVER (ORDER BY {place}) - 1)::INT AS {SPLIT}, place AS {LINE},
                    derived AS {DERIVED}, coalesce(correction, original, record) AS record, reading ->> 'key' AS key,
                    CASE WHEN key IS NULL THEN reading ELSE json_merge_patch(reading, '{{"key": null}}')::VARCHAR END
                        AS reading,
                    CASE WHEN NOT ({afresh}) THEN resume END AS resume,
                    CASE WHEN correction IS NULL AND code IN ({self._lasting_codes()}) THEN code END AS lasting_code
                FROM {chosen} ORDER BY {quoted(IDENTITY)}"""
            selection = Selection(splits=splits)
            for replay in self.ledger.rows(tables.replays, self.name, tables.replays.c.load == reopened):
                selection.skip = not_owed(replay, self.run.pipeline.target_names)
                selection.effects.replayed_via = holders(replay, replay.only_in)
            selection.input = write_query(sql, self.services.staging, load.folder, rows)
            prefix = f"{self.name}/{load.number}-replayed-"
            selection.effects.replayed = write_query(
                sql, self.services.error_store, prefix, f"SELECT id FROM {chosen}"
            ).path
        if len(groups) > 1:
            selection.notes.append("Some records belong in other targets than these did. Replay again for those.")
        return selection

    def _lasting_codes(self) -> str:
        """Those of rows that are no records, and stay so until someone changes them."""
        return "'repeated_header', 'totals_row'" if self.run.runtime.csv.totals_row == "reject" else "'repeated_header'"

    def _is_catching_up(self) -> bool:
        if self.run.pipeline.source.kind == "files":
            return next_owed_file(self.services, self.run.pipeline) is not None
        return bool(owed_loads(self.services, self.run.pipeline))

    def read(self, selection: Selection, task: Task, code: UserCode, findings: Findings) -> Chunks:
        assert selection.input is not None
        alike = ["reading", "resume", "lasting_code", *([SPLIT] if keeps_splits_apart(self.run) else [])]
        with self.services.sql() as sql:
            staged = sql.parquet(self.services.staging, [selection.input.path])
            for frame in sql.frames(f"FROM {staged}", min(self.run.runtime.chunking.limits[0], _MOST_RECORDS)):
                # Only neighbours go together, so that the records stay in order.
                runs = frame.with_columns(run=pl.struct(alike).rle_id()).partition_by("run", maintain_order=True)
                for records in runs:
                    yield Chunk(None, records.height, partial(self._parse, records))

    def _parse(self, records: pl.DataFrame) -> list[RawBatch]:
        reading, resume = records["reading"][0], records["resume"][0]
        pipeline, places = self.run.pipeline, records.select(SPLIT, LINE)
        if reading == TOMBSTONE_READING:
            keys = _as_text(records, [pipeline.source.key_field or ""]).to_series()
            return [RawBatch(tombstone_batch(keys, places), tombstones=True)]
        if resume is not None:
            resumed = Resume.model_validate_json(resume)
            batch = TextBatch(_as_text(records, list(resumed.types)), places, records["record"].gather, reading=reading)
            return [RawBatch(batch, resume=resumed, derived=records[DERIVED])]
        if reading == TABLE_READING:
            types = self.services.settings.targets[pipeline.source.table or ""].columns
            types = ADDED_COLUMNS | types if pipeline.source.fields else types
            return [RawBatch(table_batch(_as_text(records, list(types)), places, pipeline, types))]
        options = with_optional_key(read_options(self.run), pipeline.source.key_field)
        if code := records["lasting_code"][0]:
            batch = still_not_records(records, code, reading, options)
        else:
            batch = parse_stored(records.select(SPLIT, LINE, "record"), reading, options)
        if pipeline.source.key_field and records["key"].count():
            batch = with_keys(batch, records.select(SPLIT, LINE, "key"), pipeline.source.key_field, options)
        return [RawBatch(batch)]


def _as_text(records: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    return records["record"].str.json_decode(pl.Struct(dict.fromkeys(names, pl.String))).struct.unnest()
