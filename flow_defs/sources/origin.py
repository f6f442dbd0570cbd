"""Where a pipeline's input lies, by which a renamed pipeline is known."""

import hashlib

from flow_defs.services import Services
from flow_defs.spec.pipeline import Pipeline


def origin_of(services: Services, pipeline: Pipeline) -> str | None:
    """Equal for pipelines whose paths, table or topics would mean the same input. It moves with the project."""
    source = pipeline.source
    if source.kind == "files":
        place = services.system_store(source.system).url.removeprefix(str(services.project.root))
        return hashlib.sha256(place.encode()).hexdigest()[:16]
    return {"table": f"table {source.table}", "topics": f"topics {source.system}"}.get(source.kind)
