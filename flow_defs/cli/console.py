"""What every command shares: its two options, its output and its exit status."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flow_defs.spec.project import Project, find_project, read_project
from flow_defs.spec.variables import Secrets

if TYPE_CHECKING:
    from rich.console import Console

ProjectOption = Annotated[
    Path | None,
    typer.Option("--project", metavar="DIR", help="The project. Default: FLOW_PROJECT, or the nearest flow.yaml."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value, and nothing else.")]
NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The pipeline's name.")]
RevealOption = Annotated[bool, typer.Option("--reveal", help="Show the values of sensitive fields.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="SECTION.FIELD=VALUE", help="A runtime parameter, for this run.")
]

# Of the project that the command has opened, for the message of any error that ends it.
secrets = Secrets()
_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if code not in (9, 10)}


def open_project(folder: Path | None) -> Project:
    return remember_secrets(read_project(find_project(folder)))


def remember_secrets(project: Project) -> Project:
    secrets.masks.update(project.secrets.masks)
    return project


def say(text: str = "") -> None:
    print(text.translate(_CONTROL_CHARACTERS))


def remark(text: str) -> None:
    """To standard error, so that it never mixes with JSON."""
    print(secrets.redact(text).translate(_CONTROL_CHARACTERS), file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=plain))


def print_json_items(items: Iterable[str]) -> None:
    """A list, from the JSON of each item, without holding it all."""
    separator = "["
    for item in items:
        sys.stdout.write(f"{separator}\n  {item}")
        separator = ","
    print("[]" if separator == "[" else "\n]")


def plain(value: Any) -> str:
    """A value as text. A decimal keeps every digit."""
    if isinstance(value, datetime | date | time):
        return value.isoformat()
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


def terminal(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000
    return console


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(columns):
        values = [row[index] for row in rows if row[index] is not None]
        is_number = bool(values) and all(type(value) in (int, float, Decimal) for value in values)
        table.add_column(
            Text(name.translate(_CONTROL_CHARACTERS)), justify="right" if is_number else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text("" if value is None else plain(value).translate(_CONTROL_CHARACTERS)) for value in row))
    with _captured() as console:
        console.print(table)


@contextmanager
def _captured() -> Iterator["Console"]:
    """Prints without the spaces that pad a table's last column."""
    console = terminal()
    with console.capture() as captured:
        yield console
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
