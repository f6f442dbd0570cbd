"""flow errors."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, NameArgument, ProjectOption, RevealOption
from flow_defs.problems import UsageError, plural
from flow_defs.spec.project import Project

_SHOWN = 50


def errors(
    name: NameArgument,
    file: Annotated[str | None, typer.Option(metavar="GLOB", help="Only from these files, or this topic.")] = None,
    field: Annotated[str | None, typer.Option(help="Only those at fault in this field.")] = None,
    code: Annotated[str | None, typer.Option(help="Only those with this code.")] = None,
    stage: Annotated[str | None, typer.Option(help="Only from this stage: parse, schema, step or output.")] = None,
    run_id: Annotated[str | None, typer.Option("--run", "--run-id", metavar="ID", help="Only from this run.")] = None,
    limit: Annotated[int | None, typer.Option(min=0, help=f"At most this many. A table shows {_SHOWN}.")] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write them to a .csv, .jsonl or .json file.")
    ] = None,
    dismiss: Annotated[bool, typer.Option("--dismiss", help="Give up those that the filters select.")] = False,
    reveal: RevealOption = False,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """List, export or dismiss a pipeline's open error records."""
    from flow_defs.rejects.export_writer import write_export
    from flow_defs.rejects.masking import Masks, shown_errors
    from flow_defs.rejects.store import as_json as error_json
    from flow_defs.rejects.store import listing, open_errors
    from flow_defs.services import Services

    opened = console.open_project(project)
    opened.file(name)
    if export and export.suffix.lower() not in (".csv", ".json", ".jsonl"):
        raise UsageError("An export is a .csv, .jsonl or .json file.")
    condition = _condition(file, field, code, stage, run_id)
    if dismiss:
        if export or limit is not None:
            raise UsageError(
                "--dismiss takes all that the filters select, so it goes with neither --export nor --limit."
            )
        _dismiss(opened, name, condition, as_json)
        return
    if limit is None and not (export or as_json):
        limit = _SHOWN
    with Services(opened, leaves_no_trace=True) as services, services.sql() as sql:
        view = open_errors(services, sql, name) if services.has_ledger else None

        query = view and listing(view, condition) + ("" if limit is None else f" LIMIT {limit}")

        def records(masks: Masks | None) -> Iterator[dict[str, Any]]:
            return iter(shown_errors(chain.from_iterable(sql.records(query) if query else ()), masks))

        if export:
            count = write_export(export, sql.frames(query) if query else (), services.scratch)
            console.remark(
                f"Wrote {plural(count, 'error record')} to {export}. Correct it, then: flow replay {name} {export}"
            )
        masks = None if reveal else Masks.of(opened, name)
        if as_json:
            console.print_json_items(map(error_json, records(masks)))
        elif not export:
            _print(list(records(masks)), sql.count(f"{view} WHERE {condition}") if view else 0)


def _dismiss(project: Project, name: str, condition: str, as_json: bool) -> None:
    from flow_defs.services import Services
    from flow_defs.transaction.progress import Progress
    from flow_defs.upkeep.dismiss import dismiss_errors

    with Services(project) as services:
        count = dismiss_errors(services, project.pipeline(name), condition, Progress(console.remark))
    if as_json:
        console.print_json({"dismissed": count})
    else:
        console.say(f"Dismissed {plural(count, 'error record')}.")


def _condition(file: str | None, field: str | None, code: str | None, stage: str | None, run_id: str | None) -> str:
    """The SQL condition for the filters that were given."""
    from flow_defs.storage.sql import literal

    tests = {
        "(source = {0} OR source GLOB {0})": file,
        "lower(field) = lower({0})": field,
        "code = {0}": code,
        "starts_with(stage, {0})": stage,
        "starts_with(run_id, {0})": run_id,
    }
    given = [test.format(literal(value)) for test, value in tests.items() if value is not None]
    return " AND ".join(given) or "true"


def _print(records: list[dict[str, Any]], total: int) -> None:
    def place(error: dict[str, Any]) -> str:
        if error["topic"]:
            return f"{error['topic']} partition {error['partition']} offset {error['offset']}"
        return " ".join(filter(None, (error["file"], error["line"] and f"line {error['line']}")))

    if records:
        console.print_table(
            ["where", "field", "code", "message", "record"],
            ([place(e), e["field"], e["code"], e["message"], (e["record"] or "")[:200]] for e in records),
        )
    more = " For all of them, use --export or --json." if total > len(records) else ""
    console.say(f"{plural(total, 'open error record')}.{more}")
    if not all(error["committed"] for error in records):
        console.say("Those of a failed run are not replayed: fix the source, and run it again.")
