"""`dagster-daemon` with idle watched pipelines, against as many sensors that do nothing."""

import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.harness import BIN, WORK, Line, Measure, data, file_project, fresh, timed

_SENSORS, _INTERVAL, _SECONDS, _START_SECONDS = 100, 5, 30, 30
_EMPTY = f"""
import dagster as dg

def sensor(number):
    return dg.SensorDefinition(
        f"s{{number}}_sync",
        evaluation_fn=lambda context: dg.SkipReason("Nothing."),
        minimum_interval_seconds={_INTERVAL},
        default_status=dg.DefaultSensorStatus.RUNNING,
    )

defs = dg.Definitions(sensors=list(map(sensor, range({_SENSORS}))))
"""
_OURS = "import flow_defs\n\ndefs = flow_defs.load_definitions('.')\n"


def _cpu_seconds(root: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in (root, *root.children(recursive=True)))


def _watch(root: Path, definitions: str) -> tuple[float, int]:
    """The CPU seconds and the ticks."""
    (root / "definitions.py").write_text(definitions)
    (root / "home").mkdir()
    (root / "home/dagster.yaml").write_text("telemetry: {enabled: false}\n")
    command, environment = [BIN / "dagster-daemon", "run", "-f", "definitions.py"], {"DAGSTER_HOME": str(root / "home")}
    log = WORK / "last.log"

    def so_far() -> tuple[float, int]:
        return _cpu_seconds(psutil.Process(daemon.pid)), log.read_text().count("_sync skipped")

    with (
        log.open("w") as out,
        subprocess.Popen(command, cwd=root, env=os.environ | environment, stdout=out, stderr=out) as daemon,
    ):
        time.sleep(_START_SECONDS)
        before = so_far()
        time.sleep(_SECONDS)
        after = so_far()
        daemon.terminate()
    return after[0] - before[0], after[1] - before[1]


def sensors() -> Iterator[Line]:
    root = fresh("flow")
    timed(file_project(root, data(100_000, 0, 100)[0]))
    text = (root / "pipelines/load.yaml").read_text() + "watch: true\n"
    (root / "pipelines/load.yaml").write_text(text)
    for number in range(1, _SENSORS):
        (root / f"pipelines/{number}.yaml").write_text(
            text.replace("name: load", f"name: p{number}").replace("*.csv", f"p{number}/*.csv")
        )
    (ours, our_ticks), (theirs, their_ticks) = _watch(root, _OURS), _watch(fresh("peer"), _EMPTY)
    yield f"{_SENSORS} empty Dagster sensors", Measure(_SECONDS, 0, theirs), f"{their_ticks} ticks"
    yield (
        f"{_SENSORS} idle watched pipelines",
        Measure(_SECONDS, 0, ours),
        f"{our_ticks} ticks, {ours / theirs:.2f} times the CPU",
    )
