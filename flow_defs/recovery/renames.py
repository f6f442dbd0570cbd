"""The ledger keeps a pipeline's history under its name, so under a new name it would load everything again."""

from collections.abc import Sequence

from flow_defs.problems import UsageError
from flow_defs.services import Services
from flow_defs.sources.opening import source_of
from flow_defs.spec.pipeline import Pipeline


def check_not_renamed(services: Services, pipeline: Pipeline) -> None:
    if services.ledger.pipelines.get(pipeline.name).last_committed:
        return
    source = source_of(services, pipeline)
    origin, defined = source.origin(), {file.name for file in services.project.files}
    if origin is None:
        return
    for other in services.ledger.pipelines.all():
        if other.pipeline in defined or other.origin != origin:
            continue
        shared = _targets_loaded_by(services, other.pipeline, pipeline.target_names)
        if shared and source.overlaps(other):
            raise UsageError(
                f"{other.pipeline} has already loaded {pipeline.source.label} into {shared[0]}, and no pipeline has "
                f"that name now. History is kept under the name, so {pipeline.name} would load it all again. "
                f"Set name: {other.pipeline} again; `alias` gives it another name for people."
            )


def _targets_loaded_by(services: Services, pipeline: str, targets: Sequence[str]) -> list[str]:
    marks = services.ledger.marks.of_pipeline(pipeline)
    return [name for name in targets if name in marks and services.warehouse.table(name).marker(pipeline)]
