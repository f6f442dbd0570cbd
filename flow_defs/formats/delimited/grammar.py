"""What a field, a record and a blank row look like in one dialect."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from flow_defs.formats.limits import MAX_COLUMNS

_END = rb"(?:\r\n?+|\n)"
# DOS tools end a file with Ctrl-Z.
_FILLER = " \t\x1a"


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    escape: str
    # Without it, spaces between separators are values, and their row is not blank.
    trim: bool

    @property
    def is_ascii(self) -> bool:
        marks = self.delimiter + self.quote + self.escape
        return marks.isascii()

    @property
    def plain(self) -> tuple[str, str]:
        """The delimiter and quote in which records are handed to Polars, which needs single bytes."""
        return (self.delimiter, self.quote) if self.is_ascii and not self.escape_only else (",", '"')

    @property
    def escape_only(self) -> bool:
        return bool(self.escape) and not self.quote

    @property
    def blank_characters(self) -> bytes:
        return (_FILLER + (self.delimiter if self.delimiter.isascii() else "")).encode()


def _literal(text: str) -> bytes:
    return re.escape(text.encode())


def _other_than(characters: str) -> bytes:
    if characters.isascii():
        return b"[^%s]" % _literal(characters)
    return rb"(?:(?!%s)[\s\S])" % b"|".join(map(_literal, characters))


class Grammar:
    """Every repeat is possessive, so no input makes a pattern backtrack.

    A field is quoted if its first character, spaces aside, is a quote. Anywhere else a quote is text (5" nail).
    """

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._delimiter, self._quote, self._escape = map(_literal, (dialect.delimiter, dialect.quote, dialect.escape))
        self._pad = b"[%s]*+" % _literal(" \t".replace(dialect.delimiter, ""))
        escaped = rb"|%s(?:\r\n|[\s\S])" % self._escape if dialect.escape else b""
        self._bare = b"(?:%s++%s)*+" % (_other_than(f"{dialect.delimiter}{dialect.escape}\r\n"), escaped)
        if dialect.quote:
            self._inside = b"(?:%s++|%s%s)*+" % (_other_than(dialect.quote + dialect.escape), self._quote * 2, escaped)
            self._bare = b"(?!%s%s)%s" % (self._pad, self._quote, self._bare)
        else:
            self._inside = b"(?!)"

    def _field(self, group: bytes) -> bytes:
        opening, closing = self._pad + self._quote, self._quote + self._pad
        return b"(?>%s(%s%s)%s|(%s%s))" % (opening, group, self._inside, closing, group, self._bare)

    def record(self, most_fields: int | None) -> re.Pattern[bytes]:
        field = self._field(b"?:")
        repeat = b"*+" if most_fields is None else b"{0,%d}+" % (most_fields - 1)
        return re.compile(b"%s(?:%s%s)%s%s" % (field, self._delimiter, field, repeat, _END))

    @cached_property
    def header(self) -> re.Pattern[bytes]:
        return self.record(MAX_COLUMNS)

    @cached_property
    def any_record(self) -> re.Pattern[bytes]:
        return self.record(None)

    @cached_property
    def _fields(self) -> re.Pattern[bytes]:
        return re.compile(b"%s(?:%s|%s)" % (self._field(b""), self._delimiter, _END))

    @cached_property
    def _escapes(self) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
        """Outside quotes and inside them. Before an ordinary character, an escape is text (C:\\temp)."""
        special = b"|".join(filter(None, (self._delimiter, self._quote, self._escape, rb"[\r\n]")))
        outside = b"%s(%s)" % (self._escape, special)
        return re.compile(outside), re.compile(b"%s|(%s)%s" % (outside, self._quote, self._quote))

    def split(self, record: bytes) -> list[bytes]:
        """The values of a record that one of the record patterns has matched."""
        fields = self._fields.findall(record)
        if self.dialect.escape:
            outside, inside = self._escapes
            return [inside.sub(rb"\1\2", quoted) if quoted else outside.sub(rb"\1", bare) for quoted, bare in fields]
        quote = self.dialect.quote.encode()
        return [quoted.replace(quote * 2, quote) if quoted else bare for quoted, bare in fields]

    def join(self, values: list[bytes]) -> bytes:
        """A record that any parser reads alike."""
        delimiter, quote = (mark.encode() for mark in self.dialect.plain)
        if quote:
            values = [value.replace(quote, quote * 2) for value in values]
        return quote + (quote + delimiter + quote).join(values) + quote + b"\n"

    @cached_property
    def _blank(self) -> bytes:
        filler = b"[%s]" % _literal(_FILLER)
        empty = [self._delimiter, filler] if self.dialect.trim else [self._delimiter]
        if self.dialect.quote:
            spaces = self._pad if self.dialect.trim else b""
            empty.append(b"%s%s%s(?!%s)" % (self._quote, spaces, self._quote, self._quote))
        return b"(?:(?:%s)*+%s|%s++%s)" % (b"|".join(empty), _END, filler, _END)

    @cached_property
    def blank_lines(self) -> re.Pattern[bytes]:
        return re.compile(b"%s++" % self._blank)

    @cached_property
    def maybe_blank(self) -> re.Pattern[bytes]:
        """A quick search that misses no blank line after the first."""
        return re.compile(rb"\n[\r%s]*+\n" % _literal(_FILLER + self.dialect.delimiter + self.dialect.quote))

    def _plain_quoted(self, refused: str) -> bytes:
        text = _other_than(self.dialect.quote + self.dialect.escape + refused)
        return b"%s*+(?:%s%s*+)*+%s" % (text, self._quote * 2, text, self._quote)

    @cached_property
    def plain_quoted_field(self) -> re.Pattern[bytes]:
        """Starts with a literal, which makes the search for it fast."""
        edge = _other_than(self.dialect.delimiter + "\r\n")
        return re.compile(b"%s(?<!%s%s)%s(?!%s)" % (self._quote, edge, self._quote, self._plain_quoted("\r\n"), edge))

    def _plain_fields(self, width: int, refused: str) -> bytes:
        dialect = self.dialect
        field = b"%s*+" % _other_than(f"{dialect.delimiter}{dialect.quote}{dialect.escape}\r\n")
        if dialect.quote:
            field = b"(?:%s%s|%s)" % (self._quote, self._plain_quoted(refused), field)
        return b"(?!%s)%s(?:%s%s){%d}+" % (self._blank, field, self._delimiter, field, width - 1)

    def plain_lines(self, width: int) -> re.Pattern[bytes]:
        """Consecutive records of one line each, written as RFC 4180 says."""
        return re.compile(rb"(?:%s\r?\n)++" % self._plain_fields(width, "\r\n"))

    def plain_record(self, width: int) -> re.Pattern[bytes]:
        """One such record, which may hold line breaks."""
        return re.compile(b"(%s)%s" % (self._plain_fields(width, ""), _END))


@lru_cache(maxsize=64)
def grammar_of(dialect: Dialect) -> Grammar:
    return Grammar(dialect)
