"""A table that was restored to before `dependents: clear` changed it. None of its own loads is lost by that."""

from contextlib import suppress

from flow_defs.problems import FlowError
from flow_defs.services import Services
from flow_defs.spec.pipeline import Pipeline
from flow_defs.storage.sql import quote
from flow_defs.targets.table import UnknownContentError


def require_references_cleared(services: Services, pipeline: Pipeline) -> None:
    for target in pipeline.target_names:
        references = services.settings.targets[target].references
        if not (references and _may_lack_a_clearing(services, target)):
            continue
        for column, entity in references.items():
            if _leads_nowhere(services, target, column, entity):
                raise FlowError(
                    f"The table {target} was restored to a time when {column} referred to rows that have left "
                    f"{entity} since. Restore it to a later time, or drop it, and then: flow recover {pipeline.name}"
                )


def _may_lack_a_clearing(services: Services, target: str) -> bool:
    """Whether a commit is undone that came from a pipeline without an output to it."""
    table, writers = services.warehouse.table(target), services.project.writers(target)
    for mark in services.ledger.marks.of_target(target):
        state = None if mark.pipeline in writers else table.state()
        if state and state.id == mark.table_id:
            with suppress(UnknownContentError):
                if (table.marker(mark.pipeline) or 0) < mark.load or table.undone_loads(mark.pipeline, mark.version):
                    return True
    return False


def _leads_nowhere(services: Services, target: str, column: str, entity: str) -> bool:
    warehouse, targets = services.warehouse, services.settings.targets
    with services.sql() as sql:

        def values(table: str, name: str) -> str:
            rows = warehouse.scan(sql, warehouse.table(table).snapshot(sql), {name: targets[table].columns[name]})
            return f"SELECT {quote(name)} FROM ({rows}) WHERE {quote(name)} IS NOT NULL"

        return sql.exists(f"({values(target, column)} EXCEPT {values(entity, targets[entity].key[0])})")
