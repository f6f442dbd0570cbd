"""The console behind the proxy of `flow serve`."""

import requests

from flow_defs_tests.server.access.deployment import headers


def test_only_the_proxy_says_who_asks(served):
    page = f"{served.url}/flow/pipelines/orders"
    assert requests.get(page, headers={"X-Forwarded-Email": "admin@example.com"}).status_code in (401, 403)
    assert requests.get(page, headers=headers("nobody")).status_code == 403
    assert requests.get(page, headers=headers("viewer")).status_code == 200
    assert "wages" not in requests.get(f"{served.url}/flow/", headers=headers("viewer")).text


def test_a_run_from_the_console_is_the_pipelines_job(served):
    sent = headers("editor") | {"Origin": served.url}
    answer = requests.post(f"{served.url}/flow/pipelines/orders/run", headers=sent)
    assert "It waits for Dagster" in answer.text
    with served.instance() as instance:
        run = instance.get_run_by_id(answer.url.rpartition("/")[2])
    assert (run.job_name, run.tags["flow/launched_by"]) == ("orders", "editor@example.com")
