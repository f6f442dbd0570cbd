import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from flow_defs.monitoring.status import PipelineStatus
from flow_defs.monitoring.watch import notify
from flow_defs.orchestration.instance import open_instance
from flow_defs.spec.project import read_project
from flow_defs_tests.orchestration.deployment import Deployment

ID = {"id": "int"}


@pytest.fixture
def told(box, webhook):
    """One round, and the titles that it sent."""
    box.configure(notify=[{"url": webhook.url}], ui_url="https://flow.example.com/").target("t", ID).pipeline(
        "p", ID, "t"
    )

    def look():
        before = len(webhook.messages)
        with box.services() as services:
            notify(services, [PipelineStatus(services, file) for file in services.project.files])
        return webhook.titles[before:]

    return look


def test_a_failed_file_is_told_once_and_so_is_its_end(box, webhook, told):
    box.put("p/a.csv", "id\nprivate\n")
    assert box.cli("run", "p").status == 1
    assert (webhook.titles, told()) == (["p has failed"], [])
    assert webhook.messages[0]["message"].split() == [
        *["The", "file", "p/a.csv", "has", "failed."],
        "https://flow.example.com/flow/pipelines/p",
    ]
    box.put("p/a.csv", "id\nstill private\n")
    box.ask("sync", "p")
    assert told() == []
    box.put("p/b.csv", "id\nprivate\n")
    box.run("p")
    assert told() == ["p has failed"]
    box.ask("files", "p", "--dismiss", "p/b.csv")
    assert told() == ["Partly resolved: p has failed"]
    box.put("p/a.csv", "id\n1\n")
    box.load("p")
    assert (told(), told(), "private" in json.dumps(webhook.messages)) == (["Resolved: p no longer fails"], [], False)


def test_rejected_records_an_outage_and_a_broken_file(box, told):
    box.put("p/a.csv", "id\nx\n")
    box.load("p", "errors.mode=forgiving")
    assert told() == ["p has rejected records"]
    whole = (box.root / "pipelines/p.yaml").read_text()
    box.write("pipelines/p.yaml", whole + "wacth: true\n")
    assert (told(), told()) == (["p has failed"], [])
    box.write("pipelines/p.yaml", whole)
    assert told() == ["Resolved: p no longer fails"]
    box.replay_with("p", lambda record: {"id": 1})
    (box.root / "inbox").rename(box.root / "away")
    box.run("p")
    assert told() == ["p has failed"]
    (box.root / "away").rename(box.root / "inbox")
    box.run("p")
    assert told() == ["Resolved: p no longer fails"]


def test_a_message_that_cannot_be_sent_fails_no_load_and_goes_later_in_order(box, webhook, told):
    webhook.status = 500
    box.put("p/a.csv", "id\nx\n")
    outcome = box.cli("run", "p", "--set", "errors.mode=forgiving", "--json")
    assert (
        outcome.status,
        "not sent yet" in outcome.json["warnings"][0],
        "secret-hook" in outcome.out + outcome.err,
    ) == (0, True, False)
    box.ask("errors", "p", "--dismiss")
    assert told() == [] and "2 notifications not sent yet" in box.cli("status").err
    webhook.status = 200
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: told(), range(4)))
    assert webhook.titles == ["p has rejected records", "Resolved: p has no open error records any more"]


def test_each_channel_hears_what_it_asks_for(box, webhook, told, monkeypatch):
    channels = {"claims": {"tags": ["Claims"]}, "other": {"tags": "other"}, "late": {"on": "late"}}
    box.configure(notify=[{"url": f"${{HOOK}}/{name}", **about} for name, about in channels.items()])
    box.pipeline("p", ID, "t", tags=["claims"])
    box.put("p/a.csv", "id\nx\n")
    for hook in (webhook.url, f"{webhook.url}/rotated"):
        monkeypatch.setenv("HOOK", hook)
        box.run("p")
        told()
    assert [message["path"] for message in webhook.messages] == ["/secret-hook/claims"]
    monkeypatch.setenv("HOOK", "https://hooks.example.com/secret")
    shown = box.cli("validate").err
    assert "Apprise cannot use this URL" in shown and "secret" not in shown


def test_the_sensors_tell_of_a_deadline_and_of_their_own_failure(box, webhook, told):
    yesterday = datetime.now(UTC).date() - timedelta(1)
    expect = {"cron": f"0 0 {yesterday.day} {yesterday.month} *", "date": "day", "since": str(yesterday)}
    box.pipeline("p", ID, "t", "p/{day:%Y%m%d}.csv", expect=expect)
    with open_instance(read_project(box.root)) as instance:
        deployed = Deployment(box, instance)
        verdicts = {verdict.check_name: verdict.passed for verdict in deployed.tick("flow_upkeep").asset_events}
        assert verdicts == {"deliveries_on_time": False, "no_failed_files": True, "no_open_errors": True}
        assert deployed.tick("flow_upkeep").asset_events == []
        box.put(f"p/{yesterday:%Y%m%d}.csv", "id\n1\n")
        checks = {check.check_name: check.passed for check in deployed.launch().get_asset_check_evaluations()}
        assert checks["deliveries_on_time"] and deployed.tick("flow_upkeep").asset_events == []
        (box.root / "inbox").rename(box.root / "away")
        for _ in range(2):
            with pytest.raises(dg.Failure):
                deployed.tick("p_sync")
            deployed.tick("flow_upkeep")
        (box.root / "away").rename(box.root / "inbox")
        deployed.tick("p_sync")
        deployed.tick("flow_upkeep")
    assert webhook.titles == [
        "p is late",
        "Resolved: p is no longer late",
        "p has failed",
        "Resolved: p no longer fails",
    ]


def test_another_hour_for_a_missed_day_is_no_news_and_an_unused_tag_is(box, webhook, told):
    day = f"{datetime.now(UTC) - timedelta(2):%Y-%m-%d}"
    for hour, titles in (("00:00", ["p is late"]), ("00:01", [])):
        expect = {"cron": f"{hour[-1]} 0 {int(day[-2:])} * *", "date": "day", "since": day}
        box.pipeline("p", ID, "t", "{day:%Y%m%d}.csv", expect=expect, tags=["claims"])
        assert told() == titles
    outcome = box.configure(notify=[{"url": webhook.url, "tags": ["claim"]}]).cli("validate")
    assert (outcome.status, "no pipeline has the tag 'claim'. Did you mean 'claims'?" in outcome.err) == (0, True)
