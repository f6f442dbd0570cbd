"""A schema and settings that read the sample, tried on it by the readers that a run uses."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import polars as pl

from flow_defs.cli.drafting.field_types import Values, guess_field
from flow_defs.cli.drafting.outline import Outline, outline_of
from flow_defs.formats.columns import fold
from flow_defs.formats.limits import MEGABYTE
from flow_defs.formats.reading import ReadOptions, parse_chunks, read_chunks
from flow_defs.records.batch import LINE, TextBatch
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.problems import plural, some
from flow_defs.spec.runtime import Runtime
from flow_defs.storage.store import Store
from flow_defs.transform.conversion.columns import Tidying

_SAMPLE_BYTES = 64 * MEGABYTE
_LONGEST_NAME = 60
Settings = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class DraftSchema:
    fields: Settings
    runtime: Settings
    notes: list[str]


def draft_schema(store: Store, path: str, given: Settings) -> DraftSchema:
    """`given` are the runtime settings that the user made."""
    with store.open(path) as stream:
        outline = outline_of(stream, path, Runtime.model_validate(given))
    fields = _named_fields(outline)
    if outline.by_position and outline.settings.get("csv", {}).get("header", True):
        outline.set("csv", header_override=list(fields))
    runtime = {name: outline.settings.get(name, {}) | given.get(name, {}) for name in outline.settings | given}
    as_text = {
        name: SchemaField(type="string", optional=outline.format in ("json", "jsonl"), **settings)
        for name, settings in fields.items()
    }
    options = ReadOptions(as_text, Runtime.model_validate(runtime))
    batches, whole = _sample(store, path, options)
    notes = outline.notes
    if not whole:
        notes.append(f"The types fit the first {plural(sum(batch.places.height for batch in batches), 'record')}.")
    unique = []
    for name, settings in fields.items():
        values, is_unique = _values_of(name, batches, options)
        guess = guess_field(name, values, outline.format)
        optional = {"optional": True} if any(name in batch.absent for batch in batches) else {}
        fields[name] = guess.settings | settings | optional
        notes += [f"{name} {guess.doubt}"] if guess.doubt else []
        unique += [name] if is_unique and guess.settings["type"] in ("int", "string") else []
    if extra := sorted({key for batch in batches for keys in batch.extra_columns.values() for key in keys}):
        notes.append(f"These columns turn up late in the sample, and are left out: {some(extra)}.")
    if (bad := _bad_lines(batches)) and "mode" not in given.get("errors", {}):
        runtime.setdefault("errors", {})["mode"] = "forgiving"
        notes.append(
            f"{plural(len(bad), 'record')} of the sample cannot be read (line {some(bad)}), so errors.mode is "
            "forgiving. If they are a footer, set csv.skip_footer instead."
        )
    hint = f" Unique in the sample: {some(unique, 3)}." if unique else ""
    notes.append(
        f"The target is a dataset, which only adds rows. To update rows, make it an entity with a `key`.{hint}"
    )
    return DraftSchema(fields, runtime, notes)


def _named_fields(outline: Outline) -> Settings:
    """Names that need no quotes in SQL. A column that is spelt otherwise becomes an alias."""
    fields: Settings = {}
    # A made-up name must not match another column.
    columns = {fold(name) for name in outline.names}
    taken: set[str] = set()
    for position, column in enumerate(outline.names, 1):
        name = unicodedata.normalize("NFC", column.strip())
        if not re.fullmatch(r"[^\W\d_]\w*", name) or len(name) > _LONGEST_NAME:
            name = re.sub(r"[\W_]+", "_", name.lower())[:_LONGEST_NAME].strip("_")
            name = f"column_{name or position}" if not name[:1].isalpha() else name
        while fold(name) in taken or (fold(name) != fold(column) and fold(name) in columns):
            name = f"{name}_{position}"
        taken.add(fold(name))
        fields[name] = {} if outline.by_position or fold(name) == fold(column) else {"aliases": [column.strip()]}
    return fields


def _sample(store: Store, path: str, options: ReadOptions) -> tuple[list[TextBatch], bool]:
    """The first batches, and whether they are the whole file."""
    batches: list[TextBatch] = []
    size = 0
    with store.open(path) as stream:
        for chunk in read_chunks(stream, path, 0, options):
            if size >= _SAMPLE_BYTES:
                return batches, False
            batches.append(parse_chunks([chunk], options))
            size += chunk.size
    return batches, True


def _values_of(name: str, batches: list[TextBatch], options: ReadOptions) -> tuple[Values, bool]:
    """And whether every record has a value of its own."""
    frames = [pl.DataFrame(schema={"text": pl.String, "native": pl.Boolean})]
    frames += [
        batch.values[name].to_frame("text").with_columns(native=batch.native.get(name, False)) for batch in batches
    ]
    tidying = Tidying(trim=True, null_values=("", *options.runtime.content.null_values))
    column = pl.concat(frames).with_columns(tidying.tidy(pl.col("text")))
    distinct = column.drop_nulls().unique(maintain_order=True)
    semicolons = any(batch.semicolons for batch in batches)
    return Values(distinct["text"], distinct["native"], semicolons), distinct.height == column.height > 1


def _bad_lines(batches: list[TextBatch]) -> list[int]:
    lines = [(batch.damaged[LINE], batch.places[LINE].gather(batch.unreadable["row"])) for batch in batches]
    return sorted({line for pair in lines for series in pair for line in series})
