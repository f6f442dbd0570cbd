"""Makes the data, runs Flow Defs beside its peers, checks the row counts, and prints ratios and peak memory."""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial

from benchmarks import api, changes, existing_table, extremes, feeds, idle, servers, snapshots, spellings
from benchmarks.harness import (
    BIN,
    HERE,
    WORK,
    Command,
    Line,
    Measure,
    data,
    expect_rows,
    file_project,
    fresh,
    median_of,
    peer,
    project,
    timed,
)
from flow_defs_tests.servers.gnupg import PASSPHRASE, pgp_sender
from flow_defs_tests.servers.sftp import sftp_server

ENTITY = {"kind": "entity", "key": ["id"]}
_TICK = """
import sys, dagster as dg, flow_defs
defs = flow_defs.load_definitions(sys.argv[1])
context = dg.build_sensor_context(dg.DagsterInstance.ephemeral(), definitions=defs)
tick = defs.resolve_sensor_def("load_sync").evaluate_tick(context)
assert tick.skip_message
"""
_LOAD = """
import sys, flow_defs
assert len(flow_defs.load_definitions(sys.argv[1]).get_repository_def().get_all_jobs()) > 200
"""


class Cases:
    def __init__(self, rows: int, repeats: int, days: int) -> None:
        self.rows, self.repeats, self.days = rows, repeats, days

    @cache  # noqa: B019
    def ours(self, rows: int, bad: float, files: int = 1) -> Measure:
        """Each run is the first of a new project, so it also pays for making the ledger and the Dagster instance."""
        folder, sound = data(rows, bad, files)
        measure = median_of(
            self.repeats if rows <= self.rows else 1, lambda: timed(file_project(fresh("flow"), folder))
        )
        expect_rows(WORK / "flow/warehouse/patient", sound)
        return measure

    def theirs(self, script: str, table: str, bad: float, *arguments: str, times: int = 1) -> Measure:
        folder, sound = data(self.rows * times, bad)
        measure = median_of(
            self.repeats if times == 1 else 1,
            lambda: timed(peer(script, folder / "patients.csv", fresh("peer"), *arguments)),
        )
        expect_rows(WORK / "peer" / table, sound)
        return measure

    @cached_property
    def dagster_import(self) -> Measure:
        return median_of(5, lambda: timed([sys.executable, "-c", "import dagster"]))

    def append(self) -> Iterator[Line]:
        ours = self.ours(self.rows, 0.01)
        yield "Flow Defs, 1% bad", ours, ""
        for name, arguments in {
            "Floe": ("floe_run.py", "patient", 0.01),
            "dlt, Arrow path, clean file": ("dlt_arrow.py", "data/patient", 0, "append"),
            "pandas script": ("pandas_script.py", "patient", 0.01),
            "DuckDB script with store_rejects": ("duckdb_script.py", "patient.parquet", 0.01),
            "bare Polars conversion": ("bare_polars.py", "patient.parquet", 0.01),
        }.items():
            theirs = self.theirs(*arguments)
            yield name, theirs, f"Flow Defs is {theirs.seconds / ours.seconds:.2f} times as fast"

    def readers(self) -> Iterator[Line]:
        file = data(self.rows, 0.01)[0] / "patients.csv"
        for library in ("Polars", "Arrow", "DuckDB"):
            command = peer("csv_readers.py", file, library)
            yield f"only splitting the file, {library}", median_of(self.repeats, partial(timed, command)), ""

    def large(self) -> Iterator[Line]:
        ours, floe = self.ours(self.rows * 4, 0.01), self.theirs("floe_run.py", "patient", 0.01, times=4)
        yield f"Flow Defs, {self.rows * 4:,} rows", ours, ""
        yield "Floe, the same", floe, f"Flow Defs is {floe.seconds / ours.seconds:.2f} times as fast"

    def formats(self) -> Iterator[Line]:
        return spellings.against_plain_csv(self.rows * 2 // 5, self.repeats)

    def errors(self) -> Iterator[Line]:
        return extremes.error_records(self.rows // 5)

    def wide(self) -> Iterator[Line]:
        return extremes.columns(self.repeats)

    def keys(self) -> Iterator[Line]:
        return extremes.few_keys(self.rows * 4, self.repeats)

    def api(self) -> Iterator[Line]:
        return api.requests()

    def console(self) -> Iterator[Line]:
        # Last, and imported late: it makes this process large, which the next child's peak memory would count.
        from benchmarks import console

        return console.pages(self.rows // 50, self.rows // 5)

    def idle(self) -> Iterator[Line]:
        return idle.sensors()

    def files(self) -> Iterator[Line]:
        many = self.ours(self.rows, 0.01, 10_000)
        yield (
            "the rows as 10,000 files",
            many,
            f"{many.seconds / self.ours(self.rows, 0.01).seconds:.2f} times one file",
        )

    def bad(self) -> Iterator[Line]:
        clean, bad = self.ours(self.rows, 0), self.ours(self.rows, 0.1)
        yield "clean file", clean, ""
        yield "10% bad", bad, f"{bad.seconds / clean.seconds:.2f} times the clean file"

    def upsert(self) -> Iterator[Line]:
        """Every eleventh id: they lie in all of the table's files, and a tenth of them are new."""
        (stored, _), (changed, count) = data(self.rows, 0), data(self.rows // 10, 0, id_step=11)
        expected = self.rows + count - len(range(0, self.rows, 11))
        changes_file = WORK / "changes" / "changes.csv"
        shutil.copy(changed / "patients.csv", fresh("changes") / "changes.csv")

        def ours() -> Measure:
            timed(file_project(fresh("flow"), stored, ENTITY))
            return timed(file_project(WORK / "flow", changes_file.parent, ENTITY))

        def theirs() -> Measure:
            timed(peer("dlt_arrow.py", stored / "patients.csv", fresh("peer"), "merge"))
            return timed(peer("dlt_arrow.py", changes_file, WORK / "peer", "merge"))

        flow, dlt = median_of(self.repeats, ours), median_of(self.repeats, theirs)
        expect_rows(WORK / "flow/warehouse/patient", expected)
        expect_rows(WORK / "peer/data/patient", expected)
        yield "Flow Defs, upsert of a tenth", flow, ""
        yield "dlt, merge into Delta", dlt, f"Flow Defs is {dlt.seconds / flow.seconds:.2f} times as fast"

    def snapshot(self) -> Iterator[Line]:
        """The second day's snapshot, and the last day's."""
        rows = self.rows * 2 // 5
        days = [snapshots.make_day(day, rows, folder) for folder in [fresh("changes")] for day in (0, 1)]

        def theirs(path: str) -> Measure:
            timed(peer("dlt_scd2.py", days[0], fresh("peer"), path))
            measure = timed(peer("dlt_scd2.py", days[1], WORK / "peer", path))
            if int((WORK / "last.log").read_text().split()[-1]) != snapshots.versions_after(2, rows):
                sys.exit("dlt has the wrong number of versions.")
            return measure

        inbox, command = snapshots.snapshot_project()

        def again() -> Measure:
            snapshots.restore("kept")
            return timed(command)

        measures = []
        for day in range(self.days):
            file = snapshots.make_day(day, rows, inbox)
            if day in (1, self.days - 1):
                snapshots.keep("kept")
                measures.append(median_of(self.repeats, again))
                expect_rows(WORK / "flow/warehouse/member_history", snapshots.versions_after(day + 1, rows))
            else:
                timed(command)
            file.unlink()
        second, last = measures[0], measures[-1]
        yield f"Flow Defs, second snapshot of {rows:,} rows, with history", second, ""
        # Its default path takes minutes, so once is enough.
        for path, dlt in (("Arrow", median_of(self.repeats, lambda: theirs("arrow"))), ("default", theirs("default"))):
            ratio = dlt.seconds / second.seconds
            yield f"dlt, scd2 into DuckDB, {path} path", dlt, f"Flow Defs is {ratio:.2f} times as fast"
        yield f"Flow Defs, snapshot {self.days}", last, f"{last.seconds / second.seconds:.2f} times the second"

    def late(self) -> Iterator[Line]:
        return snapshots.out_of_order(self.rows * 2 // 5, self.repeats)

    def postgres(self) -> Iterator[Line]:
        (folder, sound), (clean, _) = data(self.rows, 0.01), data(self.rows, 0)
        with servers.postgres() as url:

            def psql(statement: str) -> list[str]:
                return ["psql", url, "-Atq", "-v", "ON_ERROR_STOP=1", "-c", statement]

            def ours() -> Measure:
                timed(psql("DROP TABLE IF EXISTS patient; CHECKPOINT"))
                systems = {"dw": {"type": "postgres", "url": url}}
                return timed(file_project(fresh("flow"), folder, {"kind": "dataset", "system": "dw"}, systems=systems))

            def copy() -> Measure:
                timed(psql("TRUNCATE patient; CHECKPOINT"))
                return timed(psql(f"\\copy patient FROM '{clean}/patients.csv' CSV HEADER"))

            flow = median_of(self.repeats, ours)
            if int(subprocess.check_output(psql("SELECT count(*) FROM patient"))) != sound:
                sys.exit("The PostgreSQL table has the wrong number of rows.")
            bare = median_of(self.repeats, copy)
        yield "psql \\copy, clean file", bare, ""
        yield "Flow Defs into PostgreSQL", flow, f"{flow.seconds / bare.seconds:.2f} times psql"

    def small(self) -> Iterator[Line]:
        yield "import dagster", self.dagster_import, ""
        yield self._beside_import("100 rows, a project's first run", self.ours(100, 0))

        def later_run() -> Measure:
            inbox = fresh("changes")
            command = file_project(fresh("flow"), inbox)
            for step in (1, 2):
                shutil.copy(data(100, 0, id_step=step)[0] / "patients.csv", inbox / f"{step}.csv")
                measure = timed(command)
            return measure

        yield self._beside_import("100 rows, a later run", median_of(self.repeats, later_run))

    def scale(self) -> Iterator[Line]:
        root = fresh("flow")
        timed(file_project(root, data(100_000, 0, 100_000)[0]))
        tick = median_of(self.repeats, lambda: timed([sys.executable, "-c", _TICK, root]))
        yield self._beside_import("a process with one idle tick, 100,000 files", tick)
        text = (root / "pipelines/load.yaml").read_text() + "steps:\n- filter: balance >= 0\n- map: {mrn: lower(mrn)}\n"
        for number in range(199):
            (root / f"pipelines/{number}.yaml").write_text(text.replace("name: load", f"name: load_{number}"))
        yield self._beside_import(
            "a process that loads 200 pipelines",
            median_of(self.repeats, lambda: timed([sys.executable, "-c", _LOAD, root])),
        )

    def kafka(self) -> Iterator[Line]:
        """Start-up is what each side takes for one message in every partition."""
        many = min(self.rows, 2_500_000)
        pairs = zip(self._backlog(4 * len(servers.TOPICS)), self._backlog(many), strict=True)
        flow, bare = (whole.less(start_up) for start_up, whole in pairs)
        yield f"bare consume loop, {many:,} messages, less start-up", bare, ""
        yield "Flow Defs, the same", flow, f"{flow.seconds / bare.seconds:.2f} times the loop"

    def _backlog(self, count: int) -> tuple[Measure, Measure]:
        with servers.kafka(count) as address:
            source = {"type": "kafka", "bootstrap_servers": address}, {"topics": servers.TOPICS}
            target = {"kind": "dataset"}, servers.MESSAGE_COLUMNS
            flow = median_of(self.repeats, lambda: timed(project(fresh("flow"), *source, *target)))
            expect_rows(WORK / "flow/warehouse/patient", count)
            loop = [BIN / "python", HERE / "peers/bare_consumer.py", address, str(count), *servers.TOPICS]
            return flow, median_of(self.repeats, lambda: timed(loop))

    def debezium(self) -> Iterator[Line]:
        messages = min(self.rows // 5, 1_000_000)
        for name in ("JSON", "Avro"):
            flow, loop = changes.backlog(messages, self.repeats, as_avro=name == "Avro")
            yield f"a loop that deserializes {messages:,} change events in {name}", loop, ""
            yield "Flow Defs, the same into an entity", flow, f"{loop.seconds / flow.seconds:.2f} times as fast"

    def refused(self) -> Iterator[Line]:
        rows = self.rows // 10
        clean, refused = existing_table.clean_and_refused(rows, self.repeats)
        yield f"{rows:,} rows into a table that someone else owns", clean, ""
        yield "the same, with 1% refused", refused, f"{refused.seconds / clean.seconds:.2f} times the clean load"

    @property
    def _gigabyte(self) -> int:
        """The rows of a 1 GB file, at the default size."""
        return self.rows * 12 // 5

    def _feed(self, make_project: Callable[[], Command], rows: int) -> Measure:
        measure = median_of(self.repeats, lambda: timed(make_project()))
        expect_rows(WORK / "flow/warehouse/patient", data(rows, 0.01)[1])
        return measure

    @cached_property
    def _local_gigabyte(self) -> Measure:
        return self._feed(lambda: file_project(fresh("flow"), data(self._gigabyte, 0.01)[0]), self._gigabyte)

    def sftp(self) -> Iterator[Line]:
        folder, local = data(self._gigabyte, 0.01)[0], self._local_gigabyte
        with sftp_server(fresh("sftp")) as server:
            download = median_of(self.repeats, lambda: timed(feeds.openssh_download(server, folder / "patients.csv")))
            ours = self._feed(lambda: feeds.feed_project(server.system(folder)), self._gigabyte)
        yield f"{self._gigabyte:,} rows from a local file", local, ""
        yield "OpenSSH's sftp, downloading that", download, ""
        yield (
            "Flow Defs over SFTP",
            ours,
            f"{ours.seconds / (local.seconds + download.seconds):.2f} times the two together",
        )

    def pgp(self) -> Iterator[Line]:
        file, local = fresh("changes") / "patients.csv.pgp", self._local_gigabyte
        with pgp_sender() as sender:
            plain = data(self._gigabyte, 0.01)[0] / "patients.csv"
            timed(sender.command("-z", "1", "--sign", "-u", "=acme", "--encrypt", "-r", "=ours", "-o", file, plain))
            decrypt = sender.command("--passphrase", PASSPHRASE, "--decrypt", "-o")
            gpg = median_of(self.repeats, lambda: timed([*decrypt, fresh("peer") / "patients.csv", file]))
            system = {"type": "files", "url": str(file.parent), "pgp": sender.settings()}
            ours = self._feed(lambda: feeds.feed_project(system), self._gigabyte)
        yield "gpg, decrypting and verifying that", gpg, ""
        yield (
            "Flow Defs with PGP",
            ours,
            f"{ours.seconds / (local.seconds + gpg.seconds):.2f} times gpg and the local load",
        )

    def fixed(self) -> Iterator[Line]:
        folder, csv = feeds.fixed_width_copy(data(self.rows, 0.01)[0]), self.ours(self.rows, 0.01)
        ours = self._feed(lambda: feeds.fixed_width_project(folder), self.rows)
        yield f"{self.rows:,} rows at fixed widths", ours, f"{ours.seconds / csv.seconds:.2f} times CSV"

    def _beside_import(self, name: str, measure: Measure) -> Line:
        return name, measure, f"{measure.seconds / self.dagster_import.seconds:.2f} times the import"


def main() -> None:
    names = ["append", "readers", "large", "files", "bad", "upsert", "snapshot", "postgres", "small", "scale", "kafka"]
    names += ["formats", "errors", "wide", "keys", "api", "idle", "debezium", "refused", "sftp", "pgp", "fixed"]
    names += ["late", "console"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"Any of {', '.join(names)}. Default: all.")
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--days", type=int, default=100, help="Of snapshots.")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(names):
        parser.error(f"there is no case {unknown.pop()}")
    WORK.mkdir(parents=True, exist_ok=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", HERE.parent / "flow_defs"], check=True)
    cases = Cases(arguments.rows, arguments.repeats, arguments.days)
    print("| Work | Seconds | CPU seconds | Peak MB | Ratio |\n|---|--:|--:|--:|---|")
    for name in arguments.cases or names:
        for work, measure, ratio in getattr(cases, name)():
            cpu = f"{measure.cpu_seconds:.2f}" if measure.cpu_seconds else ""
            memory = f"{measure.megabytes:,.0f}" if measure.megabytes else ""
            print(f"| {work} | {measure.seconds:.2f} | {cpu} | {memory} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
