import json

import pytest

N = {"id": "string", "n": "int"}
SMALL = N | {"n": {"type": "int", "max": "9"}}
FORGIVING = {"errors": {"mode": "forgiving"}}
REPLAY = "reprocess.replay=true"
CODE = """
def total(frame):
    return frame.groupby("id", as_index=False).n.sum()
def renumber(frame):
    return frame.reset_index(drop=True)
"""


def load_then_allow_more(box, contents, output="t", **more):
    box.write("steps.py", CODE)
    box.pipeline("p", SMALL, output, runtime=FORGIVING, **more)
    for number, content in enumerate(contents):
        box.put(f"p/{number}.csv", f"id,n\n{content}")
        box.load("p")
    box.pipeline("p", N, output, runtime=FORGIVING, **more)


@pytest.mark.parametrize(
    "step", [{"sql": "SELECT id, sum(n) AS n FROM input GROUP BY id"}, {"python": "steps.py:total"}]
)
def test_a_step_that_combines_records_refuses_a_replay(box, step):
    load_then_allow_more(box.target("t", N, ["id"]), ["a,1\na,2\na,50\n"], steps=[step])
    assert "combines records" in box.run("p", REPLAY).error
    assert (box.rows("t"), len(box.errors("p"))) == ([("a", 3)], 1)


@pytest.mark.parametrize("step", [{"sql": "FROM (FROM input)"}, {"python": "steps.py:renumber"}])
def test_records_of_several_loads_keep_their_places_through_an_untraced_step(box, step):
    load_then_allow_more(box.target("t", N, ["id"]), ["a,50\nz,1\n", "a,2\n", "b,60\nz,3\n"], steps=[step])
    box.load("p", REPLAY)
    assert box.rows("t") == [("a", 2), ("b", 60), ("z", 3)]


def test_a_replay_replaces_the_partition_that_its_load_missed(anywhere):
    output = {"target": "t", "mode": "overwrite_partitions", "partition_columns": ["id"]}
    load_then_allow_more(
        anywhere.target("t", N), ["a,1\n", "a,20\na,30\nb,2\nb,40\n"], output, source={"read": "incremental"}
    )
    for error in anywhere.errors("p"):
        anywhere.ask("replay", "p", anywhere.write("one.jsonl", json.dumps(error)))
    assert anywhere.rows("t") == [("a", 20), ("a", 30), ("b", 2), ("b", 40)]


def test_a_record_with_several_rows_is_replayed_whole(box):
    steps = [{"sql": "SELECT id, unnest(string_split(n, ' ')) AS n FROM input"}, {"map": {"n": "n::INT"}}]
    runtime = {"errors": {"mode": "forgiving", "record": "current"}}
    box.target("t", N).pipeline("p", N | {"n": "string"}, "t", steps=steps, runtime=runtime)
    box.put("p/a.csv", "id,n\na,1 two 3\n")
    box.load("p")
    box.ask("replay", "p", box.write("fixed.json", json.dumps(box.errors("p")).replace("two", "2")))
    assert box.column("t", "n") == [1, 2, 3]


def test_a_resumed_record_leaves_what_it_lacked(box):
    schema = {"id": "string", "n": "string", "note": {"type": "string", "optional": True}}
    runtime = {"errors": {"mode": "forgiving", "record": "current"}}
    box.target("t", N | {"note": "string"}, ["id"]).pipeline(
        "p", schema, "t", steps=[{"map": {"n": "n::INT"}}], runtime=runtime
    )
    for name, content in (("a", "id,n,note\na,1,kept\n"), ("b", "id,n\na,two\n")):
        box.put(f"p/{name}.csv", content)
        box.load("p")
    box.ask("replay", "p", box.write("fixed.json", json.dumps(box.errors("p")).replace("two", "2")))
    assert box.rows("t") == [("a", 2, "kept")]


def test_a_full_overwrite_outdates_earlier_errors(box):
    box.target("t", N).pipeline(
        "p", N, {"target": "t", "mode": "overwrite"}, source={"read": "full"}, runtime=FORGIVING
    )
    for content, still_open in (("a,1\nb,x\n", 1), ("a,1\nb,x\nc,3\n", 1), ("a,1\nb,2\n", 0)):
        box.put("p/a.csv", f"id,n\n{content}")
        box.load("p")
        assert len(box.errors("p")) == still_open
