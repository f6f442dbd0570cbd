"""One schema, and settings, that read all the samples."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from flow_defs.cli.drafting.field_types import TWO_READINGS, Guess, guess_field
from flow_defs.cli.drafting.outline import Outline, SampledColumn, outline_of
from flow_defs.cli.drafting.trial import Line, Trial, naming
from flow_defs.formats.columns import fold
from flow_defs.formats.delimited.scanner import HOLDS_RECORDS
from flow_defs.formats.reading import ReadOptions
from flow_defs.problems import UsageError, plural, some
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.runtime import Runtime
from flow_defs.storage.store import Store

_LONGEST_NAME = 60
Settings = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class DraftSchema:
    fields: Settings
    runtime: Settings
    notes: list[str]
    skipped: list[Line]


def draft_schema(store: Store, paths: Sequence[str], given: Settings) -> DraftSchema:
    """`given` are the runtime settings that the user made."""
    outlines = {}
    for path in paths:
        with naming(path), store.open(path) as stream:
            outlines[path] = outline_of(stream, path, Runtime.model_validate(given))
    columns = _all_columns(outlines)
    fields = _named_fields(columns, outlines)
    found = _shared_settings(outlines, given)
    if given.get("csv", {}).get("header_override"):
        given = given | {"csv": given["csv"] | {"header_override": list(fields)}}
    runtime = {name: found.get(name, {}) | given.get(name, {}) for name in found | given}
    notes = list(dict.fromkeys(note for outline in outlines.values() for note in outline.notes))[:5]

    as_text = Trial(store, paths, _as_text(fields, runtime, outlines))
    if not as_text.is_whole:
        notes.append(f"The types fit the first {plural(as_text.records, 'record')}.")
    unique = []
    own_types = {name: column.type for name, column in zip(fields, columns, strict=True)}
    for name, (guess, is_unique) in _guesses(as_text, own_types, runtime, outlines).items():
        fields[name] = guess.settings | fields[name] | ({"optional": True} if as_text.lacks(name) else {})
        notes += [f"{name} {guess.doubt}"] if guess.doubt else []
        unique += [name] if is_unique and guess.settings["type"] in ("int", "string") else []
    if as_text.extra_columns:
        notes.append(f"These columns turn up late in the sample, and are left out: {some(as_text.extra_columns)}.")
    footer = min(
        outline.end - as_text.totals_row(path) + 1 if as_text.totals_row(path) else 0
        for path, outline in outlines.items()
    )
    if footer > 0 and "skip_footer" not in given.get("csv", {}):
        runtime.setdefault("csv", {})["skip_footer"] = footer
    del as_text

    typed = Trial(store, paths, _options(fields, runtime))
    notes += _on_bad_records(typed, runtime)
    if typed.skipped:
        notes.append(f"These lines are skipped, as they do not look like records: {typed.places(typed.skipped)}.")
    hint = f" Unique in the sample: {some(unique, 3)}." if unique else ""
    notes.append(
        f"The target is a dataset, which only adds rows. To update rows, make it an entity with a `key`.{hint}"
    )
    return DraftSchema(fields, runtime, notes, typed.skipped)


def _guesses(
    trial: Trial, own_types: Mapping[str, str | None], runtime: Settings, outlines: Mapping[str, Outline]
) -> dict[str, tuple[Guess, bool]]:
    """For each field, also whether its values are unique."""
    null_values = Runtime.model_validate(runtime).content.null_values
    formats = {outline.format for outline in outlines.values()}

    def guess(name: str, *, beside_commas: bool = False) -> tuple[Guess, bool]:
        values, is_unique = trial.values_of(name, null_values)
        values = replace(values, semicolons=values.semicolons or beside_commas)
        found = guess_field(name, values, formats, own_types[name])
        if (mark := found.settings.get("decimal_mark")) and trial.has_file_against(name, mark):
            return TWO_READINGS, is_unique
        return found, is_unique

    guesses = {name: guess(name) for name in own_types}
    if any(found.settings.get("decimal_mark") == "," for found, _ in guesses.values()):
        # Then 1.250 has two readings in every column, as it has between semicolons.
        return {name: guess(name, beside_commas=True) for name in own_types}
    return guesses


def _all_columns(outlines: Mapping[str, Outline]) -> list[SampledColumn]:
    """In the order in which they turn up. Each has a type only if all the files that have it agree."""
    columns: dict[str, SampledColumn] = {}
    for outline in outlines.values():
        for column in outline.columns:
            known = columns.setdefault(fold(column.key), column)
            if known.type != column.type:
                columns[fold(column.key)] = known._replace(type=None)
    (first, model), *others = outlines.items()
    shared = _keys(model)
    for path, outline in others:
        shared &= _keys(outline)
        if not shared or ((outline.by_position or model.by_position) and _keys(outline) != _keys(model)):
            raise UsageError(f"{path} has other columns than {first}. Give --from a glob for one kind of file.")
    return list(columns.values())


def _keys(outline: Outline) -> set[str]:
    return {fold(column.key) for column in outline.columns}


def _named_fields(columns: Sequence[SampledColumn], outlines: Mapping[str, Outline]) -> Settings:
    """Names that need no quotes in SQL. A column that is written otherwise becomes an alias."""
    fields: Settings = {}
    by_position = any(outline.by_position for outline in outlines.values())
    in_every_file = set.intersection(*map(_keys, outlines.values()))
    # A made-up name must not match another column.
    keys = {fold(column.key) for column in columns}
    taken: set[str] = set()
    for position, column in enumerate(columns, 1):
        name = unicodedata.normalize("NFC", column.name.strip() or column.key)
        if not re.fullmatch(r"[^\W\d_]\w*", name) or len(name) > _LONGEST_NAME:
            name = re.sub(r"[\W_]+", "_", name.lower())[:_LONGEST_NAME].strip("_")
            name = f"column_{name or position}" if not name[:1].isalpha() else name
        while fold(name) in taken or (fold(name) != fold(column.key) and fold(name) in keys):
            name = f"{name}_{position}"
        taken.add(fold(name))
        fields[name] = {} if by_position or fold(name) == fold(column.key) else {"aliases": [column.key]}
        # Notes beside a table come and go.
        if not by_position and (fold(column.key) not in in_every_file or not column.name.strip()):
            fields[name]["optional"] = True
    return fields


def _shared_settings(outlines: Mapping[str, Outline], given: Settings) -> Settings:
    shared: Settings = {}
    keys = {(section, key): None for one in outlines.values() for section, keys in one.settings.items() for key in keys}
    for section, key in keys:
        values = {path: outline.settings.get(section, {}).get(key) for path, outline in outlines.items()}
        (first, value), *others = values.items()
        differing = next((path for path, other in others if other != value), None)
        if key == "skip_footer":
            value = min(count or 0 for count in values.values()) or None
        elif key == "null_values":
            value = next(filter(None, values.values()))
        elif differing and key in ("sheet", "delimiter"):
            # A run finds these for each file.
            value = None
        elif differing and key not in given.get(section, {}):
            raise UsageError(
                f"{first} and {differing} need different values of {section}.{key}, so one pipeline cannot read both. "
                "Give --from a glob for one kind of file."
            )
        if value is not None:
            shared.setdefault(section, {})[key] = value
    return shared


def _options(fields: Settings, runtime: Settings) -> ReadOptions:
    schema = {name: SchemaField.model_validate(settings) for name, settings in fields.items()}
    return ReadOptions(schema, Runtime.model_validate(runtime))


def _as_text(fields: Settings, runtime: Settings, outlines: Mapping[str, Outline]) -> ReadOptions:
    """Options under which every value can be read, to see what they are."""
    texts = {name: {"type": "string", **settings} for name, settings in fields.items()}
    if not any(outline.format in ("json", "jsonl") for outline in outlines.values()):
        return _options(texts, runtime)
    null_values = (*Runtime.model_validate(runtime).content.null_values, "NaN", "Infinity", "-Infinity")
    lenient = runtime | {"content": runtime.get("content", {}) | {"null_values": null_values}}
    return _options({name: settings | {"optional": True} for name, settings in texts.items()}, lenient)


def _on_bad_records(trial: Trial, runtime: Settings) -> list[str]:
    """Makes the draft run in spite of them, and gives the notes that say so."""
    bad = trial.bad_records()
    doubtful = [line for line in bad if line.text.startswith(HOLDS_RECORDS[1])]
    if doubtful and "multiline" not in runtime.get("csv", {}):
        raise UsageError(
            f"{trial.places(doubtful[:1])}: a quoted value holds lines that look like records. Add --set "
            "csv.multiline=true if it is one value, or --set csv.multiline=false if the quote is a stray one. "
            "Nothing was written."
        )
    if not bad or "mode" in runtime.get("errors", {}):
        return []
    if not trial.records:
        raise UsageError(f"{trial.places(bad[:1])}: {bad[0].text} No record of the sample can be read.")
    runtime.setdefault("errors", {})["mode"] = "forgiving"
    return [
        f"{plural(len(bad), 'record')} of the sample cannot be read ({trial.places(bad)}), so errors.mode is "
        f"forgiving. The first: {bad[0].text}"
    ]
