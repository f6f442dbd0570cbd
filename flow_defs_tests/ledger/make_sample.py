"""Writes the sample of the current format. Run it once for each new format, as a module."""

import re
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from flow_defs.ledger import tables
from flow_defs_tests.faults import kill_at
from flow_defs_tests.sandbox import Sandbox

ITEM = {"id": "int", "name": "string"}


def define(box):
    box.target("item", ITEM, ["id"]).target("log", ITEM)
    box.pipeline("p", ITEM, ["item", "log"], runtime={"errors": {"mode": "forgiving"}})


def main():
    with tempfile.TemporaryDirectory() as folder:
        box = Sandbox(folder)
        define(box)
        box.put("p/a.csv", "id,name\n1,Ana\nx,Bad\n")
        box.load("p")
        box.put("p/b.csv", "id,name\n2,Olu\n")
        kill_at(box, "p", "first target committed")
        # Nothing of the machine that made it belongs in the sample.
        with closing(sqlite3.connect(box.root / ".flow/ledger.sqlite", isolation_level=None)) as ledger:
            ledger.executescript("UPDATE flow_runs SET host = 'elsewhere', expires_at = 0; VACUUM")
        for log in box.root.glob("warehouse/*/_delta_log/*.json"):
            log.write_text(re.sub(re.escape(folder), "/project", log.read_text()))
        with tarfile.open(Path(__file__).with_name(f"format-{tables.FORMAT}.tar.gz"), "w:gz") as archive:
            for name in (".flow/ledger.sqlite", ".flow/staging", "warehouse", "errors", "inbox"):
                archive.add(box.root / name, name, filter=lambda entry: entry.replace(uname="", gname="", deep=False))


if __name__ == "__main__":
    main()
