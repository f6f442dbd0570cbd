"""A target for a table that someone else has made."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from flow_defs.problems import UsageError, some, suggest
from flow_defs.services import Services
from flow_defs.spec.project import Project
from flow_defs.spec.systems import PostgresSystem
from flow_defs.targets.postgres.columns import StoredColumn
from flow_defs.targets.postgres.entry import CatalogEntry, UniqueIndex
from flow_defs.targets.postgres.requirements import Requirements
from flow_defs.targets.postgres.session import Session


@dataclass(frozen=True)
class ExistingTable:
    system: str
    name: str
    # Those that a load can write.
    columns: list[StoredColumn]
    unique_indexes: list[UniqueIndex]

    @property
    def field_types(self) -> dict[str, str]:
        """By the name in lower case, as a field finds its column."""
        return {column.name.casefold(): column.nearest_type for column in self.columns}

    def target(self, name: str, fields: Collection[str]) -> tuple[dict[str, Any], list[str]]:
        """Its definition, with the columns that these fields fill or that need a value; and the notes on it."""
        named = {field.casefold() for field in fields}
        filled = [column.name for column in self.columns if column.name.casefold() in named]
        if not filled:
            raise UsageError(
                f"The sample has none of the columns of {self.name}: {some([c.name for c in self.columns], 30)}. "
                "Name its columns with --set csv.header_override=[...]. Nothing was written."
            )
        needed = [c.name for c in self.columns if c.name not in filled and c.is_required and not c.default]
        key = self._key_among(filled)
        definition: dict[str, Any] = {"kind": "entity" if key else "dataset", "system": self.system, "managed": False}
        if name != self.name:
            definition["table"] = self.name
        if key:
            definition["key"] = key
        definition["columns"] = {c.name: c.nearest_type for c in self.columns if c.name in (*filled, *needed)}

        notes = []
        if needed:
            notes.append(f"{self.name} needs a value for {some(needed, 30)}, which the sample lacks: add a `map`.")
        if unused := [field for field in fields if field.casefold() not in self.field_types]:
            notes.append(f"{self.name} has no column to write {some(unused, 30)} to, so that is not loaded.")
        if left := [column.name for column in self.columns if column.name not in definition["columns"]]:
            notes.append(f"These columns are left to their defaults: {some(left, 30)}.")
        if key:
            notes.append(f"A record updates the row with its {', '.join(key)}. To only add rows, set mode: insert.")
        else:
            notes.append("The sample has no unique key of the table, so the target is a dataset, which only adds rows.")
        return definition, notes

    def _key_among(self, filled: Collection[str]) -> list[str]:
        for index in self.unique_indexes:
            if index.predicate is None and all(name in filled for name in index.columns):
                return [str(name) for name in index.columns]
        return []


def read_table(project: Project, into: str) -> ExistingTable:
    """`into` is SYSTEM.TABLE."""
    system_name, _, name = into.partition(".")
    if not name:
        raise UsageError("--into takes SYSTEM.TABLE, such as dw.patient. The system's `schema` says where it lies.")
    systems = {key: one for key, one in project.settings.systems.items() if isinstance(one, PostgresSystem)}
    if system_name not in systems:
        raise UsageError(f"flow.yaml has no postgres system '{system_name}'. {suggest(system_name, systems)}")
    for other_name, other in project.settings.targets.items():
        if (other.system, other.table or other_name) == (system_name, name):
            raise UsageError(f"The target {other_name} has this table already. Write a pipeline that outputs to it.")
    with Services(project, leaves_no_trace=True) as services:
        session = Session(system_name, systems[system_name], services.staging)
        try:
            if obstacle := Requirements(session, name).lack_of_the_table():
                raise UsageError(obstacle)
            entry = CatalogEntry(session, name)
            columns = [column for column in entry.columns.values() if not column.is_read_only]
            return ExistingTable(system_name, name, columns, entry.unique_indexes)
        finally:
            session.close()
