"""What the sensor and the Dagster UI see of a pipeline's files."""

from datetime import UTC, datetime

from flow_defs.problems import plural, some
from flow_defs.services import Services
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.filters import narrowed, settled_deliveries, unfinished
from flow_defs.sources.files.lost import waits_in_archive
from flow_defs.sources.files.sync import sync_until
from flow_defs.sources.source import Observation, SourceStatus
from flow_defs.spec.pipeline import Pipeline

_MOST_FILES_SHOWN = 200


def poll_files(services: Services, pipeline: Pipeline, deadline: float) -> SourceStatus:
    unhashed = sync_until(services, pipeline, pipeline.runtime, deadline).unhashed
    is_due, summary = _look_at_file_list(services, pipeline)
    if unhashed:
        summary += f" Still comparing {some(unhashed)} with what was loaded."
        # A run that does not sync would overwrite from only some of the files that changed.
        if pipeline.takes_whole_deliveries and not pipeline.runtime.files.sync:
            is_due = False
    return SourceStatus(is_due, summary, file_observation(services, pipeline), needs_refresh=bool(unhashed))


def _look_at_file_list(services: Services, pipeline: Pipeline) -> tuple[bool, str]:
    """Whether a run is due, and why."""
    if waits_in_archive(services, pipeline):
        return True, "A table lacks files that are in the archive."
    wanted, files = pipeline.runtime.files, services.ledger.files
    pending = narrowed(files.with_status(pipeline.name, "pending"), wanted)
    if pipeline.needs_all_its_input and pending and (failed := files.with_status(pipeline.name, "failed")):
        return False, f"The delivery is held back by the failed {some([file.path for file in failed])}."
    growing, reasons = unfinished(FileCollection(services, pipeline), pending, wanted.settle_seconds)
    if growing and not settled_deliveries(pipeline, pending, growing):
        return False, " ".join(reasons)
    return bool(pending), f"{plural(len(pending), 'file')} pending."


def file_observation(services: Services, pipeline: Pipeline) -> Observation:
    counts = services.ledger.files.counts(pipeline.name)
    rows = [
        {
            "path": file.path,
            "status": file.status,
            "bytes": file.size,
            "modified (UTC)": f"{datetime.fromtimestamp(file.modified, UTC):%Y-%m-%d %H:%M:%S}",
            "remark": services.project.secrets.redact(file.remark),
        }
        for file in services.ledger.files.newest(pipeline.name, _MOST_FILES_SHOWN)
    ]
    observation: Observation = {**counts, "files": rows}
    if sum(counts.values()) > len(rows):
        observation["shown"] = f"The failed and the newest {len(rows)}. For all: flow files {pipeline.name}"
    return observation
