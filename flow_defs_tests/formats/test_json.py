import json
from datetime import date
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flow_defs.formats.objects import parsing
from flow_defs.formats.reading import parse_messages
from flow_defs_tests.formats.loading import Outcome, load, options_for, placed, refusal

PEOPLE = {"id": "int", "name": "string"}


@pytest.fixture(params=["by pattern", "one by one"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(parsing, "_FEW_RECORDS", 1 if request.param == "by pattern" else 10**9)


def lines(text, schema=PEOPLE, **runtime):
    return load(text, schema, "a.jsonl", **runtime)


def messages(values, schema=PEOPLE, **runtime):
    options = options_for(schema, **runtime)
    return Outcome().add(parse_messages(placed("value", values, pl.Binary), options), options)


def test_values_are_kept_exact(either_path):
    schema = {"a": "int", "b": "decimal(38,20)", "c": "string", "d": "json", "e": "string"}
    text = (
        r'{"a":9007199254740993,"b":0.12345678901234567891,"c":1.10,"d":{"x": [1.0, 1e400]},"e":"\u00e9\n\ud83d\ude00"}'
    )
    row = (9007199254740993, Decimal("0.12345678901234567891"), "1.10", '{"x": [1.0, 1e400]}', "é\n😀")
    outcome = lines(text, schema)
    assert (outcome.rows, outcome.originals) == ([row], [text])


def test_paths_aliases_and_letter_case(either_path):
    schema = {
        "id": {"type": "int", "path": "customer.id"},
        "sku": {"type": "string", "path": "$.items[0].sku", "optional": True},
        "name": {"type": "string", "aliases": ["nom"]},
    }
    outcome = lines(
        '{"id":9,"Customer":{"ID":1},"NOM":"a"}\n{"id":9,"name":"b","items":[{"sku":"s"}]}\n'
        '{"customer":null,"name":"c"}\n{"customer.id":4}\n{"customer":"x","name":"e"}',
        schema,
    )
    assert outcome.rows == [(1, None, "a"), (None, "s", "b"), (None, None, "c"), (4, None, None)]
    assert (outcome.damaged, outcome.extra) == ([(5, "bad_path")], {"id"})
    assert outcome.absent == [(1, "sku"), (3, "sku"), (4, "sku")]


def test_a_number_is_iso_whatever_the_field_says(either_path):
    schema = {"n": {"type": "float", "decimal_mark": ","}, "d": {"type": "date", "format": "%Y%m%d"}}
    outcome = lines('{"n":1.250,"d":20260131}\n{"n":"1.250","d":null}', schema)
    assert outcome.rows == [(1.25, date(2026, 1, 31)), (1250, None)]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('{"id":2,"name":"a"', "invalid_json"),
        ('{"id":02,"name":"a"}', "invalid_json"),
        ('{"id":NaN,"name":"a"}', "invalid_json"),
        (r'{"id":2,"name":"\ud800"}', "invalid_json"),
        ('{"id":2,"name":"a"}{"id":3}', "invalid_json"),
        pytest.param('{"id":' + "[" * 5000 + "]" * 5000 + "}", "invalid_json", id="deep"),
        ("[1]", "not_an_object"),
        ('{"id":2,"ID":3}', "duplicate_key"),
        ('{"other":2}', "no_fields"),
    ],
)
def test_a_bad_line_costs_no_other(text, code, either_path):
    outcome = lines(f'\ufeff{{"id":1,"name":"a"}}\r\n \r\n{text}\r\n{{"id":4,"name":"a"}}')
    assert (outcome.lines, outcome.damaged, outcome.raw) == ([1, 4], [(3, code)], [text])


@pytest.mark.parametrize(
    ("text", "path", "starts"),
    [
        ('[\r\n {"id": 1,\r\n  "name": "a"},\r\n {"id": 2}\r\n]', None, [2, 4]),
        ('[{"id":1,"name":"a"},{"id":2}]', None, [1, 2]),
        ('{"id":1,"name":"a"}\n\n{"id":2}', None, [1, 3]),
        ('{"n":[1.5],"Data":{"items":[\n{"id":1,"name":"a"},\n{"id":2}],"z":null}}', "data.items", [2, 3]),
        ('[{"items":[{"id":1,"name":"a"}]},{"items":null},\n\n{"items":[{"id":2}]}]', "items", [1, 3]),
    ],
)
@pytest.mark.parametrize("step", [1, 1000])
def test_documents(text, path, starts, step):
    outcome = load(text, PEOPLE, "a.json", step=step, serialization={"record_path": path})
    assert (outcome.rows, outcome.lines) == ([(1, "a"), (2, None)], starts)


