"""Open error records: by reason, corrected in place, and replayed or dismissed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from starlette.responses import Response

from flow_defs.operations import errors
from flow_defs.operations.audit import record_act
from flow_defs.operations.errors import ErrorFilter, OpenErrors
from flow_defs.problems import UsageError, plural
from flow_defs.rejects.export import cells_of, parse_record
from flow_defs.rejects.masking import MASK, Masks
from flow_defs.rejects.store import place_of
from flow_defs.server.access.roles import RefusedError
from flow_defs.server.console.visit import Visit
from flow_defs.sources.corrections import Faults
from flow_defs.spec.overrides import Overrides

_RECORDS_ON_A_PAGE = 50
_REPLAY: Overrides = {"reprocess": {"replay": True}}
# An input is named after its record's id and its place in that. A masked one is empty until someone types in it.
_INPUT = re.compile(r"(cell|masked) (\S+) (\d{1,6})")


@dataclass(frozen=True)
class ShownCell:
    input_name: str
    text: str
    is_faulty: bool
    is_masked: bool


@dataclass(frozen=True)
class ShownError:
    id: str
    place: str
    field: str | None
    code: str
    message: str
    is_committed: bool
    # By column. Empty for someone who may not see values.
    cells: dict[str, ShownCell]


def listing(visit: Visit, *, reveals: bool = False) -> Response:
    wanted, name = _filter(visit), visit.name
    faults = _faults(visit)
    with visit.services.sql() as sql:
        found = OpenErrors(visit.services, sql, name)
        reasons = found.reasons(replace(wanted, field=None, code=None))
        paging = visit.paging(found.count(wanted), _RECORDS_ON_A_PAGE)
        records = list(found.records(wanted, paging.size, paging.offset))
    masks, sees_values = Masks.of(visit.project, name), visit.rights.sees_values([name])
    if reveals and masks and records:
        ids = [error["id"] for error in records]
        record_act(visit.services, name, visit.user, "revealed", plural(len(ids), "error record"), ids)
        masks = None
    shown = [_shown(error, faults, masks, sees_values=sees_values) for error in records]
    return visit.page(
        "errors.html",
        errors=shown,
        columns=list(dict.fromkeys(column for error in shown for column in error.cells)),
        reasons=reasons,
        paging=paging,
        filters={key: value for key, value in vars(wanted).items() if value is not None},
        sees_values=sees_values,
        has_masks=any(cell.is_masked for error in shown for cell in error.cells.values()),
    )


def reveal(visit: Visit) -> Response:
    return listing(visit, reveals=True)


def replay(visit: Visit) -> Response:
    with visit.services.sql() as sql:
        found = OpenErrors(visit.services, sql, visit.name)
        edits = _edits(visit, found)
        if "all" in visit.given:
            if edits:
                raise UsageError("Replaying all of them would drop your corrections. Replay the chosen ones first.")
            if not found.count(_filter(visit)):
                raise UsageError("None of these records is open any more.")
            return visit.launch(_REPLAY, found.stage_unchanged(_filter(visit)))
    chosen = dict.fromkeys(visit.given.getlist("id"))
    if not chosen:
        raise UsageError("No record is chosen. Tick those that are to be replayed.")
    rows = {key: {"row": number, **edits.get(key, {})} for number, key in enumerate(chosen, start=1)}
    return visit.launch(
        _REPLAY, errors.stage_edits(visit.services, visit.pipeline, rows, "The form's", "all", visit.user)
    )


def dismiss(visit: Visit) -> Response:
    wanted = _filter(visit) if "all" in visit.given else ErrorFilter(ids=tuple(visit.given.getlist("id")))
    with visit.services.sql() as sql:
        found = OpenErrors(visit.services, sql, visit.name)
        reasons, count = found.reasons(wanted), found.count(wanted)
    if not count:
        raise UsageError("No open record is chosen. Tick at least one.")
    # More may have come since the question was asked.
    if visit.is_confirmed and visit.given.get("count") == str(count):
        return visit.redirect(
            "errors", dismissed=errors.dismiss(visit.services, visit.name, wanted, visit.user, _ignore)
        )
    kept = [(key, value) for key, value in visit.given.multi_items() if not _INPUT.fullmatch(key) and key != "count"]
    effects = [
        "They are closed for good: they reach no table, and cannot be replayed.",
        "If their input is read again, they stay dismissed. No table changes.",
    ]
    return visit.ask_first(
        f"Dismiss {plural(count, 'error record')}?",
        effects,
        "Dismiss",
        "errors",
        items=[f"{one.field or 'whole record'}: {one.code.replace('_', ' ')} ({one.records:,})" for one in reasons],
        fields=[*kept, ("count", str(count)), ("confirmed", "yes")],
    )


def _ignore(note: str) -> None:
    """A page has nowhere to say that it waits for a run."""


def _filter(visit: Visit) -> ErrorFilter:
    code = visit.text("code")
    field = visit.given.get("field") if code else None
    return ErrorFilter(file=visit.text("file"), field=field, code=code, run_id=visit.text("run_id"))


def _shown(error: Mapping[str, Any], faults: Faults, masks: Masks | None, *, sees_values: bool) -> ShownError:
    """Only a message's first line is sure to hold no value."""
    cells = {}
    if sees_values:
        masked = _cells(masks.error(error) if masks else error, faults)
        for index, (column, text) in enumerate(_cells(error, faults).items()):
            key, is_masked = column.removeprefix("record."), masked.get(column) != text
            is_faulty = column == "record" or faults.covers((key,), error["stage"], error["field"], error["message"])
            name = f"{'masked' if is_masked else 'cell'} {error['id']} {index}"
            label = "text as it was read" if column == "record" else key
            cells[label] = ShownCell(name, masked.get(column, "") if is_masked else text, is_faulty, is_masked)
    message = error["message"] if sees_values and masks is None else error["message"].partition("\n")[0]
    return ShownError(error["id"], place_of(error), error["field"], error["code"], message, error["committed"], cells)


