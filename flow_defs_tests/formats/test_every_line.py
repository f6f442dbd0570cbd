"""Titles, footers, totals and control lines, in CSV and in workbooks alike."""

import pytest

from flow_defs.records.batch import FileFault
from flow_defs_tests.formats.loading import load, saved_as, workbook

TYPED = {"id": "int", "name": "string", "qty": "int"}
HEADER, ROWS = "id,name,qty\n", "1,Ann,10\n2,Bo,25\n3,Cy,7\n"
NAME_FIRST = {"name": "string", "city": "string", "amount": "decimal(9,2)"}
SALES = "name,city,amount\nAnn,Oslo,10.50\nBo,Lima,20\n"
TEXT = {"name": "string", "type": "string"}


@pytest.fixture(params=["csv", "xlsx"])
def read(request):
    def read(text, schema=TYPED, **settings):
        data, name = saved_as(request.param, text)
        return load(data, schema, name, **settings)

    return read


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        (ROWS + "4,Di,\n" + HEADER, TYPED),
        ("4,,\n" + HEADER + ROWS, TYPED),
        (",Di,\n" + HEADER + ROWS, TYPED),
        ("4,Di\n" + HEADER + ROWS, TYPED),
        ("x,Di,4\n" + HEADER + ROWS, TYPED),
        ("4,Di,1\n\nStock report\nOslo\nMarch\nPage 1\n" + HEADER + ROWS, TYPED),
        ("who,qty,id\nDi,4,4\n" + HEADER + ROWS, TYPED),
        ("id,nme,qty\n" + ROWS * 100 + HEADER + "4,Di,1\n", TYPED),
        ("Di,,\n" + SALES, NAME_FIRST),
        ("Di,Pune,n/a\n" + SALES, NAME_FIRST),
        ("head,text\nbase,\nname,type\nowner,text\n", TEXT),
        ("base,\nname,type\nowner,text\n", TEXT),
        ("Ann\nname\nZed\n", {"name": "string"}),
    ],
)
def test_a_line_above_the_header_that_could_be_a_record_fails_the_file(read, text, schema):
    with pytest.raises(FileFault, match=r"csv.skip_rows to (\d+)") as caught:
        read(text, schema)
    above = int(str(caught.value).rpartition(" to ")[2].split()[0])
    assert read(text, schema, csv={"skip_rows": above}).skipped == [
        number for number, line in enumerate(text.splitlines()[:above], 1) if line
    ]


@pytest.mark.parametrize(
    "title",
    [
        "Sales report",
        "Sales Report,,",
        "Acme Holdings Ltd,,",
        "Account:,123",
        "Account:,123,",
        "Exported on 2026-01-31,Page 1,",
        ",,Amounts in EUR",
        "Name,City,Amount in EUR",
        "# made by hand",
    ],
)
def test_titles_are_skipped_and_counted(read, title):
    outcome = read(f"{title}\n\n{SALES}", NAME_FIRST)
    assert (outcome.lines, outcome.skipped, outcome.damaged) == ([4, 5], [1], [])


@pytest.mark.parametrize(
    "footer",
    [
        "Total,,30.50",
        "Total,,99",
        ",,30.50",
        "Source: ERP,,",
        "End of report",
        "TRAILER,2,30.50",
        "T,2,30.50",
        "Rows:,2,",
    ],
)
def test_totals_and_footnotes_go_with_skip_footer(read, footer):
    outcome = read(f"{SALES}\n{footer}\n\n", NAME_FIRST, csv={"skip_footer": 1})
    assert (outcome.lines, outcome.skipped, outcome.damaged) == ([2, 3], [5], [])


@pytest.mark.parametrize("last", ["4,Di,1\n", "4,Di,\n", "4,,\n", "4,Di,1", "4,D", "4,Di,42\n", "4,Di,1\nTotal,,43\n"])
def test_skip_footer_drops_no_ordinary_record(read, last):
    with pytest.raises(FileFault, match=r"cut short.*complete\.trailer"):
        read(HEADER + ROWS + last, csv={"skip_footer": len(last.splitlines())})


@pytest.mark.parametrize(
    ("last", "is_total"),
    [
        ("Total,,42", True),
        (",TOTAL:,42", True),
        (",,42", True),
        ("6,,42", True),
        ("4,Grand total,42", True),
        (",Total,", False),
        ("4,Di,42", False),
        ("6,Di,42", False),
        ("4,,42", False),
        (",,41", False),
        ("4,Total,5", False),
    ],
)
@pytest.mark.parametrize("schema", [TYPED, dict.fromkeys(TYPED, "string")], ids=["typed", "strings"])
def test_a_row_of_totals_is_a_bad_record(read, last, is_total, schema):
    outcome = read(f"{HEADER}{ROWS}{last}\n", schema, chunking={"records": 2})
    assert outcome.damaged == [(5, "totals_row")] * is_total
    assert len(read(f"{HEADER}{ROWS}{last}\n", schema, csv={"totals_row": "load"}).rows) == 4


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (SALES + "Total,,30.5\nSource: ERP,,\n", 4),
        (SALES + "Total,All,30.51\n", 4),
        (SALES + "Cy,Pune,lots\nTotal,All,50\n", 5),
        (SALES + "Subtotal,A,30.5\nCy,Pune,1\nSum of all,B,31.5\n", 6),
        ("name,city,amount\nAnn,Oslo,$5\nBo,Lima,(2)\n,,$3\n", 4),
    ],
    ids=["above a footnote", "rounded", "an unreadable amount", "subtotals", "currency"],
)
def test_totals_as_reports_have_them(read, text, line):
    assert read(text, NAME_FIRST).damaged == [(line, "totals_row")]


