"""Open error records as a load's input. Each keeps the place in the order that it had when it was read."""

from functools import partial
from typing import Any

import polars as pl

from flow_defs.formats.options import ReadOptions
from flow_defs.formats.stored import still_not_records
from flow_defs.ledger.updates import AddReplay
from flow_defs.problems import FlowError
from flow_defs.records.batch import TextBatch, members_as_text
from flow_defs.records.hidden_columns import DERIVED, IDENTITY, LINE, SPLIT
from flow_defs.records.raw_batch import Chunk, Chunks, RawBatch
from flow_defs.records.rejects import Resume
from flow_defs.records.split import Split
from flow_defs.rejects.store import open_errors
from flow_defs.sources.grouping import keeps_splits_apart
from flow_defs.sources.selection import PlanContext, Selection, Selector
from flow_defs.sources.source import Feed, ReadContext, Source
from flow_defs.storage.blobs import write_query
from flow_defs.storage.sql import Sql, quoted

_MOST_RECORDS = 100_000
_PLACE = "part_load, part_order, source"


class ReplayFeed(Feed):
    def __init__(self, source: Source) -> None:
        super().__init__(source.services, source.pipeline)
        self._source = source

    def selector(self, context: PlanContext) -> Selector[Any]:
        if self._source.is_reload_due():
            raise FlowError(f"A table still lacks input that would undo this replay. First: flow run {self.name}")
        return _ReplaySelector(context)

    def read(self, context: ReadContext) -> Chunks:
        assert context.selection.input is not None
        alike = ["reading", "resume", "lasting_code"]
        if keeps_splits_apart(self.pipeline) or self.pipeline.has_whole_load_step:
            alike.append(SPLIT)
        most_records = min(context.run.runtime.chunking.limits[0], _MOST_RECORDS)
        with self.services.sql() as sql:
            staged = sql.parquet(self.services.staging, [context.selection.input.path])
            for frame in sql.frames(f"FROM {staged}", most_records):
                # Only neighbours go together, so that the records stay in order.
                groups = frame.with_columns(group=pl.struct(alike).rle_id()).partition_by("group", maintain_order=True)
                for records in groups:
                    yield Chunk(None, records.height, partial(self._parse, records, context.options))

    def _parse(self, records: pl.DataFrame, options: ReadOptions) -> list[RawBatch]:
        reading = records["reading"][0]
        if resume := records["resume"][0]:
            resumed = Resume.model_validate_json(resume)
            values = members_as_text(records["record"], resumed.types)
            batch = TextBatch(values, records.select(SPLIT, LINE), records["record"].gather, reading=reading)
            return [RawBatch(batch, resume=resumed, derived=records[DERIVED])]
        if code := records["lasting_code"][0]:
            return [RawBatch(still_not_records(records, code, reading, options))]
        return [self._source.decode_rejected(records, reading, options)]


class _ReplaySelector(Selector[Any]):
    def select_new(self) -> Selection:
        sql = self.context.resources.enter_context(self.services.sql())
        wanted = self._wanted_records(sql)
        # The records of a replay that only some targets have lost go to those alone, so each such replay is a group.
        groups = sql.rows(f"SELECT DISTINCT reopened FROM {wanted} ORDER BY 1 NULLS LAST") if wanted else []
        if not groups:
            return Selection()
        (reopened,) = groups[0]
        chosen = sql.view(f"FROM {wanted} WHERE reopened IS NOT DISTINCT FROM {reopened or 'NULL'}")
        rows = write_query(sql, self.services.staging, self.load.folder, self._input_query(chosen))
        selection = Selection(kind="replay", splits=_splits(sql, chosen), input=rows, error_ids=rows)

        prefix = f"{self.load.pipeline}/{self.load.number}-replayed-"
        closed = AddReplay(blob=write_query(sql, self.services.error_store, prefix, f"SELECT id FROM {chosen}").path)
        for replay in self.services.ledger.errors.replays(self.load.pipeline):
            if replay.load == reopened:
                selection.write_only_where_lost(replay, self.run.pipeline.target_names)
                closed.via = replay.holders(replay.held_by or ())
        selection.updates.append(closed)
        if len(groups) > 1:
            selection.notes.append("Some records belong in other targets than these did. Replay again for those.")
        return selection

    def _wanted_records(self, sql: Sql) -> str | None:
        """A table of the open error records to take, each with its `correction`."""
        view = open_errors(self.services, sql, self.load.pipeline)
        if view is None:
            return None
        if self.run.corrections:
            corrections = sql.parquet(self.services.staging, [self.run.corrections])
            return sql.table(f"SELECT * FROM {view} JOIN {corrections} c USING (id) WHERE committed")
        return sql.table(f"SELECT *, NULL::VARCHAR AS correction FROM {view} WHERE committed")

    def _input_query(self, chosen: str) -> str:
        # An uncorrected record starts again as it was read, wherever it failed.
        afresh = "correction IS NULL AND original IS NOT NULL"
        # These rows are no records, and stay so until someone changes them.
        lasting = "'repeated_header'" + (", 'totals_row'" if self.run.runtime.csv.totals_row == "reject" else "")
        return f"""
            SELECT id, (dense_rank() OVER (ORDER BY {_PLACE}) - 1)::INT AS {SPLIT}, place AS {LINE},
                derived AS {DERIVED}, coalesce(correction, original, record) AS record, reading ->> 'key' AS key,
                CASE WHEN key IS NULL THEN reading ELSE json_merge_patch(reading, '{{"key": null}}')::VARCHAR END
                    AS reading,
                CASE WHEN NOT ({afresh}) THEN resume END AS resume,
                CASE WHEN correction IS NULL AND code IN ({lasting}) THEN code END AS lasting_code
            FROM {chosen} ORDER BY {quoted(IDENTITY)}"""


def _splits(sql: Sql, chosen: str) -> list[Split]:
    """Those that the records first came in."""
    about = "any_value(part_size), any_value(part_modified), any_value(part_delivery), any_value(partition)"
    rows = sql.rows(f"SELECT {_PLACE}, {about} FROM {chosen} GROUP BY ALL ORDER BY {_PLACE}")
    return [
        Split(
            load=load, order=order, source=source, size=size, modified=modified, delivery=delivery, partition=partition
        )
        for load, order, source, size, modified, delivery, partition in rows
    ]
