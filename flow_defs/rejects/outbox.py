"""Sends error records on to their destinations, at least once. They wait here while a destination is down."""

from collections.abc import Sequence
from typing import Any

from flow_defs.ledger.records import OutboxItem
from flow_defs.problems import FlowError, OutageError
from flow_defs.rejects.destinations.opening import sink_for
from flow_defs.rejects.destinations.sink import Outgoing, Sink, TooLarge
from flow_defs.rejects.masking import Masks, shown_errors
from flow_defs.rejects.store import as_json, stored_errors
from flow_defs.services import Services
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import Destination

_BATCH_RECORDS = 10_000


def undelivered(services: Services, pipeline: str) -> tuple[int, list[str]]:
    """How many records wait, and why."""
    items = services.ledger.outbox.waiting(pipeline)
    return sum(item.count - item.sent for item in items), sorted({item.error for item in items if item.error})


def deliver(services: Services, pipeline: str) -> None:
    """A destination that fails is left for the next time; the others still get theirs."""
    outbox = services.ledger.outbox
    down: set[str] = set()
    for item in outbox.waiting(pipeline):
        if item.destination in down:
            continue
        destination = Destination.model_validate_json(item.destination)
        try:
            _deliver_one(services, item, destination)
        except FlowError as error:
            down.add(item.destination)
            outbox.note_failure(item, services.project.secrets.redact(f"{destination.system}: {error}"))
        else:
            outbox.finish(item)


def _deliver_one(services: Services, item: OutboxItem, destination: Destination) -> None:
    system = services.settings.systems.get(destination.system)
    if system is None:
        raise FlowError("flow.yaml no longer has this system.")
    if services.error_store.entry(item.blob) is None:
        raise OutageError(f"the error store has no {item.blob}.")
    if _may_be_broken(services.project, item.pipeline):
        raise FlowError("the pipeline's file is broken, so it is not known which fields are sensitive.")
    masks = Masks.of(services.project, item.pipeline)
    sink, sent = sink_for(destination, system, services.project.root), item.sent
    with services.sql() as sql:
        for errors in sql.records(stored_errors(services, sql, item.blob, sent), _BATCH_RECORDS):
            name = f"{item.pipeline}/{item.load}-{sent // _BATCH_RECORDS:04}"
            sent_pointers = _send(sink, name, list(shown_errors(errors, masks)), item.blob)
            sent += len(errors)
            services.ledger.outbox.note_progress(item, sent, sent_pointers=sent_pointers)


def _may_be_broken(project: Project, name: str) -> bool:
    is_known = any(file.name == name and file.pipeline for file in project.files)
    return not is_known and any(file.pipeline is None for file in project.files)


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
