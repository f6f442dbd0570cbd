"""The table `_flow_commits`: each target's id and markers, and with each marker the evidence of what it left."""

import json
import uuid
from typing import Any, NamedTuple

from flow_defs.targets.change import Marker
from flow_defs.targets.postgres.entry import STAMP
from flow_defs.targets.postgres.evidence import Evidence
from flow_defs.targets.postgres.session import Session

MARKERS = "_flow_commits"
_ADDED_SINCE_0_1 = ("evidence text", "undone_at bigint")


class Commit(NamedTuple):
    version: int
    # None if 0.1.0 made it.
    evidence: Evidence | None


class Commits:
    """Those of one table. Version 0 is the table as it was found or made."""

    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self._name = name
        self._markers = session.qualified(MARKERS)
        columns = session.rows(
            "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped",
            [self._markers],
        )
        self._exists = bool(columns)
        self.is_up_to_date = ("evidence",) in columns
        self.table_id = self._find_id()

    def _rows(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        """`{markers}` stands for the table."""
        if not self._exists:
            return []
        markers = self._markers.replace("%", "%%")
        if not self.is_up_to_date:
            markers = f"(SELECT *, NULL::text AS evidence, NULL::bigint AS undone_at FROM {markers}) m"
        return self._session.rows(statement.replace("{markers}", markers), parameters)

    def _find_id(self) -> str:
        """Empty for a table that someone else made and that has not been loaded yet."""
        found = self._rows(
            "SELECT table_id FROM {markers} WHERE target = %s AND evidence IS NOT NULL LIMIT 1", self._name
        )
        return str(found[0][0] if found else self.stamp().get("id", ""))

    def stamp(self) -> dict[str, Any]:
        stamps = self._session.rows(
            "SELECT obj_description(oid, 'pg_constraint') FROM pg_constraint "
            f"WHERE conrelid = to_regclass(%s) AND conname = '{STAMP}'",
            [self._session.qualified(self._name)],
        )
        return dict(json.loads(stamps[0][0])) if stamps and stamps[0][0] else {}

    def version(self) -> int:
        found = self._rows("SELECT max(version) FROM {markers} WHERE table_id = %s", self.table_id)
        return int(found[0][0] or 0) if found else 0

    def marker(self, pipeline: str) -> int | None:
        query = "SELECT load FROM {markers} WHERE table_id = %s AND pipeline = %s ORDER BY version DESC LIMIT 1"
        found = self._rows(query, self.table_id, pipeline)
        return int(found[0][0]) if found else None

    def in_effect(self, count: int) -> list[Commit]:
        """The latest that were not undone, newest first."""
        query = "SELECT version, evidence FROM {markers} WHERE table_id = %s AND undone_at IS NULL"
        found = self._rows(f"{query} ORDER BY version DESC LIMIT %s", self.table_id, count)
        return [Commit(version, evidence and Evidence.model_validate_json(evidence)) for version, evidence in found]

    def undone_loads(self, pipeline: str, since_version: int, held_version: int) -> set[int]:
        """Those that are undone now, and those that were found so at `since_version` or later."""
        query = "SELECT load FROM {markers} WHERE table_id = %s AND pipeline = %s AND "
        query += "(undone_at >= %s OR (undone_at IS NULL AND version > %s))"
        return {load for (load,) in self._rows(query, self.table_id, pipeline, since_version, held_version)}

    def loads(self, pipeline: str) -> set[int]:
        query = "SELECT load FROM {markers} WHERE table_id = %s AND pipeline = %s"
        return {load for (load,) in self._rows(query, self.table_id, pipeline)}

    def began_empty(self) -> bool:
        found = self._rows("SELECT evidence FROM {markers} WHERE table_id = %s AND version = 0", self.table_id)
        return bool(found) and Evidence.model_validate_json(found[0][0]).rows == 0

    def last_evidence(self) -> Evidence | None:
        return next((commit.evidence for commit in self.in_effect(1)), None)

    @staticmethod
    def creation(markers: str) -> str:
        return (
            f"CREATE TABLE {markers} (table_id text, version bigint, target text, pipeline text NOT NULL, "
            f"load bigint NOT NULL, {', '.join(_ADDED_SINCE_0_1)}, PRIMARY KEY (table_id, version))"
        )

    def bring_up_to_date(self) -> None:
        # A dump of one table does not bring the markers. Even IF NOT EXISTS would need the right to create tables.
        if not self._exists:
            self._session.rows(self.creation(self._markers))
        elif not self.is_up_to_date:
            self._session.rows(f"ALTER TABLE {self._markers} ADD {', ADD '.join(_ADDED_SINCE_0_1)}")
        self._exists = self.is_up_to_date = True

    def start_afresh(self, evidence: Evidence) -> None:
        """Gives the table a new id, and forgets any that had its name before."""
        self._rows("DELETE FROM {markers} WHERE target = %s", self._name)
        self.table_id = str(uuid.uuid4())
        self._insert(0, Marker("", 0), evidence)

    def add(self, marker: Marker, evidence: Evidence) -> None:
        self._insert(self.version() + 1, marker, evidence)

    def undo_after(self, version: int) -> None:
        query = "UPDATE {markers} SET undone_at = %s WHERE table_id = %s AND version > %s AND undone_at IS NULL"
        self._rows(query, self.version(), self.table_id, version)

    def renew_evidence(self, evidence: Evidence) -> None:
        """For a table that has changed, and still holds the loads that stand."""
        if in_effect := self.in_effect(1):
            query = "UPDATE {markers} SET evidence = %s WHERE table_id = %s AND version = %s"
            self._rows(query, evidence.model_dump_json(), self.table_id, in_effect[0].version)
        else:
            self._insert(0, Marker("", 0), evidence)

    def _insert(self, version: int, marker: Marker, evidence: Evidence) -> None:
        row = self.table_id, version, self._name, marker.pipeline, marker.load, evidence.model_dump_json()
        self._rows("INSERT INTO {markers} VALUES (%s, %s, %s, %s, %s, %s)", *row)
