import time
from datetime import date
from decimal import Decimal

import pytest

from flow_defs.problems import DefinitionError

N = {"id": "int", "n": "int"}
FORGIVING = "errors.mode=forgiving"


def flow(box, steps, columns=N, schema=N, content="id,n\n1,10\n2,0\n3,30\n", key=None, code=None, **more):
    if code:
        box.write("steps.py", code)
    box.target("t", columns, key).pipeline("p", schema, "t", steps=steps, **more)
    box.put("p/a.csv", content)


def test_a_map_sees_old_fields_and_the_new_ones_above_it(box):
    steps = [{"map": {"id": "n", "n": "ID", "a": "n + 1", "b": "a * 2 -- twice"}}, {"filter": "id > 0"}]
    flow(box, steps, N | {"a": "int", "b": "int"})
    assert box.load("p").records_filtered == 1
    assert box.rows("t") == [(10, 1, 11, 22), (30, 3, 31, 62)]


def test_fields_with_awkward_names(box):
    schema = {"First Name": "string", "order": "int", "no": "int"}
    box.target("t", {"a": "string", "b": "int", "filename": "int", "file_index": "int"}, ["b"])
    output = {"target": "t", "map": {"a": "First Name", "b": "order", "filename": '"no" + 1', "file_index": "7"}}
    box.pipeline("p", schema, output)
    for name in "ab":
        box.put(f"p/{name}.csv", f"first name,ORDER,no\n{name},1,2\n")
        box.load("p")
    assert box.ask("query", "FROM t") == [{"a": "b", "b": 1, "filename": 3, "file_index": 7}]


@pytest.mark.parametrize(
    "expression",
    ["CAST(CASE WHEN n = 0 THEN 'x' ELSE '1' END AS INT)", "CASE WHEN n = 0 THEN error('none: ' || id) ELSE 1 END"],
)
def test_an_expression_that_fails_is_traced_to_its_record(box, expression):
    flow(box, [{"map": {"n": expression}}])
    result = box.load("p", FORGIVING)
    assert box.rows("t") == [(1, 1), (3, 1)]
    [error] = box.errors("p")
    assert (error["line"], error["field"], error["stage"], error["record"]) == (
        3,
        "n",
        "step 1 (map)",
        {"id": "2", "n": "0"},
    )
    assert ("none: 2" in error["message"]) == ("error(" in expression)
    assert "none: 2" not in result.model_dump_json()


def test_a_result_that_its_column_would_change_is_bad(box):
    steps = [{"map": {"n": "n / 20", "d": "n / 3"}}]
    flow(box, steps, N | {"d": "decimal(6,2)"}, content="id,n\n1,60\n2,30\n3,20\n")
    box.load("p", FORGIVING)
    assert box.rows("t") == [(1, 3, Decimal(20))]
    assert [error["field"] for error in box.errors("p")] == ["n", "d"]


def test_inline_mode_flags_fixes_and_leaves_stored_values(box):
    columns = {"id": "int", "a": "int", "b": "date"}
    steps = [{"on_error": {"a": "-1"}}]
    flow(
        box,
        steps,
        columns,
        columns,
        "id,a,b\n1,5,2026-01-01\n2,6,2026-01-02\n",
        ["id"],
        runtime={"errors": {"mode": "inline"}},
    )
    box.load("p")
    box.put("p/b.csv", "id,a,b\n1,x,y\n2,,\nz,1,\n3\n")
    result = box.load("p")
    assert (result.records_flagged, result.records_rejected) == (1, 2)
    assert box.rows("t") == [(1, -1, date(2026, 1, 1)), (2, None, None)]
    flagged, sound = box.ask("query", "SELECT _errors FROM t ORDER BY id")
    assert ([set(entry) for entry in flagged["_errors"]], sound["_errors"]) == (
        [{"field", "code", "message"}] * 2,
        None,
    )


def test_a_sql_step_sees_the_whole_load_and_its_lookups(box):
    box.target("rate", {"id": "int", "factor": "int"}, ["id"]).pipeline("rates", {"id": "int", "factor": "int"}, "rate")
    box.put("rates/a.csv", "id,factor\n1,2\n3,3\n")
    box.load("rates")
    query = "SELECT 1 AS id, sum(n * factor) AS n FROM input JOIN rate USING (id);"
    flow(box, [{"sql": query, "lookups": ["rate"]}])
    box.load("p", "chunking.records=1")
    assert box.rows("t") == [(1, 110)]


def test_rows_of_a_plain_sql_step_keep_their_line_and_order(box):
    query = "SELECT nullif(i.id, 9) AS id, i.n + x AS n FROM input i, (VALUES (0), (1)) v(x)"
    query += " WHERE i.n > 0 ORDER BY i.n DESC, x"
    flow(box, [{"sql": query}], content="id,n\n1,10\n1,20\n9,5\n2,0\n", key=["id"])
    result = box.load("p", FORGIVING, "metadata.columns=[source_line]")
    assert (result.records_filtered, result.records_rejected) == (1, 1)
    assert box.rows("t", "id", "n", "_source_line") == [(1, 21, 3)]
    assert [(error["line"], error["record"]) for error in box.errors("p")] == [(4, {"id": "9", "n": "5"})]


