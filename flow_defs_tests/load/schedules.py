"""Draws a pipeline and its deliveries, plays them in a random order with mishaps, and compares with a plain model."""

import json
import random
import uuid
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

from flow_defs.problems import FlowError
from flow_defs.recovery.recover import recover
from flow_defs.sources.corrections import stage_corrections
from flow_defs.sources.source import RecoveryOptions
from flow_defs.testing.kills import BOUNDARIES, start
from flow_defs.transaction.progress import Progress
from flow_defs.upkeep.maintain import maintain

COLUMNS = {"partner": "string", "id": "int", "plan": "string", "note": "string", "age": "int", "n": "int"}
DATASET_MODES = ("append", "overwrite", "overwrite_partitions")
KINDS = (*DATASET_MODES, "upsert", "insert", "entity overwrite", "snapshot", "exploded snapshot")
# A value of `n` that an operator corrects to 1, and one that stays rejected.
CORRECTED, REJECTED = "one", "never"


@dataclass(frozen=True)
class Shape:
    kind: str
    key: tuple
    scope: tuple
    has_versions: bool
    has_history: bool
    has_order_by: bool
    has_deletes: bool
    has_chain: bool

    @classmethod
    def draw(cls, dice, kind):
        is_keyed = kind not in DATASET_MODES
        # Without the partner in its key, a member can move from one scope to another.
        key = ("partner", "id") if kind in ("insert", "exploded snapshot") or dice.random() < 0.6 else ("id",)
        scope = {"snapshot": dice.choice([("partner",), ("partner",), ()]), "exploded snapshot": ("partner",)}
        return cls(
            kind=kind,
            key=key if is_keyed else (),
            scope=scope.get(kind, ()),
            has_versions=dice.random() < 0.5,
            has_history=is_keyed and dice.random() < 0.5,
            has_order_by=kind == "upsert" and dice.random() < 0.4,
            has_deletes=kind == "upsert" and dice.random() < 0.6,
            has_chain=dice.random() < 0.25,
        )

    @property
    def mode(self):
        return self.kind.split()[-1]

    @property
    def chain_keeps_the_last(self):
        """Else the chain's target mirrors the first."""
        return self.kind == "append" and not self.has_versions


@dataclass
class Delivery:
    partner: str
    day: int
    version: int
    records: list
    folder: str = ""

    @property
    def path(self):
        return f"{self.folder}{self.partner}/e_202601{self.day:02}_v{self.version}.json"

    @property
    def place(self):
        return self.day, self.version, self.partner

    @property
    def is_clean(self):
        return all(isinstance(record["n"], int) for record in self.records)


def draw_deliveries(dice, shape):
    slots = dice.sample([(partner, day) for partner in "aab" for day in (1, 2, 3)], dice.randint(2, 4))
    deliveries = []
    for partner, day in dict.fromkeys(slots):
        for version in [9, 10] if shape.has_versions and dice.random() < 0.4 else [9]:
            deliveries.append(Delivery(partner, day, version, draw_records(dice, shape, day)))
    return deliveries


def draw_records(dice, shape, day):
    ids = [10 * day + n for n in range(3)] if shape.kind == "insert" else [0, 1, 2]
    ids = dice.sample(ids, dice.choice([0, 1, 2, 2, 3, 3]))
    if ids and shape.kind != "insert" and dice.random() < 0.2:
        ids.append(dice.choice(ids))
    has_notes = dice.random() < 0.5
    records = []
    for number in ids:
        record = {"id": number, "plan": dice.choice("AAB"), "age": dice.randint(0, 2) * shape.has_order_by, "n": 1}
        record["is_gone"] = shape.has_deletes and dice.random() < 0.25
        if has_notes and dice.random() < 0.9:
            record["note"] = dice.choice(["x", "x", None])
        # The first record is sound, since a correction without one fails.
        if records and dice.random() < 0.2:
            record["n"] = dice.choice([CORRECTED, CORRECTED, REJECTED])
        records.append(record)
    return records


