"""What loads clean up by themselves, and what they must leave."""

import os
import shutil
import time
from pathlib import Path
from urllib.parse import unquote

import pytest
from deltalake import DeltaTable
from sqlalchemy import Engine, event

from flow_defs.testing.kills import UPKEEP_BOUNDARIES, kill_at
from flow_defs_tests.sandbox import Sandbox
from flow_defs_tests.topics import Topics
from flow_defs_tests.upkeep.eager import NO_PERIODS, eager_upkeep

ROW = {"key": "int", "n": "int"}
FORGIVING = {"errors": {"mode": "forgiving"}}


@pytest.fixture
def eager():
    with eager_upkeep():
        yield


def define(box, **source):
    box.target("log", ROW).target("latest", ROW, ["key"]).target("chained", ROW)
    box.pipeline("p", ROW, ["log", "latest"], source={"read": "incremental"} | source, runtime=FORGIVING)
    return box


def with_chain(box):
    box.pipeline("chain", None, "chained", source={"table": "log"})
    return box


def put(box, number, lines=""):
    box.put(f"p/{number:04}.csv", f"key,n\n{number % 3},{number}\n{lines}", modified=1000 + number)


def deliver(box, numbers):
    for number in numbers:
        put(box, number)
        assert box.load("p").warnings == []


def assert_has(box, count):
    assert box.column("log", "n") == list(range(count))
    assert box.column("latest", "n") == list(range(count))[-3:]


def recover(box, *arguments):
    box.ask("recover", "p", *arguments)
    box.load_all("p")


def test_with_no_setting_files_stay_few_and_a_lost_ledger_is_recovered(box):
    deliver(define(box), range(110))
    assert len(box.delta("log").file_uris()) <= 16
    assert len(box.listing("warehouse/_flow/p/loads")) < 15
    assert sum(name.endswith(".parquet") for name in box.listing("warehouse/log/_delta_log")) == 10
    assert DeltaTable(box.root / "warehouse/log", version=15).to_pyarrow_table().num_rows == 15
    # Nothing is a week old.
    assert DeltaTable(box.root / "warehouse/latest", version=1).to_pyarrow_dataset().to_table().num_rows == 1
    box.lose_ledger()
    recover(box)
    deliver(box, [110])
    assert_has(box, 111)


def test_outside_the_periods_nothing_grows(any_ledger, kafka, eager):
    box = any_ledger.configure(upkeep=NO_PERIODS)
    bus = Topics(box, kafka)
    with_chain(define(box, system="bus", topics=[bus.new()]))
    sizes = []
    for number in range(21):
        bus.send(bus.last, [{"key": number % 3, "n": number}])
        box.load("p")
        box.load("chain")
        with box.services() as services:
            loads = [load for name in ("p", "chain") for load in services.ledger.loads.committed(name)]
        sizes.append(len(box.listing("warehouse")) + len(loads))
    assert max(sizes[14:]) <= max(sizes[:7]) + 10
    box.drop("log")
    box.drop("latest")
    recover(box)
    assert_has(box, 21)


def test_a_chain_that_is_behind_keeps_what_it_needs(box, eager):
    with_chain(define(box.configure(upkeep=NO_PERIODS)))
    deliver(box, range(2))
    box.load("chain")
    deliver(box, range(2, 14))
    box.load("chain")
    assert box.column("chained", "n") == list(range(14))
    deliver(box, [14])
    assert "00000000000000000002.json" not in box.listing("warehouse/log/_delta_log")


def test_a_chain_whose_ledger_is_lost_keeps_what_it_needs(box, eager):
    with_chain(define(box.configure(upkeep=NO_PERIODS)))
    deliver(box, range(2))
    box.load("chain")
    box.lose_ledger()
    recover(box)
    deliver(box, range(2, 10))
    box.ask("recover", "chain")
    box.load_all("chain")
    assert box.column("chained", "n") == list(range(10))


def test_a_table_s_own_periods_hold(box, eager):
    deliver(define(box.configure(upkeep=NO_PERIODS)), [0])
    periods = dict.fromkeys(["delta.deletedFileRetentionDuration", "delta.logRetentionDuration"], "interval 2 weeks")
    box.delta("latest").alter.set_table_properties(periods)
    deliver(box, range(1, 10))
    assert DeltaTable(box.root / "warehouse/latest", version=1).to_pyarrow_dataset().to_table()["n"].to_pylist() == [0]


