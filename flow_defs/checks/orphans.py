"""Records whose reference leads nowhere. They become bad records, which the other checks then count."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from flow_defs.checks.past_references import has_past_reference, note_past_references
from flow_defs.records.hidden_columns import ABSENT, IDENTITY, TOMBSTONE
from flow_defs.records.rejects import IDENTITY_SCHEMA
from flow_defs.spec.runtime import ERRORS_COLUMN
from flow_defs.storage.sql import Sql, literal, quote, quoted
from flow_defs.targets.change import Match
from flow_defs.writes.table_write import TableWrite

ORPHAN = "orphan_reference"
# A record's IDENTITY; and a key that is wanted, with the index of the link that wants it.
_Record = tuple[int, int, int]
_Need = tuple[int, str]
_PASSES_BEFORE_WALKING = 4
_IDENTITY = quoted(IDENTITY)


class _Link:
    """One column of an output that refers to an entity."""

    def __init__(self, write: TableWrite, column: str, entity: TableWrite) -> None:
        self.write = write
        self.column = column
        self.entity = entity
        self.key = quote(entity.target.key[0])
        self.message = f"No {entity.name} has this key, in the table or in this load."
        self.cause = ", ".join(map(literal, (f"output {write.name}", column, ORPHAN, self.message, entity.name)))
        wanted = f"SELECT DISTINCT {quote(column)} AS {self.key} FROM {write.rows} WHERE {quote(column)} IS NOT NULL"
        stored = entity.stored(Match(entity.target.key, write.sql.table(wanted)))
        # Those of the wanted keys that the entity's table has.
        self.stored_keys = write.sql.table(f"SELECT {self.key} FROM {stored}")

    @property
    def places_its_row(self) -> bool:
        """Then not even inline mode can set it to null."""
        return self.column in (*self.write.target.key, *self.write.definition.partition_columns)


class Orphans:
    """Its table `found` has the identity, cause, `entity` and `kept` of each record that is taken out or flagged."""

    def __init__(self, outputs: Sequence[TableWrite], to_target: Callable[[str], TableWrite], *, inline: bool) -> None:
        """Each of the `outputs` has rows."""
        any_write = outputs[0]
        links = [
            _Link(write, column, to_target(entity))
            for write in outputs
            for column, entity in write.target.references.items()
        ]
        self._fatal = [link for link in links if not inline or link.places_its_row]
        self._nullable = [link for link in links if link not in self._fatal]
        self._sql = any_write.sql
        self.found = self._sql.table(
            f"SELECT {_IDENTITY}, '' AS stage, '' AS field, '' AS code, '' AS message, '' AS entity, true AS kept "
            f"FROM {any_write.rows} WHERE false"
        )
        for link in links:
            note_past_references(link.write, link.column, link.entity, self._leads_nowhere(link))

    def without_rejected(self, write: TableWrite) -> str:
        return f"(FROM {write.rows} ANTI JOIN (FROM {self.found} WHERE NOT kept) USING ({_IDENTITY}))"

    def reject(self) -> None:
        """A rejected record takes its own entities with it, and that may make more orphans."""
        links = self._fatal
        inward = [link for link in links if link.entity.rows]
        for _ in range(_PASSES_BEFORE_WALKING):
            if not sum(self._note(link, kept=False) for link in links) or not inward:
                return
        doomed = _cascade([self._edges(link) for link in inward])
        for link, records in zip(inward, doomed, strict=True):
            frame = self._sql.register(pl.DataFrame(records, IDENTITY_SCHEMA, orient="row"))
            self._sql.run(f"INSERT INTO {self.found} SELECT *, {link.cause}, false FROM {frame}")

    def set_to_null(self) -> None:
        """In inline mode."""
        for link in self._nullable:
            if self._note(link, kept=True):
                link.write.rows = _nulled(self._sql, link.write, link.column, self._is_orphan(link), link.message)

    def _note(self, link: _Link, *, kept: bool) -> int:
        """Gives the number of records that it adds."""
        is_orphan = f"{self._is_live(link.write)} AND {self._is_orphan(link)}"
        rows = f"SELECT DISTINCT {_IDENTITY}, {link.cause}, {kept} FROM {self.without_rejected(link.write)} r"
        return int(self._sql.value(f"INSERT INTO {self.found} {rows} WHERE {is_orphan}"))

    def _is_orphan(self, link: _Link) -> str:
        """An SQL test of the row `r`."""
        return f"{self._leads_nowhere(link)} AND NOT {has_past_reference(link.write, link.column)}"

    def _leads_nowhere(self, link: _Link) -> str:
        known, value = f"SELECT {link.key} FROM {link.stored_keys}", f"r.{quote(link.column)}"
        if link.entity.rows:
            incoming = f"{self.without_rejected(link.entity)} WHERE {self._is_live(link.entity)}"
            known += f" UNION ALL SELECT {link.key} FROM {incoming}"
        return f"{value} IS NOT NULL AND NOT EXISTS (FROM ({known}) k WHERE k.{link.key} = {value})"

    def _is_live(self, write: TableWrite) -> str:
        return f"{TOMBSTONE} IS NOT true" if TOMBSTONE in self._sql.types(f"FROM {write.rows}") else "true"

    def _edges(self, link: _Link) -> tuple[list[tuple[Any, ...]], list[tuple[Any, ...]]]:
        """Each key and record: of the references that only this load satisfies, and of the keys that it brings."""
        column = quote(link.column)
        references = (
            f"SELECT {column}::VARCHAR, ({_IDENTITY}) FROM {self.without_rejected(link.write)} "
            f"WHERE {column} IS NOT NULL AND {column} NOT IN (FROM {link.stored_keys}) "
            f"AND NOT {has_past_reference(link.write, link.column)}"
        )
        keys = f"SELECT {link.key}::VARCHAR, ({_IDENTITY}) FROM {self.without_rejected(link.entity)}"
        return self._sql.rows(references), self._sql.rows(keys)


def _cascade(links: Sequence[tuple[list[Any], list[Any]]]) -> list[list[_Record]]:
    """Follows a long chain of orphans in one walk, where SQL would take a pass for each step.

    Gives, for each link, the records that are left without their key.
    """
    needed_by: dict[_Need, list[_Record]] = defaultdict(list)
    brought: dict[_Record, list[_Need]] = defaultdict(list)
    bringers: Counter[_Need] = Counter()
    for index, (references, keys) in enumerate(links):
        for key, record in references:
            needed_by[index, key].append(record)
        for key, record in keys:
            brought[record].append((index, key))
            bringers[index, key] += 1
    doomed: list[list[_Record]] = [[] for _ in links]
    seen: set[_Record] = set()
    unmet = [need for need in needed_by if not bringers[need]]
    while unmet:
        need = unmet.pop()
        for record in needed_by.pop(need, ()):
            if record not in seen:
                seen.add(record)
                doomed[need[0]].append(record)
                bringers.subtract(brought[record])
                unmet += [lost for lost in brought[record] if not bringers[lost]]
    return doomed


def _nulled(sql: Sql, write: TableWrite, column: str, is_orphan: str, message: str) -> str:
    entry = literal(json.dumps({"field": column, "code": ORPHAN, "message": message}, separators=(",", ":")))
    errors, mark = quote(ERRORS_COLUMN), quote(ABSENT + column)
    had_mark = ABSENT + column in sql.types(f"FROM {write.rows}")
    return sql.table(
        f"""SELECT * EXCLUDE (__orphan{f", {mark}" if had_mark else ""}) REPLACE (
                CASE WHEN NOT __orphan THEN {quote(column)} END AS {quote(column)},
                CASE WHEN __orphan THEN coalesce(left({errors}, -1) || ',', '[') || {entry} || ']'
                    ELSE {errors} END AS {errors}
            ), __orphan{f" OR coalesce({mark}, false)" if had_mark else ""} AS {mark}
            FROM (SELECT *, {is_orphan} AS __orphan FROM {write.rows} r)"""
    )
