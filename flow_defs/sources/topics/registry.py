"""Turns the framed messages of a topic into those of a plain one: each value as JSON, and each key as text."""

import json
from dataclasses import replace

import polars as pl

from flow_defs.formats.cutting import damaged_frame
from flow_defs.formats.framed import DecodedMessages, FramedDecoder, UndecodedMessage
from flow_defs.formats.frames import UNKNOWN_SCHEMA, restored_message, stored_message
from flow_defs.formats.objects.parsing import READING, ROW, extract, text_of
from flow_defs.formats.objects.syntax import flaw_in, members
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.sightings import Sightings
from flow_defs.records.hidden_columns import LINE, SPLIT
from flow_defs.sources.topics.changes import needs_key, with_keys_of_deletes
from flow_defs.sources.topics.messages import TOMBSTONE_READING
from flow_defs.storage.schema_registry import RegistryClient

_MESSAGE_SCHEMA = {SPLIT: pl.Int32, LINE: pl.Int64, "value": pl.Binary, "key": pl.Binary}


class Unframer:
    """Make one for a load. Threads may share it."""

    def __init__(self, client: RegistryClient, options: ReadOptions, key_field: str | None) -> None:
        self._decoder = FramedDecoder(client)
        self._options = options
        self._key_field = key_field

    def unframed(self, messages: pl.DataFrame, sightings: Sightings) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The messages that could be decoded; and the others, as damaged records with their `reading`."""
        values = self._decoder.decode(messages["value"])
        decoded = messages.with_columns(value=values.texts.cast(pl.Binary))
        bad, is_framed = dict(values.bad), values.is_framed
        if self._key_field or self._options.envelope:
            keys = self._decoder.decode(self._needed_keys(decoded))
            texts = _key_texts(keys, self._key_field, self._options) if self._key_field else keys.texts
            decoded = decoded.with_columns(key=texts.cast(pl.Binary))
            bad = {row: replace(fault, message=f"in its key, {fault.message}") for row, fault in keys.bad.items()} | bad
            is_framed |= keys.is_framed
        damaged = self._damaged(messages, decoded, dict(sorted(bad.items())))
        is_unknown = pl.repeat(False, messages.height, eager=True)
        is_unknown.scatter([row for row, fault in bad.items() if fault.code == UNKNOWN_SCHEMA], True)
        sightings.note_schemas(any_known=(is_framed & ~is_unknown).any(), unknown=messages.filter(is_unknown))
        return decoded.filter(~pl.int_range(pl.len()).is_in(list(bad))) if bad else decoded, damaged

    def _needed_keys(self, messages: pl.DataFrame) -> pl.Series:
        if self._key_field:
            return messages["key"]
        return messages.select(pl.when(needs_key(messages["value"])).then("key")).to_series()

    def _damaged(self, messages: pl.DataFrame, decoded: pl.DataFrame, bad: dict[int, UndecodedMessage]) -> pl.DataFrame:
        records, readings = [], []
        pairs = zip(messages[list(bad)].iter_rows(named=True), decoded[list(bad)].iter_rows(named=True), strict=True)
        for (message, plain), fault in zip(pairs, bad.values(), strict=True) if bad else ():
            stored = stored_message(message["value"], fault.schema_id, message.get("key"))
            records.append((message[SPLIT], message[LINE], fault.code, fault.message, stored))
            if message["value"] is None:
                readings.append(TOMBSTONE_READING)
            elif self._key_field and plain["key"] is not None:
                # A correction replaces all of the record, and still needs its key.
                readings.append(json.dumps(json.loads(READING) | {"key": plain["key"].decode()}))
            else:
                readings.append(READING)
        return damaged_frame(records).with_columns(reading=pl.Series(readings, dtype=pl.String))

    def decoded_again(self, records: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Error records, with those that were kept as bytes now as JSON; and apart, those that still cannot be."""
        messages = _stored_messages(records)
        decoded, damaged = self.unframed(messages, Sightings())
        if self._options.envelope:
            decoded = with_keys_of_deletes(decoded)
        key = pl.col("key").cast(pl.String) if self._key_field else pl.lit(None, pl.String)
        tombstone = pl.struct(key.alias(self._key_field or "key")).struct.json_encode()
        again = decoded.select(SPLIT, LINE, record=pl.coalesce(pl.col("value").cast(pl.String), tombstone), key=key)
        others = records.join(messages, on=[SPLIT, LINE], how="anti").select(again.columns).cast(again.schema)
        return pl.concat([others, again]).sort(SPLIT, LINE), damaged


def _stored_messages(records: pl.DataFrame) -> pl.DataFrame:
    texts = records.filter(pl.col("record").str.starts_with('"')).select(SPLIT, LINE, "record")
    found = ((split, line, restored_message(record.strip('"'))) for split, line, record in texts.iter_rows())
    return pl.DataFrame([(split, line, *parts) for split, line, parts in found if parts], _MESSAGE_SCHEMA, orient="row")


def _key_texts(keys: DecodedMessages, key_field: str, options: ReadOptions) -> pl.Series:
    """Of a record, the member that the field names, or else its only member, or else the whole as JSON."""
    rows = (keys.is_framed & keys.texts.is_not_null()).arg_true()
    tokens = keys.texts.gather(rows).str.strip_chars()
    records = tokens.str.starts_with("{").arg_true()
    if len(records):
        found = extract(tokens.gather(records), replace(options, fields={key_field: options.fields[key_field]}))
        named = found.tokens().drop_nulls(key_field)
        others = records.filter(~pl.int_range(len(records), eager=True).is_in(named[ROW].to_list()))
        tokens = tokens.scatter(others, pl.Series(list(map(_only_member, tokens.gather(others))), dtype=pl.String))
        tokens = tokens.scatter(records.gather(named[ROW]), named[key_field])
    return keys.texts.clone().scatter(rows, text_of(tokens, as_json=False)[0])


def _only_member(record: str) -> str:
    values = [] if flaw_in(record) else [raw for _, raw in members(record)]
    return values[0] if len(values) == 1 else record
