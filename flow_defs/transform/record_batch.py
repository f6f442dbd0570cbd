"""A chunk of records on its way through the steps, with an account of those that leave it."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import polars as pl

from flow_defs.records.batch import fields_of, has_column
from flow_defs.records.hidden_columns import ABSENT, BAD, DERIVED, IDENTITY, INDEX, ORIGINAL, READING
from flow_defs.records.rejects import REJECT_SCHEMA, Resume
from flow_defs.spec.runtime import ERRORS_COLUMN, Errors
from flow_defs.transform.tally import Tally


@dataclass
class RecordBatch:
    # The fields, and hidden columns whose names start with two underscores.
    rows: pl.DataFrame
    errors: Errors
    # The fields that hold JSON, which Arrow carries as plain text, with their DuckDB types.
    json_types: dict[str, str]
    # The step that is next, and a digest of the steps before any given one.
    step: int
    digest_before: Callable[[int], str]
    originals: Callable[[pl.Series], pl.Series] | None = None
    reading: str = "{}"
    tombstones: bool = False
    # Change events that each empty their table.
    truncates: bool = False
    # Whether a record may have several rows.
    repeats: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    rejects: list[pl.DataFrame] = field(default_factory=list)
    # What its records showed as they were read, by split.
    tallies: dict[int, Tally] = field(default_factory=dict)

    @property
    def fields(self) -> list[str]:
        return fields_of(self.rows)

    @property
    def flags_faults(self) -> bool:
        """Whether a record with a bad field goes on."""
        return self.errors.mode == "inline" and not self.tombstones

    def records_in(self, rows: pl.DataFrame) -> int:
        return rows.select(IDENTITY).n_unique() if self.repeats and rows.height else rows.height

    def keep(self, rows: pl.DataFrame) -> None:
        """Keeps these rows, and counts the records that are left out as filtered."""
        self.counts["filtered"] += self.records_in(self.rows) - self.records_in(rows)
        self.rows = rows

    def handle(self, faults: pl.DataFrame, stage: str) -> None:
        """Flags or rejects the records with these faults (FAULT_SCHEMA), whose fields are already null."""
        if faults.is_empty():
            return
        if self.flags_faults:
            self.rows = self.flag(self.rows, faults, stage)
        else:
            self.reject(faults, stage)

    def reject(self, faults: pl.DataFrame, stage: str) -> None:
        """Rejects the records with these faults. `faults.row` indexes `rows`."""
        if faults.is_empty():
            return
        causes = _one_for_each_row(faults)
        bad = self.rows[causes["row"]]
        found = pl.concat([bad.select(IDENTITY), causes.drop("row"), self.describe(bad)], how="horizontal")
        if self.repeats:
            found = found.unique(IDENTITY, keep="first", maintain_order=True)
            self.rows = self.rows.join(found, on=IDENTITY, how="anti", maintain_order="left")
        else:
            self.rows = self.rows.filter(~mask(causes["row"], self.rows.height))
        self.note(found.with_columns(stage=pl.lit(stage), kept=False))

    def flag(self, rows: pl.DataFrame, faults: pl.DataFrame, stage: str) -> pl.DataFrame:
        """Lists the faults in `_errors`, and marks their fields."""
        entries = (
            faults.select("row", entry=pl.struct("field", "code", "message").struct.json_encode())
            .group_by("row")
            .agg(pl.col("entry").str.join(","))
            .sort("row")
        )
        added = pl.repeat(None, rows.height, dtype=pl.String, eager=True).scatter(entries["row"], entries["entry"])
        earlier = pl.col(ERRORS_COLUMN).str.strip_prefix("[").str.strip_suffix("]")
        listed = "[" + pl.concat_str(earlier, added, separator=",", ignore_nulls=True) + "]"
        updates = [pl.when(added.is_null()).then(pl.col(ERRORS_COLUMN)).otherwise(listed).alias(ERRORS_COLUMN)]
        for (name,), of_field in faults.group_by("field"):
            here = pl.lit(mask(of_field["row"], rows.height))
            updates += [(here | marked(rows, prefix, [name])).alias(prefix + name) for prefix in (BAD, ABSENT)]
        causes = pl.concat([rows[faults["row"]].select(IDENTITY), faults.drop("row")], how="horizontal")
        self.note(causes.with_columns(stage=pl.lit(stage), kept=True))
        return rows.with_columns(updates)

    def note(self, rejects: pl.DataFrame) -> None:
        self.rejects.append(pl.concat([REJECT_SCHEMA.to_frame(), rejects], how="diagonal_relaxed"))

    def as_read(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The columns ORIGINAL and READING for some of the rows; null for rows that a step made."""
        if ORIGINAL in rows.columns:
            return rows.select(ORIGINAL, READING)
        if self.originals is None or rows.is_empty():
            return pl.DataFrame(schema={ORIGINAL: pl.String, READING: pl.String}).clear(rows.height)
        return self.originals(rows[INDEX]).to_frame(ORIGINAL).with_columns(pl.lit(self.reading).alias(READING))

    def describe(self, rows: pl.DataFrame) -> pl.DataFrame:
        """RECORD_SCHEMA for some of the rows."""
        as_read = self.as_read(rows).rename({ORIGINAL: "original", READING: "reading"})
        nothing = pl.lit(None, dtype=pl.String)
        # Before the first step, the record as it stands is the text that would not convert.
        if self.step < 0 or (self.errors.record == "original" and not (rows[DERIVED] > 0).any()):
            return as_read.select(record="original", original=nothing, reading="reading", resume=nothing)
        types = {name: self.type_of(name) for name in self.fields if name != ERRORS_COLUMN}
        absent = [name for name in types if rows.select(marked(rows, ABSENT, [name]).any()).item()]
        resume = Resume(step=self.step, steps_before=self.digest_before(self.step), types=types, absent=absent)
        current = rows.select(pl.struct(_as_text(name, rows.schema[name]) for name in types).struct.json_encode())
        # One row of several cannot stand for its record.
        is_current = pl.col("original").is_null() | pl.lit(self.errors.record == "current" and not self.repeats)
        return as_read.select(
            record=pl.when(is_current).then(current.to_series()).otherwise("original"),
            original=pl.when(is_current).then("original"),
            reading="reading",
            resume=pl.when(is_current).then(pl.lit(resume.model_dump_json())),
        )

    def type_of(self, name: str) -> str:
        kind = self.rows.schema[name]
        if name in self.json_types or kind.is_nested():
            return "json"
        if isinstance(kind, pl.Decimal):
            return f"decimal({kind.precision},{kind.scale})"
        if kind.is_integer():
            return "int"
        if kind.is_float():
            return "float"
        plain: dict[object, str] = {pl.Boolean: "bool", pl.Date: "date", pl.Datetime: "timestamp"}
        return plain.get(kind.base_type(), "string")