@dataclass
class Model:
    """Takes the deliveries one by one, in order."""

    shape: Shape
    rows: list = field(default_factory=list)
    by_key: dict = field(default_factory=dict)
    states: list = field(default_factory=list)

    def play(self, deliveries):
        last_versions = {(d.partner, d.day): d for d in sorted(deliveries, key=lambda d: d.place)}
        in_order = sorted(last_versions.values(), key=lambda d: d.place)
        if self.shape.has_order_by:
            return self._play_by_age(in_order)
        for delivery in in_order:
            (self._apply_to_keys if self.shape.key else self._apply_to_rows)(delivery)
            self.states.append((delivery.day, dict(self.by_key)))
        return self

    def _play_by_age(self, deliveries):
        records = [(d.day, record) for d in deliveries for record in self._sound(d)]
        for day, record in sorted(records, key=lambda pair: (pair[0] * self.shape.has_history, pair[1]["age"])):
            self._upsert(record)
            self.states.append((day, dict(self.by_key)))
        return self

    def _sound(self, delivery):
        return [r | {"partner": delivery.partner, "n": 1} for r in delivery.records if r["n"] != REJECTED]

    def _key(self, record):
        return tuple(record[name] for name in self.shape.key)

    def _apply_to_rows(self, delivery):
        new = [whole(record) for record in self._sound(delivery)]
        if self.shape.mode == "overwrite":
            self.rows = []
        if self.shape.mode == "overwrite_partitions":
            self.rows = [row for row in self.rows if row["plan"] not in {record["plan"] for record in new}]
        self.rows += new

    def _apply_to_keys(self, delivery):
        shape, sound = self.shape, self._sound(delivery)
        if shape.kind == "exploded snapshot" and len(sound) < len(delivery.records):
            return
        if shape.mode in ("snapshot", "overwrite"):
            named = {self._key(record | {"partner": delivery.partner}) for record in delivery.records}
            is_in_scope = lambda row: not shape.scope or row["partner"] == delivery.partner  # noqa: E731
            self.by_key = {key: row for key, row in self.by_key.items() if key in named or not is_in_scope(row)}
        for record in sound:
            self._upsert(record if shape.mode in ("upsert", "snapshot") else whole(record) | {"is_gone": False})

    def _upsert(self, record):
        if record["is_gone"]:
            self.by_key.pop(self._key(record), None)
        else:
            self.by_key[self._key(record)] = whole(self.by_key.get(self._key(record), {}) | record)

    def table(self):
        return list(self.by_key.values()) if self.shape.key else self.rows

    def chained(self):
        if self.shape.chain_keeps_the_last:
            return list({(row["partner"], row["id"]): row for row in self.rows}.values())
        return self.table()

    def history(self):
        """Only `plan` is tracked."""
        versions, current = [], {}
        for day, state in dict(self.states).items():
            time = datetime(2026, 1, day, tzinfo=UTC)
            for key in [key for key in current if key not in state or state[key]["plan"] != current[key]["plan"]]:
                current.pop(key)["valid_to"] = time
            for key, row in state.items():
                if key not in current:
                    current[key] = {"valid_from": time, "valid_to": None}
                    versions.append(current[key])
                current[key] |= row
        return versions


def whole(record):
    return {name: record.get(name) for name in COLUMNS}


