"""Change events to a batch of text: the row after each change, or for a delete what is known of the row before."""

from dataclasses import replace

import polars as pl

from flow_defs.formats.changes.digests import DIGESTED_FIELDS, event_digests
from flow_defs.formats.changes.log_positions import SOURCE_MEMBERS, commit_times, is_incremental, log_positions
from flow_defs.formats.changes.other_keys import unplaced_events
from flow_defs.formats.changes.values import (
    Decoder,
    columns_in,
    decoders_by_format,
    decoders_by_schema,
    is_unavailable,
)
from flow_defs.formats.changes.wrappers import unwrapped
from flow_defs.formats.columns import describe_missing
from flow_defs.formats.objects.parsing import ROW, Extraction, batch_of, extract
from flow_defs.formats.options import ReadOptions
from flow_defs.records.batch import NO_FAULTS, TextBatch, faults_where
from flow_defs.records.changes import DELETE, OPERATION, OPERATIONS_WITH_A_ROW, TOMBSTONE_OPERATION, TRUNCATE
from flow_defs.records.hidden_columns import EVENT_DIGEST, LOG_POSITION, UNAVAILABLE
from flow_defs.spec.envelope import COMMITTED_FIELD, ENVELOPE_FIELDS, OPERATION_FIELD
from flow_defs.spec.fields import SchemaField

_OPERATIONS = (*OPERATIONS_WITH_A_ROW, DELETE, TRUNCATE)
_EVENT_FIELDS = {
    **{name: SchemaField(type="json") for name in ("op", "before", "after")},
    **{name: SchemaField(type="string", path=f"source.{name}") for name in SOURCE_MEMBERS},
}
_TABLE_FIELD = {"table": SchemaField(type="string", path="source.table")}
_SEVERAL_TABLES = "several_tables", "a truncate is of one table, and the events beside it are of several."
_NO_EVENT = (
    "no_change_event",
    "it is not a change event, with an `op` of c, r, u, d or t and the row that goes with it.",
)
_NO_POSITION = "no_log_position", "its `source` has no log position of PostgreSQL, MySQL or SQL Server."
_UNDECODED = (
    "the value is not written as the event's schema says. In an event without one, a decimal in base64 needs "
    "`format: base64`."
)


def parse_changes(texts: pl.Series, places: pl.DataFrame, options: ReadOptions) -> TextBatch:
    payloads, keys, schemas = unwrapped(texts)
    events, refused = _events(payloads, options)
    fields = {name: field for name, field in options.fields.items() if name not in ENVELOPE_FIELDS}
    of_rows = replace(options, fields=fields, envelope=None)

    found = extract(events["row"], of_rows)
    is_delete = events["op"].eq_missing(DELETE)
    tokens = _every_row(found, events.height)
    if (has_key := is_delete & keys.is_not_null()).any():
        in_key = _every_row(extract(keys.filter(has_key), of_rows), int(has_key.sum()))
        for name in fields:
            known = in_key[name].zip_with(in_key[name].is_not_null(), tokens[name].filter(has_key))
            tokens = tokens.with_columns(tokens[name].clone().scatter(has_key.arg_true(), known))
    has_row = events["op"].is_in(OPERATIONS_WITH_A_ROW).fill_null(False)
    unplaced = unplaced_events(events, tokens, keys, of_rows)
    found.refused = unplaced | _lacking_columns(tokens, has_row, of_rows) | found.refused | refused
    unavailable = tokens.select(is_unavailable(pl.col(name)) for name in fields)
    marks = {UNAVAILABLE + column.name: column & has_row for column in unavailable if column.any()}
    # A delete and a truncate lack columns as a matter of course.
    tokens = tokens.with_columns(
        pl.when(unavailable[name] | (~has_row & pl.col(name).is_null()))
        .then(pl.lit("null"))
        .otherwise(name)
        .alias(name)
        for name in fields
    )
    found.frames = [tokens]
    if options.needs_event_digests:
        marks[EVENT_DIGEST] = event_digests(events, keys)

    batch, kept = batch_of(found, texts, places, of_rows)
    about = events.select(pl.col("op").alias(OPERATION), LOG_POSITION, COMMITTED_FIELD, **marks)[kept]
    batch = _decoded(batch, _by_schema(schemas, kept, events.height), of_rows)
    own = about.select(pl.col(OPERATION).alias(OPERATION_FIELD), COMMITTED_FIELD)
    absent = dict(batch.absent)
    for name in fields:
        if UNAVAILABLE + name in marks:
            absent[name] = about[UNAVAILABLE + name] | absent.get(name, False)
    return replace(batch, values=batch.values.hstack(own), absent=absent, changes=about.drop(COMMITTED_FIELD))


def _every_row(found: Extraction, height: int) -> pl.DataFrame:
    tokens = found.tokens()
    if tokens.height == height:
        return tokens
    rows = pl.int_range(height, dtype=pl.UInt32, eager=True).to_frame(ROW)
    return rows.join(tokens, on=ROW, how="left", maintain_order="left")


