"""Members refer to plans, which come and go. No reset or recovery changes what `dependents: clear` has left."""

import json
from dataclasses import dataclass, replace

import pytest

from flow_defs_tests.load.in_order_model import COLUMNS, Delivery, Model, Shape, draw_records
from flow_defs_tests.load.schedules import SEEDS, Schedule, play

KINDS = ("upsert", "snapshot", "entity overwrite", "append", "overwrite", "overwrite_partitions")
LASTING = "Z"


@dataclass
class Plans:
    """All that there are from this day on, and those that go on it."""

    day: int
    codes: list
    gone: list

    @property
    def path(self):
        return f"plans/202601{self.day:02}.json"


class ReferenceModel(Model):
    def play(self, deliveries):
        for delivery in deliveries:
            if isinstance(delivery, Plans):
                self._let_go(delivery)
            else:
                super().play([delivery])
        return self

    def _let_go(self, plans):
        for row in self.rows:
            if row["plan"] in plans.gone:
                row["plan"] = None
        for key, row in self.by_key().items():
            if row["plan"] in plans.gone:
                when = {"effective": plans.day * self.shape.has_history, "age": None}
                self._say(key, when | {"plan": None, "is_gone": False})
        self.states.append((plans.day, self.by_key()))


class ReferenceSchedule(Schedule):
    """Between two files that remove a plan, the others come in any order."""

    model_type = ReferenceModel

    def draw(self, kind):
        dice = self.dice
        shape = replace(Shape.draw(dice, kind), has_order_by=False, partition="partner")
        self.plans_mode = dice.choice(["upsert", "snapshot", "overwrite"])
        self.gone, self.corrections = set(), {}
        codes, unused = ["A", "B"], ["C", "D"]
        self.in_order = [Plans(1, codes, [])]
        for day in range(2, dice.randint(5, 10)):
            if day > 2 and unused and dice.random() < 0.4:
                gone = dice.sample(codes, dice.choice([0, 1, 1]))
                codes = [code for code in codes if code not in gone] + [unused.pop(dice.randrange(len(unused)))]
                unused += gone
                self.in_order.append(Plans(day, codes, gone))
            else:
                records = [record | {"plan": dice.choice(codes), "n": 1} for record in draw_records(dice, shape, day)]
                self.in_order.append(Delivery(dice.choice("aab"), day, 9, records))
        deliveries = [delivery for delivery in self.in_order if isinstance(delivery, Delivery)]
        if shape.has_versions:
            # It has the same keys: a row that it took back could get a plan that is gone, which is refused.
            first = dice.choice(deliveries)
            records = [record | {"plan": LASTING} for record in first.records]
            self.corrections = {first.place: replace(first, version=10, records=records)}
        return shape, deliveries

    def define_targets(self):
        super().define_targets()
        self.plan_table = f"plan_{self.table}"
        self.box.target(self.plan_table, {"code": "string"}, ["code"])
        self.box.target(self.table, COLUMNS, list(self.shape.key), references={"plan": self.plan_table})

    def define_pipelines(self):
        super().define_pipelines()
        output = {"target": self.plan_table, "mode": self.plans_mode, "dependents": "clear"}
        output |= {"effective": "day"} if self.shape.has_history else {}
        output |= {"delete_when": "is_gone"} if self.plans_mode == "upsert" else {}
        schema, source = {"code": "string", "is_gone": "bool"}, {"read": "incremental", "delivery": "file"}
        runtime = {"errors": {"max_deleted_percent": 100}} if self.plans_mode == "snapshot" else {}
        self.box.pipeline("plans", schema, output, "plans/{day:%Y%m%d}.json", source, runtime=runtime)

    def play(self):
        waiting = []
        for delivery in self.in_order:
            if isinstance(delivery, Delivery):
                waiting.append(delivery)
                continue
            if delivery.gone:
                self._send_in_any_order(waiting)
            self._send_plans(delivery)
        self._send_in_any_order([*waiting, *self.corrections.values()])
        for _ in range(self.dice.randint(1, 3)):
            self._mishap()
        if self.shape.has_chain:
            self.run_chain()
        self.compare()

    def _send_in_any_order(self, waiting):
        self.dice.shuffle(waiting)
        while waiting:
            self.send(waiting.pop())
            if self.dice.random() < 0.7:
                self.run()
            if self.dice.random() < 0.4:
                self._mishap()
            if self.shape.has_chain and self.dice.random() < 0.5:
                self.run_chain()
        self.catch_up()

    def _send_plans(self, plans):
        self.steps.append(f"send {plans}")
        records = [{"code": code, "is_gone": False} for code in (*plans.codes, LASTING)]
        records += [{"code": code, "is_gone": True} for code in plans.gone if self.plans_mode == "upsert"]
        self.box.put(plans.path, json.dumps(records))
        self.box.load("plans")
        self.gone.update(plans.gone)

    def reset(self):
        """An overwrite keeps no log of the records that had passed, so its references are checked anew."""
        is_stale = any(record["plan"] in self.gone for delivery in self.sent for record in delivery.records)
        if not (is_stale and self.shape.mode.startswith("overwrite")):
            super().reset()

    def _mishap(self):
        mishaps = [self.reset, self.move, self.maintain, self.lose_a_table, self.lose_the_ledger]
        self.dice.choice([*mishaps, self._reset_plans, self._lose_the_plans, self._lose_both])()

    def _reset_plans(self):
        chosen = self.dice.choice([[], [f"files.select=plans/{self.dice.choice(self.box.listing('inbox/plans'))}"]])
        self.steps.append(f"reset the plans {chosen}")
        self.box.load("plans", "reprocess.reset=true", *chosen)

    def _lose_the_plans(self):
        self.steps.append("drop the plans")
        self.box.drop(self.plan_table)
        self.recover()

    def _lose_both(self):
        if not self.shape.has_chain:
            self.steps.append("drop the plans and the members")
            self.box.drop(self.plan_table)
            if self.box.records(self.table):
                self.box.drop(self.table)
            self.recover()

    def catch_up(self):
        self.box.load_all("plans")
        super().catch_up()

    def latest(self):
        return [self.corrections.get(getattr(delivery, "place", None), delivery) for delivery in self.in_order]

    def compare(self):
        super().compare()
        last = [plans for plans in self.in_order if isinstance(plans, Plans)][-1]
        assert self.box.column(self.plan_table, "code") == sorted([*last.codes, LASTING])
        assert self.box.errors("p") == []

    def story(self):
        return f"plans by {self.plans_mode}\n{super().story()}"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_members_let_go_of_plans_that_are_gone(box, kind, seed):
    play(box, seed, kind, ReferenceSchedule)
