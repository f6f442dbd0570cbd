"""What only a whole file can show: two conventions in one column, and whether its sums are those that it states.

Each chunk is tallied by itself and the tallies are added up, so it makes no difference where a file was cut.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import polars as pl
from pydantic import Field

from flow_defs.problems import plural
from flow_defs.records.batch import StatedSum, TextBatch
from flow_defs.records.hidden_columns import LINES_IN_A_MEMBER, SPLIT
from flow_defs.records.stored import Stored
from flow_defs.spec.column_types import decimal_digits, kind_of
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.runtime import Content
from flow_defs.transform.conversion.columns import Reading, read_columns
from flow_defs.transform.conversion.convert import Converted, columns_of

_CLASHES = {
    (".", ","): "a decimal point on line {} but a decimal comma on line {}. Set `decimal_mark` on the field",
    ("day", "month"): "a day-first date on line {} but a month-first date on line {}. Set `format` on the field",
}
# A dot that cannot be one that groups thousands.
_SURE_POINT = "point"
_MAY_GROUP = r"^[^0-9]*[1-9][0-9]{0,2}\.[0-9]{3}[^0-9]*$"


class Tally(Stored):
    """The conventions and sums of some records of one file."""

    # By field, the first line that shows each convention.
    conventions: dict[str, dict[str, int]] = Field(default_factory=dict)
    # Why the file cannot be used, if parsing has shown that.
    fault: str | None = None
    # By field: its sum, in units of its last place; and the records that have no readable number there.
    sums: dict[str, int] = Field(default_factory=dict)
    unreadable: dict[str, int] = Field(default_factory=dict)

    def add(self, other: "Tally") -> None:
        self.fault = self.fault or other.fault
        for field, lines in other.conventions.items():
            mine = self.conventions.setdefault(field, {})
            for shown, line in lines.items():
                mine[shown] = min(line, mine.get(shown, line))
        for totals, more in ((self.sums, other.sums), (self.unreadable, other.unreadable)):
            for field, number in more.items():
                totals[field] = totals.get(field, 0) + number

    def clash(self, fields: Mapping[str, SchemaField]) -> str | None:
        for field, lines in sorted(self.conventions.items()):
            for pair, words in _CLASHES.items():
                if pair[0] in lines and pair[1] in lines:
                    found = words.format(*(_as_shown(lines[shown]) for shown in pair))
                    return f"{field} is written in two ways: {found}, or have the file sent in one of them."
        if all("." not in lines or _SURE_POINT in lines for lines in self.conventions.values()):
            return None
        commas = [
            name for name, field in fields.items() if field.decimal_mark == "," or "," in self.conventions.get(name, ())
        ]
        for field, lines in sorted(self.conventions.items()):
            if commas and "." in lines and _SURE_POINT not in lines:
                return (
                    f"the dot in {field} on line {_as_shown(lines['.'])} may group thousands, since {commas[0]} "
                    f"has a decimal comma. Set `decimal_mark` on {field}."
                )
        return None

    def mismatch(self, sums: Sequence[StatedSum], field: SchemaField) -> str | None:
        """`sums` are all of one field and control line. There is one for each member of an archive."""
        stated, texts = sums[0], [total.text for total in sums]
        batch = TextBatch(
            pl.DataFrame({stated.field: texts}), pl.DataFrame({SPLIT: [0] * len(texts)}), lambda rows: rows
        )
        # A control line is written by a program, so 1.250 there is no more than it seems, whatever the separator.
        [reading] = _exact(batch, {stated.field: field}, Content())
        if reading.faults:
            return f"the sum of {stated.field} that {stated.where} states is not a number in that field's format."
        if sum(reading.values.to_physical().drop_nulls()) == self.sums.get(stated.field, 0):
            return None
        unread = self.unreadable.get(stated.field)
        cause = (
            f"It cannot be read in {plural(unread, 'record')}" if unread else "The file is incomplete or was altered"
        )
        return f"the sum of {stated.field} is not the one that {stated.where} states. {cause}; have it sent again."


def _as_shown(line: int) -> str:
    member, line = divmod(line, LINES_IN_A_MEMBER)
    return f"{line} of member {member + 1}" if member else str(line)


def added_up(tallies: Iterable[Mapping[int, Tally]]) -> dict[int, Tally]:
    """The total tally of each split, by its index. It uses the tallies up: each split's first becomes its total."""
    totals: dict[int, Tally] = {}
    for some in tallies:
        for split, tally in some.items():
            if split in totals:
                totals[split].add(tally)
            else:
                totals[split] = tally
    return totals


