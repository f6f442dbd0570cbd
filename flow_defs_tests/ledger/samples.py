"""Projects as a release left them. make_samples.py writes them, and situations.py tells what happened in each."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import psycopg
import yaml

# Stands for the database's address in a sample's flow.yaml.
DATABASE = "postgresql://sample"


def unpack_sample(box, name, database_url=None, *, format_number=2):
    """Puts a sample into an empty Sandbox: SQLite and Delta or, with `database_url`, PostgreSQL for both.

    No code of the product runs here, so the ledger is still as the release wrote it.
    """
    back_end = "postgres" if database_url else "delta"
    with tarfile.open(Path(__file__).parent / f"format-{format_number}/{name}.{back_end}.tar.gz") as archive:
        archive.extractall(box.root, filter="data")
    dump = _take(box.root / "dump.sql")

    # An upgrade leaves files where they are, but unpacking gives them new inodes, so that each would seem changed.
    for path, old in json.loads(_take(box.root / "versions.json")).items():
        new = version_of(box.root / path)
        dump = dump.replace(old, new)
        for entry in box.root.glob("warehouse/_flow/*/loads/*.json"):
            entry.write_text(entry.read_text().replace(old, new))

    if database_url:
        with psycopg.connect(database_url) as connection:
            connection.execute(dump)
    else:
        (box.root / ".flow").mkdir(exist_ok=True)
        with closing(sqlite3.connect(box.root / ".flow/ledger.sqlite")) as connection:
            connection.executescript(dump)
    settings = (box.root / "flow.yaml").read_text().replace(DATABASE, database_url or "")
    box.target_defaults = {"system": "dw"} if database_url else {}
    return box.configure(**yaml.safe_load(settings))


def version_of(file):
    """What format 2 knows a local file by."""
    stat = file.stat()
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ino}:{stat.st_ctime_ns}"


def _take(file):
    text = file.read_text()
    file.unlink()
    return text
