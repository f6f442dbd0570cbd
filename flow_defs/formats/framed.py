"""Messages in Schema Registry's frame, as JSON text."""

import threading
from dataclasses import dataclass

import polars as pl

from flow_defs.formats.avro.bulk import FEW_MESSAGES, decode_in_bulk
from flow_defs.formats.avro.decoding import AvroDecoder
from flow_defs.formats.avro.schema import AvroSchema, InvalidAvroSchema
from flow_defs.formats.frames import UNKNOWN_SCHEMA, frames_of, schema_id_in
from flow_defs.formats.messages import as_utf8
from flow_defs.problems import FlowError
from flow_defs.records.batch import BadRecord
from flow_defs.storage.schema_registry import RegistryClient, RegistryEntry, SchemaId

_BAD_FRAME = "bad_frame", "the message is neither in Schema Registry's frame nor UTF-8 text."
_NOT_UTF8 = "wrong_encoding", "the JSON in the message's frame is not UTF-8 text."

# By row: a code and a message.
_Refusals = dict[int, tuple[str, str]]


@dataclass(frozen=True)
class UndecodedMessage:
    code: str
    message: str
    schema_id: SchemaId | None


@dataclass(frozen=True)
class DecodedMessages:
    # JSON; null for a message that is null or bad. A message without a frame is here as the text that it is.
    texts: pl.Series
    # By row.
    bad: dict[int, UndecodedMessage]
    is_framed: pl.Series


@dataclass(frozen=True)
class _WriterSchema:
    # None for JSON.
    avro: AvroDecoder | None


class FramedDecoder:
    """Make one for a load: it asks for each schema once. Threads may share it."""

    def __init__(self, client: RegistryClient) -> None:
        self._client = client
        self._schemas: dict[SchemaId, _WriterSchema | None] = {}
        self._lock = threading.Lock()

    def decode(self, messages: pl.Series) -> DecodedMessages:
        """Takes values or keys. Raises OutageError if the registry fails, and FlowError for a schema it cannot use."""
        frames = frames_of(messages)
        rows = pl.DataFrame({"frame": frames, "message": messages}).with_row_index("row")
        texts = pl.Series("text", dtype=pl.String).clear(len(messages))
        bad: dict[int, UndecodedMessage] = {}
        for (frame,), group in rows.drop_nulls("message").partition_by("frame", as_dict=True).items():
            schema_id = None if frame is None else schema_id_in(frame)
            if schema_id is None:
                found, refusals = _unframed(group["message"])
            elif schema := self._schema(schema_id):
                found, refusals = _payloads(group["message"].bin.slice(len(frame)), schema)
            else:
                unknown = UNKNOWN_SCHEMA, f"the schema registry does not know the schema {schema_id}."
                found, refusals = texts.clear(group.height), dict.fromkeys(range(group.height), unknown)
            texts = found if group.height == len(messages) else texts.scatter(group["row"], found)
            for index, (code, why) in refusals.items():
                bad[group["row"][index]] = UndecodedMessage(code, why, schema_id)
        return DecodedMessages(texts, bad, frames.is_not_null())

    def _schema(self, schema_id: SchemaId) -> _WriterSchema | None:
        with self._lock:
            if schema_id not in self._schemas:
                entry = self._client.entry(schema_id)
                self._schemas[schema_id] = _writer_schema(entry, schema_id) if entry else None
            return self._schemas[schema_id]


def _writer_schema(entry: RegistryEntry, schema_id: SchemaId) -> _WriterSchema:
    if entry.type == "JSON":
        return _WriterSchema(None)
    try:
        return _WriterSchema(AvroDecoder(AvroSchema(entry.definition, entry.references.values())))
    except InvalidAvroSchema as error:
        raise FlowError(f"Messages have the Avro schema {schema_id}, which cannot be used: {error}.") from None


def _unframed(messages: pl.Series) -> tuple[pl.Series, _Refusals]:
    """A cluster with a registry also has topics of plain JSON, and plain keys. Text has no zero byte; a frame does."""
    texts = as_utf8(messages).set(messages.bin.contains(b"\0"), None)
    return texts, dict.fromkeys(texts.is_null().arg_true(), _BAD_FRAME)


def _payloads(payloads: pl.Series, schema: _WriterSchema) -> tuple[pl.Series, _Refusals]:
    if schema.avro is None:
        texts = as_utf8(payloads)
        return texts, dict.fromkeys(texts.is_null().arg_true(), _NOT_UTF8)
    if len(payloads) < FEW_MESSAGES:
        texts = pl.Series(dtype=pl.String).clear(len(payloads))
    else:
        texts = decode_in_bulk(payloads, schema.avro.schema)
    rest = texts.is_null().arg_true()
    found: list[str | None] = []
    refusals: _Refusals = {}
    for row, payload in zip(rest, payloads.gather(rest), strict=True):
        try:
            found.append(schema.avro.only_record(payload))
        except BadRecord as error:
            found.append(None)
            refusals[row] = error.args
    return texts.scatter(rest, pl.Series(found, dtype=pl.String)), refusals
