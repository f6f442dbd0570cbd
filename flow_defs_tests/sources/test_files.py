"""Each file is loaded exactly once, whatever its name, its timestamp or the moment at which it arrives."""

import os
import time

import pytest

from flow_defs.load.protocol import Loader
from flow_defs.problems import DefinitionError
from flow_defs.spec.patterns import Pattern
from flow_defs.transaction.progress import Progress
from flow_defs_tests.sandbox import Sandbox
from flow_defs_tests.sources.inbox import ID, Inbox, ids

pytestmark = pytest.mark.usefixtures("any_ledger")


@pytest.fixture
def box(box):
    box.target("t", ID).pipeline("p", ID, "t", path="p/*.csv")
    return box


@pytest.fixture(params=["folder", "s3"])
def inbox(request, box):
    return Inbox(box, request.getfixturevalue("bucket") if request.param == "s3" else None)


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
    assert box.load("p", "files.skip_identical=false").identical_files == {"p/b.csv": "p/a.csv"}
    box.put("p/c.csv", "id\n1\n")
    result = box.run("p", "files.skip_identical=true")
    assert (result.status, list(result.identical_files), ids(box)) == ("skipped", ["p/c.csv"], [1, 1])


def test_reset_and_existing_data(box):
    box.put("p/a.csv", "id\n1\n")
    box.put("p/b.csv", "id\n2\n")
    box.load("p")
    assert box.run("p", "files.select=p/a.csv").status == "skipped"
    assert "on_change" in box.run("p", "files.select=p/a.csv", "reprocess.reset=true").error
    box.load("p", "files.select=p/a.csv", "reprocess.reset=true", "files.on_change=append")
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


def test_a_reason_with_a_nul_in_it_fails_its_file(box):
    box.put("p/a.csv", "id,ex\0tra\n1,2\n")
    assert box.run("p", "content.extra_columns=fail").fault == "data"
    assert box.statuses("p") == {"a.csv": "failed"}
