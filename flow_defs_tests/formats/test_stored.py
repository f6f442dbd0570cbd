import json
from datetime import date

from flow_defs_tests.formats.loading import load, replay

JSON = load('{"a":1}', {"a": "int"}, "a.jsonl").reading


def test_csv_records_are_read_with_the_schema_as_it_is_now():
    first = load('Day;n;doc\n01/02/2026;1.250;"{""a"": 1}"\n', {"day": "date"})
    schema = {"day": {"type": "date", "format": "%d/%m/%Y"}, "n": "float", "doc": "json"}
    again = replay(first.originals, first.reading, schema)
    assert (again.rows, again.faults) == ([(date(2026, 2, 1), None, '{"a": 1}')], [(0, "n", "ambiguous_number")])
    assert replay(first.originals, first.reading, {"zip": "string"}).damaged == [(0, "missing_column")]


def test_a_damaged_row_lands_once_it_is_corrected():
    schema = {"id": "int", "name": "string"}
    first = load("name;id\nA;B;1\n", schema)
    texts = [first.raw[0], '"A;B";1', "a;1\nb;2", "name;id"]
    again = replay([json.dumps(text) for text in texts], first.reading, schema)
    assert (again.rows, again.lines) == ([(1, "A;B")], [1])
    assert again.damaged == [(0, "field_count"), (2, "several_rows"), (3, "repeated_header")]
    assert (again.raw[0], json.loads(again.originals[0])) == ("A;B;1", {"name": "A;B", "id": "1"})


def test_json_values_that_a_spreadsheet_made_strings():
    schema = {"id": {"type": "int", "path": "customer.id"}, "n": "int", "tags": "json"}
    stored = json.dumps({"customer": '{"id": 7}', "n": "5", "tags": "[1.10]"})
    outcome = replay([stored, json.dumps('{"n": 6}'), json.dumps('{"n": '), "[]", None], JSON, schema)
    assert outcome.rows == [(7, 5, "[1.10]"), (None, 6, None)]
    assert outcome.damaged == [(2, "invalid_json"), (3, "not_an_object"), (4, "empty_record")]


def test_a_field_s_own_name_matches_only_in_a_record_keyed_by_field_names():
    schema = {"id": {"type": "int", "path": "customer.id"}, "total": "int"}
    records = ['{"id":7,"total":3,"_source_line":2}', '{"id":1,"total":3,"note":"an order without a customer"}']
    assert replay(records, JSON, schema).rows == [(7, 3), (None, 3)]


def test_settings_made_since_fix_a_damaged_row():
    first = load('1,"a\\"b",x\n2,b\n', {"id": "int", "name": "string"}, csv={"header": False})
    schema, csv = {"id": "int", "name": "string", "more": "string"}, {"header": False, "escape": "\\"}
    assert replay([json.dumps(first.raw[0])], first.reading, schema, csv=csv).rows == [(1, 'a"b', "x")]
