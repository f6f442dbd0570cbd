"""SIGKILL at every boundary of the load protocol. One more run must leave what an undisturbed run leaves."""

import pytest

from flow_defs.load.protocol import Loader
from flow_defs.testing.kills import BOUNDARIES, DELTA_BOUNDARIES, FILE_BOUNDARIES, SFTP_BOUNDARIES, kill_at
from flow_defs_tests.sandbox import Sandbox
from flow_defs_tests.topics import Topics

COLUMNS = {"id": "int", "round": "int", "group": "string"}
COMMONEST = ("append", "upsert")
MODES = [
    ("append", None),
    ("overwrite", None),
    ("overwrite_partitions", None),
    ("upsert", ["id"]),
    ("insert", ["id"]),
    ("overwrite", ["id"]),
]


def set_up(box, mode, key):
    extra = {"partition_columns": ["group"]} if mode == "overwrite_partitions" else {}
    box.target("first", COLUMNS, key).target("second", COLUMNS, key)
    runtime = {"errors": {"mode": "forgiving"}, "after": {"action": "archive"}, "chunking": {"records": 2}}
    outputs = [{"target": name, "mode": mode, **extra} for name in ("first", "second")]
    box.pipeline("p", COLUMNS, outputs, source={"read": "incremental"}, runtime=runtime)


def deliver(box, mode, number):
    shared = 1000 + number if mode == "insert" else 1000
    rows = f"{number},{number},g{number % 3}\n{2000 + number},bad,x\n{shared},{number},\n"
    box.put(f"p/{number:02}.csv", f"id,round,group\n{rows}")


def everything(box):
    errors = [
        (error["id"], error["file"], error["line"], error["record"], error["committed"]) for error in box.errors("p")
    ]
    files = [(file["path"], file["status"], file["archived_to"]) for file in box.ask("files", "p")]
    return box.rows("first"), box.rows("second"), errors, files, box.listing("archive"), box.listing("inbox")


def survive(box, twin, mode, key, boundaries):
    for project in (box, twin):
        set_up(project, mode, key)
    for number, boundary in enumerate(boundaries):
        for project in (box, twin):
            deliver(project, mode, number)
        twin.load("p")
        kill_at(box, "p", boundary)
        result = box.run("p")
        assert result.status != "failed", f"after '{boundary}': {result.error}"
        assert everything(box) == everything(twin), f"after '{boundary}'"
        with box.services() as services:
            left = list(services.staging.list()), len(list(services.error_store.list()))
        assert left == ([], number + 1), f"after '{boundary}'"


EACH_MODE_IN_EACH_PLACE = [
    pytest.param(place, mode, key, marks=[pytest.mark.thorough] * (place == "postgres" and mode not in COMMONEST))
    for place in ("delta", "postgres")
    for mode, key in MODES
]


@pytest.mark.parametrize(("anywhere", "mode", "key"), EACH_MODE_IN_EACH_PLACE, indirect=["anywhere"])
def test_every_mode(anywhere, tmp_path, request, mode, key):
    boundaries = BOUNDARIES | FILE_BOUNDARIES
    if anywhere.target_defaults:
        anywhere.configure(state=request.getfixturevalue("database_url"))
    elif mode != "overwrite_partitions":
        boundaries |= DELTA_BOUNDARIES
    survive(anywhere, Sandbox(tmp_path / "twin"), mode, key, boundaries)


@pytest.mark.parametrize(
    ("mode", "key"), [pytest.param("append", None, marks=pytest.mark.thorough), ("upsert", ["id"])]
)
def test_on_s3(box, bucket, tmp_path, mode, key):
    survive(box.on_s3(bucket), Sandbox(tmp_path / "twin"), mode, key, BOUNDARIES | DELTA_BOUNDARIES)


@pytest.mark.thorough
def test_on_azure(box, azurite, tmp_path):
    container = azurite.container()
    box.configure(
        **{name: f"{container}/{name}" for name in ("warehouse", "error_store", "staging")}, azure=azurite.login
    )
    survive(box, Sandbox(tmp_path / "twin"), "upsert", ["id"], BOUNDARIES | DELTA_BOUNDARIES)


