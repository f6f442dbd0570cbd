"""What becomes of a file after its load: archiving, deleting and retention."""

import pytest

from flow_defs.load.protocol import Loader
from flow_defs.problems import DefinitionError
from flow_defs.storage.local import LocalStore
from flow_defs_tests.sources.inbox import ID, Inbox, archiving, ids

pytestmark = pytest.mark.usefixtures("any_ledger")


@pytest.fixture
def box(box):
    box.target("t", ID).pipeline("p", ID, "t", path="p/*.csv")
    return box


@pytest.fixture(params=["folder", "s3"])
def inbox(request, box):
    return Inbox(box, request.getfixturevalue("bucket") if request.param == "s3" else None)


def test_the_same_name_after_archiving(box, inbox):
    for delivery, status in ((1, "succeeded"), (2, "succeeded"), (2, "skipped"), (1, "skipped")):
        inbox.put("a.csv", delivery)
        result = box.run("p", *archiving(inbox))
        assert (result.status, inbox.names()) == (status, [])
        assert (status == "skipped") == any("not loaded" in note for note in result.notes)
    assert ids(box) == [1, 2]
    assert inbox.names("archive") == ["a.2.csv", "a.3.csv", "a.4.csv", "a.csv"]
    assert box.ask("files", "p")[0]["archived_to"] == f"{inbox.archive}/p/a.4.csv"


def test_failed_archiving_is_finished_by_the_next_run(box):
    obstacle = box.write("archive", "not a folder")
    box.put("p/a.csv", "id\n1\n")
    assert "could not be archived" in box.load("p", "after.action=archive").warnings[0]
    obstacle.unlink()
    assert box.run("p").status == "skipped"
    assert (ids(box), box.listing("inbox"), box.listing("archive")) == ([1], [], ["p/a.csv"])


@pytest.mark.parametrize("action", ["archive", "delete"])
def test_a_file_replaced_after_reading_stays(box, inbox, action):
    inbox.put("a.csv", 1)
    with box.services() as services:
        loader = Loader(box.new_run(services, "p", *archiving(inbox), f"after.action={action}"))
        plan = loader.begin()
        loader.stage(plan, 0)
        inbox.put("a.csv", 2)
        assert loader.conclude(plan).status == "succeeded"
    assert (inbox.names(), inbox.names("archive")) == (["a.csv"], [])
    box.load("p", "files.on_change=append", "after.action=delete")
    assert (ids(box), inbox.names()) == ([1, 2], [])


def test_a_file_stays_until_every_pipeline_has_it(box):
    box.pipeline("p", ID, "t", runtime={"after": {"action": "archive"}})
    box.target("u", ID).pipeline("q", ID, "u", path="**/*.csv")
    box.put("p/a.csv", "id\n1\n")
    box.load("p")
    assert box.listing("inbox") == ["p/a.csv"]
    box.load("q")
    assert (box.listing("inbox"), box.listing("archive")) == ([], ["p/a.csv"])
    assert box.ask("files", "q")[0]["status"] == "processed"


def test_external_and_full_reads_leave_files_alone(box):
    box.put("p/a.csv", "id\n1\n")
    box.load("p", "after.action=delete", "after.external=true")
    box.pipeline("p", ID, {"target": "t", "mode": "overwrite"}, source={"read": "full"})
    box.put("p/b.csv", "id\n2\n")
    for _ in range(2):
        assert box.load("p").records_read == 2
    assert (ids(box), len(box.listing("inbox"))) == ([1, 2], 2)
    with pytest.raises(DefinitionError, match="part of its"):
        box.run("p", "files.select=p/a.csv")


def test_an_archive_and_error_records_inside_the_inbox_are_not_read_back(box):
    errors = {"mode": "forgiving", "to": [{"system": "inbox", "path": "rejects"}]}
    box.pipeline("p", ID, "t", path="**/*", runtime={"errors": errors})
    box.put("a.csv", "id\n1\nx\n")
    box.load("p", "after.action=archive", "after.archive_url=inbox/done")
    assert box.run("p").status == "skipped"


def test_retention_removes_only_what_this_pipeline_archived(box):
    box.write("archive/p/a.csv", "someone else's")
    box.put("p/a.csv", "id\n1\n")
    box.load("p", "after.action=archive", "after.retention_days=1")
    assert box.listing("archive") == ["p/a.2.csv", "p/a.csv"]
    box.run("p", "after.retention_days=0")
    assert box.listing("archive") == ["p/a.csv"]


