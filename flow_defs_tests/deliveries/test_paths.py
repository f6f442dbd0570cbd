"""Fields in `source.path`."""

from datetime import UTC, date, datetime

import pytest

from flow_defs.sources.files.source_paths import AmbiguousPathError, SourcePaths
from flow_defs_tests.deliveries.senders import FORGIVING, PLAN, send, shown


@pytest.mark.parametrize(
    ("pattern", "path", "fields"),
    [
        ("{who}/e_{day:%Y%m%d}.csv", "a b/e_20260105.CSV", {"who": "a b", "day": "2026-01-05"}),
        ("{day:%Y/%m/%d}/*.csv", "2026/01/05/x.csv", {"day": "2026-01-05"}),
        ("{day:%Y}/m{day:%m}/{day:%Y-%m-%d}.csv", "2026/m01/2026-01-05.csv", {"day": "2026-01-05"}),
        ("{day:%Y}/{day:%Y%m}.csv", "2025/202601.csv", None),
        ("**/*{n:d}.csv", "a/b/part0010.csv", {"n": "10"}),
        ("r={r}/*", "r=a%2Fb/x", {"r": "a/b"}),
        ("n={n:d}/*", "n=__HIVE_DEFAULT_PARTITION__/x", {"n": None}),
        ("{{x}}_{n:d}.csv", "{x}_1.csv", {"n": "1"}),
        ("{day:%Y%m%d}.csv", "20260230.csv", None),
        ("{who}.csv", "a/b.csv", None),
    ],
)
def test_what_a_path_gives(pattern, path, fields):
    paths = SourcePaths([pattern])
    assert (paths.fields(path) if paths.matches(path) else None) == fields


def test_a_path_with_two_readings():
    with pytest.raises(AmbiguousPathError, match=r"\{who\}"):
        SourcePaths(["{who}_{where}.csv"]).fields("a_b_c.csv")


def test_path_fields_are_typed_and_come_back_in_a_replay(box):
    columns = {"id": "int", "who": "string", "day": "date", "at": "timestamp", "v": "int"}
    paths = ["a/{who}_{day:%Y%m%d}.csv", "b/{who}/{at:%Y%m%dT%H%M}_v{v:d}.csv"]
    box.target("t", columns).pipeline("p", {"id": "int"}, "t", source={"path": paths}, runtime=FORGIVING)
    send(box, "a/x_20260105.csv", "1", header="id")
    send(box, "b/y/20260106T0730_v2.csv", "two", header="id")
    assert "2026-01-05" in box.cli("preview", "p").out
    box.load("p")
    box.replay_with("p", lambda record: {"id": "2"})
    at = datetime(2026, 1, 6, 7, 30, tzinfo=UTC)
    assert box.rows("t") == [(1, "x", date(2026, 1, 5), None, None), (2, "y", None, at, 2)]


def test_a_file_that_nearly_matches_is_reported_until_the_pattern_takes_it(box):
    box.target("t", PLAN).pipeline("p", PLAN, "t", "p/e_{day:%Y%m%d}.csv")
    box.pipeline("other", PLAN, "t", "p/e_theirs.csv")
    for name in ("e_20261305.csv", "E_20260105.csv", "e_20260105 (1).csv", "e_theirs.csv", "notes.txt"):
        send(box, f"p/{name}", f"{len(name)},{name[0]}")
    assert "only nearly matches" in box.run("p").notes[0]
    assert box.statuses("p") == dict.fromkeys(("e_20261305.csv", "E_20260105.csv", "e_20260105 (1).csv"), "unmatched")
    box.pipeline("p", PLAN, "t", "p/e_{day:%Y%m%d}*.csv")
    (box.root / "inbox/p/e_20261305.csv").unlink()
    box.load("p")
    assert (shown(box, "t"), box.statuses("p")) == (
        "18,e",
        {"E_20260105.csv": "unmatched", "e_20260105 (1).csv": "processed"},
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"path": "*.{csv,tsv}"}, "give a list"),
        ({"path": "{day:%m%d}.csv"}, "no year"),
        ({"path": "{day:%Q}.csv"}, "cannot have %Q"),
        ({"path": ["{a}.csv", "x{a:d}.csv"]}, "both int and string"),
        ({"path": "{id}.csv"}, "no entry in `schema`"),
        ({"path": "{a}.csv", "order": "b"}, "`order` names 'b'"),
        ({"path": "{name}.csv", "order": "name"}, "another name"),
        ({"path": "{a}.csv", "delivery": "files"}, "`delivery` is file"),
        ({"table": "t", "delivery": "file"}, "can only be run"),
    ],
)
def test_mistakes_in_a_source(box, source, message):
    box.target("t", PLAN).target("u", PLAN).pipeline("p", PLAN, "u", source=source)
    outcome = box.cli("validate")
    assert outcome.status == 2 and message in outcome.out + outcome.err


@pytest.mark.parametrize(
    ("files", "sample", "pattern"),
    [
        (["s/c_20260105.csv", "s/c_20260106_v2.csv"], "s", "s/*{file_date:%Y%m%d}*.csv"),
        (["s/2026-01.csv"], "s/2026-01.csv", "s/{file_date:%Y-%m}*.csv"),
        (["s/region=n/year=2026/a.csv", "s/region=s/year=2025/a.csv"], "s", "s/region={region}/year={year:d}/*.csv"),
        (["s/plan=01/a.csv"], "s/plan=01/a.csv", "s/plan={path_plan}/*.csv"),
        (["s/2026/01/05/a.csv", "s/2026/01/06/b.csv"], "s", "s/{file_date:%Y/%m/%d}/*.csv"),
        (["s/20260105.csv", "s/more.csv"], "s", "s/*.csv"),
        (["s/invoice_10010203.csv"], "s", "s/*.csv"),
        (["{s}/a.csv"], "{s}", "{{s}}/*.csv"),
    ],
)
def test_flow_new_drafts_path_fields(box, files, sample, pattern):
    for number, file in enumerate(files):
        send(box, file, f"{number},gold {number + 10},basic")
    assert box.ask("new", "p", "--from", box.root / "inbox" / sample)["path"] == pattern
    assert box.load("p").records_read == 2 * len(files)