def test_log_entries_go_after_30_days(box, eager):
    deliver(define(box), range(8))
    log = box.root / "warehouse/log/_delta_log"
    old = sorted(log.iterdir())
    for days, is_kept in ((29, True), (31, False)):
        for file in filter(os.path.exists, old):
            os.utime(file, (time.time() - days * 86_400,) * 2)
        box.ask("maintain")
        assert (log / "00000000000000000001.json").exists() == is_kept
    deliver(box, [8])
    assert_has(box, 9)


def test_a_late_file_and_a_reset_take_their_places_among_merged_entries(box, eager):
    deliver(define(box), [*range(4), *range(5, 12)])
    deliver(box, [4])
    box.put("p/0010.csv", "key,n\n1,-10\n", modified=1010)
    box.load("p", "reprocess.reset=true", "files.select=p/0010.csv", "files.on_change=append")
    assert box.rows("latest") == [(0, 9), (1, -10), (2, 11)]


@pytest.mark.parametrize("lost", ["warehouse", "ledger", "both"])
def test_a_backup_from_before_the_journal_started_again(box, tmp_path, eager, lost):
    deliver(define(box), range(5))
    backup = shutil.copytree(box.root, tmp_path / "backup")
    deliver(box, range(5, 14))
    for folder in {"warehouse": ["warehouse"], "ledger": [".flow"], "both": ["warehouse", ".flow"]}[lost]:
        shutil.rmtree(box.root / folder)
        shutil.copytree(backup / folder, box.root / folder)
    recover(box)
    assert_has(box, 14)
    box.lose_ledger()
    recover(box)
    deliver(box, [14])
    assert_has(box, 15)


def test_a_damaged_copy_of_the_ledger_is_named(box, eager):
    deliver(define(box), range(3))
    [copy] = (box.root / "warehouse/_flow").rglob("*-ledger.jsonl.gz")
    copy.write_bytes(copy.read_bytes()[:-20])
    box.lose_ledger()
    outcome = box.cli("recover", "p")
    assert outcome.status == 1 and copy.name in outcome.err
    assert box.run("p").status == "failed"
    assert_has(box, 3)


@pytest.fixture(scope="module")
def due_for_everything(tmp_path_factory):
    box = define(Sandbox(tmp_path_factory.mktemp("due")))
    deliver(box, range(15))
    put(box, 15, "9,bad\n")
    return box.configure(upkeep=NO_PERIODS)


@pytest.mark.parametrize("boundary", UPKEEP_BOUNDARIES)
@pytest.mark.parametrize("loses_ledger", [False, True])
def test_a_kill_during_upkeep(box, due_for_everything, boundary, loses_ledger):
    shutil.copytree(due_for_everything.root, box.root, dirs_exist_ok=True)
    box.configure(**due_for_everything.settings)
    kill_at(box, "p", boundary)
    assert_has(box, 16)
    if loses_ledger:
        box.lose_ledger()
        recover(box)
    deliver(box, [16])
    box.load("p", "reprocess.reset=true", "files.select=p/0013.csv", "files.on_change=append")
    assert box.column("log", "n") == sorted([*range(17), 13])
    assert box.column("latest", "n") == [14, 15, 16]
    assert [error["record"]["n"] for error in box.errors("p")] == ["bad"]


@pytest.mark.parametrize("days", [None, 0])
def test_closed_error_records_go_only_if_a_period_is_set(box, days):
    define(box.configure(upkeep=NO_PERIODS | {"closed_errors_days": days}))
    put(box, 0, "1,replayed\ndismissed,2\n3,open\n")
    box.load("p")
    assert box.cli("errors", "p", "--dismiss", "--field", "key").status == 0
    box.replay_with("p", lambda record: record | {"n": 1} if record["n"] == "replayed" else record)
    box.ask("maintain")
    with box.services() as services, services.sql() as sql:
        files = [entry.path for entry in services.error_store.list("p") if ".parquet" in entry.path]
        # A correction is kept for as long as its file may be read again.
        files = [file for file in files if "corrected" not in file]
        stored = "".join(str(sql.rows(f"FROM {sql.parquet(services.error_store, [file])}")) for file in files)
    assert ('"dismissed"' in stored, '"replayed"' in stored) == (days is None,) * 2
    box.lose_ledger()
    recover(box)
    box.drop("log")
    recover(box)
    assert [error["record"]["n"] for error in box.errors("p")] == ["open"]
    assert box.column("log", "n") == [0, 1]


def test_a_restore_stays_visible_to_a_writer_that_awaits_recovery(box, eager):
    box.target("log", ROW)
    for name in "pq":
        box.pipeline(name, ROW, "log", source={"read": "incremental"})
    box.put("q/a.csv", "key,n\n0,100\n")
    box.load("q")
    deliver(box, [0])
    version = box.delta("log").version()
    box.put("q/b.csv", "key,n\n0,101\n")
    box.load("q")
    box.delta("log").restore(version)
    box.lose_ledger()
    recover(box.configure(upkeep=NO_PERIODS))
    deliver(box, range(1, 6))
    box.ask("recover", "q")
    box.load_all("q")
    assert box.column("log", "n") == [*range(6), 100, 101]


