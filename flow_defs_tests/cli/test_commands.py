"""The installed flow command."""

import os
import signal
import subprocess
from importlib.metadata import version
from urllib.parse import urlsplit

import dagster as dg
import pytest

from flow_defs_tests.sandbox import FLOW
from flow_defs_tests.servers.processes import free_port, running, wait_until

ID = {"id": "int"}


@pytest.fixture
def box(box):
    box.target("t", ID).pipeline("p", ID, "t", tags=["emr"], description="Nightly export")
    return box


def history(box):
    with dg.DagsterInstance.from_config(str(box.root / ".flow/dagster")) as instance:
        return [(run, instance.all_logs(run.run_id)) for run in instance.get_runs(ascending=True)]


def test_run_reports_in_json_and_by_exit_status(box):
    box.write("steps.py", "def f(frame):\n    print('noise')\n    return frame\n")
    box.pipeline("p", ID, "t", steps=[{"python": "steps.py:f"}])
    box.put("p/a.csv", "id\n1\nx\n")
    failed = box.flow("run", "p", "--json")
    assert (failed.status, failed.json["status"], failed.json["files"][0]["status"]) == (1, "failed", "failed")
    assert "p/a.csv line 3, id: " in failed.err and "Traceback" not in failed.err
    loaded = box.flow("run", "p", "--set", "errors.mode=forgiving", "--json")
    assert (loaded.status, loaded.json["records_rejected"], loaded.json["outputs"]["t"]["written"]) == (0, 1, 1)
    assert box.ask("run", "p")["status"] == "skipped"
    runs = [run for run, _ in history(box)]
    assert [(run.job_name, run.status.value) for run in runs] == [("p", "FAILURE"), ("p", "SUCCESS"), ("p", "SUCCESS")]
    assert (runs[1].run_id, runs[1].run_config["ops"]["p"]["config"]["errors"]["mode"]) == (
        loaded.json["run_id"],
        "forgiving",
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "nope"), ("run", "p", "--set", "nonsense"), ("run", "p", "--set", "errors.mode=kind"),
        ("run", "p", "--set", "files.select=nothing.csv"), ("run", "p", "--set", "reprocess.existing_data=delete"),
        ("query", "SELECT * FROM nope"), ("query", "DROP TABLE t"), ("query", "SELECT 'x'::INT"),
        ("files", "p", "--status", "lost"),
        ("replay", "p", "no-such.csv"), ("maintain", "nope"), ("show", "nope"), ("recover", "nope"),
    ],
    ids=" ".join,
)  # fmt: skip
def test_a_wrong_call_exits_with_2_and_one_json_value(box, arguments):
    outcome = box.cli(*arguments, "--json")
    assert (outcome.status, outcome.json["status"]) == (2, "failed")
    assert outcome.json["error"] in outcome.err


def test_the_project_is_found_from_below_or_by_variable(box, tmp_path):
    def validate(folder, **environment):
        return subprocess.run(
            [FLOW, "sync", "p"], cwd=folder, env=os.environ | environment, capture_output=True
        ).returncode

    assert [validate(box.root / "inbox"), validate(tmp_path), validate(tmp_path, FLOW_PROJECT=str(box.root))] == [
        0,
        2,
        0,
    ]


def test_the_version(box):
    assert box.flow("--version").out == f"Flow Defs {version('flow-defs')}\n"


def test_save_keeps_the_files_comments(box):
    file = box.root / "pipelines/p.yaml"
    file.write_text(f"# Keep me.\n{file.read_text()}runtime:\n  csv:\n    header: true  # and me\n")
    box.put("p/a.csv", "id\n1\n")
    assert box.cli("run", "p", "--set", "csv.delimiter=|", "--set", "errors.threshold=5", "--save").status == 0
    assert "# Keep me." in file.read_text() and "# and me" in file.read_text()
    runtime = box.ask("show", "p")["runtime"]
    assert (runtime["csv"]["delimiter"], runtime["errors"]["threshold"]) == ("|", 5)


def test_list_show_sync_and_files(box):
    box.pipeline("other", ID, "t")
    assert [[row["name"] for row in box.ask("list", *words)] for words in ((), ("--tag", "EMR"), ("nightly",))] == [
        ["other", "p"],
        ["p"],
        ["p"],
    ]
    assert "─▶ t (dataset, append, 1 field)" in box.cli("show", "p").out
    box.put("p/[red]a.csv", "id\n1\n", modified=0)
    box.put("p/b.csv", "id\n1\n2\n")
    assert box.ask("sync", "p")["pending"] == 2
    [file] = box.ask(
        "files", "p", "--max-size", 5, "--modified-before", "2000-01-01", "--status", "pending", "--path", "p/*"
    )
    assert file == {
        "path": "p/[red]a.csv",
        "size": 5,
        "modified": "1970-01-01T00:00:00+00:00",
        "status": "pending",
        "error": None,
        "archived_to": None,
        "note": None,
    }
    assert "p/[red]a.csv" in box.cli("files", "p").out


