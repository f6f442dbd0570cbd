"""Very many error records, very many columns, and a few keys in a very large table."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks import snapshots
from benchmarks.harness import (
    BIN,
    COLUMNS,
    HERE,
    WORK,
    Line,
    Measure,
    data,
    expect_rows,
    file_project,
    fresh,
    median_of,
    timed,
)

_ENTITY = {"kind": "entity", "key": ["id"]}
_WIDE_ROWS = 1000


def error_records(rows: int) -> Iterator[Line]:
    """Every birth date is bad, until `unknown` is made a null."""
    root = fresh("flow")
    load = timed(file_project(root, data(rows, 1)[0]))
    yield f"{rows:,} bad records, loaded", load, ""
    for suffix in ("csv", "json"):
        export = timed([BIN / "flow", "errors", "load", "--project", root, "--export", root / f"errors.{suffix}"])
        yield f"… exported as {suffix.upper()}", export, f"{export.seconds / load.seconds:.2f} times their load"
    pipeline = yaml.safe_load((root / "pipelines/load.yaml").read_text())
    pipeline["runtime"]["content"] = {"null_values": ["unknown"]}
    (root / "pipelines/load.yaml").write_text(yaml.safe_dump(pipeline, sort_keys=False))
    replay = timed([BIN / "flow", "replay", "load", "--project", root])
    expect_rows(root / "warehouse/patient", rows)
    yield "… replayed", replay, f"{replay.seconds / load.seconds:.2f} times their load"


def columns(repeats: int) -> Iterator[Line]:
    def load(width: int) -> Measure:
        kinds = [("int", "{}"), ("string", "text {}"), ("decimal(12,2)", "{}.25"), ("date", "2026-01-31")] * (
            width // 4
        )
        folder, declared = fresh("changes"), {f"c{index}": kind for index, (kind, _) in enumerate(kinds)}
        lines = (",".join(value.format(row) for _, value in kinds) for row in range(_WIDE_ROWS))
        (folder / "wide.csv").write_text("\n".join([",".join(declared), *lines, ""]))
        measure = median_of(repeats, lambda: timed(file_project(fresh("flow"), folder, columns=declared)))
        expect_rows(WORK / "flow/warehouse/patient", _WIDE_ROWS)
        return measure

    narrow, wide = load(1000), load(4000)
    yield f"{_WIDE_ROWS:,} rows of 1,000 columns", narrow, ""
    yield "… of 4,000 columns", wide, f"{wide.seconds / narrow.seconds:.2f} times as long"


def few_keys(rows: int, repeats: int) -> Iterator[Line]:
    header, *lines = (data(100, 0)[0] / "patients.csv").read_text().splitlines()

    def changes(name: str, ids: range) -> Path:
        changed = (f"{key},{line.partition(',')[2]}" for key, line in zip(ids, lines, strict=True))
        (file := fresh(name) / f"{name}.csv").write_text("\n".join([header, *changed, ""]))
        return file

    def upsert(file: Path) -> Measure:
        snapshots.restore("kept")
        return timed(file_project(WORK / "flow", file.parent, _ENTITY, columns=COLUMNS))

    new, scattered = changes("new", range(rows, rows + 100)), changes("scattered", range(0, rows, rows // 100))
    timed(file_project(fresh("flow"), data(10, 0)[0], _ENTITY))
    snapshots.keep("kept")
    small = median_of(repeats, lambda: upsert(new))
    timed(file_project(fresh("flow"), data(rows, 0)[0], _ENTITY))
    snapshots.keep("kept")
    large = median_of(repeats, lambda: upsert(new))
    expect_rows(WORK / "flow/warehouse/patient", rows + 100)
    yield "100 new keys into a table of ten rows", small, ""
    yield f"… into {rows:,} rows", large, f"{large.seconds / small.seconds:.2f} times as long"

    def merge() -> Measure:
        snapshots.restore("kept")
        return timed([BIN / "python", HERE / "peers/deltalake_merge.py", scattered, WORK / "flow/warehouse/patient"])

    theirs, ours = median_of(repeats, merge), median_of(repeats, lambda: upsert(scattered))
    expect_rows(WORK / "flow/warehouse/patient", rows)
    shutil.rmtree(WORK / "kept")
    yield "deltalake's merge of 100 scattered updates there", theirs, ""
    yield "Flow Defs, the same", ours, f"{theirs.seconds / ours.seconds:.2f} times as fast"
