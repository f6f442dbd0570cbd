"""While error records are open, each load notes which keys or partitions it wrote, and with which columns.

That lets a replay keep its place (later_writes.py), though the tables themselves carry nothing extra.
"""

from collections.abc import Sequence

from flow_defs.ledger.records import LoadId
from flow_defs.records.hidden_columns import ABSENT, DERIVED, LINE, SPLIT, TOMBSTONE
from flow_defs.records.split import Split
from flow_defs.records.stored import Stored
from flow_defs.rejects.store import splits_table
from flow_defs.services import Services
from flow_defs.storage.blobs import write_query
from flow_defs.storage.sql import literal, quote, quoted
from flow_defs.writes.table_write import TableWrite


class WriteHistory(Stored):
    # The load replaced the whole table.
    wiped: bool = False
    # The load in whose place it wrote: its own, except after a recovery.
    stands_for: int | None = None
    # The key or partition columns, and the file that lists their values.
    columns: tuple[str, ...] = ()
    blob: str | None = None


def errors_may_be_open(services: Services, target: str) -> bool:
    return services.ledger.errors.any_committed(services.project.writers(target))


def note_writes(write: TableWrite, load: LoadId, splits: Sequence[Split]) -> WriteHistory | None:
    """None if the load takes the place of nothing."""
    store, prefix = write.services.metadata_store, f"{load.pipeline}/history/{load.number}-"
    first = splits[0].load
    if write.target.key and write.incoming:
        blob = write_query(write.sql, store, prefix, _written_keys(write, write.incoming, splits))
        return WriteHistory(wiped=write.wipe, stands_for=first, columns=write.target.key, blob=blob.path)
    if write.wipe:
        return WriteHistory(wiped=True, stands_for=first)
    partitions = next((match for match in write.deletes if match.columns == write.definition.partition_columns), None)
    if partitions is None:
        return None
    # A replay replaces a partition in the name of the load that should have.
    own = "__load" if "__load" in write.sql.types(f"FROM {partitions.relation}") else f"{first} AS __load"
    query = f"SELECT {quoted(partitions.columns)}, {own} FROM {partitions.relation}"
    return WriteHistory(columns=partitions.columns, blob=write_query(write.sql, store, prefix, query).path)


def _written_keys(write: TableWrite, records: str, splits: Sequence[Split]) -> str:
    """A query for each record's key, age and place, and the columns that it had values for."""
    present = write.sql.types(f"FROM {records}")
    columns = [quoted(write.target.key, "r")]
    if write.target.order_by:
        columns.append(f"r.{quote(write.target.order_by)} AS __age")
    columns += ["p.load AS __load", 'p."order" AS __order', f"r.{LINE}", f"r.{DERIVED}"]
    columns.append(f"{columns_with_values(write, present)} AS __passed")
    columns.append(f"coalesce({TOMBSTONE}, false) AS {TOMBSTONE}" if TOMBSTONE in present else f"false AS {TOMBSTONE}")
    return f"SELECT {', '.join(columns)} FROM {records} r JOIN {splits_table(write.sql, splits)} p USING ({SPLIT})"


def columns_with_values(write: TableWrite, present: dict[str, str]) -> str:
    """The list of the columns that a record has a value for."""
    names = [name for name in write.columns if name in present]
    items = (
        f"CASE WHEN r.{quote(ABSENT + n)} THEN NULL ELSE {literal(n)} END" if ABSENT + n in present else literal(n)
        for n in names
    )
    listed = f"[{', '.join(items)}]"
    return f"list_distinct({listed})" if any(ABSENT + name in present for name in names) else listed
