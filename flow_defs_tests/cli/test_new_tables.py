"""A draft finds the table among the lines of a file, or asks; and takes in all the files that it is given."""

import io
from datetime import date
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flow_defs.spec.project import read_project
from flow_defs_tests.formats.loading import saved_as


def draft(box, given, *settings):
    return box.cli("new", "t", "--from", given, *(word for one in settings for word in ("--set", one)), "--json")


def loaded(box):
    box.load("t")
    return [tuple(row.values()) for row in box.ask("query", "SELECT * FROM t ORDER BY ALL")]


@pytest.fixture(params=["csv", "xlsx"])
def put(request, box):
    def put(text):
        data, name = saved_as(request.param, text)
        return box.put(f"t/{name}", data)

    return put


@pytest.mark.parametrize(
    ("text", "columns", "records", "skipped"),
    [
        ("Name,Team\nAnn,Red,\nBo,Blue,\n", {"Name": "string", "Team": "string"}, 2, []),
        ("Name,Age,\nAnn,5\nBo,6\n", {"Name": "string", "Age": "int"}, 2, []),
        ("1,Ann,,\n2,,,\n3,Cy,Oslo,5\n4,Di,Lima,6\n", ["int", "string", "string", "int"], 4, []),
        ("0.0e+00,1.5e+00\n2.5e+00,3.0e+00\n", ["float", "float"], 2, []),
        ("Ann,1990\nBo,1985\n", ["string", "int"], 2, []),
        ("P001,Ann\nP002,Bo\n", ["string", "string"], 2, []),
        ("Stock report,\n\n1,Ann\n2,Bo\n", ["int", "string"], 2, [1]),
        ("id,name,,\n1,Ann,,\n2,Bo,call,now\n", ["int", "string", "string", "string"], 2, []),
        ("id,qty\n--,---\n1,3\n2,NULL\n\n(2 rows affected)\n", {"id": "int", "qty": "int"}, 2, [2, 6]),
        ("Site,Temp,Flow\n,[°C],[l/s]\nA,21,3\nB,22,4\n", {"Site": "string", "Temp": "int", "Flow": "int"}, 2, [2]),
        ("Region,2026-01,2026-02\nNorth,5,6\nSouth,7,8\n", ["string", "int", "int"], 2, []),
        ("Region,2025,2026\nNorth,5,6\nSouth,7,8\n", ["string", "int", "int"], 2, []),
        ("What,,How many,\nitem,id,qty,box\nNut,1,5,A\nBolt,2,6,B\n", ["string", "int", "int", "string"], 2, [1]),
        ("Account:,123\n,,Sales\nid,item,qty\n1,Nut,5\n2,Bolt,6\n", ["int", "string", "int"], 2, [1, 2]),
        ("id,item,qty\n1,Nut,5\n2,Bolt,7\nTotal,,12\nSource: ERP,,\n", ["int", "string", "int"], 2, [4, 5]),
        ("item,qty\nNut,5\nBolt,7\nTotal,1\n", ["string", "int"], 3, []),
        ("item,qty\nNut,5\nHex Bolt,7\nWing Nut,\n", ["string", "int"], 3, []),
        ("report name,owner\nq,Ann\nr,Bo\n", {"report_name": "string", "owner": "string"}, 2, []),
        ("id,name,amt\n1,Ann,2\n2,Bo,3\nTRAILER,2,5\n", ["int", "string", "int"], 2, [4]),
        ("Account:,123\nBalance:,5\nid,item,qty\n1,Nut,5\n2,Bolt,6\n", ["int", "string", "int"], 2, [1, 2]),
        ("firm,city,staff\nAcme,Oslo,3\nBolt,Rome,4\nZed Systems,,\n", ["string", "string", "int"], 3, []),
        ("notes\nx\ny\n", {"notes": "string"}, 2, []),
    ],
)
def test_the_table_is_found(box, put, text, columns, records, skipped):
    outcome = draft(box, put(text))
    assert outcome.status == 0, outcome.err
    types = outcome.json["columns"]
    assert (types if isinstance(columns, dict) else list(types.values())) == columns
    assert [line["line"] for line in outcome.json["skipped_lines"]] == skipped
    result = box.load("t")
    assert (result.records_passed, result.records_rejected, result.lines_skipped) == (records, 0, len(skipped))


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("1,Ann,5\n2,Bo,\nid,name,qty\n3,Cy,7\n", {"csv.skip_rows=2": 1, "csv.header=false": 4}),
        ("head,text\nbase,\nname,type\nowner,text\n", {"csv.skip_rows=2": 1, "csv.header=false": 4}),
        ("Ann,Red\nBo,Blue\nCy,Red\n", {"csv.header=true": 2, "csv.header=false": 3}),
        ("x,Ann,5\n2,Bo,6\n3,Cy,7\n", {"csv.header=true": 2, "csv.header=false": 3}),
        ("Ann,,\nBo,Oslo,6\nCy,Lima,7\n", {"csv.skip_rows=1": 2, "csv.header=false": 3}),
        ("Zed Systems Group Ltd,,\nBo,Oslo,6\nCy,Lima,7\n", {"csv.skip_rows=1": 2, "csv.header=false": 3}),
        ("Ann,unknown,n/a\nBo,3,4.5\nCy,4,5.5\n", {"csv.header=true": 2, "csv.header=false": 3}),
        ("style,8,10,12\nA,1,2,3\nB,3,4,5\n", {"csv.header=true": 2, "csv.header=false": 3}),
        ("who,t,p\n,$,-\nAnn,2,3\nBo,5,6\n", {"csv.skip_after_header=1": 2, "csv.skip_after_header=0": 3}),
        ("id,t,p\nno,degC,bar\n1,2,3\n4,5,6\n", {"csv.skip_after_header=1": 2, "csv.skip_after_header=0": 3}),
    ],
)
@pytest.mark.parametrize("answer", [0, 1])
def test_where_it_cannot_tell_it_writes_nothing_and_asks(box, put, text, answers, answer):
    file, before = put(text), (box.root / "flow.yaml").read_text()
    setting, records = list(answers.items())[answer]
    outcome = draft(box, file)
    assert (outcome.status, f"--set {setting}" in outcome.err) == (2, True), outcome.err
    assert (box.listing("pipelines"), (box.root / "flow.yaml").read_text()) == ([], before)
    assert draft(box, file, setting).status == 0
    assert box.load("t").records_read == records


