"""What happened in each sample. make_samples.py runs this in a copy of the release, whose modules it imports."""

import getpass
import io
import itertools
import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pyarrow.parquet as pq
from flow_defs_tests.faults import kill_at

import flow_defs
from flow_defs.ledger.tables import FORMAT
from flow_defs.sources.source import Request
from flow_defs_tests.ledger.samples import DATABASE, version_of
from flow_defs_tests.sandbox import Sandbox
from flow_defs_tests.servers.postgres import PASSWORD, postgres
from flow_defs_tests.servers.processes import program

COLUMNS = {"id": "int", "qty": "int"}
# A quantity over 99 is a bad record. A test lifts the limit, and so has something to replay.
SCHEMA = {"id": "int", "qty": {"type": "int", "max": "99"}}
FORGIVING = {"errors": {"mode": "forgiving"}}
A = "1,10", "2,200", "3,300"
B = "2,20", "4,400", "5,50"
C = "1,11", "5,55", "6,60"

SAMPLES = {}
# Files are loaded oldest first.
_times = itertools.count(1_700_000_000, 60)


def sample(function):
    SAMPLES[function.__name__] = function
    return function


def two_targets(box, source=None, **runtime):
    """`item` shows the order of the records, and `log` shows any that came twice."""
    box.target("item", COLUMNS, ["id"]).target("log", COLUMNS)
    box.pipeline("p", SCHEMA, ["item", "log"], source=source, runtime=FORGIVING | runtime)


def put(box, path, *lines):
    return box.put(path, "\n".join(["id,qty", *lines, ""]), next(_times))


def deliver(box, path, *lines, settings=()):
    put(box, path, *lines)
    box.load(path.partition("/")[0], *settings)


def replay_corrected(box, qty, corrected):
    """Replays only the error record that has this quantity."""
    export = box.root / "export.jsonl"
    box.errors("p", "--export", export)
    [error] = [error for error in map(json.loads, export.read_text().splitlines()) if error["record"]["qty"] == qty]
    error["record"]["qty"] = corrected
    export.write_text(json.dumps(error))
    assert box.ask("replay", "p", export)["records_read"] == 1
    export.unlink()


def killed(box, boundary):
    two_targets(box, chunking={"records": 2})
    deliver(box, "p/a.csv", *A)
    put(box, "p/b.csv", *B)
    kill_at(box, "p", boundary)


@sample
def staging(box):
    killed(box, "unit staged")


@sample
def journalled(box):
    """The journal has the decision, and the ledger does not."""
    killed(box, "journal written")


@sample
def decided(box):
    killed(box, "decided")


@sample
def half_committed(box):
    two_targets(box, chunking={"records": 2})
    if box.target_defaults:
        # The tables of one system would commit together.
        box.system("reports", **box.settings["systems"]["dw"]).target("log", COLUMNS, system="reports")
    deliver(box, "p/a.csv", *A)
    put(box, "p/b.csv", *B)
    kill_at(box, "p", "first target committed")
    assert box.column("item", "id") == [1, 2, 5] and box.column("log", "id") == [1]


@sample
def errors(box):
    """Key 2 is open and was written since, key 3 was corrected, and keys 2 and 4 have failed a replay."""
    two_targets(box)
    deliver(box, "p/a.csv", *A)
    deliver(box, "p/b.csv", *B)
    replay_corrected(box, "300", "30")
    assert box.load("p", "reprocess.replay=true").records_rejected == 2


@sample
def partitions(box):
    """Partition 2 has an open error record, and was overwritten since."""
    output = {"target": "log", "mode": "overwrite_partitions", "partition_columns": ["id"]}
    box.target("log", COLUMNS).pipeline("p", SCHEMA, output, source={"read": "incremental"}, runtime=FORGIVING)
    deliver(box, "p/a.csv", *A)
    deliver(box, "p/b.csv", *B)


@sample
def ordered_overwrite(box):
    """The second overwrite gave key 1 a smaller `order_by`. Key 2 is open, from the first."""
    box.target("item", COLUMNS, ["id"], order_by="qty")
    output = {"target": "item", "mode": "overwrite"}
    box.pipeline("p", SCHEMA, output, source={"read": "incremental"}, runtime=FORGIVING)
    deliver(box, "p/a.csv", "1,90", "2,200")
    deliver(box, "p/b.csv", "1,30", "4,40")


@sample
def dated(box):
    """Two days were upserted. The first has an open error record, so both are in the log."""
    box.target("item", COLUMNS, ["id"]).pipeline("p", SCHEMA, "item", runtime=FORGIVING)
    deliver(box, "p/20260101.csv", "1,10", "2,200")
    deliver(box, "p/20260103.csv", "1,30")


