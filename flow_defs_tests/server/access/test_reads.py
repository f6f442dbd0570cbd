"""Someone without a role on `wages` gets nothing of it, by any path."""

import gzip
import json
from collections import deque

import pytest
import requests
from dagster_graphql.schema import create_schema
from graphql import get_named_type, is_abstract_type, is_leaf_type, is_required_argument
from websockets.sync.client import connect

from flow_defs_tests.server.access.deployment import CONFIDENTIAL, REPOSITORY, ROLES, headers

SCHEMA = create_schema().graphql_schema


def literal(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(literal, value)) + "]"
    return value if value in ("RUNS", "RUN", "MATERIALIZATION", "OBSERVATION") else json.dumps(value)


def arguments_for(served, name, job, asset):
    """A value for each argument, by its name or its type, that points at one pipeline."""
    key = {"path": asset}
    selection = {"assetSelection": [{"path": ["pipelines", name]}]} if job != name else {}
    return {
        "runId": served.runs[name],
        "logKey": served.log_key(name),
        "fileKey": "../../" + "/".join(served.log_key("wages")),
        "tickId": served.ticks["wages"],
        "repositoryID": served.ask("admin", "{ repositoriesOrError { ... on RepositoryConnection { nodes { id } } } }")[
            "nodes"
        ][0]["id"],
        "PipelineSelector": {**REPOSITORY, "pipelineName": job, **selection},
        "GraphSelector": {**REPOSITORY, "graphName": name},
        "RepositorySelector": REPOSITORY,
        "SensorSelector": {**REPOSITORY, "sensorName": f"{name}_sync"},
        "ScheduleSelector": {**REPOSITORY, "scheduleName": f"{name}_schedule"},
        "InstigationSelector": {**REPOSITORY, "name": f"{name}_sync"},
        "AssetKeyInput": key,
        "RunsFeedView": "RUNS",
        "eventTypeSelectors": ["MATERIALIZATION", "OBSERVATION"],
        "tagKeys": ["note"],
        "checkName": "error_rate",
        "mode": "default",
        "name": "flow_defs",
        "limit": 8,
    }


def call(name, field, values):
    """The field under an alias, or None if it needs an argument that there is no value for."""
    given = {key: values.get(key, values.get(get_named_type(a.type).name)) for key, a in field.args.items()}
    if any(given[key] is None and is_required_argument(argument) for key, argument in field.args.items()):
        return None
    passed = ", ".join(f"{key}: {literal(value)}" for key, value in given.items() if value is not None)
    return f"{name}_: {name}({passed})" if passed else f"{name}_: {name}"


def type_names(data, depth):
    if isinstance(data, list):
        return {name for item in data for name in type_names(item, depth)}
    if not isinstance(data, dict):
        return set()
    if depth == 0:
        return {data["__typename"]}
    return {name for value in data.values() for name in type_names(value, depth - 1)}


def walk(served, who, values, followed):
    """The answers along every root field, and along each inner field that has not yet led anywhere."""
    waiting = deque([([], SCHEMA.query_type)])
    while waiting:
        path, parent = waiting.popleft()
        calls = {name: text for name, field in parent.fields.items() if (text := call(name, field, values))}
        leaves = [name for name in calls if is_leaf_type(get_named_type(parent.fields[name].type))]

        def ask(selection, path=path, parent=parent):
            query = "{" + "".join(f"... on {kind} {{ {field} {{" for kind, field in path)
            return served.post(who, f"{query} ... on {parent.name} {{ {selection} }}" + "}}" * len(path) + "}")

        if leaves:
            answer = ask(" ".join(calls[name] for name in leaves))
            # One field's error takes the others' values with it.
            yield from (ask(calls[name]) for name in leaves) if "errors" in answer.json() else [answer]
        for name in sorted(calls.keys() - set(leaves)):
            # An inner field is followed once; a root field, once for each set of arguments.
            step = (parent.name, name if path else calls[name])
            if step in followed:
                continue
            answer = ask(f"{calls[name]} {{ __typename }}")
            assert answer.status_code != 400, answer.text
            yield answer
            declared = get_named_type(parent.fields[name].type)
            for kind in type_names(answer.json()["data"], len(path) + 1):
                followed.add(step)
                found = SCHEMA.type_map[kind] if is_abstract_type(declared) else declared
                waiting.append(([*path, (parent.name, calls[name])], found))


def leaks(served, who):
    theirs = served.queued_run("__ASSET_JOB", assets=["wages"], tags={"note": CONFIDENTIAL})
    served.queued_run("__ASSET_JOB", assets=["orders"])
    marks, followed = (CONFIDENTIAL, served.runs["wages"], theirs), set()
    for name, job, asset in [
        ("orders", "__ASSET_JOB", ["shared"]),
        ("wages", "wages", ["pipelines", "wages"]),
        ("wages", "__ASSET_JOB", ["collections", "wages_files"]),
    ]:
        for answer in walk(served, who, arguments_for(served, name, job, asset), followed):
            query = json.loads(answer.request.body)["query"]
            # An error may repeat what the question held.
            if any(mark in answer.text and mark not in query for mark in marks):
                yield query


def test_a_walk_through_the_whole_schema_finds_nothing_of_another_pipeline(served):
    with served.instance() as instance:
        # What other tests left in the queue would only slow it down.
        for run in set(instance.get_run_ids()) - set(served.runs.values()):
            instance.delete_run(run)
    assert next(leaks(served, "admin"))
    assert list(leaks(served, "owner")) == []


