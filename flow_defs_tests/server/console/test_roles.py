"""Each role against each route, and where a record's values may go."""

import logging

import httpx
import pytest

from flow_defs import console_app
from flow_defs.server.console.app import PAGES
from flow_defs_tests.server.console.clinic import (
    BAD_VALUE,
    FIRST,
    GOOD_VALUE,
    SENSITIVE_VALUE,
    define,
    fill,
    hosting,
)

OWNERS = {"owner", "admin"}
EDITORS = OWNERS | {"editor", "steward"}
VIEWERS = EDITORS | {"viewer", "analyst"}
SEE_VALUES = OWNERS | {"steward", "analyst"}
EVERYONE = VIEWERS | {"nobody"}
ADMITTED = {
    "GET /": EVERYONE,
    "GET /pipelines/{name}": VIEWERS,
    "GET /pipelines/{name}/runs/{run_id}": VIEWERS,
    "GET /pipelines/{name}/files": VIEWERS,
    "POST /pipelines/{name}/files/sync": EDITORS,
    "POST /pipelines/{name}/files/run": EDITORS,
    "POST /pipelines/{name}/files/dismiss": EDITORS,
    "POST /pipelines/{name}/files/reset": OWNERS,
    "GET /pipelines/{name}/run": EDITORS,
    "POST /pipelines/{name}/run": EDITORS,
    "POST /pipelines/{name}/preview": EDITORS & SEE_VALUES,
    "GET /pipelines/{name}/errors": VIEWERS,
    "POST /pipelines/{name}/errors/reveal": SEE_VALUES,
    "POST /pipelines/{name}/errors/replay": EDITORS,
    "POST /pipelines/{name}/errors/dismiss": EDITORS,
    "GET /pipelines/{name}/deliveries": VIEWERS,
    "GET /tables/{name}": VIEWERS,
    "POST /tables/{name}": SEE_VALUES,
}
FETCH = """async ([method, path]) => {
    const answer = await fetch(path, {method, body: method == "POST" ? new URLSearchParams({all: "yes"}) : null});
    return [answer.status, await answer.text()];
}"""


def post(url, who, page, headers=None, **form):
    sent = {"X-User": who, "Origin": url.removesuffix("/flow")} if headers is None else headers
    return httpx.post(f"{url}/pipelines/claims/{page}", data=form, headers=sent, timeout=60)


def test_every_route_is_listed():
    assert {f"{page.method} {page.path}" for page in PAGES} == set(ADMITTED)


def test_each_role_on_each_route(box, url, visit, caplog):
    caplog.set_level(logging.DEBUG, "flow_defs")
    run_id = fill(box).run("claims", "reprocess.reset=true").run_id
    for who in sorted(EVERYONE):
        page, seen = visit(who, "/"), {}
        for route, admitted in ADMITTED.items():
            method, path = route.split()
            name = "claims_table" if "tables" in path else "claims"
            status, seen[route] = page.evaluate(FETCH, [method, url + path.format(name=name, run_id=run_id)])
            assert status in ((200, 400) if who in admitted else (403,)), (who, route, seen[route])
        everything = "".join(seen.values())
        assert (BAD_VALUE in everything, GOOD_VALUE in everything) == (who in SEE_VALUES,) * 2, who
        revealing = [route for route, html in seen.items() if SENSITIVE_VALUE in html]
        assert revealing == ["POST /pipelines/{name}/errors/reveal"] * (who in SEE_VALUES), who
        assert ("claims" in seen["GET /"]) == (who in VIEWERS)
    history = [file.read_bytes() for file in (box.root / ".flow/dagster").rglob("*") if file.is_file()]
    assert any(b"claims.commit" in content for content in history)
    assert not any(b"marked-" in content for content in [*history, caplog.text.encode()])


def test_no_route_answers_someone_who_has_not_signed_in(url):
    for page in PAGES:
        path = page.path.format(name="claims", run_id="1")
        answer = httpx.request(page.method, url + path, headers={"Origin": url.removesuffix("/flow")})
        assert answer.status_code == 401, path


@pytest.mark.parametrize("origin", [{}, {"Origin": "http://localhost:1"}, {"Sec-Fetch-Site": "cross-site"}])
def test_a_change_from_elsewhere_is_refused(box, url, origin):
    fill(box)
    answer = post(url, "admin", "errors/dismiss", {"X-User": "admin"} | origin, all="yes", confirmed="yes", count="2")
    assert (answer.status_code, len(box.errors("claims"))) == (403, 2)


def test_an_editor_cannot_do_an_owners_work_through_a_form(box, url):
    error = fill(box).errors("claims")[0]["id"]
    assert post(url, "editor", "run", **{"reprocess.reset": "true", "confirmed": "yes"}).status_code == 403
    assert post(url, "editor", "files/reset", path=FIRST, confirmed="yes").status_code == 403
    assert post(url, "editor", "errors/replay", **{f"cell {error} 3": "1"}).status_code == 403
    assert len(box.rows("claims_table")) == 1


def test_a_dismissal_asks_again_when_more_have_come(box, url):
    fill(box)
    answer = post(url, "editor", "errors/dismiss", all="yes", confirmed="yes", count="1")
    assert "Dismiss 2 error records?" in answer.text
    assert len(box.errors("claims")) == 2


def test_the_app_for_other_hosts_says_when_dagster_is_down(box):
    fill(define(box))
    app = console_app(box.root, identify=lambda request: ("someone", ["staff"]), dagster_url="http://127.0.0.1:1")
    with hosting(app) as url:
        assert httpx.get(f"{url}/pipelines/claims").status_code == 403
        define(box, access={"editors": ["group:staff"]})
        assert httpx.get(f"{url}/pipelines/claims").status_code == 200
        answer = post(url, "", "run")
    assert (answer.status_code, "cannot be reached" in answer.text) == (503, True)
