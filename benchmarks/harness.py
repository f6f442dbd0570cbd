"""Timing whole processes, and the files and projects that they work on."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import yaml

HERE = Path(__file__).parent
WORK = Path(os.environ.get("FLOW_BENCHMARK_WORK", HERE / "work")).resolve()
BIN = Path(sys.executable).parent
COLUMNS = {
    "id": "int",
    "mrn": "string",
    "first_name": "string",
    "last_name": "string",
    "birth_date": "date",
    "sex": "string",
    "zip": "string",
    "balance": "decimal(12,2)",
    "active": "bool",
    "updated_at": "timestamp",
}
_ENVIRONMENT = {"RUNTIME__DLTHUB_TELEMETRY": "false", "DAGSTER_DISABLE_TELEMETRY": "1", "DAGSTER_HOME": ""}

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Measure:
    seconds: float
    megabytes: float = 0
    cpu_seconds: float = 0

    def less(self, start_up: "Measure") -> "Measure":
        return Measure(self.seconds - start_up.seconds, self.megabytes, self.cpu_seconds - start_up.cpu_seconds)


# The work, what it took, and its ratio in words.
Line = tuple[str, Measure, str]


def timed(command: Command) -> Measure:
    # So that no run pays for writing out what the one before left in the page cache.
    os.sync()
    with (WORK / "last.log").open("w") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | _ENVIRONMENT)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{(WORK / 'last.log').read_text()[-3000:]}")
    return Measure(seconds, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)


def median_of(repeats: int, attempt: Callable[[], Measure]) -> Measure:
    return median([attempt() for _ in range(repeats)])


def median(measures: Sequence[Measure]) -> Measure:
    return Measure(*map(statistics.median, zip(*map(astuple, measures), strict=True)))


def fresh(name: str) -> Path:
    shutil.rmtree(WORK / name, ignore_errors=True)
    (WORK / name).mkdir(parents=True)
    return WORK / name


def data(rows: int, bad: float, files: int = 1, id_step: int = 1) -> tuple[Path, int]:
    """A folder of CSV, made once, and the number of its sound rows."""
    folder = WORK / "data" / f"{rows}-{round(bad * 100)}-{files}-{id_step}"
    if not folder.with_suffix(".sound").exists():
        subprocess.run([sys.executable, HERE / "data.py", *map(str, (rows, bad, files, folder, id_step))], check=True)
    return folder, int(folder.with_suffix(".sound").read_text())


def peer(script: str, *arguments: str | Path) -> Command:
    """The peers have an environment of their own."""
    python = WORK / "peers/bin/python"
    if not python.exists():
        subprocess.run([BIN / "uv", "venv", "--quiet", "--python", sys.executable, WORK / "peers"], check=True)
        install = [
            "pip",
            "install",
            "--quiet",
            "--compile-bytecode",
            "--python",
            python,
            "-r",
            HERE / "peers/requirements.txt",
        ]
        subprocess.run([BIN / "uv", *install], check=True)
    return [python, HERE / "peers" / script, *arguments]


def project(
    root: Path,
    system: dict,
    source: dict,
    target: dict,
    columns: dict = COLUMNS,
    systems: dict | None = None,
    steps: Sequence[dict] = (),
) -> Command:
    """Writes a project with default settings in forgiving mode, and gives the command that runs it."""
    settings = {
        "systems": {"source": system, **(systems or {})},
        "targets": {"patient": {"columns": columns, **target}},
    }
    pipeline = {
        "name": "load",
        "source": {"system": "source", "schema": dict(columns), **source},
        "steps": list(steps),
        "outputs": [{"target": "patient"}],
        "runtime": {"errors": {"mode": "forgiving"}},
    }
    (root / "pipelines").mkdir(exist_ok=True)
    (root / "flow.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    (root / "pipelines/load.yaml").write_text(yaml.safe_dump(pipeline, sort_keys=False))
    return [BIN / "flow", "run", "load", "--project", root]


def file_project(root: Path, folder: Path, target: dict | None = None, **more: dict) -> Command:
    return project(
        root, {"type": "files", "url": str(folder)}, {"path": "*.csv"}, target or {"kind": "dataset"}, **more
    )


def expect_rows(table: Path, expected: int) -> None:
    """In another process: a child's peak memory would count this one's."""
    read = (
        "pl.scan_parquet(sys.argv[1])"
        if table.suffix
        else "pl.scan_parquet(deltalake.DeltaTable(sys.argv[1]).file_uris())"
    )
    script = f"import sys, deltalake, polars as pl; print({read}.select(pl.len()).collect().item())"
    found = int(subprocess.run([sys.executable, "-c", script, table], check=True, capture_output=True).stdout)
    if found != expected:
        sys.exit(f"{table} has {found:,} rows, not {expected:,}.")