def test_a_record_that_lacks_what_another_lacks_too_is_a_record(read):
    assert read("name,city,amount\nAnn,,10\nBo,Lima,20\nCy,,30\n", NAME_FIRST).damaged == []


@pytest.mark.parametrize(("total", "damaged"), [("60.000,00", [(40_002, "totals_row")]), ("59.998,50", [])])
def test_a_long_file_is_read_again_to_add_it_up(total, damaged):
    text = "name;city;amount\n" + "Ann;Oslo;1,50\n" * 40_000 + f";;{total}\n"
    assert load(text, NAME_FIRST, step=4096).damaged == damaged


TRAILER = {"trailer": r"^TRAILER,(?P<count>\d+)$"}


def test_control_lines_are_checked_and_skipped(read):
    complete = {"header": r"HDR,(?P<count>\d+)", **TRAILER}
    outcome = read(f"\nHDR,4\n{HEADER}{ROWS}x,Di,1\n\nTRAILER,4,\n\n", complete=complete)
    assert (outcome.lines, outcome.skipped) == ([4, 5, 6, 7], [2, 9])
    assert read(f"HDR,3\n{ROWS}TRAILER,3\n", complete=complete, csv={"header": False}).lines == [2, 3, 4]
    assert read(f"{HEADER}{ROWS}Checked by Ann\nTRAILER,3\n", complete=TRAILER, csv={"skip_footer": 2}).skipped == [
        5,
        6,
    ]


@pytest.mark.parametrize("text", [HEADER + "TRAILER,0\n", "TRAILER,0"])
def test_a_trailer_without_records_is_an_empty_file(read, text):
    outcome = read(text, complete=TRAILER)
    assert (outcome.rows, len(outcome.skipped)) == ([], 1)


@pytest.mark.parametrize(
    ("text", "complete", "words"),
    [
        (HEADER + ROWS, TRAILER, "complete.trailer"),
        (HEADER, TRAILER, "complete.trailer"),
        (HEADER + "TRAILER,3\n" + ROWS, TRAILER, "complete.trailer"),
        (HEADER + ROWS + "TRAILER,4\n", TRAILER, "counts 4 records, but the file has 3"),
        ("TRAILER,4\n", TRAILER, "counts 4 records, but the file has 0"),
        (HEADER + ROWS + "4,TRAILER,4\n", {"trailer": "TRAILER"}, "complete.trailer"),
        (HEADER + ROWS, {"header": "HDR"}, "complete.header"),
        ("HDR,2\n" + HEADER + ROWS, {"header": r"HDR,(?P<count>\d+)"}, "counts 2 records"),
    ],
)
def test_a_missing_or_wrong_control_line_fails_the_file(read, text, complete, words):
    with pytest.raises(FileFault, match=words):
        read(text, complete=complete)


def test_control_lines_in_json_lines_and_nowhere_else():
    complete = {"header": "BEGIN", "trailer": r'\{"count": (?P<count>\d+)\}'}
    outcome = load('BEGIN\n{"id": 1}\n\nbroken\n{"count": 2}\n\n', {"id": "int"}, "a.jsonl", complete=complete, step=3)
    assert (outcome.lines, outcome.damaged, outcome.skipped) == ([2], [(4, "invalid_json")], [1, 5])
    with pytest.raises(FileFault, match="needs lines"):
        load('[{"id": 1}]', {"id": "int"}, "a.json", complete=complete)


def test_lines_between_the_header_and_the_records(read):
    assert read(f"{HEADER}--,----,---\n{ROWS}").skipped == [2]
    assert read(f"{HEADER}-,-,-\n{ROWS}").skipped == []
    assert read(f"{HEADER},,[kg]\n{ROWS}", csv={"skip_after_header": 1}).lines == [3, 4, 5]
    with pytest.raises(FileFault, match="skip_after_header"):
        read(HEADER + ROWS, csv={"skip_after_header": 1})


def test_a_joined_export_with_other_names_or_another_order(read):
    strings = dict.fromkeys(TYPED, "string")
    assert read(f"{HEADER}{ROWS}ID,Name,quantity\n4,Di,1\n", strings).damaged == [(5, "repeated_header")]
    assert "another order" in read(f"{HEADER}{ROWS}qty,name,id\n1,Di,4\n").file_faults[0]


