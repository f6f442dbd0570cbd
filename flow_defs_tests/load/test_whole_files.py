"""What only a whole file shows, and what becomes of the lines that are not records."""

import json
from decimal import Decimal

import pytest

from flow_defs_tests.formats.loading import workbook

SCHEMA = {"name": "string", "day": "date", "amount": "decimal(9,2)"}
HEADER = "name,day,amount\n"
TRAILER = {"trailer": r"^TRAILER,(?P<count>\d+),(?P<sum_amount>[-\d.]+)$"}
MODES = ["errors.mode=strict", "errors.mode=forgiving", "errors.mode=inline"]


def project(box, schema=SCHEMA, complete=None, **more):
    box.target("t", SCHEMA).pipeline("p", schema, "t", source={"complete": complete} if complete else None, **more)
    return box


def assert_fails_and_stays(box, words, *settings, **options):
    result = box.run("p", "after.action=delete", *settings, **options)
    assert (result.status, words in str(result.error)) == ("failed", True), result.error
    assert (box.rows("t"), box.statuses("p")["a.csv"], "p/a.csv" in box.listing("inbox")) == ([], "failed", True)


def test_a_sorted_file_is_not_deleted_unread(box):
    project(box).put("p/a.csv", "Ann,2026-01-31,5\nBo,2026-02-01,\n" + HEADER)
    assert_fails_and_stays(box, "csv.skip_rows")


@pytest.mark.parametrize(
    ("column", "values", "setting"),
    [
        (1, ["13/01/2026", "2026-01-05", "01/13/2026"], "`format`"),
        (2, ['"1.250,50"', "7", "1.250"], "`decimal_mark`"),
        (2, ["12.5", "7", '"12,5"'], "`decimal_mark`"),
        (2, ['"1,250.50"', "7", "1.250.000"], "`decimal_mark`"),
    ],
)
@pytest.mark.parametrize("records", [1, 2, 1000])
def test_two_conventions_fail_the_file_wherever_it_is_cut(box, column, values, setting, records):
    rows = [["Ann", "2026-01-31", "1"] for _ in values]
    for row, value in zip(rows, values, strict=True):
        row[column] = value
    project(box).put("p/a.csv", HEADER + "".join(",".join(row) + "\n" for row in rows))
    assert_fails_and_stays(box, setting, "errors.mode=forgiving", f"chunking.records={records}")


def test_each_file_may_have_its_own_convention_and_typed_cells_have_none(box):
    project(box).put("p/a.csv", HEADER + 'Ann,13/01/2026,"1,5"\n')
    box.put("p/b.csv", HEADER + "Bo,01/13/2026,1.5\n")
    box.put("p/c.xlsx", workbook(S=[list(SCHEMA), ["Cy", "2026-01-13", 1.5], ["Di", "2026-01-13", "1,5"]]))
    box.load("p")
    assert {(str(day), amount) for _, day, amount in box.rows("t")} == {("2026-01-13", Decimal("1.5"))}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("trailer", ["", "TRAILER,3,3.30\n", "TRAILER,2,3.31\n", "TRAILER,2,3.3.0\n"])
def test_a_wrong_trailer_fails_the_file_in_every_mode(box, mode, trailer):
    project(box, complete=TRAILER).put("p/a.csv", f"{HEADER}Ann,2026-01-31,1.10\nBo,2026-01-31,2.20\n{trailer}")
    assert_fails_and_stays(box, "complete.trailer", mode)


@pytest.mark.parametrize("runners", [1, 3])
def test_a_trailer_counts_and_adds_rejected_records_too(box, runners):
    schema = SCHEMA | {"amount": {"type": "decimal(9,2)", "min": 0}}
    project(box, schema, TRAILER).configure(execution={"unit_megabytes": 1e-5})
    rows = "Ann,2026-01-31,0.10\nBo,never,0.20\nCy,2026-01-31,-1\nDi,2026-01-31,0.005\nEd,2026-01-31,\n"
    box.put("p/a.csv", f"{HEADER}{rows}TRAILER,5,-0.695\n")
    result = box.load("p", "errors.mode=forgiving", "chunking.records=1", runners=runners)
    assert (result.records_read, result.records_rejected, result.lines_skipped) == (5, 3, 1)


