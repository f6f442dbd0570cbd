"""A schema registry: the part of Confluent's HTTP API that serializers and deserializers use."""

import json
import re
import threading
import uuid
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest


class Registry(ThreadingHTTPServer):
    """It answers with `failure` while that is set, and wants the `login` if there is one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.subjects, self.failure, self.login = {}, {}, None, None

    def add(self, schema, subject="any", *, number=None, **more):
        """Gives the id."""
        number = number or max(self.schemas, default=0) + 1
        versions = self.subjects.setdefault(subject, [])
        versions.append(number)
        about = {"id": number, "guid": str(uuid.UUID(int=number)), "subject": subject, "version": len(versions)}
        self.schemas[number] = about | {"schema": schema if isinstance(schema, str) else json.dumps(schema), **more}
        return number

    def find(self, path):
        if found := re.fullmatch(r"/schemas/ids/(-?\d+)", path):
            return self.schemas.get(int(found[1]), {"error_code": 40403})
        if found := re.fullmatch(r"/schemas/guids/(.+)", path):
            return self.schemas.get(uuid.UUID(found[1]).int, {"error_code": 40403})
        if found := re.fullmatch(r"/subjects/(.+)/versions/(\d+)", path):
            return self.schemas[self.subjects[unquote(found[1])][int(found[2]) - 1]]
        return list(self.subjects) if path == "/subjects" else {"error_code": 404}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        login = self.server.login and f"Basic {b64encode(self.server.login.encode()).decode()}"
        if status := self.server.failure or (self.headers["Authorization"] != login and 401):
            return self._answer(status, {"error_code": status, "message": str(self.headers["Authorization"])})
        found = self.server.find(urlsplit(self.path).path)
        return self._answer(404 if "error_code" in found else 200, found)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        number = self.server.add(body.pop("schema"), unquote(self.path.split("/")[2]), **body)
        self._answer(200, self.server.schemas[number])

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def schema_registry():
    with Registry() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def registry():
    with schema_registry() as server:
        yield server
