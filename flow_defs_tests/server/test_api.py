import os
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import httpx
import pytest

from flow_defs_tests.sandbox import FLOW, Sandbox
from flow_defs_tests.servers.processes import free_port, running

ORDER = {"id": "int", "amount": "decimal(20,2)", "note": {"type": "string", "optional": True}}
TOKEN = "a-token-for-tests"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("api"))
    for name, errors in {"strict": {}, "kind": {"mode": "forgiving", "to": ["origin"]}, "busy": {}}.items():
        box.target(name, ORDER | {"note": "string"})
        box.pipeline(name, ORDER, name, source={"http": True}, runtime={"errors": errors}, description="<b>Orders</b>")
    port = free_port()
    command = [FLOW, "api", "--port", port, "--max-megabytes", 0.01]
    with (
        running(command, port, box.root / "log", cwd=box.root, env=os.environ | {"FLOW_API_TOKEN": TOKEN}),
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers={"Authorization": f"Bearer {TOKEN}"}, timeout=90
        ) as client,
    ):
        yield box, client


def test_it_does_not_start_without_a_token(served):
    outcome = served[0].flow("api", FLOW_API_TOKEN=" ")
    assert (outcome.status, "FLOW_API_TOKEN" in outcome.err) == (2, True)


def test_one_key_loads_once_and_gets_one_answer(served):
    box, client = served
    body, headers = (
        '[{"id": 1, "amount": 1234567890123456.78}, {"id": "MARKED", "amount": 1}]',
        {"Idempotency-Key": "k"},
    )
    first, again = (client.post("/pipelines/kind", content=body, headers=headers) for _ in range(2))
    assert (first.status_code, first.text) == (again.status_code, again.text)
    assert [(error["field"], error["record"]["id"]) for error in first.json()["errors"]] == [("id", "MARKED")]
    assert client.post("/pipelines/kind", content="[]", headers=headers).status_code == 409
    assert [(key, str(amount)) for key, amount in box.rows("kind", "id", "amount")] == [(1, "1234567890123456.78")]
    with dg.DagsterInstance.from_config(str(box.root / ".flow/dagster")) as instance:
        [record] = instance.fetch_materializations(dg.AssetKey("kind"), limit=5).records
    assert record.asset_materialization.metadata["rows written"].value == 1


def test_formats_and_bad_data(served):
    box, client = served

    def send(body, media_type):
        return client.post("/pipelines/strict", content=body, headers={"Content-Type": media_type})

    assert send('{"id": 1, "amount": 1}', "application/json").status_code == 200
    assert send("id;amount;note\n2;2,5;é\n".encode("latin-1"), "text/csv; charset=ISO-8859-1").status_code == 200
    for body in ('[{"id": 3, "amount": 1}, {"id": "MARKED", "amount": 1}]', "{not json", "", "7"):
        refused = send(body, "application/json")
        assert (refused.status_code, "MARKED" in refused.text) == (422, False)
    assert box.rows("strict", "id", "note") == [(1, None), (2, "é")]
    assert "MARKED" not in (box.root / "log").read_text()


@pytest.mark.parametrize(
    ("status", "path", "headers", "body"),
    [
        (401, "strict", {"Authorization": ""}, "[]"),
        (401, "nowhere", {"Authorization": "Bearer wrong"}, "[]"),
        (404, "nowhere", {}, "[]"),
        (413, "strict", {}, " " * 20_000),
        (413, "strict", {}, [b" " * 5_000] * 4),
        (415, "strict", {"Content-Type": "text/xml"}, "<a/>"),
        (400, "strict", {"Idempotency-Key": "k" * 256}, "[]"),
    ],
    ids=range(7),
)
def test_refusals(served, status, path, headers, body):
    answer = served[1].post(
        f"/pipelines/{path}", content=body if isinstance(body, str) else iter(body), headers=headers
    )
    assert (answer.status_code, answer.json()["status"]) == (status, "failed")


def test_requests_at_once(served):
    box, client = served

    def send(number):
        return client.post(
            "/pipelines/busy", json={"id": number, "amount": 1}, headers={"Idempotency-Key": str(number)}
        )

    with ThreadPoolExecutor(8) as pool:
        assert {answer.status_code for answer in pool.map(send, [0, 1, 2, 3] * 2)} == {200}
    assert box.column("busy", "id") == [0, 1, 2, 3]


def test_the_description(served):
    client = served[1]
    operation = client.get("/openapi.json").json()["paths"]["/pipelines/kind"]["post"]
    assert list(operation["requestBody"]["content"]["application/json"]["schema"]["oneOf"][0]["properties"]) == list(
        ORDER
    )
    assert "&lt;b&gt;Orders" in client.get("/docs").text
