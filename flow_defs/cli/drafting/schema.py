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
from flow_defs.formats.options import ReadOptions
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


def draft_schema(
    store: Store, paths: Sequence[str], given: Settings, table_types: Mapping[str, str] | None = None
) -> DraftSchema:
    """The schema for the samples at `paths`. `given` are the runtime settings that the user made.

    `table_types` are those of the table that is to be loaded, if it exists already, by their names in lower case.
    """
    outlines = {}
    for path in paths:
        with naming(path), store.open(path) as stream:
            outlines[path] = outline_of(stream, path, Runtime.model_validate(given))
    columns = _all_columns(outlines)
    fields = _named_fields(columns, outlines)
    runtime = _runtime_settings(outlines, given, list(fields))
    notes = list(dict.fromkeys(note for outline in outlines.values() for note in outline.notes))[:5]

    as_text = Trial(store, paths, _as_text(fields, runtime, outlines))
    own_types = {name: column.type for name, column in zip(fields, columns, strict=True)}
    guesses = _guesses(as_text, own_types, runtime, outlines)
    for name, (guess, is_unique) in guesses.items():
        if table_types and name.casefold() in table_types:
            guesses[name] = guess.with_type(table_types[name.casefold()]), is_unique
    for name, (guess, _) in guesses.items():
        fields[name] = guess.settings | fields[name]
        if as_text.lacks(name):
            fields[name]["optional"] = True
    notes += _notes_on_types(as_text, guesses)
    footer = _lines_from_totals_row(as_text, outlines)
    if footer > 0 and "skip_footer" not in given.get("csv", {}):
        runtime.setdefault("csv", {})["skip_footer"] = footer
    del as_text

    typed = Trial(store, paths, _options(fields, runtime))
    notes += _on_bad_records(typed, runtime)
    if typed.skipped:
        notes.append(f"These lines are skipped, as they do not look like records: {typed.places(typed.skipped)}.")
    if table_types is None:
        notes.append(_note_on_target(guesses))
    return DraftSchema(fields, runtime, notes, typed.skipped)


def _runtime_settings(outlines: Mapping[str, Outline], given: Settings, field_names: list[str]) -> Settings:
    """The settings that the samples need, under those that the user made."""
    found = _shared_settings(outlines, given)
    if given.get("csv", {}).get("header_override"):
        given = given | {"csv": given["csv"] | {"header_override": field_names}}
    return {section: found.get(section, {}) | given.get(section, {}) for section in found | given}


def _notes_on_types(trial: Trial, guesses: Mapping[str, tuple[Guess, bool]]) -> list[str]:
    notes = []
    if not trial.is_whole:
        notes.append(f"The types fit the first {plural(trial.records, 'record')}.")
    for name, (guess, _) in guesses.items():
        if guess.doubt:
            notes.append(f"{name} {guess.doubt}")
    if trial.extra_columns:
        notes.append(f"These columns turn up late in the sample, and are left out: {some(trial.extra_columns)}.")
    return notes


def _lines_from_totals_row(trial: Trial, outlines: Mapping[str, Outline]) -> int:
    """The fewest lines from a file's totals row to its end; not above 0 if a file has no such row."""
    counts = []
    for path, outline in outlines.items():
        line = trial.totals_row(path)
        counts.append(outline.end - line + 1 if line else 0)
    return min(counts)


def _note_on_target(guesses: Mapping[str, tuple[Guess, bool]]) -> str:
    note = "The target is a dataset, which only adds rows. To update rows, make it an entity with a `key`."
    unique = []
    for name, (guess, is_unique) in guesses.items():
        if is_unique and guess.settings["type"] in ("int", "string"):
            unique.append(name)
    return f"{note} Unique in the sample: {some(unique, 3)}." if unique else note


def _guesses(
    trial: Trial, own_types: Mapping[str, str | None], runtime: Settings, outlines: Mapping[str, Outline]
) -> dict[str, tuple[Guess, bool]]:
    """The guess for each field, and whether its values are unique."""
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
    """The columns of all files, as they turn up. Each has a type only if all the files that have it agree."""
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
    """A field for each column, with a name that needs no quotes in SQL. A column's other name becomes an alias."""
    fields: Settings = {}
    by_position = any(outline.by_position for outline in outlines.values())
    in_every_file = set.intersection(*map(_keys, outlines.values()))
    # A made-up name must not match another column.
    keys = {fold(column.key) for column in columns}
    taken: set[str] = set()
    for position, column in enumerate(columns, 1):
        key = fold(column.key)
        name = _plain_name(column, position)
        while fold(name) in taken or (fold(name) != key and fold(name) in keys):
            name = f"{name}_{position}"
        taken.add(fold(name))
        fields[name] = {}
        if by_position:
            continue
        if fold(name) != key:
            fields[name]["aliases"] = [column.key]
        # Notes beside a table come and go.
        if key not in in_every_file or not column.name.strip():
            fields[name]["optional"] = True
    return fields


def _plain_name(column: SampledColumn, position: int) -> str:
    name = unicodedata.normalize("NFC", column.name.strip() or column.key)
    if re.fullmatch(r"[^\W\d_]\w*", name) and len(name) <= _LONGEST_NAME:
        return name
    name = re.sub(r"[\W_]+", "_", name.lower())[:_LONGEST_NAME].strip("_")
    return name if name[:1].isalpha() else f"column_{name or position}"


def _shared_settings(outlines: Mapping[str, Outline], given: Settings) -> Settings:
    """The settings that suit all the files."""
    settings: list[tuple[str, str]] = []
    for outline in outlines.values():
        settings += [(section, key) for section, keys in outline.settings.items() for key in keys]
    shared: Settings = {}
    for section, key in dict.fromkeys(settings):
        by_path = {path: outline.settings.get(section, {}).get(key) for path, outline in outlines.items()}
        value = _shared_value(section, key, by_path, given)
        if value is not None:
            shared.setdefault(section, {})[key] = value
    return shared


def _shared_value(section: str, key: str, by_path: dict[str, Any], given: Settings) -> Any:
    """One setting's value for all the files; None to leave it unset."""
    if key == "skip_footer":
        return min(count or 0 for count in by_path.values()) or None
    if key == "null_values":
        return next(filter(None, by_path.values()))
    (first, value), *others = by_path.items()
    differing = next((path for path, other in others if other != value), None)
    if not differing:
        return value
    if key in ("sheet", "delimiter"):
        # A run finds these for each file.
        return None
    if key not in given.get(section, {}):
        raise UsageError(
            f"{first} and {differing} need different values of {section}.{key}, so one pipeline cannot read both. "
            "Give --from a glob for one kind of file."
        )
    return value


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
    """Makes the draft run in spite of bad records, and gives the notes that say so."""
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
