"""The compiled definitions, driven as Dagster's daemon and UI drive them."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from types import SimpleNamespace

import dagster as dg
import pytest

from flow_defs.orchestration.executors import runners_under
from flow_defs.orchestration.sensors import automatic_run
from flow_defs.problems import UsageError
from flow_defs.spec.project import read_project
from flow_defs_tests.orchestration.deployment import ID
from flow_defs_tests.servers.processes import free_port
from flow_defs_tests.topics import Topics


def checks(result):
    return {evaluation.check_name: evaluation.passed for evaluation in result.get_asset_check_evaluations()}


def test_assets_connect_and_a_broken_file_takes_nothing_else_down(box, deployed):
    box.target("u", {"a": "int", "b": "int"}).pipeline(
        "q", None, {"target": "u", "map": {"a": "id + 1"}}, source={"table": "t"}, tags=["a b"]
    )
    box.pipeline("r", ID, "t", steps=[{"sql": "FROM input", "lookups": ["u", "t"]}], alias="*not bold*")
    box.write("pipelines/sub folder/bad.yaml", "name: [")
    defs = deployed.defs
    dg.Definitions.validate_loadable(defs)
    specs = {spec.key.to_user_string(): spec for spec in defs.resolve_all_asset_specs()}
    chain = [
        "systems/inbox",
        "collections/p_files",
        "schemas/p_schema",
        "pipelines/p",
        "t",
        "collections/q_rows",
        "schemas/q_schema",
        "pipelines/q",
        "u",
    ]
    for upstream, name in pairwise(chain):
        assert upstream in [dep.asset_key.to_user_string() for dep in specs[name].deps]
    assert [specs[name].metadata["field_count"] for name in chain[1:]] == [1] * 7 + [2]
    assert specs["u"].metadata["dagster/column_lineage"].deps_by_column["a"][0].column_name == "id"
    assert "not valid YAML" in next(spec.description for name, spec in specs.items() if name.startswith("broken"))
    assert defs.resolve_job_def("r").description.startswith(
        "\\*not bold\\*\n\nLoads `r/*`. Affected targets: t (append)."
    )


def test_pipelines_that_feed_each_other_are_broken_and_take_nothing_else_down(box, deployed):
    box.target("u", ID).target("v", ID).target("w", ID)
    for name, source, target in (("uv", "u", "v"), ("vu", "v", "u"), ("vw", "v", "w")):
        box.pipeline(name, None, target, source={"table": source})
    problems = box.cli("validate", "--json").json["problems"]
    assert [(problem["file"], "go round" in problem["message"]) for problem in problems] == [
        ("pipelines/uv.yaml", True),
        ("pipelines/vu.yaml", True),
    ]
    assert deployed.defs.resolve_asset_graph().toposorted_asset_keys
    assert deployed.launch().success


def test_no_pipelines_name_clashes_with_an_op(box, deployed):
    names = ["p_plan", "p__plan", "p_job", "p__job", "plan", "compact_and_vacuum"]
    for name in names:
        box.pipeline(name, ID, "t")
    assert {job.name for job in deployed.defs.get_repository_def().get_all_jobs()} >= {"p", *names}


def test_the_launchpad_is_typed_described_and_filled_with_the_defaults(box, deployed):
    box.system("out", type="files", url="out")
    box.pipeline("p", ID, "t", runtime={"errors": {"mode": "forgiving", "to": ["file", {"system": "out"}]}})
    job = deployed.defs.resolve_job_def("p")
    config = job.run_config_schema.config_type.fields["ops"].config_type.fields["p"].config_type.fields["config"]
    assert config.default_value["errors"]["to"] == ["file", {"system": "out"}]
    assert all(
        field.description
        for section in config.config_type.fields.values()
        for field in section.config_type.fields.values()
    )
    with pytest.raises(dg.DagsterInvalidConfigError):
        dg.validate_run_config(job, {"ops": {"p": {"config": {"errors": {"mode": "kind"}}}}})
    box.put("p/a.csv", "id,extra\n1,a\nx,a\n")
    result = deployed.materialize(csv={"delimiter": ","})
    assert (result.success, box.rows("t"), len(box.listing("out"))) == (True, [(1,)], 1)
    events = {
        event.asset_key.to_user_string(): event.materialization.metadata
        for event in result.get_asset_materialization_events()
    }
    assert events["t"]["dagster/row_count"].value == 1
    assert events["pipelines/p"]["parameters"].data["csv"]["delimiter"] == ","
    assert events["pipelines/p"]["bad records by field and reason"].records[0].data["first at"] == "p/a.csv line 3"
    assert [name for name, passed in checks(result).items() if not passed] == [
        "no_open_errors",
        "error_rate",
        "no_unexpected_columns",
    ]
    assert deployed.launch().get_asset_materialization_events() == []


def test_the_sensor_waits_for_a_file_to_settle_and_passes_over_a_failed_one(box, deployed):
    box.pipeline("p", ID, "t", watch=True)
    file = box.put("p/a.csv", "id\n1\n", modified=1)
    waiting = deployed.tick("p_sync")
    assert (waiting.run_requests, waiting.asset_events[0].metadata["pending"].value) == ([], 1)
    assert deployed.tick("p_sync").asset_events == []
    file.write_text("id\n1\n2\n")
    box.put("p/b.csv", "id\nx\n")
    box.pipeline("p", ID, "t", watch=True, runtime={"files": {"settle_seconds": 0}})
    failed = deployed.launch(deployed.tick("p_sync").run_requests[0])
    assert (failed.success, checks(failed)["no_failed_files"]) == (False, False)
    assert deployed.launch(deployed.tick("p_sync").run_requests[0]).success
    assert (box.rows("t"), deployed.tick("p_sync").run_requests) == ([(1,), (2,)], [])


def test_the_sensor_backs_off_after_an_outage(box, deployed):
    box.write("warehouse", "not a folder")
    box.put("p/a.csv", "id\n1\n")
    request = deployed.tick("p_sync").run_requests[0]
    assert not deployed.launch(request).success
    assert "the next starts in" in deployed.tick("p_sync").skip_message


def test_a_table_sensor_chains_pipelines(box, deployed):
    box.target("u", ID).pipeline("q", None, "u", source={"table": "t"}, watch=True)
    assert deployed.tick("q_sync").run_requests == []
    box.put("p/a.csv", "id\n1\n")
    box.load("p")
    deployed.launch(deployed.tick("q_sync").run_requests[0], deployed.defs.resolve_job_def("q"))
    assert (box.rows("u"), deployed.tick("q_sync").run_requests) == ([(1,)], [])


def test_the_event_sensor(box, deployed, kafka, monkeypatch):
    bus = Topics(box, kafka)
    source = {"system": "bus", "topics": [bus.new()]}
    box.pipeline("p", ID, "t", source=source)
    bus.send(bus.last, [{"id": 1}, {"id": "MARKED"}])
    tick = deployed.tick("p_events")
    assert (tick.asset_events[0].metadata["lag"].value, "MARKED" in repr(tick)) == (2, False)
    assert not deployed.launch(tick.run_requests[0]).success
    assert "offset 1" in deployed.tick("p_events").skip_message
    box.pipeline("p", ID, "t", source=source, runtime={"errors": {"mode": "forgiving"}})
    assert deployed.launch(deployed.tick("p_events").run_requests[0]).success
    assert (box.rows("t"), deployed.tick("p_events").run_requests) == ([(1,)], [])
    box.pipeline("p", ID, "t", source=source, runtime={"batch": {"idle_seconds": 0}})
    [event] = deployed.launch(deployed.tick("p_events").run_requests[0]).get_asset_materialization_events()
    assert event.materialization.metadata["idle batches"].value == 1

    monkeypatch.setattr("flow_defs.sources.topics.offsets.TIMEOUT_SECONDS", 0.5)
    box.system("bus", type="kafka", bootstrap_servers=f"127.0.0.1:{free_port()}")
    with pytest.raises(dg.Failure, match="Kafka system bus cannot be reached"):
        deployed.tick("p_events")


@pytest.mark.parametrize(
    ("on", "days"), [("31", ["01-31", "02-28", "03-31", "04-30"]), ("30", ["01-30", "02-28", "03-30", "04-30"])]
)
def test_a_late_day_runs_on_a_shorter_months_last_day(box, deployed, on, days):
    box.pipeline("p", ID, "t", schedule={"every": "month", "on": on})
    defs = deployed.defs
    schedule = defs.resolve_schedule_def("p_schedule")
    first, last = map(int, schedule.cron_schedule.split()[2].split("-"))
    wakes = [day for n in range(120) if first <= (day := datetime(2027, 1, 1, tzinfo=UTC) + timedelta(n)).day <= last]
    contexts = {
        day: dg.build_schedule_context(scheduled_execution_time=day, repository_def=defs.get_repository_def())
        for day in wakes
    }
    assert [f"{day:%m-%d}" for day, context in contexts.items() if schedule.evaluate_tick(context).run_requests] == days
    assert schedule.default_status == dg.DefaultScheduleStatus.RUNNING


def test_a_run_from_the_asset_page_is_retried_on_the_same_files_with_backoff(box, deployed):
    box.pipeline("p", ID, "t", retry={"attempts": 2})
    box.put("p/a.csv", "id\nx\n")
    assert not deployed.materialize(reprocess={"reset": True}, csv={"delimiter": ","}).success
    box.put("p/later.csv", "id\n2\n")

    due_after = deployed.retries_due_after

    assert due_after(0) == []
    [first] = due_after(15)
    assert first.run_config == {"ops": {"p": {"config": {"csv": {"delimiter": ","}}}}}
    assert not deployed.launch(first).success
    assert due_after(15) == []
    box.put("p/a.csv", "id\n1\n")
    assert deployed.launch(due_after(30)[0]).success
    assert (box.rows("t"), due_after(999)) == ([(1,)], [])


def test_the_retry_of_a_scheduled_run_takes_no_file_that_is_still_being_written(box, deployed):
    box.pipeline("p", ID, "t", retry={"attempts": 1}, runtime={"files": {"settle_seconds": 600}})
    (box.root / "inbox").rmdir()
    project = read_project(box.root)
    assert not deployed.launch(automatic_run(project, project.pipeline("p"), "schedule")).success
    box.put("p/a.csv", "id\n1")
    assert deployed.launch(deployed.retries_due_after(15)[0]).success
    assert box.statuses("p") == {"a.csv": "pending"}


def test_a_reset_cancels_queued_runs(box, deployed):
    waiting = deployed.instance.create_run_for_job(deployed.defs.resolve_job_def("p"))
    assert deployed.launch(reprocess={"reset": True}).success
    assert deployed.instance.get_run_by_id(waiting.run_id).status == dg.DagsterRunStatus.CANCELED


def test_files_that_a_scheduled_run_left_behind_do_not_wait_for_the_next(box, deployed):
    box.pipeline("p", ID, "t", schedule={"every": "day"}, runtime={"files": {"settle_seconds": 0}})
    box.put("p/a.csv", "id\nx\n")
    box.put("p/b.csv", "id\n2\n")
    project = read_project(box.root)
    assert not deployed.launch(automatic_run(project, project.pipeline("p"), "schedule")).success
    [request] = deployed.tick("p_sync").run_requests
    assert (deployed.launch(request).success, box.rows("t")) == (True, [(2,)])
    box.put("p/c.csv", "id\n3\n")
    assert deployed.tick("p_sync").run_requests == []


def test_the_maintenance_job(box, deployed):
    for name in "ab":
        box.put(f"p/{name}.csv", "id\n1\n")
        box.load("p", "files.skip_identical=false")
    assert deployed.defs.resolve_job_def("flow_maintain").execute_in_process().success
    assert (len(box.delta("t").file_uris()), box.rows("t")) == (1, [(1,), (1,)])


@pytest.mark.parametrize(("executor", "words"), [("dask", "skips dynamic steps"), ("celery", "`staging` to az://")])
def test_an_executor_that_would_drop_work_is_refused(box, deployed, executor, words):
    context = SimpleNamespace(
        job_def=SimpleNamespace(executor_def=SimpleNamespace(name=executor)), run=SimpleNamespace(run_config={})
    )
    project = read_project(box.root)
    with pytest.raises(UsageError, match=words):
        runners_under(context, project, project.pipeline("p"))


def test_a_sensor_that_meets_an_unexpected_error_keeps_its_text_out_of_dagster(box, deployed, monkeypatch):
    monkeypatch.setattr("flow_defs.sources.files.source.poll_files", lambda *arguments: int("private"))
    with pytest.raises(dg.Failure, match=r"Unexpected ValueError.*p/failures/sensor\.txt") as failure:
        deployed.tick("p_sync")
    assert ("private" in str(failure.value), failure.value.__context__) == (False, None)
    assert "private" in (box.root / "errors/p/failures/sensor.txt").read_text()
