"""The array check of large files agrees with the scanner's other checks."""

import json
import uuid
from operator import itemgetter
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from flow_defs.formats.cutting import Damage
from flow_defs.formats.delimited import scanner
from flow_defs.formats.delimited.bulk import plain_run
from flow_defs.formats.delimited.grammar import Dialect, grammar_of
from flow_defs.formats.objects import document
from flow_defs_tests.sandbox import Sandbox

SOUND = st.sampled_from(["", "a", "é" * 40, " ", '""', '"a,b"', '"a""b"', '","', '""""'])
ODD = st.sampled_from(['"', 'a"b', '"a"b', ' "a"', '"a\nb"', "\r", ",", "\n", '"a\r\nb"', "\x1a"])
FIELD = st.one_of(*[SOUND] * 12, ODD)


def records(data, dialect, width):
    found = []
    for piece in scanner.Scanner(dialect, width).scan(scanner.Lines(iter([data]))):
        if isinstance(piece, Damage):
            found.append(piece)
        elif piece.lines is not None:
            parts = (piece.part(index, index + 1) for index in range(piece.records))
            found += [(part.line, grammar_of(dialect).split(part.data)) for part in parts]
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
    assert plain_run(b'"a,""b",1\r\nc,\n' * 50, 1, grammar, 2).records == 100
    assert plain_run(b"a,b,c\nd\n", 1, grammar, 2) is None


def outcome(box, name, content, *assignments):
    """All that a user sees of a file."""
    box = Sandbox(box.root / uuid.uuid4().hex).target("t", {"id": "int", "a": "string", "b": "string"})
    runtime = {"errors": {"mode": "forgiving"}, "metadata": {"columns": ["source_line"]}}
    box.pipeline("p", {"id": "int", "a": "string", "b": "string"}, "t", runtime=runtime)
    box.put(f"p/{name}", content)
    result = box.run("p", *assignments)
    errors = [(error["line"], error["code"], error["record"]) for error in box.errors("p") if error["committed"]]
    return result.status, sorted(box.records("t"), key=itemgetter("_source_line")), errors


def test_records_with_line_breaks_keep_their_lines_across_windows_and_chunks(box):
    values = ["plain", '"two\nlines"', '"a, b\r\n""c"""', "plain", '"\n\nthree"']
    rows = (f"{'x' if number % 41 == 0 else number},{values[number % 5]},b\n" for number in range(1, 400))
    content = "id,a,b\n" + "".join(rows)
    with mock.patch.multiple(scanner, BULK_FROM_LINE=0, WINDOW_BYTES=300):
        in_bulk = outcome(box, "a.csv", content, "chunking.records=50")
    assert in_bulk == outcome(box, "a.csv", content) and len(in_bulk[1]) == 390


TEXTS = st.sampled_from(["x", "}", '"},{"', "\\", "é", "a  b", {"id": [1, {"a": "]"}]}, 1.50, None])
DAMAGE = st.sampled_from(
    [("", ""), ("", ""), ('"x"', '"x\n"'), ("1.5", "1\n.5"), ('"b"', "b"), ("null", "[}"), ('"id"', '"a"')]
)


@settings(max_examples=40)
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=8, max_size=12), st.sampled_from([None, 0, 2]), DAMAGE, st.booleans())
def test_a_json_list_is_read_alike_by_its_brackets(box, pairs, indent, damage, has_returns):
    records = [{"id": number or "bad", "a": a, "b": b} for number, (a, b) in enumerate(pairs * 2)]
    text = json.dumps({"items": records, "after": [{}, {}]}, indent=indent, ensure_ascii=False)
    text = text[:100] + text[100:].replace(*damage, 1)
    text, path = text.replace("\n", "\r\n") if has_returns else text, "serialization.record_path=items"
    with mock.patch.multiple(document, BULK_FROM_RECORD=0, _RECORDS_BETWEEN_TRIES=0, _WINDOW_CHARACTERS=400):
        in_bulk = outcome(box, "a.json", text, path, "chunking.records=5")
    assert in_bulk == outcome(box, "a.json", text, path)
