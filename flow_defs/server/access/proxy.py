"""Lets a request in only if the proxy sent it, on behalf of someone, and not at another site's bidding."""

import base64
import hmac
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from flow_defs.problems import DefinitionError
from flow_defs.server.access.roles import Identity, PolicyFiles, Rights

SECRET_HEADER = "X-Flow-Proxy-Secret"


@dataclass(frozen=True)
class Proxy:
    networks: tuple[IPv4Network | IPv6Network, ...]
    user_header: str
    groups_header: str
    secret: str = field(repr=False)

    def identify(self, connection: HTTPConnection) -> Identity | None:
        users = connection.headers.getlist(self.user_header)
        # Two values mean that the proxy added its own to one that the caller made up.
        if not self._sent(connection) or len(users) != 1 or "," in users[0] or not users[0].strip():
            return None
        groups = ",".join(connection.headers.getlist(self.groups_header))
        return Identity(_text(users[0]), frozenset(filter(None, map(_text, groups.split(",")))))

    def _sent(self, connection: HTTPConnection) -> bool:
        if connection.client is None:
            return False
        peer = ip_address(connection.client.host)
        peer = (peer.ipv4_mapped or peer) if isinstance(peer, IPv6Address) else peer
        if not any(peer in network for network in self.networks):
            return False
        return _offers(connection, self.secret.encode())


def _text(header: str) -> str:
    return header.encode("latin-1").strip().decode(errors="replace")


def _offers(connection: HTTPConnection, secret: bytes) -> bool:
    """Whether a request has the secret in its own header, or as oauth2-proxy's --basic-auth-password."""
    if SECRET_HEADER in connection.headers:
        return hmac.compare_digest(connection.headers[SECRET_HEADER].encode("latin-1"), secret)
    try:
        login = base64.b64decode(connection.headers.get("Authorization", "").removeprefix("Basic "))
    except ValueError:
        return False
    # Both the user, such as Keycloak's f:id:name, and the secret may hold colons.
    ending = b":" + secret
    return hmac.compare_digest(login[-len(ending) :], ending)


def is_cross_site(connection: HTTPConnection) -> bool:
    """Whether another site's page asked for the request. A browser sends the proxy's cookie with that too."""
    headers = connection.headers
    is_link = connection.scope.get("method") == "GET" and headers.get("Sec-Fetch-Dest") == "document"
    if "Sec-Fetch-Site" in headers:
        return headers["Sec-Fetch-Site"] not in ("same-origin", "none") and not is_link
    hosts = (headers.get("Host"), headers.get("X-Forwarded-Host"))
    return "Origin" in headers and urlsplit(headers["Origin"]).netloc not in hosts


class Gate:
    """ASGI middleware. What it lets in has the caller's `Rights` in `scope["auth"]`."""

    def __init__(self, app: ASGIApp, proxy: Proxy, files: PolicyFiles) -> None:
        self.app, self.proxy, self.files = app, proxy, files

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = await run_in_threadpool(self._admit, HTTPConnection(scope))
        if answer is not self.app and scope["type"] == "websocket":
            answer = WebSocketClose(1008)
        await answer(scope, receive, send)

    def _admit(self, connection: HTTPConnection) -> ASGIApp:
        identity = self.proxy.identify(connection)
        if identity is None:
            return PlainTextResponse("Sign in through the proxy.", 401)
        if is_cross_site(connection):
            return PlainTextResponse("Requests from other sites are refused.", 403)
        try:
            connection.scope["auth"] = Rights(self.files.current(), identity)
        except DefinitionError:
            return PlainTextResponse("flow.yaml is broken, so nobody's role is known. Run flow validate.", 503)
        return self.app