def test_a_replayed_record_stays_while_a_restore_can_undo_its_replay(box):
    box.configure(upkeep={"closed_errors_days": 0}).target("log", ROW)
    box.pipeline("p", ROW, "log", source={"read": "incremental"}, runtime=FORGIVING)
    put(box, 0, "7,bad\n")
    box.load("p")
    version = box.delta("log").version()
    box.replay_with("p", lambda record: record | {"n": 77})
    box.ask("maintain")
    box.delta("log").restore(version)
    recover(box)
    assert box.column("log", "n") == [0, 77]


@pytest.mark.parametrize("days", [90, 0])
def test_a_chain_that_was_removed_holds_the_log_only_for_a_time(box, eager, monkeypatch, days):
    monkeypatch.setattr("flow_defs.sources.tables.retention._DAYS_AFTER_LEAVING", days)
    chain = define(box.configure(upkeep=NO_PERIODS)).pipeline("chain", None, "chained", source={"table": "log"})
    deliver(box, range(2))
    box.load("chain")
    chain.unlink()
    deliver(box, range(2, 10))
    assert ("00000000000000000003.json" in box.listing("warehouse/log/_delta_log")) == bool(days)


def ledger_steps_of_a_load(box, number):
    """In hundreds of SQLite's own instructions, which no clock disturbs."""
    steps = []

    def count(connection, cursor, *rest):
        cursor.connection.set_progress_handler(lambda: steps.append(1), 100)

    event.listen(Engine, "before_cursor_execute", count)
    try:
        deliver(box, [number])
    finally:
        event.remove(Engine, "before_cursor_execute", count)
    return len(steps)


@pytest.mark.parametrize("action", ["archive", "delete"])
def test_a_load_asks_no_more_of_the_ledger_after_many_files_of_its_size(box, action):
    box.target("log", ROW).pipeline(
        "p", ROW, "log", source={"read": "incremental"}, runtime={"after": {"action": action}}
    )
    deliver(box, [1000, 1001])
    young = ledger_steps_of_a_load(box, 1002)
    for number in range(2000, 2500):
        put(box, number)
    box.load_all("p")
    assert ledger_steps_of_a_load(box, 3000) <= young + 10


def test_a_move_is_found_among_many_files_of_its_size(box):
    define(box)
    for number in range(100, 150):
        put(box, number)
    box.load_all("p")
    (box.root / "inbox/p/0120.csv").rename(box.root / "inbox/p/done_0120.csv")
    put(box, 150)
    box.load_all("p")
    assert box.column("log", "n") == list(range(100, 151))


def test_a_load_opens_only_the_end_of_the_log(box, eager, monkeypatch):
    deliver(with_chain(define(box)), range(7))
    box.load("chain")
    opened = []

    def noting(uri, **options):
        opened.append(len(list(Path(unquote(uri).removeprefix("file://"), "_delta_log").iterdir())))
        return DeltaTable(uri, **options)

    monkeypatch.setattr("flow_defs.targets.delta.log.DeltaTable", noting)
    for number in range(7, 11):
        deliver(box, [number])
        box.load("chain")
    assert 0 < max(opened) <= 6
    assert_has(box, 11)
    assert box.column("chained", "n") == list(range(11))


def test_a_gap_in_the_log_is_not_taken_for_its_end(box):
    deliver(define(box), range(13))
    (box.root / f"warehouse/log/_delta_log/{12:020}.json").unlink()
    put(box, 13)
    assert "Could not use the Delta table log" in box.run("p", "errors.write_retries=0").error


def test_a_backup_that_is_copied_over_a_table_does_not_hide_its_later_versions(box, tmp_path, eager):
    deliver(define(box), range(4))
    shutil.copytree(box.root / "warehouse/log", tmp_path / "backup")
    deliver(box, range(4, 20))
    box.configure(upkeep=NO_PERIODS).ask("maintain")
    shutil.copytree(tmp_path / "backup", box.root / "warehouse/log", dirs_exist_ok=True)
    deliver(box, [20])
    assert_has(box, 21)


def test_a_project_whose_folder_looks_percent_encoded(tmp_path, eager):
    box = define(Sandbox(tmp_path / "a%20b", warehouse=str(tmp_path / "warehouse")))
    deliver(box, range(5))
    assert_has(box, 5)
