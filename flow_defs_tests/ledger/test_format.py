"""The ledger's format: its migrations, and what it refuses. test_released_samples.py has what the releases wrote."""

import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import create_engine, inspect

from flow_defs.ledger import tables
from flow_defs.ledger.ledger import Ledger
from flow_defs.problems import FlowError
from flow_defs_tests.ledger.samples import unpack_sample


def layout_of(engine):
    found = inspect(engine)
    return {
        table: (
            {(column["name"], str(column["type"]), column["nullable"]) for column in found.get_columns(table)},
            found.get_pk_constraint(table)["constrained_columns"],
            {(index["name"], *index["column_names"]) for index in found.get_indexes(table)},
        )
        for table in found.get_table_names()
        if table.startswith("flow_")
    }


@pytest.mark.parametrize("back_end", ["sqlite", "postgres"])
def test_the_migrations_lead_to_the_current_tables(box, request, back_end):
    url = request.getfixturevalue("database_url") if back_end == "postgres" else None
    unpack_sample(box, "reloading", url).ask("files", "p")
    engine = create_engine(url.replace("://", "+psycopg://") if url else f"sqlite:///{box.root}/.flow/ledger.sqlite")
    migrated = layout_of(engine)
    tables.metadata.drop_all(engine)
    box.ask("sync", "p")
    assert migrated == layout_of(engine) != {}
    engine.dispose()


def test_a_migration_that_is_cut_short_leaves_the_ledger_as_it_was(box, monkeypatch):
    unpack_sample(box, "waiting")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("alembic.op.batch_alter_table", lambda *arguments: 1 / 0)
        Ledger(box.root / ".flow/ledger.sqlite", 15)
    assert "failed" in box.statuses("p").values()


@pytest.mark.parametrize(("number", "message"), [("999", "newer Flow Defs"), ("1", "no release")])
def test_a_format_that_it_does_not_know_is_refused(tmp_path, number, message):
    file = tmp_path / "ledger.sqlite"
    Ledger(file, 15).close()
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("UPDATE flow_ledger_format SET version_num = ?", [number])
    with pytest.raises(FlowError, match=message):
        Ledger(file, 15)


def test_a_damaged_ledger_is_refused(tmp_path):
    (tmp_path / "ledger.sqlite").write_text("not a database" * 100)
    with pytest.raises(FlowError, match="flow recover"):
        Ledger(tmp_path / "ledger.sqlite", 15)
