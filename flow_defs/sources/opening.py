"""From a pipeline to its source, and from a run to what it reads."""

from flow_defs.services import Services
from flow_defs.sources.replay import ReplayFeed, select_lost_corrections
from flow_defs.sources.requests import RequestSource
from flow_defs.sources.run import Run
from flow_defs.sources.selection import PlanContext, Selection
from flow_defs.sources.source import Feed, Source
from flow_defs.spec.pipeline import Pipeline


def source_of(services: Services, pipeline: Pipeline) -> Source:
    source: Source = pipeline.source.plugin.load()(services, pipeline)
    return source


def feed_of(run: Run, selection: Selection | None = None) -> Feed:
    """Once it is known, the selection decides: a run may have to replay what a table has lost."""
    if selection.kind == "replay" if selection else run.runtime.reprocess.replay:
        return ReplayFeed(source_of(run.services, run.pipeline))
    return source_for_run(run)


def lost_corrections(context: PlanContext) -> Selection | None:
    run = context.run
    if run.runtime.reprocess.replay or run.resets or run.request:
        return None
    return select_lost_corrections(context, source_of(run.services, run.pipeline))


def source_for_run(run: Run) -> Source:
    """A body in the run, such as the file of `flow preview --file`, takes the place of any source."""
    if run.request:
        return RequestSource(run.services, run.pipeline)
    return source_of(run.services, run.pipeline)
