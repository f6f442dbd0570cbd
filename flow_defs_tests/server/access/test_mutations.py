"""Every role against every mutation."""

import pytest
import requests
from dagster_graphql.schema import create_schema

from flow_defs_tests.server.access.deployment import LAUNCH, REPOSITORY, ROLES, headers, launch_parameters

SCHEMA = create_schema().graphql_schema
ASSET = {"path": ["schemas", "orders_schema"]}
SENSOR = {**REPOSITORY, "sensorName": "orders_sync"}
SCHEDULE = {**REPOSITORY, "scheduleName": "orders_schedule"}


def a_run(served):
    return {"runId": served.queued_run()}


def again(served):
    return {"reexecutionParams": {"parentRunId": served.queued_run(), "strategy": "ALL_STEPS"}}


# The least role, and the arguments. What an admin may do is aimed at things that do not exist.
MUTATIONS = {
    "logTelemetry": ("nobody", {"action": "a", "clientId": "b", "clientTime": "1", "metadata": "{}"}),
    "setNuxSeen": ("nobody", {}),
    "launchRun": ("editor", {"executionParams": launch_parameters()}),
    "launchPipelineExecution": ("editor", {"executionParams": launch_parameters("__ASSET_JOB", assets=["orders"])}),
    "launchMultipleRuns": ("editor", {"executionParamsList": [launch_parameters()]}),
    "launchRunReexecution": ("editor", again),
    "launchPipelineReexecution": ("editor", again),
    "terminateRun": ("editor", a_run),
    "terminatePipelineExecution": ("editor", a_run),
    "terminateRuns": ("editor", lambda served: {"runIds": [served.queued_run()]}),
    "startSensor": ("editor", {"sensorSelector": SENSOR}),
    "stopSensor": ("editor", lambda served: {"id": served.state_id("orders_sync")}),
    "resetSensor": ("editor", {"sensorSelector": SENSOR}),
    "setSensorCursor": ("editor", {"sensorSelector": SENSOR, "cursor": "0"}),
    "sensorDryRun": ("editor", {"selectorData": SENSOR, "cursor": None}),
    "startSchedule": ("editor", {"scheduleSelector": SCHEDULE}),
    "stopRunningSchedule": ("editor", lambda served: {"id": served.state_id("orders_schedule")}),
    "resetSchedule": ("editor", {"scheduleSelector": SCHEDULE}),
    "scheduleDryRun": ("editor", {"selectorData": SCHEDULE, "timestamp": 1e9}),
    "deleteRun": ("owner", a_run),
    "deletePipelineRun": ("owner", a_run),
    "wipeAssets": ("owner", {"assetPartitionRanges": [{"assetKey": ASSET}]}),
    "reloadRepositoryLocation": ("admin", {"repositoryLocationName": "none"}),
    "reloadWorkspace": ("admin", {}),
    "shutdownRepositoryLocation": ("admin", {"repositoryLocationName": "none"}),
    "reportRunlessAssetEvents": ("admin", {"eventParams": {"eventType": "ASSET_OBSERVATION", "assetKey": ASSET}}),
    "reportAssetCheckEvaluations": ("admin", {"eventParams": {"assetKey": ASSET, "checkName": "c", "passed": True}}),
    "launchPartitionBackfill": ("admin", {"backfillParams": {"assetSelection": [ASSET], "partitionNames": ["a"]}}),
    "resumePartitionBackfill": ("admin", {"backfillId": "none"}),
    "reexecutePartitionBackfill": ("admin", {"reexecutionParams": {"parentRunId": "none", "strategy": "ALL_STEPS"}}),
    "cancelPartitionBackfill": ("admin", {"backfillId": "none"}),
    "addDynamicPartition": ("admin", {"partitionKey": "a", "partitionsDefName": "p", "repositorySelector": REPOSITORY}),
    "deleteDynamicPartitions": (
        "admin",
        {"partitionKeys": ["a"], "partitionsDefName": "p", "repositorySelector": REPOSITORY},
    ),
    "setAppManagedComponent": (
        "admin",
        {"attributes": "{}", "componentId": "c", "componentType": "t", "locationName": "none"},
    ),
    "deleteAppManagedComponent": ("admin", {"componentId": "c", "locationName": "none"}),
    "refreshComponentState": ("admin", {"defsStateKey": "k", "locationName": "none"}),
    "setAutoMaterializePaused": ("admin", {"paused": True}),
    "setConcurrencyLimit": ("admin", {"concurrencyKey": "k", "limit": 1}),
    "deleteConcurrencyLimit": ("admin", {"concurrencyKey": "k"}),
    "freeConcurrencySlots": ("admin", {"runId": "none"}),
    "freeConcurrencySlotsForRun": ("admin", {"runId": "none"}),
}
REFUSALS = ("role on every pipeline", "for the project's admins")


