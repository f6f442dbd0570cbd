"""`flow dev`, with its real daemon, in a real browser."""

import os
import re
import shutil
import signal
import sys
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import httpx
import psutil
from playwright.sync_api import expect

from flow_defs.testing.kills import kill_at
from flow_defs_tests.sandbox import FLOW, Sandbox
from flow_defs_tests.servers.processes import free_port, running, wait_until
from flow_defs_tests.topics import Topics

ID = {"id": "int"}
ROOT = Path(__file__).parents[2]
LOCATIONS = "{repositoriesOrError {... on RepositoryConnection {nodes {jobs {name}}}}}"
RUNS = "{runsOrError {... on Runs {results {runId jobName status tags {key value}}}}}"


def ask(url, query):
    return httpx.post(f"{url}/graphql", json={"query": query}, timeout=60).json()["data"]


def succeeded(url, job):
    return [
        run for run in ask(url, RUNS)["runsOrError"]["results"] if (run["jobName"], run["status"]) == (job, "SUCCESS")
    ]


@contextmanager
def dev(box):
    port = free_port()
    with running([FLOW, "dev", "--port", port], port, box.root / "log", cwd=box.root) as process:
        yield f"http://127.0.0.1:{port}"
        children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        assert process.wait(60) == 0
        assert not psutil.wait_procs(children, 60)[1]


def test_an_operators_day(tmp_path, page, kafka):
    box = Sandbox(tmp_path / "project")
    bus = Topics(box, kafka)
    at_once = {"files": {"settle_seconds": 1}}
    for name in ("watched", "scheduled", "manual", "events"):
        box.target(f"{name}_rows", ID)
    box.pipeline("watched", ID, "watched_rows", watch=True, runtime=at_once)
    box.pipeline("scheduled", ID, "scheduled_rows", schedule={"every": "minute"}, runtime=at_once)
    box.pipeline("manual", ID, "manual_rows")
    box.pipeline("events", ID, "events_rows", source={"system": "bus", "topics": (topics := [bus.new(), bus.new()])})
    box.put("scheduled/a.csv", "id\n1\n")
    box.put("manual/a.csv", "id\n1\nx\n")
    from_terminal = box.flow("run", "watched", "--json").json["run_id"]

    with dev(box) as url:
        box.put("watched/a.csv", "id\n1\n")
        for number, topic in enumerate(topics):
            bus.send(topic, [{"id": number}])

        page.goto(f"{url}/locations/flow_defs/jobs/manual/playground")
        editor = page.locator(".CodeMirror").first
        wait_until(lambda: "mode: strict" in editor.evaluate("e => e.CodeMirror.getValue()"), "the defaults")
        editor.evaluate(
            "e => e.CodeMirror.setValue(e.CodeMirror.getValue().replace('mode: strict', 'mode: forgiving'))"
        )
        wait_until(
            lambda: "mode: forgiving" in page.evaluate("JSON.stringify(localStorage)"), "the page to note the change"
        )
        page.get_by_role("button", name="Launch Run").click()
        page.wait_for_url(re.compile(r"/runs/"))
        expect(page.get_by_text("Success", exact=True).first).to_be_visible(timeout=180_000)
        assert (box.rows("manual_rows"), len(box.errors("manual"))) == ([(1,)], 1)

        box.put("manual/b.csv", "id\n2\n")
        page.goto(f"{url}/assets/pipelines/manual")
        page.get_by_role("button", name="Materialize").first.click()
        wait_until(lambda: succeeded(url, "__ASSET_JOB"), "the asset's run", 180, every=1)
        assert box.rows("manual_rows") == [(1,), (2,)]

        page.goto(f"{url}/flow/pipelines/manual/errors")
        page.locator("[aria-invalid=true]").fill("3")
        page.get_by_role("button", name="Replay chosen").click()
        expect(page.locator("#run .badge").first).to_have_text("succeeded", timeout=180_000)
        assert box.rows("manual_rows") == [(1,), (2,), (3,)]
        assert httpx.get(f"{url}/flow/", headers={"Host": "elsewhere.example"}).status_code == 403

        for name, rows in (("watched", [(1,)]), ("scheduled", [(1,)]), ("events", [(0,), (1,)])):
            wait_until(lambda: box.rows(f"{name}_rows") == rows, f"the {name} pipeline", 180, every=1)  # noqa: B023
        wait_until(lambda: succeeded(url, "scheduled"), "the scheduled run to end", every=1)
        assert {"key": "dagster/schedule_name", "value": "scheduled_schedule"} in succeeded(url, "scheduled")[0]["tags"]

    with dev(box) as url:
        assert succeeded(url, "manual")
        assert from_terminal in [run["runId"] for run in succeeded(url, "watched")]


