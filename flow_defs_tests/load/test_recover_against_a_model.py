"""Whatever is lost, and in whichever order, recovering and running leaves what an undisturbed project would have."""

import shutil
import tempfile

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from flow_defs_tests.sandbox import Sandbox
from flow_defs_tests.topics import Topics
from flow_defs_tests.upkeep.eager import eager_upkeep

ROW = {"key": "int", "n": "int"}
TARGETS = ("log", "other")

mishaps = st.one_of(
    st.tuples(st.just("drop"), st.sampled_from(TARGETS)),
    st.tuples(st.just("restore"), st.sampled_from(TARGETS), st.integers(1, 3)),
    st.just(("lose the ledger",)),
    st.just(("recover",)),
    st.just(("catch up a little",)),
)
rounds = st.lists(
    st.tuples(st.lists(st.integers(0, 1), max_size=2), st.lists(mishaps, max_size=4)), min_size=2, max_size=4
)


class Project:
    def __init__(self, folder, source, mode, kafka):
        self.box, self.source, self.mode, self.sent = Sandbox(folder), source, mode, []
        self.box.target("log", ROW).target("other", ROW, ["key"] if mode == "upsert" else None)
        other = {"target": "other", "mode": mode} | ({"partition_columns": ["key"]} if "partitions" in mode else {})
        where, runtime = {"read": "incremental"}, {"errors": {"mode": "forgiving"}}
        if source == "topic":
            self.bus = Topics(self.box, kafka)
            where = {"system": "bus", "topics": [self.bus.new()]}
        elif source == "table":
            self.box.target("raw", {"key": "int", "n": "string"}).pipeline("raw", {"key": "int", "n": "string"}, "raw")
            where |= {"table": "raw"}
        elif source == "archived files":
            runtime["after"] = {"action": "archive"}
        else:
            where["order"] = ["arrival"]
        self.box.pipeline("p", ROW, ["log", other], source=where, runtime=runtime)

    def deliver(self, key):
        number = len(self.sent)
        self.sent.append((key, number))
        text = f"key,n\n{key},{number}\n9,bad{number}\n"
        if self.source == "topic":
            self.bus.send(self.bus.last, [{"key": key, "n": number}, {"key": 9, "n": f"bad{number}"}])
        elif self.source == "table":
            self.box.put(f"raw/{number}.csv", text)
            self.box.load("raw")
        else:
            # Newer files look older, so that only the ledger knows their order.
            self.box.put("p/daily.csv" if self.source == "archived files" else f"p/{number}.csv", text, 1000 - number)
        self.box.load("p")

    def suffer(self, what, target=None, versions=0):
        if what == "drop":
            self.box.drop(target)
        elif what == "restore" and (table := self.box.delta(target)) and table.version() >= versions:
            # Only back over loads: a restore that undoes a restore is another matter.
            if all(commit["operation"] != "RESTORE" for commit in table.history(versions)):
                table.restore(table.version() - versions)
        elif what == "lose the ledger":
            self.recover()
            shutil.rmtree(self.box.root / ".flow")
        elif what != "restore":
            self.recover()
            if what == "catch up a little":
                assert self.box.run("p", *["batch.max_files=1"] * self.may_limit_files).status != "failed"

    @property
    def may_limit_files(self):
        return "files" in self.source and "overwrite" not in self.mode

    def recover(self):
        for name in ("raw", "p") if self.source == "table" else ("p",):
            self.box.ask("recover", name)

    def mend(self):
        self.recover()
        for _ in range(len(self.sent) + 1):
            if (result := self.box.run("p")).status != "succeeded":
                break
        assert result.status == "skipped", result.error

    def check(self):
        assert self.box.rows("log") == sorted(self.sent)
        expected = {"append": self.sent, "overwrite": self.sent[-1:]}.get(self.mode, dict(self.sent).items())
        assert self.box.rows("other") == sorted(expected)
        assert sorted(error["record"]["n"] for error in self.box.errors("p")) == [f"bad{n}" for _, n in self.sent]


@pytest.mark.parametrize(
    ("source", "mode"),
    [
        ("files", "append"),
        ("files", "overwrite_partitions"),
        ("archived files", "upsert"),
        pytest.param("archived files", "overwrite", marks=pytest.mark.thorough),
        ("topic", "upsert"),
        pytest.param("topic", "overwrite_partitions", marks=pytest.mark.thorough),
        ("table", "append"),
    ],
)
@pytest.mark.parametrize("examples", [6, pytest.param(16, marks=pytest.mark.thorough)])
def test_recovery_ends_where_an_undisturbed_project_would(kafka, source, mode, examples):
    @settings(max_examples=examples, phases=[Phase.generate])
    @given(rounds=rounds, is_eager=st.booleans())
    def check(rounds, is_eager):
        play(kafka, source, mode, rounds, is_eager)

    check()


def play(kafka, source, mode, rounds, is_eager):
    with tempfile.TemporaryDirectory() as folder, eager_upkeep(is_eager):
        project = Project(folder, source, mode, kafka)
        project.deliver(0)
        for keys, mishaps in rounds:
            for key in keys:
                project.deliver(key)
            for mishap in mishaps:
                project.suffer(*mishap)
            project.mend()
            project.check()
