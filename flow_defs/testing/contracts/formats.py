"""What every format must do: give each value as it was, and account for every record."""

import gzip
from abc import abstractmethod
from pathlib import Path
from typing import ClassVar

import pytest

from flow_defs.testing.contracts.contract import Contract
from flow_defs.testing.kills import kill_at
from flow_defs.testing.sandbox import Sandbox

_COLUMNS = {"id": "int", "name": "string"}
_NAMES = ["Ana", "Zoë 王", "007", "1e5", 'it\'s "so"', "a,b;c|d", "back\\slash", "=1+1", "x: y"]


class FormatContract(Contract):
    # Of the files, without the dot. The plugin must claim it.
    extension: ClassVar[str]

    @abstractmethod
    def encode(self, records: list[dict[str, str]]) -> bytes:
        """A whole file of these records, which all have the same keys."""

    @abstractmethod
    def damage(self, content: bytes) -> bytes:
        """Gets a file of the records named Ana, Bo and Cy. Breaks the format's syntax in Bo's record."""

    @pytest.fixture
    def project(self, box: Sandbox) -> Sandbox:
        box.target("first", _COLUMNS).target("second", _COLUMNS)
        box.pipeline("p", _COLUMNS, ["first", "second"], runtime={"errors": {"mode": "forgiving"}})
        return box

    def _deliver(self, box: Sandbox, stem: str, *rows: tuple[object, str]) -> Path:
        return box.put(
            f"p/{stem}.{self.extension}", self.encode([{"id": str(key), "name": name} for key, name in rows])
        )

    @pytest.mark.parametrize("chunking", ["chunking.records=1", "chunking.records=4", "chunking.enabled=false"])
    def test_values_arrive_as_they_are_wherever_chunks_are_cut(self, project: Sandbox, chunking: str) -> None:
        self._deliver(project, "a", *enumerate(_NAMES))
        assert project.load("p", chunking).records_read == len(_NAMES)
        assert project.rows("first") == list(enumerate(_NAMES))

    def test_no_record_of_a_large_file_is_left_out(self, project: Sandbox) -> None:
        # Several of the blocks in which a reader gets its bytes.
        rows = [(number, f"{number:050}") for number in range(20_000)]
        self._deliver(project, "a", *rows)
        project.load("p")
        assert project.rows("first") == rows

    def test_a_damaged_record_is_rejected_or_fails_its_file(self, project: Sandbox) -> None:
        file = self._deliver(project, "a", (1, "Ana"), (2, "Bo"), (3, "Cy"))
        file.write_bytes(self.damage(file.read_bytes()))
        result = project.run("p")
        if result.status == "failed":
            assert (result.fault, project.rows("first")) == ("data", [])
        else:
            assert (project.column("first", "id"), len(project.errors("p"))) == ([1, 3], 1)

    def test_a_compressed_file_is_the_same(self, project: Sandbox) -> None:
        project.put(f"p/a.{self.extension}.gz", gzip.compress(self.encode([{"id": "1", "name": "Ana"}])))
        project.load("p")
        assert project.rows("first") == [(1, "Ana")]

    def test_a_missing_column_fails_the_file_and_an_extra_one_is_reported(self, project: Sandbox) -> None:
        file = project.put(f"p/a.{self.extension}", self.encode([{"id": "1", "nmae": "Ana"}]))
        assert "name" in (project.run("p").error or "")
        file.write_bytes(self.encode([{"id": "1", "name": "Ana", "age": "3"}]))
        assert list(project.load("p").extra_columns.values()) == [["age"]]

    @pytest.mark.parametrize("content", [b"\xff\xfe\x00private\x01" * 40, b"private"])
    def test_a_file_of_another_kind_fails_and_is_not_quoted(self, project: Sandbox, content: bytes) -> None:
        project.put(f"p/a.{self.extension}", content)
        result = project.run("p", "errors.mode=strict")
        assert (result.fault, project.statuses("p")) == ("data", {f"a.{self.extension}": "failed"})
        assert "private" not in result.model_dump_json()

    def test_a_bad_record_has_its_place_and_can_be_replayed(self, project: Sandbox) -> None:
        self._deliver(project, "a", (1, "Ana"), ("x2", "Bo"), ("x3", "Cy"))
        project.load("p")
        first, second = project.errors("p")
        assert (first["record"], second["line"] > first["line"]) == ({"id": "x2", "name": "Bo"}, True)
        project.replay_with("p", lambda record: record | {"id": record["id"].removeprefix("x")})
        assert (project.rows("first"), project.errors("p")) == ([(1, "Ana"), (2, "Bo"), (3, "Cy")], [])

    def test_a_kill_while_reading_loses_and_doubles_nothing(self, project: Sandbox) -> None:
        boundaries = ["chunk written", "chunk staged", "task staged", "first target committed"]
        for number, boundary in enumerate(boundaries):
            self._deliver(project, str(number), (number, "Ana"), ("x", "Bo"))
            kill_at(project, "p", boundary)
            project.load_all("p")
        assert project.column("first", "id") == project.column("second", "id") == list(range(len(boundaries)))
        assert len(project.errors("p")) == len(boundaries)

    def test_a_lost_table_gets_the_same_rows_again(self, project: Sandbox) -> None:
        self._deliver(project, "a", (1, "Ana"), ("x", "Bo"), (3, "Cy"))
        project.load("p")
        project.drop("second")
        project.ask("recover", "p")
        project.load_all("p", "chunking.records=1")
        assert project.rows("first") == project.rows("second") == [(1, "Ana"), (3, "Cy")]
        assert len(project.errors("p")) == 1
