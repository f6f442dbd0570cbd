"""Error records, read again with the schema as it is now."""

import json
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import polars as pl

from flow_defs.formats.columns import describe_missing, distinct_names, fold, is_nameless
from flow_defs.formats.cutting import Damage
from flow_defs.formats.delimited.grammar import Dialect, grammar_of
from flow_defs.formats.delimited.reader import scan_row
from flow_defs.formats.header import REPEATED_HEADER
from flow_defs.formats.messages import UNDECODABLE
from flow_defs.formats.objects.parsing import ROW, Extraction, batch_of, extract_by_shapes, parse_objects
from flow_defs.formats.objects.routes import Route, read_record
from flow_defs.formats.objects.shapes import RecordShape, shape_of
from flow_defs.formats.objects.syntax import flaw_in, members
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.totals import TOTALS_ROW
from flow_defs.records.batch import PLACE_SCHEMA, BadRecord, TextBatch
from flow_defs.records.hidden_columns import LINE, SPLIT
from flow_defs.spec.runtime import Csv

# After a field's name, in a record from a topic: the member that stands for that field, whatever its path.
MESSAGE_KEY = " (message key)"
_ISO_TIMESTAMP = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[0-9]{2}:[0-9]{2}[0-9.:+Z-]*)?$"


def parse_stored(records: pl.DataFrame, reading: str, options: ReadOptions) -> TextBatch:
    """Parses error records, from the columns SPLIT, LINE and `record`: an object, or a damaged record's text."""
    if options.envelope:
        events = pl.Series(list(map(_unwrapped, records["record"].fill_null(""))), dtype=pl.String)
        return parse_objects(events, records.select(SPLIT, LINE), options)
    reader = _StoredReader(json.loads(reading), options)
    found = Extraction(options.fields)
    as_stored = records["record"].fill_null("")
    rest = extract_by_shapes(as_stored, reader.plain_shape, found)
    valid, texts = {}, []
    for row, record in rest.iter_rows():
        text = _unwrapped(record)
        try:
            stored = text if text is record else reader.object_from(text)
            valid[row] = reader.read(stored)
            text = stored
        except BadRecord as error:
            found.refused[row] = error.args
        texts.append(text)
    found.add_records(valid)
    as_objects = as_stored.scatter(rest[ROW], pl.Series(texts, dtype=pl.String))
    batch, _ = batch_of(found, as_objects, records.select(SPLIT, LINE), options)
    native = reader.with_iso_timestamps(batch)
    return replace(
        batch, native=native, semicolons=reader.semicolons, settled_nulls=reader.settled_nulls, reading=reading
    )


def still_not_records(records: pl.DataFrame, code: str, reading: str, options: ReadOptions) -> TextBatch:
    """Rejects totals rows or repeated headers again, since away from their file they would pass for records."""
    message = dict([TOTALS_ROW, REPEATED_HEADER])[code]
    damaged = records.select(SPLIT, LINE, code=pl.lit(code), message=pl.lit(message), record="record")
    nothing = pl.DataFrame(schema=dict.fromkeys(options.fields, pl.String))
    return TextBatch(nothing, PLACE_SCHEMA.to_frame(), records["record"].gather, damaged, reading=reading)


def _unwrapped(record: str) -> str:
    """The text inside a JSON string; anything else as it is."""
    if record.lstrip().startswith('"') and not flaw_in(record):
        return str(json.loads(record))
    return record


def _container_in(raw: str) -> str:
    """The object or list inside a JSON string, as a spreadsheet export writes them; anything else as it is."""
    if raw[0] != '"':
        return raw
    text: str = json.loads(raw).strip()
    return text if text.startswith(("{", "[")) and not flaw_in(text) else raw


def _as_set_now(dialect: Dialect, csv: Csv) -> Dialect:
    """A stored dialect with the quoting that was set since, which may fix a row.

    A default is no reason to undo what that run was told.
    """
    quote = dialect.quote if csv.quote == Csv().quote else csv.quote
    escape = csv.escape or dialect.escape
    return replace(
        dialect,
        quote=quote,
        escape="" if escape == quote else escape,
        escape_codes=dialect.escape_codes if csv.escape_codes is None else csv.escape_codes,
        pads=dialect.pads or csv.ragged == "pad",
    )


