import os
import threading
import time

import pytest

from flow_defs.sources.opening import source_of
from flow_defs.storage.sftp import SftpStore
from flow_defs_tests.servers.relay import Relay
from flow_defs_tests.servers.sftp import PASSWORD

ID = {"id": "int"}


def feed(box, sftp, settle=0, after=None, mode="append", **system):
    box.system("inbox", **sftp.system(box.root / "inbox", **system)).target(
        "t", ID, ["id"] if mode == "upsert" else None
    )
    box.pipeline("p", ID, "t", runtime={"files": {"settle_seconds": settle}, "after": after or {}})
    return box


def is_due(box):
    with box.services() as services:
        return source_of(services, services.project.pipeline("p")).poll(time.monotonic() + 10).is_due


def test_every_way_to_pin_a_key_and_to_log_in(box, sftp):
    other = (sftp.folder / "client.pub").read_text()
    logins = [
        {"host_keys": sftp.fingerprint("rsa")},
        {"host_keys": [other, f"[127.0.0.1]:{sftp.port} {sftp.host_key('rsa')}"]},
        {"private_key_file": None, "password": PASSWORD, "legacy_algorithms": True},
    ]
    for number, login in enumerate(logins):
        feed(box, sftp, **login).put(f"p/{number}.csv", f"id\n{number}\n")
        box.load("p")
    assert box.column("t", "id") == [0, 1, 2]


def test_an_unknown_host_key_is_refused_and_shown(box, sftp):
    feed(box, sftp, host_keys=[(sftp.folder / "client.pub").read_text()]).put("p/a.csv", "id\n1\n")
    logins = (sftp.folder / "log").read_text().count("Accepted")
    assert sftp.fingerprint() in box.run("p").error
    assert sftp.fingerprint("rsa") in box.cli("validate", "--connect").err
    assert (box.rows("t"), (sftp.folder / "log").read_text().count("Accepted")) == ([], logins)


def test_a_refused_login_is_not_repeated_and_shows_no_secret(box, sftp):
    feed(box, sftp, private_key_file=None, password="not the password")
    errors = [box.run("p").error for _ in range(3)]
    assert all("refused the login of feeds" in error and "not the password" not in error for error in errors)
    assert (sftp.folder / "log").read_text().count("Failed password") == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"host_keys": None}, "`host_keys` is missing"),
        ({"host_keys": ["ssh-ed25519"]}, "as ssh-keyscan prints it"),
        ({"url": "sftp://host/outbox"}, "sftp://user@host"),
        ({"url": "sftp://me:hunter22@host/outbox"}, "not in the URL"),
        ({"private_key_file": None}, "give `private_key_file` or `password`"),
    ],
)
def test_mistakes_in_the_system(box, sftp, change, words):
    shown = feed(box, sftp, **change).cli("validate").err
    assert words in shown and "hunter22" not in shown


def test_it_is_for_sources_and_archives_that_a_system_reaches(box, sftp):
    feed(box, sftp, after={"action": "archive", "archive_url": "sftp://other@elsewhere/done"})
    assert "no system has this user, host and port" in box.cli("validate").err
    assert "staging: give a folder, az://" in box.configure(staging=sftp.url("/x")).cli("validate").err


def test_a_file_settles_by_our_clock_whatever_its_time_says(box, sftp):
    feed(box, sftp, settle=0.5)
    for lines in ("id\n1\n", "id\n1\n2\n"):
        box.put("p/a.csv", lines, modified=1000)
        assert not is_due(box)
    time.sleep(0.5)
    box.put("p/b.csv", "id\n3\n", modified=time.time() + 9000)
    assert is_due(box)
    box.load("p", automatic=True)
    assert box.column("t", "id") == [1, 2, 3]


