import json
import os
import stat

import pytest

from flow_defs.testing.kills import kill_at

SSN = "078051120"
SCHEMA = {"id": "int", "ssn": {"type": "string", "sensitive": True, "aliases": ["Social"]}, "town": "string"}
COLUMNS = {"id": "int", "code": "string", "town": "string"}
OUTPUT = {"target": "t", "map": {"id": "id", "code": "reverse(ssn)", "town": "town"}}


def feed(box, schema=SCHEMA, output=OUTPUT, errors=None, **more):
    box.system("out", type="files", url="out").target("t", COLUMNS)
    runtime = {"errors": {"mode": "forgiving", "to": [{"system": "out"}]} | (errors or {})} | more.pop("runtime", {})
    box.pipeline("p", schema, output, runtime=runtime, **more)
    return box


def shown_without_reveal(box):
    outcomes = [
        box.cli(*words, *as_json) for words in (["preview", "p"], ["errors", "p"]) for as_json in ([], ["--json"])
    ]
    sent = "".join(path.read_text() for path in (box.root / "out").rglob("*.jsonl"))
    return "".join(outcome.out + outcome.err for outcome in outcomes) + sent


def assert_hidden(box):
    box.load("p")
    shown = shown_without_reveal(box)
    assert SSN not in shown and SSN[::-1] not in shown and "Lyon" in shown
    assert all(SSN in box.cli(command, "p", "--reveal", "--json").out for command in ("errors", "preview"))


def test_a_column_a_raw_line_and_an_unknown_column(box):
    feed(box).put("p/a.csv", f"id,SOCIAL,town,ssn_2\n1,{SSN},Lyon,\nx,{SSN},Lyon,{SSN}\n3,{SSN},Lyon,too,many\n")
    assert_hidden(box)
    records = [error["record"] for error in box.errors("p")]
    assert records == [{"id": "x", "SOCIAL": "***", "town": "Lyon", "ssn_2": "***"}, "***"]
    box.replay_with("p", lambda record: record | {"id": "2"} if isinstance(record, dict) else record)
    assert box.column("t", "code") == [SSN[::-1]] * 2


def test_a_value_inside_another(box):
    schema = SCHEMA | {"ssn": {"type": "string", "path": "who.ids[0]", "sensitive": True}, "who": "json"}
    records = [{"id": key, "who": who, "town": "Lyon"} for key in (1, "x") for who in ({"ids": [SSN]}, f"ids {SSN}")]
    feed(box, schema).put("p/a.jsonl", "\n".join(map(json.dumps, records)) + f'\n{{"ssn": {SSN}')
    assert_hidden(box)


def test_a_fixed_width_field_within_a_sensitive_one(box):
    spans = {"id": [1, 1], "ssn": [2, 10], "town": [11, 14]}
    schema = {name: {"type": "int" if name == "id" else "string", "at": at} for name, at in spans.items()}
    schema |= {"ssn": schema["ssn"] | {"sensitive": True}, "again": {"type": "string", "at": [2, 10]}}
    feed(box, schema, runtime={"serialization": {"format": "fixed"}}).put("p/a.dat", f"1{SSN}Lyon\nx{SSN}Lyon\n")
    assert_hidden(box)


@pytest.mark.parametrize(
    "step",
    [{"map": {"copy": "upper(SSN)"}}, {"sql": "SELECT *, ssn || '' copy FROM input"}, {"python": "steps.py:copy"}],
    ids=["map", "sql", "python"],
)
def test_what_steps_make_of_it(box, step):
    box.write("steps.py", "def copy(frame):\n    return frame.assign(copy=frame.ssn)\n")
    steps = [step, {"map": {"again": "copy"}}, {"map": {"day": "CASE WHEN id = 2 THEN again::DATE END"}}]
    feed(box, errors={"record": "current"}, steps=steps).put("p/a.csv", f"id,ssn,town\n1,{SSN},Lyon\n2,{SSN},Lyon\n")
    assert_hidden(box)


def test_an_exception_that_quotes_it_and_a_pipeline_that_is_broken(box):
    box.write("steps.py", "def refuse(frame):\n    raise ValueError(list(frame.ssn))\n")
    feed(box).put("p/a.csv", f"id,ssn,town\n1,{SSN},Lyon\nx,{SSN},Lyon\n")
    box.load("p")
    feed(box, steps=[{"python": "steps.py:refuse"}])
    assert SSN not in shown_without_reveal(box) and SSN in box.cli("preview", "p", "--reveal").err
    box.write("pipelines/p.yaml", "name: [")
    assert SSN not in shown_without_reveal(box)


def modes(*folders):
    paths = (path for folder in folders for path in (folder, *folder.rglob("*")))
    return {stat.S_IMODE(path.stat().st_mode) for path in paths}


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_what_holds_raw_records_is_private_and_tables_are_not(box, usual_umask):
    feed(box, runtime={"after": {"action": "archive"}}).put(
        "p/a.csv", f"Title\nid,ssn,town\n1,{SSN},Lyon\nx,{SSN},Lyon\n"
    )
    (box.root / ".flow").mkdir()
    kill_at(box, "p", "task staged")
    assert modes(box.root / ".flow/staging") == {0o700, 0o600}
    box.load("p")
    export = box.write("old export.csv", "")
    box.cli("errors", "p", "--export", export)
    assert modes(
        export, box.root / ".flow/ledger.sqlite", *(box.root / name for name in ("errors", "out", "archive"))
    ) == {0o700, 0o600}
    assert (stat.S_IMODE((box.root / ".flow").stat().st_mode), modes(box.root / "warehouse/t")) == (
        0o700,
        {0o755, 0o644},
    )


def test_a_setgid_folder_shares_them_with_its_group(box, usual_umask):
    feed(box).put("p/a.csv", f"id,ssn,town\nx,{SSN},Lyon\n")
    for name in ("errors", ".flow"):
        (box.root / name).mkdir()
        (box.root / name).chmod(0o2770)
    box.load("p")
    assert modes(box.root / "errors", box.root / ".flow/ledger.sqlite", box.root / ".flow/staging") == {0o2770, 0o660}


@pytest.mark.parametrize(
    "query",
    ["SELECT id, ssn, town, ssn n FROM input", "SELECT *, n ssn FROM (SELECT id, ssn, town FROM input) t(id, n)"],
)
def test_a_query_that_gives_it_a_harmless_fields_name(box, query):
    feed(box, SCHEMA | {"n": "string"}, steps=[{"sql": query}]).put("p/a.csv", f"id,ssn,town,n\n1,{SSN},Lyon,\n")
    assert SSN not in box.cli("preview", "p").out and SSN in box.cli("preview", "p", "--reveal").out
