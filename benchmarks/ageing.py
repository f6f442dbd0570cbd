"""Makes many small loads with no setting, and compares a project after the last with its copy after the 100th."""

import argparse
import shutil
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import dagster as dg
import yaml

import flow_defs
from benchmarks.harness import WORK, fresh
from flow_defs.testing.sandbox import Sandbox

_ROW = {"id": "int", "n": "int"}
_YOUNG, _TIMED, _KEYS = 100, 100, 50
_SOURCE, _RUNTIME = {"read": "incremental"}, {"after": {"action": "archive"}, "files": {"settle_seconds": 0}}


def _opened(root: Path) -> Sandbox:
    return Sandbox(root, **yaml.safe_load((root / "flow.yaml").read_text()))


def _deliver(box: Sandbox, name: str, number: int) -> None:
    box.put(f"{name}/{number:06}.csv", f"id,n\n{number % _KEYS},{number}\n{(number + 7) % _KEYS},{number}\n")


def _age(name: str, loads: int) -> None:
    box = Sandbox(fresh(f"{name}-old")).target("t", _ROW, ["id"] if name == "upsert" else None)
    box.pipeline(name, _ROW, "t", source=_SOURCE, runtime=_RUNTIME, watch=True)
    if name == "append":
        box.target("chained", _ROW).pipeline("chain", None, "chained", source={"table": "t"})
    for number in range(loads):
        if number == _YOUNG:
            shutil.copytree(box.root, fresh(f"{name}-young"), dirs_exist_ok=True)
        _deliver(box, name, number)
        box.load(name)
        if name == "append":
            box.load("chain")


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _tick(box: Sandbox) -> Callable[[], object]:
    defs = flow_defs.load_definitions(box.root)
    context = dg.build_sensor_context(dg.DagsterInstance.ephemeral(), definitions=defs)
    return partial(defs.resolve_sensor_def("append_sync").evaluate_tick, context)


def _recover(box: Sandbox) -> None:
    box.lose_ledger()
    for name in ("append", "chain"):
        box.ask("recover", name)


def _compare(loads: int) -> None:
    """The two take turns. Loads are averaged, so that their share of upkeep counts."""
    ages = {"young": _YOUNG, "old": loads}
    appends, upserts = ({age: _opened(WORK / f"{name}-{age}") for age in ages} for name in ("append", "upsert"))
    ticks = {age: _tick(box) for age, box in appends.items()}
    times: dict[str, dict[str, list[float]]] = {}

    def note(work: str, age: str, action: Callable[[], object]) -> None:
        times.setdefault(work, {}).setdefault(age, []).append(_seconds(action))

    for turn in range(_TIMED):
        for age, number in ages.items():
            for name, box in (("append", appends[age]), ("upsert", upserts[age])):
                _deliver(box, name, number + turn)
                note(f"A small {name}", age, partial(box.load, name))
            note("A chained load", age, partial(appends[age].load, "chain"))
            note("An idle tick", age, ticks[age])
            note("A query", age, partial(upserts[age].ask, "query", "SELECT sum(n) FROM t"))
    for age in [*ages] * 3:
        note("Recovering a lost ledger", age, partial(_recover, appends[age]))
    for age, number in ages.items():
        assert appends[age].run("append").status == "skipped"
        sent = sorted([*range(number + _TIMED)] * 2)
        assert appends[age].column("t", "n") == appends[age].column("chained", "n") == sent
    print(f"| Milliseconds for | After {_YOUNG} loads | After {loads:,} | Ratio |\n|---|--:|--:|--:|")
    for work, by_age in times.items():
        young, old = (statistics.mean(by_age[age]) * 1000 for age in ages)
        print(f"| {work} | {young:.0f} | {old:.0f} | {old / young:.2f} |")
    for box in (appends["old"], upserts["old"]):
        before = len(box.listing("warehouse"))
        box.configure(upkeep={"replaced_files_days": 0, "log_days": 0}).ask("maintain")
        print(f"{box.root.name}: {before:,} files, and {len(box.listing('warehouse'))} outside the retention periods.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", type=int, default=10_000)
    parser.add_argument("--only", choices=["age", "compare"])
    arguments = parser.parse_args()
    if arguments.only != "compare":
        with ProcessPoolExecutor(2) as pool:
            list(pool.map(partial(_age, loads=arguments.loads), ("append", "upsert")))
    if arguments.only != "age":
        _compare(arguments.loads)


if __name__ == "__main__":
    main()
