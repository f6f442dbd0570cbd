"""Whether a table still has what the ledger says that a pipeline wrote to it."""

from flow_defs.ledger.records import Mark
from flow_defs.services import Services
from flow_defs.targets.table import UnknownContentError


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
