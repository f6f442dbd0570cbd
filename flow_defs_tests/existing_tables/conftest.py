import uuid

import psycopg
import pytest

from flow_defs.targets.postgres.commits import Commits

ALL_ACTIONS = "SELECT, INSERT, UPDATE, DELETE"
DEFINITIONS = """
    SELECT concat_ws(' ', relname, relkind, relacl, obj_description(c.oid)) FROM pg_class c WHERE relnamespace = 2200
    UNION ALL SELECT concat_ws(' ', table_name, column_name, udt_name, character_maximum_length, numeric_scale,
        column_default, is_nullable) FROM information_schema.columns WHERE table_schema = 'public'
    UNION ALL SELECT concat_ws(' ', conname, pg_get_constraintdef(oid), obj_description(oid)) FROM pg_constraint
        WHERE connamespace = 2200
    ORDER BY 1"""


class Dba:
    """The owner of a database. The project's role has only what the owner grants."""

    def __init__(self, box, connection, url):
        self.box = box
        self._connection = connection
        self.role = f"loader_{uuid.uuid4().hex[:8]}"
        self(f"CREATE ROLE {self.role} LOGIN PASSWORD 'loader-pass'; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        box.on_postgres(f"postgresql://{self.role}:loader-pass@{url.partition('@')[2]}")
        box.target_defaults["managed"] = False

    def __call__(self, statements):
        cursor = self._connection.execute(statements)
        return cursor.fetchall() if cursor.description else None

    def make(self, statements, granted="t"):
        self(statements)
        self(Commits.creation("_flow_commits"))
        self(f"GRANT {ALL_ACTIONS} ON _flow_commits, {granted} TO {self.role}")
        self(f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {self.role}")

    def definitions(self):
        return self(DEFINITIONS)

    def feed(self, columns, key=None, output=None, schema=None, target=None, mode="forgiving", **more):
        """The target t, and the pipeline p that fills it."""
        self.box.target("t", columns, key, **(target or {}))
        runtime = {"errors": {"mode": mode}}
        if (output or {}).get("mode") == "snapshot":
            runtime["errors"]["max_deleted_percent"] = 100
        self.box.pipeline("p", schema or columns, {"target": "t", **(output or {})}, runtime=runtime, **more)

    def deliver(self, text, suffix="csv"):
        self.box.put(f"p/{len(self.box.listing('inbox')):02}.{suffix}", text)

    def load(self, text, suffix="csv"):
        self.deliver(text, suffix)
        return self.box.load("p")

    def refused(self):
        return sorted((error["line"], error["field"], error["code"]) for error in self.box.errors("p"))


@pytest.fixture
def dba(box, database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        yield Dba(box, connection, database_url)