def part_reloaded(box, action):
    """`item` was dropped, and has a.csv again. It lacks b.csv, which is only in the archive, and c.csv."""
    two_targets(box, after={"action": action})
    deliver(box, "p/a.csv", *A, settings=["after.action=keep"])
    deliver(box, "p/b.csv", *B, settings=["after.action=archive"])
    deliver(box, "p/c.csv", *C, settings=["after.action=keep"])
    box.drop("item")
    box.ask("recover", "p")
    box.load("p", "batch.max_files=1", "after.action=keep")
    assert box.rows("item") == [(1, 10)]


@sample
def reloading(box):
    part_reloaded(box, "archive")


@sample
def archived_once(box):
    """As `reloading`, but the pipeline's file names no archive: only one run was told to use it."""
    part_reloaded(box, "keep")


@sample
def replay_lost(box):
    """`item` was dropped after two replays. It has its files and key 3 again, and still lacks key 4."""
    two_targets(box)
    deliver(box, "p/a.csv", *A)
    deliver(box, "p/b.csv", *B)
    replay_corrected(box, "300", "30")
    replay_corrected(box, "400", "40")
    box.drop("item")
    box.ask("recover", "p")
    while box.run("p").status == "succeeded":
        pass
    replay_corrected(box, "300", "30")


@sample
def warehouse_lost(box):
    """The tables went with the journal, so the recovery's entry has `earlier_rows`. a.csv is back."""
    two_targets(box)
    for name, lines in (("a", A), ("b", B), ("c", C)):
        deliver(box, f"p/{name}.csv", *lines)
    box.drop("item")
    box.drop("log")
    shutil.rmtree(box.root / "warehouse")
    box.ask("recover", "p")
    box.load("p", "batch.max_files=1")
    first = min(box.root.glob("warehouse/_flow/p/loads/*.json"))
    assert json.loads(first.read_text())["effects"]["earlier_rows"]


@sample
def table_source(box):
    """`log` was dropped after two increments of `raw`, and a third is new."""
    two_targets(box, source={"table": "raw"})
    box.target("raw", COLUMNS).pipeline("feed", COLUMNS, "raw")
    for name, lines in (("a", A), ("b", B)):
        deliver(box, f"feed/{name}.csv", *lines)
        box.load("p")
    deliver(box, "feed/c.csv", *C)
    box.drop("log")
    box.ask("recover", "p")


@sample
def requests(box):
    """`log` was dropped after the requests a and b, and a was sent again."""
    two_targets(box, source={"http": True}, errors={"mode": "forgiving", "to": ["file", "origin"]})

    def send(key, lines):
        body = "\n".join(["id,qty", *lines, ""]).encode()
        box.load("p", request=Request("request.csv", body, key), run_id=f"request-{key}-{next(numbers)}")

    numbers = itertools.count(1)
    send("a", A)
    send("b", B)
    box.drop("log")
    box.ask("recover", "p")
    send("a", A)


@sample
def waiting(box):
    """b.csv failed, since it refers to a person who is not there."""
    box.target("person", COLUMNS, ["id"]).pipeline("people", COLUMNS, "person")
    box.target("log", COLUMNS, references={"id": "person"}).pipeline("p", COLUMNS, "log")
    deliver(box, "people/a.csv", "1,0")
    deliver(box, "p/a.csv", "1,10")
    put(box, "p/b.csv", "1,11", "2,20")
    assert box.run("p").status == "failed"


@sample
def reset(box):
    """Both files were reset, and only a.csv was read again."""
    box.target("item", COLUMNS, ["id"]).pipeline("p", SCHEMA, "item", runtime=FORGIVING)
    deliver(box, "p/a.csv", *A)
    deliver(box, "p/b.csv", *B)
    box.load("p", "reprocess.reset=true", "batch.max_files=1")


@sample
def passed_over(box):
    """copy.csv was skipped as identical, gone.csv went before it was read, and b.csv is pending."""
    two_targets(box, files={"skip_identical": True})
    deliver(box, "p/a.csv", *A)
    put(box, "p/copy.csv", *A)
    assert box.run("p").status == "skipped"
    gone = put(box, "p/gone.csv", *C)
    box.ask("sync", "p")
    gone.unlink()
    put(box, "p/b.csv", *B)
    box.ask("sync", "p")


@sample
def archiving(box):
    """daily.csv was archived twice, and has come a third time. late.csv is loaded, and not yet archived."""
    two_targets(box, after={"action": "archive"})
    deliver(box, "p/once.csv", "7,70")
    deliver(box, "p/daily.csv", *A)
    deliver(box, "p/daily.csv", *B)
    put(box, "p/late.csv", "8,80")
    kill_at(box, "p", "archive place chosen")
    put(box, "p/daily.csv", *C)
    box.ask("sync", "p")


