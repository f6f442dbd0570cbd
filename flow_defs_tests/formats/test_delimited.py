import json
import subprocess
import sys
from datetime import date
from decimal import Decimal

import pytest

from flow_defs.formats.reading import parse_chunks
from flow_defs_tests.formats.loading import chunks_of, load, options_for, refusal

PEOPLE = {"id": "int", "name": "string"}
TWO = [(1, "Ana"), (2, "Bo")]


@pytest.mark.parametrize(
    "text",
    [
        "id,name\n1,Ana\n2,Bo",
        "\ufeffid,name\r\n1,Ana\r\n2,Bo\r\n\x1a",
        "id,name\r1,Ana\r2,Bo\r",
        "id,name\r\n1,Ana\r2,Bo\n",
        "id,name\r\r\n1,Ana\r\r\n2,Bo\r\r\n",
        " NAME ;Id\nAna;1\nBo;2\n",
        "id\tname\n1\tAna\n\t\n2\tBo\n",
        "id|name|\n1|Ana|\n2|Bo|\n",
        '"id","name"\n"1","Ana"\n"",""\n"2","Bo"\n',
        'id, "name"\n1, "Ana" \n2, Bo\n',
        'sep=;\nPeople, "all\n\n;\nid;name\n\n1;Ana\n  \n;;;\n2;Bo\n;\n',
        "Exported:,2026-01-31\nid,name\n1,Ana\n2,Bo\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text):
    outcome = load(text, PEOPLE, content={"extra_columns": "fail"})
    assert (outcome.rows, outcome.damaged, outcome.extra) == (TWO, [], set())


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("1;Ana\n2;Bo\n", {"header": False}),
        ("a,b\nAna,1\nBo,2\n", {"header_override": ["name", "id"]}),
        ("Title\n\nAna|x|1\nBo|y|2\n", {"header": False, "header_override": ["name", "z", "id"], "skip_rows": 1}),
        ('id,name\n1,Ana\n2,Bo\n"Notes\nend\n\n,\n', {"skip_footer": 2}),
        ("id§name\n1§«Ana«\n2§Bo\n", {"delimiter": "§", "quote": "«"}),
        ("id name\n1 'Ana'\n2 Bo\n", {"delimiter": " ", "quote": "'"}),
        ("id,name\n1,Ana\n2,Bo\n", {"quote": "", "escape": "\\"}),
    ],
)
def test_settings(text, settings):
    outcome = load(text, PEOPLE, csv=settings, step=3)
    assert (outcome.rows, outcome.damaged) == (TWO, [])


def test_text_stays_as_written():
    rows = load('name\n00420\nNA\nNone\n5" nail\nx^y\n"a\r\nb"\nc\ufeffd\n', {"name": "string"}).rows
    assert [name for (name,) in rows] == ["00420", "NA", "None", '5" nail', "x^y", "a\r\nb", "c\ufeffd"]


@pytest.mark.parametrize("start", ["x^", "(\u00b5/", "#"])
def test_a_chunk_that_starts_like_an_archive_is_still_text(start):
    assert load(f"name,id\n{start}a,1\n", PEOPLE).rows == [(1, f"{start}a")]


def test_escapes():
    text = 'id,name\n1,"a\\"b\\\\"\n2,C:\\data\n3,a\\,b\n'
    assert load(text, PEOPLE, csv={"escape": "\\"}).rows == [(1, 'a"b\\'), (2, "C:\\data"), (3, "a,b")]
    assert load('id,name\n1,"a\n', PEOPLE, csv={"quote": ""}).rows == [(1, '"a')]


def test_lines_are_physical():
    outcome = load('Title\nid,name\n1,"a\nb\r\nc"\n\n2,d\nx,e\n', PEOPLE)
    assert (outcome.lines, outcome.faults) == ([3, 7, 8], [(8, "id", "invalid_number")])


@pytest.mark.parametrize(
    ("row", "code"),
    [
        ("9,Ana,extra", "field_count"),
        ("9", "field_count"),
        ("9" + "," * 50, "field_count"),
        ('9,"Ana', "bad_quote"),
        ('"9,Ana', "bad_quote"),
        ('9,"Ana" Silva', "bad_quote"),
        ('9,"two\nlines",extra', "field_count"),
        ("id,name", "repeated_header"),
    ],
)
@pytest.mark.parametrize("last", ["Bo", '"Bo"', '",Bo"', '"B\no"'])
def test_damage_stays_in_its_row(row, code, last):
    outcome = load(f"id,name\n1,Ana\n{row}\n2,Cy\n3,{last}\n", PEOPLE)
    assert outcome.rows == [(1, "Ana"), (2, "Cy"), (3, last.strip('"'))]
    assert (outcome.damaged, outcome.raw) == ([(3, code)], [row])


def test_two_stray_quotes_do_not_take_the_rows_between_them():
    outcome = load('id,name\n"1,Ana\n2,Bo\n3,Cy\n4,5"\n', PEOPLE)
    assert (outcome.lines, outcome.damaged) == ([3, 4, 5], [(2, "bad_quote")])


@pytest.mark.parametrize("row", ['1,"a', 'a","b', '"', '1,"""', '"a"x'])
def test_a_file_of_stray_quotes_is_read_to_its_end(row):
    outcome = load("id,name,x\n" + f"{row}\n" * 5000 + "end,end,end\n" * 2, {"id": "string", "name": "string"})
    assert outcome.rows[-1] == ("end", "end")


