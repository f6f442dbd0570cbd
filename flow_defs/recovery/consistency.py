"""Checks, before anything is written, that the ledger and the tables agree on what was loaded."""

from collections.abc import Mapping, Sequence

from flow_defs.ledger.records import HeldInput, Mark
from flow_defs.problems import FlowError, UsageError
from flow_defs.services import Services
from flow_defs.sources.opening import source_of
from flow_defs.sources.run import Run
from flow_defs.spec.pipeline import Pipeline
from flow_defs.targets.table import RowAction, Table, UnknownContentError, lossy_differences


def check_consistency(run: Run) -> None:
    services, name = run.services, run.pipeline.name
    for target in run.pipeline.target_names:
        if found := obstacles(services, run.pipeline, target, run.runtime.added_columns):
            raise FlowError("\n".join([f"The target {target} cannot be loaded, and nothing was written.", *found]))
    if run.wipes:
        return
    lost = source_of(services, run.pipeline).pending_reloads()
    for target in run.pipeline.target_names:
        if reason := inconsistency(services, name, target):
            raise FlowError(f"{reason} Nothing was written. To fix it: flow recover {name}")
        if _has_lost_loads_back(services.warehouse.table(target), name, lost):
            raise FlowError(
                f"The table {target} has loads back that flow recover had found lost, and loading them again would "
                f"double them. Nothing was written. Drop the table, then: flow recover {name}"
            )
    for target in services.settings.with_histories(run.pipeline.target_names):
        if reason := lossy_change(services, target):
            raise UsageError(reason)


def obstacles(services: Services, pipeline: Pipeline, target: str, added: Mapping[str, str]) -> list[str]:
    """What a table that someone else owns lacks for this pipeline's loads."""
    actions: set[RowAction] = {"INSERT"}
    declared, source = services.settings.targets[target], pipeline.source
    for output in (output for output in pipeline.outputs if output.target == target):
        mode = output.write_mode(declared)
        if declared.key and (mode.merges or mode.overwrites):
            actions.add("UPDATE")
        if mode.overwrites or mode.has_scope or output.delete_when or source.has_deletes or source.removes_rows:
            actions.add("DELETE")
    return services.warehouse.table(target).obstacles(services.warehouse.definition(target, added), actions)


def inconsistency(services: Services, pipeline: str, target: str) -> str | None:
    """How the table's id and marker differ from the ledger's mark, if they do."""
    table = services.warehouse.table(target)
    state, mark = table.state(), services.ledger.marks.of_pipeline(pipeline).get(target)
    marker = (table.marker(pipeline) or 0) if state else 0
    if mark is None:
        return f"The ledger is lost or empty: it does not know of {pipeline}'s rows in {target}." if marker else None
    if state is None:
        return f"The table {target} has vanished, though {pipeline} has loaded it."
    if marker > mark.load:
        return f"The ledger is older than {target}: the table has a later load of {pipeline}."
    if state.id != mark.table_id:
        return f"The table {target} has vanished, and another has taken its place."
    try:
        if marker < mark.load or _has_undone_loads(services, mark):
            return f"The table {target} was restored to a time before loads that {pipeline} has made, or was emptied."
    except UnknownContentError as doubt:
        return f"Nobody can tell which loads the table {target} holds: {doubt}."
    return None


def _has_undone_loads(services: Services, mark: Mark) -> bool:
    undone = services.warehouse.table(mark.target).undone_loads(mark.pipeline, mark.version)
    if not undone:
        return False
    # Loads that an earlier recovery wrote off no longer list the target.
    committed = services.ledger.loads.committed(mark.pipeline)
    return any(load.load in undone and mark.target in load.targets for load in committed)


def _has_lost_loads_back(table: Table, pipeline: str, lost: Sequence[HeldInput]) -> bool:
    """Whether a table was restored to hold loads that a recovery had written off."""
    loads = {held.load for held in lost if table.name in (held.lacking or ())}
    marked = loads & table.marked_loads(pipeline) if loads else set()
    try:
        return bool(marked and marked - table.undone_loads(pipeline, 0))
    except UnknownContentError:
        # The operator has said what it holds.
        return False


def lossy_change(services: Services, target: str) -> str | None:
    state = services.warehouse.table(target).state()
    reasons = lossy_differences(state, services.warehouse.definition(target, {})) if state else []
    if not reasons:
        return None
    if state and not state.id:
        return f"The table {target} was made by someone else: {'; '.join(reasons)}. To load it as it is: managed: false"
    return (
        f"The table {target} would lose stored values: {'; '.join(reasons)}. "
        "Put flow.yaml back as it was, or declare a new target for the new shape."
    )
