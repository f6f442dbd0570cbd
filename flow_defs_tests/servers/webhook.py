import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Webhook(ThreadingHTTPServer):
    """It keeps what Apprise's json:// posts, as long as its `status` is 200."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.status, self.messages = f"json://127.0.0.1:{self.server_port}/secret-hook", 200, []

    @property
    def titles(self):
        return [message["title"] for message in self.messages]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.messages.append(message | {"path": self.path})
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def webhook():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
