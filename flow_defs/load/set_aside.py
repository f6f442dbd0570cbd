"""When lost input is loaded again, the records that it set aside stay aside: a replay is what lands them, once."""

from dataclasses import replace

import polars as pl

from flow_defs.ledger.loads import LoadId
from flow_defs.records.batch import LINE, SPLIT
from flow_defs.records.raw_batch import RawBatch
from flow_defs.records.stored import Blob
from flow_defs.rejects.store import listed_errors, splits_table
from flow_defs.sources.source import Run, Selection
from flow_defs.storage.blobs import read_frame, write_query
from flow_defs.storage.sql import literal

# A table's row is kept as an object whose values are all text or null.
_TEXT = r'"(?:[^"\\]|\\.)*"'
_MEMBER = f"{_TEXT}:(?:{_TEXT}|null)"


def stage_set_aside(run: Run, load: LoadId, selection: Selection) -> Blob | None:
    """SPLIT and LINE of each such record. Where it has no lasting place, as in a table, LINE is null."""
    services, kind = run.services, run.pipeline.source.kind
    with services.sql() as sql:
        errors = listed_errors(services, sql, run.pipeline.name)
        if errors is None:
            return None
        same_input = "e.part_load = p.load AND e.source IN (p.source, '')"
        if kind == "table":
            # A later load that read the whole table took over the earlier ones' error records.
            same_input = "e.part_load >= p.start"
        elif kind == "topics":
            cuts = services.ledger.loads.position(run.pipeline.name).get("cuts", {})
            cases = "".join(f"WHEN {literal(label)} THEN {resets} " for label, resets in cuts.items())
            since_cut = f"CASE p.source || ' partition ' || p.partition {cases}ELSE 0 END" if cuts else "0"
            in_range = "e.source = p.source AND e.partition = p.partition AND e.place >= p.start AND e.place < p.end"
            same_input = (
                f"CASE WHEN e.derived > 0 THEN {same_input} ELSE {in_range} AND e.part_delivery >= {since_cut} END"
            )
        has_place = f"e.derived = 0 AND {kind != 'table'}"
        query = f"""
            SELECT p.{SPLIT}::INT AS {SPLIT}, CASE WHEN {has_place} THEN e.place END AS {LINE},
                CASE WHEN NOT ({has_place}) THEN coalesce(e.original, e.record) END AS record
            FROM ({errors}) e JOIN {splits_table(sql, selection.splits)} p ON {same_input} WHERE e.committed"""
        blob = write_query(sql, services.staging, load.folder, query)
    return blob if blob.rows else None


class SetAside:
    def __init__(self, run: Run, blob: Blob) -> None:
        records = read_frame(run.services.staging, blob)
        self._by_value = run.pipeline.source.kind == "table"
        if self._by_value:
            records = records.with_columns(_comparable(records["record"]))
        self._on = [SPLIT, "record" if self._by_value else LINE]
        self._records = records.select(self._on).unique().with_columns(found=True)

    def left_out_of(self, raw: RawBatch) -> RawBatch:
        batch, places = raw.batch, raw.batch.places
        if self._by_value:
            texts = batch.originals(pl.int_range(places.height, dtype=pl.UInt32, eager=True))
            places = places.with_columns(record=_comparable(texts))
        found = places.join(self._records, on=self._on, how="left", maintain_order="left")["found"]
        damaged = batch.damaged.join(self._records, on=self._on, how="anti", maintain_order="left")
        return replace(
            raw,
            batch=replace(batch, damaged=damaged),
            left_out=found.is_not_null(),
            damaged_left_out=batch.damaged.height - damaged.height,
        )


def _comparable(records: pl.Series) -> pl.Series:
    """A column that the table has gained since changes no row."""
    members = records.str.extract_all(_MEMBER)
    return members.list.filter(~pl.element().str.ends_with(":null")).list.sort().list.join(",")
