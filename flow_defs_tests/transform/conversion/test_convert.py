import math
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flow_defs.records.batch import FAULT_SCHEMA, TextBatch
from flow_defs.records.dtypes import polars_type
from flow_defs.records.hidden_columns import SPLIT
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.runtime import Content
from flow_defs.transform.conversion.convert import convert, convert_text

DAY = date(2026, 1, 31)


def at(*parts):
    return datetime(*parts, tzinfo=UTC)


def converted(columns, schema, content=None, **more):
    values = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    batch = TextBatch(values, values.select(pl.int_range(pl.len()).alias(SPLIT) * 0), lambda rows: rows, **more)
    fields = {name: SchemaField.model_validate(field) for name, field in schema.items()}
    return convert(batch, fields, Content(**content or {}))


def outcomes(texts, field, **more):
    """For each text, its value or its fault's code."""
    result = converted({"f": texts}, {"f": field}, **more)
    assert result.values["f"].dtype == polars_type(field if isinstance(field, str) else field["type"])
    assert result.faults.schema == FAULT_SCHEMA
    assert result.values["f"].gather(result.faults["row"]).count() == 0
    codes = dict(result.faults.select("row", "code").rows())
    return [codes.get(row, value) for row, value in enumerate(result.values["f"])]


def same(expected, *texts):
    return dict.fromkeys(texts, expected)


