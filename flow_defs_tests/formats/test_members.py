import gzip
import io
import json
import tarfile
import zipfile

import pytest

COLUMNS = {"id": "int", "name": "string"}


def packed(kind, members):
    content = io.BytesIO()
    members = {name: data.encode() if isinstance(data, str) else data for name, data in members.items()}
    if kind == "zip":
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return content.getvalue()
    with tarfile.open(fileobj=content, mode="w" if kind == "tar" else "w:gz") as archive:
        for name, data in members.items():
            about = tarfile.TarInfo(name)
            about.type, about.size = (tarfile.SYMTYPE, 0) if data is None else (tarfile.REGTYPE, len(data))
            archive.addfile(about, io.BytesIO(data))
    return content.getvalue()


def reading(box, member="*.csv", name="p", output=None, source=None, **runtime):
    box.target(f"{name}_rows", COLUMNS, ["id"])
    runtime = {"content": {"member": member}, "errors": {"mode": "forgiving"}} | runtime
    box.pipeline(name, COLUMNS, {"target": f"{name}_rows", **(output or {})}, "in/*", source, runtime=runtime)
    return box


@pytest.mark.parametrize("kind", ["zip", "tar", "tar.gz", "tgz"])
def test_members_are_one_delivery_in_natural_order(box, kind):
    reading(box, "part*", output={"mode": "snapshot"}, metadata={"columns": ["source_line"]})
    members = {
        "./export/part10.csv": "name;id\nlast;1\n",
        "./export/part9.csv.gz": gzip.compress(b"id,name\n2,Bo\n1,first\n"),
        "./export/part11.jsonl": '{"id": 3, "name": "Cy"}',
        "./export/readme.txt": "no records",
        "__MACOSX/export/._part9.csv": "litter",
    }
    box.put(f"in/a.{kind}", packed(kind, members))
    box.load("p")
    assert box.rows("p_rows", "id", "name", "_source_line") == [(1, "last", 2), (2, "Bo", 2), (3, "Cy", 1)]


def test_bad_records_name_their_member_and_keep_their_place(box):
    same = "id,name\nx,Ana\n"
    reading(box).put("in/a.zip", packed("zip", {"a.csv": same, "b.csv": f"Title\n{same}2,later\n", "c.csv": same}))
    assert "in/a.zip line 2, id: In a.csv: " in box.run("p", "errors.mode=strict").error
    result = box.load("p")
    assert [(e["file"], e["line"], e["message"][:9]) for e in box.errors("p")] == [
        ("in/a.zip", line, f"In {name}.csv:") for name, line in zip("abc", (2, 3, 2), strict=True)
    ]
    assert json.loads((box.root / "errors" / result.skipped_lines_files[0]).read_text())["member"] == "b.csv"
    ids = iter("123")
    box.replay_with("p", lambda record: record | {"id": next(ids)})
    expected = [(1, "Ana"), (2, "later"), (3, "Ana")]
    assert box.rows("p_rows") == expected
    box.drop("p_rows")
    box.ask("recover", "p")
    box.load_all("p")
    assert (box.rows("p_rows"), box.errors("p")) == (expected, [])


def test_each_member_has_its_own_trailer(box):
    reading(box, source={"complete": {"trailer": r"T,(?P<count>\d+),(?P<sum_id>\d+)"}})
    for last, words in (("T,2,5", "In b.csv: the trailer"), ("T,1,4", "the sum of id"), ("T,1,5", "")):
        box.put("in/a.zip", packed("zip", {"a.csv": "id,name\n1,A\n2,B\nT,2,3\n", "b.csv": f"id,name\n5,C\n{last}\n"}))
        assert words in (box.run("p").error or "")
    assert box.column("p_rows", "id") == [1, 2, 5]


def test_several_pipelines_read_one_archive_and_the_last_removes_it(box):
    for name in ("p", "q"):
        reading(box, f"{name}.csv", name, after={"action": "archive"})
    box.put("in/a.zip", packed("zip", {"p.csv": "id,name\n1,A\n", "q.csv": "id,name\n2,B\n"}))
    box.load("p")
    assert box.listing("inbox") == ["in/a.zip"]
    box.load("q")
    assert (box.rows("p_rows"), box.rows("q_rows"), box.listing("archive")) == ([(1, "A")], [(2, "B")], ["in/a.zip"])


def test_archives_that_fail_as_a_whole(box, monkeypatch):
    monkeypatch.setattr("flow_defs.formats.archives.MAX_MEMBERS", 20)
    monkeypatch.setattr("flow_defs.formats.limits.FREE_EXPANSION_BYTES", 1 << 20)
    good = {"a.csv": "id,name\n1,A\n"}
    two = packed("tar", good | {"b.csv": "id,name\n2,B\n"})
    faults = {
        "outside.zip": (packed("zip", good | {"../../escaped.csv": "id,name\n2,B\n"}), "leads out of the archive"),
        "link.tar": (packed("tar", good | {"b.csv": None}), "is a link"),
        "twice.tar": (packed("tar", good | {"./a.csv": "id,name\n2,B\n"}), "two members of one name"),
        "between.tar": (two[:1024], "cut short"),
        "header.tar": (two[:1024] + b"x" * 512 + two[1536:], "cut short"),
        "inside.tar": (two[:1540], "cut short"),
        "joined.tar": (two + two, "damaged"),
        "cut.zip": (packed("zip", good)[:-10], "cut short"),
        "none.zip": (packed("zip", {"a.txt": "x"}), "no member matches content.member. The archive has a.txt"),
        "second.zip": (packed("zip", good | {"b.csv": "other,columns\n"}), "In b.csv: "),
        "many.zip": (packed("zip", {f"{n}.csv": "id,name\n" for n in range(21)}), "limit of 20"),
        "large.zip": (packed("zip", {"a.csv": bytes(9 << 20)}), "expands past the limit"),
        "plain.csv": (good["a.csv"], "is for zip and tar archives"),
    }
    reading(box)
    for name, (content, _) in faults.items():
        box.put(f"in/{name}", content)
    reasons = {file.path[3:]: file.error or "" for file in box.run("p").files}
    assert {name: reasons[name] for name, (_, words) in faults.items() if words not in reasons[name]} == {}
    assert (box.rows("p_rows"), list(box.root.parent.rglob("escaped.csv"))) == ([], [])


@pytest.mark.parametrize(
    ("other", "fails"), [("CLAIMS_2.CSV", True), ("claims_2.csv.gz", True), ("claims_1.csv.gz", False)]
)
def test_a_member_that_nearly_matches_is_not_left_out(box, other, fails):
    reading(box, "claims_*.csv").put(
        "in/a.zip", packed("zip", dict.fromkeys(["claims_1.csv", other], "id,name\n1,A\n"))
    )
    assert (f"only nearly matches {other}" in (box.run("p").error or ""), len(box.rows("p_rows"))) == (fails, not fails)
