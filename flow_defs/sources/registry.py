"""The source for a run. Each kind is imported on use."""

from importlib import import_module

from flow_defs.sources.source import Run, Source

_SOURCES = {
    "files": "files.source:FileSource",
    "table": "tables:TableSource",
    "topics": "topics.source:TopicSource",
    "http": "requests:RequestSource",
    "replay": "replay:ReplaySource",
}


def source_for(run: Run) -> Source:
    module, _, name = _SOURCES[
        "replay" if run.is_replay else "http" if run.request else run.pipeline.source.kind
    ].partition(":")
    source: Source = getattr(import_module(f"flow_defs.sources.{module}"), name)(run)
    return source
