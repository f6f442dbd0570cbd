"""Draws a pipeline and its deliveries, and says what tables they give when taken one by one, in order."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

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
    partition: str = "plan"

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
            has_order_by=kind in ("upsert", "entity overwrite", "snapshot") and dice.random() < 0.4,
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
    # Where each partner has a pipeline of its own.
    mode: str | None = None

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
    # Real senders mostly repeat themselves.
    usual = draw_records(dice, shape, 1) if shape.kind != "insert" and dice.random() < 0.5 else None
    for partner, day in dict.fromkeys(slots):
        for version in [9, 10] if shape.has_versions and dice.random() < 0.4 else [9]:
            records = draw_records(dice, shape, day)
            deliveries.append(Delivery(partner, day, version, varied(dice, usual) if usual else records))
    return deliveries


def varied(dice, records):
    """The first record, which is sound, stays."""
    kept = [records[0], *(record for record in records[1:] if dice.random() < 0.8)]
    return [record | ({"plan": "C"} if dice.random() < 0.15 else {}) for record in kept]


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
        if record["is_gone"] and shape.has_order_by and dice.random() < 0.5:
            record["age"] = None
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
    # What was said of each key since it was last overwritten.
    said: dict = field(default_factory=lambda: defaultdict(list))
    states: list = field(default_factory=list)

    def play(self, deliveries):
        for delivery in deliveries:
            (self._apply_to_keys if self.shape.key else self._apply_to_rows)(delivery)
            self.states.append((delivery.day, self.by_key()))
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
            partitions = {record[self.shape.partition] for record in new}
            self.rows = [row for row in self.rows if row[self.shape.partition] not in partitions]
        self.rows += new

    def _apply_to_keys(self, delivery):
        shape, sound = self.shape, self._sound(delivery)
        if shape.kind == "exploded snapshot" and len(sound) < len(delivery.records):
            return
        mode, when = delivery.mode or shape.mode, {"effective": delivery.day * shape.has_history}
        named = {self._key(record | {"partner": delivery.partner}) for record in delivery.records}
        if mode == "overwrite":
            for key in (self.said.keys() - named) | set(map(self._key, sound)):
                self.said.pop(key, None)
        if mode == "snapshot":
            for key in self.said.keys() - named:
                lack = {"is_gone": True, "age": None} | ({"only_from": delivery.partner} if shape.scope else {})
                self._say(key, lack | when)
        for record in sound:
            record = record if mode in ("upsert", "snapshot") else whole(record) | {"is_gone": False}
            self._say(self._key(record), record | when)

    def _say(self, key, record):
        if record["age"] is None:
            record["age"] = max((earlier["age"] for earlier in self.said[key]), default=-1)
        self.said[key].append(record)

    def by_key(self):
        rows = {key: row_after(records) for key, records in self.said.items()}
        return {key: row for key, row in rows.items() if row}

    def table(self):
        return list(self.by_key().values()) if self.shape.key else self.rows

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


def row_after(records):
    row = {}
    for record in sorted(records, key=lambda record: (record["effective"], record["age"])):
        if not record["is_gone"]:
            row = whole(row | record)
        elif record.get("only_from") in (None, row.get("partner")):
            row = {}
    return row


def whole(record):
    return {name: record.get(name) for name in COLUMNS}
