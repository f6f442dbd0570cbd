"""Pipelines with different write modes take turns on one entity, and give the tables of in_order_model.py."""

import itertools

import pytest

from flow_defs_tests.load.in_order_model import Delivery, Shape, draw_records
from flow_defs_tests.load.schedules import SCHEMA, Schedule, play

MODES = ("upsert", "overwrite", "snapshot")


class MixedSchedule(Schedule):
    """Each mode has a pipeline and a folder. The partner is the same for all."""

    def draw(self, kind):
        dice = self.dice
        has_history, has_order_by = dice.random() < 0.5, dice.random() < 0.8
        shape = Shape("upsert", ("id",), (), False, has_history, has_order_by, has_deletes=True, has_chain=False)
        deliveries = []
        # Several on one day have the same `effective`.
        for version, day in enumerate(sorted(dice.choices([1, 1, 2], k=dice.randint(3, 6)))):
            mode = dice.choice([*MODES, "upsert", deliveries[-1].mode if deliveries else "upsert"])
            records = draw_records(dice, shape, day)
            if mode != "upsert":
                records = [record | {"is_gone": False, "age": record["age"] or 0} for record in records]
            deliveries.append(Delivery("a", day, version, records, f"{mode}/", mode))
        return shape, deliveries

    def define_pipelines(self):
        for mode in MODES:
            output = {"target": self.table, "mode": mode} | ({"effective": "day"} if self.shape.has_history else {})
            output |= {"delete_when": "is_gone"} if mode == "upsert" else {}
            source = {"order": ["version"], "read": "incremental", "delivery": "file"}
            runtime = {"errors": {"mode": "forgiving"} | ({"max_deleted_percent": 100} if mode == "snapshot" else {})}
            path = mode + "/{partner}/e_{day:%Y%m%d}_v{version:d}.json"
            self.box.pipeline(mode, SCHEMA, output, path, source, runtime=runtime)

    def play(self):
        dice, late = self.dice, []
        for mode, turn in itertools.groupby(self.deliveries, key=lambda delivery: delivery.mode):
            *others, last = turn
            self.pipeline = mode
            # Its place among those of other pipelines is plain only if one of its own follows at once.
            late += [delivery for delivery in others if dice.random() < 0.5]
            for delivery in [delivery for delivery in others if delivery not in late]:
                self.send(delivery)
                if dice.random() < 0.5:
                    self.run()
            self.send(last)
            self.run()
        for delivery in dice.sample(late, len(late)):
            self.pipeline = delivery.mode
            self.send(delivery)
            self.run()
        for self.pipeline in dice.sample(MODES, len(MODES)):
            self.replay()
            if dice.random() < 0.3 and any(delivery.mode == self.pipeline for delivery in self.sent):
                self.run("reprocess.reset=true")
        self.compare()

    def latest(self):
        return self.deliveries


@pytest.mark.parametrize("seed", range(12))
def test_pipelines_with_different_modes_share_an_entity(box, seed):
    play(box, seed, "mixed", MixedSchedule)