def test_a_bad_row_that_a_step_made_is_replayed_from_there(box):
    steps = [{"sql": "SELECT id, sum(n) * 1000 AS n FROM input GROUP BY id"}]
    flow(box, steps, {"id": "int", "n": "decimal(4,0)"}, content="id,n\n1,1\n2,7\n2,8\n")
    box.load("p", FORGIVING)
    [error] = box.errors("p")
    assert (error["line"], error["record"]) == (None, {"id": "2", "n": "15000"})
    box.target("t", {"id": "int", "n": "decimal(9,0)"})
    box.load("p", "reprocess.replay=true")
    assert box.rows("t") == [(1, 1000), (2, 15000)]


def test_python_keeps_exact_values_and_sees_the_whole_load(box):
    columns = {"id": "int", "n": "int", "d": "decimal(30,4)", "day": "date"}
    code = "def f(frame):\n    return frame.assign(id=len(frame))\n"
    content = "id,n,d,day\n1,9007199254740993,12345678901234567890.1234,1066-10-14\n2,,,\n"
    flow(box, [{"python": "steps.py:f"}], columns, columns, content, code=code)
    box.load("p", "chunking.records=1")
    assert box.rows("t") == [
        (2, 9007199254740993, Decimal("12345678901234567890.1234"), date(1066, 10, 14)),
        (2, None, None, None),
    ]


def test_a_merge_with_a_lookup_does_not_clear_an_absent_field(box):
    columns = {"id": "int", "note": "string", "n": "int"}
    code = "def f(frame, t):\n    return frame.merge(t[['id']], on='id', how='left')\n"
    schema = N | {"note": {"type": "string", "optional": True}}
    flow(box, [{"python": "steps.py:f", "lookups": ["t"]}], columns, schema, "id,n,note\n1,1,kept\n", ["id"], code)
    box.load("p")
    box.put("p/b.csv", "id,n\n1,2\n")
    box.load("p")
    assert box.rows("t") == [(1, "kept", 2)]


RAISES = """
import pathlib
def f(frame):
    if (frame.n == 0).any():
        if len(frame) == 1:
            with pathlib.Path(__file__).with_name("tries").open("a") as tries:
                tries.write("x")
        raise ValueError("MARKED " + str(frame.id.tolist()))
    return frame[frame.n < 30]
"""


@pytest.mark.parametrize(("mode", "tries"), [("forgiving", 1), ("inline", 3), ("strict", 3)])
def test_records_on_which_a_python_step_raises_are_found(box, mode, tries):
    flow(box, [{"python": "steps.py:f", "scope": "chunk"}], code=RAISES)
    result = box.run("p", f"errors.mode={mode}", "errors.record_retries=2")
    assert (result.records_rejected, result.records_filtered) == (1, 1)
    assert box.rows("t") == ([] if mode == "strict" else [(1, 10)])
    assert (box.root / "tries").read_text() == "x" * tries
    [error] = box.errors("p")
    assert (error["line"], "MARKED [2]" in error["message"], "MARKED" in result.model_dump_json()) == (3, True, False)


@pytest.mark.parametrize(
    ("step", "body", "words", "status"),
    [
        ({}, "raise ValueError('MARKED')", "raised ValueError", "failed"),
        ({"scope": "chunk"}, "return frame['typo']", "fault is in the code", "failed"),
        ({"scope": "chunk"}, "raise ConnectionError('MARKED')", "no record's fault", "pending"),
        (
            {},
            "return frame.rename(columns={'n': 'amount'})",
            "nothing fills the column n of t. The result has id, amount",
            "pending",
        ),
    ],
)
def test_a_broken_step_fails_the_run_and_rejects_nothing(box, step, body, words, status):
    flow(box, [{"python": "steps.py:f", **step}], code=f"def f(frame):\n    {body}\n")
    result = box.run("p", FORGIVING, "errors.write_retries=0")
    assert words in result.error and "MARKED" not in result.error
    assert (box.errors("p"), box.statuses("p"), box.delta("t")) == ([], {"a.csv": status}, None)


def test_past_the_timeout_the_current_step_finishes_and_no_later_one_starts(box):
    code = "import pathlib, time\nhere = pathlib.Path(__file__).parent\n"
    code += "def slow(f):\n    time.sleep(3)\n    (here / 'slow').touch()\n    return f\n"
    code += "def later(f):\n    (here / 'later').touch()\n    return f\n"
    flow(box, [{"python": "steps.py:slow"}, {"python": "steps.py:later"}], code=code, options={"timeout_seconds": 2.9})
    assert "timeout" in box.run("p").error
    assert [(box.root / name).exists() for name in ("slow", "later")] == [True, False]
    assert (box.delta("t"), box.statuses("p")) == (None, {"a.csv": "pending"})


