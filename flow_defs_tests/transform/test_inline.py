"""In inline mode a bad record is flagged or set aside, but never dropped or taken for sound."""

import pytest

N = {"id": "string", "n": "int", "tags": "json"}
INLINE = {"errors": {"mode": "inline"}}


@pytest.mark.parametrize(
    ("steps", "output", "target"),
    [
        ([{"filter": "n > 0"}], {}, {}),
        ([], {"filter": "n > 0"}, {}),
        ([], {"explode": "tags"}, {}),
        ([], {"map": {"id": "concat(id, n)"}}, {"key": ["id"]}),
        ([], {}, {"key": ["id"], "order_by": "n"}),
        ([], {"mode": "overwrite_partitions", "partition_columns": ["n"]}, {}),
    ],
)
def test_a_bad_field_that_decides_where_a_record_goes_sets_it_aside(box, steps, output, target):
    box.target("t", N, **target)
    box.pipeline("p", N, {"target": "t", **output}, source={"read": "incremental"}, steps=steps, runtime=INLINE)
    box.put("p/a.csv", "id,n,tags\na,1,[1]\nb,5x,[oops\n")
    result = box.load("p")
    assert (result.records_filtered, result.records_rejected, len(box.rows("t"))) == (0, 1, 1)
    assert [(error["line"], error["code"]) for error in box.errors("p")] == [(3, "undecided")]


def test_bad_records_that_are_all_filtered_out_do_not_empty_a_table(box):
    output, steps = {"target": "t", "mode": "overwrite"}, [{"filter": "n IS NOT NULL"}]
    box.target("t", N).pipeline("p", N, output, source={"read": "full"}, steps=steps, runtime=INLINE)
    box.put("p/a.csv", "id,n,tags\na,x,\n")
    assert "would overwrite stay" in box.run("p").error


def test_a_step_that_makes_new_rows_must_keep_the_flags(box):
    steps = [{"sql": "SELECT id, max(n) AS n, NULL::JSON AS tags FROM input GROUP BY id"}]
    box.target("t", N).pipeline("p", N, "t", steps=steps, runtime=INLINE)
    box.put("p/a.csv", "id,n,tags\na,x,\n")
    assert "Keep `_errors`" in box.run("p").error


def test_a_sound_correction_clears_the_flag_in_any_mode(box):
    box.target("t", N, ["id"]).pipeline("p", N, "t")
    box.put("p/a.csv", "id,n,tags\na,x,\n")
    box.load("p", "errors.mode=inline")
    box.put("p/b.csv", "id,n,tags\na,1,\n")
    box.load("p")
    assert box.rows("t", "n", "_errors") == [(1, None)]
