"""Loads into a table that a DBA has made, with and without rows that it refuses."""

from pathlib import Path

import psycopg

from benchmarks import servers
from benchmarks.harness import Measure, fresh, median, project, timed

_COLUMNS = {"mrn": "string", "name": "string", "age": "int", "balance": "decimal(12,2)", "site": "int"}
_TABLES = """
DROP TABLE IF EXISTS patient, site, _flow_commits;
CREATE TABLE site (id integer PRIMARY KEY);
INSERT INTO site SELECT generate_series(0, 99);
CREATE TABLE patient (
    id serial PRIMARY KEY, mrn varchar(12) NOT NULL UNIQUE, name varchar(20) NOT NULL, age smallint CHECK (age >= 0),
    balance numeric(10,2), site integer REFERENCES site, created timestamp DEFAULT now()
)"""
_FAULTS = [{"name": "x" * 21}, {"name": ""}, {"age": -1}, {"age": 40_000}, {"site": 100}, {"mrn": "M0"}]


def clean_and_refused(rows: int, repeats: int) -> tuple[Measure, Measure]:
    """The medians of a clean load and of one with 1% refused, which take turns."""
    clean, refused = [], []
    with servers.postgres() as url:
        for _ in range(repeats):
            clean.append(_load(url, rows, has_faults=False))
            refused.append(_load(url, rows, has_faults=True))
    return median(clean), median(refused)


def _load(url: str, rows: int, *, has_faults: bool) -> Measure:
    root = fresh("existing_table")
    expected = _write_records(root / "inbox/patients.csv", rows, has_faults=has_faults)
    target = {"kind": "dataset", "system": "dw", "managed": False}
    systems = {"dw": {"type": "postgres", "url": url}}
    command = project(root, {"type": "files", "url": "inbox"}, {"path": "*.csv"}, target, _COLUMNS, systems)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(_TABLES)
        measure = timed(command)
        [(found,)] = connection.execute("SELECT count(*) FROM patient")
    if found != expected:
        raise SystemExit(f"patient has {found:,} rows, not {expected:,}.")
    return measure


def _write_records(file: Path, rows: int, *, has_faults: bool) -> int:
    """Gives the number that the table takes."""
    file.parent.mkdir()
    with file.open("w") as out:
        print(*_COLUMNS, sep=",", file=out)
        for n in range(rows):
            record = {"mrn": f"M{n}", "name": f"Name {n % 9973}", "age": n % 90, "balance": n / 4, "site": n % 100}
            if has_faults and n % 100 == 99:
                record |= _FAULTS[n // 100 % len(_FAULTS)]
            print(*record.values(), sep=",", file=out)
    return rows - rows // 100 if has_faults else rows
