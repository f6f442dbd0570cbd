from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flow_defs_tests.formats.loading import load

COLUMNS = {"id": "int", "name": "string", "amount": "decimal(9,2)", "day": "date"}
SCHEMA = {
    "id": {"type": "int", "at": [1, 3]},
    "name": {"type": "string", "at": [4, 9]},
    "amount": {"type": "decimal(9,2)", "at": [12, 18], "scale": 2},
    "day": {"type": "date", "at": [19, 26], "format": "%Y%m%d"},
}
FIXED = {"serialization": {"format": "fixed"}, "errors": {"mode": "forgiving"}}


def feed(box, schema=SCHEMA, source=None, **runtime):
    box.target("t", COLUMNS).pipeline("p", schema, "t", source=source, runtime=FIXED | runtime)
    return box


def test_positions_count_characters_and_trailing_spaces_may_be_missing(box):
    lines = [
        "\ufeff001Zoë 王 xx000125020260131",
        "  2Bo      -000005",
        "",
        "003",
        "004Cy      001250-        ",
        "005Di        12.50",
    ]
    feed(box).put("p/a.dat", "\r\n".join(lines) + "\r\n\x1a")
    box.load("p")
    assert box.rows("t") == [
        (1, "Zoë 王", Decimal("12.50"), date(2026, 1, 31)),
        (2, "Bo", Decimal("-0.05"), None),
        (3, None, None, None),
        (4, "Cy", Decimal("-12.50"), None),
        (5, "Di", Decimal("12.50"), None),
    ]


@pytest.mark.parametrize("amount", ["001 250", "  1,250", "00125{ ", "  125e1", " (1250)"])
def test_a_number_that_could_lose_its_implied_decimals_is_bad(box, amount):
    feed(box).put("p/a.dat", f"001Ana     {amount}\n")
    assert (box.load("p").records_rejected, box.rows("t")) == (1, [])


def test_control_lines_and_titles(box):
    complete = {"header": "HDR", "trailer": r"TRL(?P<count>\d{3})(?P<sum_amount>\d{7})"}
    feed(box, source={"complete": complete}, csv={"skip_rows": 1})
    for total, words in (("0001351", "the sum of amount"), ("0001350", "")):
        box.put("p/a.dat", f"HDR2026\nid name\n001Ana     0001250\n002Bo      0000100\nTRL002{total}\n")
        result = box.run("p")
        assert words in (result.error or "")
    assert (result.records_read, result.lines_skipped) == (2, 3)


def test_lines_that_go_on(box):
    whole = "001Ana     000125020260131"
    feed(box).put("p/shifted.dat", f"{whole}\n002Annabella  000125020260131\n{whole}\n")
    box.put("p/wider.dat", f"{whole}more\n{whole}\n{whole}more\n")
    result = box.load("p")
    assert (len(box.rows("t")), result.extra_columns) == (5, {"p/wider.dat": ["characters from 27"]})
    assert [(error["line"], error["code"]) for error in box.errors("p")] == [(2, "line_length")]
    box.replay_with("p", lambda line: line.replace("Annabella  ", "Bella   "))
    assert (2, "Bella") in box.rows("t", "id", "name")
    box.put("p/endless.dat", whole * 3)
    assert "has no line ends" in box.run("p").error


def test_a_replay_takes_corrections_and_mended_positions(box):
    feed(box).put("p/a.dat", "x01Ana     000125020260131\n002Bo   XY1000125020261301\n")
    box.load("p")
    assert [error["record"]["id"] for error in box.errors("p")] == ["x01", "002"]
    box.replay_with("p", lambda record: record | {"id": "1"} if record["id"] == "x01" else record)
    moved = {"amount": SCHEMA["amount"] | {"at": [11, 18]}, "day": SCHEMA["day"] | {"format": "%Y%d%m"}}
    feed(box, SCHEMA | moved).ask("replay", "p")
    assert box.rows("t", "id", "amount") == [(1, Decimal("12.50")), (2, Decimal("100012.50"))]


@pytest.mark.parametrize(
    ("field", "runtime", "words"),
    [
        ({"at": [3, 9]}, {}, "the `at` of id and name overlap"),
        ({"at": [9, 4]}, {}, "a position, not a length"),
        ({"at": None}, {}, "each field has `at`"),
        ({"scale": 2}, {}, "`scale` is for decimal, float fields"),
        ({}, {"serialization": {}}, "is for fixed-width files"),
        ({}, {"csv": {"skip_footer": 1}}, "only skip_rows"),
    ],
)
def test_mistakes(box, field, runtime, words):
    assert words in feed(box, SCHEMA | {"name": SCHEMA["name"] | field}, **runtime).cli("validate").err


@settings(max_examples=40)
@given(st.lists(st.tuples(st.text('aé王 ,"', max_size=6), st.integers(-999_999, 9_999_999)), min_size=1), st.booleans())
def test_whatever_is_written_is_read(records, is_trimmed):
    lines = [f"{number:3}{name:6}  {units:07}        " for number, (name, units) in enumerate(records)]
    content = "".join(f"{line.rstrip() if is_trimmed else line}\n" for line in lines)
    read = load(content.encode(), SCHEMA, "a.dat", serialization={"format": "fixed"}, chunking={"records": 3})
    assert [row[1:3] for row in read.rows] == [(name.strip() or None, Decimal(units) / 100) for name, units in records]


@pytest.mark.parametrize(
    ("content", "amounts"),
    [
        ("001Ana     0125000\n002Bo      00125", None),
        ("002Bo        125", None),
        ("001Ana     125\n002Bo      1250", ["1.25", "12.50"]),
        ("001Ana     000125-\n002Bo      001250", ["-1.25", "12.50"]),
        ("001Ana     0000125\n002Bo      0001250", ["1.25", "12.50"]),
    ],
)
def test_a_file_that_stops_inside_a_number_is_cut_short(box, content, amounts):
    feed(box).put("p/a.dat", content)
    assert ("in the middle of amount" in (box.run("p").error or "")) == (amounts is None)
    assert [row[2] for row in box.rows("t")] == list(map(Decimal, amounts or ()))
