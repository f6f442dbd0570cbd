"""Error records, read again with the schema as it is now."""

import json
from dataclasses import replace
from typing import Any

import polars as pl

from flow_defs.formats.columns import describe_missing, fold, is_nameless
from flow_defs.formats.cutting import Damage
from flow_defs.formats.delimited.grammar import Dialect, grammar_of
from flow_defs.formats.delimited.reader import scan_row
from flow_defs.formats.header import REPEATED_HEADER
from flow_defs.formats.messages import UNDECODABLE
from flow_defs.formats.objects.parsing import Extraction, batch_of
from flow_defs.formats.objects.routes import BadRecord, Route, read_record
from flow_defs.formats.objects.syntax import flaw_in, members
from flow_defs.formats.options import ReadOptions
from flow_defs.records.batch import LINE, PART, TextBatch

_ISO_MOMENT = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[0-9]{2}:[0-9]{2}[0-9.:+Z-]*)?$"


def parse_stored(records: pl.DataFrame, reading: str, options: ReadOptions) -> TextBatch:
    """From the columns PART, LINE and `record`: an object, or a string with a damaged record's text."""
    reader = _StoredReader(json.loads(reading), options)
    found = Extraction(options.fields)
    sound, texts = {}, []
    for row, record in enumerate(records["record"].fill_null("").to_list()):
        text = _unwrapped(record)
        try:
            stored = text if text is record else reader.object_from(text)
            sound[row] = reader.read(stored)
            text = stored
        except BadRecord as error:
            found.refused[row] = error.args
        texts.append(text)
    found.add_records(sound)
    batch = batch_of(found, pl.Series(texts, dtype=pl.String), records.select(PART, LINE), options)
    return replace(batch, native=reader.with_iso_moments(batch), semicolons=reader.semicolons, reading=reading)


def _unwrapped(record: str) -> str:
    """The text inside a JSON string; anything else as it is."""
    if record.lstrip().startswith('"') and not flaw_in(record):
        return str(json.loads(record))
    return record


def _container_in(raw: str) -> str:
    """A spreadsheet export writes nested values as strings."""
    if raw[0] == '"' and (text := json.loads(raw).strip()).startswith(("{", "[")) and not flaw_in(text):
        return str(text)
    return raw


class _StoredReader:
    def __init__(self, reading: dict[str, Any], options: ReadOptions) -> None:
        self._options = options
        self._format = reading.get("format", "json")
        self._flat = self._format in ("csv", "xlsx")
        self._columns: list[str] = reading.get("columns", [])
        self._dialect = Dialect(**reading["dialect"]) if "dialect" in reading else None
        self._json_fields = {name for name, field in options.fields.items() if field.type == "json"}
        self._by_folded = {fold(name): name for name in options.fields}
        self.semicolons = bool(self._dialect and self._dialect.delimiter == ";")

    def object_from(self, text: str) -> str:
        """A damaged record's text as an object, if it can now be read."""
        if text.startswith(UNDECODABLE):
            raise BadRecord("wrong_encoding", "the record is not text. Correct it, and remove the mark at its start.")
        if self._dialect is None or (text.startswith("{") and not flaw_in(text)):
            return text
        piece = scan_row(text, 1, self._dialect, len(self._columns))
        if isinstance(piece, Damage):
            raise BadRecord(piece.code, piece.message)
        cells = [cell.decode() for cell in grammar_of(self._dialect).split(text.encode().rstrip(b"\r\n") + b"\n")]
        if [fold(cell) for cell in cells] == [fold(name) for name in self._columns] and len(cells) > 1:
            raise BadRecord(*REPEATED_HEADER)
        return json.dumps(dict(zip(self._columns, cells, strict=True)), ensure_ascii=False, separators=(",", ":"))

    def read(self, text: str) -> tuple[dict[str, str], list[str]]:
        read_record(text, Route())
        pairs = list(members(text.strip().removeprefix("\ufeff").strip()))
        extra: list[str]
        if self._is_current(pairs):
            tokens, extra = {key: raw for key, raw in pairs if key in self._options.fields}, []
        else:
            tokens, extra = self._by_routes(pairs)
        for name in self._json_fields.intersection(tokens):
            tokens[name] = self._json_value(tokens[name])
        if self._format != "json" and (missing := self._options.matcher.missing(tokens)):
            raise BadRecord("missing_column", describe_missing(missing, extra))
        return tokens, extra

    def _is_current(self, pairs: list[tuple[str, str]]) -> bool:
        """Whether the keys are the fields' own names, as `errors.record: current` stores them."""
        fields, routes = self._options.fields, self._options.routes
        keys = {key for key, _ in pairs}
        if len(keys) < len(pairs) or not keys.issuperset(self._options.matcher.needed):
            return False
        if any(raw[0] == "{" and (route := routes.child(key)) and route.children for key, raw in pairs):
            return False
        # Steps and metadata add fields of their own to a current record.
        stores_current = self._options.runtime.errors.record == "current"
        return all(key in fields or key.startswith("_") or (stores_current and not routes.child(key)) for key in keys)

    def _by_routes(self, pairs: list[tuple[str, str]]) -> tuple[dict[str, str], list[str]]:
        routes = self._options.routes
        pairs = [
            (key, _container_in(raw) if not self._flat and (route := routes.child(key)) and route.children else raw)
            for key, raw in pairs
        ]
        tokens, extra = read_record("{" + ",".join(f"{json.dumps(key)}:{raw}" for key, raw in pairs) + "}", routes)
        # In nested data, a key with a field's own name may mean something else: an order's id is not customer.id.
        if self._format != "json" or self._options.runtime.errors.record == "current":
            for key, raw in pairs:
                if key in extra and (name := self._by_folded.get(fold(key))) and name not in tokens:
                    tokens[name] = raw
                    extra.remove(key)
        blank = ('""', "null")
        return tokens, [key for key, raw in pairs if key in extra and not (is_nameless(key) and raw in blank)]

    def _json_value(self, raw: str) -> str:
        if self._format == "json" or raw[0] != '"':
            return _container_in(raw)
        # A table holds JSON as text. If it is not valid, it stays a record that cannot be read.
        text = str(json.loads(raw))
        if text.strip() in self._options.runtime.content.null_values:
            return "null"
        if flaw := flaw_in(text):
            raise BadRecord("invalid_json", f"a json field's value is not valid JSON: {flaw}.")
        return text.strip()

    def with_iso_moments(self, batch: TextBatch) -> dict[str, pl.Series]:
        """Date cells and converted values were stored the ISO way, whatever the field's `format`."""
        native = dict(batch.native)
        if self._format in ("csv", "json") and self._options.runtime.errors.record != "current":
            return native
        for name, field in self._options.fields.items():
            if field.format and not field.format.startswith("%Y-%d"):
                iso = batch.values[name].str.contains(_ISO_MOMENT).fill_null(False)
                native[name] = iso | native[name] if name in native else iso
        return native