def mutate(served, who, name, arguments):
    field = SCHEMA.mutation_type.fields[name]
    declared = ", ".join(f"${key}: {field.args[key].type}" for key in arguments)
    passed = ", ".join(f"{key}: ${key}" for key in arguments)
    selection = "" if str(field.type) == "Boolean!" else "{ __typename ... on Error { message } }"
    query = f"mutation {declared and f'({declared})'} {{ {name} {passed and f'({passed})'} {selection} }}"
    answer = served.post(who, query, **arguments)
    assert answer.status_code != 400, answer.text
    return answer.text


def is_refusal(text):
    return any(words in text for words in REFUSALS)


def test_the_table_lists_every_mutation():
    assert set(MUTATIONS) == set(SCHEMA.mutation_type.fields)


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_mutation_needs_its_role(served, name):
    least, arguments = MUTATIONS[name]
    for who in ROLES:
        answer = mutate(served, who, name, arguments(served) if callable(arguments) else arguments)
        assert is_refusal(answer) == (ROLES.index(who) < ROLES.index(least)), (who, answer)
        if not is_refusal(answer) and least != "admin":
            assert "Error" not in answer and "errors" not in answer, (who, answer)


def test_a_role_on_one_pipeline_does_nothing_to_another(served):
    theirs, ours = served.queued_run("wages"), served.queued_run()
    own_origin, their_selector = (
        served.state_id("orders_sync").split("::")[0],
        served.state_id("wages_sync").split("::")[1],
    )
    for name, arguments in [
        ("launchRun", {"executionParams": launch_parameters("wages")}),
        ("launchRun", {"executionParams": launch_parameters("flow_maintain")}),
        ("launchRun", {"executionParams": launch_parameters("__ASSET_JOB")}),
        ("launchRun", {"executionParams": launch_parameters("__ASSET_JOB", assets=["orders", "wages"])}),
        ("launchMultipleRuns", {"executionParamsList": [launch_parameters(), launch_parameters("wages")]}),
        ("launchRunReexecution", {"executionParams": launch_parameters(parentRunId=theirs, rootRunId=theirs)}),
        ("launchRunReexecution", {"reexecutionParams": {"parentRunId": theirs, "strategy": "ALL_STEPS"}}),
        ("terminateRuns", {"runIds": [ours, theirs]}),
        ("deleteRun", {"runId": theirs}),
        ("stopSensor", {"id": served.state_id("flow_upkeep")}),
        ("stopSensor", {"id": f"{own_origin}::{their_selector}"}),
        ("sensorDryRun", {"selectorData": {**REPOSITORY, "sensorName": "wages_sync"}}),
        ("wipeAssets", {"assetPartitionRanges": [{"assetKey": {"path": ["shared"]}}]}),
    ]:
        assert is_refusal(mutate(served, "owner", name, arguments)), (name, arguments)
    with served.instance() as instance:
        assert {instance.get_run_by_id(run).status.value for run in (ours, theirs)} == {"QUEUED"}


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_mutation_that_a_link_or_a_form_could_send_is_refused(served, method):
    query = {"query": "mutation { setAutoMaterializePaused(paused: true) }"}
    sent = headers("admin") | {"Content-Type": "text/plain"}
    answer = requests.request(method, f"{served.url}/graphql", params=query, headers=sent)
    assert (answer.status_code, answer.json()["errors"][0]["message"]) == (
        403,
        "Send a mutation by POST, as application/json.",
    )


def test_sharing_takes_effect_at_once(served):
    def may_launch():
        return served.ask("guest", LAUNCH, p=launch_parameters())["__typename"] == "LaunchRunSuccess"

    assert not may_launch()
    served.box.ask("share", "orders", "--editor", "guest@example.com")
    assert may_launch()
    served.box.ask("share", "orders", "--revoke", "guest@example.com")
    assert not may_launch()
