"""The pipelines that `flow run --tag` runs."""

from collections.abc import Sequence

from flow_defs.problems import UsageError, suggest
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import PipelineFile, Project


def tagged_pipelines(project: Project, tags: Sequence[str]) -> list[str]:
    """Those with all the tags, broken ones too. Each comes after those that write what it reads or refers to."""
    wanted = {tag.casefold() for tag in tags}
    waiting = {file.name: file.pipeline for file in project.files if _may_have(file, wanted)}
    if not waiting:
        known = sorted({tag for file in project.files for tag in file.tags})
        raise UsageError(f"No pipeline has the tag {' and '.join(tags)}. {suggest(tags[-1], known)}")
    upstream = {
        name: _upstream(project, pipeline) - {name} if pipeline else set() for name, pipeline in waiting.items()
    }
    in_order = []
    while waiting:
        # In a circle, the first by its file's name goes first.
        name = next((name for name in waiting if upstream[name].isdisjoint(waiting)), next(iter(waiting)))
        in_order.append(name)
        del waiting[name]
    return in_order


def _upstream(project: Project, pipeline: Pipeline) -> set[str]:
    targets = project.settings.targets
    referred_to = [
        entity for name in pipeline.target_names if name in targets for entity in targets[name].references.values()
    ]
    needed = {*pipeline.targets_read, *referred_to} - set(pipeline.target_names)
    return {writer for target in needed for writer in project.writers(target)}


def _may_have(file: PipelineFile, tags: set[str]) -> bool:
    return file.has_unknown_tags or tags <= set(map(str.casefold, file.tags))
