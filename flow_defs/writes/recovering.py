"""Whether a table lacks rows that it had. References can then be checked neither from it nor against it."""

from flow_defs.services import Services
from flow_defs.sources.opening import source_of
from flow_defs.transaction.inconsistency import inconsistency


def way_to_recover(services: Services, target: str) -> str | None:
    """What the operator has yet to do, in a sentence. None if the table is whole."""
    for writer in services.project.pipelines_writing(target):
        if inconsistency(services, writer.name, target):
            return f"First: flow recover {writer.name}"
        if any(held.is_awaited_by(target) for held in source_of(services, writer).pending_reloads()):
            return (
                f"First run {writer.name} until a run is skipped. If some of its input is gone, put that back, or "
                f"give it up with: flow recover {writer.name} --accept-gap"
            )
    return None
