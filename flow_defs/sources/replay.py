"""Open error records as a load's input. Each keeps the place in the order that it had when it was read."""

import json
from typing import Any

import polars as pl

from flow_defs.ledger.records import RulingRecord
from flow_defs.ledger.updates import AddReplay, AddRuling
from flow_defs.problems import FlowError
from flow_defs.records.hidden_columns import DELIVERY, DERIVED, IDENTITY, LINE, POSITION, SPLIT
from flow_defs.records.raw_batch import Chunks
from flow_defs.records.split import Split
from flow_defs.rejects.rulings import applicable, kept_corrections
from flow_defs.rejects.store import open_errors
from flow_defs.sources.error_records import KEY_AND_READING, NOT_RECORDS, chunks_of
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
        return _ReplaySelector(context, self._source)

    def read(self, context: ReadContext) -> Chunks:
        assert context.selection.input is not None
        most_records = min(context.run.runtime.chunking.limits[0], _MOST_RECORDS)
        with self.services.sql() as sql:
            staged = sql.parquet(self.services.staging, [context.selection.input.path])
            for frame in sql.frames(f"FROM {staged}", most_records):
                yield from chunks_of(self._source, frame, context.options)


def select_lost_corrections(context: PlanContext, source: Source) -> Selection | None:
    """A replay of the corrected records that a table has lost. None if there are none."""
    errors, name = source.ledger.errors, source.name
    corrected = {ruling.load for ruling in errors.rulings(name, "corrected")}
    if not corrected or corrected <= {replay.load for replay in errors.replays(name) if not replay.awaits_reload}:
        return None
    selection = _ReplaySelector(context, source, only_corrected=True).select_new()
    selection.restores = True
    selection.notes.append("These were corrected records that a table had lost. Run again for what follows them.")
    return selection if selection.splits else None


class _ReplaySelector(Selector[Any]):
    def __init__(self, context: PlanContext, source: Source, *, only_corrected: bool = False) -> None:
        super().__init__(context)
        self._source = source
        self._only_corrected = only_corrected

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
        staged = sql.parquet(self.services.staging, [rows.path])
        places = f"SELECT DISTINCT {SPLIT}, {LINE}, {DELIVERY}, {POSITION} FROM {staged}"
        selection = Selection(kind="replay", splits=self._splits(sql, chosen), input=rows, error_ids=rows)
        selection.positions = write_query(sql, self.services.staging, self.load.folder, places)
        selection.updates += self._corrections_to_keep(sql, chosen)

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
        if self.run.runtime.files.filters and not self._only_corrected:
            sources = [source for (source,) in sql.rows(f"SELECT DISTINCT source FROM {view}")]
            chosen = pl.Series("source", self._source.selected(sources, self.run.runtime.files), pl.String)
            view = sql.view(
                f"FROM {view} SEMI JOIN {sql.table(f'FROM {sql.register(chosen.to_frame())}')} USING (source)"
            )
        named = None
        if self.run.corrections:
            named = sql.parquet(self.services.staging, [self.run.corrections])
        records = (
            f"SELECT * FROM {view} JOIN {named} USING (id)"
            if named
            else f"SELECT *, NULL::VARCHAR AS correction FROM {view}"
        )
        kept = kept_corrections(self.services, sql, self.load.pipeline)
        if kept is None:
            return sql.table(f"SELECT *, correction IS NOT NULL AS is_newly_corrected FROM ({records}) WHERE committed")
        is_same = "k.source = e.source AND k.partition IS NOT DISTINCT FROM e.partition AND k.place = e.place"
        is_same += " AND k.as_read = coalesce(e.original, e.record)"
        applies, best = applicable("e.part_load", "e.part_load", "e.id, e.committed")
        joined = f"({records}) e LEFT JOIN {kept} k ON {is_same} AND {applies}"
        wanted = "k.correction IS NOT NULL" if self._only_corrected else "true"
        return sql.table(
            "SELECT e.* REPLACE (coalesce(e.correction, k.correction) AS correction), e.correction IS NOT NULL "
            f"AS is_newly_corrected FROM {joined} WHERE committed AND {wanted} {best}"
        )

    def _corrections_to_keep(self, sql: Sql, chosen: str) -> list[AddRuling]:
        corrected = f"{chosen} WHERE is_newly_corrected AND derived = 0"
        if not sql.exists(corrected):
            return []
        place = f"source, partition, place, part_load, {self.load.number} AS made_in"
        query = f"SELECT {place}, coalesce(original, record) AS as_read, correction, reading, resume FROM {corrected}"
        blob = write_query(sql, self.services.error_store, f"{self.load.pipeline}/{self.load.number}-corrected-", query)
        return [AddRuling(ruling=RulingRecord(load=self.load.number, kind="corrected", blob=blob.path))]

    def _input_query(self, chosen: str) -> str:
        # An uncorrected record starts again as it was read, wherever it failed.
        afresh = "correction IS NULL AND original IS NOT NULL"
        # These rows are no records, and stay so until someone changes them.
        lasting = NOT_RECORDS if self.run.runtime.csv.totals_row == "reject" else "'repeated_header'"
        return f"""
            SELECT id, (dense_rank() OVER (ORDER BY {_PLACE}) - 1)::INT AS {SPLIT}, place AS {LINE},
                derived AS {DERIVED}, coalesce(correction, original, record) AS record, {KEY_AND_READING},
                CASE WHEN NOT ({afresh}) THEN resume END AS resume,
                CASE WHEN correction IS NULL AND code IN ({lasting}) THEN code END AS lasting_code,
                delivery_position AS {DELIVERY}, position AS {POSITION}
            FROM {chosen} ORDER BY {quoted(IDENTITY)}"""

    def _splits(self, sql: Sql, chosen: str) -> list[Split]:
        """Those that the records first came in."""
        about = ("part_size", "part_modified", "part_delivery", "partition", "path_fields")
        query = f"SELECT {_PLACE}, {', '.join(f'any_value({name})' for name in about)} FROM {chosen} GROUP BY ALL"
        splits = []
        for load, order, source, size, modified, delivery, partition, fields in sql.rows(f"{query} ORDER BY {_PLACE}"):
            split = Split(
                source=source,
                load=load,
                order=order,
                size=size,
                modified=modified,
                delivery=delivery,
                partition=partition,
            )
            split.stated_placement = split.placement
            split.stated_placement.fields = json.loads(fields or "{}") | self._source.path_fields(source)
            splits.append(split)
        return splits
