"""Dagster's run retries and "Re-execute from failure", which both leave out the steps that succeeded."""

import dagster as dg
import pytest

from flow_defs import load_definitions
from flow_defs.load import protocol
from flow_defs.problems import FlowError
from flow_defs_tests.orchestration.deployment import ID


def job_in(root):
    return load_definitions(root).resolve_job_def("p")


@pytest.fixture
def execute(box, deployed):
    def execute(failed=None, steps=None, tags=None, **sections):
        job = dg.build_reconstructable_job(__name__, "job_in", (str(box.root),))
        options = None
        if steps:
            options = dg.ReexecutionOptions(failed.run_id, steps)
        elif failed:
            options = dg.ReexecutionOptions.from_failure(failed.run_id, deployed.instance)
        config = failed.dagster_run.run_config if failed else {"ops": {"p": {"config": sections}}}
        return dg.execute_job(job, deployed.instance, config, tags, reexecution_options=options)

    return execute


def failing(monkeypatch, function, times):
    original, left = getattr(protocol, function), [None] * times

    def call(*arguments):
        if left:
            left.pop()
            raise FlowError("It broke.")
        return original(*arguments)

    monkeypatch.setattr(protocol, function, call)


@pytest.mark.parametrize("function", ["make_plan", "stage_task", "decide", "carry_out"])
def test_it_loads_once_whichever_step_failed_and_however_often(box, execute, monkeypatch, function):
    box.put("p/a.csv", "id\n1\n2\n")
    failing(monkeypatch, function, 1 if function == "carry_out" else 2)
    first = execute()
    assert not first.success
    second = execute(first)
    last = second if function == "carry_out" else execute(second, tags={"dagster/retry_number": "2"})
    assert (last.success, box.rows("t")) == (True, [(1,), (2,)])
    assert dg.AssetKey("t") in [event.asset_key for event in last.get_asset_materialization_events()]
    assert (execute(first).success, box.rows("t")) == (True, [(1,), (2,)])


@pytest.mark.parametrize("function", ["stage_task", "carry_out"])
def test_a_reset_adds_its_rows_once(box, execute, monkeypatch, function):
    box.put("p/a.csv", "id\n1\n")
    box.load("p")
    failing(monkeypatch, function, 1)
    failed = execute(reprocess={"reset": True}, files={"on_change": "append"})
    assert (failed.success, execute(failed).success, box.rows("t")) == (False, True, [(1,), (1,)])


def test_it_takes_the_same_files_with_steps_in_processes_of_their_own(box, execute):
    box.configure(execution={"executor": "multiprocess"})
    box.put("p/a.csv", "id\nx\n")
    failed = execute()
    box.put("p/a.csv", "id\n1\n")
    box.put("p/later.csv", "id\n2\n")
    assert (failed.success, execute(failed).success, box.rows("t")) == (False, True, [(1,)])


def test_a_stage_step_alone_does_not_pass_for_a_load(box, execute, monkeypatch):
    box.put("p/a.csv", "id\n1\n")
    failing(monkeypatch, "stage_task", 1)
    assert (execute(execute(), steps=["p.stage[0]"]).success, box.rows("t")) == (False, [])


def test_a_run_that_dagster_retries_is_not_retried_twice(box, deployed):
    box.pipeline("p", ID, "t", retry={"attempts": 1})
    box.put("p/a.csv", "id\nx\n")
    failed = deployed.launch()
    assert len(deployed.retries_due_after(999)) == 1
    deployed.instance.add_run_tags(failed.run_id, {"dagster/will_retry": "true"})
    assert deployed.retries_due_after(999) == []
