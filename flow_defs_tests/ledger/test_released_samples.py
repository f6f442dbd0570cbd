"""What a release has written opens whole in every later one. situations.py tells what happened in each sample.

These tests see only what a user sees, so that they outlast any change inside. Each runs on both back ends, and both
with the ledger and with only the journal. To save time most take two of those four ways; when a format changes, set
FLOW_ALL_SAMPLES=1 for them all.

A restored dump needs no `flow recover`. Its tables have new OIDs and row versions, but the release knew them by the
comment on a constraint, which a dump keeps.
"""

import json
import os

import httpx
import psycopg
import pytest
import yaml

from flow_defs_tests.ledger.samples import unpack_sample
from flow_defs_tests.sandbox import FLOW
from flow_defs_tests.servers.processes import free_port, running

# The good records of a.csv, b.csv and c.csv, as (id, qty).
A = [(1, 10)]
B = [(2, 20), (5, 50)]
C = [(1, 11), (5, 55), (6, 60)]
# The bad ones. Key 2 comes again in b.csv, so a replay that lost its place would show in `item`.
BAD_A = [("p/a.csv", 2, 200), ("p/a.csv", 3, 300)]
BAD_B = [("p/b.csv", 4, 400)]
MENDED = [(2, 200), (3, 300), (4, 400)]

WAYS = ["delta, ledger kept", "postgres, ledger lost", "delta, ledger lost", "postgres, ledger kept"]
in_every_way = pytest.mark.parametrize("way", WAYS, indirect=True)


@pytest.fixture(params=WAYS if os.environ.get("FLOW_ALL_SAMPLES") else WAYS[:2])
def way(request):
    return request.param


@pytest.fixture
def url(request, way):
    return request.getfixturevalue("database_url") if way.startswith("postgres") else None


@pytest.fixture
def lost(way):
    return way.endswith("lost")


@pytest.fixture
def released(box, url, lost):
    def unpack(name):
        unpack_sample(box, name, url)
        if lost:
            lose_ledger(box, url)
            for pipeline in box.listing("pipelines"):
                box.ask("recover", pipeline.removesuffix(".yaml"))
        return box

    return unpack


def lose_ledger(box, url):
    if not url:
        (box.root / ".flow/ledger.sqlite").unlink()
        return
    with psycopg.connect(url) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE starts_with(tablename, 'flow_')")
        connection.execute(f"DROP TABLE {', '.join(name for (name,) in tables)}")


def csv(*rows):
    return "id,qty\n" + "".join(f"{key},{qty}\n" for key, qty in rows)


def statuses(**by_stem):
    return {f"{stem}.csv": status for stem, status in by_stem.items()}


def open_errors(box):
    return sorted((error["file"], int(error["record"]["id"]), int(error["record"]["qty"])) for error in box.errors("p"))


def assert_rows(box, *, log=None, item=None):
    for target, rows in (("log", log), ("item", item)):
        if rows is not None:
            assert box.rows(target) == sorted(rows), target


def assert_arrived(box, rows):
    """`log` has each of these once, and `item` the last for each key."""
    assert_rows(box, log=rows, item=dict(rows).items())


def finish(box):
    """Runs until a run is skipped. Gives the number of records that were read."""
    read = 0
    for _ in range(5):
        result = box.run("p")
        if result.status == "skipped":
            return read
        assert result.status == "succeeded", result.error
        read += result.records_read
    pytest.fail("no run was skipped")


def replay(box, leaving=()):
    """Lifts the limit that made the records bad."""
    file = box.root / "pipelines/p.yaml"
    file.write_text(file.read_text().replace("max: '99'", "max: '999'"))
    box.load("p", "reprocess.replay=true")
    assert open_errors(box) == list(leaving)


def deliver_new(box):
    box.put("p/new.csv", csv((9, 90)))
    assert finish(box) == 1
    return [(9, 90)]


def assert_goes_on(box, rows, errors=BAD_A + BAD_B):
    """The replayed records land before the `rows` that overtook them, and a new file loads once."""
    assert_arrived(box, rows)
    assert open_errors(box) == errors
    replay(box)
    assert_arrived(box, [(key, qty) for _, key, qty in errors] + rows + deliver_new(box))


@in_every_way
@pytest.mark.parametrize("name", ["staging", "decided", "half_committed"])
def test_a_load_that_was_killed(released, lost, name):
    box = released(name)
    if not lost:
        assert box.statuses("p") == statuses(a="processed", b="processing")
    else:
        # Only a load that reached its decision is in the journal.
        assert box.statuses("p") == statuses(a="processed") | ({} if name == "staging" else statuses(b="pending"))
    # A decided load is finished from its staged files, without reading its input again.
    assert finish(box) == (3 if lost or name == "staging" else 0)
    assert box.statuses("p") == statuses(a="processed", b="processed")
    assert_goes_on(box, A + B)
    assert box.listing(".flow/staging") == []


def test_a_decision_that_reached_only_the_journal(released, lost):
    box = released("journalled")
    assert box.statuses("p") == statuses(a="processed", b="pending" if lost else "processing")
    assert finish(box) == 3
    assert_goes_on(box, A + B)


