import hashlib

import pytest

from flow_defs.sources.files.companions import companion_path

ID = {"id": "int"}
ROWS = b"id\n1\n"
SUM = hashlib.sha256(ROWS).hexdigest()


def feed(box, complete, path="p/*", after="keep", key=None, mode=None, **source):
    box.target("t", ID, key)
    output = {"target": "t", "mode": mode}
    box.pipeline("p", ID, output, path, {"complete": complete, **source}, runtime={"after": {"action": after}})
    return box


@pytest.mark.parametrize(
    ("marker", "name"), [("{file}.done", "a.1.csv.done"), ("{stem}.ok", "a.1.ok"), ("ok/{file}", "ok/a.1.csv")]
)
@pytest.mark.parametrize("after", ["archive", "delete"])
def test_a_file_waits_for_its_marker_and_takes_it_along(box, marker, name, after):
    feed(box, {"marker": marker}, after=after).put("p/a.1.csv", ROWS)
    assert box.run("p").notes == [f"Waiting for p/{name}."]
    assert [(file["status"], file["note"]) for file in box.ask("files", "p")] == [("pending", f"Waiting for p/{name}.")]
    box.put(f"p/{name}", "")
    box.put("p/b.csv", "id\n2\n")
    box.load("p")
    assert (box.rows("t"), box.listing("inbox"), set(box.statuses("p"))) == ([(1,)], ["p/b.csv"], {"a.1.csv", "b.csv"})
    assert box.listing("archive") == (sorted(["p/a.1.csv", f"p/{name}"]) if after == "archive" else [])


def test_yesterdays_marker_does_not_release_todays_file(box):
    feed(box, {"marker": "{file}.done"}, key=["id"]).put("p/a.csv.done", "")
    box.put("p/a.csv", ROWS)
    box.load("p")
    box.put("p/a.csv", "id\n2")
    assert box.run("p").notes == ["Waiting for a new p/a.csv.done."]
    box.put("p/a.csv", "id\n23\n")
    box.put("p/a.csv.done", "", modified=5)
    box.load("p")
    box.drop("t")
    box.ask("recover", "p", "--accept-gap")
    box.load_all("p")
    assert box.column("t", "id") == [23]


def test_a_folder_is_one_delivery_once_it_has_its_marker(box):
    feed(box, {"marker": "_SUCCESS"}, "p/*/*", "archive", ["id"], "snapshot", delivery="folder")
    for path, number in (("1/part-0", 1), ("1/part-1", 2), ("2/part-0", 1)):
        box.put(f"p/2026-01-0{path}.csv", f"id\n{number}\n")
    assert box.run("p").status == "skipped"
    box.put("p/2026-01-01/_SUCCESS", "")
    box.load("p")
    assert (box.column("t", "id"), box.listing("inbox")) == ([1, 2], ["p/2026-01-02/part-0.csv"])
    assert "p/2026-01-01/_SUCCESS" in box.listing("archive")


def test_a_marker_stays_for_the_files_and_pipelines_that_still_need_it(box):
    feed(box, {"marker": "READY"}, after="delete").target("u", ID).pipeline("q", ID, "u", "p/b.csv")
    for name, content in (("a.csv", ROWS), ("b.csv", "id\n2\n"), ("READY", "")):
        box.put(f"p/{name}", content)
    box.load("p")
    assert box.listing("inbox") == ["p/READY", "p/b.csv"]
    box.load("q")
    assert box.listing("inbox") == []


@pytest.mark.parametrize(
    "text",
    [
        SUM.encode(),
        f"{SUM}  /home/them/out/a.csv\n".encode(),
        f"\ufeff{SUM.upper()} *a.csv\r\n".encode(),
        f"SHA256 (a.csv) = {SUM}\n".encode(),
        f"SHA256 hash of a.csv:\r\n{SUM}\r\nCertUtil: -hashfile command completed successfully.\r\n".encode(),
        f"\r\nAlgorithm  Hash  Path\r\n---  ---  ---\r\nSHA256  {SUM.upper()}  C:\\out\\a.csv\r\n".encode("utf-16"),
        f"{'0' * 64}  other.csv\n{SUM}  ./a.csv\n".encode(),
        hashlib.md5(ROWS).hexdigest().encode(),
    ],
    ids=range(8),
)
def test_checksum_files_as_tools_write_them(box, text):
    feed(box, {"checksum": "{file}.sum"}, after="archive").put("p/a.csv", ROWS)
    box.put("p/a.csv.sum", text)
    box.load("p")
    assert box.listing("archive") == ["p/a.csv", "p/a.csv.sum"]


