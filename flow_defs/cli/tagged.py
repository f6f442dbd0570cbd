"""The pipelines that `flow run --tag` runs."""

from collections.abc import Sequence

from flow_defs.problems import UsageError, suggest
from flow_defs.spec.project import PipelineFile, Project


def tagged_pipelines(project: Project, tags: Sequence[str]) -> list[str]:
    """Those with all the tags, broken ones too. Each comes after those that write what it reads or refers to."""
    wanted = {tag.casefold() for tag in tags}
    waiting = {file.name: file.pipeline for file in project.files if _may_have(file, wanted)}
    if not waiting:
        known = sorted({tag for file in project.files for tag in file.tags})
        raise UsageError(f"No pipeline has the tag {' and '.join(tags)}. {suggest(tags[-1], known)}")
    # In a circle, the first by its file's name goes first.
    return sorted(waiting, key=lambda name: project.rank(pipeline) if (pipeline := waiting[name]) else 0)


def _may_have(file: PipelineFile, tags: set[str]) -> bool:
    return file.has_unknown_tags or tags <= set(map(str.casefold, file.tags))