@in_every_way
def test_open_and_replayed_error_records(released):
    box = released("errors")
    still_open = [("p/a.csv", 2, 200), ("p/b.csv", 4, 400)]
    assert (box.statuses("p"), open_errors(box)) == (statuses(a="processed", b="processed"), still_open)
    assert finish(box) == 0
    assert_goes_on(box, [*A, (3, 30), *B], still_open)


def test_a_replay_yields_to_a_partition_that_was_overwritten_since(released):
    box = released("partitions")
    assert (box.statuses("p"), open_errors(box)) == (statuses(a="processed", b="processed"), BAD_A + BAD_B)
    assert finish(box) == 0
    replay(box)
    assert_rows(box, log=[*A, *B, (3, 300), (4, 400), *deliver_new(box)])


def test_a_replay_yields_to_a_later_overwrite_of_an_ordered_entity(released):
    box = released("ordered_overwrite")
    replay(box)
    assert_rows(box, item=[(1, 30), (4, 40)])


def test_a_reset_gives_a_new_history_the_versions_of_released_files(released):
    box = released("dated")
    project, pipeline = box.root / "flow.yaml", box.root / "pipelines/p.yaml"
    settings, definition = yaml.safe_load(project.read_text()), yaml.safe_load(pipeline.read_text())
    system = {name: value for name, value in settings["targets"]["item"].items() if name == "system"}
    settings["targets"]["versions"] = {"kind": "history", "of": "item"} | system
    definition["source"]["path"] = "p/{day:%Y%m%d}.csv"
    definition["outputs"] = [{"target": "item", "effective": "day"}]
    project.write_text(yaml.safe_dump(settings))
    pipeline.write_text(yaml.safe_dump(definition))
    box.load("p", "reprocess.reset=true")
    dated = box.ask("query", "SELECT qty, day(valid_from) AS d FROM versions WHERE year(valid_from) = 2026 ORDER BY 1")
    assert dated == [{"qty": 10, "d": 1}, {"qty": 30, "d": 3}]


@in_every_way
def test_part_way_through_a_reload(released):
    box = released("reloading")
    assert box.statuses("p") == statuses(a="processed", b="processed", c="pending")
    assert_rows(box, log=A + B + C, item=A)
    assert finish(box) == 6
    assert box.statuses("p") == statuses(a="processed", b="processed", c="processed")
    assert_goes_on(box, A + B + C)


def test_a_reload_from_an_archive_that_only_one_run_has_used(released):
    box = released("archived_once")
    finish(box)
    assert_arrived(box, A + B + C)


def test_replayed_records_that_one_table_has_lost(released):
    box = released("replay_lost")
    assert box.statuses("p") == statuses(a="processed", b="processed")
    assert finish(box) == 0
    assert_rows(box, log=[*A, *B, (3, 30), (4, 40)], item=[*A, *B, (3, 30)])
    assert open_errors(box) == [("p/a.csv", 2, 200), ("p/b.csv", 4, 400)]
    # Key 4 has a replay of its own, into the one table that lacks it, and this time without its correction.
    replay(box, leaving=[("p/a.csv", 2, 200)])
    replay(box)
    new = deliver_new(box)
    assert_rows(box, log=[*A, *B, (2, 200), (3, 30), (4, 40), *new], item=[*A, *B, (3, 30), (4, 400), *new])


def test_a_recovery_after_the_warehouse_was_lost(released):
    box = released("warehouse_lost")
    assert box.statuses("p") == statuses(a="processed", b="pending", c="pending")
    assert_arrived(box, A)
    assert finish(box) == 6
    assert_goes_on(box, A + B + C)


def test_a_table_source_with_a_reload_pending(released):
    box = released("table_source")
    assert box.statuses("feed") == statuses(a="processed", b="processed", c="processed")
    assert_rows(box, log=[], item=A + B)
    assert box.run("feed").status == "skipped"
    finish(box)
    assert_arrived(box, A + B + C)
    assert [error[1:] for error in open_errors(box)] == MENDED
    replay(box)
    box.put("feed/new.csv", csv((9, 90)))
    box.load("feed")
    assert finish(box) == 1
    assert_arrived(box, [*MENDED, *A, *B, *C, (9, 90)])


def test_requests_with_their_keys(released):
    box, port, token = released("requests"), free_port(), "a-token-for-tests"
    a, b = csv((1, 10), (2, 200), (3, 300)), csv((2, 20), (4, 400), (5, 50))

    def send(key, body):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "text/csv", "Idempotency-Key": key}
        return httpx.post(f"http://127.0.0.1:{port}/pipelines/p", content=body, headers=headers, timeout=60)

    with running([FLOW, "api", "--port", port], port, cwd=box.root, env=os.environ | {"FLOW_API_TOKEN": token}):
        answer = send("a", a).json()
        assert (answer["run_id"], [error["record"]["id"] for error in answer["errors"]]) == ("request-a-1", ["2", "3"])
        assert send("a", b).status_code == 409
        assert_rows(box, log=A, item=A + B)
        for key, body in [("b", b), ("new", csv((9, 90)))] * 2:
            assert send(key, body).status_code == 200
    assert_arrived(box, [*A, *B, (9, 90)])
    assert [error[1:] for error in open_errors(box)] == MENDED
    replay(box)
    assert_arrived(box, [*MENDED, *A, *B, (9, 90)])
    assert finish(box) == 0