CASES = [
    (
        "int",
        same(12, "12", "+12", " 012 ", "12.0", "12,0", "1.2e1", "1200E-2", "１２", "12.")
        | same(-12, "-12", "−12", "12-", "(12)")
        | same(1234567, "1,234,567", "1.234.567", "1 234 567", "1\u00a0234\u00a0567", "1'234'567", "12,34,567")
        | same("inexact", "1.5", "1e-1", "1.250", "1e-99999999999999999999")
        | same("ambiguous_number", "1,234", "1,000")
        | same(
            "invalid_number", "0x1F", "1_000", "10²", "$5", "5%", "1,23,4", "12 34", "nan", "-", "--1", "(-1)", "true"
        )
        | same("out_of_range", "9223372036854775808", "1e19", "1e99999999999999999999")
        | {"-9223372036854775808.0": -(2**63), "9007199254740993.0": 9007199254740993, "0e999": 0, " ": None},
    ),
    (
        "decimal(6,2)",
        same(Decimal("1234.5"), "1234.5", "1234,5", "1,234.50", "1.234,50", "1 234,5", "1234.5000", "1.2345E+3")
        | same(Decimal("0.5"), ".5", ",5", "0,500")
        | {"12.345": "inexact", "10000": "out_of_range", "9999.99": Decimal("9999.99"), "1,250": "ambiguous_number"},
    ),
    ("decimal(2,2)", {"0.25": Decimal("0.25"), "-5e-2": Decimal("-0.05"), "0": Decimal(0), "1": "out_of_range"}),
    ("decimal(38,0)", {"9" * 38: Decimal("9" * 38), "9" * 38 + ".0": Decimal("9" * 38), "9" * 39: "out_of_range"}),
    (
        "float",
        {"0.1": 0.1, "1,5": 1.5, "1.250": 1.25, "1e-7": 1e-7, "-Infinity": -math.inf, "1" + "0" * 23: 1e23}
        | {
            "1,234": "ambiguous_number",
            "9007199254740993": "inexact",
            "1e400": "out_of_range",
            "1e-400": "out_of_range",
        },
    ),
    ({"type": "float", "decimal_mark": ","}, {"1,234": 1.234, "1.234": 1234, "1.5": "invalid_number"}),
    ({"type": "int", "decimal_mark": "."}, {"1,234": 1234, "1,5": "invalid_number"}),
    (
        "bool",
        same(True, "true", "TRUE", "Yes", "y", "1", " T ")
        | same(False, "False", "NO", "0")
        | same("invalid_bool", "2"),
    ),
    (
        "date",
        same(DAY, "2026-01-31", "2026/1/31", "20260131", "31/01/2026", "1/31/2026", "31.01.2026", "2026年1月31日")
        | same(DAY, "31 Jan 2026", "31-JAN-2026", "31JAN2026", "January 31st, 2026", "Sat, 31 Jan 2026")
        | same(DAY, "2026-01-31 00:00:00", "2026-01-31T00:00:00.000Z", "1/31/2026 12:00:00 AM")
        | same("ambiguous_date", "01/02/2026", "1.2.2026")
        | same("ambiguous_year", "01-02-03", "26-01-31", "31-Jan-26")
        | same("invalid_date", "epoch", "infinity", "+026-01-01", "2026-01", "2026-01-31x")
        | same("impossible_date", "2026-02-30", "0000-00-00", "13/13/2026", "Fri, 31 Jan 2026", "31 Foo 2026")
        | same("number_as_date", "46053", "01022026")
        | {"02/02/2026": date(2026, 2, 2), "2026-01-31 10:00": "inexact", "0000-01-01": "out_of_range"}
        | {"0001-01-01": date.min, "9999-12-31": date.max},
    ),
    (
        "timestamp",
        same(at(2026, 1, 31, 8), "2026-01-31T08:00:00Z", "2026-01-31 08:00:00", "2026-01-31 10:00:00+02:00")
        | same(at(2026, 1, 31, 8), "2026-01-31T13:30+0530", "2026-01-31 03:00:00-05", "2026-01-31 8:00 UTC")
        | same(at(2026, 1, 31, 8), "20260131T080000Z", "Sat, 31 Jan 2026 09:00:00 +0100", "Jan 31, 2026 at 8am")
        | same(at(2026, 1, 31, 8), "31JAN2026:08:00:00", "2026-01-31 08:00:00+00", "2026-01-31T08:00:00+00:00")
        | same(at(2026, 1, 31, 20, 0, 0, 120000), "2026-01-31T20:00:00.12Z", "1/31/2026 8:00:00,120000000 PM")
        | same(at(2026, 1, 31), "2026-01-31", "2026-01-30T24:00:00Z", "2026-01-31 12:00 am")
        | same("impossible_date", "2026-01-31T23:59:60Z", "2026-01-31 25:00:00", "2026-01-31 13:00 pm")
        | same("impossible_date", "2026-01-31T10:00:00+25:00", "2026-01-31 10:61:00")
        | same("invalid_timestamp", "2026-01-31 10:00:00 EST", "now", "10:00:00")
        | {"2026-01-31T08:00:00.0000001Z": "inexact", "9999-12-31T23:00:00-05:00": "out_of_range"}
        | {"1769846400": "number_as_date", "0001-01-01T00:00:00Z": at(1, 1, 1)},
    ),
    (
        {"type": "timestamp", "timezone": "America/New_York"},
        same(
            at(2026, 7, 1, 16),
            "2026-07-01 12:00:00",
            "2026-07-01T16:00:00Z",
            "2026-07-01 16:00:00+00",
            "1 Jul 2026 12:00",
        )
        | same("skipped_time", "2026-03-08 02:30:00", "2100-03-14 02:30:00")
        | {"2026-11-01 01:30:00": "ambiguous_time", "2026-11-01 01:30:00-04:00": at(2026, 11, 1, 5, 30)}
        | {"2100-07-01 12:00:00": at(2100, 7, 1, 16), "2026-01-31": at(2026, 1, 31, 5)},
    ),
    (
        {"type": "date", "format": "%d/%m/%Y"},
        same(date(2026, 2, 1), "01/02/2026", "1/2/2026")
        | same("invalid_date", "01/02/26", "2026-02-01")
        | {"01/13/2026": "impossible_date"},
    ),
    ({"type": "date", "format": "%d-%b-%y"}, {"31-JAN-26": DAY, "1-Jan-69": date(1969, 1, 1)}),
    ({"type": "date", "format": "%d%m%Y"}, {"31012026": DAY, "1112026": "invalid_date"}),
    ({"type": "date", "format": "%Y%j"}, {"2026031": DAY, "2026366": "impossible_date"}),
    ({"type": "date", "format": "%F %R"}, {"2026-01-31 00:00": DAY, "2026-01-31 10:00": "inexact"}),
    ({"type": "timestamp", "format": "%s", "timezone": "Asia/Tokyo"}, {"1769846400": at(2026, 1, 31, 8)}),
    ({"type": "timestamp", "format": "%F %T.%f"}, {"2026-01-31 08:00:00.5": at(2026, 1, 31, 8, 0, 0, 500000)}),
    ({"type": "timestamp", "format": "%D %I:%M %p %z"}, {"01/31/26 1:00 PM +0500": at(2026, 1, 31, 8)}),
    (
        {"type": "timestamp", "format": "%Y-%m-%dT%H:%M:%SZ", "timezone": "Asia/Tokyo"},
        same(at(2026, 1, 31, 8), "2026-01-31T08:00:00Z", "2026-1-31T8:00:00Z"),
    ),
    (
        "json",
        {text: text for text in ('{"a": 1.10}', "[[[[[1e400]]]]]", '"x"', "1" * 5000)}
        | same("invalid_json", "{'a': 1}", "NaN", "[1,]", "x", "[" * 300 + "]" * 300),
    ),
    ("string", {"007": "007", "NA": "NA", " a b\u00a0": "a b", "": None, " ": None}),
]


