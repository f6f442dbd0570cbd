"""A tick does no work whose length depends on the data. It requests a run for that."""

import itertools
import time
from types import SimpleNamespace

import dagster as dg
import pytest

from flow_defs.orchestration import backoff, reaping, sensors
from flow_defs.storage import store
from flow_defs.testing.kills import kill_at
from flow_defs_tests.orchestration.deployment import ID, PIPELINE


@pytest.fixture
def with_a_bad_record(box, deployed):
    box.system("out", type="files", url="out")
    box.pipeline("p", ID, "t", runtime={"errors": {"mode": "forgiving", "to": [{"system": "out"}]}})
    box.put("p/a.csv", "id\n1\nx\n")


def set_clock(monkeypatch, module, seconds_ahead):
    monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: time.time() + seconds_ahead))


def test_a_killed_load_is_committed_and_its_errors_delivered_by_runs(box, deployed, with_a_bad_record):
    kill_at(box, "p", "decided")
    [commit] = deployed.tick("flow_upkeep").run_requests
    assert box.rows("t") == []
    [event] = deployed.launch(commit).get_asset_materialization_events()
    assert (event.asset_key, box.rows("t")) == (dg.AssetKey("t"), [(1,)])
    [deliver] = deployed.tick("flow_upkeep").run_requests
    assert box.listing("out") == []
    assert deployed.launch(deliver).success
    check = deployed.instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(PIPELINE, "errors_delivered"))
    assert (check.status.value, len(box.listing("out"))) == ("SUCCEEDED", 1)
    assert deployed.tick("flow_upkeep").run_requests == []


def test_an_undecided_load_is_discarded_by_the_tick(box, deployed, with_a_bad_record):
    kill_at(box, "p", "planned")
    assert (deployed.tick("flow_upkeep").run_requests, box.statuses("p")) == ([], {"a.csv": "pending"})


def test_a_failed_chore_is_requested_again_after_a_backoff(box, deployed, with_a_bad_record, monkeypatch):
    obstacle = box.write("out", "not a folder")
    box.load("p")
    assert not deployed.launch(deployed.tick("flow_upkeep").run_requests[0]).success
    set_clock(monkeypatch, backoff, -600)
    assert deployed.tick("flow_upkeep").skip_message == "Waiting to deliver for p."
    obstacle.unlink()
    set_clock(monkeypatch, backoff, 15)
    assert deployed.launch(deployed.tick("flow_upkeep").run_requests[0]).success
    assert len(box.listing("out")) == 1


def test_a_chore_has_one_run_at_a_time_until_that_goes_silent(box, deployed, with_a_bad_record, monkeypatch):
    kill_at(box, "p", "decided")
    [request] = deployed.tick("flow_upkeep").run_requests
    job = deployed.defs.resolve_job_def(request.job_name)
    deployed.create_run(job, run_config=request.run_config, tags=request.tags)
    assert deployed.tick("flow_upkeep").run_requests == []
    set_clock(monkeypatch, reaping, 1000)
    set_clock(monkeypatch, backoff, 1000)
    assert len(deployed.tick("flow_upkeep").run_requests) == 1


@pytest.mark.parametrize(("row", "status"), [("1\n", "processed"), ("2\n", "pending")])
def test_a_file_too_large_for_a_tick_is_compared_by_a_run(box, deployed, monkeypatch, row, status):
    box.pipeline("p", ID, "t")
    box.put("p/large.csv", "id\n" + "1\n" * 1_200_000, modified=1)
    box.load("p")
    box.put("p/large.csv", "id\n" + row * 1_200_000, modified=2)
    box.put("p/new.csv", "id\n3\n")
    # Each megabyte takes ten seconds.
    monkeypatch.setattr(sensors, "time", SimpleNamespace(monotonic=lambda: 0))
    monkeypatch.setattr(store, "time", SimpleNamespace(monotonic=itertools.count(0, 10).__next__))
    [request] = deployed.tick("p_sync").run_requests
    with box.services() as services:
        assert [file.path for file in services.ledger.files.with_status("p", "pending")] == ["p/new.csv"]
    assert deployed.launch(request).success
    assert deployed.tick("p_sync").run_requests == []
    assert box.statuses("p") == {"large.csv": status, "new.csv": "pending"}


def test_an_overwrite_that_does_not_sync_waits_until_every_file_is_compared(box, deployed, monkeypatch):
    output, files = {"target": "t", "mode": "overwrite"}, {"settle_seconds": 0, "sync": False}
    box.pipeline(
        "p", ID, output, source={"read": "incremental", "delivery": "run"}, watch=True, runtime={"files": files}
    )
    box.put("p/a.csv", "id\n1\n", modified=1)
    box.load("p", "files.sync=true")
    box.put("p/a.csv", "id\n2\n", modified=2)
    box.put("p/b.csv", "id\n3\n")
    monkeypatch.setattr(sensors, "_POLL_SECONDS", 0)
    for job in ("_flow_chore", "p"):
        [request] = deployed.tick("p_sync").run_requests
        assert (request.job_name, deployed.launch(request).success) == (job, True)
    assert box.rows("t") == [(2,), (3,)]
