"""flow new --into, and flow validate --connect."""

import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/existing-tables.md"


def problems(box):
    outcome = box.cli("validate", "--connect")
    assert "Traceback" not in outcome.err
    return outcome.out + outcome.err if outcome.status else ""


def test_the_manuals_example(dba, box):
    blocks = dict(reversed(re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)))
    dba(blocks["sql"].replace("loader", dba.role))
    box.put("patients/jan.csv", blocks["csv"])
    for command in blocks["sh"].splitlines():
        outcome = box.flow(*command.split()[1:])
        assert outcome.status == 0, outcome.err
    assert blocks["yaml"].partition("targets:\n")[2] in (box.root / "flow.yaml").read_text()
    assert dba("SELECT id, mrn, zip, status FROM patient") == [(1, "P001", "01301", "new")]
    assert "too_long" in outcome.out and "check_violation" in outcome.out


def test_each_missing_grant_comes_with_the_statement_that_gives_it(dba, box):
    dba("""CREATE SCHEMA app; CREATE TABLE app.t (id serial, code int PRIMARY KEY, gone bool);
        DO $$BEGIN EXECUTE format('REVOKE TEMP ON DATABASE %I FROM PUBLIC', current_database()); END$$""")
    box.system("dw", **box.settings["systems"]["dw"], schema="app")
    dba.feed({"code": "int", "gone": "bool"}, ["code"], {"delete_when": "gone"})
    dba.deliver("code,gone\n1,false\n")
    for _ in range(2):
        statements = re.findall(r"(?:CREATE TABLE|GRANT) .*?;", problems(box))
        assert statements[0] in box.run("p").error
        dba("".join(statements))
    assert problems(box) == ""
    box.load("p")
    assert dba("SELECT * FROM app.t") == [(1, 1, False)]


def test_the_target_is_compared_with_the_table(dba, box):
    dba.make("CREATE TABLE t (code int, name text NOT NULL, age int, twice int GENERATED ALWAYS AS (2 * age) STORED)")
    dba.feed({"code": "int", "nane": "string", "age": "date", "twice": "int"}, ["code"])
    found = problems(box)
    for words in ("no column nane", "age of t is integer", "twice of t is always generated", "name of t is NOT NULL"):
        assert words in found
    assert 'ADD UNIQUE ("code")' in found
    dba.feed({"code": "int"}, target={"table": "other"})
    assert 'no table "public"."other"' in problems(box)


def test_a_draft_takes_the_tables_types_and_says_what_is_left(dba, box):
    dba.make("CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, code text, day timestamp, unit text NOT NULL)")
    box.put("p/1.csv", "ID,Code,Day,More\n1,12,31/01/2026,x\n")
    draft = box.ask("new", "p", "--from", "inbox/p", "--into", "dw.t")
    assert draft["columns"] == {"code": "string", "day": "timestamp", "unit": "string"}
    notes = " ".join(draft["undecided"])
    assert "needs a value for unit" in notes and "ID, More" in notes.replace(" and ", ", ") and "dataset" in notes
    assert 'Day: {type: timestamp, format: "%d/%m/%Y"}' in (box.root / draft["file"]).read_text()


@pytest.mark.parametrize(
    ("into", "words"),
    [
        ("t", "SYSTEM.TABLE"),
        ("inbox.t", "no postgres system"),
        ("dw.none", "no table"),
        ("dw.t", "none of the columns"),
    ],
)
def test_a_draft_into_the_wrong_table_writes_nothing(dba, box, into, words):
    dba("CREATE TABLE t (code int)")
    box.put("p/1.csv", "id\n1\n")
    outcome = box.cli("new", "p", "--from", "inbox/p", "--into", into)
    assert (outcome.status, box.listing("pipelines")) == (2, []) and words in outcome.err
