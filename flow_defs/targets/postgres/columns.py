"""A column of a PostgreSQL table: which of the product's types it takes, and which values it would change or refuse."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from flow_defs.spec.column_types import MAX_PRECISION, decimal_digits, kind_of
from flow_defs.storage.sql import literal, quote
from flow_defs.targets.table import holds

# json keeps a document's text as it came; jsonb would rewrite it.
_OWN_TYPES = {
    "string": "text",
    "int": "bigint",
    "float": "double precision",
    "bool": "boolean",
    "date": "date",
    "timestamp": "timestamp with time zone",
    "json": "json",
}
_FLOW_TYPES = {postgres: flow for flow, postgres in _OWN_TYPES.items()} | {"character varying": "string"}
_INTEGER_BITS = {"smallint": 16, "integer": 32, "bigint": 64}
_TEXTS = ("text", "character varying", "character", "bpchar")
# For each family of PostgreSQL's types, the kinds that go into it. Any other takes its values as strings.
_KINDS = {
    **dict.fromkeys(_INTEGER_BITS, ("int", "decimal")),
    **dict.fromkeys(("real", "double precision"), ("float",)),
    **dict.fromkeys(("timestamp with time zone", "timestamp without time zone"), ("timestamp",)),
    **dict.fromkeys(("json", "jsonb"), ("json",)),
    **dict.fromkeys(_TEXTS, ("string", "json")),
    "numeric": ("decimal", "int"),
    "boolean": ("bool",),
    "date": ("date",),
}
_MODIFIERS = re.compile(r"\((\d+)(?:,(-?\d+))?\)")
_ANY_NUMERIC = f"decimal({MAX_PRECISION},12)"


def postgres_type(column_type: str) -> str:
    return column_type.replace("decimal", "numeric") if kind_of(column_type) == "decimal" else _OWN_TYPES[column_type]


class RowTest(NamedTuple):
    """A reason to refuse a row. The message has no value in it."""

    is_refused: str
    field: str | None
    code: str
    message: str


@dataclass(frozen=True)
class StoredColumn:
    name: str
    # As SQL. For a domain, the type beneath it.
    type: str
    domains: list[int]
    is_enum: bool
    is_required: bool
    # Expressions: the DEFAULT, an identity's next value included, and that of a generated column.
    default: str | None
    generated: str | None
    is_always_identity: bool
    collation: str | None

    @property
    def _family(self) -> str:
        return _MODIFIERS.sub("", self.type)

    @property
    def _modifiers(self) -> list[int]:
        found = _MODIFIERS.search(self.type)
        return [int(number) for number in found.groups() if number] if found else []

    @property
    def counts_up(self) -> bool:
        return "nextval(" in (self.default or "")

    @property
    def is_read_only(self) -> bool:
        return self.is_always_identity or self.generated is not None

    @property
    def own_type(self) -> str | None:
        """The product's type for which it would make just such a column."""
        if self._family == "numeric" and self._modifiers:
            precision, scale = self._modifiers
            return f"decimal({precision},{scale})" if 0 <= scale <= precision <= MAX_PRECISION else None
        return _FLOW_TYPES.get(self.type)

    @property
    def nearest_type(self) -> str:
        kind = _KINDS.get(self._family, ("string",))[0]
        return self.own_type or (_ANY_NUMERIC if kind == "decimal" else kind)

    def takes(self, column_type: str) -> bool:
        return kind_of(column_type) in _KINDS.get(self._family, ("string",))

    def of(self, alias: str) -> str:
        """A stored value. A domain over an enum cannot be compared without the cast."""
        value = f"{alias}.{quote(self.name)}"
        return f"{value}::{self.type}" if self.domains else value

    def stored_form(self, value: str) -> str:
        """A cast cuts and rounds without a word, so the value must have passed `misfits`."""
        return f"({value})::{self.type}" + (f" COLLATE {self.collation}" if self.collation else "")

    def read_as(self, column_type: str, alias: str) -> str:
        # A real is read by its shortest text, as it was written, and a number is never rounded to fit.
        is_cast = self.own_type != column_type and column_type in ("string", "timestamp")
        return f"{self.of(alias)}::{postgres_type(column_type)}" if is_cast else self.of(alias)

    def is_unreadable(self, column_type: str, alias: str) -> str | None:
        """A test for a stored number that the declared type would round, or cannot hold. None if there can be none."""
        if kind_of(column_type) not in ("int", "decimal") or holds(column_type, self.own_type or "string"):
            return None
        if column_type == "int" and self._family in _INTEGER_BITS:
            return None
        precision, scale = (18, 0) if column_type == "int" else decimal_digits(column_type)
        limit = 2**63 if column_type == "int" else 10 ** (precision - scale)
        return _exceeds(self.of(alias), scale, limit)

    def misfits(self, column_type: str, value: str, *, is_key: bool = False) -> list[RowTest]:
        """Tests of a value of the declared type, in an order in which each guards the casts of the next."""
        if self.own_type == column_type:
            return []
        return [
            RowTest(test, self.name, code, f"The column {self.name} is {self.type}, {why}.")
            for test, code, why in self._misfits(value, is_key=is_key)
        ]

    def _misfits(self, value: str, *, is_key: bool) -> list[tuple[str, str, str]]:
        family, cast = self._family, f"{value}::{self.type}"
        out_of_range, rounded = ("out_of_range", "and this is outside its range"), ("inexact", "which would round this")
        if family in _INTEGER_BITS:
            limit = 2 ** (_INTEGER_BITS[family] - 1)
            return [(f"{value} NOT BETWEEN {-limit} AND {limit - 1}", *out_of_range), (f"{value} <> {cast}", *rounded)]
        if family == "numeric":
            if not self._modifiers:
                return []
            precision, scale = self._modifiers
            return [
                (f"abs({value}::numeric) >= 1e{precision - scale}", *out_of_range),
                (f"{value} <> round({value}::numeric, {scale})", *rounded),
            ]
        if family == "real":
            is_beyond = f"abs({value}) > 3.4028235e38 OR abs({value}) < 1e-45"
            return [
                (f"({is_beyond}) AND abs({value}) NOT IN (0, 'Infinity', 'NaN')", *out_of_range),
                (f"{value} NOT IN ({cast}::float8, {cast}::text::float8)", *rounded),
            ]
        if family.startswith("timestamp"):
            return [(f"{value} <> {cast}::timestamptz", *rounded)] if self._modifiers else []
        return self._text_misfits(value, is_key=is_key)

    def _text_misfits(self, value: str, *, is_key: bool) -> list[tuple[str, str, str]]:
        family, cast = self._family, f"{value}::{self.type}"
        invalid = "invalid_value", "and this is none of its values"
        if family in _TEXTS:
            tests = [(f"length({value}) > {most}", "too_long", "and this is longer") for most in self._modifiers]
            if family in ("character", "bpchar"):
                tests.append((f"{value} LIKE '% '", "inexact", "which would lose the spaces at the end of this"))
            return tests
        if family == "jsonb":
            has_lost_strings = f"{_quotes_in(f'{value}::text')} <> {_quotes_in(f'{cast}::text')}"
            return [(has_lost_strings, "inexact", "which would drop a key that this repeats")]
        if self.is_enum:
            labels = f"SELECT enumlabel::text FROM pg_enum WHERE enumtypid = {literal(self.type)}::regtype"
            return [(f"{value} NOT IN ({labels})", *invalid)]
        respelled = f"{value} <> {cast}::text", "inexact", "which would spell this in another way"
        if family == "uuid":
            is_malformed = f"translate({value}, '123456789abcdefABCDEF', '{'0' * 21}') NOT IN {_UUID_SHAPES}"
            # Keys are compared as text, so each must have one spelling.
            as_key = respelled[0], "inexact", "and as a key this must be in lower case, with hyphens"
            return [(is_malformed, *invalid), *([as_key] if is_key else [])]
        return [respelled]


_UUID_SHAPES = f"('00000000-0000-0000-0000-000000000000', '{'0' * 32}')"


def _exceeds(value: str, scale: int, limit: int) -> str:
    return f"(abs({value}::numeric) >= {limit} OR {value} <> round({value}::numeric, {scale}))"


def _quotes_in(json_text: str) -> str:
    """Twice the number of its strings and keys."""
    unescaped = rf"""replace(replace({json_text}, E'\\\\', ''), E'\\"', '')"""
    return f"""octet_length({unescaped}) - octet_length(replace({unescaped}, '"', ''))"""