def mask(rows: pl.Series, height: int) -> pl.Series:
    return pl.repeat(False, height, eager=True).scatter(rows, True)


def marked(rows: pl.DataFrame, prefix: str, names: Iterable[str]) -> pl.Expr:
    """True where any of the fields has that mark."""
    columns = [pl.col(prefix + name).fill_null(False) for name in names if has_column(rows, prefix + name)]
    return pl.any_horizontal(columns) if columns else pl.lit(False)


def _one_for_each_row(faults: pl.DataFrame) -> pl.DataFrame:
    faults = faults.sort("row", maintain_order=True)
    if faults["row"].n_unique() == faults.height:
        return faults
    first = pl.col("field").first()
    others = (pl.col("field") + ": " + pl.col("message")).filter(pl.col("field") != first).unique(maintain_order=True)
    return (
        faults.group_by("row", maintain_order=True)
        .agg(pl.col("field", "code", "message").first(), others=others.str.join(" "))
        .with_columns(
            message=pl.when(others="").then("message").otherwise(pl.format("{} Also {}", "message", "others"))
        )
        .drop("others")
    )


def _as_text(name: str, kind: pl.DataType) -> pl.Expr:
    if kind.is_nested():
        wrapped = pl.struct(pl.col(name).alias("v")).struct.json_encode()
        return wrapped.str.strip_prefix('{"v":').str.strip_suffix("}").alias(name)
    if kind == pl.Binary:
        return pl.col(name).bin.encode("hex")
    return pl.col(name).dt.to_string("iso") if kind == pl.Duration else pl.col(name).cast(pl.String)
