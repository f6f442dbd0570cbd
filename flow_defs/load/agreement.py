"""Checks, before anything is written, that the ledger and the tables tell the same story."""

from flow_defs.ledger import tables
from flow_defs.problems import FlowError, UsageError
from flow_defs.services import Services
from flow_defs.sources.files.patterns import Pattern
from flow_defs.sources.origin import origin_of
from flow_defs.sources.source import Run
from flow_defs.spec.pipeline import Pipeline
from flow_defs.targets.table import UnknownContentError, lossy_differences


def disagreement(services: Services, pipeline: str, target: str) -> str | None:
    table = services.warehouse.table(target)
    state, mark = table.state(), services.ledger.loads.marks(pipeline).get(target)
    marker = table.marker(pipeline) if state else None
    if mark is None:
        return f"The ledger is lost or empty: it does not know of {pipeline}'s rows in {target}." if marker else None
    if state is None:
        return f"The table {target} has vanished, though {pipeline} has loaded it."
    if (marker or 0) > mark.load:
        return f"The ledger is older than {target}: the table has a later load of {pipeline}."
    if state.id != mark.table_id:
        return f"The table {target} has vanished, and another has taken its place."
    try:
        if (marker or 0) < mark.load or _undone(services, pipeline, target, mark.version):
            return f"The table {target} was restored to a time before loads that {pipeline} has made, or was emptied."
    except UnknownContentError as doubt:
        return f"Nobody can tell which loads the table {target} holds: {doubt}."
    return None


def _undone(services: Services, pipeline: str, target: str, since: int) -> bool:
    undone = services.warehouse.table(target).undone_loads(pipeline, since)
    # Loads that an earlier recovery wrote off no longer list the target.
    return bool(undone) and any(
        row.load in undone and target in row.targets for row in services.ledger.loads.committed(pipeline)
    )


def _has_lost_loads_back(services: Services, pipeline: Pipeline, target: str) -> bool:
    """Whether a table was restored to hold loads that a recovery had written off."""
    ledger, table = services.ledger, services.warehouse.table(target)
    owed = ledger.files.owed(pipeline.name) if pipeline.source.kind == "files" else ledger.loads.owed(pipeline.name)
    lost = {unit.load for unit in owed if target in (unit.lacking or ())}
    marked = lost & table.marked_loads(pipeline.name) if lost else set()
    try:
        return bool(marked and marked - table.undone_loads(pipeline.name, 0))
    except UnknownContentError:
        # The operator has said what it holds.
        return False


def check_agreement(run: Run) -> None:
    services, name = run.services, run.pipeline.name
    if run.wipes:
        return
    for target in run.pipeline.target_names:
        if reason := disagreement(services, name, target):
            raise FlowError(f"{reason} Nothing was written. To mend it: flow recover {name}")
        if _has_lost_loads_back(services, run.pipeline, target):
            raise FlowError(
                f"The table {target} has loads back that flow recover had found lost, and loading them again would "
                f"double them. Nothing was written. Drop the table, then: flow recover {name}"
            )
        if reason := lossy_change(services, target):
            raise UsageError(reason)


def lossy_change(services: Services, target: str) -> str | None:
    state = services.warehouse.table(target).state()
    reasons = lossy_differences(state, services.warehouse.layout(target, {})) if state else []
    if not reasons:
        return None
    return (
        f"The table {target} would lose stored values: {'; '.join(reasons)}. "
        "Put flow.yaml back as it was, or declare a new target for the new shape."
    )


def check_not_renamed(services: Services, pipeline: Pipeline) -> None:
    """History is kept under the name, so a new name would load everything again."""
    ledger, source = services.ledger, pipeline.source
    mine = ledger.loads.pipeline(pipeline.name)
    if source.kind == "http" or (mine and mine.last_committed):
        return
    origin = origin_of(services, pipeline)
    defined = {file.name for file in services.project.files}
    for other in ledger.loads.pipelines():
        if other.pipeline in defined or other.origin != origin:
            continue
        shared = [name for name in pipeline.target_names if name in ledger.loads.marks(other.pipeline)]
        shared = [name for name in shared if services.warehouse.table(name).marker(other.pipeline)]
        if source.path:
            delivered = (row.path for row in ledger.rows(tables.deliveries, other.pipeline))
            overlaps = any(map(Pattern(source.path).matches, delivered))
        else:
            overlaps = not source.topics or bool(set(source.topics) & set(other.position["offsets"]))
        if shared and overlaps:
            raise UsageError(
                f"{other.pipeline} has already loaded {source.label} into {shared[0]}, and no pipeline has that name "
                f"now. History is kept under the name, so {pipeline.name} would load it all again. "
                f"Set name: {other.pipeline} again; `alias` gives it another name for people."
            )
