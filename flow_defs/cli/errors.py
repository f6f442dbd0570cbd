"""flow errors."""

import shutil
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, NameArgument, ProjectOption, RevealOption
from flow_defs.problems import UsageError, plural

_SHOWN, _RECORD_CHARACTERS, _WIDTH = 50, 200, 120


def errors(
    name: NameArgument,
    file: Annotated[str | None, typer.Option(metavar="GLOB", help="Only from these files, or this topic.")] = None,
    field: Annotated[str | None, typer.Option(help="Only those at fault in this field.")] = None,
    code: Annotated[str | None, typer.Option(help="Only those with this code.")] = None,
    stage: Annotated[str | None, typer.Option(help="Only from this stage: parse, schema, step or output.")] = None,
    run_id: Annotated[str | None, typer.Option("--run", "--run-id", metavar="ID", help="Only from this run.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, help=f"At most this many. Without --json or --export, {_SHOWN}.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write them to a .csv, .jsonl or .json file.")
    ] = None,
    dismiss: Annotated[bool, typer.Option("--dismiss", help="Give up those that the filters select.")] = False,
    reveal: RevealOption = False,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """List, export or dismiss a pipeline's open error records."""
    from flow_defs.operations import errors as operations
    from flow_defs.operations.audit import local_user, record_act
    from flow_defs.rejects.export_writer import write_export
    from flow_defs.rejects.masking import Masks, shown_errors
    from flow_defs.rejects.store import as_json as error_json
    from flow_defs.services import Services

    opened = console.open_project(project)
    opened.file(name)
    if export and export.suffix.lower() not in (".csv", ".json", ".jsonl"):
        raise UsageError("An export is a .csv, .jsonl or .json file.")
    wanted = operations.ErrorFilter(glob=file, field=field, code=code, stage=stage, run_id=run_id)
    if dismiss:
        if export or limit is not None:
            raise UsageError(
                "--dismiss takes all that the filters select, so it goes with neither --export nor --limit."
            )
        with Services(opened) as services:
            _print_dismissed(operations.dismiss(services, name, wanted, local_user(), console.remark), as_json)
        return
    if limit is None and not (export or as_json):
        limit = _SHOWN
    with Services(opened, leaves_no_trace=True) as services, services.sql() as sql:
        found, masks = operations.OpenErrors(services, sql, name), Masks.of(opened, name)
        if masks and (reveal or export) and found.count(wanted):
            record_act(services, name, local_user(), "revealed", "error records, with flow errors", [])
        if export:
            count = write_export(export, found.frames(wanted, limit), services.scratch)
            console.remark(
                f"Wrote {plural(count, 'error record')} to {export}. Correct it, then: flow replay {name} {export}"
            )
        if as_json or not export:
            records = shown_errors(found.records(wanted, limit), None if reveal else masks)
            if as_json:
                console.print_json_items(map(error_json, records))
            else:
                _print(list(records), found.count(wanted))


def _print_dismissed(count: int, as_json: bool) -> None:
    if as_json:
        console.print_json({"dismissed": count})
    else:
        console.say(f"Dismissed {plural(count, 'error record')}.")


def _print(records: list[dict[str, Any]], total: int) -> None:
    from flow_defs.rejects.store import place_of

    width = min(shutil.get_terminal_size((_WIDTH, 0)).columns, _WIDTH)
    for error in records:
        console.say(": ".join(filter(None, (place_of(error), error["field"], error["code"]))))
        for text in (error["message"], (error["record"] or "")[:_RECORD_CHARACTERS]):
            console.say(
                textwrap.fill(text, width, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)
            )
        console.say()
    more = " For all of them, use --export or --json." if total > len(records) else ""
    console.say(f"{plural(total, 'open error record')}.{more}")
    if not all(error["committed"] for error in records):
        console.say("Those of a failed run are not replayed: fix the source, and run it again.")