def test_from_sftp_encrypted_and_with_markers(box, sftp, sender):
    box.system("inbox", **sftp.system(box.root / "inbox", pgp=sender.settings()))
    after = {"action": "archive", "archive_url": sftp.url(box.root / "archive")}
    source, runtime = {"complete": {"marker": "{file}.done"}}, {"after": after, "errors": {"mode": "forgiving"}}
    box.target("first", COLUMNS).target("second", COLUMNS)
    box.pipeline("p", COLUMNS, ["first", "second"], source=source, runtime=runtime)
    sent = {}
    for number, boundary in enumerate(BOUNDARIES | FILE_BOUNDARIES | SFTP_BOUNDARIES):
        name = f"p/{number:02}.csv.pgp"
        sent |= {name: sender.encrypt(f"id,round,group\n{number},1,a\nbad,1,b\n"), f"{name}.done": b""}
        for path in (name, f"{name}.done"):
            box.put(path, sent[path])
        kill_at(box, "p", boundary)
        box.load_all("p")
        assert box.column("first", "id") == box.column("second", "id") == list(range(number + 1)), boundary
        assert box.listing("inbox") == [], boundary
    archived = {path: (box.root / "archive" / path).read_bytes() for path in box.listing("archive") if "/." not in path}
    assert (archived, len(box.errors("p"))) == (sent, len(sent) // 2)


@pytest.mark.parametrize(
    ("anywhere", "marker"),
    [("delta", "delta.table.DeltaTarget._marker"), ("postgres", "postgres.commits.Commits.marker")],
    indirect=["anywhere"],
)
def test_the_suite_fails_without_the_commit_marker(anywhere, tmp_path, monkeypatch, marker):
    monkeypatch.setattr(f"flow_defs.targets.{marker}", lambda *arguments: None)
    monkeypatch.setattr("flow_defs.recovery.consistency.inconsistency", lambda *arguments: None)
    with pytest.raises(AssertionError, match="after 'first target committed'"):
        survive(anywhere, Sandbox(tmp_path / "twin"), "append", None, ["first target committed"])
    assert anywhere.column("first", "id").count(0) > 1


def test_topics(box, kafka):
    bus = Topics(box, kafka)
    topics = [bus.new(), bus.new()]
    box.target("first", COLUMNS).target("second", COLUMNS)
    box.pipeline(
        "p",
        COLUMNS,
        ["first", "second"],
        source={"system": "bus", "topics": topics},
        runtime={"errors": {"mode": "forgiving"}},
    )
    for number, boundary in enumerate(BOUNDARIES):
        for topic in topics:
            for partition in (0, 1):
                bus.send(topic, [{"id": partition, "round": number, "group": topic}, b"not json"], partition)
        kill_at(box, "p", boundary)
        assert box.run("p").status != "failed"
    sent = sorted(
        (partition, number, topic) for partition in (0, 1) for number in range(len(BOUNDARIES)) for topic in topics
    )
    assert box.rows("first") == box.rows("second") == sent
    assert len({error["id"] for error in box.errors("p")}) == len(box.errors("p")) == len(sent)


@pytest.mark.parametrize(
    ("change", "reused"), [((), True), (("chunking.clean_pending=true",), False), (("content.trim=false",), False)]
)
def test_finished_chunks_are_reused_while_nothing_has_changed(box, change, reused):
    set_up(box, "append", None)
    deliver(box, "append", 1)
    kill_at(box, "p", "task staged")
    result = box.load("p", *change)
    assert (result.chunks, result.chunks_reused) == (2, 2 if reused else 0)
    assert (box.column("first", "id"), [error["run_id"] for error in box.errors("p")]) == ([1, 1000], [result.run_id])


@pytest.mark.parametrize("boundary", ["decided", "first target committed", "finished", "copied to archive"])
def test_a_commit_step_that_is_run_again_reports_its_load(box, boundary):
    set_up(box, "append", None)
    deliver(box, "append", 1)
    run_id = kill_at(box, "p", boundary)
    with box.services() as services:
        result = Loader(box.new_run(services, "p", run_id=run_id, spans_processes=True)).resume()
    assert (result.status, result.records_read) == ("succeeded", 3)
    assert (box.column("second", "id"), box.listing("inbox")) == ([1, 1000], [])


def test_another_pipeline_finishes_a_decided_load_before_it_writes(box):
    set_up(box, "insert", ["id"])
    box.pipeline("q", COLUMNS, {"target": "second", "mode": "insert"})
    deliver(box, "insert", 1)
    kill_at(box, "p", "first target committed")
    box.put("q/a.csv", "id,round,group\n1,9,x\n")
    assert "already in second" in box.run("q").error
    assert (box.rows("first") == box.rows("second"), box.statuses("p")) == (True, {"01.csv": "processed"})
