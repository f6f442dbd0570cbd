"""From a batch of Kafka messages to records."""

import json
from dataclasses import replace

import polars as pl

from flow_defs.formats.columns import fold
from flow_defs.formats.messages import as_utf8
from flow_defs.formats.objects.syntax import members
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.reading import parse_messages
from flow_defs.formats.sightings import Sightings
from flow_defs.formats.stored import MESSAGE_KEY
from flow_defs.records.batch import DAMAGED_SCHEMA, PLACE_SCHEMA, TextBatch
from flow_defs.records.hidden_columns import LINE, SPLIT, TIME
from flow_defs.records.raw_batch import RawBatch
from flow_defs.sources.topics.changes import with_keys_of_deletes

TOMBSTONE_READING = '{"tombstone": true}'


def with_optional_key(options: ReadOptions, key_field: str | None) -> ReadOptions:
    """The message's value need not repeat its key."""
    if key_field is None:
        return options
    optional = options.fields[key_field].model_copy(update={"optional": True})
    return replace(options, fields={**options.fields, key_field: optional})


def raw_batches(
    messages: pl.DataFrame, options: ReadOptions, key_field: str | None, sightings: Sightings
) -> list[RawBatch]:
    """`messages` has SPLIT, LINE and `value`; `key` and TIME where they are needed. A null value is a tombstone."""
    found = []
    if options.envelope:
        messages = with_keys_of_deletes(messages)
    if key_field is not None:
        messages = messages.with_columns(text=as_utf8(messages["key"]))
        is_unreadable = messages["key"].is_not_null() & messages["text"].is_null()
        if is_unreadable.any():
            found.append(only_damaged(_bad_keys(messages.filter(is_unreadable)), options))
            messages = messages.filter(~is_unreadable)
        tombstones = messages.filter(pl.col("value").is_null())
        if tombstones.height:
            batch = tombstone_batch(tombstones["text"].alias(key_field), tombstones.select(SPLIT, LINE))
            found.append(RawBatch(batch, tombstones.get_column(TIME, default=None), tombstones=True))
            messages = messages.filter(pl.col("value").is_not_null())
    if messages.height:
        of_values = with_optional_key(options, key_field)
        batch = parse_messages(messages.select(SPLIT, LINE, "value"), of_values)
        sightings.note_fields(batch, of_values)
        if key_field is not None:
            batch = with_keys(batch, messages.select(SPLIT, LINE, key="text"), key_field, options)
        if batch.places.height != messages.height:
            messages = batch.places.join(messages, on=[SPLIT, LINE], maintain_order="left")
        found.append(RawBatch(batch, messages.get_column(TIME, default=None)))
    return found


def tombstone_batch(keys: pl.Series, places: pl.DataFrame) -> TextBatch:
    values = keys.to_frame()
    return TextBatch(
        values,
        places,
        lambda rows: values[rows].select(pl.struct(pl.all()).struct.json_encode()).to_series(),
        reading=TOMBSTONE_READING,
    )


def with_keys(batch: TextBatch, keyed: pl.DataFrame, field: str, options: ReadOptions) -> TextBatch:
    """`keyed` has SPLIT, LINE and `key`. The key takes the field's place, and is kept with the record for a replay."""

    def keys_of(places: pl.DataFrame) -> pl.Series:
        is_all = places.height == keyed.height
        return (
            keyed["key"] if is_all else places.join(keyed, on=[SPLIT, LINE], how="left", maintain_order="left")["key"]
        )

    keys, damaged = keys_of(batch.places), batch.damaged
    if damaged.height:
        # Their text cannot take a member, and a correction replaces all of it.
        reading = json.loads(batch.reading)
        readings = [batch.reading if key is None else json.dumps(reading | {"key": key}) for key in keys_of(damaged)]
        damaged = damaged.with_columns(reading=pl.Series(readings, dtype=pl.String))
    # A nested value stays where it is, so the key gets a member of its own.
    member_name = field + MESSAGE_KEY if options.fields[field].path else field
    in_value = batch.values.get_column(field, default=keys.clear(len(keys)))
    absent = batch.absent.get(field, pl.repeat(field not in batch.values.columns, len(keys), eager=True))
    has_key = keys.is_not_null()

    def originals(rows: pl.Series) -> pl.Series:
        differs = (has_key & keys.ne_missing(in_value))[rows]
        records = batch.originals(rows)
        if member_name == field and len(taken := (differs & ~absent[rows]).arg_true()):
            records = records.clone().scatter(taken, [_displaced(record, field) for record in records[taken]])
        member = pl.struct(pl.col("key").alias(member_name)).struct.json_encode().str.strip_suffix("}")
        rest = pl.col("record").str.strip_chars_start().str.strip_prefix("{")
        added = pl.when(rest.str.contains(r"^\s*\}")).then(member + "}").otherwise(member + "," + rest)
        frame = pl.DataFrame({"record": records, "key": keys[rows]})
        return frame.select(pl.when(differs).then(added).otherwise("record")).to_series()

    return replace(
        batch,
        values=batch.values.with_columns(keys.zip_with(has_key, in_value).alias(field)),
        originals=originals,
        damaged=damaged,
        absent=batch.absent | {field: absent & ~has_key},
        native=batch.native | ({field: batch.native[field] & ~has_key} if field in batch.native else {}),
    )


def _displaced(record: str, field: str) -> str:
    """A member with the field's name is renamed, not dropped: it is still part of what was read."""
    pairs = ((f"{name} (in value)" if fold(name) == fold(field) else name, raw) for name, raw in members(record))
    return "{" + ",".join(f"{json.dumps(name, ensure_ascii=False)}:{raw}" for name, raw in pairs) + "}"


def _bad_keys(messages: pl.DataFrame) -> pl.DataFrame:
    records = [json.dumps(f"{key!r}: {value!r}") for key, value in messages.select("key", "value").iter_rows()]
    damaged = messages.select(
        SPLIT,
        LINE,
        code=pl.lit("bad_key"),
        message=pl.lit("The message's key is not UTF-8 text."),
        record=pl.Series(records),
    )
    return damaged.cast(DAMAGED_SCHEMA)


def only_damaged(damaged: pl.DataFrame, options: ReadOptions) -> RawBatch:
    nothing = pl.DataFrame(schema=dict.fromkeys(options.fields, pl.String))
    return RawBatch(TextBatch(nothing, PLACE_SCHEMA.to_frame(), lambda rows: pl.Series(dtype=pl.String), damaged))