def test_leading_rows_of_another_width_are_records(box):
    assert draft(box, box.put("t/a.csv", "1,Ann\n2,Bo,Oslo\n3,Cy,Lima\n")).json["skipped_lines"] == []
    result = box.load("t")
    assert (result.records_passed, result.records_rejected) == (2, 1)


def test_repeated_names_are_not_taken_by_position(box):
    draft(box, box.put("t/a.csv", "id,net,gross,note,note\n1,10,12,a,b\n"))
    box.put("t/b.csv", "id,gross,net,note,note\n2,24,20,c,d\n")
    assert loaded(box) == [(1, 10, 12, "a", "b"), (2, 20, 24, "c", "d")]


@pytest.mark.parametrize("given", ["inbox/t", "inbox/t/", "t", "inbox/t/**/*.csv"])
def test_one_pipeline_for_a_folder_or_a_glob(box, given):
    box.put("t/a.csv", "id,day,amount\n1,2026-01-02,5\n")
    box.put("t/b.csv", "Export\nday;id;amount;note\n13/01/2026;2;6,5;x\n02/01/2026;3;7;y\n")
    box.put("t/old/c.CSV", "id,day,amount\n4,14 Jan 2026,8\n")
    for other in ("t/README.md", "t/_temporary/d.csv", "other/e.csv"):
        box.put(other, "something else\nx\n")
    assert draft(box, given).json["path"] == "t/**/*.csv"
    fields = read_project(box.root).pipeline("t").source.fields
    assert [name for name, field in fields.items() if field.optional] == ["note"]
    assert fields["day"].format == ("%Y-%m-%d", "%d/%m/%Y", "%d %b %Y")
    assert [row[1:3] for row in loaded(box)] == [
        (str(date(2026, 1, day)), f"{Decimal(amount):.2f}") for day, amount in ((2, 5), (13, "6.5"), (2, 7), (14, 8))
    ]


def test_a_folder_in_a_bucket(box, bucket):
    box.system("lake", type="files", url=bucket.url, endpoint_url=bucket.endpoint)
    with box.services() as services:
        for name, text in (("a", "id\n1\n"), ("b", "id,n\n2,3\n")):
            services.system_store("lake").write(f"in/{name}.csv", text.encode())
    assert draft(box, f"{bucket.url}/in").json["path"] == "in/*.csv"
    assert loaded(box) == [(1, None), (2, 3)]


def test_files_that_do_not_belong_together_are_refused(box):
    first, second = box.put("t/a.csv", "id,n\n1,2\n"), box.put("t/b.csv", "name,city\nAnn,Oslo\n")
    assert "other columns" in draft(box, "inbox/t").err
    assert "quotes" in box.cli("new", "t", "--from", first, second).err
    assert "No file matches" in draft(box, "inbox/t/*.json").err


def test_a_double_is_a_float_however_round_and_infinity_is_no_date(box):
    def parquet(number, micros):
        output = io.BytesIO()
        pq.write_table(pa.table({"n": number, "until": pa.array(micros, pa.timestamp("us"))}), output)
        return output.getvalue()

    columns = draft(box, box.put("t/a.parquet", parquet([21.5, 20.25], [0, 2**63 - 1]))).json["columns"]
    assert columns == {"n": "float", "until": "timestamp"}
    box.put("t/b.parquet", parquet([21.337], [0]))
    assert [row[0] for row in loaded(box)] == [21.337, 21.5]
    assert [(error["line"], error["code"]) for error in box.errors("t")] == [(2, "out_of_range")]


def test_nan_in_json_makes_a_float(box):
    outcome = draft(box, box.put("t/a.jsonl", '{"v": 1.5}\n{"v": NaN}\n{"v": -Infinity}\n'))
    assert outcome.json["columns"] == {"v": "float"}
    box.load("t")
    assert sorted(map(str, pl.read_parquet(box.delta("t").file_uris())["v"])) == ["-inf", "1.5", "nan"]


def test_a_name_that_looks_like_a_variable_stays_a_name(box):
    assert draft(box, box.put("t/a.csv", "id,${HOME}\n1,x\n")).status == 0
    assert loaded(box) == [(1, "x")]


def test_one_file_does_not_choose_the_decimal_mark_for_another(box):
    box.put("t/a.csv", "id;v\n1;1.250,50\n")
    assert draft(box, box.put("t/b.csv", "id,v\n3,1.250\n").parent).json["columns"]["v"] == "string"


def test_it_asks_whether_a_quote_is_a_stray_one(box):
    file = box.put("t/a.csv", 'id,name\n1,"Ann\n2,Bo\n3,Cy\n4,Di"\n5,Ed\n')
    assert "--set csv.multiline=true" in draft(box, file).err
    assert draft(box, file, "csv.multiline=true").status == 0
    assert box.load("t").records_passed == 2