FAILS_ONCE = """
from pathlib import Path

def step(rows):
    marker = Path(__file__).with_name("has failed")
    if not marker.exists():
        marker.touch()
        raise ValueError
    return rows
"""
LAUNCH = """mutation {launchRun(executionParams: {selector: {
  repositoryLocationName: "flow_defs", repositoryName: "__repository__", jobName: "retried"}}) {__typename}}"""


def test_the_daemon_retries_a_failed_run_and_finishes_a_killed_load(box):
    box.write("dagster.yaml", "run_retries: {enabled: true, max_retries: 1}\ntelemetry: {enabled: false}\n")
    box.write("steps.py", FAILS_ONCE)
    box.target("a", ID).target("b", ID).pipeline("killed", ID, "b")
    box.pipeline("retried", ID, "a", steps=[{"python": "steps.py:step"}], runtime={"errors": {"record_retries": 0}})
    for name in ("retried", "killed"):
        box.put(f"{name}/a.csv", "id\n1\n")
    kill_at(box, "killed", "decided")
    with dev(box) as url:
        assert ask(url, LAUNCH)["launchRun"]["__typename"] == "LaunchRunSuccess"
        [retry] = wait_until(lambda: succeeded(url, "retried"), "the retry", 180, every=1)
        assert {"key": "dagster/is_resume_retry", "value": "true"} in retry["tags"]
        wait_until(lambda: succeeded(url, "_flow_chore"), "the chore", 180, every=1)
    assert box.rows("a") == box.rows("b") == [(1,)]