def faults_of(
    tallies: Mapping[int, Tally], stated: Mapping[int, Collection[StatedSum]], fields: Mapping[str, SchemaField]
) -> dict[int, str]:
    faults = {split: fault for split, tally in tallies.items() if (fault := tally.fault or tally.clash(fields))}
    for split, sums in stated.items():
        for field, where in dict.fromkeys((total.field, total.where) for total in sums):
            alike = [total for total in sums if (total.field, total.where) == (field, where)]
            if split not in faults and (mismatch := tallies.get(split, Tally()).mismatch(alike, fields[field])):
                faults[split] = mismatch
    return faults


def tally(
    batch: TextBatch, converted: Converted, summed: Mapping[str, SchemaField], content: Content
) -> dict[int, Tally]:
    tallies: dict[int, Tally] = defaultdict(Tally)
    for split, fault in batch.file_faults.items():
        tallies[split].fault = fault
    for (field, convention), shown in converted.conventions.items():
        firsts = {convention: _first_rows(batch, shown)}
        if convention == "." and shown.any():
            # Between semicolons such a dot is never read: it makes a bad record.
            firsts[_SURE_POINT] = (
                firsts["."] if batch.semicolons else _first_sure_points(batch, field, shown, firsts["."])
            )
        for name, rows in firsts.items():
            for split, line in batch.places[rows].iter_rows():
                tallies[split].conventions.setdefault(field, {})[name] = line
    readings = _exact(batch, summed, content) if summed else []
    for field, reading in zip(summed, readings, strict=True):
        units = batch.places.select(SPLIT, reading.values.to_physical().alias("units"))
        for split, total in units.group_by(SPLIT).sum().iter_rows():
            tallies[split].sums[field] = total
        unread = pl.concat([batch.damaged[SPLIT], *(batch.places[SPLIT].gather(bad["row"]) for bad in reading.faults)])
        for split, count in unread.value_counts().iter_rows():
            tallies[split].unreadable[field] = count
    return dict(tallies)


def _first_rows(batch: TextBatch, shown: pl.Series) -> list[int]:
    """The first row of each split at which `shown` is true."""
    if not shown.any():
        return []
    if batch.is_of_one_split:
        return [shown.arg_max() or 0]
    return batch.places.with_row_index().filter(shown).unique(SPLIT, keep="first")["index"].to_list()


def _first_sure_points(batch: TextBatch, field: str, dots: pl.Series, firsts: list[int]) -> list[int]:
    """The first row of each split whose dot cannot group thousands. It is nearly always the first with a dot."""
    text = batch.values[field]
    if not text[firsts].str.contains(_MAY_GROUP).any():
        return firsts
    return _first_rows(batch, dots & ~text.str.contains(_MAY_GROUP))


def _exact(batch: TextBatch, fields: Mapping[str, SchemaField], content: Content) -> list[Reading]:
    """The fields read with places to spare, so that a value counts even if its field refuses it."""
    columns, cleanup = columns_of(batch, fields, content)
    wide = [
        replace(column, value_format=replace(column.value_format, type=_wide(column.value_format.type)))
        for column in columns
    ]
    return read_columns(wide, cleanup)


def _wide(column_type: str) -> str:
    kind = kind_of(column_type)
    if kind == "float":
        places = 20
    elif kind == "decimal":
        places = decimal_digits(column_type)[1] + 6
    else:
        places = 6
    return f"decimal(38,{min(places, 38)})"
