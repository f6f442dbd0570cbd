"""One Dagster instance, with the runs of other code locations and projects under the same names."""

import subprocess
import sys

import dagster as dg
import pytest

from flow_defs.ledger.runs import machine
from flow_defs.orchestration import ops, own_runs
from flow_defs_tests.orchestration.deployment import ID, Deployment
from flow_defs_tests.sandbox import Sandbox

STARTED = dg.DagsterRunStatus.STARTED


@dg.job(name="p")
def namesake():
    dg.op(name="nothing")(lambda: None)()


@pytest.fixture(autouse=True)
def here(box, deployed):
    box.pipeline("p", ID, "t", watch=True, retry={"attempts": 1}, runtime={"files": {"settle_seconds": 0}})
    box.put("p/a.csv", "id\n1\n")
    deployed.location = "here"


@pytest.fixture
def neighbour(tmp_path, deployed):
    box = Sandbox(tmp_path / "neighbour")
    box.target("t", ID).pipeline("p", ID, "t")
    return Deployment(box, deployed.instance)


def killed_process():
    with subprocess.Popen([sys.executable, "-c", ""]) as process:
        return {"flow/process": f"{machine()} {process.pid}"}


def test_the_runs_of_others_are_left_alone(deployed, neighbour):
    jobs = [
        (namesake, "there"),
        (namesake, None),
        (neighbour.defs.resolve_job_def("p"), "there"),
        (neighbour.defs.resolve_job_def("p"), "here"),
        (neighbour.defs.resolve_job_def("p"), None),
        (neighbour.asset_job, "here"),
    ]
    waiting = [deployed.create_run(*job) for job in jobs]
    silent = [deployed.create_run(*job, status=STARTED, tags=killed_process()) for job in jobs]
    for job in jobs:
        deployed.instance.report_run_failed(deployed.create_run(*job))
    assert len(deployed.tick("p_sync").run_requests) == 1
    assert deployed.retries_due_after(999) == []
    assert deployed.launch(reprocess={"reset": True}).success
    assert {deployed.status(run) for run in waiting} == {"NOT_STARTED"}
    assert {deployed.status(run) for run in silent} == {"STARTED"}


def test_a_project_at_the_same_path_in_another_container_is_told_by_its_location(deployed):
    deployed.create_run(deployed.defs.resolve_job_def("p"), "there")
    assert len(deployed.tick("p_sync").run_requests) == 1


def test_a_neighbours_failed_load_is_retried_only_there(deployed, neighbour):
    neighbour.box.pipeline("p", ID, "t", retry={"attempts": 1})
    neighbour.box.put("p/a.csv", "id\nx\n")
    assert not neighbour.launch().success
    assert (len(deployed.retries_due_after(999)), len(neighbour.retries_due_after(999))) == (0, 1)


@pytest.mark.parametrize("start", ["job", "asset page", "flow run", "earlier release"])
def test_an_own_run_is_known_before_it_reaches_the_ledger(deployed, monkeypatch, start):
    with monkeypatch.context() as patch:
        if start == "earlier release":
            patch.setattr(ops, "project_tags", lambda project: {})
        job = deployed.asset_job if start == "asset page" else deployed.defs.resolve_job_def("p")
    run = deployed.create_run(job, None if start == "flow run" else "here")
    assert run.run_id in deployed.tick("p_sync").skip_message
    deployed.instance.report_run_failed(run)
    assert [request.tags["flow/retry_of"] for request in deployed.retries_due_after(999)] == [run.run_id]


def test_a_run_in_the_ledger_is_own_wherever_it_came_from(box, deployed):
    run = deployed.create_run(namesake, "an earlier name", status=STARTED)
    with box.services() as services:
        services.ledger.runs.start("p", run.run_id)
    assert run.run_id in deployed.tick("p_sync").skip_message


def test_the_runs_of_others_do_not_hide_an_own_failure(deployed, monkeypatch):
    monkeypatch.setattr(own_runs, "_PAGE", 2)
    for job, location in [(deployed.defs.resolve_job_def("p"), "here"), *[(namesake, "there")] * 7]:
        deployed.instance.report_run_failed(deployed.create_run(job, location))
    assert len(deployed.retries_due_after(999)) == 1
