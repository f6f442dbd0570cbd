"""What every source that Flow Defs polls must do: each record lands once, whatever is killed, rejected or lost."""

import time
from abc import abstractmethod
from typing import Any

import pytest

from flow_defs.sources.opening import source_of
from flow_defs.spec.project import read_project
from flow_defs.spec.runtime import Files
from flow_defs.testing.contracts.contract import Contract
from flow_defs.testing.kills import BOUNDARIES, kill_at
from flow_defs.testing.sandbox import Sandbox

_COLUMNS = {"key": "int", "n": "int"}
_FORGIVING = {"errors": {"mode": "forgiving"}}


class SourceContract(Contract):
    """The pipeline `p` appends every record to `log`, and upserts it into `latest`."""

    @abstractmethod
    def create_source(self, box: Sandbox) -> dict[str, Any]:
        """Makes an empty source and its system. Gives the pipeline's `source`, without `schema`."""

    @abstractmethod
    def send(self, box: Sandbox, records: list[dict[str, str]]) -> None:
        """Adds records, in this order. Each has the texts `key` and `n`."""

    @pytest.fixture
    def source(self, box: Sandbox) -> dict[str, Any]:
        box.configure(environment="development").target("log", _COLUMNS).target("latest", _COLUMNS, ["key"])
        source = self.create_source(box)
        box.pipeline("p", _COLUMNS, ["log", "latest"], source=source, runtime=_FORGIVING)
        return source

    def _send(self, box: Sandbox, *records: tuple[int, object]) -> None:
        self.send(box, [{"key": str(key), "n": str(n)} for key, n in records])

    def _load_three_deliveries(self, box: Sandbox) -> None:
        for records in ([(1, 10), (2, "x20")], [(2, 21), (3, "x30")], [(1, 11)]):
            self._send(box, *records)
            box.load("p")

    def _assert_three_deliveries(self, box: Sandbox) -> None:
        assert box.rows("log") == [(1, 10), (1, 11), (2, 21)]
        assert box.rows("latest") == [(1, 11), (2, 21)]
        assert sorted(error["record"]["n"] for error in box.errors("p")) == ["x20", "x30"]

    def test_each_record_lands_once_and_the_last_wins(self, box: Sandbox, source: Any) -> None:
        assert box.run("p").status == "skipped"
        self._load_three_deliveries(box)
        assert box.run("p").status == "skipped"
        self._assert_three_deliveries(box)

    def test_chunking_makes_no_difference(self, box: Sandbox, source: Any) -> None:
        self._send(box, *((n % 3, n) for n in range(10)))
        assert box.load("p", "chunking.records=3").records_read == 10
        assert (box.column("log", "n"), box.rows("latest")) == (list(range(10)), [(0, 9), (1, 7), (2, 8)])

    def test_no_record_of_a_large_backlog_is_left_out(self, box: Sandbox, source: Any) -> None:
        self._send(box, *((n, n) for n in range(5000)))
        box.load_all("p")
        assert box.column("log", "n") == list(range(5000))

    def test_a_limit_leaves_the_rest_for_the_next_run(self, box: Sandbox, source: Any) -> None:
        for n in range(5):
            self._send(box, (0, n))
        if read_project(box.root).pipeline("p").source.plugin.honours("batch.max_records"):
            assert 1 <= box.load("p", "batch.max_records=2").records_read <= 2
        else:
            assert "no meaning" in box.cli("run", "p", "--set", "batch.max_records=2").err
        box.load_all("p")
        assert (box.column("log", "n"), box.rows("latest")) == ([0, 1, 2, 3, 4], [(0, 4)])

    def test_a_record_that_comes_during_a_load_waits_for_the_next(self, box: Sandbox, source: Any) -> None:
        self._send(box, (1, 10))
        result = box.run_with_pause("p", lambda: self._send(box, (2, 20)))
        assert (result.error, result.records_read) == (None, 1)
        box.load("p")
        assert box.rows("log") == [(1, 10), (2, 20)]

    def test_it_runs_as_a_dagster_job(self, box: Sandbox, source: Any) -> None:
        self._send(box, (1, 10))
        box.ask("validate")
        assert box.ask("run", "p")["records_read"] == 1
        assert box.rows("log") == [(1, 10)]

    def test_a_look_finds_new_records_and_takes_none(self, box: Sandbox, source: Any) -> None:
        def is_due() -> bool:
            with box.services() as services:
                pipeline = services.project.pipeline("p")
                at_once = pipeline.runtime.model_copy(update={"files": Files(settle_seconds=0)})
                watched = source_of(services, pipeline.model_copy(update={"runtime": at_once}))
                return watched.poll(time.monotonic() + 60).is_due

        assert not is_due()
        self._send(box, (1, 10))
        assert is_due() and is_due()
        box.load("p")
        assert not is_due()
        box.drop("log")
        box.ask("recover", "p")
        assert is_due()

    def test_a_preview_takes_nothing(self, box: Sandbox, source: Any) -> None:
        self._send(box, (1, 10), (2, "x"))
        shown = box.ask("preview", "p")
        assert (shown["stages"][-1]["rows"], len(shown["rejected"])) == ([{"key": 1, "n": 10}], 1)
        assert box.load("p").records_read == 2

    def test_a_strict_run_that_fails_loses_nothing_and_quotes_no_value(self, box: Sandbox, source: Any) -> None:
        self._send(box, (1, 10), (2, "private"))
        failed = box.run("p", "errors.mode=strict")
        assert (failed.fault, box.rows("log")) == ("data", [])
        assert "private" not in failed.model_dump_json()
        box.load("p")
        assert (box.rows("log"), [error["committed"] for error in box.errors("p")]) == ([(1, 10)], [True])

    def test_a_kill_at_any_step_loses_and_doubles_nothing(self, box: Sandbox, source: Any) -> None:
        for number, boundary in enumerate(BOUNDARIES):
            self._send(box, (0, number), (1, f"x{number}"))
            kill_at(box, "p", boundary)
            box.load_all("p")
            assert box.column("log", "n") == list(range(number + 1)), f"after '{boundary}'"
            assert box.rows("latest") == [(0, number)], f"after '{boundary}'"
        errors = box.errors("p")
        assert len({error["id"] for error in errors}) == len(errors) == len(BOUNDARIES)

    def test_a_replayed_record_lands_once_and_keeps_its_place(self, box: Sandbox, source: Any) -> None:
        self._load_three_deliveries(box)
        assert box.ask("replay", "p")["records_rejected"] == 2
        box.replay_with("p", lambda record: record | {"n": record["n"].removeprefix("x")})
        assert box.rows("log") == [(1, 10), (1, 11), (2, 20), (2, 21), (3, 30)]
        assert box.rows("latest") == [(1, 11), (2, 21), (3, 30)]
        assert (box.errors("p"), box.run("p").status) == ([], "skipped")

    @pytest.mark.parametrize("lost", ["log", "latest", "ledger", "log and latest", "ledger and latest"])
    def test_what_is_lost_is_recovered(self, box: Sandbox, source: Any, lost: str) -> None:
        self._load_three_deliveries(box)
        for name in lost.split(" and "):
            if name == "ledger":
                box.lose_ledger()
            else:
                box.drop(name)
        assert "flow recover p" in (box.run("p").error or "")
        for name in box.listing("pipelines"):
            box.ask("recover", name.removesuffix(".yaml"))
        box.load_all("p")
        self._assert_three_deliveries(box)

    @pytest.mark.parametrize("boundary", ["planned", "decided", "finished"])
    def test_a_reload_comes_before_new_records_and_survives_a_kill(
        self, box: Sandbox, source: Any, boundary: str
    ) -> None:
        self._load_three_deliveries(box)
        box.drop("latest")
        self._send(box, (1, 12))
        box.ask("recover", "p")
        kill_at(box, "p", boundary)
        box.load_all("p")
        assert box.rows("log") == [(1, 10), (1, 11), (1, 12), (2, 21)]
        assert (box.rows("latest"), len(box.errors("p"))) == ([(1, 12), (2, 21)], 2)

    def test_a_reset_doubles_nothing(self, box: Sandbox, source: Any) -> None:
        self._load_three_deliveries(box)
        assert "on_change" in (box.run("p", "reprocess.reset=true").error or "")
        box.load("p", "reprocess.existing_data=delete")
        self._assert_three_deliveries(box)

    def test_a_renamed_pipeline_is_refused(self, box: Sandbox, source: dict[str, Any]) -> None:
        self._send(box, (1, 10))
        box.load("p")
        (box.root / "pipelines/p.yaml").unlink()
        box.pipeline("q", _COLUMNS, ["log", "latest"], source=source)
        assert "Set name: p again" in (box.run("q").error or "")
