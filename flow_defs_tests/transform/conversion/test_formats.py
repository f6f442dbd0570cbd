"""Several formats, counts since an epoch, `strip`, and the advice that a bad value gets."""

from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from flow_defs.records.batch import TextBatch
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.runtime import Content
from flow_defs.transform.conversion.convert import convert
from flow_defs.transform.conversion.rules import check_field
from flow_defs_tests.formats.loading import load, placed


def converted(text, **field):
    frame = placed("v", [text], pl.String)
    batch = TextBatch(frame.select("v"), frame.drop("v"), frame["v"].gather)
    return convert(batch, {"v": SchemaField(**field)}, Content(null_values=("", "N/A")))


def read(text, **field):
    result = converted(text, **field)
    return result.faults["code"][0] if result.faults.height else result.values.item()


def at(*parts):
    return datetime(*parts, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "kind", "date_format", "expected"),
    [
        ("1767607200", "timestamp", "epoch_seconds", at(2026, 1, 5, 10)),
        ("-1.5", "timestamp", "epoch_seconds", at(1969, 12, 31, 23, 59, 58, 500_000)),
        ("1767607200123", "timestamp", "epoch_millis", at(2026, 1, 5, 10, 0, 0, 123_000)),
        ("1.767607200123e12", "timestamp", "epoch_millis", at(2026, 1, 5, 10, 0, 0, 123_000)),
        ("1767607200123456", "timestamp", "epoch_micros", at(2026, 1, 5, 10, 0, 0, 123_456)),
        ("1767607200123", "timestamp", "epoch_seconds", "out_of_range"),
        ("9" * 19, "timestamp", "epoch_seconds", "out_of_range"),
        ("1.5", "timestamp", "epoch_micros", "inexact"),
        ("soon", "timestamp", "epoch_millis", "invalid_timestamp"),
        ("20458", "date", "epoch_days", date(2026, 1, 5)),
        ("-3", "date", "epoch_days", date(1969, 12, 29)),
        ("9" * 18, "date", "epoch_days", "out_of_range"),
        ("86400000", "date", "epoch_millis", date(1970, 1, 2)),
        ("86400001", "date", "epoch_millis", "inexact"),
        ("46027", "date", "excel_serial", date(2026, 1, 5)),
        ("46027,354166666664", "timestamp", "excel_serial", at(2026, 1, 5, 8, 30)),
        ("46027.5", "date", "excel_serial", "inexact"),
        ("59", "date", "excel_serial", date(1900, 2, 28)),
        ("60", "date", "excel_serial", "impossible_date"),
        ("61", "date", "excel_serial", date(1900, 3, 1)),
        ("0", "date", "excel_serial", "impossible_date"),
        ("1e300", "date", "excel_serial", "out_of_range"),
        ("nan", "date", "excel_serial", "impossible_date"),
        ("13/01/2026", "date", ["%m/%d/%Y", "%d/%m/%Y"], date(2026, 1, 13)),
        ("01/01/2026", "date", ["%m/%d/%Y", "%d/%m/%Y"], date(2026, 1, 1)),
        ("01/02/2026", "date", ["%m/%d/%Y", "%d/%m/%Y"], "ambiguous_date"),
        ("2026-01-31", "date", ["%d/%m/%Y", "%Y-%m-%d"], date(2026, 1, 31)),
        ("2026-02-31", "date", ["%d/%m/%Y", "%Y-%m-%d"], "impossible_date"),
        ("31 Jan 2026", "date", ["%d/%m/%Y", "%Y-%m-%d"], "invalid_date"),
        ("46027", "date", ["%Y-%m-%d", "excel_serial"], date(2026, 1, 5)),
        ("46027", "date", ["epoch_days", "excel_serial"], "ambiguous_date"),
    ],
)
def test_formats(text, kind, date_format, expected):
    assert read(text, type=kind, format=date_format) == expected


def test_only_a_count_of_days_is_in_the_field_s_zone():
    zoned = {"type": "timestamp", "timezone": "Asia/Tokyo"}
    assert read("0.0", format="epoch_seconds", **zoned) == read("0", format="epoch_seconds", **zoned) == at(1970, 1, 1)
    assert read("46027.5", format="excel_serial", **zoned) == at(2026, 1, 5, 3)


def test_a_json_number_is_read_by_the_format_and_a_wrong_name_is_refused():
    schema = {"at": {"type": "timestamp", "format": "epoch_millis", "min": "1970-01-02"}}
    outcome = load('{"at": 86400000}\n{"at": 8.64e7}\n{"at": 0}\n', schema, "a.jsonl")
    assert (outcome.rows[:2], outcome.faults) == ([(at(1970, 1, 2),)] * 2, [(3, "at", "below_min")])
    assert "epoch_millis" in check_field("at", SchemaField(type="date", format="epoch_ms"))[0][1]


@pytest.mark.parametrize(
    ("text", "kind", "strip", "expected"),
    [
        (" £ 1,234.50 ", "decimal(9,2)", "£$", Decimal("1234.5")),
        ("-£5", "int", "£$", -5),
        ("($5)", "int", "£$", -5),
        ("Rs.50", "float", "Rs.", 50.0),
        ("-.50", "float", "Rs.", -0.5),
        ("Rs. .50", "float", "Rs.", 0.5),
        ("5£5", "int", "£$", "invalid_number"),
        ('="00123"', "string", '="', "00123"),
        ("#2026-01-31#", "date", "#", date(2026, 1, 31)),
        ("N/A", "int", "AUD", None),
    ],
)
def test_strip(text, kind, strip, expected):
    assert read(text, type=kind, strip=strip) == expected


@pytest.mark.parametrize(
    ("text", "field", "named"),
    [
        ('="00123"', {"type": "int"}, {"strip"}),
        ("5%", {"type": "float"}, {"strip"}),
        ("none", {"type": "int"}, {"null_values"}),
        ("1.2.3", {"type": "float"}, set()),
        ("1.5", {"type": "float", "decimal_mark": ","}, {"decimal_mark"}),
        ("20458", {"type": "date"}, {"format", "epoch_days", "epoch_millis"}),
        ("never", {"type": "date"}, {"null_values"}),
        ("Q1 2026", {"type": "date"}, {"format"}),
    ],
)
def test_a_message_names_a_setting_only_if_it_helps(text, field, named):
    message = converted(text, **field).faults["message"][0]
    settings = ("strip", "null_values", "decimal_mark", "format", "epoch_days", "epoch_millis", "%s")
    assert {setting for setting in settings if setting in message} == named
