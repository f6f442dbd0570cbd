"""A file is not taken while it is open for writing, and what is written to it late is never destroyed."""

import errno
import fcntl
import subprocess
import sys

import pytest

from flow_defs.sources.files import source
from flow_defs.storage import local, writers

SCHEMA = {"id": "int", "amount": "decimal(9,2)"}
START, REST = "id,amount\n1,5\n2,12", "34.56\n"


def project(box, action, mode="append", **more):
    source = {"read": "incremental"}
    box.target("t", SCHEMA).pipeline(
        "p", SCHEMA, {"target": "t", "mode": mode}, source=source, runtime={"after": {"action": action}}, **more
    )
    return box.put("p/a.csv", START)


def refuse_leases(monkeypatch, number):
    def refusing(descriptor, command, argument):
        raise OSError(number, "refused")

    monkeypatch.setattr(fcntl, "fcntl", refusing)


@pytest.mark.parametrize("refusal", [None, errno.EACCES, errno.EINVAL], ids=["lease", "another owner", "no leases"])
def test_an_upload_that_is_still_open_waits_in_a_run_by_hand(box, monkeypatch, refusal):
    file = project(box, "archive")
    box.put("p/b.csv", "id,amount\n3,1\n")
    if refusal:
        refuse_leases(monkeypatch, refusal)
    script = "import sys; file = open(sys.argv[1], 'a'); print(flush=True); file.write(sys.stdin.read()); file.close()"
    with subprocess.Popen(
        [sys.executable, "-c", script, file], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as sender:
        sender.stdout.readline()
        with (box.root / "inbox/p/b.csv").open():
            assert "p/a.csv: still open for writing" in box.load("p").notes[0]
        assert box.statuses("p") == {"a.csv": "pending", "b.csv": "processed"}
        sender.communicate(REST.encode())
    box.load("p")
    assert str(max(box.column("t", "amount"))) == "1234.56"
    assert (box.root / "archive/p/a.csv").read_text() == START + REST


def test_an_open_file_holds_back_an_overwrite(box):
    file = project(box, "keep", "overwrite")
    box.put("p/b.csv", "id,amount\n3,1\n")
    with file.open("a"):
        assert box.run("p").status == "skipped"


@pytest.mark.parametrize("action", ["archive", "delete"])
@pytest.mark.parametrize("grows", [True, False])
def test_a_file_that_is_opened_after_it_was_read_stays(box, monkeypatch, action, grows):
    file, opened, clean_up_files = project(box, action), [], source.clean_up_files

    def open_then_clean_up(services, *more):
        if services.ledger.files.with_after_action("p") and not opened:
            opened.append(file.open("a"))
        return clean_up_files(services, *more)

    monkeypatch.setattr(source, "clean_up_files", open_then_clean_up)
    assert "p/a.csv is open for writing" in box.load("p").warnings[0]
    with opened[0] as sender:
        sender.write(REST * grows)
    result = box.run("p")
    if grows:
        assert (result.status, "p/a.csv" in result.error, file.read_text()) == ("failed", True, START + REST)
    else:
        assert (result.status, box.listing("inbox"), len(box.rows("t"))) == ("skipped", [], 2)


def test_a_file_that_is_opened_at_the_last_moment_is_put_back(tmp_path):
    store = local.LocalStore(tmp_path)
    store.write("a.csv", START.encode())
    with (tmp_path / "a.csv").open("a") as sender:
        with pytest.raises(local.StillWrittenError):
            store.delete_version("a.csv", store.entry("a.csv").version)
        sender.write(REST)
    assert [file.read_text() for file in tmp_path.iterdir()] == [START + REST]


@pytest.mark.parametrize("action", ["archive", "delete"])
def test_where_a_writer_could_be_hidden_a_deleted_file_is_held_for_a_day(box, monkeypatch, action):
    refuse_leases(monkeypatch, errno.EACCES)
    monkeypatch.setattr(writers, "_descriptors", list)
    file = project(box, action)
    box.put("p/b.csv", "id,amount\n3,1\n")
    with file.open("a") as sender:
        assert box.load("p").warnings == []
        sender.write(REST)
    assert len(box.listing("inbox")) == 2
    monkeypatch.setattr(local, "_HELD_SECONDS", 0)
    result = box.run("p")
    [kept] = box.listing("inbox")
    assert (result.status, "p/a.csv was written to" in result.warnings[0], kept in result.warnings[0]) == (
        "skipped",
        True,
        True,
    )
    assert (box.root / "inbox" / kept).read_text() == START + REST


def test_what_a_spark_job_keeps_beside_its_data_is_not_listed(box):
    box.target("t", SCHEMA).pipeline("p", SCHEMA, "t", path="p/**")
    for name in (
        "part-0.csv",
        "_own.csv",
        "_SUCCESS",
        "_started_1",
        "d/_committed_1",
        "_temporary/0/a.csv",
        "d/_delta_log/0.json",
    ):
        box.put(f"p/{name}", "id,amount\n")
    box.load("p")
    assert sorted(box.statuses("p")) == ["_own.csv", "part-0.csv"]


@pytest.mark.parametrize("action", ["archive", "delete"])
def test_a_full_read_cannot_remove_its_files(box, action):
    box.target("t", SCHEMA).pipeline("p", SCHEMA, "t", source={"read": "full"})
    outcome = box.cli("run", "p", "--set", f"after.action={action}")
    assert (outcome.status, "read: full" in outcome.err) == (2, True)
