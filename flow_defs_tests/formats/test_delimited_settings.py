"""Separators, quotes, escapes and short rows."""

import json

import pytest

from flow_defs_tests.formats.loading import load, replay

ABC = dict.fromkeys("abc", "string")
TYPED = {"id": "int", "name": "string", "qty": "int"}


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c,\n1,2,3\n4,5,\n",
        "a,b,c,,\n1,2,3\n4,5,\n",
        "a,b,c\n1,2,3,\n4,5,,\n",
        'a,b,c\r\n"1","2","3", \r\n4,5,"",',
        "\ufeffa,b,c\n\ufeff1,2,3\r\ufeff4,5,\x1a",
    ],
)
def test_separators_boms_and_ctrl_z_at_the_ends_make_no_difference(text):
    outcome = load(text, ABC, content={"extra_columns": "fail"}, step=2)
    assert (outcome.rows, outcome.damaged) == ([("1", "2", "3"), ("4", "5", None)], [])
    assert json.loads(outcome.originals[0]) == {"a": "1", "b": "2", "c": "3"}


def test_a_trailing_separator_without_a_header():
    assert load("1;2;3;\n4;5;6;\n", ABC, csv={"header": False}).rows == [("1", "2", "3"), ("4", "5", "6")]


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c\n1,2,3\n4,Lee, Jr,\n",
        "a,b,c,\n1,2,3\n4,Lee, Jr,6\n",
        "a,b,c\n1,2,3,\n4,Lee, Jr,6\n",
        "a,b,c,\n1,2,3,\n4,6,\n1,2,3,\n",
        "a,b,c\n1,2,3,\n4,6,\n" + "1,2,3,\n" * 60,
    ],
)
def test_a_separator_on_some_rows_only_shifts_no_value(text):
    outcome = load(text, ABC)
    assert outcome.damaged and all(row == ("1", "2", "3") or row == ("4", "6", None) for row in outcome.rows)
    assert replay([json.dumps(raw) for raw in outcome.raw], outcome.reading, ABC).rows == []


def test_short_rows_are_bad_until_they_are_padded():
    text, full = (
        'a,b,c,\n1,2,3\n4,\n"5\n5"\n6,7,\n',
        [("1", "2", "3"), ("4", "", None), ("5\n5", None, None), ("6", "7", "")],
    )
    as_written = {"null_values": []}
    refused = load(text, ABC, content=as_written)
    assert refused.damaged == [(3, "field_count"), (4, "field_count")]
    assert load(text, ABC, csv={"ragged": "pad"}, content=as_written).rows == full
    stored = [json.dumps(raw) for raw in refused.raw]
    assert replay(stored, refused.reading, ABC, csv={"ragged": "pad"}, content=as_written).rows == full[1:3]


@pytest.mark.parametrize("delimiter", ["||", "~|~", "¦¦", ", ", "\t|\t"])
def test_a_delimiter_of_several_characters(delimiter):
    rows = [["a", "b", "c"], ["1", f"x{delimiter.strip()[0]}y", ""], ["2", "z", "3"]]
    plain = "".join(delimiter.join(row) + "\n" for row in rows)
    expected = [("1", rows[1][1], None), ("2", "z", "3")]
    assert load(plain, ABC, csv={"delimiter": delimiter}).rows == expected
    outcome = load(f'{plain}"p{delimiter}q"{delimiter}{delimiter}r\nshort\n', ABC, csv={"delimiter": delimiter})
    assert (outcome.rows, outcome.damaged) == ([*expected, (f"p{delimiter}q", None, "r")], [(5, "field_count")])


@pytest.mark.parametrize("row", ['2,"{}",x', '2, "{}" ,5" nail', '2,"{}","two\nlines"'])
def test_quoted_nulls(row):
    text = "a,b,c\n1,NULL,\n" + "".join(row.format(word) + "\n" for word in ("NULL", "")) + '"","",""\n'
    content = {"null_values": ["", "NULL"]}
    assert [b for _, b, _ in load(text, ABC, content=content).rows] == [None] * 3
    outcome = load(text, ABC, content=content, csv={"quoted_nulls": False})
    assert [row[1] for row in outcome.rows] == [None, "NULL", "", ""] and outcome.rows[0] == ("1", None, None)
    assert replay(outcome.originals, outcome.reading, ABC, content=content).rows == outcome.rows


def test_an_empty_value_in_quotes_is_a_record_where_there_is_one_column():
    outcome = load('a\n""\nx\n\n""\n', {"a": "string"})
    assert (outcome.rows, outcome.lines) == ([(None,), ("x",), (None,)], [2, 3, 5])
    assert load('""\nx\n', {"a": "string"}, csv={"header": False}).lines == [1, 2]


@pytest.mark.parametrize("quote", ['"', ""])
def test_escape_codes(quote):
    text, csv = "a\tb\n1\tC:\\\\new\n2\tC:\\new\n3\tx\\ty\\0\\d\n", {"escape": "\\", "quote": quote}
    schema = {"a": "int", "b": "string"}
    undecided = load(text, schema, csv=csv)
    assert (undecided.rows, undecided.damaged) == ([(1, "C:\\new")], [(3, "escape_code"), (4, "escape_code")])
    decoded = [(1, "C:\\new"), (2, "C:\new"), (3, "x\ty\0\\d")]
    assert load(text, schema, csv=csv | {"escape_codes": True}).rows == decoded
    assert load(text, schema, csv=csv | {"escape_codes": False}).rows[1:] == [(2, "C:\\new"), (3, "x\\ty\\0\\d")]
    stored = [json.dumps(raw) for raw in undecided.raw]
    assert replay(stored, undecided.reading, schema, csv=csv | {"escape_codes": True}).rows == decoded[1:]


@pytest.mark.parametrize("count", [2, 3, 1000])
def test_two_stray_quotes_swallow_no_records(count):
    rows = [f"{number},N{number},5" for number in range(count)]
    rows[0], rows[-1] = '0,"N0,5', f'{count - 1},N",5'
    text = "id,name,qty\n" + "\n".join(rows)
    outcome = load(text, TYPED)
    assert ([row[0] for row in outcome.rows], outcome.damaged) == (list(range(1, count)), [(2, "bad_quote")])
    assert len(load(text, TYPED, csv={"multiline": True}).rows) == 1


def test_stray_quotes_where_every_field_is_text():
    outcome = load('a,b,c\nx,"y,z\np,q,r\ns,t",u\n', ABC)
    assert (outcome.lines, outcome.damaged) == ([3, 4], [(2, "bad_quote")])


@pytest.mark.parametrize(
    "value",
    ["Flat 2, Main St\nOslo, Norway\nEarth, Sol", "Bring:\n2,apples", "Dear Bo,\nthanks\n1,2\nfor all\nAnn", "a\n\nb"],
)
@pytest.mark.parametrize("first", ["int", "string"])
def test_a_value_with_line_breaks_and_commas_is_still_one_value(value, first):
    assert [note for _, note in load(f'id,note\n1,"{value}"\n', {"id": first, "note": "string"}).rows] == [value]
