"""A project's tables by name."""

from collections.abc import Mapping
from pathlib import Path

from flow_defs import plugins
from flow_defs.problems import FlowError
from flow_defs.records.dtypes import duckdb_type
from flow_defs.spec.settings import DEFAULT_TARGET_PLUGIN, Settings
from flow_defs.storage.local import LocalStore
from flow_defs.storage.sql import Sql, quote
from flow_defs.storage.store import Store
from flow_defs.targets.catalog import Catalog, TableStores
from flow_defs.targets.change import Change, Declaration
from flow_defs.targets.snapshot import DataFile, Snapshot, empty, scan
from flow_defs.targets.table import Table, TableDefinition, holds


class Warehouse:
    def __init__(self, settings: Settings, store: Store, staging: Store, scratch: Path) -> None:
        self._settings = settings
        self._table_stores = TableStores(store, staging, scratch)
        self._stores = {"warehouse": store, "staging": staging, "scratch": LocalStore(scratch)}
        self._catalogs: dict[str | None, Catalog] = {}

    def close(self) -> None:
        """Also rolls back what was prepared but not committed."""
        for catalog in self._catalogs.values():
            catalog.close()

    def table(self, name: str) -> Table:
        return self.table_in(self._settings.targets[name].system, name, self.declaration(name))

    def declaration(self, name: str) -> Declaration | None:
        target = self._settings.targets[name]
        if target.system is None:
            return None
        return Declaration(
            table=target.table or name, is_managed=target.managed, columns=target.columns, key=target.key
        )

    def table_of(self, change: Change) -> Table:
        """For a decided load, whose target may have left flow.yaml since."""
        return self.table_in(change.system, change.target, change.declared)

    def table_in(self, system_name: str | None, name: str, declared: Declaration | None = None) -> Table:
        if system_name not in self._catalogs:
            system = self._settings.systems.get(system_name or "")
            if system_name and (system is None or system.type not in plugins.targets):
                raise FlowError(f"A load for {name} needs the database system '{system_name}', which flow.yaml lacks.")
            plugin = plugins.targets[system.type if system else DEFAULT_TARGET_PLUGIN]
            self._catalogs[system_name] = plugin.load()(system_name, system, self._table_stores)
        catalog = self._catalogs[system_name]
        return catalog.declared_table(name, declared) if declared else catalog.table(name)

    def definition(
        self, name: str, added: Mapping[str, str], partition_columns: tuple[str, ...] = ()
    ) -> TableDefinition:
        target = self._settings.targets[name]
        references = {
            column: entity
            for column, entity in target.references.items()
            if self._settings.targets[entity].system == target.system and self._settings.targets[entity].managed
        }
        columns = {**target.columns, **added}
        return TableDefinition(
            columns=columns, key=target.key, partition_columns=partition_columns, references=references
        )

    def scan(self, sql: Sql, snapshot: Snapshot | None, columns: Mapping[str, str]) -> str:
        """A query for those columns with FILE and ROW; no rows if there is no table."""
        return scan(sql, self._stores[snapshot.store], snapshot, columns) if snapshot else empty(columns)

    def has(self, snapshot: Snapshot, file: DataFile) -> bool:
        return self._stores[snapshot.store].entry(snapshot.folder + file.path) is not None

    def visible_columns(self, name: str, snapshot: Snapshot | None) -> dict[str, str]:
        """Declared and stored columns. A stored type stands unless the declared one holds all its values."""
        stored = snapshot.columns if snapshot else {}
        columns = {**self._settings.targets[name].columns}
        for column, kind in stored.items():
            if not holds(columns.setdefault(column, kind), kind):
                columns[column] = kind
        return columns

    def query(self, sql: Sql, name: str, snapshot: Snapshot | None) -> str:
        """A query for the target as users see it."""
        columns = self.visible_columns(name, snapshot)
        values = ", ".join(f"{quote(c)}::{duckdb_type(kind)} AS {quote(c)}" for c, kind in columns.items())
        return f"SELECT {values} FROM ({self.scan(sql, snapshot, columns)})"