def test_a_file_that_waits_for_a_reference(released, lost):
    box = released("waiting")
    # A failed run is not in the journal.
    assert box.statuses("p") == statuses(a="processed") | ({} if lost else statuses(b="failed"))
    assert open_errors(box) == ([] if lost else [("p/b.csv", 2, 20)])
    if not lost:
        assert box.run("p", "files.include_failed=false").status == "skipped"
    box.put("people/b.csv", csv((2, 0), (9, 0)))
    assert box.load("people").records_read == 2
    assert box.load("p", "files.include_failed=false").records_read == 2
    assert_rows(box, log=[(1, 10), (1, 11), (2, 20), *deliver_new(box)])
    assert open_errors(box) == []


def test_a_reset_of_a_released_file_does_not_undo_the_later_ones(released):
    box = released("reset")
    finish(box)
    before = box.rows("item")
    for path in ("p/a.csv", "p/b.csv"):
        box.load("p", "reprocess.reset=true", f"files.select={path}")
        assert box.rows("item") == before


def test_a_reset_that_is_half_done(released, lost):
    box = released("reset")
    # The journal has what a reset has loaded, but not what it has yet to.
    assert box.statuses("p") == statuses(a="processed", b="processed" if lost else "pending")
    assert finish(box) == (0 if lost else 3)
    assert_rows(box, item=A + B)
    assert open_errors(box) == BAD_A + BAD_B
    replay(box)
    # Without its second reading, b.csv is older than a.csv.
    assert_rows(box, item=[*A, (2, 200 if lost else 20), (3, 300), (4, 400), (5, 50), *deliver_new(box)])


def test_files_that_are_skipped_missing_or_pending(released, lost):
    box = released("passed_over")
    never_loaded = {} if lost else statuses(copy="processed", gone="missing", b="pending")
    assert box.statuses("p") == statuses(a="processed") | never_loaded
    assert finish(box) == 3
    notes = {file["path"]: file["note"] for file in box.ask("files", "p")}
    assert "the same bytes as p/a.csv" in notes["p/copy.csv"]
    assert_goes_on(box, A + B)


def test_files_on_their_way_to_the_archive(released, lost):
    box = released("archiving")
    # The third daily.csv was only listed, which the journal does not tell.
    assert box.statuses("p") == statuses(once="processed", late="processed", daily="processed" if lost else "pending")
    assert finish(box) == 3
    archived = ["p/daily.2.csv", "p/daily.3.csv", "p/daily.csv", "p/late.csv", "p/once.csv"]
    assert (box.listing("inbox"), box.listing("archive")) == ([], archived)
    # The bytes of its first delivery are still known.
    box.put("p/daily.csv", (box.root / "archive/p/daily.csv").read_bytes())
    assert finish(box) == 0
    assert_goes_on(box, [(7, 70), *A, *B, (8, 80), *C], [("p/daily.csv", *row) for row in MENDED])


def test_a_file_that_replaces_its_rows(released):
    box = released("replaced")
    assert (box.statuses("p"), open_errors(box)) == (statuses(a="processed", b="processed"), BAD_A + BAD_B)
    assert finish(box) == 0
    assert_arrived(box, A + B)
    box.put("p/b.csv", csv((2, 22), (6, 66)))
    assert finish(box) == 2
    assert_goes_on(box, [*A, (2, 22), (6, 66)], BAD_A)


def test_a_full_read(released):
    box = released("full_read")
    assert box.statuses("p") == statuses(a="processed", b="processed", old="processed")
    assert_rows(box, log=A + B)
    assert open_errors(box) == BAD_A + BAD_B
    replay(box)
    assert_rows(box, log=A + B + MENDED)
    box.put("p/new.csv", csv((9, 90)))
    # A full read is never skipped.
    assert box.load("p").records_read == 7
    assert_rows(box, log=[*A, *B, *MENDED, (9, 90)])


def test_targets_that_were_started_afresh(released, lost):
    box = released("afresh")
    # The journal's chain begins again at a fresh start.
    assert box.statuses("p") == statuses(a="processed") | ({} if lost else statuses(b="pending", old="processed"))
    assert_arrived(box, A)
    assert open_errors(box) == BAD_A
    assert finish(box) == 3
    assert_goes_on(box, A + B)


def test_an_error_record_in_the_outbox(released, lost):
    box = released("outbox")
    assert box.statuses("p") == statuses(a="processed", b="processed")
    assert finish(box) == 0
    lines = [line for file in box.root.glob("desk/bad/p/*.jsonl") for line in file.read_text().splitlines()]
    # The journal does not tell which were delivered, so they all go again.
    waiting = box.errors("p") if lost else box.errors("p", "--file", "p/b.csv")
    assert sorted(json.loads(line)["id"] for line in lines) == sorted(error["id"] for error in waiting)
    assert_goes_on(box, A + B)