class _StoredReader:
    def __init__(self, reading: dict[str, Any], options: ReadOptions) -> None:
        self._options = options
        self._format = reading.get("format", "json")
        self._flat = self._format in ("csv", "xlsx", "fixed")
        self._columns: list[str] = reading.get("columns", [])
        self._dialect = (
            _as_set_now(Dialect(**reading["dialect"]), options.runtime.csv) if "dialect" in reading else None
        )
        self._has_trailing_separator: bool = reading.get("trailing", False)
        self.settled_nulls = tuple(reading.get("settled_nulls", ()))
        self._json_fields = {name for name, field in options.fields.items() if field.type == "json"}
        self._by_folded = {fold(name): name for name in options.fields}
        self.semicolons = bool(self._dialect and self._dialect.delimiter == ";")

    def plain_shape(self, sample: str) -> RecordShape | None:
        """If `read` would find nothing in such records but what their routes lead to."""
        shape = shape_of(sample, self._options.routes)
        if shape is None or self._json_fields.intersection(shape.groups):
            return None
        if any(key.endswith(MESSAGE_KEY) or fold(key) in self._by_folded or is_nameless(key) for key in shape.extra):
            return None
        return shape if self._format == "json" or not self._options.matcher.missing(shape.groups) else None

    def object_from(self, text: str) -> str:
        """A damaged record's text as an object, if it can now be read."""
        if text.startswith(UNDECODABLE):
            raise BadRecord("wrong_encoding", "the record is not text. Correct it, and remove the mark at its start.")
        dialect = self._dialect
        if dialect is None or (text.startswith("{") and not flaw_in(text)):
            return text
        if self._has_trailing_separator:
            text = text.rstrip("\r\n").rstrip(" ").removesuffix(dialect.delimiter)
        columns = self._columns_that_fit(text, dialect)
        values = self._values_of_row(text, dialect, columns)
        return json.dumps(dict(zip_longest(columns, values)), ensure_ascii=False, separators=(",", ":"))

    def _columns_that_fit(self, text: str, dialect: Dialect) -> list[str]:
        """The names of a delimited row's columns. Raises BadRecord if the row is still damaged."""
        columns = self._columns
        scanned = scan_row(text, 1, dialect, len(columns))
        csv = self._options.runtime.csv
        if isinstance(scanned, Damage) and (csv.header_override or not csv.header):
            # The row may have been rejected for a column that has since been named.
            columns = list(distinct_names(csv.header_override or list(self._options.fields)))
            scanned = scan_row(text, 1, dialect, len(columns))
        if isinstance(scanned, Damage):
            raise BadRecord(scanned.code, scanned.message)
        return columns

    def _values_of_row(self, text: str, dialect: Dialect, columns: list[str]) -> list[str | None]:
        grammar = grammar_of(dialect)
        row = text.encode().rstrip(b"\r\n") + b"\n"
        cells = [cell.decode() for cell in grammar.split(row)]
        if [fold(cell) for cell in cells] == [fold(name) for name in columns] and len(cells) > 1:
            raise BadRecord(*REPEATED_HEADER)
        values: list[str | None] = []
        for cell, is_quoted in zip(cells, grammar.quoted(row), strict=True):
            word = cell.strip() if dialect.trim else cell
            values.append(None if not is_quoted and word in self.settled_nulls else cell)
        return values

    def read(self, text: str) -> tuple[dict[str, str], list[str]]:
        read_record(text, Route())
        pairs = list(members(text.strip().removeprefix("\ufeff").strip()))
        tokens, extra = self._by_routes(pairs)
        for name in self._json_fields.intersection(tokens):
            tokens[name] = self._json_value(tokens[name])
        if self._format != "json" and (missing := self._options.matcher.missing(tokens)):
            raise BadRecord("missing_column", describe_missing(missing, extra))
        return tokens, extra

    def _by_routes(self, pairs: list[tuple[str, str]]) -> tuple[dict[str, str], list[str]]:
        """The raw JSON of each field, and the keys that no field takes."""
        if not self._flat:
            pairs = self._with_containers_opened(pairs)
        record = "{" + ",".join(f"{json.dumps(key)}:{raw}" for key, raw in pairs) + "}"
        tokens, extra = read_record(record, self._options.routes)
        if not extra:
            return tokens, extra
        self._take_message_keys(pairs, tokens, extra)
        # In nested data, a key with a field's own name may mean something else: an order's id is not customer.id.
        # So there it counts only in a record that is keyed by field names throughout.
        if self._format != "json" or self._is_keyed_by_field_names(pairs):
            self._take_field_names(pairs, tokens, extra)
        blank = ('""', "null")
        return tokens, [key for key, raw in pairs if key in extra and not (is_nameless(key) and raw in blank)]

    def _with_containers_opened(self, pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
        """The members, with a string that a path leads into replaced by the object or list that it holds."""
        routes = self._options.routes
        opened = []
        for key, raw in pairs:
            route = routes.child(key)
            opened.append((key, _container_in(raw) if route and route.children else raw))
        return opened

    def _take_message_keys(self, pairs: list[tuple[str, str]], tokens: dict[str, str], extra: list[str]) -> None:
        """Moves the members that are marked with MESSAGE_KEY from `extra` to their fields."""
        for key, raw in pairs:
            if key in extra and key.endswith(MESSAGE_KEY) and key.removesuffix(MESSAGE_KEY) in self._options.fields:
                tokens[key.removesuffix(MESSAGE_KEY)] = raw
                extra.remove(key)

    def _is_keyed_by_field_names(self, pairs: list[tuple[str, str]]) -> bool:
        keys = {key for key, _ in pairs if not key.startswith("_")}
        return set(self._options.matcher.needed) <= keys <= self._options.fields.keys()

    def _take_field_names(self, pairs: list[tuple[str, str]], tokens: dict[str, str], extra: list[str]) -> None:
        """Moves the members that have a field's own name from `extra` to that field, if it has no value yet."""
        for key, raw in pairs:
            if key not in extra:
                continue
            name = self._by_folded.get(fold(key))
            if name and name not in tokens:
                tokens[name] = raw
                extra.remove(key)

    def _json_value(self, raw: str) -> str:
        if self._format == "json" or raw[0] != '"':
            return _container_in(raw)
        # A table holds JSON as text. If it is not valid, it stays a record that cannot be read.
        text = str(json.loads(raw))
        if text.strip() in set(self._options.runtime.content.null_values) - set(self.settled_nulls):
            return "null"
        if flaw := flaw_in(text):
            raise BadRecord("invalid_json", f"a json field's value is not valid JSON: {flaw}.")
        return text.strip()

    def with_iso_timestamps(self, batch: TextBatch) -> dict[str, pl.Series]:
        """The batch's `native`, with ISO dates added: typed dates were stored so, whatever the field's `format`."""
        native = dict(batch.native)
        if self._format in ("csv", "json", "fixed"):
            return native
        for name, field in self._options.fields.items():
            if field.format and not any(date_format.startswith("%Y-%d") for date_format in field.format):
                iso = batch.values[name].str.contains(_ISO_TIMESTAMP).fill_null(False)
                native[name] = iso | native[name] if name in native else iso
        return native
