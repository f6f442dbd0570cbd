"""What a corrected export asks for. A spreadsheet changes untouched cells, so only faulty fields may differ."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import polars as pl

from flow_defs.formats.changes.wrappers import routes_in_events
from flow_defs.formats.columns import fold
from flow_defs.formats.objects.routes import Route, routes_of
from flow_defs.formats.stored import MESSAGE_KEY
from flow_defs.problems import UsageError, some
from flow_defs.rejects.export import as_edited, parse_record, serialize_record
from flow_defs.rejects.store import open_errors
from flow_defs.services import Services
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.pipeline import Pipeline
from flow_defs.storage.blobs import write_frame

AcceptedChanges = Literal["faulty", "all"]
# The keys and indexes that lead to a value in a record.
Place = tuple[str | int, ...]

_REMOVED: Any = object()
_NAME_IN_SQL = re.compile(r"""'(?:[^']|'')*'|"((?:[^"]|"")*)"|(\w+)""")
_MOST_COLUMNS_SHOWN = 20


def corrections_in(
    services: Services,
    pipeline: Pipeline,
    rows: Mapping[str, Mapping[str, Any]],
    export: str,
    changes: AcceptedChanges | None,
) -> dict[str, str | None]:
    """By id, each record as it is to be replayed; None if it is unchanged. `export` is what messages call the rows."""
    faults = Faults(pipeline, pipeline.fields(services.settings.targets))
    corrections: dict[str, str | None] = {}
    unexpected: dict[str, list[int]] = {}
    for key, record, *cause in _open_records(services, pipeline.name, export, rows):
        before = parse_record(record)
        after = as_edited(export, rows[key], before)
        # A row that could not be split is at fault as a whole.
        if changes != "all" and isinstance(before, dict):
            edits = list(_differences(before, after, ()))
            wanted = [(place, value) for place, value in edits if faults.covers(place, *cause)]
            for place in dict(edits).keys() - dict(wanted).keys():
                unexpected.setdefault(".".join(map(str, ("record", *place))), []).append(rows[key]["row"])
            after = _with_edits(parse_record(record), wanted)
        corrections[key] = None if serialize_record(after) == serialize_record(before) else serialize_record(after)
    if unexpected and changes is None:
        raise _refusal(export, unexpected)
    return corrections


def stage_corrections(services: Services, pipeline: Pipeline, corrections: Mapping[str, str | None]) -> str:
    """Puts them where a run can find them."""
    frame = pl.DataFrame(list(corrections.items()), {"id": pl.String, "correction": pl.String}, orient="row")
    return write_frame(services.staging, f"{pipeline.name}/corrections/", frame).path


def _open_records(services: Services, pipeline: str, export: str, rows: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    """The id, record, stage, field and message of each row that has not landed yet."""
    with services.sql() as sql:
        view = open_errors(services, sql, pipeline)
        ids = sql.table(f"FROM {sql.register(pl.DataFrame({'id': list(rows)}, {'id': pl.String}))}")
        columns = "id, record, stage, field, message, committed"
        stored = sql.rows(f"SELECT {columns} FROM {view} SEMI JOIN {ids} USING (id)") if view else []
        replays = [replay.blob for replay in services.ledger.errors.replays(pipeline)]
        landed = f"SELECT id FROM {sql.parquet(services.error_store, replays)} SEMI JOIN {ids} USING (id)"
        known = {row[0] for row in (*stored, *(sql.rows(landed) if replays else ()))}
    if unknown := [row["row"] for key, row in rows.items() if key not in known]:
        raise UsageError(
            f"{export} row {some(unknown)}: {pipeline} has no such error record; its input may have been loaded again "
            "since. Take it out, or export them again."
        )
    if failed := sorted({rows[key]["row"] for key, *_, committed in stored if not committed}):
        raise UsageError(f"{export} row {some(failed)} comes from a run that failed. Fix the source, and run it again.")
    return [row[:-1] for row in stored]


def _refusal(export: str, unexpected: Mapping[str, list[int]]) -> UsageError:
    lines = [f"  {column}: row {some(sorted(rows), 10)}" for column, rows in sorted(unexpected.items())]
    if len(lines) > _MOST_COLUMNS_SHOWN:
        lines[_MOST_COLUMNS_SHOWN:] = [f"  and {len(lines) - _MOST_COLUMNS_SHOWN:,} more columns"]
    advice = (
        "A spreadsheet does that when it reformats numbers, codes and times. Nothing was replayed. Add "
        "--changes faulty to take only the corrections of faulty fields, or --changes all to take these too."
    )
    return UsageError(
        "\n".join([f"{export} differs from the error records in fields that were not at fault:", *lines, advice])
    )


def _differences(before: Any, after: Any, place: Place) -> Iterator[tuple[Place, Any]]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _differences(before.get(key, _REMOVED), after.get(key, _REMOVED), (*place, key))
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from _differences(*pair, (*place, index))
    elif type(before) is not type(after) or before != after:
        yield place, after


def _with_edits(record: dict[str, Any], edits: list[tuple[Place, Any]]) -> dict[str, Any]:
    for place, value in edits:
        holder: Any = record
        for step in place[:-1]:
            holder = holder[step]
        if value is _REMOVED:
            del holder[place[-1]]
        else:
            holder[place[-1]] = value
    return record


class Faults:
    """Tells which values of a record an error is about."""

    def __init__(self, pipeline: Pipeline, fields: Mapping[str, SchemaField]) -> None:
        self._fields = fields
        self._routes = routes_in_events(routes_of(fields)) if pipeline.source.envelope else routes_of(fields)
        # For each field or column that an expression makes, the names in that expression.
        self._made_from: dict[str, set[str]] = {}
        assignments = [item for step in pipeline.steps for item in (step.map or {}).items()]
        for output in pipeline.outputs:
            assignments += [*(output.map or {}).items(), ("item", output.explode or "")]
        for name, text in assignments:
            names = [text, *(quoted.replace('""', '"') or bare for quoted, bare in _NAME_IN_SQL.findall(text))]
            self._made_from.setdefault(fold(name), set()).update(map(fold, filter(None, names)))

    def covers(self, place: Place, stage: str, field: str | None, message: str) -> bool:
        if not place or field is None:
            return False
        # The message goes on to the record's other faults.
        also = message.partition(" Also")[2]
        faulty = {fold(field), *(fold(name) for name in (*self._fields, *self._made_from) if f" {name}: " in also)}
        if stage != "schema":
            faulty = self._with_sources(faulty)
        return not faulty.isdisjoint(map(fold, self._fields_at(place)))

    def is_read_by_name(self, field: str) -> bool:
        """Whether a record's key of that name gives the field."""
        return field in (self._routes.child(field) or Route()).fields

    def _with_sources(self, names: set[str]) -> set[str]:
        sources = names.union(*(self._made_from.get(name, ()) for name in names))
        return names if sources == names else self._with_sources(sources)

    def _fields_at(self, place: Place) -> list[str]:
        """Those that take this value, a part of it, or the whole that it is in."""
        found = [str(place[0]).removesuffix(MESSAGE_KEY)]
        route = self._routes
        for step in place:
            route = route.child(str(step)) or Route()
            found += route.fields
        return [*found, *route.below()]
