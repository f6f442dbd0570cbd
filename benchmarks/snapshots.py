"""Daily snapshots of one table, with history. Each day 0.8% of the rows change, 0.1% go and 0.1% come."""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import yaml

from benchmarks.harness import BIN, COLUMNS, WORK, Command, Line, Measure, data, fresh, median_of, timed

_MAKE_DAY = """
import sys, polars as pl
source, out, day, rows = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
members = pl.read_csv(source, infer_schema=False)
number = pl.col("id").cast(pl.Int64)
# A prime scatters them over the table.
turn = number * 7919 % rows
is_changed = turn >= rows - day * rows // 125
members = members.with_columns(
    zip=pl.when(is_changed).then(pl.lit("99999")).otherwise(pl.col("zip").replace("99999", "00000")),
    id=pl.when(turn < day * rows // 1000).then(number + rows).otherwise(number),
)
members.write_csv(out)
"""


def versions_after(days: int, rows: int) -> int:
    return rows + (days - 1) * rows // 125 + (days - 1) * rows // 1000


def make_day(day: int, rows: int, folder: Path) -> Path:
    """From 0. In another process: a child's peak memory would count this one's."""
    file = folder / f"members_{date(2026, 1, 1) + timedelta(day):%Y%m%d}.csv"
    source = data(rows, 0)[0] / "patients.csv"
    subprocess.run([sys.executable, "-c", _MAKE_DAY, source, file, str(day), str(rows)], check=True)
    return file


def snapshot_project(mode: str = "snapshot") -> tuple[Path, Command]:
    """A new project's inbox, and the command that runs it. An upsert has no history."""
    root = fresh("flow")
    member = {"kind": "entity", "key": ["id"], "columns": COLUMNS}
    settings = {
        "systems": {"source": {"type": "files", "url": "inbox"}},
        "targets": {"member": member, "member_history": {"kind": "history", "of": "member"}},
    }
    pipeline = {
        "name": "load",
        "source": {"system": "source", "path": "members_{as_of:%Y%m%d}.csv", "schema": dict(COLUMNS)},
        "outputs": [{"target": "member", "mode": "snapshot", "effective": "as_of"}],
    }
    if mode == "upsert":
        settings["targets"], pipeline["outputs"] = {"member": member}, [{"target": "member"}]
    for folder in ("pipelines", "inbox"):
        (root / folder).mkdir()
    (root / "flow.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    (root / "pipelines/load.yaml").write_text(yaml.safe_dump(pipeline, sort_keys=False))
    return root / "inbox", [BIN / "flow", "run", "load", "--project", root]


def out_of_order(rows: int, repeats: int) -> Iterator[Line]:
    """Whole days that come together, late or again, against the same day in its turn."""
    folder = fresh("changes")
    days = [make_day(day, rows, folder) for day in range(3)]
    reset = ["--set", "reprocess.reset=true", "--set", f"files.select={days[0].name}"]
    for mode in ("snapshot", "upsert"):
        inbox, command = snapshot_project(mode)
        for day in (0, 2):
            (inbox / days[day].name).hardlink_to(days[day])
            timed(command)
            keep(f"after_day_{day}")

        def run(after: int, sent: Sequence[int], more: Sequence[str] = (), inbox=inbox, command=command) -> Measure:
            restore(f"after_day_{after}")
            for day in sent:
                (inbox / days[day].name).hardlink_to(days[day])
            return timed([*command, *more])

        in_turn = median_of(repeats, partial(run, 0, [1]))
        yield f"{mode} of {rows:,} rows, in its turn", in_turn, ""
        cases = {"two days at once": (0, [1, 2]), "a late day": (2, [1]), "a reset of the first day": (2, [], reset)}
        for name, arguments in cases.items():
            measure = median_of(repeats, partial(run, *arguments))
            yield f"{mode}, {name}", measure, f"{measure.seconds / in_turn.seconds:.2f} times a day in its turn"


def keep(name: str) -> None:
    """Saves the project as it is, so that a run can be timed several times from there."""
    shutil.rmtree(WORK / name, ignore_errors=True)
    shutil.copytree(WORK / "flow", WORK / name, copy_function=_link_or_copy)


def restore(name: str) -> None:
    shutil.rmtree(WORK / "flow")
    shutil.copytree(WORK / name, WORK / "flow", copy_function=_link_or_copy)


def _link_or_copy(source: str, destination: str) -> None:
    if source.endswith((".parquet", ".csv")):
        Path(destination).hardlink_to(source)
    else:
        shutil.copy2(source, destination)
