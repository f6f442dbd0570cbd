"""A DuckDB database that is used again shows nothing of its last user."""

import os

import duckdb
import polars as pl
import pytest

from flow_defs.storage import duckdb_instances, sql
from flow_defs.storage.sql import Sql, literal

SETTINGS = "SELECT name, value FROM duckdb_settings()"


@pytest.fixture(autouse=True)
def no_idle_instances(monkeypatch):
    monkeypatch.setattr(sql, "_BRIEF_SECONDS", 600)
    duckdb_instances._idle.clear()


def test_the_next_user_finds_no_objects_variables_or_settings(tmp_path):
    with Sql() as new:
        settings = new.rows(SETTINGS)
    with Sql(tmp_path, threads=1) as first:
        first.run("SET VARIABLE secret = 'salt'; CREATE TEMP MACRO twice(n) AS 2 * n")
        names = [first.table("SELECT 1"), first.view("SELECT 1"), first.register(pl.DataFrame({"n": [1]}))]
    with Sql() as second:
        assert second._instance is first._instance
        assert second.rows(SETTINGS) == settings
        assert second.value("SELECT getvariable('secret')") is None
        for query in ("SELECT twice(1)", *(f"FROM {name}" for name in names)):
            with pytest.raises(duckdb.CatalogException):
                second.rows(query)


def test_a_file_is_read_anew_though_its_name_size_and_time_are_the_same(tmp_path):
    file = tmp_path / "rows.parquet"
    for number in (1, 2):
        pl.DataFrame({"n": [number]}).write_parquet(file)
        os.utime(file, (1000, 1000))
        with Sql() as reader:
            assert reader.value(f"SELECT max(n) FROM read_parquet({literal(str(file))})") == number


def test_two_users_at_once_have_a_database_each():
    with Sql():
        pass
    with Sql() as first, Sql() as second:
        assert first._instance is not second._instance


def test_a_database_that_has_spilled_is_closed_and_its_folder_removed(tmp_path):
    with Sql(tmp_path, threads=1) as first:
        first.run("SET memory_limit = '20MB'")
        first.table("SELECT md5(range::TEXT) FROM range(800_000)")
        assert list(tmp_path.iterdir())
    assert not list(tmp_path.iterdir())
    with Sql(tmp_path) as second:
        assert second._instance is not first._instance


def test_a_database_is_not_used_again_after_a_users_query_or_an_error():
    with Sql(for_user_query=True) as first:
        first.run("CREATE VIEW kept AS SELECT 1")
    with pytest.raises(duckdb.CatalogException), Sql() as second:
        second.rows("FROM kept")
    with Sql() as third:
        assert third._instance is not second._instance


def test_a_step_that_cannot_spill_gets_more_memory(tmp_path):
    with Sql(tmp_path, threads=1) as sql:
        # One list is one value.
        assert sql.value("SELECT len(list(repeat('x', 100_000) || range)) FROM range(6500)") == 6500
        assert sql.value("SELECT parse_formatted_bytes(current_setting('memory_limit'))") > 10**9
