"""The Delta tables in a project's warehouse."""

from functools import cached_property

from flow_defs.targets.catalog import Catalog
from flow_defs.targets.delta.table import DeltaTarget


class DeltaCatalog(Catalog):
    @cached_property
    def _tables(self) -> dict[str, DeltaTarget]:
        return {}

    def table(self, name: str) -> DeltaTarget:
        if name not in self._tables:
            self._tables[name] = DeltaTarget(name, self.stores.warehouse, self.stores.staging, self.stores.scratch)
        return self._tables[name]