def test_throttling_sleeps_for_as_long_as_the_rate_needs(box):
    flow(box, [])
    started = time.monotonic()
    box.load("p", "batch.max_records_per_second=3")
    assert time.monotonic() - started >= 1


def test_a_user_reader(box):
    code = "def read(file):\n    for line in file:\n"
    code += "        yield {'id': line[:2].decode(), 'n': line[2:].strip().decode()}\n"
    flow(box, [], content="0110\n0220\n", code=code, runtime={"serialization": {"reader": "steps.py:read"}})
    box.load("p")
    assert box.rows("t") == [(1, 10), (2, 20)]


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([{"filter": "nn > 1"}], "unknown field 'nn'. Did you mean 'n'"),
        ([{"filter": "n + 1"}], "true or false"),
        ([{"map": {"n": "sum(n)"}}], "one record"),
        ([{"map": {"n": "row_number() OVER ()"}}], "one record"),
        ([{"map": {"n": "1; DROP TABLE x"}}], "SELECT"),
        ([{"map": {"n": "id, n"}}], "one expression"),
        ([{"map": {"n": "n::VARCHAR"}}], "is text, but t.n is int"),
        ([{"map": {"n": "lower(n)"}}], "No function matches"),
        ([{"sql": "SELECT * FROM t"}], "lookups"),
        ([{"sql": "SELECT id, n AS m FROM input"}], "nothing fills the column n"),
        ([{"on_error": {"m": "1"}}], "unknown field 'm'"),
        ([{"python": "nowhere.py:f"}], "no file nowhere.py"),
    ],
)
def test_mistakes_are_found_when_the_project_loads(box, steps, words):
    flow(box, steps)
    with pytest.raises(DefinitionError, match=r"pipelines/p\.yaml:\d+: ") as caught:
        box.run("p")
    assert words in str(caught.value)


def test_an_all_null_column_from_python_is_no_fault(box):
    code = "def f(frame):\n    return frame.assign(x=frame.id.map(lambda key: None))\n"
    flow(box, [{"python": "steps.py:f"}, {"map": {"n": "coalesce(x, n)"}}, {"sql": "FROM input"}], code=code)
    box.load("p")
    assert box.rows("t") == [(1, 10), (2, 0), (3, 30)]


@pytest.mark.parametrize(
    "step",
    [
        {"sql": "SELECT id, m AS n FROM input"},
        {"sql": "SELECT id, max(k) AS n FROM (SELECT id, m AS k FROM input) GROUP BY id"},
        {"python": "steps.py:f"},
    ],
)
def test_an_absent_field_stays_absent_under_a_new_name(box, step):
    code = "def f(frame):\n    return frame.rename(columns={'m': 'n'})\n"
    schema = {"id": "int", "m": {"type": "int", "optional": True}}
    flow(box, [step], N, schema, "id,m\n1,5\n", ["id"], code, source={"delivery": "file"})
    box.load("p")
    box.put("p/b.csv", "id\n1\n")
    box.load("p")
    assert box.rows("t") == [(1, 5)]


def test_distinct_keeps_the_later_line_and_json_keeps_its_text(box):
    columns, exact = {"id": "int", "j": "json"}, '{"lat":51.507351000000003}'
    content = "id|j\n" + "".join(f"{n % 20}|{n}\n" for n in range(3000)) + f"0|{exact}\n"
    flow(box, [{"sql": "SELECT DISTINCT * FROM input"}], columns, columns, content, ["id"])
    box.load("p", "chunking.records=700")
    assert box.rows("t") == [(0, exact), *((n, str(2980 + n)) for n in range(1, 20))]


def test_an_unknown_time_zone_is_that_records_fault(box):
    steps = [{"map": {"n": "hour(TIMESTAMPTZ '2026-01-01 00:00:00Z' AT TIME ZONE zone)"}}]
    flow(box, steps, N, {"id": "int", "zone": "string"}, "id,zone\n1,Europe/Paris\n2,Mars/Base\n")
    assert (box.load("p", FORGIVING).records_rejected, box.rows("t")) == (1, [(1, 1)])


@pytest.mark.parametrize(
    ("columns", "statuses"), [("[]", ["failed", "failed"]), ("[source_file]", ["failed", "pending"])]
)
def test_a_bad_row_that_a_step_made_blames_no_sound_file_alone(box, columns, statuses):
    flow(box, [{"sql": "SELECT * REPLACE (n / 4 AS n) FROM (FROM input)"}], content="id,n\n1,1\n")
    box.put("p/b.csv", "id,n\n2,8\n")
    box.run("p", f"metadata.columns={columns}")
    assert list(box.statuses("p").values()) == statuses