def _events(payloads: pl.Series, options: ReadOptions) -> tuple[pl.DataFrame, dict[int, tuple[str, str]]]:
    """For each its `op`, `row`, LOG_POSITION and COMMITTED_FIELD; and by index those that are no events."""
    fields = _EVENT_FIELDS | (DIGESTED_FIELDS if options.needs_event_digests else {})
    found = extract(payloads.fill_null("{}"), ReadOptions(fields, options.runtime))
    tokens = _every_row(found, len(payloads))
    # None of these has anything to unescape that matters.
    plain = pl.col("op", *SOURCE_MEMBERS)
    events = tokens.with_columns(pl.when(plain != "null").then(plain.str.strip_chars('"')))
    op = pl.col("op")
    row = pl.when(op == DELETE).then("before").when(op != TRUNCATE).then("after")
    events = events.with_columns(
        log_positions(events).alias(LOG_POSITION),
        commit_times(events).alias(COMMITTED_FIELD),
        row=pl.when(row.str.starts_with("{")).then(row),
    )
    is_event = (op.is_in(_OPERATIONS) & (op.is_in((DELETE, TRUNCATE)) | pl.col("row").is_not_null())).fill_null(False)
    unplaced = events.filter(is_event, pl.col(LOG_POSITION).is_null(), ~is_incremental())[ROW]
    others = events.filter(~is_event, payloads.is_not_null())[ROW]
    refused = dict.fromkeys(unplaced, _NO_POSITION) | dict.fromkeys(others, _NO_EVENT) | found.refused
    refused |= _truncates_among_several_tables(events, payloads, options)
    operation = pl.when(payloads.is_null()).then(pl.lit(TOMBSTONE_OPERATION)).otherwise(op)
    return events.with_columns(op=operation, row=pl.col("row").fill_null("{}")), refused


def _truncates_among_several_tables(
    events: pl.DataFrame, payloads: pl.Series, options: ReadOptions
) -> dict[int, tuple[str, str]]:
    truncates = events.filter(op=TRUNCATE)[ROW]
    if truncates.is_empty():
        return {}
    tables = extract(payloads.fill_null("{}"), ReadOptions(_TABLE_FIELD, options.runtime)).tokens()["table"]
    return dict.fromkeys(truncates, _SEVERAL_TABLES) if tables.drop_nulls().n_unique() > 1 else {}


def _lacking_columns(tokens: pl.DataFrame, has_row: pl.Series, options: ReadOptions) -> dict[int, tuple[str, str]]:
    """An event has every column of its table, so one that it lacks was renamed or dropped, and is not null."""
    refused: dict[int, tuple[str, str]] = {}
    for name in reversed(options.matcher.needed):
        rows = (tokens[name].is_null() & has_row).arg_true()
        refused |= dict.fromkeys(rows, ("missing_column", describe_missing([name])))
    return refused


def _by_schema(schemas: list[tuple[str, pl.Series]], kept: pl.Series, height: int) -> dict[str | None, pl.Series]:
    """The rows of the batch that have each inline schema, or none."""
    texts = [schema for schema, _ in schemas if columns_in(schema) is not None]
    numbers = pl.repeat(-1, height, dtype=pl.Int32, eager=True)
    for schema, rows in schemas:
        if schema in texts:
            numbers = numbers.scatter(rows, texts.index(schema))
    numbers = numbers.gather(kept)
    return {texts[number] if number >= 0 else None: (numbers == number).arg_true() for number in numbers.unique()}


def _decoded(batch: TextBatch, by_schema: dict[str | None, pl.Series], options: ReadOptions) -> TextBatch:
    values, native, faults = batch.values.to_dict(), dict(batch.native), [NO_FAULTS]
    for schema, rows in by_schema.items():
        for name, decoders in _decoders(schema, options).items():
            is_native = batch.native.get(name, pl.repeat(False, batch.values.height, eager=True))
            for decode, is_its_kind in zip(decoders, (~is_native, is_native), strict=True):
                chosen = decode and rows.filter((is_its_kind & batch.values[name].is_not_null()).gather(rows))
                if decode is None or chosen is None or chosen.is_empty():
                    continue
                decoded = decode(batch.values[name].gather(chosen))
                values[name] = values[name].clone().scatter(chosen, decoded)
                native[name] = native.get(name, is_native).clone().scatter(chosen, True)
                if decoded.has_nulls():
                    failed = faults_where(decoded.is_null(), name, "unreadable_value", _UNDECODED)
                    faults.append(failed.with_columns(chosen.gather(failed["row"]).alias("row")))
    return replace(batch, values=pl.DataFrame(values), native=native, unreadable=pl.concat(faults))


def _decoders(schema: str | None, options: ReadOptions) -> dict[str, tuple[Decoder | None, Decoder | None]]:
    if schema is None:
        return {name: decoders_by_format(field) for name, field in options.fields.items()}
    routes = ((options.routes.child(name), column) for name, column in (columns_in(schema) or {}).items())
    taken = ((name, column) for route, column in routes if route for name in route.fields)
    return {name: decoders_by_schema(column, options.fields[name]) for name, column in taken}
