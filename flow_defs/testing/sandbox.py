"""A project in a temporary folder, and the ways in which tests use it."""

import io
import json
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from unittest import mock

import yaml

from flow_defs.cli.main import main
from flow_defs.load.protocol import Loader
from flow_defs.records.result import Result
from flow_defs.services import Services
from flow_defs.sources.run import Run
from flow_defs.spec.overrides import effective_runtime, parse_assignments
from flow_defs.spec.project import read_project
from flow_defs.transform.binding import bind_project

Row = tuple[Any, ...]
Definition = dict[str, Any]


@dataclass
class CommandOutcome:
    status: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        return json.loads(self.out)


class Sandbox:
    """It starts with one system, `inbox`, which is a folder."""

    def __init__(self, root: Path | str, **settings: Any) -> None:
        self.root = Path(root)
        (self.root / "inbox").mkdir(parents=True, exist_ok=True)
        (self.root / "pipelines").mkdir(exist_ok=True)
        self.settings: Definition = {"systems": {"inbox": {"type": "files", "url": "inbox"}}, "targets": {}}
        # Keys that every target gets, such as its system.
        self.target_defaults: Definition = {}
        self.configure(**settings)

    def configure(self, **settings: Any) -> Self:
        """Sets top-level keys of flow.yaml."""
        self.settings |= settings
        (self.root / "flow.yaml").write_text(yaml.safe_dump(self.settings, sort_keys=False))
        return self

    def system(self, name: str, **definition: Any) -> Self:
        return self.configure(systems=self.settings["systems"] | {name: definition})

    def target(self, name: str, columns: Mapping[str, str], key: list[str] | None = None, **more: Any) -> Self:
        definition = {"kind": "entity" if key else "dataset", "columns": columns, **({"key": key} if key else {})}
        return self.configure(targets=self.settings["targets"] | {name: definition | self.target_defaults | more})

    def pipeline(
        self,
        name: str,
        schema: Mapping[str, Any] | None,
        outputs: str | Definition | Sequence[str | Definition],
        path: str | None = None,
        source: Definition | None = None,
        **more: Any,
    ) -> Path:
        """Reads inbox/<name>/* unless `source` says otherwise. `outputs` may be one output, or a target's name."""
        outputs = [outputs] if isinstance(outputs, str | dict) else outputs
        source = source or {}
        if not {"table", "topics", "http", "type"} & set(source):
            source = {"system": "inbox", "path": path or f"{name}/*"} | source
        definition = {
            "name": name,
            "source": source | ({"schema": schema} if schema else {}),
            "outputs": [{"target": output} if isinstance(output, str) else output for output in outputs],
        }
        return self.write(f"pipelines/{name}.yaml", yaml.safe_dump(definition | more, sort_keys=False))

    def write(self, path: str, content: str | bytes) -> Path:
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def put(self, path: str, content: str | bytes, modified: float | None = None) -> Path:
        """Delivers a file to the inbox."""
        file = self.write(f"inbox/{path}", content)
        if modified is not None:
            os.utime(file, (modified, modified))
        return file

    def listing(self, folder: str) -> list[str]:
        return sorted(str(p.relative_to(self.root / folder)) for p in (self.root / folder).rglob("*") if p.is_file())

    def services(self) -> Services:
        return Services(read_project(self.root))

    def new_run(self, services: Services, name: str, *assignments: str, **options: Any) -> Run:
        project, _ = bind_project(services.project, name)
        pipeline = project.pipeline(name)
        runtime = effective_runtime(project, pipeline, parse_assignments(assignments))
        return Run(services, pipeline, runtime, options.pop("run_id", str(uuid.uuid4())), **options)

    def run(self, name: str, *assignments: str, **options: Any) -> Result:
        """The load protocol without Dagster, which is quicker. `assignments` are as for `--set`."""
        with self.services() as services:
            result = Loader(self.new_run(services, name, *assignments, **options)).run_to_end()
            if (result.error or "").startswith("Unexpected"):
                raise AssertionError(services.error_store.read(f"{name}/failures/{result.run_id}.txt").decode())
        return result

    def run_with_pause(self, name: str, meanwhile: Callable[[], object]) -> Result:
        """Calls `meanwhile` after the load is planned, and before anything is read."""
        with self.services() as services:
            loader = Loader(self.new_run(services, name))
            plan = loader.begin()
            meanwhile()
            return loader.run_from(plan)

    def load(self, name: str, *assignments: str, **options: Any) -> Result:
        """A run that must succeed, and leave as many rows as the ledger expects."""
        result = self.run(name, *assignments, **options)
        assert result.status == "succeeded", result.error or result.status
        assert result.balances
        assert not any(rows.differs for rows in result.table_rows.values()), result.table_rows
        return result

    def load_all(self, name: str, *assignments: str) -> None:
        """Runs until there is nothing left to do."""
        for _ in range(100):
            if (result := self.run(name, *assignments)).status != "succeeded":
                break
        assert result.status == "skipped", result.error or "It never runs out of input."

    def cli(self, command: str, *arguments: object) -> CommandOutcome:
        """The flow command, in this process."""
        out, err, status = io.StringIO(), io.StringIO(), 0
        argv = ["flow", command, "--project", str(self.root), *map(str, arguments)]
        with mock.patch.object(sys, "argv", argv), redirect_stdout(out), redirect_stderr(err):
            try:
                main()
            except SystemExit as ending:
                status = int(ending.code or 0)
        return CommandOutcome(status, out.getvalue(), err.getvalue())

    def ask(self, command: str, *arguments: object) -> Any:
        """The JSON of a command that must succeed."""
        outcome = self.cli(command, *arguments, "--json")
        assert outcome.status == 0, outcome.err
        return outcome.json

    def errors(self, name: str, *arguments: object) -> list[dict[str, Any]]:
        errors: list[dict[str, Any]] = self.ask("errors", name, *arguments)
        return errors

    def replay_with(self, name: str, correct: Callable[[Any], Any]) -> Any:
        """Exports the open error records, puts each record through `correct`, and replays them."""
        export = self.root / "corrections.json"
        assert self.cli("errors", name, "--export", export).status == 0
        corrected = [error | {"record": correct(error["record"])} for error in json.loads(export.read_text())]
        export.write_text(json.dumps(corrected))
        return self.ask("replay", name, "--from", export)

    def statuses(self, name: str) -> dict[str, str]:
        return {file["path"].removeprefix(f"{name}/"): file["status"] for file in self.ask("files", name)}

    def records(self, target: str) -> list[dict[str, Any]]:
        with self.services() as services, services.sql() as sql:
            snapshot = services.warehouse.table(target).snapshot(sql)
            return sql.frame(services.warehouse.query(sql, target, snapshot)).to_dicts()

    def rows(self, target: str, *columns: str) -> list[Row]:
        """Sorted."""
        columns = columns or self.settings["targets"][target]["columns"]
        return in_order(tuple(record[name] for name in columns) for record in self.records(target))

    def column(self, target: str, name: str) -> list[Any]:
        return [value for (value,) in self.rows(target, name)]

    def drop(self, target: str) -> None:
        """A Delta table."""
        with self.services() as services:
            services.own_store(services.settings.warehouse).delete_folder(target)

    def lose_ledger(self) -> None:
        (self.root / ".flow/ledger.sqlite").unlink()


def in_order(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: [(value is None, value) for value in row])
