"""Finds which of a pipeline's loads a table still holds. It changes nothing.

A marker outlives a restore, so the table itself is asked for proof. Where it has none, the operator must say.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from flow_defs.ledger.records import Mark
from flow_defs.problems import FlowError, some
from flow_defs.services import Services
from flow_defs.sources.source import Replaced
from flow_defs.targets.table import Table, UnknownContentError


@dataclass(frozen=True)
class Inspection:
    # The loads whose rows the table lacks in spite of their marker.
    undone: frozenset[int] = frozenset()
    # The operator's word that is to be taken: it has the rows of all its loads, or of none.
    taken_to_hold: Literal["all", "none"] | None = None


def inspect_table(
    services: Services, pipeline: str, target: str, loads: Callable[[], set[int]], replaced: Replaced | None
) -> Inspection:
    """`loads` gives those that the ledger expects there."""
    table, mark = services.warehouse.table(target), services.ledger.marks.of_pipeline(pipeline).get(target)
    is_ahead = mark is not None and _is_ahead_of_its_markers(table, mark)
    try:
        if is_ahead and replaced != "earlier":
            raise UnknownContentError("its markers are from an earlier time, and it has more rows than it had then")
        undone = _proven_undone(table, pipeline, mark)
    except UnknownContentError as doubt:
        if replaced == "other":
            return Inspection(frozenset(loads()), "none")
        if replaced != "same":
            raise _question(services, target, doubt, may_be_earlier=is_ahead and not replaced) from None
        undone = loads()
    if replaced == "same" and not undone.isdisjoint(loads()):
        return Inspection(taken_to_hold="all")
    return Inspection(frozenset(undone))


def _proven_undone(table: Table, pipeline: str, mark: Mark | None) -> set[int]:
    if mark and _has_unmarked_rows(table, mark):
        raise UnknownContentError("it has rows, but no sign of the loads that brought them, as after a copy")
    state = table.state()
    if state is None or not table.marker(pipeline):
        return set()
    return table.undone_loads(pipeline, mark.version if mark and state.id == mark.table_id else 0)


def _is_ahead_of_its_markers(table: Table, mark: Mark) -> bool:
    state = table.state()
    if state is None or state.id != mark.table_id:
        return False
    return (table.marker(mark.pipeline) or 0) < mark.load and table.is_ahead_of_its_markers()


def _has_unmarked_rows(table: Table, mark: Mark) -> bool:
    state = table.state()
    if state is None or table.marker(mark.pipeline) or not table.row_count():
        return False
    if state.id != mark.table_id:
        return not table.has_only_loaded_rows()
    # At an earlier version it is from a backup. At a later one, another tool may have expired our marker.
    return state.version >= mark.version


def _question(services: Services, target: str, doubt: UnknownContentError, *, may_be_earlier: bool) -> FlowError:
    writers = services.project.writers(target)
    whose = f" The answer is for the rows of all its pipelines: {some(writers)}." if len(writers) > 1 else ""
    earlier = ", --replaced earlier if it is from that time too and others wrote the rest" if may_be_earlier else ""
    return FlowError(
        f"Nobody can tell which loads the table {target} holds: {doubt}. Add --replaced same if it has every "
        f"loaded row that it should{earlier}, or --replaced other if it has none of them.{whose} "
        "If it has some, drop it first."
    )