def test_a_trailer_alone_empties_an_overwritten_table(box):
    source = {"complete": TRAILER, "read": "incremental"}
    box.target("t", SCHEMA).pipeline("p", SCHEMA, {"target": "t", "mode": "overwrite"}, source=source)
    box.put("p/a.csv", f"{HEADER}Ann,2026-01-31,1\nTRAILER,1,1\n")
    box.load("p")
    box.put("p/b.csv", "TRAILER,0,0.00\n")
    assert (box.load("p").records_read, box.rows("t")) == (0, [])


@pytest.mark.parametrize(
    ("complete", "words"),
    [
        ({"trailer": "(?P<sum_amonut>.+)"}, "sum_amount"),
        ({"header": "(?P<sum_name>.+)"}, "sum_name"),
        ({"trailer": "("}, "regular"),
    ],
)
def test_a_pattern_that_would_check_nothing_is_refused(box, complete, words):
    outcome = project(box, complete=complete).cli("validate")
    assert (outcome.status, words in outcome.err + outcome.out) == (2, True)


@pytest.mark.parametrize("routes", ["file", "discard"])
def test_skipped_lines_are_counted_and_kept_before_their_file_is_deleted(box, routes):
    project(box).put("p/a.csv", f"Sales report\n\n{HEADER}Ann,2026-01-31,1\nSource: ERP\n")
    outcome = box.cli(
        "run", "p", "--set", "csv.skip_footer=1", "--set", "after.action=delete", "--set", f"errors.to={routes}"
    )
    assert ("2 lines skipped" in outcome.out, box.listing("inbox")) == (True, [])
    [copy] = (box.root / "errors/p/skipped").iterdir()
    assert [json.loads(line) for line in copy.read_text().splitlines()] == [
        {"file": "p/a.csv", "line": 1, "text": "Sales report"},
        {"file": "p/a.csv", "line": 5, "text": "Source: ERP"},
    ]


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_a_totals_row_reaches_no_step_and_no_replay_lands_it_unasked(box, kind):
    rows = [list(SCHEMA), ["Ann", "2026-01-31", 1], ["Bo", "2026-01-31", 2], ["Total", "", 3]]
    steps = [{"sql": "SELECT name, day, amount * 2 AS amount FROM input"}]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    project(box, steps=steps).put(f"p/a.{kind}", text if kind == "csv" else workbook(S=rows))
    assert "csv.skip_footer" in box.run("p").error
    box.load("p", "errors.mode=inline")
    box.load("p", "reprocess.replay=true", "errors.mode=inline")
    assert (sum(box.column("t", "amount")), [error["code"] for error in box.errors("p")]) == (6, ["totals_row"])
    box.load("p", "reprocess.replay=true", "errors.mode=inline", "csv.totals_row=load")
    assert (len(box.rows("t")), box.errors("p")) == (3, [])


def test_a_preview_shows_what_would_fail_the_file(box):
    project(box, complete=TRAILER).put("p/a.csv", f"{HEADER}Ann,2026-01-31,1\nTRAILER,1,2\n")
    outcome = box.cli("preview", "p")
    assert (outcome.status, "sum of amount" in outcome.err) == (1, True)


@pytest.mark.parametrize("records", [1, 1000])
@pytest.mark.parametrize(("second", "status"), [("2.000", "failed"), ("2.5", "succeeded")])
def test_a_dot_that_may_group_thousands_is_not_a_point_beside_decimal_commas(box, records, second, status):
    schema = {"price": "float", "weight": "float"}
    box.target("t", schema).pipeline("p", schema, "t")
    box.put("p/a.csv", f"price\tweight\n1,5\t1.250\n2\t{second}\n")
    result = box.run("p", f"chunking.records={records}")
    assert (result.status, "`decimal_mark` on weight" in str(result.error)) == (status, status == "failed")
