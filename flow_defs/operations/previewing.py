"""The first records at each stage of a pipeline."""

import polars as pl

from flow_defs.preview import SAMPLE_RECORDS, Preview, preview
from flow_defs.rejects.masking import Masks
from flow_defs.services import Services
from flow_defs.sources.run import Request, Run
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.runtime import Runtime

_AS_READ = ("read", "schema")


def look_ahead(
    services: Services, pipeline: Pipeline, runtime: Runtime, masks: Masks | None, sample: Request | None = None
) -> tuple[Preview, dict[str, pl.DataFrame]]:
    """Also gives each stage as one frame, with the values of env() masked wherever an expression may have put them."""
    small = runtime.chunking.model_copy(update={"enabled": True, "records": SAMPLE_RECORDS})
    found = preview(
        Run(services, pipeline, runtime.model_copy(update={"chunking": small}), "preview", request=sample), masks
    )
    stages = {stage: pl.concat(frames, how="diagonal_relaxed") for stage, frames in found.stages.items()}
    for variable, value in pipeline.env_values.items():
        masked = pl.col(pl.String).str.replace_all(value, f"env('{variable}')", literal=True)
        stages |= {stage: frame.with_columns(masked) for stage, frame in stages.items() if stage not in _AS_READ}
    return found, stages