def test_names_by_position_must_not_contradict_the_header(read):
    csv = {"header_override": ["id", "name", "qty"]}
    assert len(read("No.,name,Count\n" + ROWS, csv=csv).rows) == 3
    with pytest.raises(FileFault, match="header_override"):
        read("qty,name,id\n" + ROWS, csv=csv)


def test_a_field_can_take_a_repeated_or_nameless_column(read):
    schema = {"note": "string", "more": {"type": "string", "aliases": ["note (2)"]}, "column 1": "int"}
    assert read(",note,Note\n1,a,b\n", schema).rows == [("a", "b", 1)]


WORDS = dict.fromkeys(["name", "city", "team"], "string")


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        ("Sales report,Bob,open\nPrice list,Ann,done\nname,city,team\n", WORDS),
        ("Zed, Rome, Blue\nname,city,team\n", WORDS),
        ("# 1001,a,2\n" + HEADER, TYPED),
        ("Zed,TBD,TBD\nname,city,amount\n", NAME_FIRST),
        ("Zed Data Ltd,Rome,Blue\nname,city,team\nAnn Lee,Paris,Red\n", WORDS),
        ("Zed Systems,,\n" + SALES, NAME_FIRST),
    ],
)
def test_a_record_does_not_pass_for_a_title_by_its_words(read, text, schema):
    with pytest.raises(FileFault, match="could be a record"):
        read(text, schema)


@pytest.mark.parametrize("schema", [TYPED, dict.fromkeys(TYPED, "string")], ids=["typed", "strings"])
def test_a_label_needs_no_colon_where_no_record_starts_with_a_word(read, schema):
    assert read("Account number,12345678\nRun date,2026-01-31\n" + HEADER + ROWS, schema).skipped == [1, 2]


@pytest.mark.parametrize("name", ["Max", "Page", "Total Wine"])
def test_a_record_does_not_pass_for_a_footer_by_its_name(read, name):
    with pytest.raises(FileFault, match="cut short"):
        read(f"{SALES}{name},Rome,1\n", NAME_FIRST, csv={"skip_footer": 1})
    assert read(f"{SALES}Total,,30.5\n{name},Rome,1\n", NAME_FIRST, csv={"skip_footer": 2}).skipped == [4, 5]


@pytest.mark.parametrize("first", ["1,Ann,TBD", ",Ann,"])
def test_header_override_replaces_no_record(read, first):
    with pytest.raises(FileFault, match="looks like a record"):
        read(f"{first}\n{ROWS}", csv={"header_override": list(TYPED)})


def test_totals_are_found_above_averages_and_not_in_row_numbers(read):
    assert read(SALES + "Total,,30.5\nAverage,,15.25\n", NAME_FIRST).damaged == [(4, "totals_row")]
    assert read("id,name\n1,Ann\n2,Bo\n3,\n", {"id": "int", "name": "string"}).damaged == []
    dated = "id,name,day\n1,Ann,2026-01-01\n2,Bo,2026-01-02\n3,,2026-01-03\n"
    assert read(dated, {"id": "int", "name": "string", "day": "date"}).damaged == []


def test_a_record_may_hold_the_names_of_columns(read):
    outcome = read("home,away,goals\nHome,Away,1\nAway,Home,2\n", {"home": "string", "away": "string", "goals": "int"})
    assert (len(outcome.rows), outcome.file_faults) == (2, [])


def test_a_joined_header_is_found_in_spite_of_spaces():
    assert "another order" in load(b"name,city,team\nA,b,c\n city , name , team\nb,A,c\n", WORDS).file_faults[0]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"id": "string", "body": "string"}, "Hi Bob,\nThanks for this,\nRegards,\nAnn"),
        ({"id": "int", "body": "string"}, "[\n1,\n2,\n3,\n4\n]"),
        ({"body": "string"}, "one\ntwo\nthree"),
    ],
)
def test_text_with_commas_in_its_lines_is_one_value(schema, value):
    row = ("1," if "id" in schema else "") + f'"{value}"'
    assert [row[-1] for row in load(f"{','.join(schema)}\n{row}\n".encode(), schema).rows] == [value]


def test_ditto_marks_on_two_lines_do_not_join_them():
    outcome = load(b'id,qty,name\n1,5,Ann\n2,6,"\n3,7,"\n', {"id": "int", "qty": "string", "name": "string"})
    assert outcome.damaged == [(3, "bad_quote"), (4, "bad_quote")]


def test_a_short_row_among_rows_with_a_trailing_separator_is_the_bad_one():
    assert load(f"{HEADER}1,a,2,\n2,b,\n3,c,4,\n".encode(), TYPED).lines == [2, 4]


@pytest.mark.parametrize("other", [[[2, None, 3], [3, "c", 4]], [["id", "who", "qty"], [2, "b", 3]]])
def test_a_sheet_that_goes_on_is_not_passed_over(other):
    first = [list(TYPED), [1, "a", 2]]
    with pytest.raises(FileFault, match=r"serialization\.sheet"):
        load(workbook(A=first, B=other), TYPED, "a.xlsx")
    assert len(load(workbook(A=first, B=[["Total", None, 2]]), TYPED, "a.xlsx").rows) == 1
