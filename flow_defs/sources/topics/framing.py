"""Finds Schema Registry's frames in fetched messages, also where no registry is set to decode them."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from flow_defs.formats.frames import looks_framed
from flow_defs.formats.options import ReadOptions
from flow_defs.problems import FlowError
from flow_defs.records.hidden_columns import LINE, SPLIT
from flow_defs.records.split import Split

# By column, the header in which newer clients may put the frame.
_FRAME_HEADERS = {"value": "__value_schema_id", "key": "__key_schema_id"}
_FRAMED_FORMATS = (None, "json", "jsonl", "avro")


def takes_frames(options: ReadOptions) -> bool:
    """Whether a registry, if there is one, decodes this pipeline's messages."""
    return options.runtime.serialization.format in _FRAMED_FORMATS and options.runtime.content.encoding == "utf-8"


def with_frames_from_headers(messages: pl.DataFrame, headers: Sequence[Any]) -> pl.DataFrame:
    """In front of its payload, such a frame is read and stored like any other."""
    if not any(headers):
        return messages
    by_name = [dict(pairs or ()) for pairs in headers]
    for column, header in _FRAME_HEADERS.items():
        frames = [found.get(header) for found in by_name]
        if column in messages.columns and any(frames):
            payloads = zip(frames, messages[column].to_list(), strict=True)
            framed = [frame + payload if frame and payload is not None else payload for frame, payload in payloads]
            messages = messages.with_columns(pl.Series(column, framed, pl.Binary))
    return messages


def refuse_frames(messages: pl.DataFrame, options: ReadOptions, splits: Sequence[Split]) -> None:
    """For messages that no registry decodes."""
    runtime = options.runtime
    is_text = runtime.serialization.format in (*_FRAMED_FORMATS, "csv")
    # A plugin's bytes, UTF-16 and UTF-32 may begin with a zero.
    if not is_text or b"\0" in "{".encode(runtime.content.encoding):
        return
    for column in _FRAME_HEADERS:
        if column in messages.columns and len(rows := looks_framed(messages[column]).arg_true()):
            split, offset = messages.select(SPLIT, LINE).row(rows[0])
            raise _unread(f"{splits[split].place(offset)}: the message's {column}", options)


def refuse_frames_in_headers(message: Any, options: ReadOptions) -> None:
    """Headers are slow to fetch, so this is asked of only the first message of each fetch."""
    if _FRAME_HEADERS["value"] in dict(message.headers() or ()):
        raise _unread(f"{message.topic()} partition {message.partition()}: a message", options)


def _unread(subject: str, options: ReadOptions) -> FlowError:
    advice = "Set `schema_registry: {url: ...}` on the Kafka system"
    if not takes_frames(options):
        advice += ", and leave serialization.format and content.encoding unset"
    return FlowError(f"{subject} is in Schema Registry's frame. {advice}.")
