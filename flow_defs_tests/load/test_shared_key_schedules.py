"""Several rows of a table give one key down a chain. It has the last of those that are left."""

from dataclasses import replace

import pytest

from flow_defs_tests.load.in_order_model import COLUMNS, Model, Shape, draw_deliveries
from flow_defs_tests.load.schedules import SEEDS, Schedule, play

KINDS = ("append", "overwrite_partitions", "upsert", "snapshot")


class SharedKeyModel(Model):
    def chained(self):
        if self.shape.key:
            return [{"plan": plan} for plan in {row["plan"] for row in self.table()}]
        return list({row["id"]: row for row in self.rows}.values())


class SharedKeySchedule(Schedule):
    """From a keyed table it takes the plans, and from a dataset the last row of each id."""

    model_type = SharedKeyModel

    def draw(self, kind):
        shape = replace(Shape.draw(self.dice, kind), has_chain=True, has_versions=True)
        return shape, draw_deliveries(self.dice, shape)

    def define_pipelines(self):
        super().define_pipelines()
        columns, key = ({"plan": "string"}, "plan") if self.shape.key else (COLUMNS, "id")
        self.box.target(self.chained, columns, [key])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_key_stays_while_any_row_gives_it(box, kind, seed):
    play(box, seed, kind, SharedKeySchedule, kills=0)
