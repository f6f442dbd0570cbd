"""flow init."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption
from flow_defs.cli.schema import schema_comment, write_schemas
from flow_defs.problems import UsageError, some

_STARTER = Path(__file__).with_name("starter")


def init(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Made if it does not exist.")] = None,
    project: Annotated[Path | None, typer.Option("--project", metavar="DIR", help="The same as DIR.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Start a working project, with sample data."""
    if folder and project and folder.resolve() != project.resolve():
        raise UsageError("Name the folder once: as DIR, or with --project.")
    folder = folder or project or Path()
    files = write_starter(folder)
    if as_json:
        console.print_json({"project": str(folder.resolve()), "files": files})
        return
    steps = [
        f"cd {shlex.quote(str(folder))}",
        "flow run load_patients",
        'flow query "SELECT * FROM patient"',
        "flow dev",
    ]
    console.say(f"Made a project in {folder}. Try it:\n\n" + "\n".join(f"  {step}" for step in steps))


def write_starter(folder: Path) -> list[str]:
    files = {path.relative_to(_STARTER).as_posix(): path for path in sorted(_STARTER.rglob("*")) if path.is_file()}
    ignored = files.pop("gitignore")
    if folder.is_file():
        raise UsageError(f"{folder} is a file. Name a folder.")
    if taken := [name for name in files if (folder / name).exists()]:
        raise UsageError(f"{folder} already has {some(taken)}. Nothing was written.")
    if not (folder / ".gitignore").exists():
        files[".gitignore"] = ignored
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        heading = schema_comment(name) if name.endswith(".yaml") else ""
        (folder / name).write_bytes(heading.encode() + source.read_bytes())
    return [*files, *write_schemas(folder)]
