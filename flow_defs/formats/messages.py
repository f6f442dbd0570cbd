"""Messages from a topic: each is one record."""

from contextlib import suppress
from dataclasses import replace

import polars as pl

from flow_defs.formats.cutting import damaged_frame, in_order
from flow_defs.formats.delimited.heading import dialects
from flow_defs.formats.delimited.parsing import DelimitedLayout
from flow_defs.formats.delimited.reader import parse_rows
from flow_defs.formats.header import bind_by_position
from flow_defs.formats.objects.parsing import parse_objects
from flow_defs.formats.options import ReadOptions
from flow_defs.problems import UsageError
from flow_defs.records.batch import DAMAGED_SCHEMA, FileFault, TextBatch
from flow_defs.records.hidden_columns import LINE, SPLIT

# Stands for bytes that are not text in a damaged record, so that replaying it uncorrected is refused again.
UNDECODABLE = "\ufffd"


def parse_csv_messages(messages: pl.DataFrame, options: ReadOptions) -> TextBatch:
    texts, undecodable = _decode(messages.select(SPLIT, LINE, "value"), options.runtime.content.encoding)
    batch = parse_rows(texts.iter_rows(), _row_layout(options), options)
    return replace(batch, damaged=in_order(batch.damaged, undecodable))


def parse_json_messages(messages: pl.DataFrame, options: ReadOptions) -> TextBatch:
    texts, undecodable = _decode(messages.select(SPLIT, LINE, "value"), options.runtime.content.encoding)
    batch = parse_objects(texts["value"], texts.select(SPLIT, LINE), options)
    return replace(batch, damaged=in_order(batch.damaged, undecodable))


def _row_layout(options: ReadOptions) -> DelimitedLayout:
    # One message is too little to tell the separator from, so it is a comma unless set.
    try:
        binding = bind_by_position(options.runtime.csv.header_override, options.matcher)
    except FileFault as fault:
        raise UsageError(str(fault)) from None
    return DelimitedLayout.of(dialects(options.runtime)[0], binding, options)


def _decode(messages: pl.DataFrame, encoding: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    if encoding == "utf-8":
        try:
            texts = messages["value"].cast(pl.String).str.strip_prefix("\ufeff")
        except pl.exceptions.ComputeError:
            pass
        else:
            return messages.with_columns(texts), DAMAGED_SCHEMA.to_frame()
    message = f"the message is not {encoding} text. Check content.encoding."
    decoded: list[str | None] = []
    damaged = []
    for row, value in enumerate(messages["value"].to_list()):
        try:
            decoded.append(value.decode(encoding).encode().decode("utf-8-sig"))
        except UnicodeError:
            decoded.append(None)
            text = value.decode("utf-8", "backslashreplace")
            damaged.append((messages[SPLIT][row], messages[LINE][row], "wrong_encoding", message, UNDECODABLE + text))
    return messages.with_columns(value=pl.Series(decoded, dtype=pl.String)).drop_nulls("value"), damaged_frame(damaged)


def as_utf8(parts: pl.Series) -> pl.Series:
    """Bytes as text. Null for what is not UTF-8."""
    with suppress(pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError):
        return parts.cast(pl.String)
    texts = pl.Series([None if part is None else part.decode(errors="replace") for part in parts], dtype=pl.String)
    return texts.set(texts.cast(pl.Binary).ne_missing(parts), None).alias(parts.name)
