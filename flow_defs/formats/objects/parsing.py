"""JSON objects to a batch of text."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from flow_defs.formats.columns import describe_extra
from flow_defs.formats.cutting import damaged_frame
from flow_defs.formats.limits import MAX_COLUMNS, MAX_RECORD_BYTES
from flow_defs.formats.objects.routes import read_record
from flow_defs.formats.objects.shapes import RecordShape, shape_of
from flow_defs.formats.objects.syntax import NOT_FINITE, flaw_in, with_nan_quoted
from flow_defs.formats.options import ReadOptions
from flow_defs.records.batch import BadRecord, TextBatch
from flow_defs.records.hidden_columns import SPLIT

READING = json.dumps({"format": "json"})
ROW = "__row"
# Below this, learning a pattern costs more than it saves.
_FEW_RECORDS = 200
_MOST_SHAPES = 64
_MOST_MISSES = 4


@dataclass
class Extraction:
    """What was found in some records. Rows index those records."""

    fields: Collection[str]
    frames: list[pl.DataFrame] = field(default_factory=list)
    extra: list[tuple[tuple[str, ...], pl.Series]] = field(default_factory=list)
    refused: dict[int, tuple[str, str]] = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)

    def add(self, rows: pl.Series, tokens: Mapping[str, pl.Series]) -> None:
        absent = pl.Series(dtype=pl.String).clear(len(rows))
        columns = [tokens.get(name, absent).alias(name) for name in self.fields]
        self.frames.append(pl.DataFrame([rows.alias(ROW), *columns]))

    def add_records(self, records: Mapping[int, tuple[dict[str, str], list[str]]]) -> None:
        by_extra: dict[tuple[str, ...], list[int]] = {}
        for row, (tokens, extra) in records.items():
            self.seen.update(tokens)
            if extra:
                by_extra.setdefault(tuple(extra), []).append(row)
        self.extra += [(keys, pl.Series(rows, dtype=pl.UInt32)) for keys, rows in by_extra.items()]
        columns = {name: [tokens.get(name) for tokens, _ in records.values()] for name in self.fields}
        self.add(
            pl.Series(list(records), dtype=pl.UInt32),
            {name: pl.Series(column, dtype=pl.String) for name, column in columns.items()},
        )

    def tokens(self) -> pl.DataFrame:
        """Raw JSON for each field, or null where a record lacks it."""
        frames = [frame for frame in self.frames if frame.height] or self.frames[:1]
        return frames[0] if len(frames) == 1 else pl.concat(frames).sort(ROW)


def extract(texts: pl.Series, options: ReadOptions) -> Extraction:
    root = options.routes
    found = Extraction(options.fields)
    rest = extract_by_shapes(texts, partial(shape_of, root=root), found)
    records = {}
    for row, text in rest.iter_rows():
        try:
            records[row] = read_record(text, root)
        except BadRecord as error:
            found.refused[row] = error.args
    found.add_records(records)
    return found


def extract_by_shapes(texts: pl.Series, learn: Callable[[str], RecordShape | None], found: Extraction) -> pl.DataFrame:
    """Gives the ROW and `text` of the records that are left."""
    rest = texts.to_frame("text").with_row_index(ROW)
    if (rest["text"].str.len_bytes() > MAX_RECORD_BYTES).any():
        return rest
    misses = 0
    for attempt in range(_MOST_SHAPES):
        if rest.height < _FEW_RECORDS or misses == _MOST_MISSES:
            break
        before = rest.height
        if shape := learn(rest["text"][(attempt * 7919) % before]):
            try:
                fits, tokens = shape.read(rest["text"])
            except pl.exceptions.ComputeError:
                break  # Too large a pattern for the regex engine.
            taken = rest.select(ROW).filter(fits)
            found.add(taken[ROW], tokens)
            found.seen.update(tokens if taken.height else ())
            if shape.extra and taken.height:
                found.extra.append((shape.extra, taken[ROW]))
            rest = rest.filter(~fits)
        misses += before - rest.height < max(before // 100, _FEW_RECORDS // 10)
    return rest


def parse_objects(texts: pl.Series, places: pl.DataFrame, options: ReadOptions) -> TextBatch:
    if options.envelope:
        from flow_defs.formats.changes.parsing import parse_changes

        return parse_changes(texts, places, options)
    return batch_of(extract(texts, options), texts, places, options)[0]


def batch_of(
    found: Extraction, texts: pl.Series, places: pl.DataFrame, options: ReadOptions
) -> tuple[TextBatch, pl.Series]:
    """Also gives the rows that are in it, and not among its damaged records."""
    tokens = found.tokens()
    refused = (
        _misplaced_nans(tokens, options) | _unrelated(tokens, options) | _with_extra(found, options) | found.refused
    )
    extra_columns = _extra_by_split(found, places[SPLIT])
    rows = sorted(refused)
    damaged = damaged_frame(
        (split, line, *refused[row], text)
        for row, (split, line), text in zip(rows, places[rows].iter_rows(), texts.gather(rows), strict=True)
    )
    if rows:
        tokens = tokens.filter(~pl.col(ROW).is_in(rows))
        texts, places = texts.gather(tokens[ROW]), places[tokens[ROW]]
    fields = options.fields
    read = {name: text_of(tokens[name], settings.type == "json") for name, settings in fields.items()}
    batch = TextBatch(
        values=pl.DataFrame([text for text, _ in read.values()]),
        places=places,
        originals=lambda chosen: _as_json(texts.gather(chosen)),
        damaged=damaged,
        absent={name: tokens[name].is_null() for name in fields if fields[name].optional and tokens[name].has_nulls()},
        native={name: native for name, (_, native) in read.items() if native.any()},
        extra_columns=extra_columns,
        reading=READING,
    )
    return batch, tokens[ROW]


def _as_json(texts: pl.Series) -> pl.Series:
    texts = texts.str.strip_chars().str.strip_prefix("\ufeff")
    rows = texts.str.contains(NOT_FINITE).arg_true()
    return texts.scatter(rows, [with_nan_quoted(text) for text in texts.gather(rows)]) if len(rows) else texts


def _misplaced_nans(tokens: pl.DataFrame, options: ReadOptions) -> dict[int, tuple[str, str]]:
    """The rows with NaN outside a float: there it is a writer's word for no value, not to be stored as text or JSON."""
    refused: dict[int, tuple[str, str]] = {}
    words = [word for word in ("NaN", "Infinity", "-Infinity") if word not in options.runtime.content.null_values]
    for name, settings in options.fields.items():
        if settings.type == "json":
            suspects = tokens.filter(pl.col(name).str.contains(NOT_FINITE)).select(ROW, name)
            rows = [row for row, token in suspects.iter_rows() if flaw_in(token)]
        else:
            rows = [] if settings.type == "float" else tokens[ROW].filter(tokens[name].is_in(words)).to_list()
        advice = "" if settings.type == "json" else " If it means no value, list it in content.null_values."
        refused |= dict.fromkeys(
            rows, ("invalid_json", f"{name} holds NaN or Infinity, which only a float can.{advice}")
        )
    return refused


