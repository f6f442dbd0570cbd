import errno
import os
import signal
import subprocess
from urllib.parse import urlsplit

import psutil
import pytest

from flow_defs.load import protocol
from flow_defs.load.protocol import Loader
from flow_defs.storage import local
from flow_defs.testing.kills import start
from flow_defs.transaction.progress import Progress
from flow_defs_tests.sandbox import FLOW
from flow_defs_tests.servers.processes import wait_until
from flow_defs_tests.servers.relay import Relay

ID = {"id": "int"}
FORGIVING = {"errors": {"mode": "forgiving", "write_retries": 1}}


def result_of(run):
    process, results = run
    assert results.poll(120)
    result = results.recv()
    process.join()
    return result


def pause_at(box, name, boundary):
    run = start(box, name, boundary, signal.SIGSTOP)
    wait_until(lambda: psutil.Process(run[0].pid).status() == psutil.STATUS_STOPPED, "the run to pause")
    return run


def test_two_runs_at_once_load_a_file_once(any_ledger):
    box = any_ledger
    box.target("t", ID).pipeline("p", ID, "t")
    box.put("p/a.csv", "id\n1\n")
    results = list(map(result_of, [start(box, "p") for _ in range(3)]))
    assert sorted(result.status for result in results) == ["skipped", "skipped", "succeeded"], results
    assert box.rows("t") == [(1,)]


@pytest.mark.parametrize("anywhere", ["delta", "postgres"], indirect=True)
def test_two_pipelines_race_to_insert_one_key(anywhere, any_ledger):
    box = anywhere.target("t", ID, ["id"])
    for number in range(3):
        for name in "pq":
            box.pipeline(name, ID, {"target": "t", "mode": "insert"}, runtime={"files": {"include_failed": False}})
            box.put(f"{name}/{number}.csv", f"id\n{number}\n")
        results = list(map(result_of, [start(box, "p"), start(box, "q")]))
        assert sorted((result.status, result.fault or "") for result in results) == [
            ("failed", "data"),
            ("succeeded", ""),
        ], results
    assert box.column("t", "id") == [0, 1, 2]


@pytest.mark.parametrize("anywhere", ["delta", "postgres"], indirect=True)
@pytest.mark.parametrize("boundary", ["planned", "journal written", "decided"])
def test_a_runner_paused_past_its_lease_changes_nothing_when_it_resumes(anywhere, boundary):
    box = anywhere.configure(lease_seconds=2).target("t", ID)
    box.pipeline("p", ID, "t", runtime=FORGIVING)
    box.put("p/a.csv", "id\n1\nx\n")
    paused = pause_at(box, "p", boundary)
    try:
        assert box.run("p").status != "failed"
        box.put("p/b.csv", "id\n2\n")
        box.load("p")
    finally:
        os.kill(paused[0].pid, signal.SIGCONT)
    result = result_of(paused)
    assert result.status == "succeeded" if boundary == "decided" else "lost its turn" in result.error
    assert (box.column("t", "id"), len(box.errors("p")), set(box.statuses("p").values())) == ([1, 2], 1, {"processed"})


def test_a_runner_paused_inside_a_delta_commit_does_not_commit_again(box):
    box.configure(lease_seconds=2).target("t", ID).pipeline("p", ID, "t")
    box.put("p/a.csv", "id\n1\n")
    paused = pause_at(box, "p", "files linked")
    try:
        box.run("p")
    finally:
        os.kill(paused[0].pid, signal.SIGCONT)
    assert (result_of(paused).status, box.rows("t")) == ("succeeded", [(1,)])


def test_a_reset_stops_the_running_run(box):
    box.target("t", ID).pipeline("p", ID, "t")
    box.put("p/a.csv", "id\n1\n")
    paused = pause_at(box, "p", "task staged")
    try:
        assert box.load("p", "reprocess.reset=true").chunks_reused == 0
    finally:
        os.kill(paused[0].pid, signal.SIGCONT)
    assert (result_of(paused).status, box.rows("t")) == ("failed", [(1,)])


def assert_only_an_outage(box, result):
    assert (result.status, result.fault) == ("failed", "outage"), result.error
    assert box.errors("p") == []
    assert box.statuses("p")["a.csv"] in ("pending", "processing")


def assert_mended(box):
    assert box.run("p").status != "failed"
    assert (box.rows("t"), len(box.errors("p")), box.statuses("p")) == ([(1,)], 1, {"a.csv": "processed"})


