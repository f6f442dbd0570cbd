"""flow preview."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, NameArgument, ProjectOption, RevealOption, SetOption
from flow_defs.problems import UsageError, plural, some
from flow_defs.spec.overrides import effective_runtime, parse_assignments
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import find_project

if TYPE_CHECKING:
    import polars as pl

    from flow_defs.preview import Preview
    from flow_defs.services import Services

_MOST_REJECTS_SHOWN = 20


def preview(
    name: NameArgument,
    rows: Annotated[int, typer.Option("--rows", "--limit", min=1, help="Rows to show at each stage.")] = 5,
    file: Annotated[Path | None, typer.Option(help="A sample to read in place of the source.")] = None,
    assignments: SetOption = None,
    reveal: RevealOption = False,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the first rows at each stage, and what would be rejected. It changes nothing."""
    from flow_defs.operations.previewing import look_ahead
    from flow_defs.orchestration.compiler import check_project
    from flow_defs.rejects.masking import Masks
    from flow_defs.services import Services
    from flow_defs.sources.run import Request

    overrides = parse_assignments(assignments or ())
    checked, _ = check_project(find_project(project), only=name, overrides=overrides)
    pipeline = console.remember_secrets(checked).pipeline(name)
    runtime = effective_runtime(checked, pipeline, overrides)
    if file and not file.is_file():
        raise UsageError(f"There is no file {file}.")
    masks = None if reveal else Masks.of(checked, name)
    with Services(checked, leaves_no_trace=True) as services:
        request = Request(*_content_of(file, services, pipeline)) if file else None
        found, stages = look_ahead(services, pipeline, runtime, masks, request)
    if as_json:
        shown = [
            {"stage": stage, "records": frame.height, "rows": frame.head(rows).fill_nan(None).to_dicts()}
            for stage, frame in stages.items()
        ]
        console.print_json(
            {"sources": found.sources, "stages": shown, "rejected": found.rejected, "failed_files": found.file_faults}
        )
    else:
        _print_stages(found, stages, rows)
        _print_rejected(found.rejected, is_strict=runtime.errors.mode == "strict")
    for fault in found.file_faults:
        console.remark(fault)
    if found.file_faults:
        raise typer.Exit(1)


def _content_of(file: Path, services: "Services", pipeline: Pipeline) -> tuple[str, bytes]:
    """Its name and bytes, decrypted if the pipeline's system would do that."""
    from flow_defs.formats.compression import PGP_EXTENSIONS, extension
    from flow_defs.sources.files.contents import Contents
    from flow_defs.storage.local import LocalStore

    if not (pipeline.source.plugin.lists_files and extension(file.name) in PGP_EXTENSIONS):
        return file.name, file.read_bytes()
    contents = Contents(services, pipeline.source.system, LocalStore(file.parent))
    with contents.open(file.name) as plain:
        return contents.plain_name(file.name), plain.read()


def _print_stages(found: "Preview", stages: Mapping[str, "pl.DataFrame"], rows: int) -> None:
    if found.sources:
        console.say(f"{plural(found.records, 'record')} from {some(found.sources)}.")
    else:
        console.say("There are no records to show.")
    for stage, frame in stages.items():
        console.say(f"\n{stage}: {plural(frame.height, 'row')}")
        console.print_table(frame.columns, frame.head(rows).rows())


def _print_rejected(rejected: Sequence[Mapping[str, object]], *, is_strict: bool) -> None:
    if not rejected:
        return
    outcome = "would fail the run, in strict mode" if is_strict else "would be rejected or flagged"
    console.say(f"\n{plural(len(rejected), 'bad record')} {outcome}:")
    columns = ["place", "stage", "field", "code", "message"]
    console.print_table(columns, ([bad[column] for column in columns] for bad in rejected[:_MOST_REJECTS_SHOWN]))