def test_aliases_optional_and_extra_columns():
    schema = {"id": {"type": "int", "aliases": ["No."]}, "zip": {"type": "string", "optional": True}}
    outcome = load("no.,Note,Note,\n1,a,b,c\n", schema)
    assert (outcome.rows, outcome.extra) == ([(1, None)], {"Note", "column 4"})
    assert json.loads(outcome.originals[0]) == {"no.": "1", "Note": "a", "Note (2)": "b", "column 4": "c"}
    assert load("id,\n1,\n2,x\n", schema, content={"extra_columns": "fail"}).damaged == [(3, "extra_column")]


def test_a_header_alone_is_no_records():
    assert load("id,name", PEOPLE).rows == []
    assert load("\n\n", PEOPLE, csv={"header": False}).rows == []


def test_a_statistics_office_export():
    text = 'Fläche;;\n;;qkm\n31.12.2015;01;  15802,51\n01.02.2015;02;-\n____\n"© Amt\nStand"\n'.encode("cp1252")
    schema = {"day": {"type": "date", "format": "%d.%m.%Y"}, "code": "string", "area": "decimal(9,2)"}
    csv = {"header": False, "skip_rows": 2, "skip_footer": 3}
    outcome = load(text, schema, csv=csv, content={"encoding": "cp1252", "null_values": ["-"]})
    assert outcome.rows == [(date(2015, 12, 31), "01", Decimal("15802.51")), (date(2015, 2, 1), "02", None)]
    assert "content.encoding" in refusal(text, schema, csv=csv)


def test_a_dot_has_two_readings_between_semicolons():
    assert load("n;x\n1.250;a\n1.25;b\n", {"n": "float"}).faults == [(2, "n", "ambiguous_number")]
    assert load("n,x\n1.250,a\n", {"n": "float"}).rows == [(1.25,)]


@pytest.mark.parametrize(
    ("data", "runtime", "words"),
    [
        (b"", {}, "zero bytes"),
        ("id,nme\n1,a\n", {}, "name (is it 'nme'?) is missing"),
        ("id,name,NAME\n", {}, "'name' (column 2), 'NAME' (column 3)"),
        ("id,name,x\n", {"content": {"extra_columns": "fail"}}, "content.extra_columns"),
        ("1,Secret\n2,Secret\n", {}, "csv.header"),
        ("id;name\n", {"csv": {"delimiter": ","}}, "csv.delimiter"),
        ("1,Secret\n2,Secret\n3,Secret\nid,name\n4,a\n", {}, "csv.skip_rows"),
        ("1;Secret,5\n", {"csv": {"header": False}}, "csv.delimiter"),
        ("1,Secret,3\n", {"csv": {"header": False}}, "has 3 fields"),
        ("\n1,Secret\n", {"csv": {"header_override": ["id", "name"]}}, "csv.header to false"),
        ("a,b\n", {"csv": {"header_override": ["id", "x"]}}, "does not name name"),
        ("id,name\n".encode("utf-16"), {}, "content.encoding"),
        ("id,name\n".encode("utf-16-le"), {}, "content.encoding"),
        ("\ufeffid,name\n", {"content": {"encoding": "cp1252"}}, "content.encoding"),
        pytest.param(b"id,name\n" + b"1,a\n" * 100_000 + b"2,Secret\xe9", {}, "content.encoding", id="late byte"),
        pytest.param("id,name" + ",x" * 10_000 + "\n", {}, "limit of 10,000", id="wide"),
        pytest.param("id,name\n1," + "x" * (33 << 20), {}, "limit of 32 MB", id="long"),
    ],
)
def test_a_file_fault_names_its_cause_and_no_value(data, runtime, words):
    message = refusal(data, PEOPLE, **runtime)
    assert words in message
    assert "Secret" not in message


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "cp1252", "cp037", "gb18030", "UTF8"])
def test_encodings(encoding):
    data = "id,name\r\n1,Zoë\r\n".encode(encoding)
    assert load(data, PEOPLE, content={"encoding": encoding}, step=5).rows == [(1, "Zoë")]


def test_small_files_are_parsed_together():
    options = options_for(PEOPLE)
    files = [b"id,name,x\n1,Ana,\n", b"id,name,x\n\n2,Bo,\n3\n"]
    chunks = [chunk for part, data in enumerate(files) for chunk in chunks_of(data, options, "a", part)]
    batch = parse_chunks(chunks, options)
    assert chunks[0].layout == chunks[1].layout
    assert (batch.places.rows(), batch.damaged.row(0)[:2]) == ([(0, 2), (1, 3)], (1, 4))
    assert batch.extra_columns == {0: ("x",), 1: ("x",)}


def test_chunks_respect_both_limits():
    data = b"id,name\n" + b"1,Ana\n" * 100_000

    def sizes(**chunking):
        chunks = chunks_of(data, options_for(PEOPLE, chunking=chunking))
        return [(chunk.records, chunk.size) for chunk in chunks]

    assert sizes(records=60_000) == [(60_000, 360_000), (40_000, 240_000)]
    assert sizes(megabytes=0.5) == [(87_381, 524_286), (12_619, 75_714)]
    assert sizes(records=1, enabled=False) == [(100_000, 600_000)]


def test_reading_csv_imports_nothing_heavy_but_polars():
    script = (
        "import sys; from flow_defs_tests.formats.loading import load;"
        "load('a,b\\nx,31 Jan 2026\\n', {'a': 'decimal(5,2)', 'b': 'timestamp'});"
        "print({'numpy', 'pandas', 'pyarrow', 'duckdb', 'python_calamine'} & set(sys.modules))"
    )
    root = __file__.rpartition("flow_defs_tests")[0]
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root).stdout == "set()\n"
