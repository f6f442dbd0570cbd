"""What a target's write log has to keep. It follows from the pipelines that write and read the target."""

from flow_defs.spec.pipeline import Output, Pipeline
from flow_defs.spec.project import Project


def outputs_to(project: Project, target: str) -> list[Output]:
    """Of all pipelines."""
    writers = project.pipelines_writing(target)
    return [output for writer in writers for output in writer.outputs if output.target == target]


def keeps_values(project: Project, target: str, *, has_source_file: bool) -> bool:
    """Whether the log has the values of a keyed target's rows. Otherwise keys and positions are enough."""
    return needs_earlier_states(project, target) or _may_revive_a_record(project, target, has_source_file)


def needs_earlier_states(project: Project, target: str) -> bool:
    """Whether an earlier state of a keyed row may be needed again, even after an overwrite."""
    if project.settings.histories(target):
        return True
    for pipeline in project.pipelines_writing(target):
        outputs = (output for output in pipeline.outputs if output.target == target)
        if pipeline.source.version_fields or any(output.takes_snapshots for output in outputs):
            return True
    return False


def _may_revive_a_record(project: Project, target: str, has_source_file: bool) -> bool:
    """Whether a file can make a logged record, which had lost to another, the last of its key.

    A correction can take back the newest record. A late file can raise one that does not say how new it is.
    """
    writers, outputs = project.pipelines_writing(target), outputs_to(project, target)
    order_by = project.settings.targets[target].order_by
    if not any(writer.source.plugin.lists_files for writer in writers):
        return False
    if has_source_file and (order_by or any(output.effective for output in outputs)):
        return True
    has_optional_fields = any(field.optional for writer in writers for field in writer.source.fields.values())
    return bool(order_by) and (has_optional_fields or len(outputs) > 1)


def can_be_late(project: Project, target: str) -> bool:
    """Whether any record but a replayed one may come after a later one."""
    if project.settings.targets[target].order_by:
        return True
    for pipeline in project.pipelines_writing(target):
        source = pipeline.source
        if source.plugin.lists_files or source.envelope or (source.upstream_target and source.read != "full"):
            return True
        if any(output.effective or output.explode for output in pipeline.outputs if output.target == target):
            return True
    return False


def has_ordered_readers(project: Project, target: str) -> bool:
    """Whether the order of its rows matters somewhere down a chain."""
    readers = (pipeline for pipeline in project.pipelines.values() if pipeline.source.upstream_target == target)
    return any(depends_on_order(project, reader) for reader in readers)


def depends_on_order(project: Project, pipeline: Pipeline) -> bool:
    reached = pipeline.reaches(project.pipelines.values(), project.settings, through_lookups=False)
    return any(project.settings.targets[name].key for name in reached)


def is_overwritten(project: Project, target: str) -> bool:
    return any(output.overwrites for output in outputs_to(project, target))