def _faults(visit: Visit) -> Faults:
    return Faults(visit.pipeline, visit.pipeline.fields(visit.project.settings.targets))


def _cells(error: Mapping[str, Any], faults: Faults) -> dict[str, str]:
    """With an empty one for a faulty field that the record lacks."""
    record, field = parse_record(error["record"] or "null"), error["field"]
    if isinstance(record, dict) and field and error["stage"] == "schema" and faults.is_read_by_name(field):
        has_it = any(faults.covers((key,), "schema", field, "") for key in record)
        record |= {} if has_it else {field: None}
    return cells_of(record)


def _edits(visit: Visit, found: OpenErrors) -> dict[str, dict[str, str]]:
    """By id, the cells that were changed, named as in an export."""
    inputs = [(parts.groups(), text) for key, text in visit.given.multi_items() if (parts := _INPUT.fullmatch(key))]
    if inputs and not visit.rights.sees_values([visit.name]):
        raise RefusedError("Correcting records is for owners, admins and those in the pipeline's access.data.")
    faults = _faults(visit)
    stored = {
        error["id"]: list(_cells(error, faults).items())
        for error in found.records(ErrorFilter(ids=tuple({key for (_, key, _), _ in inputs})))
    }
    edits: dict[str, dict[str, str]] = {}
    for (kind, key, index), text in inputs:
        for column, before in stored.get(key, [])[int(index) : int(index) + 1]:
            if _as_sent(text) != ("" if kind == "masked" else _as_sent(before)):
                if kind == "masked" and MASK in text:
                    raise UsageError(f"{MASK} would take the place of a hidden value. Reveal it, and then correct it.")
                edits.setdefault(key, {})[column] = _as_sent(text)
    return edits


def _as_sent(text: str) -> str:
    """A browser changes line ends and NUL in what nobody has touched."""
    return re.sub("\r\n?", "\n", text.encode(errors="replace").decode()).replace("\0", "\ufffd")
