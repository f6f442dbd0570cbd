"""Partitions, several projects in one code location, changed specs, resources, and the Python API."""

from types import SimpleNamespace

import dagster as dg
import pytest
from dagster_aws.s3 import S3Resource

from flow_defs import FlowDefsComponent, load_definitions, open_project
from flow_defs.problems import FlowError
from flow_defs_tests.orchestration.deployment import ID
from flow_defs_tests.sandbox import Sandbox


def daily(box):
    box.pipeline("p", ID, "t", "p/{day:%Y-%m-%d}.csv", partitions={"daily": "day", "start": "2026-01-01"})
    for day in range(1, 5):
        box.put(f"p/2026-01-0{day}.csv", f"id\n{day}\n")


def days_of(deployed, *key):
    return sorted(day[-1] for day in deployed.instance.get_materialized_partitions(dg.AssetKey(key)))


def test_a_partition_loads_its_day_and_a_plain_run_reports_the_days_it_touched(box, deployed):
    daily(box)
    job = deployed.defs.resolve_job_def("p")
    for _ in range(2):
        assert job.execute_in_process(instance=deployed.instance, partition_key="2026-01-02").success
    assert (box.column("t", "id"), days_of(deployed, "t")) == ([2], ["2"])
    assert box.cli("run", "p").status == 0
    assert box.column("t", "id") == [1, 2, 3, 4]
    assert days_of(deployed, "t") == days_of(deployed, "pipelines", "p") == list("1234")


def test_a_range_loads_its_days_and_a_day_with_a_waiting_file_is_not_materialized(box, deployed):
    daily(box)
    job, tag = deployed.defs.resolve_job_def("p"), "dagster/asset_partition_range"
    job.execute_in_process(instance=deployed.instance, tags={f"{tag}_start": "2026-01-02", f"{tag}_end": "2026-01-03"})
    assert (box.column("t", "id"), days_of(deployed, "t")) == ([2, 3], ["2", "3"])
    config = {"ops": {"p": {"config": {"files": {"select": ["p/2026-01-02.csv"]}}}}}
    job.execute_in_process(config, deployed.instance, partition_key="2026-01-04")
    assert days_of(deployed, "t") == ["2", "3"]


def test_a_sensor_starts_a_partitioned_pipeline(box, deployed):
    daily(box)
    file = box.root / "pipelines/p.yaml"
    file.write_text(file.read_text() + "watch: true\nruntime: {files: {settle_seconds: 0}}\n")
    [request] = deployed.tick("p_sync").run_requests or deployed.tick("p_sync").run_requests
    assert deployed.launch(request).success
    assert days_of(deployed, "t") == list("1234")


def test_two_projects_share_a_code_location(tmp_path):
    boxes = {name: Sandbox(tmp_path / name).target("t", ID) for name in ("east", "west")}
    for number, box in enumerate(boxes.values()):
        box.pipeline("p", ID, "t", watch=True, schedule={"every": "day"})
        box.put("p/a.csv", f"id\n{number}\n")
    both = dg.Definitions.merge(*(load_definitions(box.root, key_prefix=name) for name, box in boxes.items()))
    dg.Definitions.validate_loadable(both)
    run = both.resolve_implicit_global_asset_job_def().execute_in_process()
    shown = {event.asset_key.to_user_string() for event in run.get_asset_materialization_events()}
    assert shown >= {"east/t", "west/t", "east/pipelines/p"}
    assert [box.rows("t") for box in boxes.values()] == [[(0,)], [(1,)]]
    run = both.resolve_job_def("west_p").execute_in_process()
    assert (run.success, run.dagster_run.tags["flow/pipeline"]) == (True, "west_p")


def test_specs_are_customized_and_their_versions_follow_the_definition(box, deployed):
    def specs():
        defs = load_definitions(box.root, customize=lambda spec: spec.replace_attributes(group_name="ours"))
        return {spec.key.to_user_string(): spec for spec in defs.resolve_all_asset_specs()}

    before = specs()
    assert {spec.group_name for spec in before.values()} == {"ours"}
    assert specs()["t"].code_version == before["t"].code_version
    box.pipeline("p", ID, "t", steps=[{"filter": "id > 1"}])
    assert specs()["pipelines/p"].code_version != before["pipelines/p"].code_version
    with pytest.raises(FlowError, match="same key"):
        load_definitions(box.root, customize=lambda spec: spec.replace_attributes(key=spec.key.with_prefix("x")))


def test_the_component_takes_a_prefix_and_a_subclass_its_specs(box, deployed):
    class Ours(FlowDefsComponent):
        def customize(self, spec):
            return spec.replace_attributes(group_name="ours")

    specs = Ours(key_prefix="east").build_defs(SimpleNamespace(path=box.root)).resolve_all_asset_specs()
    assert {(spec.key.path[0], spec.group_name) for spec in specs} == {("east", "ours")}


def test_an_s3_system_is_a_resource(box, emulated_bucket):
    box.system("lake", type="files", url=emulated_bucket.url, endpoint_url=emulated_bucket.endpoint)

    @dg.asset
    def buckets(flow_lake: S3Resource):
        return [bucket["Name"] for bucket in flow_lake.get_client().list_buckets()["Buckets"]]

    defs = dg.Definitions.merge(load_definitions(box.root), dg.Definitions([buckets]))
    run = defs.resolve_implicit_global_asset_job_def().execute_in_process()
    assert emulated_bucket.name in run.output_for_node("buckets")


def test_a_project_from_python(box):
    box.target("t", ID).pipeline("p", ID, "t")
    box.put("p/a.csv", "id\n1\nx\n")
    project = open_project(box.root)
    assert project.table("t").num_rows == 0
    assert project.run("p").status == "failed"
    result = project.run("p", {"errors.mode": "forgiving", "files": {"status": ["failed"]}})
    assert (result.status, result.records_rejected) == ("succeeded", 1)
    assert project.table("t").to_pylist() == [{"id": 1}]
    assert project.errors("p") == box.errors("p")
    assert [(file["path"], file["status"]) for file in project.files("p")] == [("p/a.csv", "processed")]
    for mistake in (lambda: project.run("p", {"mode": "strict"}), lambda: project.table("u"), lambda: project.run("q")):
        with pytest.raises(FlowError):
            mistake()
