"""Kills `flow run` at random moments while files arrive and two runs race, then counts what was lost or doubled."""

import argparse
import json
import multiprocessing
import os
import random
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from benchmarks.harness import BIN, WORK, fresh

_SETTINGS = """
systems: {inbox: {type: files, url: inbox}}
targets:
  log: {kind: dataset, columns: {id: int, slot: int}}
  latest: {kind: entity, key: [slot], columns: {id: int, slot: int}}
"""
_PIPELINE = """
name: soak
source: {system: inbox, path: "*.csv", schema: {id: int, slot: int}}
outputs: [{target: log}, {target: latest}]
runtime: {errors: {mode: forgiving}, after: {action: archive}, chunking: {records: 40}}
"""
_ROWS_IN_A_FILE = 100
_SLOTS = 1000


def _run(root: Path) -> None:
    """The command itself, in a fork that has done its imports: a kill during those would prove nothing."""
    from flow_defs.cli.main import main

    with (WORK / "soak.log").open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.argv = ["flow", "run", "soak", "--project", str(root)]
    main()


def _is_bad(number: int) -> bool:
    return number % 50 == 7


def _deliver(root: Path, number: int) -> None:
    ids = range(number * _ROWS_IN_A_FILE, (number + 1) * _ROWS_IN_A_FILE)
    draft = root / "inbox" / f"{number:06}.part"
    draft.write_text("id,slot\n" + "".join(f"{i},{'bad' if _is_bad(i) else i % _SLOTS}\n" for i in ids))
    draft.rename(draft.with_suffix(".csv"))


def _load_state(root: Path, pid: int) -> str:
    query = "SELECT state FROM flow_loads JOIN flow_runs USING (pipeline, run_id) WHERE pid = ? AND ended_at IS NULL"
    with closing(sqlite3.connect(root / ".flow/ledger.sqlite", timeout=60)) as ledger:
        return (ledger.execute(query, [pid]).fetchone() or ["no load"])[0]


def _flow(root: Path, *arguments: str) -> list[dict]:
    return json.loads(
        subprocess.run([BIN / "flow", *arguments, "--json"], cwd=root, check=True, stdout=subprocess.PIPE).stdout
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    dice, root = random.Random(arguments.seed), fresh("soak")
    (WORK / "soak.log").unlink(missing_ok=True)
    for folder in ("inbox", "pipelines"):
        (root / folder).mkdir()
    (root / "flow.yaml").write_text(_SETTINGS)
    (root / "pipelines/soak.yaml").write_text(_PIPELINE)
    _deliver(root, 0)
    _flow(root, "run", "soak")

    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(
        ["flow_defs.cli.main", "flow_defs.orchestration.launch", "flow_defs.targets.delta.table"]
    )
    files, typical, kills, endings, racers = 1, 1.5, Counter(), Counter(), {}
    while kills.total() < arguments.kills:
        if len(racers) < 2:
            _deliver(root, files)
            files += 1
            racer = forks.Process(target=_run, args=(root,))
            racer.start()
            racers[racer] = time.monotonic(), dice.uniform(0.15, 1.15) * typical
        for racer, (started, life) in list(racers.items()):
            if racer.is_alive() and time.monotonic() < started + life:
                continue
            racer.kill()
            racer.join()
            del racers[racer]
            if racer.exitcode < 0:
                kills[_load_state(root, racer.pid)] += 1
            else:
                endings[racer.exitcode] += 1
            # Settles where about one run in six gets to its end, so that kills fall in every step.
            typical *= 1.01 if racer.exitcode < 0 else 0.95
        time.sleep(0.002)
    for racer in racers:
        racer.join()
    _flow(root, "run", "soak")

    sent = range(files * _ROWS_IN_A_FILE)
    found = Counter(row["id"] for row in _flow(root, "query", "SELECT id FROM log"))
    found.update(int(error["record"]["id"]) for error in _flow(root, "errors", "soak"))
    lost, doubled = sum(number not in found for number in sent), found.total() - len(found)
    latest = sorted((row["slot"], row["id"]) for row in _flow(root, "query", "FROM latest"))
    is_current = latest == sorted({number % _SLOTS: number for number in sent if not _is_bad(number)}.items())
    is_archived = sorted(path.name for path in (root / "archive").glob("*.csv")) == [
        f"{n:06}.csv" for n in range(files)
    ]
    print(
        f"{kills.total()} kills, by the state of the run's own load: {dict(kills)}. "
        f"Exit statuses of the others: {dict(endings)}."
    )
    print(f"{len(sent):,} records in {files:,} files: {lost} lost, {doubled} doubled.")
    print(f"The entity has each key's last record: {is_current}. Each file was archived once: {is_archived}.")
    sys.exit(bool(lost or doubled or set(endings) - {0} or not is_current or not is_archived))


if __name__ == "__main__":
    main()
