"""The query that reads a PostgreSQL table's rows in their declared types, exactly."""

from flow_defs.problems import FlowError
from flow_defs.records.dtypes import stored_type
from flow_defs.storage.sql import Sql, quote
from flow_defs.targets.change import Match
from flow_defs.targets.postgres.binding import BoundTable
from flow_defs.targets.postgres.incoming import is_among
from flow_defs.targets.postgres.session import Session


def rows_query(session: Session, bound: BoundTable, sql: Sql, matching: Match | None) -> str:
    """For the session's open transaction. It gives at least the `matching` rows."""
    # UNIQUE allows rows without a key, which are none of the target's.
    tests = [f"t.{quote(name)} IS NOT NULL" for name in bound.key if not bound.is_managed]
    if matching and set(matching.columns) <= set(bound.types):
        # The table may still have the narrower type of a column that this load widens.
        values = (f"TRY_CAST({quote(c)} AS {stored_type(bound.types[c])}) AS {quote(c)}" for c in matching.columns)
        frames = sql.frames(f"SELECT DISTINCT {', '.join(values)} FROM {matching.relation}")
        tests.append(is_among(session, bound, matching.columns, frames=frames))
    rows = f"FROM {bound.table} t WHERE {' AND '.join(tests) or 'true'}"
    _require_readable(session, bound, rows)
    columns = (f"{bound.column(name).read_as(kind, 't')} AS {quote(name)}" for name, kind in bound.types.items())
    return f"SELECT {', '.join(columns)} {rows}"


def _require_readable(session: Session, bound: BoundTable, rows: str) -> None:
    for name, kind in bound.types.items():
        is_unreadable = bound.column(name).is_unreadable(kind, "t")
        if is_unreadable and session.rows(f"SELECT 1 {rows} AND {is_unreadable} LIMIT 1"):
            session.close()
            raise FlowError(
                f"The column {name} of {bound.entry.name} has a stored value that {kind} cannot hold exactly. "
                "Give it a wider type in flow.yaml."
            )
