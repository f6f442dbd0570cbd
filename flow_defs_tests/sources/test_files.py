"""Each file is loaded exactly once, whatever its name, its timestamp or the moment at which it arrives."""

import os
import time

import pytest

from flow_defs.load.protocol import Loader
from flow_defs.problems import DefinitionError
from flow_defs.sources.files.patterns import Pattern
from flow_defs.storage.local import LocalStore
from flow_defs.transaction.progress import Progress
from flow_defs_tests.sandbox import Sandbox

pytestmark = pytest.mark.usefixtures("any_ledger")

ID = {"id": "int"}


class Inbox:
    """The source system, as a folder or as a bucket."""

    def __init__(self, box, bucket=None):
        self.box, self.bucket = box, bucket
        self.archive = f"{bucket.url}/archive" if bucket else "archive"
        if bucket:
            box.system("inbox", type="files", url=f"{bucket.url}/inbox", endpoint_url=bucket.endpoint)

    def put(self, name, *ids):
        content = "id\n" + "".join(f"{number}\n" for number in ids)
        self.bucket.put(f"inbox/p/{name}", content) if self.bucket else self.box.put(f"p/{name}", content)

    def names(self, folder="inbox"):
        found = (
            [key.removeprefix(f"{folder}/") for key in self.bucket.keys(folder)]
            if self.bucket
            else self.box.listing(folder)
        )
        return [name.removeprefix("p/") for name in found]


@pytest.fixture
def box(box):
    box.target("t", ID).pipeline("p", ID, "t", path="p/*.csv")
    return box


@pytest.fixture(params=["folder", "s3"])
def inbox(request, box):
    return Inbox(box, request.getfixturevalue("bucket") if request.param == "s3" else None)


def archiving(inbox):
    return "after.action=archive", f"after.archive_url={inbox.archive}"


def ids(box):
    return box.column("t", "id")


def test_a_late_file_with_an_old_timestamp_and_an_early_name(box):
    box.put("p/m.csv", "id\n1\n")
    box.load("p")
    box.put("p/z.csv", "id\n2\n", modified=1)
    box.put("p/!first.CSV", "id\n3\n", modified=2)
    assert [file.path for file in box.load("p").files] == ["p/z.csv", "p/!first.CSV"]
    assert box.run("p").status == "skipped"
    assert ids(box) == [1, 2, 3]


@pytest.mark.parametrize("any_ledger", ["sqlite"], indirect=True)
def test_more_than_a_page_of_keys(box, bucket):
    inbox = Inbox(box, bucket)
    for number in range(1005):
        inbox.put(f"{number:04}.csv", number)
    box.load("p")
    inbox.put("0000-late.csv", -1)
    assert box.load("p").records_read == 1
    assert ids(box) == list(range(-1, 1005))


def test_hidden_and_temporary_files_are_not_listed(box):
    box.pipeline("p", ID, "t", path="**/*")
    for name in (".a.csv", "~$a.csv", "a.csv.tmp", "a.PART", ".cache/a.csv", "deep/er/a.csv"):
        box.put(f"p/{name}", "id\n1\n")
    assert [file.path for file in box.load("p").files] == ["p/deep/er/a.csv"]


@pytest.mark.parametrize(
    ("pattern", "path", "matches"),
    [
        ("a/*.csv", "a/b.c.CSV", True), ("a/*.csv", "a/b/c.csv", False), ("a/*.csv", "A/b.csv", False),
        ("**/*.csv", "b.csv", True), ("a/**", "a/b/c", True), ("x_?[0-4].csv", "x_a3.csv", True),
        ("a[1].csv", "a[1].csv", True), ("*.csv.gz", "a.CSV.GZ", True), ("a+b/*", "a+b/c", True),
    ],
)  # fmt: skip
def test_patterns(pattern, path, matches):
    assert Pattern(pattern).matches(path) is matches


