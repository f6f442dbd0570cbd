"""The array check of large files agrees with the scanner's other checks."""

from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from flow_defs.formats.cutting import Damage
from flow_defs.formats.delimited import scanner
from flow_defs.formats.delimited.bulk import count_plain_lines
from flow_defs.formats.delimited.grammar import Dialect, grammar_of

SOUND = st.sampled_from(["", "a", "é" * 40, " ", '""', '"a,b"', '"a""b"', '","', '""""'])
ODD = st.sampled_from(['"', 'a"b', '"a"b', ' "a"', '"a\nb"', "\r", ",", "\n", '"a\r\nb"', "\x1a"])
FIELD = st.one_of(*[SOUND] * 12, ODD)


def records(data, dialect, width):
    found = []
    for piece in scanner.Scanner(dialect, width).scan(scanner.Lines(iter([data]))):
        if isinstance(piece, Damage):
            found.append(piece)
        else:
            rows = [piece.data] if piece.records == 1 else piece.data.splitlines(keepends=True)
            found += [(piece.line + at, grammar_of(dialect).split(row)) for at, row in enumerate(rows)]
    return found


@settings(max_examples=600)
@given(st.data(), st.integers(1, 3), st.sampled_from(["\n", "\r\n"]), st.sampled_from(['"', '"', ""]), st.booleans())
def test_it_changes_no_record(data, width, line_end, quote, trim):
    rows = data.draw(st.lists(st.lists(FIELD, min_size=width, max_size=width), min_size=1, max_size=4))
    text, dialect = "".join(",".join(row) + line_end for row in rows).encode(), Dialect(",", quote, "", trim)
    with mock.patch.object(scanner, "BULK_FROM_LINE", 0):
        in_bulk = records(text, dialect, width)
    assert in_bulk == records(text, dialect, width)


def test_it_takes_quoted_lines_and_leaves_those_whose_faults_cancel_out():
    grammar = grammar_of(Dialect(",", '"', "", True))
    assert count_plain_lines(b'"a,""b",1\r\nc,\n' * 50, grammar, 2) == 100
    assert count_plain_lines(b"a,b,c\nd\n", grammar, 2) is None
