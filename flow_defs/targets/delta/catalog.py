"""The Delta tables in a project's warehouse."""

from flow_defs.targets.catalog import Catalog
from flow_defs.targets.delta.table import DeltaTarget


class DeltaCatalog(Catalog):
    def table(self, name: str) -> DeltaTarget:
        return DeltaTarget(name, self.stores.warehouse, self.stores.staging, self.stores.scratch)
