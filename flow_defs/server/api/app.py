"""The web application: who may send, how much, and in which format."""

import asyncio
import secrets
from collections import Counter
from email.message import Message

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from flow_defs.server.api.description import FORMATS, html_page, openapi
from flow_defs.server.api.history import LoadHistory
from flow_defs.server.api.loading import RequestQueue
from flow_defs.sources.run import Request
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import Content

_LONGEST_KEY = 255
# Each holds its body in memory while it waits for its pipeline's turn.
_MOST_WAITING = 64
_BODY_SECONDS = 300


def create_app(project: Project, history: LoadHistory, token: str, max_bytes: int) -> Starlette:
    pipelines = {
        name: pipeline for name, pipeline in project.pipelines.items() if pipeline.source.plugin.trigger == "request"
    }
    description = openapi(pipelines, max_bytes)
    queues = {name: RequestQueue(project, pipeline, history.add) for name, pipeline in pipelines.items()}
    waiting: Counter[str] = Counter()

    async def load(http: HttpRequest) -> Response:
        scheme, _, given = http.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(given.strip().encode("latin-1"), token.encode()):
            raise HTTPException(401, "Send the header Authorization: Bearer <token>.", {"WWW-Authenticate": "Bearer"})
        name = http.path_params["name"]
        if name not in pipelines:
            raise HTTPException(404, f"There is no such request pipeline. Choose from: {', '.join(pipelines)}.")
        key = http.headers.get("idempotency-key")
        if key is not None and not 0 < len(key) <= _LONGEST_KEY:
            raise HTTPException(400, f"An Idempotency-Key has 1 to {_LONGEST_KEY} characters.")
        if waiting[name] >= _MOST_WAITING:
            raise HTTPException(
                429, f"{_MOST_WAITING} requests are already waiting for this pipeline.", {"Retry-After": "5"}
            )
        extension, encoding = _format_of(http)
        waiting[name] += 1
        try:
            request = Request(f"request.{extension}", await _body_of(http, max_bytes), key, encoding)
            status, body = await queues[name].answer(request)
        finally:
            waiting[name] -= 1
        return Response(body, status, media_type="application/json")

    def refusal(http: HttpRequest, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        return JSONResponse({"status": "failed", "error": error.detail}, error.status_code, error.headers)

    routes = [
        Route("/pipelines/{name}", load, methods=["POST"]),
        Route("/openapi.json", lambda http: JSONResponse(description)),
        *(Route(path, lambda http: HTMLResponse(html_page(description))) for path in ("/", "/docs")),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: refusal})


def _format_of(http: HttpRequest) -> tuple[str, str | None]:
    """The file extension that stands for the body's type, and its charset if it names one."""
    header = Message()
    header["content-type"] = http.headers.get("content-type", "application/json")
    if header.get_content_type() not in FORMATS or http.headers.get("content-encoding", "identity") != "identity":
        raise HTTPException(415, f"Send an uncompressed body with the Content-Type {' or '.join(FORMATS)}.")
    try:
        charset = header.get_content_charset()
        return FORMATS[header.get_content_type()], charset and Content(encoding=charset).encoding
    except ValidationError:
        raise HTTPException(415, "The charset is not known. Send UTF-8.") from None


async def _body_of(http: HttpRequest, max_bytes: int) -> bytes:
    too_large = HTTPException(413, f"A body has at most {max_bytes:,} bytes. Send the records in several requests.")
    if int(http.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for piece in http.stream():
                body += piece
                if len(body) > max_bytes:
                    raise too_large
    except (ClientDisconnect, TimeoutError):
        raise HTTPException(408, "The body did not arrive whole.") from None
    return bytes(body)
