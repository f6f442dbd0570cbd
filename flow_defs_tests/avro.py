"""Avro as another library writes it."""

import io

import fastavro


def record(title="Row", /, **fields):
    return {"type": "record", "name": title, "fields": [{"name": name, "type": kind} for name, kind in fields.items()]}


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def encoded(schema, value):
    payload = io.BytesIO()
    fastavro.schemaless_writer(payload, schema, value)
    return payload.getvalue()


def framed(number, payload):
    return b"\0" + number.to_bytes(4) + payload


def container(schema, values, **options):
    file = io.BytesIO()
    fastavro.writer(file, schema, values, **options)
    return file.getvalue()
