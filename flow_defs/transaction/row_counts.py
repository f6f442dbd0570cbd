"""Compares the rows that the ledger accounts for with those in the tables, for the asset check counts_balance."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from flow_defs.ledger.records import LoadId, RowCount
from flow_defs.problems import FlowError, plural
from flow_defs.records.result import Result, TableRows
from flow_defs.services import Services
from flow_defs.spec.project import Project
from flow_defs.targets.table import Table


def compare_row_counts(expected: Iterable[RowCount], tables: Mapping[str, Table]) -> dict[str, TableRows]:
    """The caller has the tables' locks. One that cannot be counted now is left out, and fails no run."""
    compared = {}
    for count in expected:
        with suppress(FlowError):
            compared[count.target] = TableRows(expected=count.row_count, found=tables[count.target].quick_row_count())
    return compared


def compare_without_a_commit(services: Services, holder: LoadId, targets: Sequence[str]) -> dict[str, TableRows]:
    """For a run with nothing to load. It does not wait for another load, which will compare them itself."""
    if services.ledger.loads.lock(holder, targets) is not None:
        return {}
    tables = {name: services.warehouse.table(name) for name in targets}
    return compare_row_counts(filter(None, map(services.ledger.marks.row_count, targets)), tables)


def accept_row_count(services: Services, target: str) -> None:
    """The ledger counts on from what the table has now. For a large one, the next load finds that out."""
    table = services.warehouse.table(target)
    state = table.state()
    rows = table.quick_row_count() if state else None
    if state and rows is not None:
        services.ledger.marks.save_row_count(RowCount(target=target, table_id=state.id, row_count=rows))
    else:
        services.ledger.marks.forget_row_count(target)


def row_count_warnings(project: Project, result: Result) -> Iterator[str]:
    for target, rows in result.table_rows.items():
        if rows.differs:
            # A load may also change a table that refers to its own, which only that table's pipelines recover.
            writer = next(iter(project.writers(target)), "NAME")
            yield (
                f"{target} has {plural(rows.found or 0, 'row')}, where its loads have left {rows.expected:,}. "
                f"If someone meant to add or remove rows: flow recover {writer}"
            )
