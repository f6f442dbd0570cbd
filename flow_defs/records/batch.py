"""Records on their way from a format to the transform."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import polars as pl

from flow_defs.problems import FlowError
from flow_defs.records.hidden_columns import LINE, SPLIT

PLACE_SCHEMA = pl.Schema({SPLIT: pl.Int32, LINE: pl.Int64})
DAMAGED_SCHEMA = pl.Schema([*PLACE_SCHEMA.items(), *((name, pl.String()) for name in ("code", "message", "record"))])
# `row` indexes the batch. A message never quotes a value, because messages reach logs.
FAULT_SCHEMA = pl.Schema({"row": pl.UInt32, "field": pl.String, "code": pl.String, "message": pl.String})
NO_FAULTS = FAULT_SCHEMA.to_frame()


def faults_where(bad: pl.Series, field: str | None, code: str, message: str | pl.Series) -> pl.DataFrame:
    """FAULT_SCHEMA. A series of messages has one for each true row."""
    rows = bad.arg_true()
    return rows.to_frame("row").with_columns(
        field=pl.lit(field, dtype=pl.String), code=pl.lit(code), message=pl.lit(message, dtype=pl.String)
    )


def has_column(rows: pl.DataFrame, name: str) -> bool:
    """`rows.columns` makes a list of them all, which is too slow to do for each of thousands."""
    return rows.get_column(name, default=None) is not None


def fields_of(rows: pl.DataFrame) -> list[str]:
    """Without the columns that stages add for themselves, whose names start with two underscores."""
    return [name for name in rows.columns if not name.startswith("__")]


def members_as_text(objects: pl.Series, names: Iterable[str]) -> pl.DataFrame:
    """From JSON objects whose values are all text or null."""
    return objects.str.json_decode(pl.Struct(dict.fromkeys(names, pl.String))).struct.unnest()


class FileFault(FlowError):
    """A file cannot be read at all. The message names the cause and the setting that fixes it, but not the file."""


class BadRecord(Exception):
    """One record cannot be split into fields. The message says why, and quotes no value."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)


class StatedSum(NamedTuple):
    """What a control line says that a field adds up to."""

    field: str
    text: str
    # Such as "the trailer (complete.trailer)".
    where: str


@dataclass(frozen=True)
class TextBatch:
    """Records as text, in the order in which they were read."""

    # A String column for each schema field that the source has, under the field's name, untrimmed. Where a
    # format has values of just the field's type, and the field has no setting about text, the column may have those.
    values: pl.DataFrame
    # PLACE_SCHEMA, one row for each record.
    places: pl.DataFrame
    # Row indexes to those records as read: JSON objects under the source's own names, extra columns included.
    originals: Callable[[pl.Series], pl.Series]
    # Records that could not be split into fields. `record` is their raw text as a JSON string.
    # A further column `reading` takes the place of the batch's.
    damaged: pl.DataFrame = field(default_factory=DAMAGED_SCHEMA.to_frame)
    # For optional fields that only some records lack: true where a record does.
    absent: dict[str, pl.Series] = field(default_factory=dict)
    # True where a value had a type of its own (a JSON number, a date cell) and so is written the ISO way,
    # whatever the field's `format` or `decimal_mark`.
    native: dict[str, pl.Series] = field(default_factory=dict)
    # FAULT_SCHEMA: values that the format knows to be unusable, such as a spreadsheet's #REF!.
    unreadable: pl.DataFrame = field(default_factory=FAULT_SCHEMA.to_frame)
    # In a file separated by semicolons, `1.250` has two readings.
    semicolons: bool = False
    # The null values that the format has applied itself. Where one is left, it was in quotes and is text.
    settled_nulls: tuple[str, ...] = ()
    # Splits that turn out to be unusable as a whole, with the reason.
    file_faults: dict[int, str] = field(default_factory=dict)
    # Columns that the schema lacks, for each split.
    extra_columns: dict[int, tuple[str, ...]] = field(default_factory=dict)
    # What the format needs, as JSON, to read `originals` and `damaged` again. It is kept with error records.
    reading: str = "{}"
    # Of change events, one row for each: its OPERATION and LOG_POSITION, and the marks of what is UNAVAILABLE.
    changes: pl.DataFrame | None = None

    @cached_property
    def is_of_one_split(self) -> bool:
        return not self.places.height or self.places[SPLIT][0] == self.places[SPLIT][-1]

    def only(self, is_wanted: pl.Expr) -> "TextBatch":
        """The records for which a test of SPLIT and LINE is true."""
        rows = self.places.select(is_wanted).to_series().arg_true()
        return replace(self.taking(rows), damaged=self.damaged.filter(is_wanted))

    def taking(self, rows: pl.Series) -> "TextBatch":
        """These rows, and all the damaged records."""
        renumbered = rows.to_frame("row").with_row_index("new")
        unreadable = self.unreadable.join(renumbered, on="row", maintain_order="left")
        return replace(
            self,
            values=self.values[rows],
            places=self.places[rows],
            originals=lambda wanted: self.originals(rows.gather(wanted)),
            changes=None if self.changes is None else self.changes[rows],
            absent={name: marks.gather(rows) for name, marks in self.absent.items()},
            native={name: marks.gather(rows) for name, marks in self.native.items()},
            unreadable=unreadable.with_columns(row="new").drop("new"),
        )


class FileChunk(Protocol):
    """Whole records of one split, cut but not yet parsed. Cutting is sequential; parsing need not be."""

    @property
    def split(self) -> int: ...

    @property
    def size(self) -> int:
        """Bytes of input."""

    @property
    def records(self) -> int:
        """Valid and damaged records, without blank rows."""

    @property
    def layout(self) -> Hashable:
        """Chunks with equal layouts can be parsed together, so that small files cost little."""