@pytest.mark.parametrize("automatic", [True, False])
def test_a_file_that_is_growing_loads_once_and_whole(box, sftp, automatic):
    file, done = feed(box, sftp, settle=0.4).put("p/a.csv", "id\n1"), threading.Event()

    def upload():
        while not done.wait(0.02):
            with file.open("a") as growing:
                growing.write("2\n1")

    threading.Thread(target=upload).start()
    result = box.run("p", automatic=automatic)
    done.set()
    assert (result.status, result.notes) == ("skipped", ["Waiting for p/a.csv to stop changing."])
    box.load("p", automatic=automatic)
    assert box.column("t", "id") == sorted(map(int, file.read_text().split()[1:]))


def test_a_file_that_grows_after_it_was_planned_is_not_loaded_in_part(box, sftp):
    file = feed(box, sftp).put("p/a.csv", "id\n1")
    assert box.run_with_pause("p", lambda: file.write_text("id\n12\n")).status == "failed"
    box.load("p")
    assert box.column("t", "id") == [12]


@pytest.mark.parametrize(("user", "download"), [("feeds", 1), ("feeds", 2), ("feeds", 3), ("restricted", 2)])
def test_a_file_that_is_replaced_during_a_download_is_not_archived_unread(box, sftp, monkeypatch, download, user):
    """With the same size and time, so that only its bytes tell. The downloads load it, copy it and check it."""
    feed(box, sftp, after={"action": "archive", "archive_url": "archive"}, mode="upsert", user=user)
    box.put("p/a.csv", "id\n1\n", modified=1000)
    blocks, downloads = SftpStore._blocks, []

    def replaced_meanwhile(store, *arguments):
        downloads.append(arguments)
        if len(downloads) == download:
            os.replace(box.put(".new", "id\n2\n", modified=1000), box.root / "inbox/p/a.csv")  # noqa: PTH105
        return blocks(store, *arguments)

    monkeypatch.setattr(SftpStore, "_blocks", replaced_meanwhile)
    box.load_all("p")
    archived = [(box.root / "archive" / path).read_text() for path in box.listing("archive")]
    assert (box.column("t", "id"), box.listing("inbox"), "id\n2\n" in archived) == ([1, 2], [], True)


def test_a_dropped_connection_is_an_outage(box, sftp, monkeypatch):
    with Relay(sftp.port) as relay:
        feed(box, sftp, port=relay.port).put("p/a.csv", "id\n" + "1234567\n" * 400_000)
        with monkeypatch.context() as patch:
            patch.setattr("flow_defs.storage.sftp._BLOCK_BYTES", 1 << 16)
            patch.setattr("flow_defs.sources.files.hashing.HashedStream.so_far", lambda stream: relay.cut())
            result = box.run("p", "errors.write_retries=1", "chunking.records=1000")
        assert (result.fault, box.statuses("p"), box.rows("t")) == ("outage", {"a.csv": "pending"}, [])
        relay.mend()
        assert box.load("p").records_read == 400_000
        relay.cut()
        relay.mend()
        assert box.run("p").status == "skipped"


def test_links_and_a_missing_folder(box, sftp):
    box.system("inbox", **sftp.system(box.root / "inbox")).target("t", ID)
    box.pipeline("p", ID, "t", "**/*.csv", runtime={"files": {"settle_seconds": 0}})
    folder = box.put("p/a.csv", "id\n1\n").parent
    (folder / "again").symlink_to(folder.parent)
    (folder / "b.csv").symlink_to(box.write("elsewhere.csv", "id\n2\n"))
    (folder / "dangling.csv").symlink_to("nowhere")
    assert [file.path for file in box.load("p").files] == ["p/a.csv", "p/b.csv"]
    folder.parent.rename(box.root / "gone")
    assert "does not exist" in box.run("p").error


def test_a_new_marker_tells_of_a_replacement_with_the_same_size_and_time(box, sftp):
    feed(box, sftp, mode="upsert").pipeline("p", ID, "t", source={"complete": {"marker": "{file}.done"}})
    for day, (number, status) in enumerate([(1, "succeeded"), (1, "skipped"), (2, "succeeded")]):
        box.put("p/a.csv", f"id\n{number}\n", modified=1000)
        box.put("p/a.csv.done", "", modified=2000 + day)
        assert [box.run("p").status, box.run("p").status] == [status, "skipped"]
    assert box.column("t", "id") == [1, 2]