def _unrelated(tokens: pl.DataFrame, options: ReadOptions) -> dict[int, tuple[str, str]]:
    """The rows with none of the schema's keys. A key left out means null, but these are something else altogether."""
    if not options.matcher.needed or not all(tokens[name].has_nulls() for name in options.fields):
        return {}
    rows = tokens.filter(pl.all_horizontal(pl.exclude(ROW).is_null()))[ROW]
    return dict.fromkeys(rows, ("no_fields", "the record has none of the schema's fields. Check `path` and `aliases`."))


def _with_extra(found: Extraction, options: ReadOptions) -> dict[int, tuple[str, str]]:
    if not options.matcher.refuses_extra:
        return {}
    return {row: ("extra_column", describe_extra(keys)) for keys, rows in found.extra for row in rows}


def _extra_by_split(found: Extraction, splits: pl.Series) -> dict[int, tuple[str, ...]]:
    by_split: dict[int, set[str]] = {}
    for keys, rows in found.extra:
        affected = [splits[rows[0]]] if len(rows) == 1 else splits.gather(rows).unique()
        for split in affected:
            by_split.setdefault(split, set()).update(keys)
    return {split: tuple(sorted(keys)[:MAX_COLUMNS]) for split, keys in by_split.items()}


def text_of(tokens: pl.Series, as_json: bool) -> tuple[pl.Series, pl.Series]:
    """The values, and which of them had a type of their own."""
    nulls = tokens == "null"
    tokens = tokens.set(nulls, None) if nulls.any() else tokens
    if as_json:
        return tokens, tokens.is_not_null()
    quoted = tokens.str.starts_with('"')
    native = (~quoted).fill_null(False)
    if not quoted.any():
        return tokens, native
    text = tokens.str.strip_prefix('"').str.strip_suffix('"')
    escaped = (quoted & tokens.str.contains("\\", literal=True)).arg_true()
    if len(escaped):
        text = text.scatter(escaped, tokens.gather(escaped).str.json_decode(pl.String))
    return text, native
