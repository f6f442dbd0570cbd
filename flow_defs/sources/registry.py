"""The source for a run. Each kind is imported on use."""

from pkgutil import resolve_name

from flow_defs.sources.source import Run, Source

_SOURCES = {
    "files": "files.source:FileSource",
    "table": "tables.source:TableSource",
    "topics": "topics.source:TopicSource",
    "http": "requests:RequestSource",
    "replay": "replay:ReplaySource",
}


def source_for(run: Run) -> Source:
    kind = "replay" if run.is_replay else "http" if run.request else run.pipeline.source.kind
    source: Source = resolve_name(f"{__package__}.{_SOURCES[kind]}")(run)
    return source
