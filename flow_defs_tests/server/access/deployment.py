"""A project under `flow serve`: `orders`, on which each role is held, and `wages`, on which none of them is."""

import os
from contextlib import contextmanager

import dagster as dg
import requests
from dagster._core.definitions.run_request import InstigatorType
from dagster._core.scheduler.instigation import TickData, TickStatus

from flow_defs_tests.sandbox import FLOW
from flow_defs_tests.servers.processes import free_port, running

SECRET = "known-to-the-proxy-only"
FROM_THE_PROXY = {"X-Flow-Proxy-Secret": SECRET}
ROLES = ["nobody", "viewer", "editor", "owner", "admin"]
REPOSITORY = {"repositoryLocationName": "flow_defs", "repositoryName": "__repository__"}
ACCESS = {"owners": ["Owner@example.com"], "editors": ["group:data"], "viewers": ["viewer@example.com"]}
# In the config, the logs, the ticks and the file names of `wages` only.
CONFIDENTIAL = "confidential"
LAUNCH = """mutation($p: ExecutionParams!) { launchRun(executionParams: $p) {
    __typename ... on Error { message } ... on LaunchRunSuccess { run { id tags { key value } } } } }"""


def headers(who):
    return {
        "X-Forwarded-Email": f"{who}@example.com",
        "X-Forwarded-Groups": "staff, data" if who == "editor" else "staff",
        **FROM_THE_PROXY,
    }


def launch_parameters(job="orders", config=None, tags=None, assets=None, **metadata):
    selection = {"assetSelection": [{"path": ["pipelines", name]} for name in assets]} if assets else {}
    listed = [{"key": key, "value": value} for key, value in (tags or {}).items()]
    return {
        "selector": {**REPOSITORY, "jobName": job, **selection},
        "runConfigData": config or {},
        "executionMetadata": {"tags": listed, **metadata},
    }


class Deployment:
    def __init__(self, box, port):
        self.box, self.port, self.url = box, port, f"http://127.0.0.1:{port}"
        self.runs, self.ticks = {}, {}

    def post(self, who, query, **variables):
        return requests.post(f"{self.url}/graphql", json={"query": query, "variables": variables}, headers=headers(who))

    def ask(self, who, query, **variables):
        """The one field that was asked for."""
        answer = self.post(who, query, **variables).json()
        assert "errors" not in answer, answer
        (value,) = answer["data"].values()
        return value

    def launch(self, who, *arguments, **options):
        return self.ask(who, LAUNCH, p=launch_parameters(*arguments, **options))

    def queued_run(self, *arguments, **options):
        return self.launch("admin", *arguments, **options)["run"]["id"]

    def state_id(self, name):
        query = """query($s: InstigationSelector!) {
            instigationStateOrError(instigationSelector: $s) { ... on InstigationState { id } } }"""
        return self.ask("admin", query, s={**REPOSITORY, "name": name})["id"]

    def instance(self):
        return dg.DagsterInstance.from_config(str(self.box.root / ".flow/dagster"))

    def log_key(self, name):
        folder = self.box.root / ".flow/dagster/storage" / self.runs[name] / "compute_logs"
        return [self.runs[name], "compute_logs", next(folder.glob("*.out")).stem]


@contextmanager
def serving(box, *options):
    port = free_port()
    command = [FLOW, "serve", "--project", box.root, "--port", port, *options]
    with running(command, port, log=box.root.parent / "serve.log", env=os.environ | {"FLOW_PROXY_SECRET": SECRET}):
        yield Deployment(box, port)


@contextmanager
def two_pipelines(box):
    """Without the daemon, what is launched stays in the queue."""
    box.configure(admins=["admin@example.com"]).target("shared", {"id": "int"})
    box.write("steps.py", f"def tell(frame):\n    print('{CONFIDENTIAL}', flush=True)\n    return frame\n")
    daily = {"every": "day"}
    box.pipeline(
        "orders", {"id": "int"}, "shared", access=ACCESS, schedule=daily, runtime={"after": {"external": True}}
    )
    box.pipeline(
        "wages",
        {"id": "int"},
        "shared",
        steps=[{"python": "steps.py:tell"}],
        schedule=daily,
        description=CONFIDENTIAL,
        runtime={"content": {"null_values": [CONFIDENTIAL]}},
    )
    box.put("orders/first.csv", "id\n1\n")
    box.put(f"wages/{CONFIDENTIAL}.csv", "id\n2\n")
    runs = {name: box.flow("run", name, "--json").json["run_id"] for name in ("orders", "wages")}
    with serving(box, "--no-daemon") as deployment, deployment.instance() as instance:
        deployment.runs = runs
        for name, said in (("orders", "Nothing is new."), ("wages", CONFIDENTIAL)):
            origin, selector = deployment.state_id(f"{name}_sync").split("::")
            tick = TickData(
                origin,
                f"{name}_sync",
                InstigatorType.SENSOR,
                TickStatus.SKIPPED,
                1e9,
                skip_reason=said,
                selector_id=selector,
            )
            deployment.ticks[name] = instance.create_tick(tick).tick_id
        yield deployment