def test_query_gives_exact_json(box):
    statement = "SELECT 0.10::DECIMAL(30,2) AS a, 'nan'::DOUBLE AS a, INTERVAL 1 DAY AS i, [1] AS l"
    statement += ", (SELECT count(*) FROM T) AS n"
    assert box.ask("query", statement) == [{"a": "0.10", "a_1": "nan", "i": "1 day", "l": [1], "n": 0}]
    assert [row["column_name"] for row in box.ask("query", "DESCRIBE t")] == ["id"]


def test_preview_shows_each_stage_and_changes_nothing(box):
    box.target("e", ID, ["id"]).target("t", ID, references={"id": "e"})
    steps = [{"filter": "id < 3"}, {"sql": "SELECT nullif(id, 1) AS id FROM input"}]
    box.pipeline("p", ID, "t", steps=steps)
    box.put("p/a.csv", "id\n1\n2\n3\nx\n")
    before = sorted(box.root.rglob("*"))
    preview = box.ask("preview", "p")
    assert [(stage["stage"], stage["records"]) for stage in preview["stages"]] == [
        ("read", 4), ("schema", 3), ("step 1 (filter)", 2), ("step 2 (sql)", 2), ("output t", 1),
    ]  # fmt: skip
    assert [(bad["line"], bad["stage"]) for bad in preview["rejected"]] == [(3, "output t"), (5, "schema")]
    assert "would fail the run" in box.cli("preview", "p").out
    assert sorted(box.root.rglob("*")) == before


def test_a_killed_run_does_not_stay_started(box):
    box.put("p/a.csv", "id\n1\n")
    slow = [FLOW, "run", "p", "--set", "batch.max_records_per_second=0.01"]
    with running(slow, cwd=box.root, stop_with=signal.SIGKILL):
        wait_until(lambda: box.statuses("p") == {"a.csv": "processing"}, "the run to claim its file")
    assert box.flow("run", "p").status == 0
    assert ([run.status.value for run, _ in history(box)], box.rows("t")) == (["FAILURE", "SUCCESS"], [(1,)])


def test_flow_run_retries_by_itself(box, monkeypatch):
    waits = []

    def wait(seconds):
        waits.append(seconds)
        if len(waits) == 6:
            box.put("p/a.csv", "id\n1\n")

    monkeypatch.setattr("flow_defs.orchestration.launch.sleep", wait)
    box.pipeline("p", ID, "t", retry={"attempts": -1})
    box.put("p/a.csv", "id\nx\n")
    assert (box.ask("run", "p")["status"], waits) == ("succeeded", [15, 30, 60, 120, 240, 300])


def test_values_and_passwords_reach_no_log_event_or_run_config(box, database_url):
    password = urlsplit(database_url).password
    box.on_postgres(database_url).configure(state="${STATE}").target("t", {"id": "int", "note": "string"}, ["id"])
    box.write("steps.py", "def f(frame):\n    return frame.assign(n=[int(note) for note in frame.note])\n")
    steps = [{"filter": "CASE WHEN id = 4 THEN error(note) ELSE true END"}, {"python": "steps.py:f", "scope": "chunk"}]
    box.pipeline(
        "p", {"id": "int", "note": "string"}, {"target": "t", "map": {"id": "id", "note": "note"}}, steps=steps
    )
    box.put("p/a.csv", 'id,note\n1,1\nMARKED,2\n3,MARKED\n4,MARKED\nMARKED\n6,"MARKED\n')
    shown = [
        box.flow("run", "p", "--set", f"errors.mode={mode}", STATE=database_url) for mode in ("strict", "forgiving")
    ]
    assert [outcome.status for outcome in shown] == [1, 0]
    assert all("MARKED" in str(error) for error in box.flow("errors", "p", "--json", STATE=database_url).json)
    box.on_postgres(database_url.replace(f":{urlsplit(database_url).port}/", f":{free_port()}/"))
    shown.append(box.flow("run", "p", STATE=database_url))
    assert shown[-1].status == 1
    stored = b"".join(file.read_bytes() for file in (box.root / ".flow").rglob("*") if file.is_file()).decode("latin-1")
    for text in (stored, repr(history(box)), *(outcome.out + outcome.err for outcome in shown)):
        assert "MARKED" not in text and password not in text