@pytest.mark.parametrize("who", ROLES)
def test_lists_and_counts_hold_only_the_callers_runs(served, who):
    served.queued_run("wages")
    query = """{ feed: runsFeedOrError(limit: 1, view: ROOTS, filter: {statuses: [SUCCESS]}) { ...page }
                 count: runsFeedCountOrError(view: ROOTS, filter: {statuses: [SUCCESS]}) {
                     ... on RunsFeedCount { count } } }
               fragment page on RunsFeedConnection { results { id } }"""
    data = requests.get(f"{served.url}/graphql", params={"query": query}, headers=headers(who)).json()["data"]
    newest, count = {"nobody": ([], 0), "admin": (["wages"], 2)}.get(who, (["orders"], 1))
    assert data == {"feed": {"results": [{"id": served.runs[name]} for name in newest]}, "count": {"count": count}}


def test_one_pipelines_part_of_the_asset_job_holds_nothing_of_another(served):
    query = """query($s: PipelineSelector!) { runConfigSchemaOrError(selector: $s) { ... on RunConfigSchema {
        rootDefaultYaml allConfigTypes { ... on CompositeConfigType { fields { defaultValueAsJson } } } } } }"""
    selector = {**REPOSITORY, "pipelineName": "__ASSET_JOB", "assetSelection": [{"path": ["pipelines", "orders"]}]}
    run = served.queued_run("__ASSET_JOB", assets=["orders"])
    debug_file = requests.get(f"{served.url}/download_debug/{run}", headers=headers("viewer")).content
    for text in (served.post("viewer", query, s=selector).text, gzip.decompress(debug_file).decode()):
        assert "null_values" in text and CONFIDENTIAL not in text
    assert CONFIDENTIAL not in served.post("viewer", query, s=selector | {"assetSelection": None}).text


def test_a_viewer_does_not_evaluate_a_schedule(served):
    query = """query($s: ScheduleSelector!) { scheduleOrError(scheduleSelector: $s) { ... on Schedule {
        futureTick(tickTimestamp: 1000000000) { evaluationResult { runRequests { jobName } } } } } }"""
    selector = {**REPOSITORY, "scheduleName": "orders_schedule"}
    assert served.ask("viewer", query, s=selector)["futureTick"]["evaluationResult"] is None
    assert served.ask("editor", query, s=selector)["futureTick"]["evaluationResult"]["runRequests"]


@pytest.mark.parametrize("who", ROLES)
@pytest.mark.parametrize("name", ["orders", "wages"])
def test_routes(served, who, name):
    def allows(method, path):
        status = requests.request(method, served.url + path, headers=headers(who)).status_code
        assert status in (200, 400, 403)
        return status != 403

    is_viewer = who == "admin" or (name == "orders" and who != "nobody")
    assert allows("GET", f"/logs/{'/'.join(served.log_key(name))}/out") == is_viewer
    assert allows("GET", f"/download_debug/{served.runs[name]}") == is_viewer
    for kind in ("materialization", "check", "observation"):
        assert allows("POST", f"/report_asset_{kind}/") == (who == "admin")
    if who != "admin":
        assert not allows("GET", f"/logs/{served.runs['orders']}/%2e%2e%2f{'/'.join(served.log_key('wages'))}/out")
        assert not allows("GET", "/notebook") and not allows("GET", "/dagit/notebook")


def subscribe(socket, query):
    socket.send(json.dumps({"type": "start", "id": "1", "payload": {"query": query}}))
    return json.loads(socket.recv(30))


def open_socket(served, who):
    url = f"ws://127.0.0.1:{served.port}/graphql"
    return connect(url, subprotocols=["graphql-ws"], additional_headers=headers(who), proxy=None)


@pytest.mark.parametrize("who", ROLES)
@pytest.mark.parametrize("name", ["orders", "wages"])
def test_the_websocket(served, who, name):
    is_viewer = who == "admin" or (name == "orders" and who != "nobody")
    for query in (
        f'subscription {{ pipelineRunLogs(runId: "{served.runs[name]}") {{ __typename }} }}',
        f"subscription {{ capturedLogs(logKey: {json.dumps(served.log_key(name))}) {{ stdout }} }}",
    ):
        with open_socket(served, who) as socket:
            assert subscribe(socket, query)["type"] == ("data" if is_viewer else "error")
    with open_socket(served, who) as socket:
        assert subscribe(socket, "mutation { setAutoMaterializePaused(paused: true) }")["type"] == "error"


def test_a_stream_of_logs_ends_with_the_role(served):
    run = served.queued_run()
    served.box.ask("share", "orders", "--viewer", "guest@example.com")
    selection = "... on PipelineRunLogsSubscriptionSuccess { messages { ... on MessageEvent { message } } }"
    with open_socket(served, "guest") as socket, served.instance() as instance:
        assert subscribe(socket, f'subscription {{ pipelineRunLogs(runId: "{run}") {{ {selection} }} }}')["payload"][
            "data"
        ]
        served.box.ask("share", "orders", "--revoke", "guest@example.com")
        instance.report_engine_event("later", instance.get_run_by_id(run))
        assert json.loads(socket.recv(30))["payload"]["data"] is None
