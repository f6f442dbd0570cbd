"""A project in a temporary folder, and the ways in which tests use it."""

import io
import json
import os
import subprocess
import sys
import uuid
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psycopg
import pyarrow as pa
import yaml
from deltalake import DeltaTable, QueryBuilder
from psycopg.rows import dict_row

from flow_defs.cli.main import main
from flow_defs.load.protocol import Loader
from flow_defs.services import Services
from flow_defs.sources.run import Run
from flow_defs.spec.overrides import effective_runtime, parse_assignments
from flow_defs.spec.project import read_project
from flow_defs.spec.systems import S3Options
from flow_defs.storage.locations import open_store
from flow_defs.transform.binding import bind_project

FLOW = str(Path(sys.executable).with_name("flow"))


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Sandbox:
    def __init__(self, root, **settings):
        self.root = Path(root)
        (self.root / "inbox").mkdir(parents=True, exist_ok=True)
        (self.root / "pipelines").mkdir(exist_ok=True)
        self.settings = {"systems": {"inbox": {"type": "files", "url": "inbox"}}, "targets": {}}
        self.target_defaults = {}
        self.configure(**settings)

    def configure(self, **settings):
        self.settings |= settings
        (self.root / "flow.yaml").write_text(yaml.safe_dump(self.settings, sort_keys=False))
        return self

    def system(self, name, **definition):
        return self.configure(systems=self.settings["systems"] | {name: definition})

    def on_postgres(self, url):
        self.target_defaults = {"system": "dw"}
        return self.system("dw", type="postgres", url=url)

    def on_s3(self, bucket):
        places = {name: f"{bucket.url}/{uuid.uuid4().hex}/{name}" for name in ("warehouse", "error_store", "staging")}
        return self.configure(**places, s3={"endpoint_url": bucket.endpoint})

    def target(self, name, columns, key=None, **more):
        definition = {"kind": "entity" if key else "dataset", "columns": columns, **({"key": key} if key else {})}
        return self.configure(targets=self.settings["targets"] | {name: definition | self.target_defaults | more})

    def pipeline(self, name, schema, outputs, path=None, source=None, **more):
        """Reads inbox/<name>/* unless `source` says otherwise. `outputs` may be one output, or a target's name."""
        outputs = [outputs] if isinstance(outputs, str | dict) else outputs
        source = source or {}
        if not {"table", "topics", "http"} & set(source):
            source = {"system": "inbox", "path": path or f"{name}/*"} | source
        definition = {
            "name": name,
            "source": source | ({"schema": schema} if schema else {}),
            "outputs": [{"target": output} if isinstance(output, str) else output for output in outputs],
        }
        return self.write(f"pipelines/{name}.yaml", yaml.safe_dump(definition | more, sort_keys=False))

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def put(self, path, content, modified=None):
        file = self.write(f"inbox/{path}", content)
        if modified is not None:
            os.utime(file, (modified, modified))
        return file

    def listing(self, folder):
        return sorted(str(p.relative_to(self.root / folder)) for p in (self.root / folder).rglob("*") if p.is_file())

    def services(self):
        return Services(read_project(self.root))

    def new_run(self, services, name, *assignments, **options):
        project, _ = bind_project(services.project, name)
        pipeline = project.pipeline(name)
        runtime = effective_runtime(project, pipeline, parse_assignments(assignments))
        return Run(services, pipeline, runtime, options.pop("run_id", str(uuid.uuid4())), **options)

    def run(self, name, *assignments, **options):
        """The load protocol without Dagster, which is quicker."""
        with self.services() as services:
            result = Loader(self.new_run(services, name, *assignments, **options)).run_to_end()
            if (result.error or "").startswith("Unexpected"):
                raise AssertionError(services.error_store.read(f"{name}/failures/{result.run_id}.txt").decode())
        return result

    def load(self, name, *assignments, **options):
        result = self.run(name, *assignments, **options)
        assert result.status == "succeeded", result.error or result.status
        assert result.balances
        assert result.table_rows.keys() == result.outputs.keys()
        assert not any(rows.differs for rows in result.table_rows.values()), result.table_rows
        return result

    def cli(self, command, *arguments):
        """The flow command, in this process."""
        out, err, status = io.StringIO(), io.StringIO(), 0
        argv = ["flow", command, "--project", str(self.root), *map(str, arguments)]
        with mock.patch.object(sys, "argv", argv), redirect_stdout(out), redirect_stderr(err):
            try:
                main()
            except SystemExit as ending:
                status = ending.code or 0
        return Outcome(status, out.getvalue(), err.getvalue())

    def flow(self, *arguments, **environment):
        """The installed flow command."""
        command = [FLOW, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.root, env=os.environ | environment, capture_output=True, text=True)
        return Outcome(done.returncode, done.stdout, done.stderr)

    def ask(self, command, *arguments):
        outcome = self.cli(command, *arguments, "--json")
        assert outcome.status == 0, outcome.err
        return outcome.json

    def errors(self, name, *arguments):
        return self.ask("errors", name, *arguments)

    def statuses(self, name):
        return {file["path"].removeprefix(f"{name}/"): file["status"] for file in self.ask("files", name)}

    def delta(self, target):
        location = self.settings.get("warehouse", self.root / "warehouse")
        options = (
            {"endpoint": self.settings["s3"]["endpoint_url"], "allow_http": "true"} if "s3" in self.settings else None
        )
        uri = f"{location}/{target}"
        exists = (options or Path(uri).exists()) and DeltaTable.is_deltatable(uri, options)
        return DeltaTable(uri, storage_options=options) if exists else None

    def records(self, target):
        """A table's rows, as a reader other than Flow Defs sees them."""
        if system := self.settings["targets"][target].get("system"):
            with psycopg.connect(self.settings["systems"][system]["url"], row_factory=dict_row) as connection:
                exists = connection.execute("SELECT to_regclass(%s) AS t", [f'"{target}"']).fetchone()["t"]
                return connection.execute(f'SELECT * FROM "{target}"').fetchall() if exists else []
        table = self.delta(target)
        return (
            pa.table(QueryBuilder().register("t", table).execute("SELECT * FROM t").read_all()).to_pylist()
            if table
            else []
        )

    def drop(self, target):
        if system := self.settings["targets"][target].get("system"):
            with psycopg.connect(self.settings["systems"][system]["url"]) as connection:
                connection.execute(f'DROP TABLE "{target}"')
        else:
            options = S3Options(**self.settings.get("s3", {}))
            open_store(self.settings.get("warehouse", "warehouse"), self.root, options).delete_folder(target)

    def rows(self, target, *columns):
        columns = columns or self.settings["targets"][target]["columns"]
        return in_order(tuple(record[name] for name in columns) for record in self.records(target))

    def column(self, target, name):
        return [value for (value,) in self.rows(target, name)]


def in_order(rows):
    return sorted(rows, key=lambda row: [(value is None, value) for value in row])
