"""Sends error records on to their destinations, at least once. They wait here while a destination is down."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import delete, select, update

from flow_defs.ledger import tables
from flow_defs.ledger.database import AnyRow
from flow_defs.problems import FlowError, OutageError
from flow_defs.rejects.destinations.registry import sink_for
from flow_defs.rejects.destinations.sink import Outgoing, Sink, TooLarge
from flow_defs.rejects.store import as_json, stored_errors
from flow_defs.services import Services
from flow_defs.spec.runtime import Destination

_BATCH_RECORDS = 10_000
_outbox = tables.outbox.c
_WAITING = _outbox.sent < _outbox["count"]


def pipelines_with_mail(services: Services) -> list[str]:
    return [row.pipeline for row in services.ledger.database.rows(select(_outbox.pipeline).where(_WAITING).distinct())]


def undelivered(services: Services, pipeline: str) -> tuple[int, list[str]]:
    """How many records wait, and why."""
    rows = services.ledger.rows(tables.outbox, pipeline, _WAITING)
    return sum(row._mapping["count"] - row.sent for row in rows), sorted({row.error for row in rows if row.error})


def deliver(services: Services, pipeline: str) -> None:
    """A destination that fails is left for the next time; the others still get theirs."""
    down: set[str] = set()
    for row in services.ledger.rows(tables.outbox, pipeline, _WAITING):
        if row.destination in down:
            continue
        this = (_outbox.pipeline == pipeline) & (_outbox.load == row.load) & (_outbox.destination == row.destination)
        destination = Destination.model_validate_json(row.destination)
        try:
            _deliver_one(services, row, destination, this)
        except FlowError as error:
            down.add(row.destination)
            reason = services.project.secrets.redact(f"{destination.system}: {error}")
            services.ledger.database.execute(update(tables.outbox).where(this).values(error=reason))
        else:
            services.ledger.database.execute(delete(tables.outbox).where(this, ~_outbox.pointed_to))


def _deliver_one(services: Services, row: AnyRow, destination: Destination, this: Any) -> None:
    system = services.settings.systems.get(destination.system)
    if system is None:
        raise FlowError("flow.yaml no longer has this system.")
    if services.error_store.entry(row.blob) is None:
        raise OutageError(f"the error store has no {row.blob}.")
    sink, sent = sink_for(destination, system, services.project.root), row.sent
    with services.sql() as sql:
        for errors in sql.records(stored_errors(services, sql, row.blob, sent), _BATCH_RECORDS):
            name = f"{row.pipeline}/{row.load}-{sent // _BATCH_RECORDS:04}"
            pointed = _send(sink, name, errors, row.blob)
            sent += len(errors)
            progress = {"sent": sent, "error": None} | ({"pointed_to": True} if pointed else {})
            services.ledger.database.execute(update(tables.outbox).where(this).values(progress))


def _send(sink: Sink, name: str, errors: Sequence[dict[str, Any]], blob: str) -> bool:
    """True if any record had to go as a pointer to the stored one."""
    bodies = {error["id"]: as_json(error).encode() for error in errors}
    too_large = {key for key, body in bodies.items() if len(body) > (sink.max_record_bytes or len(body))}
    while True:
        records = [Outgoing(e["id"], _pointer(e, blob) if e["id"] in too_large else bodies[e["id"]]) for e in errors]
        try:
            sink.send(name, records)
        except TooLarge as refusal:
            if set(refusal.ids) <= too_large:
                raise OutageError("even a pointer to an error record is too large for it.") from None
            too_large |= set(refusal.ids)
        else:
            return bool(too_large)


def _pointer(error: dict[str, Any], blob: str) -> bytes:
    brief = {**error, "message": error["message"].partition("\n")[0][:1000], "record": None, "record_stored_at": blob}
    return as_json(brief).encode()