def test_a_name_that_returns_the_moment_it_was_archived_is_a_new_delivery(box, monkeypatch):
    box.put("p/a.csv", "id\n1\n")
    delete_version = LocalStore.delete_version
    with monkeypatch.context() as patch:
        patch.setattr(
            LocalStore, "delete_version", lambda *given: delete_version(*given) or box.put("p/a.csv", "id\n2\n")
        )
        box.load("p", "after.action=archive")
    box.load("p")
    assert ids(box) == [1, 2]


def two_readers(box, first, second):
    box.target("u", ID).pipeline("q", ID, "u", path="p/*", runtime={"after": second})
    box.pipeline("p", ID, "t", runtime={"after": first})
    box.put("p/a.csv", "id\n1\n")
    box.load("p")


@pytest.mark.parametrize("url", ["archive", "other"])
def test_each_pipeline_gets_the_archive_that_it_asked_for(box, url):
    two_readers(box, {"action": "archive", "retention_days": 1}, {"action": "archive", "archive_url": url})
    box.load("q")
    assert (box.listing("inbox"), box.listing("archive"), box.listing(url)) == ([], ["p/a.csv"], ["p/a.csv"])
    box.run("p", "after.retention_days=0")
    assert box.listing(url) == ["p/a.csv"]
    assert box.ask("files", "q")[0]["archived_to"] == f"{url}/p/a.csv"
    assert box.ask("files", "p")[0]["archived_to"] == ("archive/p/a.csv" if url == "archive" else None)


def test_a_delete_that_is_still_owed_follows_the_pipeline(box):
    two_readers(box, {"action": "delete"}, {})
    box.pipeline("p", ID, "t")
    box.load("q")
    assert box.listing("inbox") == ["p/a.csv"]


@pytest.mark.parametrize("url", ["inbox", "./inbox/p/"])
def test_an_archive_that_would_be_read_back_is_refused(box, url):
    box.pipeline("p", ID, "t", path="p/**/*.csv", runtime={"after": {"action": "archive", "archive_url": url}})
    assert "its own archive" in box.cli("validate").err


def test_clean_up_spares_files_that_are_not_its_own(box):
    foreign = ["errors/p/2026-01-02.csv", ".flow/staging/p/2026/a.csv"]
    for path in foreign:
        box.write(path, "mine")
    box.put("p/a.csv", "id\n1\n")
    box.load("p")
    assert all((box.root / path).exists() for path in foreign)


@pytest.mark.parametrize("any_ledger", ["sqlite"], indirect=True)
def test_keys_with_empty_folders_are_loaded_and_archived_inside_the_archive(box, bucket, tmp_path):
    box.system("inbox", type="files", url=f"{bucket.url}/in", endpoint_url=bucket.endpoint)
    box.pipeline("p", ID, "t", path="**/*.csv", runtime={"after": {"action": "archive", "archive_url": "archive"}})
    for number, key in enumerate(["a//b.csv", f"{tmp_path}/c.csv"]):
        bucket.put(f"in/{key}", f"id\n{number}\n")
    box.load("p")
    assert (ids(box), box.listing("archive")) == ([0, 1], ["a/b.csv", f"{tmp_path}/c.csv"[1:]])


@pytest.mark.parametrize("action", ["archive", "delete"])
def test_a_full_read_cannot_remove_its_files(box, action):
    box.target("t", {"id": "int"})
    output, runtime = {"target": "t", "mode": "overwrite"}, {"after": {"action": action}}
    box.pipeline("p", {"id": "int"}, output, source={"read": "full"}, runtime=runtime)
    file = box.put("p/a.csv", "id\n1\n")
    outcome = box.cli("run", "p")
    assert (outcome.status, f"cannot {action} them" in outcome.err, file.exists()) == (2, True, True)


def test_a_file_that_another_pipeline_only_skipped_is_not_deleted_after_it_was_away(box):
    schema = {"id": "int"}
    box.target("kept", schema).target("other", schema)
    box.pipeline("keeps", schema, "kept", path="in/*", runtime={"files": {"on_change": "skip"}})
    box.put("in/a.csv", "id\n1\n")
    box.load("keeps")
    box.put("in/a.csv", "id\n22\n")
    assert box.run("keeps").status == "skipped"
    (box.root / "inbox/in").rename(box.root / "away")
    box.ask("sync", "keeps")
    (box.root / "away").rename(box.root / "inbox/in")
    box.pipeline("deletes", schema, "other", path="in/*", runtime={"after": {"action": "delete"}})
    box.load("deletes")
    assert box.listing("inbox") == ["in/a.csv"]
