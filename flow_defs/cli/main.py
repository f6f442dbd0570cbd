"""The `flow` command. Each command imports what it needs when it runs, so that the others stay quick."""

import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from flow_defs.cli import (
    console,
    errors,
    files,
    init,
    new,
    pipelines,
    preview,
    query,
    recover,
    run,
    schema,
    servers,
    share,
    status,
    suggest,
)
from flow_defs.problems import DefinitionError, FlowError, UsageError, plural, unexpected

app = typer.Typer(
    help="YAML ingestion pipelines for Dagster that never lose, double or silently change a record.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_COMMANDS: dict[str, Callable[..., None]] = {
    "init": init.init,
    "new": new.new,
    "validate": pipelines.validate,
    "list": pipelines.list_pipelines,
    "show": pipelines.show,
    "preview": preview.preview,
    "run": run.run,
    "status": status.status,
    "sync": files.sync,
    "files": files.files,
    "errors": errors.errors,
    "replay": run.replay,
    "recover": recover.recover,
    "maintain": recover.maintain,
    "query": query.query,
    "share": share.share,
    "suggest": suggest.suggest,
    "schema": schema.schema,
    "dev": servers.dev,
    "api": servers.api,
    "serve": servers.serve,
}
for name, command in _COMMANDS.items():
    # `flow new` has its own words for a glob that the shell has expanded.
    app.command(name, context_settings={"allow_extra_args": name == "new"})(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        console.say(f"Flow Defs {version('flow-defs')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except FlowError as error:
        sys.exit(report(error))
    except Exception as error:
        from flow_defs.transaction.retries import as_outage

        if outage := as_outage(error):
            sys.exit(report(outage))
        # A fault in Flow Defs or a plugin. Its author needs the traceback, but that may quote a secret.
        failure = unexpected(error)
        console.remark(console.secrets.redact(failure.detail))
        sys.exit(report(failure))


def report(error: FlowError) -> int:
    """Gives the exit status."""
    message = console.secrets.redact(str(error))
    problems = error.problems if isinstance(error, DefinitionError) else ()
    console.remark(message + (f"\n{plural(len(problems), 'problem')}." if len(problems) > 1 else ""))
    if "--json" in sys.argv:
        failure = run.refusal(message) if sys.argv[1] in ("run", "replay") else {"status": "failed", "error": message}
        console.print_json(failure | {"problems": [vars(problem) for problem in problems]})
    return 2 if isinstance(error, UsageError) else 1
