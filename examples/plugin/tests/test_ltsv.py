import pytest

from flow_defs.testing import FormatContract, Sandbox

COLUMNS = {"id": "int", "name": "string"}


class TestLtsv(FormatContract):
    extension = "ltsv"

    def encode(self, records):
        lines = ("\t".join(f"{label}:{value}" for label, value in record.items()) for record in records)
        return "".join(f"{line}\n" for line in lines).encode()

    def damage(self, content):
        return content.replace(b"name:Bo", b"Bo said: no")


@pytest.fixture
def box(tmp_path):
    box = Sandbox(tmp_path).target("t", COLUMNS)
    box.pipeline("p", COLUMNS, "t", runtime={"errors": {"mode": "forgiving"}})
    return box


def test_a_damaged_line_is_corrected_in_its_own_syntax(box):
    box.put("p/a.ltsv", "\ufeffid:1\tname:Ana\r\n\r\nid:2\tBo\r\nid:3\tid:4\r\n")
    box.load("p")
    assert [(error["line"], error["code"]) for error in box.errors("p")] == [(3, "no_label"), (4, "repeated_label")]
    box.replay_with("p", lambda line: line.replace("Bo", "name:Bo"))
    assert (box.rows("t"), [error["code"] for error in box.errors("p")]) == (
        [(1, "Ana"), (2, "Bo")],
        ["repeated_label"],
    )


def test_options_are_checked_and_used(box):
    box.put("p/a.log", "id:1|name:Ana\n")
    as_ltsv = ("run", "p", "--set", "serialization.format=ltsv", "--set")
    assert "Did you mean 'separator'?" in box.cli(*as_ltsv, "serialization.options={seperator: '|'}").err
    box.ask(*as_ltsv, "serialization.options={separator: '|'}")
    assert box.rows("t") == [(1, "Ana")]


@pytest.mark.parametrize("correction", ["name:B|id:2|oops", "name:B|id:2\nx:1"])
def test_a_replay_reads_a_line_as_its_first_run_did(box, correction):
    box.put("p/a.ltsv", "name:B|id:2|oops\n")
    box.load("p", "serialization.format=ltsv", "serialization.options={separator: '|'}")
    assert box.replay_with("p", lambda line: correction)["records_rejected"] == 1
    box.replay_with("p", lambda line: "name:B|id:2")
    assert box.rows("t") == [(2, "B")]
