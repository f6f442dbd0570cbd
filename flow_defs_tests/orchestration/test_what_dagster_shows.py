"""Dagster's checks, summaries and graph say what has happened."""

from types import SimpleNamespace

import dagster as dg
import pytest

from flow_defs_tests.orchestration.deployment import ID, PIPELINE

FORGIVING = {"mode": "forgiving"}


def checks(deployed):
    """By name, the latest execution of each, which must have come to a verdict."""
    keys = [key for key in deployed.defs.resolve_asset_graph().asset_check_keys if key.asset_key == PIPELINE]
    latest = deployed.instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)
    assert {record.status.value for record in latest.values()} <= {"SUCCEEDED", "FAILED"}
    return {key.name: record.evaluation for key, record in latest.items()}


def failing(deployed):
    return {name for name, evaluation in checks(deployed).items() if not evaluation.passed}


def sensor_reports(deployed):
    for event in deployed.tick("flow_upkeep").asset_events:
        deployed.instance.report_runless_asset_event(event)


def log_of(deployed, run):
    return "\n".join(entry.user_message or entry.message for entry in deployed.instance.all_logs(run.run_id))


@pytest.mark.parametrize(
    ("sections", "failed"),
    [({}, {"no_failed_files", "error_rate", "no_open_errors"}), ({"chunking": {"records": -5}}, set())],
)
def test_checks_that_did_not_run_say_so(box, deployed, sections, failed):
    box.put("p/a.csv", "id\nx\n")
    assert not deployed.launch(**sections).success
    assert failing(deployed) == failed
    assert checks(deployed)["counts_balance"].description.startswith("Not checked")


def test_a_run_with_nothing_to_load_keeps_the_verdicts_and_says_why(box, deployed):
    box.put("p/a.csv", "id,other\n1,1\n")
    deployed.launch()
    run = deployed.launch()
    assert run.success and failing(deployed) == {"no_unexpected_columns"}
    assert "set reprocess.reset" in log_of(deployed, run)


def test_checks_follow_what_happens_between_runs(box, deployed):
    box.put("p/a.csv", "id\n1\nx\ny\nz\n")
    deployed.launch(errors=FORGIVING)
    assert checks(deployed)["no_open_errors"].metadata["count"].value == 3
    file = box.put("p/b.csv", "id\nx\n")
    deployed.launch()
    assert "no_failed_files" in failing(deployed)
    file.unlink()
    box.ask("sync", "p")
    box.ask("errors", "p", "--dismiss")
    sensor_reports(deployed)
    assert failing(deployed) == {"error_rate"}


def test_no_verdict_comes_between_a_runs_launch_and_its_end(box, deployed):
    box.put("p/a.csv", "id\nx\n")
    box.run("p")
    job = deployed.defs.resolve_job_def("p")
    run = deployed.create_run(job, status=dg.DagsterRunStatus.STARTING, tags=job.tags)
    assert deployed.tick("flow_upkeep").asset_events == []
    deployed.instance.report_run_failed(run)
    assert deployed.tick("flow_upkeep").asset_events


def test_a_replay_takes_only_the_chosen_files(box, deployed):
    box.put("p/a.csv", "id\n1\nNA\n")
    box.put("p/b.csv", "id\n2\nNA\n")
    deployed.launch(errors=FORGIVING)
    run = deployed.launch(reprocess={"replay": True}, files={"select": ["p/b.csv"]}, content={"null_values": ["NA"]})
    assert [error["file"] for error in box.errors("p")] == ["p/a.csv"]
    assert "replay" in log_of(deployed, run)


def test_a_strict_replay_lands_the_others(box, deployed):
    box.put("p/a.csv", "id\n1\nx\ny\n")
    box.load("p", "errors.mode=forgiving")
    box.replay_with("p", lambda record: {"id": "2"} if record["id"] == "x" else record)
    assert (box.column("t", "id"), len(box.errors("p"))) == ([1, 2], 1)


