import pytest
import yaml

from flow_defs_tests.server.access.deployment import REPOSITORY

AGAIN = """mutation($p: ReexecutionParams) { launchRunReexecution(reexecutionParams: $p) {
    __typename ... on Error { message } ... on LaunchRunSuccess { run { id tags { key value } } } } }"""
JOBS = [{"job": "orders"}, {"job": "__ASSET_JOB", "assets": ["orders"]}]


def parameters(**sections):
    return {"ops": {"orders": {"config": sections}}}


def tags(answer):
    return {tag["key"]: tag["value"] for tag in answer["run"]["tags"]}


def again(served, who, parent, **extra_tags):
    listed = [{"key": key, "value": value} for key, value in extra_tags.items()]
    return served.ask(who, AGAIN, p={"parentRunId": parent, "strategy": "ALL_STEPS", "extraTags": listed})


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(
    ("section", "field", "value"),
    [
        ("reprocess", "reset", True),
        ("reprocess", "existing_data", "delete"),
        ("after", "action", "delete"),
        # The model's default, but not this pipeline's.
        ("after", "external", False),
        ("errors", "to", ["discard"]),
        ("serialization", "reader", "steps.py:tell"),
    ],
)
def test_only_an_owner_overrides_the_guarded_parameters(served, job, section, field, value):
    config = parameters(**{section: {field: value}})
    for spelling in (config, yaml.safe_dump(config)):
        refusal = served.launch("editor", config=spelling, **job)
        assert refusal["message"] == f"Only an owner of orders may override {section}.{field}."
    run = served.launch("owner", config=config, **job)["run"]["id"]
    assert again(served, "editor", run) == refusal


@pytest.mark.parametrize("job", JOBS)
def test_an_editor_launches_the_launchpads_defaults_with_ordinary_changes(served, job):
    query = """query($s: PipelineSelector!) {
        runConfigSchemaOrError(selector: $s) { ... on RunConfigSchema { rootDefaultYaml } } }"""
    selector = {**REPOSITORY, "pipelineName": job["job"], "assetSelection": [{"path": ["pipelines", "orders"]}]}
    config = yaml.safe_load(served.ask("editor", query, s=selector)["rootDefaultYaml"])
    sections = config["ops"]["orders"]["config"]
    assert sections["after"]["external"] is True
    sections["errors"]["mode"], sections["reprocess"]["replay"] = "forgiving", True
    assert served.launch("editor", config=config, **job)["__typename"] == "LaunchRunSuccess"


@pytest.mark.parametrize(
    "asked",
    [
        {"tags": {"dagster-k8s/config": '{"container_config": {"image": "other"}}'}},
        {"tags": {"flow/corrections": "elsewhere"}},
        {"tags": {"flow/retry_of": "another run"}},
        {"tags": {".dagster/grpc_info": "{}"}},
        {"config": {"execution": {"config": {"image": "other"}}}},
        {"config": {"resources": {"io_manager": {"config": {"base_dir": "elsewhere"}}}}},
        {"config": {"ops": {"orders": {"inputs": {"upstream_0": {"pickle": {"path": "file"}}}}}}},
        {"config": {"ops": {"wages": {"config": {}}}}},
        {"config": "- not a mapping"},
    ],
)
def test_not_even_an_owner_chooses_what_runs(served, asked):
    assert served.launch("owner", **asked)["__typename"] == "UnauthorizedError"


@pytest.mark.parametrize("who", ["editor", "admin"])
def test_a_run_names_who_launched_it_whatever_they_claim(served, who):
    claims = {"flow/launched_by": "owner@example.com", "user": "owner@example.com", "flow/pipeline": "wages"}
    first = served.launch("owner", "__ASSET_JOB", assets=["orders"], tags={"ticket": "7"})["run"]["id"]
    for answer in (served.launch(who, tags=claims | {"ticket": "7"}), again(served, who, first, **claims)):
        expected = {"flow/launched_by": f"{who}@example.com", "user": f"{who}@example.com", "flow/pipeline": "orders"}
        assert tags(answer).items() >= (expected | {"ticket": "7"}).items()


def test_an_admins_tags_do_not_pass_to_an_editors_repeat(served):
    parent = served.queued_run(tags={"dagster-k8s/config": "{}"})
    assert "dagster-k8s/config" not in tags(again(served, "editor", parent))