def test_an_automatic_run_waits_for_a_file_that_is_being_written(box):
    file = box.put("p/a.csv", "id\n1\n", modified=1)
    assert box.run("p", automatic=True).status == "skipped"
    file.write_text("id\n1\n2\n")
    time.sleep(0.2)
    box.load("p", "files.settle_seconds=0.1", automatic=True)
    assert ids(box) == [1, 2]


def test_a_file_that_changes_during_the_run_is_neither_loaded_nor_failed(box, inbox):
    class Meddler(Progress):
        def planned(self, parts, units):
            inbox.put("a.csv", 1, 2)

    inbox.put("a.csv", 1)
    with box.services() as services:
        assert "changed" in Loader(box.new_run(services, "p"), Meddler()).run_to_end().error
    assert (box.statuses("p"), ids(box)) == ({"a.csv": "pending"}, [])
    box.load("p")
    assert ids(box) == [1, 2]


def test_touching_is_no_change_but_rewriting_under_the_same_timestamp_is(box):
    file = box.put("p/a.csv", "id\n1\n", modified=100)
    box.load("p")
    os.utime(file)
    assert box.run("p").status == "skipped"
    box.put("p/a.csv", "id\n2\n", modified=file.stat().st_mtime)
    assert "files.on_change" in box.run("p").error
    assert box.run("p", "files.on_change=skip", "after.action=delete").status == "skipped"
    assert (ids(box), box.listing("inbox")) == ([1], ["p/a.csv"])
    box.put("p/a.csv", "id\n3\n")
    box.load("p", "files.on_change=append")
    assert ids(box) == [1, 3]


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


def test_one_run_finds_every_file_at_fault_and_changes_nothing(box):
    for name, content in {"a": "id\n1\n", "b": "id\n2\nx\n", "c": "other\n1\n", "d": ""}.items():
        box.put(f"p/{name}.csv", content)
    assert "p/b.csv line 3, id: " in box.run("p", "after.action=delete").error
    assert box.statuses("p") == {"a.csv": "pending", "b.csv": "failed", "c.csv": "failed", "d.csv": "failed"}
    assert (box.delta("t"), len(box.listing("inbox"))) == (None, 4)
    box.load("p", "files.include_failed=false")
    (box.root / "inbox/p/d.csv").unlink()
    box.put("p/b.csv", "id\n2\n")
    box.load("p", "files.include_failed=false")
    assert box.statuses("p") == {"a.csv": "processed", "b.csv": "processed", "c.csv": "failed", "d.csv": "missing"}
    assert box.errors("p") == []


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("files.select=[p/a.csv, 'p/c*']", [1, 4, 5, 6]), ("files.min_size=6", [2, 3, 4, 5, 6]),
        ("files.max_size=5", [1]),
        ("files.modified_after=2020-01-01", [4, 5, 6]), ("files.modified_before=2020-01-01T00:00:00Z", [1, 2, 3]),
        ("batch.max_files=2", [1, 2, 3]), ("batch.max_records=4", [1, 2, 3]),
        ("files.status=failed", []), ("files.sync=false", []),
    ],
)  # fmt: skip
def test_selection_and_limits_leave_the_rest_waiting(box, setting, expected):
    box.put("p/a.csv", "id\n1\n", modified=1)
    box.put("p/b.csv", "id\n2\n3\n", modified=2)
    box.put("p/c.csv", "id\n4\n5\n6\n")
    box.run("p", setting)
    assert ids(box) == expected
    box.load("p")
    assert ids(box) == [1, 2, 3, 4, 5, 6]


def test_a_selection_that_matches_nothing_is_a_wrong_call(box):
    box.put("p/a.csv", "id\n1\n")
    result = box.run("p", "files.select=a.csv")
    assert (result.fault, "Did you mean 'p/a.csv'" in result.error) == ("call", True)


def test_identical_files_are_named_and_may_be_skipped(box):
    box.put("p/a.csv", "id\n1\n", modified=1)
    box.put("p/b.csv", "id\n1\n")
    assert box.load("p").identical_files == {"p/b.csv": "p/a.csv"}
    box.put("p/c.csv", "id\n1\n")
    result = box.run("p", "files.skip_identical=true")
    assert (result.status, list(result.identical_files), ids(box)) == ("skipped", ["p/c.csv"], [1, 1])


