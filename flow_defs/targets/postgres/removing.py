"""Takes rows out of a PostgreSQL table, within the session's transaction."""

from collections.abc import Sequence

from flow_defs.storage.sql import quote, quoted
from flow_defs.targets.change import Change
from flow_defs.targets.postgres.binding import BoundTable
from flow_defs.targets.postgres.incoming import is_among
from flow_defs.targets.postgres.session import Session
from flow_defs.targets.table import RefusedRowError


class Removal:
    """Rows go before the new ones come, which may need their unique values.

    But a row waits while another of the load's tables refers to it, since the load may give that one another parent.
    """

    def __init__(self, session: Session, bound: BoundTable, change: Change, loaded: Sequence[BoundTable]) -> None:
        self._session = session
        self._bound = bound
        self._change = change
        self._referring = [
            (child, key) for child in loaded for key in child.entry.foreign_keys if key.parent_oid == bound.entry.oid
        ]
        self._waiting: list[str] = []

    def before_the_rows(self) -> None:
        session, bound, change = self._session, self._bound, self._change
        for match in change.deletes:
            found = is_among(session, bound, match.columns, blobs=match.blobs)
            if self._referring and match.columns == change.key:
                self._waiting.append(found)
                session.rows(f"DELETE FROM {bound.table} t WHERE {found} AND {self._is_free()}")
            else:
                delete_where(session, bound, found)
        for match in change.nulls:
            found = is_among(session, bound, match.columns, blobs=match.blobs)
            session.rows(f"UPDATE {bound.table} t SET {quote(match.columns[0])} = NULL WHERE {found}")
        if change.wipe and not change.key:
            # TRUNCATE would show an empty table to a reader who began before the commit.
            delete_where(session, bound, "true")

    def after_the_rows(self) -> None:
        for found in self._waiting:
            delete_where(self._session, self._bound, found)

    def _is_free(self) -> str:
        tests = []
        for child, key in self._referring:
            refers = f"({quoted(key.columns, 'c')}) = ({quoted(key.parent_columns, 't')})"
            tests.append(f"NOT EXISTS (SELECT FROM {child.table} c WHERE {refers})")
        return " AND ".join(tests)


def delete_where(session: Session, bound: BoundTable, condition: str) -> None:
    rows = f"FROM {bound.table} t WHERE {condition}"
    session.rows(f"DELETE {rows}")
    if bound.entry.may_skip_rows and session.rows(f"SELECT 1 {rows} LIMIT 1"):
        raise skipped_rows(bound)


def skipped_rows(bound: BoundTable) -> RefusedRowError:
    return RefusedRowError(
        f"A trigger, a rule or a row security policy of {bound.entry.name} leaves some of the load's changes undone."
    )