@pytest.mark.parametrize(
    ("text", "name", "runtime", "words"),
    [
        ('{"id":1,"nam":"Secret"}\n{"id":2}', "a.jsonl", {}, "name (is it 'nam'?) is missing"),
        ('{"id":1,"name":"a"}\n{"id":1,"x":"Secret"}', "a.jsonl", {"content": {"extra_columns": "fail"}}, "lacks"),
        ('{"data":[{"id":1,"name":"Secret"}]}', "a.json", {}, "record_path"),
        ('{"data":[]}', "a.json", {"serialization": {"record_path": "items"}}, "record_path"),
        ('[{"data":[]},{}]', "a.json", {"serialization": {"record_path": "data"}}, "record_path"),
        ('[{"id":1,"name":"Secret"},\n{"id":2,"name":"Secret', "a.json", {}, "line 2"),
        ('[{"id":1,"name":"Secret"}', "a.json", {}, "cut short"),
        pytest.param("[" * 100_000, "a.json", {}, "200 levels", id="deep"),
        (" \n", "a.json", {}, "no JSON"),
        (b'{"id":1,"name":"\xe9"}', "a.json", {}, "content.encoding"),
    ],
)
def test_file_faults(text, name, runtime, words):
    message = refusal(text, PEOPLE, name, **runtime)
    assert words in message
    assert "Secret" not in message


def test_a_list_named_as_json_lines_is_read():
    assert lines('[\n{"id":1,"name":"a"},\n{"id":2}]', step=1).rows == [(1, "a"), (2, None)]


def test_an_empty_list_is_no_records():
    assert load("[]", PEOPLE, "a.json").rows == []


def test_a_user_s_reader_gets_a_local_copy():
    def reader(path):
        yield b"".join(
            json.dumps({"id": word, "name": path.name}).encode() + b"\n" for word in path.read_text().split()
        )

    assert load("1 2", PEOPLE, "in/a.edi", user_reader=reader).rows == [(1, "a.edi"), (2, "a.edi")]


def test_messages(either_path):
    outcome = messages([b'{\n "id": 1,\n "name": "a"\n}\n', b"", b"\xff", b"7", b'{"id":2}', b"{"])
    assert (outcome.rows, outcome.lines) == ([(1, "a"), (2, None)], [0, 4])
    assert outcome.damaged == [(1, "empty_record"), (2, "wrong_encoding"), (3, "not_an_object"), (5, "invalid_json")]
    assert messages(['{"name":"é"}'.encode("cp1252")], content={"encoding": "cp1252"}).rows == [(None, "é")]
    assert messages([]).rows == []


def test_csv_messages():
    outcome = messages([b'1,"a\nb"\n', b"2", b"", b"3,c\n4,d", b"5,e"], serialization={"format": "csv"})
    assert (outcome.rows, outcome.lines) == ([(1, "a\nb"), (5, "e")], [0, 4])
    assert outcome.damaged == [(1, "field_count"), (2, "empty_record"), (3, "several_rows")]


keys = st.sampled_from(["a", "A", "b", "c", "x", "é", "b.c"])
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text('a"\\\n é😀}', max_size=4)
nested = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3))
records = st.builds(json.dumps, st.dictionaries(keys, nested, max_size=4), ensure_ascii=st.booleans())


@settings(max_examples=80)
@given(st.lists(records, min_size=1, max_size=6), st.integers(0, 40))
def test_patterns_read_what_the_parser_reads(texts, cut):
    schema = {"a": "json", "c": {"type": "string", "path": "b.c", "optional": True}, "é": "string"}
    values = [text.encode() for text in [*texts, texts[0][:cut] + texts[0][cut + 1 :]]]
    one_by_one = messages(values, schema)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parsing, "_FEW_RECORDS", 1)
        assert messages(values, schema) == one_by_one


def test_wide_records():
    record = {f"k{number}": number for number in range(40)}
    text = json.dumps(record) + "\n"
    outcome = lines(text * 300 + text.replace("20,", "20,,") + text.replace("}", "}}"), dict.fromkeys(record, "int"))
    assert (set(outcome.rows), outcome.damaged) == ({tuple(range(40))}, [(301, "invalid_json"), (302, "invalid_json")])


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
@pytest.mark.parametrize("times", [1, 300])
def test_nan_and_infinity_are_read_into_a_float_and_nothing_else(name, times):
    lines = [
        '{"v": NaN, "s": "NaN"}',
        '{"v": -Infinity, "x": [NaN]}',
        '{"s": NaN}',
        '{"j": [Infinity]}',
        '{"j": "NaN"}',
    ]
    schema = {"v": "float", "s": "string", "j": "json"}
    outcome = load("\n\ufeff".join(lines * times) + "\x1a", schema, name)
    assert repr(outcome.rows) == repr(
        [(float("nan"), "NaN", None), (float("-inf"), None, None), (None, None, '"NaN"')] * times
    )
    assert outcome.damaged[:2] == [(3, "invalid_json"), (4, "invalid_json")]
    assert json.loads(outcome.originals[1]) == {"v": "-Infinity", "x": ["NaN"]}
    assert load('{"s": NaN}', {"s": "string"}, name, content={"null_values": ["NaN"]}).rows == [(None,)]
