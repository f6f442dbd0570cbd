"""One round of looking for trouble and telling of it. The upkeep sensor does that, and `flow run` when it ends."""

from collections.abc import Sequence

from flow_defs.monitoring.sending import send_waiting
from flow_defs.monitoring.status import PipelineStatus
from flow_defs.monitoring.troubles import forget_removed_pipelines, note_troubles
from flow_defs.problems import FlowError
from flow_defs.services import Services
from flow_defs.transaction.retries import as_outage


def notify(services: Services, statuses: Sequence[PipelineStatus]) -> list[str]:
    """Gives warnings, since no load fails for a notification."""
    if not services.settings.notify:
        return []
    warnings = []
    try:
        forget_removed_pipelines(services)
        # Two files of one name are both broken.
        for status in {status.name: status for status in statuses}.values():
            try:
                note_troubles(services, status)
            except FlowError as error:
                warnings.append(f"The troubles of {status.name} could not be looked up. {error}")
        warnings += send_waiting(services)
    except Exception as error:
        if not isinstance(reason := as_outage(error) or error, FlowError):
            raise
        warnings.append(f"Notifications are left for later. {reason}")
    return list(map(services.project.secrets.redact, warnings))
