"""The connections that `flow run` keeps to Dagster's history."""

import sqlite3
from contextlib import closing

import dagster as dg
import pytest

from flow_defs.orchestration.quick_history import quick_history


def test_a_half_read_result_does_not_hide_or_block_later_writes(tmp_path):
    with quick_history(), dg.DagsterInstance.local_temp(str(tmp_path)) as instance:
        storage = instance.run_storage
        storage.set_cursor_values({"a": "1", "b": "1", "c": "1"})
        with storage.connect() as connection:
            half_read = connection.exec_driver_sql("SELECT * FROM kvs")
            half_read.fetchone()
        with closing(sqlite3.connect(tmp_path / "history/runs.db")) as other, other:
            other.execute("UPDATE kvs SET value = '2'")
        for _ in range(5):
            assert storage.get_cursor_values({"a"}) == {"a": "2"}
            storage.set_cursor_values({"b": "3"})


@pytest.mark.parametrize("is_consolidated", [False, True])
def test_the_history_is_closed_and_whole_afterwards(tmp_path, is_consolidated):
    @dg.asset
    def table():
        pass

    storage = {
        "module": "dagster._core.storage.event_log",
        "class": "ConsolidatedSqliteEventLogStorage",
        "config": {"base_dir": str(tmp_path / "events")},
    }
    overrides = {"event_log_storage": storage} if is_consolidated else {}
    with quick_history(), dg.DagsterInstance.local_temp(str(tmp_path), overrides) as instance:
        result = dg.materialize([table], instance=instance)
        events = len(instance.all_logs(result.run_id))
    assert not list(tmp_path.rglob("*-wal"))
    with dg.DagsterInstance.local_temp(str(tmp_path), overrides) as instance:
        assert instance.get_run_by_id(result.run_id).is_success
        assert len(instance.all_logs(result.run_id)) == events
