"""The check `counts_balance` compares the rows that the ledger accounts for with those in the table."""

import os
import signal

import psutil
import psycopg
import pytest

from flow_defs.testing.kills import kill_at, start
from flow_defs_tests.servers.processes import wait_until

ID = {"id": "int"}


def balances(box, deployed, content=None):
    if content:
        box.put(f"p/{len(box.listing('inbox'))}.csv", f"id\n{content}\n")
    [check] = [c for c in deployed.launch().get_asset_check_evaluations() if c.check_name == "counts_balance"]
    [row] = check.metadata["tables"].records
    return check.passed, row.data["rows by the ledger"], row.data["rows in the table"]


def delete_row(box, number):
    if box.target_defaults:
        with psycopg.connect(box.settings["systems"]["dw"]["url"]) as connection:
            connection.execute("DELETE FROM t WHERE id = %s", [number])
    else:
        box.delta("t").delete(f"id = {number}")


@pytest.mark.parametrize("anywhere", ["delta", "postgres"], indirect=True)
@pytest.mark.parametrize("key", [None, ["id"]])
def test_a_row_that_someone_deleted_shows_until_it_is_accepted(anywhere, deployed, key):
    anywhere.target("t", ID, key).pipeline("p", ID, "t")
    assert balances(anywhere, deployed, "1\n2\n3") == (True, 3, 3)
    delete_row(anywhere, 2)
    assert balances(anywhere, deployed) == (False, 3, 2)
    assert "t has 2 rows, where its loads have left 3" in anywhere.cli("run", "p").err
    assert balances(anywhere, deployed, "4") == (False, 4, 3)
    assert balances(anywhere, deployed, "5") == (False, 5, 4)
    assert "t has 4 rows, where its loads left 5" in anywhere.ask("recover", "p")["done"][0]
    assert balances(anywhere, deployed) == (True, 4, 4)
    assert balances(anywhere, deployed, "6") == (True, 5, 5)


def test_the_loads_of_other_pipelines_count_also_if_they_were_killed(box, deployed):
    box.target("t", ID, ["id"]).pipeline("p", ID, "t")
    box.pipeline("q", ID, "t")
    assert balances(box, deployed, "1\n2") == (True, 2, 2)
    box.put("q/a.csv", "id\n2\n3\n")
    kill_at(box, "q", "first target committed")
    assert balances(box, deployed, "3\n4") == (True, 4, 4)


def test_a_run_that_wakes_after_others_have_loaded_compares_nothing(box):
    box.configure(lease_seconds=1).target("t", ID).pipeline("p", ID, "t")
    box.pipeline("q", ID, "t")
    box.put("p/a.csv", "id\n1\n")
    box.put("q/a.csv", "id\n2\n")
    process, results = start(box, "p", "first target committed", signal.SIGSTOP)
    wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED, "the run to pause")
    box.load("q")
    os.kill(process.pid, signal.SIGCONT)
    result = results.recv()
    assert (result.status, result.table_rows, result.warnings) == ("succeeded", {}, [])