class Schedule:
    """One project, and all that happens to it."""

    def __init__(self, box, seed, kind, kills=0.02):
        self.box, self.kills = box, kills
        self.dice = dice = random.Random(f"{kind} {seed}")
        self.shape = Shape.draw(dice, kind)
        self.deliveries = draw_deliveries(dice, self.shape)
        self.sent, self.steps = [], []
        suffix = uuid.uuid4().hex[:8]
        self.table, self.history, self.chained = (f"{name}_{suffix}" for name in ("member", "history", "chained"))
        self._define()

    def _define(self):
        box, shape = self.box, self.shape
        box.target(self.table, COLUMNS, list(shape.key), **({"order_by": "age"} if shape.has_order_by else {}))
        schema = {"id": "int", "plan": "string", "age": "int", "n": "int", "is_gone": "bool"}
        schema["note"] = {"type": "string", "optional": True}
        output = {"target": self.table, "mode": shape.mode}
        output |= {"scope": list(shape.scope)} if shape.scope else {}
        output |= {"delete_when": "is_gone"} if shape.has_deletes else {}
        output |= {"partition_columns": ["plan"]} if shape.mode == "overwrite_partitions" else {}
        if shape.kind == "exploded snapshot":
            schema = {"items": {"type": "json", "optional": True}, "n": "int"}
            items = {name: f"item.{name}" for name in ("id", "plan", "note", "age")}
            output |= {"explode": "items", "map": items | {"partner": "partner", "n": "n"}}
        if shape.has_history:
            history = {"kind": "history", "of": self.table, "track": ["plan"]} | box.target_defaults
            box.configure(targets=box.settings["targets"] | {self.history: history})
            output["effective"] = "day"
        source = {"order": ["day", "version"], "read": "incremental"}
        source["delivery"] = ["partner", "day"] if shape.has_versions else "file"
        runtime = {"errors": {"mode": "forgiving"} | ({"max_deleted_percent": 100} if shape.kind == "snapshot" else {})}
        box.pipeline("p", schema, output, "**/{partner}/e_{day:%Y%m%d}_v{version:d}.json", source, runtime=runtime)
        if shape.has_chain:
            box.target(self.chained, COLUMNS, ["partner", "id"] if shape.chain_keeps_the_last else list(shape.key))
            box.pipeline("chain", None, self.chained, source={"table": self.table, "deletes": "apply"})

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
        self.steps.append(f"run {assignments}")
        result = self.box.run("p", *assignments)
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
        result = self.box.run("p", "errors.mode=strict")
        assert result.fault in (None, "data"), result.error

    def kill(self):
        boundary = self.dice.choice(sorted(BOUNDARIES))
        self.steps.append(f"kill at {boundary}")
        process, _results = start(self.box, "p", boundary)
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
        assert self.box.cli("errors", "p", "--export", export).status == 0
        # A replay refuses the records of a run that failed.
        committed = {error["id"] for error in self.box.errors("p") if error["committed"]}
        errors = [error for error in json.loads(export.read_text()) if error["id"] in committed]
        wanted = [e | {"record": e["record"] | {"n": 1}} for e in errors if e["record"]["n"] == CORRECTED]
        if not wanted:
            return
        export.write_text(json.dumps(wanted))
        with self.box.services() as services:
            staged = stage_corrections(services, services.project.pipeline("p"), export, None)
            result = self.box.run("p", "reprocess.replay=true", corrections=staged)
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
            self._recover()

    def lose_the_ledger(self):
        if (self.box.root / ".flow/ledger.sqlite").exists():
            self.steps.append("lose the ledger")
            self.box.lose_ledger()
            self._recover()

    def _recover(self):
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

    def compare(self):
        model = Model(self.shape).play(self.deliveries)
        expected = {self.table: model.table()}
        expected |= {self.history: model.history()} if self.shape.has_history else {}
        expected |= {self.chained: model.chained()} if self.shape.has_chain else {}
        for table, rows in expected.items():
            found, wanted = as_counter(self.box.records(table)), as_counter(rows)
            assert found == wanted, f"{table} has {found - wanted} and lacks {wanted - found}"

    def story(self):
        return "\n".join([str(self.shape), *self.steps])


def as_counter(rows):
    def shown(value):
        return value.astimezone(UTC).day if isinstance(value, datetime) else value

    return Counter(
        tuple(shown(row[name]) for name in (*COLUMNS, "valid_from", "valid_to") if name in row) for row in rows
    )


def play(box, seed, kind, **options):
    schedule = Schedule(box, seed, kind, **options)
    try:
        schedule.play()
    except Exception as error:
        error.add_note(f"Seed {seed}:\n{schedule.story()}")
        raise
    return schedule
