"""What a run makes of a reader or step that raises, and of code that changes between two tries."""

import pytest

SCHEMA = {"id": "int"}
CODE = """
import flow_defs

def read(file):
    text = file.read().decode()
    if "2" in text:
        raise {error}
    yield {{"id": text.split()[1]}}

def step(rows):
    if 2 in list(rows["id"]):
        raise {error}
    return rows
"""
USES = {
    "reader": {"runtime": {"serialization": {"reader": "code.py:read"}}},
    "chunk": {"steps": [{"python": "code.py:step", "scope": "chunk"}]},
    "load": {"steps": [{"python": "code.py:step"}]},
}


def failed_run(box, use, error):
    box.write("code.py", CODE.format(error=error))
    box.target("t", SCHEMA).pipeline("p", SCHEMA, "t", **USES[use])
    box.put("p/a.csv", "id\n1\n")
    box.put("p/b.csv", "id\n2\n")
    result = box.run("p", "errors.mode=forgiving")
    assert (result.status, box.rows("t")) == ("failed", [])
    return result


@pytest.mark.parametrize("use", USES)
def test_bad_file_fails_the_file_in_any_mode_and_is_shown(box, use):
    result = failed_run(box, use, "flow_defs.BadFile('the batch: not signed off')")
    assert "the batch: not signed off" in result.error
    assert box.statuses("p") == {"a.csv": "failed" if use == "load" else "pending", "b.csv": "failed"}
    assert "not signed off" in box.ask("files", "p")[1]["error"]


@pytest.mark.parametrize(("error", "fault"), [("ValueError", "data"), ("ConnectionError", "outage")])
def test_the_text_of_a_reader_s_exception_goes_to_the_error_store_alone(box, error, fault):
    result = failed_run(box, "reader", f"{error}('Ana Secret')")
    [path] = box.listing("errors")
    assert (result.fault, "Secret" in result.error, path in result.error) == (fault, False, True)
    assert (box.root / "errors" / path).read_text() == "Ana Secret"


@pytest.mark.parametrize(
    ("module", "statement"),
    [
        ("rules.py", "import rules"),
        ("lib/deep/rules.py", "from lib.deep import rules"),
        ("steps/lib/rules.py", "import importlib; rules = importlib.import_module('lib.rules')"),
        (None, None),
    ],
)
def test_chunks_of_the_old_code_or_variable_are_not_reused(box, monkeypatch, module, statement):
    def set_factor(number):
        box.write(module, f"FACTOR = {number}\n") if module else monkeypatch.setenv("FACTOR", str(number))

    box.write(
        "steps/scale.py",
        f"import os\n{statement or ''}\n"
        "def step(rows):\n"
        "    if 3 in list(rows['id']) and os.environ.get('DOWN'):\n"
        "        raise ConnectionError\n"
        f"    return rows.assign(id=rows['id'] * {'rules.FACTOR' if module else 1})\n",
    )
    steps = [
        {"python": "steps/scale.py:step", "scope": "chunk"},
        *[{"map": {"id": "id * env('FACTOR')::INT"}}] * (not module),
    ]
    runtime = {"chunking": {"records": 1}, "errors": {"write_retries": 0}, "batch": {"max_runners": 1}}
    box.target("t", SCHEMA).pipeline("p", SCHEMA, "t", steps=steps, runtime=runtime)
    box.put("p/a.csv", "id\n1\n2\n3\n")
    set_factor(10)
    monkeypatch.setenv("DOWN", "1")
    assert box.run("p").fault == "outage"
    set_factor(100)
    monkeypatch.delenv("DOWN")
    assert (box.load("p").chunks_reused, box.column("t", "id")) == (0, [100, 200, 300])
