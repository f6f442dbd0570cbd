import io
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl

from flow_defs_tests.formats.loading import load, refusal, replay

PEOPLE = {"id": "int", "name": "string"}
TABLE = [["id", "name"], [1, "Ana"]]


def workbook(change=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if change:
        change(sheet)
    output = io.BytesIO()
    book.save(output)
    return output.getvalue()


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
    assert "not an .xlsx" in refusal(workbook(S=TABLE)[:-50], PEOPLE, "a.xlsx")
    assert "zip is missing" in refusal(workbook(S=TABLE), PEOPLE | {"zip": "string"}, "a.xlsx")
    assert "limit" in refusal(workbook(lambda sheet: sheet.cell(1_000_000, 16_000, "x"), S=TABLE), PEOPLE, "a.xlsx")
    assert "Save it as .xlsx" in refusal(b"x", PEOPLE, "a.xls")
