import gzip
import io
import json
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import openpyxl
import polars as pl
import pytest

from flow_defs.cli.drafting.draft import add_draft
from flow_defs.problems import UsageError
from flow_defs.spec.project import read_project
from flow_defs_tests.formats.loading import load

SETTINGS = "# Our project\nsystems:\n  emr: {type: files, url: inbox}  # The drop folder\n"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "flow.yaml").write_text(SETTINGS)
    return tmp_path


def put(root, path, data):
    file = root / "inbox" / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data.encode() if isinstance(data, str) else data)
    return str(file)


def drafted(root, data, path="a.csv", **given):
    """The draft, and the sample as the drafted pipeline reads it."""
    file = put(root, path, data)
    draft = add_draft(read_project(root), "things", file, "thing", given)
    pipeline = read_project(root).pipeline("things")
    schema = {name: field.model_dump() for name, field in pipeline.source.fields.items()}
    outcome = load(Path(file).read_bytes(), schema, path, **pipeline.runtime.model_dump())
    assert not outcome.faults
    assert pipeline.runtime.errors.mode == ("forgiving" if outcome.damaged else "strict")
    return draft, outcome.rows


def workbook(rows):
    book, output = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["About this file"])
    sheet = book.create_sheet("Data")
    for row in rows:
        sheet.append(row)
    book.save(output)
    return output.getvalue()


ROW = (1, "00420", Decimal("1234.5"), date(2026, 1, 31))
RECORD = '{"id": 1, "Area Key": "00420", "total": 1234.5, "day": "2026-01-31"}'
NAMES = list(json.loads(RECORD))


@pytest.mark.parametrize(
    ("path", "data"),
    [
        ("a.csv", "Orders, January\n\nid;Area Key;total;day;\n1;00420;1.234,50;31.01.2026;\n"),
        ("a.tsv.gz", gzip.compress(b"id\tArea Key\ttotal\tday\n1\t00420\t1234.5\t31 Jan 2026\n")),
        ("a.jsonl", RECORD),
        ("a.json", f'{{"count": 1, "data": {{"items": [{RECORD}]}}}}'),
        (
            "a.parquet",
            pl.DataFrame([ROW], NAMES, orient="row").write_parquet(buffer := io.BytesIO()) or buffer.getvalue(),
        ),
        ("a.xlsx", workbook([["Orders"], [], [None, *NAMES], [None, *ROW]])),
    ],
    ids=lambda value: value if str(value).startswith("a.") else "",
)
def test_every_format_is_drafted(root, path, data):
    draft, rows = drafted(root, data, path)
    assert draft.columns == {"id": "int", "area_key": "string", "total": "decimal(18,2)", "day": "date"}
    assert rows == [ROW]


@pytest.mark.parametrize(
    ("values", "kind", "doubt"),
    [
        (["007", "12"], "string", None),
        (["+351", "+44"], "string", None),
        (["4111111111111111"], "string", None),
        (["NO"], "string", None),
        (["Yes", "no", ""], "bool", None),
        (["1e-9", "2"], "float", None),
        (["1,234", "1,234.5"], "decimal(18,2)", None),
        (["1,234", "5"], "string", "`decimal_mark`"),
        (["01/02/2026", "13/02/2026"], "date", None),
        (["01/02/2026"], "string", '"%d/%m/%Y" or "%m/%d/%Y"'),
        (["1/31/2026 8:30 PM"], "timestamp", "`timezone`"),
        (["2026-01-31T10:00:00+02:00"], "timestamp", None),
        (["1", "n/a"], "string", "content.null_values"),
        (["[1]"], "json", "json"),
        ([""], "string", "no values"),
    ],
)
def test_types_and_doubts(root, values, kind, doubt):
    draft, _ = drafted(root, "k,v\n" + "".join(f'x,"{value}"\n' for value in values))
    doubts = [note for note in draft.undecided if note.startswith("v ")]
    assert draft.columns["v"] == kind
    assert [doubt in note for note in doubts] == [True] * bool(doubt)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("1,a,b\n", ["column_1", "column_2", "column_3"]),
        ("Title\n,Name,name\n1,a,b\n", ["column_1", "Name", "name_3"]),
        ("a b,a_b,2024\n1,a,b\n", ["a_b_1", "a_b", "column_2024"]),
        ('true,__x,"#: *"\n1,a,b\n', ["true", "x", "column_3"]),
    ],
)
def test_awkward_headers(root, text, columns):
    draft, rows = drafted(root, text)
    assert (list(draft.columns), rows) == (columns, [(1, "a", "b")])


def test_keys_that_some_records_lack_are_optional(root):
    _, rows = drafted(root, '{"a": 1}\n{"a": 2, "b": {"c": 1.10}}\nnot json\n', "a.jsonl")
    assert rows == [(1, None), (2, '{"c": 1.10}')]
    assert read_project(root).pipeline("things").source.fields["b"].optional


@pytest.mark.parametrize(
    ("sample", "neighbour", "path"),
    [
        ("orders/jan.csv", "other/x.csv", "orders/*.csv"),
        ("export/orders_2026-01.csv", "export/people.csv", "export/orders_{file_date:%Y-%m}*.csv"),
        ("orders [1].csv", "orders [2].csv", "orders [[]1].csv"),
    ],
)
def test_the_path_takes_only_files_like_the_sample(root, sample, neighbour, path):
    put(root, neighbour, "other\nx\n")
    assert drafted(root, "id\n1\n", sample)[0].path == path


def test_a_sample_outside_every_system_gets_one(root):
    (root / "drop").mkdir()
    (root / "drop" / "a.csv").write_text("id\n1\n")
    draft = add_draft(read_project(root), "things", "drop/a.csv", "thing", {})
    assert read_project(root).settings.systems[draft.system].url == "drop"


def test_nothing_is_overwritten_or_left_half_done(root):
    drafted(root, "id\nÁ\n".encode("cp1252"), content={"encoding": "cp1252"})
    before = {path: path.read_bytes() for path in root.rglob("*.yaml")}
    assert before[root / "flow.yaml"].decode().startswith(SETTINGS)
    put(root, "b.csv", "id\n1\n")
    for name, file, target, given, words in [
        ("things", "b.csv", "other", {}, "already exists"),
        ("other", "b.csv", "THING", {}, "--target"),
        ("../other", "b.csv", "other", {}, "letters, digits"),
        ("other", "none.csv", "other", {}, "no file"),
        ("other", "a.csv", "other", {}, "content.encoding"),
        ("other", "b.csv", "other", {"reprocess": {"reset": True}}, "every run"),
    ]:
        with pytest.raises(UsageError, match=words):
            add_draft(read_project(root), name, file, target, given)
    assert {path: path.read_bytes() for path in root.rglob("*.yaml")} == before


def test_the_draft_runs_as_written(root):
    def flow(*arguments):
        command = [Path(sys.executable).with_name("flow"), *arguments, "--json"]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    put(root, "orders/a.csv", "Order No.,group,zip\n1,a,00420\n")
    assert flow("new", "orders", "--from", "inbox/orders/a.csv")["file"] == "pipelines/orders.yaml"
    assert flow("run", "orders")["status"] == "succeeded"
    assert flow("query", "SELECT * FROM orders") == [{"order_no": 1, "group": "a", "zip": "00420"}]
