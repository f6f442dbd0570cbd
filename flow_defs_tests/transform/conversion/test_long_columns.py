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
