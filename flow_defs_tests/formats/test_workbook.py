from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from flow_defs_tests.formats.loading import load, refusal, replay, workbook, xls_workbook

PEOPLE = {"id": "int", "name": "string"}
TABLE = [["id", "name"], [1, "Ana"]]


def test_titles_margins_and_blank_rows():
    data = workbook(
        Notes=[["About"]], People=[["Title"], [], [None, "ID ", "Name"], [None, 1, "Ana"], [], [None, 2, 7]]
    )
    outcome = load(data, PEOPLE, "a.xlsx", content={"extra_columns": "fail"}, chunking={"records": 1})
    assert (outcome.rows, outcome.lines) == ([(1, "Ana"), (2, "7")], [4, 6])


def test_typed_cells_ignore_the_field_s_spelling():
    schema = {
        "day": {"type": "date", "format": "%d/%m/%Y"},
        "at": {"type": "timestamp", "timezone": "Europe/Lisbon"},
        "sum": {"type": "decimal(9,3)", "decimal_mark": ","},
        "ok": "bool",
    }
    rows = [[date(2026, 2, 1), datetime(2026, 7, 1, 12, 0, 1), 100 * 1.1, True], ["01/02/2026", None, "1.250", "no"]]
    outcome = load(workbook(S=[list(schema), *rows]), schema, "a.xlsx")
    assert outcome.rows == [
        (date(2026, 2, 1), datetime(2026, 7, 1, 11, 0, 1, tzinfo=UTC), Decimal(110), True),
        (date(2026, 2, 1), None, Decimal(1250), False),
    ]
    assert replay(outcome.originals, outcome.reading, schema).rows == outcome.rows


def test_cells_that_hold_no_true_value_are_faults():
    data = workbook(S=[["id", "name"], [1, "#REF!"], [2, "=A3"], [3, 1.2345678901234567e18], [4, "#N/A"]])
    outcome = load(data, PEOPLE, "a.xlsx", content={"null_values": ["", "#N/A"]})
    assert outcome.faults == [(2, "name", "cell_error"), (3, "name", "cell_error"), (4, "name", "inexact")]
    assert [name for _, name in outcome.rows] == [None] * 4


def test_a_cell_merged_down_belongs_to_each_row():
    data = workbook(lambda sheet: sheet.merge_cells("B2:B3"), S=[*TABLE, [2]])
    assert load(data, PEOPLE, "a.xlsx").rows == [(1, "Ana"), (2, "Ana")]


def test_choosing_the_sheet():
    data = workbook(Jan=TABLE, Feb=[TABLE[0], [2, "Bo"]])
    assert "serialization.sheet" in refusal(data, PEOPLE, "a.xlsx")
    assert "Did you mean 'Feb'" in refusal(data, PEOPLE, "a.xlsx", serialization={"sheet": "Febr"})
    assert load(data, PEOPLE, "a.xlsx", serialization={"sheet": "feb"}).rows == [(2, "Bo")]


def test_rows_by_position():
    data = workbook(S=[["Title"], [1, "Ana"], [2], ["Total", 3]])
    csv = {"header": False, "skip_rows": 1, "skip_footer": 1}
    assert load(data, PEOPLE, "a.xlsx", csv=csv).rows == [(1, "Ana"), (2, None)]
    assert "past the 1 columns" in refusal(data, {"id": "int"}, "a.xlsx", csv=csv)


def test_file_faults():
    assert "not an Excel" in refusal(workbook(S=TABLE)[:-50], PEOPLE, "a.xlsx")
    assert "zip is missing" in refusal(workbook(S=TABLE), PEOPLE | {"zip": "string"}, "a.xlsx")
    assert "limit" in refusal(workbook(lambda sheet: sheet.cell(1_000_000, 16_000, "x"), S=TABLE), PEOPLE, "a.xlsx")
    assert "Save it as .xlsx" in refusal(b"x", PEOPLE, "a.ods")


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls"])
def test_a_time_of_a_day_or_more_is_a_duration(name):
    shown = {"hh:mm": [1 + 1 / 24, 1, 0.5, 46027.5], "[h]:mm:ss": [0.25, 2 + 1.5 / 86400], "yyyy-mm-dd": [1]}
    cells = [(value, number_format) for number_format, values in shown.items() for value in values]

    def with_formats(sheet):
        for row, (_, number_format) in enumerate(cells, 2):
            sheet.cell(row, 1).number_format = number_format

    data = workbook(with_formats, S=[["t"], *([value] for value, _ in cells)])
    data = xls_workbook([["t"], *([cell] for cell in cells)]) if name == "a.xls" else data
    assert [text for (text,) in load(data, {"t": "string"}, name).rows] == [
        *("25:00:00", "24:00:00", "12:00:00", "2026-01-05T12:00:00", "6:00:00", "48:00:01.5", "1900-01-01")
    ]


def test_xls_is_read_like_xlsx():
    schema = {"id": "int", "name": "string", "day": "date", "at": "string", "sum": "decimal(9,2)", "ok": "bool"}
    row = [1, "Zoë", (date(2026, 1, 31), "dd/mm/yyyy"), (time(8, 30), "hh:mm"), 0.1 + 0.2, True]
    data = xls_workbook([["Export"], [], list(schema), row])
    outcome = load(data, schema, "a.XLS")
    assert outcome.rows == [(1, "Zoë", date(2026, 1, 31), "08:30:00", Decimal("0.3"), True)]
    assert (outcome.lines, outcome.skipped) == ([4], [1])
    assert "damaged" in refusal(data[:700], schema, "a.xls")
    assert "serialization.format" in refusal(b"<html><table>", schema, "a.xls")


@pytest.mark.parametrize("second", [[["id", "nme", "qty"], [2, "Bo", 6]], [[2, "Bo", 6]]], ids=["renamed", "continued"])
def test_records_on_a_sheet_without_the_header_are_not_passed_over(second):
    schema, first = PEOPLE | {"qty": "int"}, [["id", "name", "qty"], [1, "Ana", 5]]
    assert "serialization.sheet" in refusal(workbook(Jan=first, Feb=second), schema, "a.xlsx")
    assert load(workbook(Jan=first, Codes=[["id", "meaning"], [1, "new"]]), schema, "a.xlsx").rows == [(1, "Ana", 5)]


def test_a_negative_date_in_xls_is_no_day_in_1899():
    outcome = load(xls_workbook([["id", "day"], [1, (-1, "yyyy-mm-dd")]]), {"id": "int", "day": "date"}, "a.xls")
    assert (outcome.rows, [field for _, field, _ in outcome.faults]) == ([(1, None)], ["day"])
