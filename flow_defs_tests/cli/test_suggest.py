import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from flow_defs.spec.project import read_project

PROPOSAL = {"alias": "Orders: daily", "description": "Loads orders.\n# Not a comment", "tags": ["sales", "no"]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.seen.append(
            (self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"])).decode())
        )
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": self.server.says}}]}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def file(box, monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_MODEL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TEAM", "a-variables-value")
    box.target("t", {"customer": "string"}, description="${TEAM}").put("p/a.csv", "customer\na-records-value\n")
    return box.pipeline("p", {"customer": "string"}, "t", access={"owners": ["lead@example.com"]})


@pytest.fixture
def endpoint(file, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.status, server.says = [], 200, f"Here:\n```json\n{json.dumps(PROPOSAL)}\n```"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1/")
        monkeypatch.setenv("OPENAI_API_KEY", "the-key")
        yield server
        server.shutdown()


def test_without_an_endpoint_it_says_what_to_set(box, file):
    outcome = box.cli("suggest", "p")
    assert outcome.status == 2 and "OPENAI_BASE_URL" in outcome.err


def test_it_sends_the_definition_only_and_writes_nothing(box, file, endpoint):
    before = file.read_bytes()
    assert box.ask("suggest", "p", "--model", "small") == PROPOSAL | {"written": False}
    ((path, headers, body),) = endpoint.seen
    assert (path, headers["Authorization"]) == ("/v1/chat/completions", "Bearer the-key")
    assert json.loads(body)["model"] == "small" and "customer" in body
    assert not any(private in body for private in ("a-variables-value", "a-records-value", "lead@"))
    assert file.read_bytes() == before


def test_write_saves_it(box, endpoint):
    box.ask("suggest", "p", "--write")
    assert read_project(box.root).pipeline("p").model_dump(mode="json", include=set(PROPOSAL)) == PROPOSAL


@pytest.mark.parametrize(("status", "says"), [(401, ""), (307, ""), (200, "No."), (200, None), (200, '{"alias": []}')])
def test_a_useless_answer_is_an_error(box, file, endpoint, status, says):
    endpoint.status, endpoint.says, before = status, says, file.read_bytes()
    outcome = box.cli("suggest", "p", "--write")
    assert (outcome.status, len(endpoint.seen), file.read_bytes()) == (1, 1, before)
    assert "the-key" not in outcome.err
