"""Two files for one table or partition may be its parts, or a file and its correction. `source.delivery` says which."""

from flow_defs.problems import FlowError, some
from flow_defs.records.hidden_columns import DELIVERY, SPLIT
from flow_defs.storage.sql import quoted
from flow_defs.writes.table_write import TableWrite


def require_one_delivery(write: TableWrite, overwrites: str, partition_columns: tuple[str, ...]) -> None:
    """`overwrites` has SPLIT, DELIVERY and the partition's columns."""
    source = write.run.pipeline.source
    if source.delivery or source.read == "full" or write.selection.kind != "new" or not source.plugin.lists_files:
        return
    shared = f"GROUP BY {quoted(partition_columns) or '()'} HAVING count(DISTINCT {DELIVERY}) > 1"
    found = write.sql.rows(f"SELECT list(DISTINCT {SPLIT}) FROM {overwrites} {shared}")
    if rivals := sorted({index for (indexes,) in found for index in indexes}):
        paths = some([write.selection.splits[index].source for index in rivals])
        raise FlowError(
            f"{paths} would overwrite the same {'partition of' if partition_columns else 'table,'} {write.name}. Set "
            "source.delivery to file if the later replaces the earlier, or to folder or run if they are parts of one."
        )
