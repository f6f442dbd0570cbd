"""Records that were once rejected, as chunks to read again: for a replay, a kept correction, or only their keys."""

from functools import partial

import polars as pl

from flow_defs.formats.options import ReadOptions
from flow_defs.formats.stored import still_not_records
from flow_defs.records.batch import TextBatch, members_as_text
from flow_defs.records.hidden_columns import DERIVED, LINE, SPLIT
from flow_defs.records.raw_batch import Chunk, Chunks, RawBatch
from flow_defs.records.rejects import Resume
from flow_defs.sources.grouping import keeps_splits_apart
from flow_defs.sources.source import Source

# The codes of rows that are no records.
NOT_RECORDS = "'repeated_header', 'totals_row'"
# From an error record's `reading`, in a query: its message's key apart, and the rest.
KEY_AND_READING = (
    "reading ->> 'key' AS key, "
    """CASE WHEN key IS NULL THEN reading ELSE json_merge_patch(reading, '{"key": null}')::VARCHAR END AS reading"""
)
# A table's row is kept as an object whose values are all text or null.
_TEXT = r'"(?:[^"\\]|\\.)*"'
_MEMBER = f"{_TEXT}:(?:{_TEXT}|null)"


def chunks_of(source: Source, records: pl.DataFrame, options: ReadOptions) -> Chunks:
    """`records` has IDENTITY, `record`, `key`, `reading`, `resume`, and a `lasting_code` if it is no record."""
    alike = ["reading", "resume", "lasting_code"]
    if keeps_splits_apart(source.pipeline) or source.pipeline.has_whole_load_step:
        alike.append(SPLIT)
    # Only neighbours go together, so that the records stay in order.
    for group in records.with_columns(group=pl.struct(alike).rle_id()).partition_by("group", maintain_order=True):
        yield Chunk(None, group.height, partial(_parse, source, group, options))


def _parse(source: Source, records: pl.DataFrame, options: ReadOptions) -> list[RawBatch]:
    reading = records["reading"][0]
    if resume := records["resume"][0]:
        resumed = Resume.model_validate_json(resume)
        values = members_as_text(records["record"], resumed.types)
        batch = TextBatch(values, records.select(SPLIT, LINE), records["record"].gather, reading=reading)
        return [RawBatch(batch, resume=resumed, derived=records[DERIVED])]
    if code := records["lasting_code"][0]:
        return [RawBatch(still_not_records(records, code, reading, options))]
    return [source.decode_rejected(records, reading, options)]


def comparable(records: pl.Series) -> pl.Series:
    """A column that the table has gained since changes no row."""
    members = records.str.extract_all(_MEMBER)
    return members.list.filter(~pl.element().str.ends_with(":null")).list.sort().list.join(",")