@pytest.mark.parametrize(("field", "cases"), CASES, ids=[str(field) for field, _ in CASES])
def test_spellings(field, cases):
    assert dict(zip(cases, outcomes(list(cases), field), strict=True)) == cases
    # Alone, each text chooses the quick path for itself.
    assert {text: outcomes([text], field)[0] for text in cases} == cases


@settings(max_examples=60)
@given(st.lists(st.decimals(-(10**6), 10**6, places=3), min_size=1, max_size=20), st.sampled_from(["f", "e", ",.4f"]))
def test_a_decimal_is_exact_or_refused(numbers, style):
    expected = [
        "inexact" if number != round(number, 2) else "out_of_range" if abs(number) >= 10**5 else number
        for number in numbers
    ]
    assert outcomes([format(number, style) for number in numbers], "decimal(7,2)") == expected


def test_trim_and_null_values():
    assert outcomes([" a ", "", "-"], "string", content={"trim": False, "null_values": ["-"]}) == [" a ", "", None]
    content = {"null_values": ["-999", "n/a"]}
    assert outcomes(["-999", " -999 ", "n/a", "", "5"], "int", content=content) == [None, None, None, None, 5]


@pytest.mark.parametrize(
    ("field", "cases"),
    [
        (
            {"type": "int", "required": True, "min": 1, "max": 5},
            {"": "required", "x": "invalid_number", "0": "below_min", "6": "above_max", "5": 5},
        ),
        ({"type": "float", "min": 0}, {"nan": "below_min", "": None}),
        ({"type": "float", "max": 0}, {"nan": "above_max"}),
        (
            {"type": "decimal(5,3)", "decimal_mark": ",", "min": "0.5", "max": "1,250"},
            {"0,4": "below_min", "1,3": "above_max"},
        ),
        ({"type": "date", "format": "%d/%m/%Y", "min": "2026-01-31"}, {"30/01/2026": "below_min", "31/01/2026": DAY}),
        ({"type": "timestamp", "max": "2026-01-31"}, {"2026-01-31 00:01": "above_max"}),
        (
            {"type": "string", "pattern": "a|[0-9]{2}"},
            {" 12 ": "12", "123": "pattern_mismatch", "ab": "pattern_mismatch", "": None},
        ),
        ({"type": "string", "values": ["F", "M"]}, {"F": "F", "f": "not_allowed", "": None}),
        ({"type": "int", "values": [1, 2]}, {"01": 1, "3": "not_allowed"}),
    ],
)
def test_rules(field, cases):
    assert outcomes(list(cases), field) == list(cases.values())


def test_faults_are_in_order_and_quote_no_value():
    schema = {"z": "date", "gone": {"type": "int", "optional": True, "required": True}, "a": "float"}
    result = converted({"a": ["1,234", "secret"], "z": ["01/02/2026", "secret"]}, schema)
    assert result.values.columns == ["z", "gone", "a"]
    assert result.faults.select("row", "field").rows() == [(0, "z"), (0, "a"), (1, "z"), (1, "a")]
    messages = result.faults["message"]
    assert "`format`" in messages[0]
    assert "`decimal_mark`" in messages[1]
    assert not messages.str.contains("secret|1,234|01/02").any()


def test_no_rows():
    kinds = ["string", "int", "float", "decimal(5,2)", "bool", "date", "timestamp", "json"]
    result = converted({kind: [] for kind in kinds}, {kind: kind for kind in kinds})
    assert (result.values.dtypes, result.values.height) == ([polars_type(kind) for kind in kinds], 0)


@pytest.mark.parametrize(
    ("expression", "column_type", "expected"),
    [
        ("1e20::DOUBLE", "decimal(38,2)", Decimal(10**20)),
        ("1e20::DOUBLE", "int", "out_of_range"),
        ("12.500", "decimal(4,1)", Decimal("12.5")),
        ("12.345", "decimal(12,2)", "inexact"),
        ("'nan'::DOUBLE", "int", "invalid_number"),
        ("'inf'::DOUBLE", "float", math.inf),
        ("TIMESTAMPTZ '2026-01-31 10:00:00.5+02'", "timestamp", at(2026, 1, 31, 8, 0, 0, 500000)),
        ("TIMESTAMP '2026-01-31'", "date", DAY),
        ("DATE 'infinity'", "date", "invalid_date"),
        ("1 = 1", "bool", True),
        ("' '", "string", " "),
        ("''", "int", "invalid_number"),
        ("NULL", "int", None),
    ],
)
def test_machine_written_text(expression, column_type, expected):
    text = pl.Series("x", duckdb.sql(f"SELECT ({expression})::VARCHAR").fetchall()[0], pl.String)
    values, faults = convert_text(text, column_type)
    assert (faults["code"][0] if faults.height else values[0]) == expected
    assert {values.name, *faults["field"]} == {"x"}