@pytest.mark.parametrize("place", [".flow/staging", "errors", "warehouse/_flow", "warehouse/t"])
def test_a_full_disk(box, monkeypatch, place):
    def flush_on_a_full_disk(path):
        if path.is_relative_to(box.root / place):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    box.target("t", ID).pipeline("p", ID, "t", runtime=FORGIVING)
    box.put("p/a.csv", "id\n1\nx\n")
    with monkeypatch.context() as patch:
        patch.setattr(local, "flush", flush_on_a_full_disk)
        result = box.run("p")
    assert "No space left" in result.error
    assert_only_an_outage(box, result)
    assert_mended(box)


def test_a_write_that_the_system_cuts_short(box):
    """The limit on a file's size fails a write in the libraries as a full disk does, and needs no privileges."""
    box.target("t", {"id": "string"}).pipeline("p", {"id": "string"}, "t", runtime=FORGIVING)
    box.put("p/a.csv", "id\n" + "".join(f"{os.urandom(32).hex()}\n" for _ in range(100_000)))
    limited = subprocess.run(
        ["sh", "-c", 'ulimit -f 4000; exec "$0" run p', FLOW], cwd=box.root, capture_output=True, text=True
    )
    assert (limited.returncode, "too large" in limited.stderr, "Traceback" in limited.stderr) == (1, True, False), (
        limited.stderr
    )
    assert (box.errors("p"), box.statuses("p")) == ([], {"a.csv": "pending"})
    assert box.load("p").records_read == 100_000


def run_cut_off(box, relay, moment, monkeypatch):
    class Cutter(Progress):
        def planned(self, parts, units):
            if moment == "planned":
                relay.cut()

    carry_out = protocol.carry_out
    with monkeypatch.context() as patch, box.services() as services:
        patch.setattr(protocol, "carry_out", lambda *arguments: relay.cut() or carry_out(*arguments))
        result = Loader(box.new_run(services, "p"), Cutter()).run_to_end()
    relay.mend()
    return result


@pytest.mark.parametrize("moment", ["planned", "decided"])
@pytest.mark.parametrize("role", ["target", "ledger"])
def test_postgres_goes_away(box, database_url, monkeypatch, role, moment):
    port = urlsplit(database_url).port
    with Relay(port) as relay:
        url = database_url.replace(f":{port}/", f":{relay.port}/")
        box.on_postgres(url) if role == "target" else box.configure(state=url, lease_seconds=2)
        box.target("t", ID).pipeline("p", ID, "t", runtime=FORGIVING)
        box.put("p/a.csv", "id\n1\nx\n")
        assert_only_an_outage(box, run_cut_off(box, relay, moment, monkeypatch))
        assert_mended(box)


@pytest.mark.parametrize(
    ("role", "moment"), [("source", "planned"), ("warehouse", "planned"), ("warehouse", "decided")]
)
def test_s3_goes_away(box, bucket, monkeypatch, role, moment):
    with Relay(urlsplit(bucket.endpoint).port) as relay:
        endpoint = f"http://127.0.0.1:{relay.port}"
        if role == "source":
            box.system("inbox", type="files", url=bucket.url, endpoint_url=endpoint)
        else:
            box.configure(warehouse=f"{bucket.url}/warehouse", s3={"endpoint_url": endpoint})
        box.target("t", ID).pipeline("p", ID, "t", runtime=FORGIVING)
        box.put("p/a.csv", "id\n1\nx\n")
        bucket.put("p/a.csv", "id\n1\nx\n")
        assert_only_an_outage(box, run_cut_off(box, relay, moment, monkeypatch))
        if role == "warehouse":
            box.configure(s3={"endpoint_url": bucket.endpoint})
        assert_mended(box)


def test_a_lost_connection_is_tried_again(box, database_url, monkeypatch):
    port = urlsplit(database_url).port
    with Relay(port) as relay:
        box.on_postgres(database_url.replace(f":{port}/", f":{relay.port}/")).target("t", ID).pipeline("p", ID, "t")
        box.put("p/a.csv", "id\n1\n")
        carry_out = protocol.carry_out
        monkeypatch.setattr(
            protocol, "carry_out", lambda *arguments: relay.cut() or relay.mend() or carry_out(*arguments)
        )
        box.load("p")
        assert box.rows("t") == [(1,)]