def test_reset_and_existing_data(box):
    box.put("p/a.csv", "id\n1\n")
    box.put("p/b.csv", "id\n2\n")
    box.load("p")
    assert box.run("p", "files.select=p/a.csv").status == "skipped"
    assert "on_change" in box.run("p", "files.select=p/a.csv", "reprocess.reset=true").error
    box.load("p", "files.on_change=append")
    assert ids(box) == [1, 1, 2]
    with pytest.raises(DefinitionError, match="production"):
        box.run("p", "reprocess.existing_data=delete")
    box.configure(environment="development").target("t", {"id": "string"}).pipeline("p", {"id": "string"}, "t")
    box.load("p", "reprocess.existing_data=delete", "files.select=p/b.csv")
    assert ids(box) == ["2"]
    box.load("p")
    assert ids(box) == ["1", "2"]
    box.pipeline("q", ID, "t")
    with pytest.raises(DefinitionError, match="that q wrote"):
        box.run("p", "reprocess.existing_data=delete")


def test_the_name_is_the_identity(box):
    box.put("p/a.csv", "id\n1\n")
    box.load("p")
    moved = box.write("pipelines/elsewhere/other.yml", (box.root / "pipelines/p.yaml").read_text())
    (box.root / "pipelines/p.yaml").unlink()
    assert box.run("p").status == "skipped"
    moved.write_text(moved.read_text().replace("name: p", "name: renamed"))
    assert "would load it all again" in box.run("renamed").error
    assert (box.cli("validate").status, ids(box)) == (2, [1])


def test_metadata_columns(box):
    box.put("p/a.csv", "id\n\n1\n", modified=0)
    result = box.load(
        "p", "metadata.columns=[source_file, source_line, source_size, source_modified, run_id, ingested_at]"
    )
    [row] = box.ask("query", "SELECT * EXCLUDE _ingested_at FROM t WHERE _ingested_at > now() - INTERVAL 1 HOUR")
    assert list(row.values()) == [1, "p/a.csv", 3, 6, "1970-01-01T00:00:00+00:00", result.run_id]


def test_a_project_folder_with_awkward_characters(tmp_path):
    box = Sandbox(tmp_path / "it's [a] 100% é #1 a=b?")
    box.target("t", ID, ["id"]).pipeline("p", ID, "t", runtime={"errors": {"mode": "forgiving"}})
    for number in (1, 2):
        box.put(f"p/o'[{number}] *.csv", f"id\n1\n{number}\nx\n")
        box.load("p")
    assert box.ask("query", "SELECT id FROM t ORDER BY id") == [{"id": 1}, {"id": 2}]
    assert len(box.errors("p")) == 2


def test_a_failed_attempt_to_start_afresh_loads_nothing_twice(box):
    box.configure(environment="development").put("p/a.csv", "id\n1\n")
    box.load("p")
    assert box.run("p", "reprocess.existing_data=delete", "csv.skip_rows=5").status == "failed"
    assert (box.run("p", "files.on_change=append").status, ids(box)) == ("skipped", [1])


def test_a_full_read_that_leaves_out_a_failed_file_puts_no_old_value_back(box):
    columns = {"id": "int", "n": "int"}
    box.target("t", columns, ["id"]).pipeline("p", columns, "t", source={"read": "full"})
    box.put("p/a.csv", "id,n\n1,1\n", modified=1)
    box.put("p/b.csv", "id,n\n1,2\n")
    box.load("p")
    box.put("p/b.csv", "id,n\n1,x\n")
    box.run("p")
    box.run("p", "files.include_failed=false")
    assert box.rows("t") == [(1, 2)]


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


def test_a_reason_with_a_nul_in_it_fails_its_file(box):
    box.put("p/a.csv", "id,ex\0tra\n1,2\n")
    assert box.run("p", "content.extra_columns=fail").fault == "data"
    assert box.statuses("p") == {"a.csv": "failed"}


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
