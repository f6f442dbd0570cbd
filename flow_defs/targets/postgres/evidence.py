"""Signs of what a commit left in a PostgreSQL table: its count, its checksum, and a few rows that it wrote.

They lie in rows, so they travel with any dump or replication that brings the markers.
"""

from collections.abc import Sequence

from flow_defs.records.stored import Stored
from flow_defs.storage.sql import literal, quoted
from flow_defs.targets.postgres.session import Session

_WITNESSES = 5
_LAST_PAGES = 8
# A larger table is not read whole at each commit.
_SMALL_TABLE_BYTES = 16 << 20


class Evidence(Stored):
    rows: int
    # Changes when the rows are moved or rewritten: by TRUNCATE, a restore, VACUUM FULL or another server.
    storage: str
    # The digest of each witness over `columns`, by its ctid.
    witnesses: dict[str, str]
    columns: tuple[str, ...]
    # Of all the rows of a small table, in any order.
    checksum: str | None = None


class Witnessed:
    """A table, for one transaction."""

    def __init__(self, session: Session, name: str, columns: Sequence[str]) -> None:
        self._session = session
        self._table = session.qualified(name)
        self._columns = tuple(columns)
        self.storage, self._bytes, self._page_bytes = session.rows(
            """SELECT concat_ws('/', (SELECT oid FROM pg_database WHERE datname = current_database()), oid,
                       pg_relation_filenode(oid)),
                   coalesce((SELECT sum(pg_relation_size(relid))::int8 FROM pg_partition_tree(oid)),
                       pg_relation_size(oid)),
                   current_setting('block_size')::int
               FROM pg_class WHERE oid = to_regclass(%s)""",
            [self._table],
        )[0]

    def count(self) -> int:
        return int(self._session.value(f"SELECT count(*) FROM {self._table}"))

    def growth(self) -> int:
        """Inserts less deletes, by this connection's own statistics. Only a difference between two means anything."""
        inserted, deleted = (f"pg_stat_get_xact_tuples_{what}(to_regclass(%s))" for what in ("inserted", "deleted"))
        return int(self._session.value(f"SELECT {inserted} - {deleted}", [self._table] * 2))

    def checksum(self, columns: Sequence[str]) -> str | None:
        if not set(columns) <= set(self._columns):
            return None
        query = f'SELECT sum(hashtextextended({_text(columns)} COLLATE "C", 0))::text FROM {self._table}'
        return str(self._session.value(query) or 0)

    def evidence(self, before: Evidence | None = None, growth: int = 0) -> Evidence:
        """Of the table as it is now. `before` is given if it still held when this transaction began."""
        is_small = self._bytes <= _SMALL_TABLE_BYTES
        return Evidence(
            rows=before.rows + growth if before and not is_small else self.count(),
            storage=self.storage,
            witnesses=self._witnesses(before),
            columns=self._columns,
            checksum=self.checksum(self._columns) if is_small else None,
        )

    def _witnesses(self, before: Evidence | None) -> dict[str, str]:
        """Rows that this transaction wrote, or else the last one that did. New rows nearly always lie at the end."""
        page = max(0, self._bytes // self._page_bytes - _LAST_PAGES)
        at_the_end, is_mine = f"ctid >= '({page},0)'", "xmin::text = (txid_current() % 4294967296)::text"
        earlier = [_at(before)] if before and before.witnesses else []
        select = f"SELECT ctid::text, {_digest(self._columns)} FROM {self._table} WHERE"
        for condition in (f"{at_the_end} AND {is_mine}", is_mine, *earlier, "true"):
            if found := self._session.rows(f"{select} {condition} LIMIT {_WITNESSES}"):
                return dict(found)
        return {}

    def is_in_place(self, evidence: Evidence) -> bool:
        """Whether a witness is still where it was written. This reads a few pages, however large the table."""
        if evidence.storage != self.storage or not evidence.witnesses or not self._has_columns(evidence):
            return False
        query = f"SELECT ctid::text, {_digest(evidence.columns)} FROM {self._table} WHERE {_at(evidence)}"
        return any(evidence.witnesses[place] == digest for place, digest in self._session.rows(query))

    def witnesses_found(self, evidences: Sequence[Evidence]) -> list[int]:
        """For each, how many of its witnesses are anywhere in the table. This reads all of it."""
        found: set[tuple[tuple[str, ...], str]] = set()
        for columns in {evidence.columns for evidence in evidences if self._has_columns(evidence)}:
            digests = {digest for one in evidences if one.columns == columns for digest in one.witnesses.values()}
            wanted = ", ".join(map(literal, ["", *digests]))
            query = f"SELECT DISTINCT {_digest(columns)} FROM {self._table} WHERE {_digest(columns)} IN ({wanted})"
            found |= {(columns, digest) for (digest,) in self._session.rows(query)}
        return [sum((one.columns, digest) in found for digest in one.witnesses.values()) for one in evidences]

    def _has_columns(self, evidence: Evidence) -> bool:
        return set(evidence.columns) <= set(self._columns)


def _at(evidence: Evidence) -> str:
    return f"ctid IN ({', '.join(map(literal, evidence.witnesses))})"


def _text(columns: Sequence[str]) -> str:
    return f"ROW({quoted(columns)})::text"


def _digest(columns: Sequence[str]) -> str:
    # Not md5, which a server in FIPS mode refuses.
    return f"left(encode(sha256(convert_to({_text(columns)}, 'UTF8')), 'hex'), 24)"
