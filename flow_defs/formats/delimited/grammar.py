"""What a field, a record and a blank row look like in one dialect."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from flow_defs.formats.limits import MAX_COLUMNS

_END = rb"(?:\r\n?+|\n)"
_FILLER = " \t\x1a"
_STAND_INS = "\x1f", '"'
_ESCAPE_CODES = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"0": b"\0"}
_HAS_ESCAPE_CODE = re.compile(rb"(?:[^\\]++|\\[^ntr0])*+\\[ntr0]")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    escape: str
    # Without it, spaces between separators are values, and their row is not blank.
    trim: bool
    # The settings of these names. `pads` is csv.ragged.
    escape_codes: bool | None = None
    quoted_nulls: bool = True
    pads: bool = False
    # Then "" is how a record without a value is written, and not a blank row.
    has_one_column: bool = False

    @property
    def plain(self) -> tuple[str, str]:
        """The delimiter and quote in which records are handed to Polars, which needs single bytes."""
        is_plain = len(self.delimiter) == 1 and (self.delimiter + self.quote + self.escape).isascii()
        return (self.delimiter, self.quote) if is_plain and (self.quote or not self.escape) else _STAND_INS

    @property
    def blank_characters(self) -> bytes:
        return (_FILLER + (self.delimiter if self.delimiter.isascii() else "")).encode()


def _literal(text: str) -> bytes:
    return re.escape(text.encode())


def _other_than(*marks: str) -> bytes:
    """One byte at which none of the marks starts."""
    encoded = [mark.encode() for mark in marks if mark]
    plain = b"[^%s]" % re.escape(bytes(mark[0] for mark in encoded))
    if all(len(mark) == 1 for mark in encoded):
        return plain
    return rb"(?:%s|(?!%s)[\s\S])" % (plain, b"|".join(map(re.escape, encoded)))


class Grammar:
    """The patterns of one dialect. Every repeat is possessive, so no input makes a pattern backtrack.

    A field is quoted if its first character, spaces aside, is a quote. Anywhere else a quote is text (5" nail).
    """

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._delimiter, self._quote, self._escape = map(_literal, (dialect.delimiter, dialect.quote, dialect.escape))
        spaces = "".join(space for space in " \t" if space not in dialect.delimiter)
        self._pad = b"[%s]*+" % _literal(spaces) if spaces else b""
        escaped = rb"|%s(?:\r\n|[\s\S])" % self._escape if dialect.escape else b""
        self._bare = b"(?:%s++%s)*+" % (_other_than(dialect.delimiter, dialect.escape, *"\r\n"), escaped)
        if dialect.quote:
            self._inside = b"(?:%s++|%s%s)*+" % (_other_than(dialect.quote, dialect.escape), self._quote * 2, escaped)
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
        """The escapes outside quotes and inside them. Before an ordinary character, an escape is text (C:\\temp)."""
        dialect = self.dialect
        special = [*dialect.delimiter, dialect.quote, dialect.escape, "\r", "\n"]
        if dialect.escape_codes:
            special += ["n", "t", "r", "0"]
        outside = b"%s(%s)" % (self._escape, b"|".join(map(_literal, filter(None, special))))
        return re.compile(outside), re.compile(b"%s|(%s)%s" % (outside, self._quote, self._quote))

    def _unescaped(self, found: re.Match[bytes]) -> bytes:
        character = found[1] or found[2]
        return _ESCAPE_CODES.get(character, character) if self.dialect.escape_codes else character

    def has_undecided_code(self, record: bytes) -> bool:
        """Whether a record holds a code such as \\n, which some writers mean as a line break and others as text."""
        return (
            self.dialect.escape == "\\" and self.dialect.escape_codes is None and bool(_HAS_ESCAPE_CODE.match(record))
        )

    def split(self, record: bytes) -> list[bytes]:
        """The values of a record that one of the record patterns has matched."""
        fields = self._fields.findall(record)
        if self.dialect.escape:
            outside, inside = self._escapes
            return [(inside if quoted else outside).sub(self._unescaped, quoted or bare) for quoted, bare in fields]
        quote = self.dialect.quote.encode()
        return [quoted.replace(quote * 2, quote) if quoted else bare for quoted, bare in fields]

    def cells(self, line: bytes) -> list[str]:
        """The values of any one line with its end. Where its quotes are damaged, they are taken for text."""
        if self.header.fullmatch(line):
            return [value.decode() for value in self.split(line)]
        return line.rstrip(b"\r\n").decode().split(self.dialect.delimiter, MAX_COLUMNS)

    def quoted(self, record: bytes) -> list[bool]:
        """For each value, whether it is in quotes."""
        return [field[1] is not None for field in self._fields.finditer(record)]

    def join(self, values: list[bytes], quoted: list[bool] | None = None) -> bytes:
        """A record that any parser reads alike. Values are put in quotes, unless `quoted` says that they had none."""
        delimiter, quote = (mark.encode() for mark in self.dialect.plain)
        if quote:
            values = [value.replace(quote, quote * 2) for value in values]
        if quoted is None:
            return quote + (quote + delimiter + quote).join(values) + quote + b"\n"
        needs_quotes = re.compile(b"[%s]" % re.escape(delimiter + quote + b"\r\n")).search
        pairs = zip(values, quoted, strict=True)
        return delimiter.join(quote + v + quote if had or needs_quotes(v) else v for v, had in pairs) + b"\n"

    def serialize(self, cells: Sequence[str]) -> str:
        """A row as the file would have it."""
        dialect = self.dialect
        special = re.compile(f"[{re.escape(dialect.delimiter + dialect.quote)}\r\n]")

        def written(cell: str) -> str:
            cell = cell.replace(dialect.escape, dialect.escape * 2) if dialect.escape else cell
            if dialect.quote and special.search(cell):
                return dialect.quote + cell.replace(dialect.quote, dialect.quote * 2) + dialect.quote
            return special.sub(lambda found: dialect.escape + found[0], cell)

        return dialect.delimiter.join(map(written, cells))

    @cached_property
    def _blank(self) -> bytes:
        filler = b"[%s]" % _literal(_FILLER)
        empty = [self._delimiter, filler] if self.dialect.trim else [self._delimiter]
        if self.dialect.quote and self.dialect.quoted_nulls and not self.dialect.has_one_column:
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
        text = _other_than(self.dialect.quote, self.dialect.escape, *refused)
        return b"%s*+(?:%s%s*+)*+%s" % (text, self._quote * 2, text, self._quote)

    @cached_property
    def plain_quoted_field(self) -> re.Pattern[bytes]:
        """A quoted field on one line. The pattern starts with a literal, which makes the search for it fast."""
        edge = _other_than(self.dialect.delimiter, *"\r\n")
        return re.compile(b"%s(?<!%s%s)%s(?!%s)" % (self._quote, edge, self._quote, self._plain_quoted("\r\n"), edge))

    def _plain_fields(self, least: int, most: int, refused: str) -> bytes:
        dialect = self.dialect
        field = b"%s*+" % _other_than(dialect.delimiter, dialect.quote, dialect.escape, *"\r\n")
        if dialect.quote:
            field = b"(?:%s%s|%s)" % (self._quote, self._plain_quoted(refused), field)
        return b"(?!%s)%s(?:%s%s){%d,%d}+" % (self._blank, field, self._delimiter, field, least - 1, most - 1)

    def plain_lines(self, width: int) -> re.Pattern[bytes]:
        """Consecutive records of one line each, written as RFC 4180 says."""
        return re.compile(rb"(?:%s\r?\n)++" % self._plain_fields(1 if self.dialect.pads else width, width, "\r\n"))

    def plain_record(self, width: int) -> re.Pattern[bytes]:
        """One record written as RFC 4180 says, which may hold line breaks."""
        return re.compile(b"(%s)%s" % (self._plain_fields(width, width, ""), _END))


@lru_cache(maxsize=64)
def grammar_of(dialect: Dialect) -> Grammar:
    return Grammar(dialect)
