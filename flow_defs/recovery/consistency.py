"""Checks, before anything is written, that the ledger and the tables agree on what was loaded."""

from collections.abc import Mapping, Sequence

from flow_defs.ledger.records import HeldInput
from flow_defs.problems import FlowError, UsageError
from flow_defs.recovery.undone_clearing import require_references_cleared
from flow_defs.services import Services
from flow_defs.sources.opening import source_of
from flow_defs.sources.run import Run
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.targets import Target
from flow_defs.targets.table import RowAction, Table, UnknownContentError, lossy_differences
from flow_defs.transaction.inconsistency import inconsistency
from flow_defs.writes.recovering import way_to_recover


def check_consistency(run: Run) -> None:
    services = run.services
    for target in run.pipeline.target_names:
        if found := obstacles(services, run.pipeline, target, run.runtime.added_columns):
            raise FlowError("\n".join([f"The target {target} cannot be loaded, and nothing was written.", *found]))
    if not run.wipes:
        _require_whole_targets(run)
    _require_whole_entities(services, run.pipeline)


def _require_whole_targets(run: Run) -> None:
    services, name = run.services, run.pipeline.name
    lost = source_of(services, run.pipeline).pending_reloads()
    for target in run.pipeline.target_names:
        if reason := inconsistency(services, name, target):
            raise FlowError(f"{reason} Nothing was written. To fix it: flow recover {name}")
        if _has_lost_loads_back(services.warehouse.table(target), name, lost):
            raise FlowError(
                f"The table {target} has loads back that flow recover had found lost, and loading them again would "
                f"double them. Nothing was written. Drop the table, then: flow recover {name}"
            )
    if not lost:
        require_references_cleared(services, run.pipeline)
    for target in services.settings.with_histories(run.pipeline.target_names):
        if reason := lossy_change(services, target):
            raise UsageError(reason)


def _require_whole_entities(services: Services, pipeline: Pipeline) -> None:
    """Those that its outputs refer to. One that refers back, perhaps through others, may itself be waiting."""
    targets, own = services.settings.targets, set(pipeline.target_names)
    for entity in sorted({entity for name in own for entity in targets[name].references.values()}):
        if own.isdisjoint(_referred_to_from(targets, entity)) and (way := way_to_recover(services, entity)):
            raise FlowError(f"References to {entity} cannot be checked before it is recovered. {way}")


def _referred_to_from(targets: Mapping[str, Target], start: str) -> set[str]:
    """With itself."""
    found, waiting = set(), [start]
    while waiting:
        found.add(name := waiting.pop())
        waiting += set(targets[name].references.values()) - found
    return found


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
