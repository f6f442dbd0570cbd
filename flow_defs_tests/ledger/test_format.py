"""What a release wrote must open in every later one."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from flow_defs.ledger import tables
from flow_defs.ledger.database import _migrate
from flow_defs.ledger.ledger import Ledger
from flow_defs.problems import FlowError
from flow_defs_tests.ledger.make_sample import define

# Each holds a project's ledger, tables, journal, error store and a decided load that was killed before its commit.
RELEASED = sorted(Path(__file__).parent.glob("format-*.tar.gz"))


@pytest.fixture(params=RELEASED, ids=lambda path: path.name)
def released(box, request):
    with tarfile.open(request.param) as archive:
        archive.extractall(box.root, filter="data")
    define(box)
    return box


def test_the_current_format_has_a_sample():
    assert RELEASED[-1].name == f"format-{tables.FORMAT}.tar.gz"


@pytest.mark.parametrize("loses_ledger", [False, True])
def test_a_released_project_opens_whole(released, loses_ledger):
    assert released.run("p").status == "skipped"
    if loses_ledger:
        shutil.rmtree(released.root / ".flow")
        released.ask("recover", "p")
    assert released.rows("item") == released.rows("log") == [(1, "Ana"), (2, "Olu")]
    assert [(error["file"], error["record"]["id"]) for error in released.errors("p")] == [("p/a.csv", "x")]
    assert released.run("p").status == "skipped"


def test_the_migrations_lead_to_the_current_tables(released):
    engine = create_engine(f"sqlite:///{released.root}/.flow/ledger.sqlite")
    with engine.begin() as connection:
        _migrate(connection)
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    engine.dispose()


def test_a_catch_up_that_was_under_way_in_format_1_is_still_owed(tmp_path):
    with tarfile.open(RELEASED[0]) as archive:
        archive.extractall(tmp_path, filter="data")
    start, middle, end = ({"offsets": {"t": {"0": offset}}} for offset in (0, 3, 5))
    stretches = [{"until": middle, "skip": []}, {"until": end, "skip": ["log"]}]
    with closing(sqlite3.connect(file := tmp_path / ".flow/ledger.sqlite")) as connection, connection:
        connection.execute(
            "UPDATE flow_pipelines SET position = ?, catch_up = ?", [*map(json.dumps, (start, stretches))]
        )
    ledger = Ledger(file, 15)
    owed = [(row.position_before, row.position, row.only_in) for row in ledger.loads.owed("p")]
    assert (owed, ledger.loads.position("p")) == ([(start, middle, []), (middle, end, ["log"])], end)
    ledger.database.close()


def test_a_newer_or_damaged_ledger_is_refused(tmp_path):
    file = tmp_path / "ledger.sqlite"
    Ledger(file, 15).database.close()
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("UPDATE flow_ledger_format SET version_num = '999'")
    with pytest.raises(FlowError, match="newer Flow Defs"):
        Ledger(file, 15)
    file.write_text("not a database" * 100)
    with pytest.raises(FlowError, match="flow recover"):
        Ledger(file, 15)
