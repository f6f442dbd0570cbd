"""Runs a load in a process of its own, and sends that process a signal at a boundary of the protocol."""

import multiprocessing
import os
import pkgutil
import signal
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from flow_defs.load.protocol import Loader
from flow_defs.services import Services
from flow_defs.sources.run import Request, Run
from flow_defs.spec.project import read_project
from flow_defs.testing.sandbox import Sandbox

# Each is a function of the product, and the call after which the signal comes.
BOUNDARIES = {
    "lease taken": ("ledger.loads:Loads.take_lease", 1),
    "planned": ("ledger.loads:Loads.save_plan", 1),
    "chunk written": ("load.stage:write_frame", 1),
    "chunk staged": ("ledger.staging:StagingReports.save_chunk", 1),
    "task staged": ("ledger.staging:StagingReports.save_task", 1),
    "targets locked": ("ledger.loads:Loads.lock", 1),
    "errors stored": ("load.decide:store_errors", 1),
    "journal written": ("transaction.journal:write_journal", 1),
    "decided": ("ledger.loads:Loads.decide", 1),
    "first target committed": ("transaction.commit:commit_table", 1),
    "second target committed": ("transaction.commit:commit_table", 2),
    "finished": ("transaction.commit:finish", 1),
}
FILE_BOUNDARIES = {
    "archive place chosen": ("sources.files.archiver:Archiver._choose_places", 1),
    "copied to archive": ("sources.files.archiver:Archiver._archive", 1),
    "source deleted": ("sources.files.archiver:Archiver._remove", 1),
}
DELTA_BOUNDARIES = {"files linked": ("targets.delta.data_files:DataFiles.adopt", 1)}
SFTP_BOUNDARIES = {
    "uploaded to archive": ("storage.sftp:SftpStore._upload", 1),
    "moved aside": ("storage.sftp:SftpStore._move_aside", 1),
    "marker archived": ("sources.files.companion_remover:CompanionRemover.archive", 1),
}
UPKEEP_BOUNDARIES = {
    "small files written as one": ("targets.delta.data_files:DataFiles.merge", 1),
    "small files replaced": ("targets.delta.table:DeltaTarget.merge_small_files", 1),
    "vacuumed": ("targets.delta.table:DeltaTarget.vacuum", 1),
    "log expired": ("targets.delta.table:DeltaTarget.expire_log", 1),
    "old loads condensed": ("upkeep.routine:condense_loads", 1),
    "write log files merged": ("upkeep.write_logs:_merged", 1),
    "write log condensed": ("upkeep.routine:condense_write_log", 1),
    "ledger copied": ("transaction.ledger_copy:write_journal", 1),
    "journal started again": ("upkeep.routine:restart_journal", 1),
}
_EVERY_BOUNDARY = BOUNDARIES | FILE_BOUNDARIES | DELTA_BOUNDARIES | SFTP_BOUNDARIES | UPKEEP_BOUNDARIES

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        __name__,
        "flow_defs.targets.delta.table",
        "flow_defs.targets.postgres.table",
        "flow_defs.sources.files.source",
        "pyarrow",
    ]
)


def start(
    box: Sandbox,
    name: str,
    boundary: str | None = None,
    number: int = signal.SIGKILL,
    requests: Sequence[Request] = (),
) -> tuple[BaseProcess, Connection]:
    """The process, and the end of a pipe on which its result comes."""
    receiver, sender = _processes.Pipe(duplex=False)
    process = _processes.Process(target=_load, args=(box.root, name, boundary, number, requests, sender))
    process.start()
    return process, receiver


def kill_at(box: Sandbox, name: str, boundary: str, requests: Sequence[Request] = ()) -> str:
    """Gives the run's id."""
    process, results = start(box, name, boundary, requests=requests)
    process.join(120)
    assert process.exitcode == -signal.SIGKILL, f"the run never reached '{boundary}': {results.recv()}"
    return f"run-{process.pid}"


def _load(
    root: Path, name: str, boundary: str | None, number: int, requests: Sequence[Request], results: Connection
) -> None:
    if boundary:
        function, call = _EVERY_BOUNDARY[boundary]
        _signal_after(function, call, number)
    project = read_project(root)
    pipeline = project.pipeline(name)
    with Services(project) as services:
        run = Run(services, pipeline, pipeline.runtime, f"run-{os.getpid()}")
        if requests:
            run = replace(run, request=requests[-1], shared_with=tuple(requests[:-1]))
        results.send(Loader(run).run_to_end())


def _signal_after(function: str, call: int, number: int) -> None:
    module, _, path = function.partition(":")
    holder, _, attribute = path.rpartition(".")
    owner = pkgutil.resolve_name(f"flow_defs.{module}:{holder}")
    original, calls = getattr(owner, attribute), count(1)

    def wrapper(*arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        if next(calls) == call:
            os.kill(os.getpid(), number)
        return result

    setattr(owner, attribute, wrapper)