def test_materialize_all_takes_a_chain_in_order(box, deployed):
    box.target("sums", {"total": "int"})
    step = {"sql": "SELECT sum(id)::BIGINT AS total FROM input"}
    source = {"table": "t", "read": "full"}
    box.pipeline("a_sum", None, {"target": "sums", "mode": "overwrite"}, source=source, steps=[step])
    for number in (1, 2):
        box.put(f"p/{number}.csv", f"id\n{number}\n")
        job = deployed.defs.resolve_implicit_global_asset_job_def()
        assert job.execute_in_process(instance=deployed.instance).success
    assert box.rows("sums") == [(3,)]


def test_a_wrong_parameter_is_not_retried(box, deployed):
    box.pipeline("p", ID, "t", retry={"attempts": 3})
    box.put("p/a.csv", "id\n1\n")
    assert not deployed.launch(chunking={"records": -5}).success
    assert not deployed.retries_due_after(86_400)


def test_a_reset_says_what_it_replaced(box, deployed):
    box.target("t", ID, ["id"]).put("p/a.csv", "id\n1\n2\n")
    first, again = deployed.launch(), deployed.launch(reprocess={"reset": True})
    assert "was a reset" not in log_of(deployed, first)
    assert "was a reset" in log_of(deployed, again) and "2 rows" in log_of(deployed, again)


def test_a_broken_pipeline_has_a_red_asset_and_a_failing_job(box, deployed):
    box.write("pipelines/p.yaml", "name: p\nsource: {system: inbox, pth: a}\n")
    [verdict] = deployed.tick("flow_upkeep").asset_events
    assert (verdict.check_name, verdict.passed) == ("definition_valid", False)
    run = deployed.launch(SimpleNamespace(run_config={}, job_name="p", tags={}))
    assert "pipelines/p.yaml:2" in run.get_step_failure_events()[0].event_specific_data.error.message


def test_a_run_from_the_asset_page_has_the_pipelines_tag(box, deployed):
    run = deployed.materialize()
    found = deployed.instance.get_runs(dg.RunsFilter(tags={"flow/pipeline": "p"}))
    assert [one.run_id for one in found] == [run.run_id]
    assert "tag:flow/pipeline%3Dp" in deployed.defs.resolve_job_def("p").description


def test_an_aggregate_combines_and_does_not_filter(box, deployed):
    box.pipeline("p", ID, "t", steps=[{"sql": "SELECT id FROM input GROUP BY id"}])
    box.put("p/a.csv", "id\n" + "".join(f"{number % 8}\n" for number in range(17)))
    log = log_of(deployed, deployed.launch())
    assert "17 combined into 8" in log and "9 filtered" not in log


def test_the_graph_and_the_launchpad(box, deployed):
    box.pipeline("p", ID, "t", "p/*.csv")
    specs = {spec.key.to_user_string(): spec for spec in deployed.defs.resolve_all_asset_specs()}
    assert specs["systems/inbox"].group_name == "systems"
    assert not any("\\*" in spec.description for spec in specs.values())
    schema = deployed.defs.resolve_job_def("p").run_config_schema.config_type
    defaults = schema.fields["ops"].config_type.fields["p"].config_type.fields["config"].default_value
    assert (defaults["files"]["on_change"], defaults["csv"]["delimiter"]) == ("unset", "unset")


def test_piped_errors_are_no_wider_than_a_page(box, deployed):
    box.put(f"p/{'long' * 20}.csv", f"id\n1\n{'x' * 300}\n")
    box.load("p", "errors.mode=forgiving")
    assert 0 < max(map(len, box.cli("errors", "p").out.splitlines())) <= 120


def test_a_run_links_to_the_console(box, deployed):
    box.configure(ui_url="https://dagster.example.com").put("p/a.csv", "id\n1\n")
    run = deployed.launch()
    assert run.success
    assert f"https://dagster.example.com/flow/pipelines/p/runs/{run.run_id}" in str(
        deployed.instance.all_logs(run.run_id)
    )
