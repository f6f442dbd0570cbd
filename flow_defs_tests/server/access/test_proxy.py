import http.client

import pytest
import requests
from requests.adapters import HTTPAdapter
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from flow_defs_tests.server.access.deployment import FROM_THE_PROXY, SECRET, headers, serving

VERSION = "/graphql?query={version}"


def sending_from(address):
    session, adapter = requests.Session(), HTTPAdapter()
    adapter.init_poolmanager(1, 1, source_address=(address, 0))
    session.mount("http://", adapter)
    return session


@pytest.mark.parametrize("path", ["/", "/server_info", "/favicon.png", VERSION, "/logs/a/b", "/download_debug/a"])
def test_no_identity_no_access(served, path):
    assert requests.get(served.url + path).status_code == 401
    assert requests.get(served.url + path, headers=FROM_THE_PROXY | {"X-Forwarded-Groups": "data"}).status_code == 401
    assert requests.get(served.url + path, headers={"X-Forwarded-Email": "admin@example.com"}).status_code == 401


def test_headers_count_only_from_the_proxys_address(served):
    claimed = headers("admin") | {"X-Forwarded-For": "127.0.0.1"}
    assert sending_from("127.0.0.2").get(served.url + VERSION, headers=claimed).status_code == 401
    assert sending_from("127.0.0.1").get(served.url + VERSION, headers=claimed).status_code == 200


def test_two_users_are_none(served):
    connection = http.client.HTTPConnection("127.0.0.1", served.port)
    connection.putrequest("GET", VERSION)
    connection.putheader("X-Flow-Proxy-Secret", SECRET)
    for who in ("admin", "nobody"):
        connection.putheader("X-Forwarded-Email", f"{who}@example.com")
    connection.endheaders()
    assert connection.getresponse().status == 401


def test_a_user_named_like_a_group_is_not_in_it(served):
    query = {"query": "{ runIdsOrError { ... on RunIds { results } } }"}
    answer = requests.get(
        f"{served.url}/graphql", params=query, headers=FROM_THE_PROXY | {"X-Forwarded-Email": "group:data"}
    )
    assert answer.json()["data"]["runIdsOrError"]["results"] == []


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        ({"Sec-Fetch-Site": "same-origin"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "https://other.example.com"}, 403),
        ({"Origin": "https://flow.example.com", "X-Forwarded-Host": "flow.example.com"}, 200),
    ],
)
def test_other_sites_may_link_and_no_more(served, sent, status):
    assert requests.get(served.url + VERSION, headers=headers("admin") | sent).status_code == status


@pytest.mark.parametrize("sent", [{}, headers("admin") | {"Origin": "https://other.example.com"}])
def test_the_websocket_has_the_same_gate(served, sent):
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://127.0.0.1:{served.port}/graphql", additional_headers=sent, proxy=None)


def test_another_proxy(box):
    with serving(box, "--no-daemon", "--trust", "127.0.0.2", "--user-header", "X-User") as served:

        def status(address="127.0.0.2", auth=None, **sent):
            sent = {"X-User": "someone"} | sent
            return sending_from(address).get(served.url + VERSION, headers=sent, auth=auth).status_code

        assert status(**{"X-Flow-Proxy-Secret": SECRET}) == status(auth=("someone", SECRET)) == 200
        assert status() == status(auth=("someone", "wrong")) == status("127.0.0.1", ("someone", SECRET)) == 401
        assert status(auth=("f:id:name", SECRET)) == 200
        assert status(auth=("f:id:name", f"x{SECRET}")) == status(auth=(f"f:{SECRET}", "")) == 401
        box.write("flow.yaml", "admins: {")
        assert status(auth=("someone", SECRET)) == 503


@pytest.mark.parametrize(
    ("trusted", "secret", "said"),
    [("proxy", SECRET, "--trust"), ("127.0.0.1", None, "FLOW_PROXY_SECRET"), ("127.0.0.1", "short", "16 characters")],
)
def test_unsound_settings_are_refused(box, monkeypatch, trusted, secret, said):
    if secret is not None:
        monkeypatch.setenv("FLOW_PROXY_SECRET", secret)
    outcome = box.cli("serve", "--trust", trusted)
    assert outcome.status == 2 and said in outcome.err