def test_a_wrong_checksum_fails_the_file_until_one_of_them_is_mended(box):
    feed(box, {"checksum": "{file}.sha256"}).put("p/a.csv", "ix\n1")
    assert box.run("p").notes == ["Waiting for p/a.csv.sha256."]
    box.put("p/a.csv.sha256", SUM)
    assert "does not have the sum that p/a.csv.sha256 states" in box.run("p").error
    box.put("p/a.csv", b"id\nx\n")
    assert "does not have the sum" in box.run("p", "errors.mode=forgiving").error and box.errors("p") == []
    box.put("p/a.csv", ROWS)
    box.put("p/a.csv.sha256", "soon")
    assert "states no MD5" in box.run("p").error
    assert box.run("p", "files.include_failed=false").status == "skipped"
    box.put("p/a.csv.sha256", SUM)
    box.load("p", "files.include_failed=false")


def test_a_folder_lacks_a_part_that_its_checksums_list(box):
    feed(box, {"checksum": "SUMS"}, "p/*/*.csv", delivery="folder").put("p/1/a.csv", ROWS)
    box.put("p/1/SUMS", f"{SUM}  a.csv\n{hashlib.sha256(b'id').hexdigest()}  b.csv\n")
    assert "also lists p/1/b.csv" in box.run("p").error
    box.put("p/1/b.csv", "id")
    assert len(box.load("p", "files.include_failed=false").files) == 2


@pytest.mark.parametrize("of_plain_text", [True, False])
def test_the_checksum_of_an_encrypted_file(box, sender, of_plain_text):
    box.system("inbox", type="files", url="inbox", pgp=sender.settings())
    feed(box, {"checksum": "{stem}.sha256"}).put("p/a.csv.pgp", sent := sender.encrypt(ROWS))
    box.put("p/a.sha256", "0" * 64)
    assert "does not have the sum" in box.run("p").error
    box.put("p/a.sha256", SUM if of_plain_text else hashlib.sha256(sent).hexdigest())
    box.load("p")


@pytest.mark.parametrize("marker", ["{file}", "../{file}.done", "*.done", "{name}.done"])
def test_a_marker_that_names_no_other_file(box, marker):
    assert "give a name beside the file" in feed(box, {"marker": marker}).cli("validate").err


def mark(box, name="a.csv", day=0):
    box.put(f"p/{name}.done", "", modified=1000 + day)


@pytest.mark.parametrize("after", ["keep", "delete"])
@pytest.mark.parametrize("before", ["failed", "sent again", "sent again, marked later", "read again"])
def test_a_marker_is_used_up_whatever_came_of_its_file(box, after, before):
    feed(box, {"marker": "{file}.done"}, after=after, key=["id"])
    box.put("p/a.csv", "id\nx\n" if before == "failed" else ROWS)
    mark(box)
    box.run("p")
    if before == "read again":
        box.run("p", "reprocess.reset=true")
    elif before != "failed":
        box.put("p/a.csv", ROWS, modified=5)
        if before.endswith("later"):
            assert "Waiting for" in box.run("p").notes[-1]
        mark(box, day=1)
        assert (box.run("p").status, box.statuses("p")) == ("skipped", {"a.csv": "processed"})
        assert box.listing("inbox") == ([] if after == "delete" else ["p/a.csv", "p/a.csv.done"])
    box.put("p/a.csv", "id\n1\n2")
    assert "Waiting for" in box.run("p").notes[-1]
    box.put("p/a.csv", "id\n1\n23\n")
    mark(box, day=2)
    box.load("p")
    assert box.column("t", "id") == [1, 23]


@pytest.mark.parametrize("after", ["keep", "delete"])
@pytest.mark.parametrize("name", ["a.csv", "copy.csv"])
def test_loaded_bytes_with_another_files_sum_fail(box, after, name):
    feed(box, {"checksum": "{file}.sha256"}, after=after, key=["id"]).put("p/a.csv", ROWS)
    box.put("p/a.csv.sha256", SUM)
    box.load("p")
    box.put(f"p/{name}", ROWS, modified=5)
    box.put(f"p/{name}.sha256", hashlib.sha256(ROWS + b"2\n").hexdigest())
    assert "does not have the sum" in box.run("p", "files.skip_identical=true").error
    assert f"p/{name}" in box.listing("inbox")
    box.put(f"p/{name}.sha256", SUM)
    assert (box.run("p", "files.skip_identical=true").status, box.statuses("p")[name]) == ("skipped", "processed")


@pytest.mark.parametrize("name", ["claims.acme.csv", "claims.acme.CSV.gz.pgp", "claims.acme.zip", "claims.acme.edi"])
def test_a_stem_keeps_the_dots_of_its_name(name):
    assert companion_path("{stem}.done", f"in/{name}") == "in/claims.acme.done"