@sample
def replaced(box):
    """a.csv was corrected once, which took out key 7 and the error record of key 8."""
    two_targets(box, files={"on_change": "replace"}, metadata={"columns": ["source_file"]})
    deliver(box, "p/a.csv", "1,9", "7,70", "8,800")
    deliver(box, "p/a.csv", *A)
    deliver(box, "p/b.csv", *B)


@sample
def full_read(box):
    """The table was rebuilt after old.csv, with its bad record, had gone."""
    box.target("log", COLUMNS)
    box.pipeline("p", SCHEMA, {"target": "log", "mode": "overwrite"}, source={"read": "full"}, runtime=FORGIVING)
    old = put(box, "p/old.csv", "7,70", "8,800")
    deliver(box, "p/a.csv", *A)
    old.unlink()
    deliver(box, "p/b.csv", *B)


@sample
def afresh(box):
    """The targets were started afresh from a.csv. b.csv waits to be loaded again, and old.csv has gone."""
    two_targets(box.configure(environment="development"))
    old = put(box, "p/old.csv", "7,70", "8,800")
    deliver(box, "p/a.csv", *A)
    deliver(box, "p/b.csv", *B)
    old.unlink()
    box.load("p", "reprocess.existing_data=delete", "files.select=p/a.csv")


@sample
def outbox(box):
    """The error records of a.csv were delivered. That of b.csv was not."""
    box.system("desk", type="files", url="desk")
    two_targets(box, errors={"mode": "forgiving", "to": ["file", {"system": "desk", "path": "bad"}]})
    deliver(box, "p/a.csv", *A)
    # The receiver has taken what came, and a file now stands in the folder's place.
    shutil.rmtree(box.root / "desk")
    obstacle = box.write("desk", "")
    put(box, "p/b.csv", *B)
    assert box.load("p").undelivered_errors == 1
    obstacle.unlink()


def dump(box, url):
    """As SQL, the ledger and any tables that lie beside it. Its killed runs are of another machine, and long dead."""
    disown = "UPDATE flow_runs SET host = 'elsewhere', expires_at = 0 WHERE host IS NOT NULL"
    if not url:
        with closing(sqlite3.connect(box.root / ".flow/ledger.sqlite", isolation_level=None)) as ledger:
            ledger.execute(disown)
            return "\n".join(ledger.iterdump())
    with psycopg.connect(url) as connection:
        connection.execute(disown)
    folders = os.pathsep.join(sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True))
    command = [program("pg_dump", "postgresql", folders), "--inserts", "--no-owner", "--no-privileges", url]
    lines = subprocess.check_output(command, text=True).splitlines()
    # Without psql's own commands, and settings that another version of the server may lack.
    return "\n".join(line for line in lines if line and not line.startswith(("--", "\\", "SET ")))


def pack(box, url, destination):
    box.write("dump.sql", dump(box, url))
    inputs = [file for folder in ("inbox", "archive") for file in (box.root / folder).rglob("*") if file.is_file()]
    box.write("versions.json", json.dumps({str(file.relative_to(box.root)): version_of(file) for file in inputs}))
    local = [tempfile.gettempdir() + "/", sys.prefix, socket.gethostname(), getpass.getuser(), "127.0.0.1", PASSWORD]
    with tarfile.open(destination, "w:gz") as archive:
        for path in box.listing(""):
            if path.startswith(".flow/") and not path.startswith(".flow/staging/"):
                continue
            file = box.root / path
            content = file.read_bytes()
            if file.suffix == ".parquet":
                text = str(pq.read_table(file, partitioning=None).to_pylist())
            else:
                text = content.decode().replace(str(box.root), "/project").replace(url or DATABASE, DATABASE)
                content = text.encode()
            found = [word for word in local if re.search(rf"(?<!\w){re.escape(word)}", text)]
            assert not found, f"{path} in {destination.name} tells of this machine: {found}"
            entry = tarfile.TarInfo(path)
            entry.size, entry.mtime = len(content), int(file.stat().st_mtime)
            archive.addfile(entry, io.BytesIO(content))


def write_samples(parent, names):
    assert Path(flow_defs.__file__).is_relative_to(Path.cwd()), "this is not the release's code"
    destination = Path(parent, f"format-{FORMAT}")
    destination.mkdir(exist_ok=True)
    with contextmanager(postgres.__wrapped__)() as server:
        for name, back_end in itertools.product(names or SAMPLES, ("delta", "postgres")):
            with tempfile.TemporaryDirectory() as folder:
                box = Sandbox(Path(folder).resolve())
                url = server.new_database() if back_end == "postgres" else None
                SAMPLES[name](box.on_postgres(url).configure(state=url) if url else box)
                pack(box, url, destination / f"{name}.{back_end}.tar.gz")
            print(f"Wrote {name}.{back_end}.tar.gz")


if __name__ == "__main__":
    write_samples(sys.argv[1], sys.argv[2:])