def test_dg_dev_loads_the_example(tmp_path):
    shutil.copytree(
        ROOT / "examples/emr", tmp_path / "examples/emr", ignore=shutil.ignore_patterns(".flow", "warehouse", "errors")
    )
    for name in ("workspace.yaml", "dagster.yaml", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    port, programs = free_port(), Path(sys.executable).parent
    command = [programs / "dg", "dev", "-w", "workspace.yaml", "--host", "127.0.0.1", "--port", port]
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    with running(command, port, tmp_path / "log", signal.SIGKILL, cwd=tmp_path, env=environment):
        assert "{'name': 'load_patients'}" in str(ask(f"http://127.0.0.1:{port}", LOCATIONS))


def test_a_partners_feed(tmp_path, sftp, sender, webhook):
    box, today = Sandbox(tmp_path / "project"), datetime.now(UTC).date()
    box.system("inbox", **sftp.system(box.root / "inbox", pgp=sender.settings())).configure(
        notify=[{"url": webhook.url}]
    )

    def define(deadline):
        expect = {"cron": f"{deadline:%M %H %d %m} *", "date": "day", "days_before": (deadline.date() - today).days}
        expect |= {"for_each": {"partner": ["acme", "beta"]}}
        runtime = {
            "files": {"settle_seconds": 1},
            "after": {"action": "archive", "archive_url": sftp.url(box.root / "done")},
        }
        source = {"complete": {"marker": "{file}.done"}}
        box.pipeline("p", ID, "t", "{partner}/{day:%Y%m%d}.csv.pgp", source, watch=True, expect=expect, runtime=runtime)

    def send(partner, number):
        name = f"{partner}/{today:%Y%m%d}.csv.pgp"
        box.put(name, sender.encrypt(f"id\n{number}\n"))
        wait_until(lambda: any(file["note"] for file in box.ask("files", "p")), "the wait for a marker", 180, every=1)
        box.put(f"{name}.done", "")
        wait_until(lambda: not box.listing("inbox"), "the file to be archived", 180, every=1)

    def ticks(url):
        query = (
            '{sensorOrError(sensorSelector: {repositoryName: "__repository__", repositoryLocationName: "flow_defs", '
        )
        query += 'sensorName: "flow_upkeep"}) {... on Sensor {sensorState {ticks(statuses: [SKIPPED]) {id}}}}}'
        return len(ask(url, query)["sensorOrError"]["sensorState"]["ticks"])

    box.target("t", ID)
    # Deadlines count from the first delivery, so this one passes with acme's.
    define(datetime.now(UTC))
    with dev(box) as url:
        send("acme", 1)
        wait_until(lambda: webhook.messages, "the first message", 120, every=1)
        assert (
            "partner beta" in webhook.messages[0]["message"]
            and f"{url}/flow/pipelines/p" in webhook.messages[0]["message"]
        )
        send("beta", 2)
        wait_until(lambda: len(webhook.messages) > 1, "the second message", 120, every=1)
    with dev(box) as url:
        before = ticks(url)
        wait_until(lambda: ticks(url) > before, "a tick after the restart", 120, every=1)
        check = '{assetCheckExecutions(assetKey: {path: ["pipelines", "p"]}, checkName: "deliveries_on_time", '
        check += "limit: 9) {status}}"
        verdicts = [execution["status"] for execution in ask(url, check)["assetCheckExecutions"]]
    assert webhook.titles == ["p is late", "Resolved: p is no longer late"]
    assert (verdicts[0], "FAILED" in verdicts, box.column("t", "id"), len(box.listing("done"))) == (
        "SUCCEEDED",
        True,
        [1, 2],
        4,
    )


HOST = """
import dagster as dg
from flow_defs import load_definitions

days = dg.DailyPartitionsDefinition("2026-01-01", end_offset=1)


@dg.asset(deps=["t"], partitions_def=days)
def report(context):
    open(f"report {context.partition_key}", "w").close()


@dg.multi_asset_sensor([dg.AssetKey("t")], request_assets=[report], default_status=dg.DefaultSensorStatus.RUNNING,
                       minimum_interval_seconds=2)
def after_t(context):
    for day, record in context.latest_materialization_records_by_partition(dg.AssetKey("t")).items():
        context.advance_cursor({dg.AssetKey("t"): record})
        yield dg.RunRequest(run_key=day, partition_key=day)


defs = dg.Definitions.merge(load_definitions("."), dg.Definitions([report], sensors=[after_t]))
"""
BACKFILL = """mutation {launchPartitionBackfill(backfillParams: {assetSelection: [{path: ["pipelines", "p"]}],
  partitionNames: ["2026-01-01", "2026-01-02", "2026-01-03"]}) {__typename}}"""
BACKFILLS = "{partitionBackfillsOrError {... on PartitionBackfills {results {status}}}}"


def test_a_backfill_loads_its_days_and_starts_a_downstream_asset(box):
    box.target("t", ID).write("host.py", HOST)
    box.pipeline("p", ID, "t", "p/{day:%Y-%m-%d}.csv", partitions={"daily": "day", "start": "2026-01-01"})
    for day in range(1, 5):
        box.put(f"p/2026-01-0{day}.csv", f"id\n{day}\n")
    home = box.write("home/dagster.yaml", "telemetry: {enabled: false}\n").parent
    port, programs = free_port(), Path(sys.executable).parent
    command = [programs / "dagster", "dev", "-f", "host.py", "--host", "127.0.0.1", "--port", port]
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "DAGSTER_HOME": str(home)}
    url = f"http://127.0.0.1:{port}"
    with running(command, port, box.root / "log", signal.SIGKILL, cwd=box.root, env=environment):
        assert ask(url, BACKFILL)["launchPartitionBackfill"]["__typename"] == "LaunchBackfillSuccess"
        wait_until(lambda: len(list(box.root.glob("report *"))) == 3, "the reports", 300, every=1)
        wait_until(lambda: "COMPLETED_SUCCESS" in str(ask(url, BACKFILLS)), "the backfill to end", 120, every=1)
    assert box.column("t", "id") == [1, 2, 3]
