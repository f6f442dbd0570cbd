"""Pinned packages, through the flow command."""

import shutil

import pytest

COLUMNS = {"id": "int", "version": "string"}


@pytest.fixture
def box(box):
    box.write("steps.py", "import greeting\ndef stamp(frame):\n    return frame.assign(version=greeting.VERSION)\n")
    return box.target("t", COLUMNS)


def pin(box, name, version):
    box.pipeline(
        name, {"id": "int"}, "t", steps=[{"python": "steps.py:stamp"}], options={"packages": [f"greeting=={version}"]}
    )


def test_two_pipelines_pin_different_versions_and_later_runs_install_nothing(box, wheels):
    for round_number in (1, 2):
        for name, version in (("old", "1.0"), ("new", "2.0")):
            pin(box, name, version)
            box.put(f"{name}/{round_number}.csv", f"id\n{round_number}\n")
            assert box.ask("run", name)["status"] == "succeeded"
        shutil.rmtree(wheels, ignore_errors=True)
    assert box.rows("t") == [(1, "1.0"), (1, "2.0"), (2, "1.0"), (2, "2.0")]


def test_a_failed_install_gives_its_reason_and_fails_no_file(box, wheels):
    pin(box, "p", "9.9")
    box.put("p/a.csv", "id\n1\n")
    assert (box.cli("validate").status, box.cli("validate", "--install").status) == (0, 2)
    outcome = box.cli("run", "p")
    assert (outcome.status, "greeting==9.9" in outcome.err, box.statuses("p")) == (1, True, {"a.csv": "pending"})
