"""The same rows written in other ways, against plain CSV. Run as a module, this writes one such file."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import COLUMNS, WORK, Line, Measure, data, expect_rows, fresh, median_of, project, timed

_US_FIELDS = {
    "birth_date": {"type": "date", "format": "%m/%d/%Y"},
    "updated_at": {"type": "timestamp", "format": "%m/%d/%Y %I:%M:%S %p"},
    "balance": {"type": "decimal(12,2)", "decimal_mark": "."},
}
_SQL_STEP = {"sql": "SELECT * REPLACE (upper(last_name) AS last_name) FROM input WHERE balance >= 0"}
# By file: what it is called, the fields that are declared otherwise, and the steps.
_SPELLINGS = {
    "us.csv": ("with US dates and 1,234.56", _US_FIELDS, []),
    "breaks.csv": ("with line breaks in 5% of one column", {}, []),
    "sql.csv": ("through a sql step", {}, [_SQL_STEP]),
    "lines.jsonl": ("as JSON Lines", {}, []),
    "array.json": ("as one JSON array", {}, []),
    "typed.parquet": ("as Parquet", {}, []),
}


def _write(plain: Path, file: Path) -> None:
    import polars as pl

    types = {"id": pl.Int64, "birth_date": pl.Date, "balance": pl.Decimal(12, 2), "active": pl.Boolean}
    types |= {"updated_at": pl.Datetime("us", "UTC")}
    rows = pl.read_csv(plain, schema={name: types.get(name, pl.String) for name in COLUMNS})
    if file.suffix == ".parquet":
        rows.write_parquet(file)
        return
    if file.name == "us.csv":
        dates = (pl.col(name).dt.to_string(_US_FIELDS[name]["format"]) for name in ("birth_date", "updated_at"))
        rows = rows.with_columns(*dates, pl.col("balance").cast(pl.String).str.replace(r"(\d)(\d{3}\.)", "$1,$2"))
    else:
        rows = rows.with_columns(pl.col("updated_at").dt.to_string("%Y-%m-%dT%H:%M:%SZ"))
    if file.name == "breaks.csv":
        broken = pl.when(pl.col("id").hash() % 20 == 0).then(pl.col("last_name") + "\nc/o the ward")
        rows = rows.with_columns(broken.otherwise("last_name"))
    if file.suffix == ".csv":
        rows.write_csv(file)
    else:
        rows = rows.with_columns(pl.col("balance").cast(pl.Float64))
        rows.write_ndjson(file) if file.suffix == ".jsonl" else rows.write_json(file)


def _load(folder: Path, rows: int, repeats: int, fields: dict, steps: list) -> Measure:
    system, source = {"type": "files", "url": str(folder)}, {"path": "*", "schema": COLUMNS | fields}
    measure = median_of(
        repeats, lambda: timed(project(fresh("flow"), system, source, {"kind": "dataset"}, steps=steps))
    )
    expect_rows(WORK / "flow/warehouse/patient", rows)
    return measure


def against_plain_csv(rows: int, repeats: int) -> Iterator[Line]:
    """Each is net: less a run of ten rows."""
    start_up, folder = _load(data(10, 0)[0], 10, repeats, {}, []), data(rows, 0)[0]
    plain = _load(folder, rows, repeats, {}, []).less(start_up)
    yield f"{rows:,} rows of plain CSV, net", plain, ""
    for name, (work, fields, steps) in _SPELLINGS.items():
        file = folder.with_name(f"{folder.name}-{Path(name).stem}") / name
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
            subprocess.run([sys.executable, "-m", "benchmarks.spellings", folder / "patients.csv", file], check=True)
        net = _load(file.parent, rows, repeats, fields, steps).less(start_up)
        yield f"… {work}", net, f"{net.seconds / plain.seconds:.2f} times plain CSV"


if __name__ == "__main__":
    _write(Path(sys.argv[1]), Path(sys.argv[2]))
