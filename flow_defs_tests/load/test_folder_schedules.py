"""Each delivery is a folder, whose parts come in any order. The tables are those of in_order_model.py."""

from dataclasses import dataclass, replace

import pytest

from flow_defs_tests.load.in_order_model import Delivery, Shape, draw_deliveries
from flow_defs_tests.load.schedules import SEEDS, Schedule, play

KINDS = ("snapshot", "entity overwrite", "overwrite", "overwrite_partitions", "upsert")


@dataclass
class Part(Delivery):
    """Its `version` is its number."""

    @property
    def path(self):
        return f"{self.folder}{self.partner}/202601{self.day:02}/part{self.version}.json"


class FolderSchedule(Schedule):
    def draw(self, kind):
        shape = replace(Shape.draw(self.dice, kind), has_versions=False)
        self.whole_deliveries = draw_deliveries(self.dice, shape)
        return shape, [part for delivery in self.whole_deliveries for part in self._parts(delivery)]

    def _parts(self, delivery):
        """Each starts with a sound record, as a whole delivery does."""
        parts = []
        for record in delivery.records:
            if not parts or (record["n"] == 1 and self.dice.random() < 0.7):
                parts.append(Part(delivery.partner, delivery.day, 9 + len(parts), []))
            parts[-1].records.append(record)
        return parts or [Part(delivery.partner, delivery.day, 9, [])]

    def source(self):
        path = "{partner}/{day:%Y%m%d}/part*.json"
        return {"path": path, "order": ["day", "partner", "name"], "read": "incremental", "delivery": "folder"}

    def move(self):
        """In another folder, a part would be of another delivery."""

    def latest(self):
        return sorted(self.whole_deliveries, key=lambda delivery: delivery.place)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_parts_of_folders_come_in_any_order(box, kind, seed):
    play(box, seed, kind, FolderSchedule, kills=0)
