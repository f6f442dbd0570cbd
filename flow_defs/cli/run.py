"""flow run, and flow replay."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, NameArgument, ProjectOption, SetOption
from flow_defs.cli.quick_start import prepare_for_imports
from flow_defs.problems import FlowError, UsageError, plural, some
from flow_defs.spec.overrides import Overrides, effective_runtime, parse_assignments
from flow_defs.spec.project import Project, find_project

if TYPE_CHECKING:
    from flow_defs.records.result import FileOutcome, Result
    from flow_defs.spec.runtime import Runtime

_MOST_FILES_SHOWN = 20


def run(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The pipeline's name.")] = None,
    tags: Annotated[
        list[str] | None, typer.Option("--tag", help="In place of NAME: each pipeline with this tag, upstream first.")
    ] = None,
    assignments: SetOption = None,
    save: Annotated[bool, typer.Option("--save", help="Also write these --set values to the pipeline's file.")] = False,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a pipeline's Dagster job."""
    overrides = parse_assignments(assignments or ())
    if (name is None) == (not tags):
        raise UsageError("Give either a pipeline's NAME or --tag.")
    if save and "reprocess" in overrides:
        raise UsageError("reprocess is for one run, so it cannot be saved. Run without --save.")
    if name is not None:
        _report(name, _launch(name, overrides, find_project(project), save=save), as_json)
    elif save:
        raise UsageError("--save is for one pipeline, so it does not go with --tag.")
    else:
        _run_tagged(tags or [], overrides, find_project(project), as_json)


def _run_tagged(tags: list[str], overrides: Overrides, root: Path, as_json: bool) -> None:
    """One that fails holds up no other."""
    from flow_defs.cli.tagged import tagged_pipelines

    results = []
    for name in tagged_pipelines(console.open_project(root), tags):
        try:
            result = _launch(name, overrides, root)
            results.append({"pipeline": name, **result.model_dump(mode="json")})
            if not as_json:
                _print_result(name, result)
                console.say()
        except FlowError as error:
            results.append({"pipeline": name, **refusal(console.secrets.redact(str(error)))})
        if results[-1]["error"]:
            console.remark(f"{name}: {results[-1]['error']}")
    if as_json:
        console.print_json(results)
    if failed := [result["pipeline"] for result in results if result["status"] == "failed"]:
        console.remark(f"Of {plural(len(results), 'pipeline')}, these failed: {some(failed, 20)}.")
        raise typer.Exit(1)


def replay(
    name: NameArgument,
    export: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A corrected export of flow errors.")] = None,
    from_file: Annotated[Path | None, typer.Option("--from", metavar="FILE", help="The same as FILE.")] = None,
    changes: Annotated[
        Literal["faulty", "all"] | None,
        typer.Option(
            metavar="faulty|all", help="Which differences to take, if FILE has any outside the faulty fields."
        ),
    ] = None,
    assignments: SetOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send open error records through the pipeline as it is now. Each lands once."""
    overrides = parse_assignments([*(assignments or ()), "reprocess.replay=true"])
    if changes and not (export or from_file):
        raise UsageError("--changes goes with a corrected export. Give its FILE.")
    _report(name, _launch(name, overrides, find_project(project), export=export or from_file, changes=changes), as_json)


def refusal(message: str) -> dict[str, Any]:
    """The JSON of a run that never started."""
    counts = dict.fromkeys(("records_read", "records_filtered", "records_rejected", "lines_skipped"), 0)
    return {"run_id": None, "status": "failed", **counts, "outputs": {}, "files": [], "error": message}


def _launch(
    name: str,
    overrides: Overrides,
    root: Path,
    *,
    save: bool = False,
    export: Path | None = None,
    changes: Literal["faulty", "all"] | None = None,
) -> "Result":
    prepare_for_imports()
    from flow_defs.operations import running
    from flow_defs.orchestration.compiler import check_project

    project, shapes = check_project(root, only=name, overrides=overrides)
    console.remember_secrets(project)
    if save:
        _save(project, name, overrides, effective_runtime(project, project.pipeline(name), overrides))
        project, shapes = check_project(root, only=name)
    with redirect_stdout(sys.stderr), _progress(name) as tell:
        return running.run(project, shapes, name, overrides, tell, export, changes)


def _report(name: str, result: "Result", as_json: bool) -> None:
    if as_json:
        console.print_json(result.model_dump(mode="json"))
    else:
        _print_result(name, result)
    if result.status == "failed":
        console.remark(result.error or "")
        raise typer.Exit(2 if result.fault == "call" else 1)


@contextmanager
def _progress(name: str) -> Iterator[Callable[[str], None]]:
    from flow_defs.orchestration.reporting import STAGED

    if not sys.stderr.isatty():
        yield console.remark
        return
    from rich.text import Text

    terminal = console.terminal(stderr=True)
    # Dagster copies the process's output into the run's logs, which would keep every frame of a spinner.
    with terminal.status(Text(f"Running {name}"), refresh_per_second=2) as status:
        yield lambda text: status.update(Text(text)) if text.startswith(STAGED) else console.remark(text)


def _print_result(name: str, result: "Result") -> None:
    if result.status == "skipped":
        console.say(f"{name} skipped: there is nothing new to load.")
        return
    console.say(f"{name} {result.status}: {result.counts_in_words}." if result.load else f"{name} {result.status}.")
    if result.action_in_words:
        console.say(result.action_in_words)
    if result.outputs:
        _print_outputs(result.outputs)
    if result.files:
        _print_files(name, result.files)
    if result.reasons:
        rows = ([reason.field, reason.code, reason.records, reason.place] for reason in result.reasons)
        console.say()
        console.print_table(["field", "reason", "records", "first at"], rows)
    if result.errors_file:
        console.say(f"\nSee the records with: flow errors {name}")
    if result.skipped_lines_files:
        console.say(f"\nThe skipped lines are in the error store, in {some(result.skipped_lines_files)}.")
    for path, twin in result.identical_files.items():
        console.remark(f"{path} has the same bytes as {twin}.")


def _print_outputs(outputs: dict[str, dict[str, int]]) -> None:
    kinds = ["written"]
    for kind in (
        "inserted",
        "updated",
        "unchanged",
        "restored",
        "superseded",
        "filtered",
        "tombstones",
        "deleted",
        "cleared",
    ):
        if any(counts.get(kind) for counts in outputs.values()):
            kinds.append(kind)
    rows = ([target, *(counts.get(kind, 0) for kind in kinds)] for target, counts in outputs.items())
    console.say()
    console.print_table(["target", *kinds], rows)


def _print_files(name: str, files: list["FileOutcome"]) -> None:
    shown = sorted(files, key=lambda file: file.status != "failed")[:_MOST_FILES_SHOWN]
    rows = ([file.path, file.status, file.records, file.rejected] for file in shown)
    console.say()
    console.print_table(["file", "status", "records", "rejected"], rows)
    if len(files) > len(shown):
        console.say(f"and {len(files) - len(shown):,} more: flow files {name}")


def _save(project: Project, name: str, overrides: Overrides, runtime: "Runtime") -> None:
    from flow_defs.spec.editing import editing, section

    values = runtime.model_dump(mode="json", exclude_none=True)
    file = project.file(name).document.file
    with editing(project.root / file) as data:
        for part, fields in overrides.items():
            saved = section(section(data, "runtime"), part)
            for field in fields:
                if field in values[part]:
                    saved[field] = values[part][field]
                elif project.file(name).document.templates:
                    saved[field] = None
                else:
                    saved.pop(field, None)
    console.remark(f"Saved to {file}.")
