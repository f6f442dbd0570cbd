"""What every kind of table must do: carry out a Change exactly once, and know by its marker that it has."""

import json
from abc import abstractmethod
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import pytest

from flow_defs.testing.contracts.contract import Contract
from flow_defs.testing.kills import BOUNDARIES, kill_at
from flow_defs.testing.sandbox import Sandbox

_COLUMNS = {"id": "int", "group": "string", "n": "int"}
_FIRST = "id,group,n\n1,a,10\n2,b,20\n"
_SECOND = "id,group,n\n3,b,30\n"


class TargetContract(Contract):
    @abstractmethod
    def create_system(self, box: Sandbox) -> dict[str, Any] | None:
        """Makes an empty database. Gives its entry under `systems`."""

    @abstractmethod
    def drop_table(self, box: Sandbox, name: str) -> None:
        """As an administrator would, without Flow Defs."""

    @pytest.fixture
    def project(self, box: Sandbox) -> Sandbox:
        if system := self.create_system(box):
            box.system("database", **system).target_defaults = {"system": "database"}
        return box

    def test_every_type_is_stored_exactly(self, project: Sandbox) -> None:
        values = {
            "string": ("it's é \\ %", "it's é \\ %"),
            "int": ("-9223372036854775808", -(2**63)),
            "float": ("0.1", 0.1),
            "decimal(38,9)": (
                "12345678901234567890123456789.123456789",
                Decimal("12345678901234567890123456789.123456789"),
            ),
            "bool": ("true", True),
            "date": ("1899-12-31", date(1899, 12, 31)),
            "timestamp": ("2026-01-31T23:59:59.123456+01:00", datetime(2026, 1, 31, 22, 59, 59, 123456, UTC)),
        }
        columns = {f"c{index}": kind for index, kind in enumerate(values)}
        project.target("t", columns).pipeline("p", columns, "t")
        records = [dict(zip(columns, (text for text, _ in values.values()), strict=True)), dict.fromkeys(columns)]
        project.put("p/a.json", json.dumps(records))
        project.load("p")
        assert project.rows("t") == [tuple(value for _, value in values.values()), (None,) * len(values)]

    @pytest.mark.parametrize(
        ("mode", "key", "second", "expected"),
        [
            ("append", None, _SECOND, [10, 20, 30]),
            ("overwrite", None, _SECOND, [30]),
            ("overwrite_partitions", None, _SECOND, [10, 30]),
            ("upsert", ["id"], "id,group,n\n2,b,21\n3,b,30\n", [10, 21, 30]),
            ("insert", ["id"], _SECOND, [10, 20, 30]),
            ("overwrite", ["id"], "id,group,n\n2,b,21\n", [21]),
        ],
    )
    def test_every_write_mode(
        self, project: Sandbox, mode: str, key: list[str] | None, second: str, expected: list[int]
    ) -> None:
        output: dict[str, Any] = {"target": "t", "mode": mode}
        if mode == "overwrite_partitions":
            output["partition_columns"] = ["group"]
        project.target("t", _COLUMNS, key).pipeline("p", _COLUMNS, output, source={"read": "incremental"})
        for name, content in (("a", _FIRST), ("b", second)):
            project.put(f"p/{name}.csv", content)
            project.load("p")
        assert project.column("t", "n") == expected

    def test_a_reference_to_a_removed_entity_is_set_to_null(self, project: Sandbox) -> None:
        key = {"id": "int"}
        project.target("parent", key, ["id"]).target("child", _COLUMNS, ["id"], references={"n": "parent"})
        output = {"target": "parent", "mode": "overwrite", "dependents": "clear"}
        project.pipeline("parents", key, output, source={"read": "incremental"})
        project.pipeline("children", _COLUMNS, "child")
        for name, content in (("parents/a", "id\n10\n20\n"), ("children/a", _FIRST), ("parents/b", "id\n20\n")):
            project.put(f"{name}.csv", content)
            project.load(name.partition("/")[0])
        assert project.rows("child", "id", "n") == [(1, None), (2, 20)]

    def test_a_column_can_be_added(self, project: Sandbox) -> None:
        for name, columns in (("a", {"id": "int"}), ("b", _COLUMNS)):
            project.target("t", columns).pipeline("p", columns, "t")
            project.put(f"p/{name}.csv", _SECOND)
            project.load("p", "files.skip_identical=false")
        assert project.rows("t") == [(3, "b", 30), (3, None, None)]

    def test_a_kill_at_any_step_commits_each_table_once(self, project: Sandbox) -> None:
        project.target("log", _COLUMNS).target("item", _COLUMNS, ["id"]).pipeline("p", _COLUMNS, ["log", "item"])
        boundaries = [boundary for boundary in BOUNDARIES if boundary != "errors stored"]
        for number, boundary in enumerate(boundaries):
            project.put(f"p/{number}.csv", f"id,group,n\n0,a,{number}\n")
            kill_at(project, "p", boundary)
            project.load_all("p")
            assert project.column("log", "n") == list(range(number + 1)), f"after '{boundary}'"
            assert project.column("item", "n") == [number], f"after '{boundary}'"

    @pytest.mark.parametrize("lost", ["table", "ledger"])
    def test_what_is_lost_is_noticed_and_recovered(self, project: Sandbox, lost: str) -> None:
        project.target("t", _COLUMNS).target("kept", _COLUMNS).pipeline("p", _COLUMNS, ["t", "kept"])
        project.put("p/a.csv", _FIRST)
        project.load("p")
        if lost == "table":
            self.drop_table(project, "t")
        else:
            project.lose_ledger()
        project.put("p/b.csv", _SECOND)
        assert "flow recover p" in (project.run("p").error or "")
        project.ask("recover", "p")
        project.load_all("p")
        assert project.column("t", "n") == project.column("kept", "n") == [10, 20, 30]

    def test_it_can_be_the_source_of_another_pipeline(self, project: Sandbox) -> None:
        project.target("t", _COLUMNS).target("copy", _COLUMNS).pipeline("p", _COLUMNS, "t")
        project.pipeline("q", None, "copy", source={"table": "t"})
        for name, content in (("a", _FIRST), ("b", _SECOND)):
            project.put(f"p/{name}.csv", content)
            project.load("p")
            project.ask("maintain")
            project.load("q")
        assert project.column("copy", "n") == [10, 20, 30]
