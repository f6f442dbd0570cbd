"""What a target plugin implements: the tables of one system."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from flow_defs.spec.systems import SystemConfig
from flow_defs.storage.store import Store
from flow_defs.targets.change import Declaration
from flow_defs.targets.table import Table


@dataclass(frozen=True)
class TableStores:
    warehouse: Store
    # Where the files of a Change lie.
    staging: Store
    # A folder that goes when the process is done with the project.
    scratch: Path


class Catalog(ABC):
    def __init__(self, name: str | None, system: SystemConfig | None, stores: TableStores) -> None:
        """`name` and `system` are the entry under `systems`. Connect on first use, not here."""
        self.name = name
        self.system = system
        self.stores = stores

    @abstractmethod
    def table(self, name: str) -> Table:
        """It need not exist yet."""

    def declared_table(self, name: str, declared: Declaration) -> Table:
        """For a catalog that needs more than the target's name."""
        return self.table(name)

    def close(self) -> None:
        """Rolls back what was prepared but not committed. The catalog may be used again afterwards."""
