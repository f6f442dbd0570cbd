"""From a pipeline to its source, and from a run to what it reads."""

from flow_defs.services import Services
from flow_defs.sources.replay import ReplayFeed
from flow_defs.sources.requests import RequestSource
from flow_defs.sources.run import Run
from flow_defs.sources.source import Feed, Source
from flow_defs.spec.pipeline import Pipeline


def source_of(services: Services, pipeline: Pipeline) -> Source:
    source: Source = pipeline.source.plugin.load()(services, pipeline)
    return source


def feed_of(run: Run) -> Feed:
    if run.runtime.reprocess.replay:
        return ReplayFeed(source_of(run.services, run.pipeline))
    return source_for_run(run)


def source_for_run(run: Run) -> Source:
    """A body in the run, such as the file of `flow preview --file`, takes the place of any source."""
    if run.request:
        return RequestSource(run.services, run.pipeline)
    return source_of(run.services, run.pipeline)
