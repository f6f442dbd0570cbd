import re

import pytest
from playwright.sync_api import expect

from flow_defs_tests.server.access.deployment import headers

LAUNCHPAD = "/locations/flow_defs/jobs/orders/playground"


@pytest.fixture
def visit(served, new_page):
    def as_user(who, path):
        page = new_page(extra_http_headers=headers(who))
        page.goto(served.url + path)
        return page

    expect.set_options(timeout=60_000)
    return as_user


def launcher(served, page):
    page.wait_for_url(re.compile(r"/runs/[0-9a-f-]{36}"))
    with served.instance() as instance:
        return instance.get_run_by_id(re.search(r"[0-9a-f-]{36}", page.url)[0]).tags["flow/launched_by"]


def test_an_editor_launches_from_the_launchpad(served, visit):
    page = visit("editor", LAUNCHPAD)
    page.get_by_role("button", name="Launch Run").click()
    assert launcher(served, page) == "editor@example.com"


def test_an_editor_materializes_the_asset(served, visit):
    page = visit("editor", "/assets/pipelines/orders")
    with page.expect_response(lambda answer: "LaunchPipelineExecution" in answer.url) as launched:
        page.get_by_role("button", name="Materialize").first.click()
    assert launched.value.json()["data"]["launchPipelineExecution"]["__typename"] == "LaunchRunSuccess"


def test_an_editor_launches_from_the_assets_launchpad(served, visit):
    page = visit("editor", "/assets/pipelines/orders")
    page.get_by_role("button", name="Materialize").first.click(modifiers=["Shift"])
    # The editor draws only the lines that are in sight.
    expect(page.get_by_role("dialog").get_by_text("max_runners").first).to_be_attached()
    with page.expect_response(lambda answer: "LaunchPipelineExecution" in answer.url) as launched:
        page.get_by_role("dialog").get_by_role("button", name="Materialize").click()
    assert launched.value.json()["data"]["launchPipelineExecution"]["__typename"] == "LaunchRunSuccess"


def test_a_viewer_sees_their_runs_and_cannot_launch(served, visit):
    page = visit("viewer", "/locations/flow_defs/jobs/orders")
    expect(page.get_by_role("button", name="Materialize").first).to_be_disabled()
    page.goto(served.url + LAUNCHPAD)
    page.wait_for_url(lambda url: not url.endswith("playground"))
    page.goto(f"{served.url}/runs?q[0]=status:SUCCESS")
    expect(page.get_by_text(served.runs["orders"][:8])).to_be_visible()
    expect(page.get_by_text(served.runs["wages"][:8])).to_have_count(0)
    page.goto(f"{served.url}/runs/{served.runs['orders']}")
    expect(page.get_by_role("button", name=re.compile("Re-execute")).first).to_be_disabled()
