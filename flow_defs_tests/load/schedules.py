"""Plays deliveries in a random order with mishaps, and compares the tables with those of in_order_model.py."""

import json
import random
import uuid
from collections import Counter
from datetime import UTC, datetime

import pytest

from flow_defs.operations.errors import stage_edits
from flow_defs.problems import FlowError
from flow_defs.recovery.recover import recover
from flow_defs.rejects.export import read_export
from flow_defs.sources.source import RecoveryOptions
from flow_defs.testing.kills import BOUNDARIES, start
from flow_defs.transaction.progress import Progress
from flow_defs.upkeep.maintain import maintain
from flow_defs_tests.load.in_order_model import COLUMNS, CORRECTED, REJECTED, Model, Shape, draw_deliveries
from flow_defs_tests.upkeep.eager import NO_PERIODS, eager_upkeep

SCHEMA = {"id": "int", "plan": "string", "age": "int", "n": "int", "is_gone": "bool"}
SCHEMA["note"] = {"type": "string", "optional": True}

# For the tests that vary this schedule.
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(1, 20))]


class Schedule:
    """One project, and all that happens to it."""

    model_type = Model

    def __init__(self, box, seed, kind, kills=0.02):
        self.box, self.kills = box, kills
        self.dice = random.Random(f"{kind} {seed}")
        self.shape, self.deliveries = self.draw(kind)
        self.pipeline = "p"
        self.sent, self.steps = [], []
        suffix = uuid.uuid4().hex[:8]
        self.table, self.history, self.chained = (f"{name}_{suffix}" for name in ("member", "history", "chained"))
        self.define_targets()
        self.define_pipelines()
        self.upkeep = random.Random(seed).choice(["usual", "eager", "eager, with no periods"])
        if "no periods" in self.upkeep:
            box.configure(upkeep=NO_PERIODS)

    def draw(self, kind):
        shape = Shape.draw(self.dice, kind)
        return shape, draw_deliveries(self.dice, shape)

    def define_targets(self):
        box, shape = self.box, self.shape
        box.target(self.table, COLUMNS, list(shape.key), **({"order_by": "age"} if shape.has_order_by else {}))
        if shape.has_history:
            history = {"kind": "history", "of": self.table, "track": ["plan"]} | box.target_defaults
            box.configure(targets=box.settings["targets"] | {self.history: history})

    def define_pipelines(self):
        box, shape, schema = self.box, self.shape, SCHEMA
        output = {"target": self.table, "mode": shape.mode}
        output |= {"scope": list(shape.scope)} if shape.scope else {}
        output |= {"delete_when": "is_gone"} if shape.has_deletes else {}
        output |= {"partition_columns": [shape.partition]} if shape.mode == "overwrite_partitions" else {}
        if shape.kind == "exploded snapshot":
            schema = {"items": {"type": "json", "optional": True}, "n": "int"}
            items = {name: f"item.{name}" for name in ("id", "plan", "note", "age")}
            output |= {"explode": "items", "map": items | {"partner": "partner", "n": "n"}}
        if shape.has_history:
            output["effective"] = "day"
        runtime = {"errors": {"mode": "forgiving"} | ({"max_deleted_percent": 100} if shape.kind == "snapshot" else {})}
        box.pipeline("p", schema, output, source=self.source(), runtime=runtime)
        if shape.has_chain:
            box.target(self.chained, COLUMNS, ["partner", "id"] if shape.chain_keeps_the_last else list(shape.key))
            box.pipeline("chain", None, self.chained, source={"table": self.table, "deletes": "apply"})

    def source(self):
        path = "**/{partner}/e_{day:%Y%m%d}_v{version:d}.json"
        delivery = ["partner", "day"] if self.shape.has_versions else "file"
        return {"path": path, "order": ["day", "version"], "read": "incremental", "delivery": delivery}

    def play(self):
        dice = self.dice
        waiting = dice.sample(self.deliveries, len(self.deliveries))
        mishaps = [
            self.fail,
            self.reset,
            self.replay,
            self.move,
            self.maintain,
            self.lose_a_table,
            self.lose_the_ledger,
        ]
        while waiting:
            for _ in range(min(dice.choice([1, 1, 1, 2, 3]), len(waiting))):
                self.send(waiting.pop())
            if dice.random() < self.kills:
                self.kill()
            elif dice.random() < 0.15:
                self.fail()
            if dice.random() < 0.85:
                self.run(*dice.choice([[], [], ["batch.max_files=1"], ["files.include_failed=false"]]))
            if dice.random() < 0.45:
                dice.choice(mishaps)()
            if self.shape.has_chain and dice.random() < 0.5:
                self.run_chain()
        self.catch_up()
        self.replay()
        if dice.random() < 0.2:
            self.reset()
        if self.shape.has_chain:
            self.run_chain()
        self.compare()

    def send(self, delivery):
        self.steps.append(f"send {delivery}")
        records = delivery.records
        if self.shape.kind == "exploded snapshot":
            # A missing member of an item is a null. One bad value rejects the whole record.
            for record in records:
                record.setdefault("note", None)
            faults = [value for value in (REJECTED, CORRECTED) if any(record["n"] == value for record in records)]
            records = [{"items": records, "n": next(iter(faults), 1)}, {"n": 1}]
        self.box.put(delivery.path, json.dumps(records, indent=0), modified=ord(delivery.partner))
        self.sent.append(delivery)

    def run(self, *assignments):
        self.steps.append(f"run {self.pipeline} {assignments}")
        result = self.box.run(self.pipeline, *assignments)
        assert result.status != "failed", result.error
        assert not any(rows.differs for rows in result.table_rows.values()), result.table_rows
        return result

    def catch_up(self):
        for _ in range(20):
            if self.run().status == "skipped":
                return
        raise AssertionError("It never runs out of input.")

    def run_chain(self):
        self.steps.append("run the chain")
        result = self.box.run("chain")
        assert result.status != "failed", result.error
        assert not any(rows.differs for rows in result.table_rows.values()), result.table_rows

    def fail(self):
        """In strict mode a file with a bad record fails, and so comes after those that follow it."""
        self.steps.append("run in strict mode")
        result = self.box.run(self.pipeline, "errors.mode=strict")
        assert result.fault in (None, "data"), result.error

    def kill(self):
        boundary = self.dice.choice(sorted(BOUNDARIES))
        self.steps.append(f"kill at {boundary}")
        process, _results = start(self.box, self.pipeline, boundary)
        process.join(120)

    def reset(self):
        delivery = self.dice.choice(self.sent)
        redo = ["files.on_change=skip"] if self.shape.mode == "append" else []
        self.run("reprocess.reset=true", *redo, *self.dice.choice([[f"files.select={delivery.path}"], []]))

    def replay(self):
        if all(delivery.is_clean for delivery in self.sent):
            return
        self.steps.append("replay")
        export = self.box.root / "corrections.json"
        assert self.box.cli("errors", self.pipeline, "--export", export).status == 0
        # A replay refuses the records of a run that failed.
        committed = {error["id"] for error in self.box.errors(self.pipeline) if error["committed"]}
        errors = [error for error in json.loads(export.read_text()) if error["id"] in committed]
        wanted = [e | {"record": e["record"] | {"n": 1}} for e in errors if e["record"]["n"] == CORRECTED]
        if not wanted:
            return
        export.write_text(json.dumps(wanted))
        with self.box.services() as services:
            pipeline = services.project.pipeline(self.pipeline)
            staged = stage_edits(services, pipeline, read_export(export), "export", None, "tests")
            result = self.box.run(self.pipeline, "reprocess.replay=true", corrections=staged)
            assert result.status != "failed", result.error

    def move(self):
        delivery = self.dice.choice(self.sent)
        self.steps.append(f"move {delivery.path}")
        before = self.box.root / "inbox" / delivery.path
        delivery.folder += "old/"
        after = self.box.root / "inbox" / delivery.path
        after.parent.mkdir(parents=True, exist_ok=True)
        before.rename(after)

    def maintain(self):
        self.steps.append("maintain")
        with self.box.services() as services:
            maintain(services, [], 0, Progress())

    def lose_a_table(self):
        # A table that is made anew does not show the chain what it had.
        tables = [self.chained if self.shape.has_chain else self.table, *[self.history] * self.shape.has_history]
        table = self.dice.choice(tables)
        if self.box.records(table):
            self.steps.append(f"drop {table}")
            self.box.drop(table)
            self.recover()

    def lose_the_ledger(self):
        if (self.box.root / ".flow/ledger.sqlite").exists():
            self.steps.append("lose the ledger")
            self.box.lose_ledger()
            self.recover()

    def recover(self):
        with self.box.services() as services:
            for pipeline in services.project.pipelines.values():
                try:
                    recover(services, pipeline, Progress(), RecoveryOptions(), abandon=False)
                except FlowError as refusal:
                    # A killed load cannot be finished if its table has gone since.
                    assert "--abandon" in str(refusal)
                    recover(services, pipeline, Progress(), RecoveryOptions(), abandon=True)
        self.catch_up()
        if self.shape.has_chain:
            self.box.load_all("chain")

    def latest(self):
        """The last version of each delivery, in order."""
        in_order = sorted(self.deliveries, key=lambda delivery: delivery.place)
        last_versions = {(delivery.partner, delivery.day): delivery for delivery in in_order}
        return sorted(last_versions.values(), key=lambda delivery: delivery.place)

    def compare(self):
        model = self.model_type(self.shape).play(self.latest())
        expected = {self.table: model.table()}
        expected |= {self.history: model.history()} if self.shape.has_history else {}
        expected |= {self.chained: model.chained()} if self.shape.has_chain else {}
        for table, rows in expected.items():
            found, wanted = as_counter(self.box.records(table)), as_counter(rows)
            assert found == wanted, f"{table} has {found - wanted} and lacks {wanted - found}"

    def story(self):
        return "\n".join([str(self.shape), f"{self.upkeep} upkeep", *self.steps])


def as_counter(rows):
    def shown(value):
        return value.astimezone(UTC).day if isinstance(value, datetime) else value

    return Counter(
        tuple(shown(row[name]) for name in (*COLUMNS, "valid_from", "valid_to") if name in row) for row in rows
    )


def play(box, seed, kind, schedule_type=Schedule, **options):
    schedule = schedule_type(box, seed, kind, **options)
    try:
        with eager_upkeep(schedule.upkeep != "usual"):
            schedule.play()
    except Exception as error:
        error.add_note(f"Seed {seed}:\n{schedule.story()}")
        raise
    return schedule
