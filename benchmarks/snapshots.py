"""Daily snapshots of one table, with history. Each day 0.8% of the rows change, 0.1% go and 0.1% come."""

import shutil
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import yaml

from benchmarks.harness import BIN, COLUMNS, WORK, Command, data, fresh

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


def snapshot_project() -> tuple[Path, Command]:
    """A new project's inbox, and the command that runs it."""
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
    for folder in ("pipelines", "inbox"):
        (root / folder).mkdir()
    (root / "flow.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    (root / "pipelines/load.yaml").write_text(yaml.safe_dump(pipeline, sort_keys=False))
    return root / "inbox", [BIN / "flow", "run", "load", "--project", root]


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
