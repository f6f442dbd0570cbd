"""The OpenAPI document, and a page that shows it without fetching anything."""

import json
from collections.abc import Mapping
from html import escape
from importlib.metadata import version
from typing import Any

from flow_defs.spec.column_types import kind_of
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.pipeline import Pipeline

FORMATS = {
    "application/json": "json",
    "application/x-ndjson": "jsonl",
    "application/jsonl": "jsonl",
    "text/csv": "csv",
    "text/tab-separated-values": "tsv",
}
_TYPES: dict[str, dict[str, Any]] = {
    "string": {"type": "string"},
    "int": {"type": "integer", "format": "int64"},
    "float": {"type": "number"},
    "decimal": {"type": "number"},
    "bool": {"type": "boolean"},
    "date": {"type": "string", "format": "date"},
    "timestamp": {"type": "string", "format": "date-time"},
    "json": {},
}
_COUNT = {"type": "integer"}
_ANSWER = {
    "type": "object",
    "properties": {
        "run_id": {"type": "string"},
        "status": {"enum": ["succeeded", "failed"]},
        **dict.fromkeys(("records_read", "records_filtered", "records_rejected", "records_flagged"), _COUNT),
        "outputs": {"type": "object", "description": "Each target's counts."},
        "error": {"type": ["string", "null"]},
        "errors": {"type": "array", "items": {"type": "object"}, "description": "With errors.to: [origin]."},
    },
}


def openapi(pipelines: Mapping[str, Pipeline], max_bytes: int) -> dict[str, Any]:
    meanings = {
        200: "The rows are committed.",
        401: "The token is missing or wrong.",
        409: "The Idempotency-Key was used with another body.",
        413: f"The body is larger than {max_bytes:,} bytes.",
        415: "The Content-Type is not one of those listed.",
        422: "The data is at fault, and nothing was written.",
        429: "Too many requests are waiting. Try again.",
        503: "A disk or server is down. Try again with the same Idempotency-Key.",
    }
    answer = {"application/json": {"schema": {"$ref": "#/components/schemas/Answer"}}}
    responses = {str(status): {"description": text, "content": answer} for status, text in meanings.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Flow Defs request pipelines", "version": version("flow-defs")},
        "paths": {
            f"/pipelines/{name}": {"post": _operation(p) | {"responses": responses}} for name, p in pipelines.items()
        },
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": {"Answer": _ANSWER},
        },
        "security": [{"token": []}],
    }


def _operation(pipeline: Pipeline) -> dict[str, Any]:
    fields = pipeline.source.fields
    record = {
        "type": "object",
        "properties": {name: _property(field) for name, field in fields.items()},
        "required": [name for name, field in fields.items() if field.required and not field.path],
    }
    content: dict[str, Any] = {media_type: {"schema": {"type": "string"}} for media_type in FORMATS}
    content["application/json"] = {"schema": {"oneOf": [record, {"type": "array", "items": record}]}}
    key = "A request that repeats an earlier one's key loads nothing, and gets the same answer."
    return {
        "operationId": pipeline.name,
        "summary": pipeline.alias or pipeline.name,
        "description": pipeline.description or "",
        "parameters": [{"name": "Idempotency-Key", "in": "header", "schema": {"type": "string"}, "description": key}],
        "requestBody": {"required": True, "content": content},
    }


def _property(field: SchemaField) -> dict[str, Any]:
    schema = {"type": "string"} if field.format else dict(_TYPES[kind_of(field.type)])
    if not field.required and "type" in schema:
        schema["type"] = [schema["type"], "null"]  # type: ignore[assignment]
    rules = field.model_dump(exclude_defaults=True, exclude={"type", "required"})
    return schema | {"description": field.type + (f" {json.dumps(rules)}" if rules else "")}


def html_page(document: Mapping[str, Any]) -> str:
    def rows(pairs: Mapping[str, str]) -> str:
        return "<table>" + "".join(f"<tr><th>{escape(a)}<td>{escape(b)}" for a, b in pairs.items()) + "</table>"

    sections = []
    for path, item in document["paths"].items():
        operation = item["post"]
        record = operation["requestBody"]["content"]["application/json"]["schema"]["oneOf"][0]
        fields = {
            name: schema["description"] + (", required" if name in record["required"] else "")
            for name, schema in record["properties"].items()
        }
        headers = {
            "Authorization": "Bearer <token>",
            "Content-Type": ", ".join(FORMATS),
            "Idempotency-Key": operation["parameters"][0]["description"],
        }
        answers = {status: response["description"] for status, response in operation["responses"].items()}
        sections.append(
            f"<h2>POST {escape(path)}</h2><p>{escape(operation['summary'])}. {escape(operation['description'])}"
            f"<h3>Headers</h3>{rows(headers)}<h3>Fields of a record</h3>{rows(fields)}<h3>Answers</h3>{rows(answers)}"
        )
    title = document["info"]["title"]
    style = "body{font-family:sans-serif;max-width:50em;margin:2em auto}th{text-align:left;padding:.2em 1.5em .2em 0}"
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><style>{style}</style>'
        f'<h1>{title}</h1><p>As OpenAPI: <a href="openapi.json">openapi.json</a>{"".join(sections)}'
    )
