"""The shipped Sandbox, with the test servers, and with readers other than Flow Defs for its tables."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

import psycopg
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from psycopg.rows import dict_row

from flow_defs.testing import sandbox
from flow_defs.testing.sandbox import CommandOutcome

FLOW = str(Path(sys.executable).with_name("flow"))


class Sandbox(sandbox.Sandbox):
    def on_postgres(self, url):
        self.target_defaults = {"system": "dw"}
        return self.system("dw", type="postgres", url=url)

    def on_s3(self, bucket):
        places = {name: f"{bucket.url}/{uuid.uuid4().hex}/{name}" for name in ("warehouse", "error_store", "staging")}
        return self.configure(**places, s3={"endpoint_url": bucket.endpoint})

    def flow(self, *arguments, **environment):
        """The installed flow command."""
        command = [FLOW, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.root, env=os.environ | environment, capture_output=True, text=True)
        return CommandOutcome(done.returncode, done.stdout, done.stderr)

    def delta(self, target):
        location = self.settings.get("warehouse", self.root / "warehouse")
        options = (
            {"endpoint": self.settings["s3"]["endpoint_url"], "allow_http": "true"} if "s3" in self.settings else None
        )
        if azure := self.settings.get("azure"):
            options = {"account_name": azure["account_name"], "account_key": azure["account_key"]}
            options |= {"azure_storage_endpoint": azure["endpoint_url"], "allow_http": "true"}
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
            super().drop(target)
