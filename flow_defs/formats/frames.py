"""Schema Registry's frame: a zero byte and a schema's number, or a one and its GUID, in front of the payload."""

import base64
import re
import uuid

import polars as pl

from flow_defs.storage.schema_registry import SchemaId

UNKNOWN_SCHEMA = "unknown_schema"
_NUMBER_FRAME, _GUID_FRAME = 5, 17
_STORED = re.compile(r"framed message(?: of schema \S+)?: value=([\w+/=]*|-)(?: key=([\w+/=]*))?", re.ASCII)


def frames_of(messages: pl.Series) -> pl.Series:
    """Null where a message has none. No schema has the number 0, which is how a key that is a binary long begins."""
    message = pl.first()
    has_number = message.bin.starts_with(b"\0") & (message.bin.size() >= _NUMBER_FRAME)
    has_number &= ~message.bin.starts_with(bytes(_NUMBER_FRAME))
    has_guid = message.bin.starts_with(b"\1") & (message.bin.size() >= _GUID_FRAME)
    frame = pl.when(has_number).then(message.bin.head(_NUMBER_FRAME)).when(has_guid).then(message.bin.head(_GUID_FRAME))
    return messages.to_frame().select(frame).to_series()


def schema_id_in(frame: bytes) -> SchemaId:
    return int.from_bytes(frame[1:], signed=True) if len(frame) == _NUMBER_FRAME else str(uuid.UUID(bytes=frame[1:]))


def looks_framed(messages: pl.Series) -> pl.Series:
    """With no registry to ask."""
    may_be_framed = messages.bin.starts_with(b"\0") | messages.bin.starts_with(b"\1")
    return frames_of(messages).is_not_null() if may_be_framed.any() else may_be_framed


def stored_message(value: bytes | None, schema_id: SchemaId | None, key: bytes | None) -> str:
    """An error record's text for a message that could not be decoded."""
    schema = "" if schema_id is None else f" of schema {schema_id}"
    text = f"framed message{schema}: value={'-' if value is None else base64.b64encode(value).decode()}"
    return text if key is None else f"{text} key={base64.b64encode(key).decode()}"


def has_stored_messages(records: pl.Series) -> bool:
    return records.str.starts_with('"framed message').any()


def restored_message(text: str) -> tuple[bytes | None, bytes | None] | None:
    """The value and the key. None if the text is not from `stored_message`."""
    found = _STORED.fullmatch(text)
    if not found:
        return None
    try:
        value, key = (None if part in (None, "-") else base64.b64decode(part, validate=True) for part in found.groups())
    except ValueError:
        return None
    return value, key
