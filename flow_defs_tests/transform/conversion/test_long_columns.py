"""Long columns take another quick path, which must not change a value or a fault."""

from unittest import mock

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from flow_defs.transform.conversion import columns
from flow_defs.transform.conversion.columns import Cleanup, Column, read_columns
from flow_defs.transform.conversion.outcome import ValueFormat

SHAPES = ["{}-{}-{}", "{}-{}-{}T{}:{}:{}Z", "{}-{}-{} {}:{}:{}", "{}-{}-{} {}:{}:{}+00", "{}-{}-{}T{}:{}:{}+00:00"]
YEAR = st.sampled_from(["0000", "0001", "0002", "1900", "1969", "2000", "2024", "2026", "9999", "20x6", " 026", "é26"])
PAIR = st.sampled_from(["00", "01", "02", "12", "13", "23", "24", "28", "29", "30", "31", "32", "59", "60", "/1", "1:"])
PARTS = st.tuples(YEAR, PAIR, PAIR, PAIR, PAIR, PAIR) | st.datetimes().map(
    lambda m: (f"{m.year:04}", *f"{m:%m %d %H %M %S}".split())
)


def reading(texts, value_format):
    [read] = read_columns([Column(pl.Series("f", texts, pl.String), value_format)], Cleanup(True, ("",)))
    return read.values.dtype, read.values.to_physical().to_list(), [frame.rows() for frame in read.faults]


@settings(max_examples=60)
@given(
    st.sampled_from(SHAPES),
    st.lists(PARTS, min_size=20, max_size=60),
    st.sampled_from(
        [ValueFormat("date"), ValueFormat("timestamp"), ValueFormat("timestamp", timezone="Europe/Lisbon")]
    ),
)
def test_both_paths_agree(shape, parts, value_format):
    texts = (
        [shape.format("2026", "01", "31", "10", "00", "00")] * 64 + [shape.format(*p) for p in parts] + [None, "", "x"]
    )
    with mock.patch.object(columns, "LONG_COLUMN", 0):
        as_long = reading(texts, value_format)
    assert as_long == reading(texts, value_format)


@settings(max_examples=60)
@given(
    st.sampled_from(["%m/%d/%Y", "%d.%m.%Y %H:%M", "%Y%m%d", "%m/%d/%Y %I:%M:%S %p", "%d-%m-%Y %I:%M %p"]),
    st.lists(st.tuples(PARTS, st.sampled_from(["AM", "PM", "pm", "BM", "QM"])), min_size=20, max_size=60),
    st.sampled_from(["date", "timestamp"]),
)
def test_they_agree_on_a_stated_format(date_format, values, kind):
    shape = date_format.replace("%I", "%H")
    for index, directive in enumerate("YmdHMSp"):
        shape = shape.replace(f"%{directive}", f"{{{index}}}")
    texts = [shape.format(*parts, half) for parts, half in values]
    with mock.patch.object(columns, "LONG_COLUMN", 0):
        as_long = reading(texts, ValueFormat(kind, (date_format,)))
    assert as_long == reading(texts, ValueFormat(kind, (date_format,)))


@settings(max_examples=150)
@given(
    st.sampled_from(["1,234.56", "1.234,56", "1,234", "1.234"]),
    st.lists(st.from_regex(r"-?[0-9]{1,4}([.,][0-9]{1,4}){0,3}", fullmatch=True), min_size=1, max_size=30),
    st.sampled_from(["int", "float", "decimal(12,3)"]),
    st.sampled_from([None, ".", ","]),
    st.booleans(),
)
def test_a_sample_with_groups_of_digits_changes_no_number(sample, texts, kind, mark, semicolons):
    value_format = ValueFormat(kind, decimal_mark=mark, semicolons=semicolons)
    grouped, plain = (reading([first] * 64 + texts, value_format) for first in (sample, "x"))
    faults = [[row for rows in found[2] for row in rows if row[0] >= 64] for found in (grouped, plain)]
    assert (grouped[1][64:], faults[0]) == (plain[1][64:], faults[1])
