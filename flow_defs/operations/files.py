"""A pipeline's file list."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from flow_defs.ledger.file_state import FileRecord
from flow_defs.operations.audit import record_act
from flow_defs.problems import DefinitionError, UsageError, plural
from flow_defs.services import Services
from flow_defs.sources.files.filters import narrowed
from flow_defs.sources.opening import source_of
from flow_defs.spec.document import Document
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import Files
from flow_defs.spec.validation import validate
from flow_defs.transaction.progress import Progress
from flow_defs.upkeep.dismiss import dismiss_files


def file_pipeline(project: Project, name: str) -> Pipeline:
    pipeline = project.pipeline(name)
    if not pipeline.source.plugin.lists_files:
        raise UsageError(f"{name} does not read files; its source is {pipeline.source.label}.")
    return pipeline


def file_filters(given: Mapping[str, Any], origin: str) -> Files:
    """From the `files` parameters that narrow a list. `origin` is what a mistake's message calls them."""
    wanted, problems = validate(Files, dict(given), Document(origin))
    if wanted is None:
        raise DefinitionError(problems)
    return wanted


def known_files(services: Services, name: str, wanted: Files) -> list[FileRecord]:
    """As of the last sync or run."""
    file_pipeline(services.project, name)
    if not services.has_ledger:
        return []
    files = services.ledger.files
    return narrowed(files.with_status(name, *wanted.status) if wanted.status else files.all(name), wanted)


def sync(services: Services, name: str) -> list[str]:
    """Gives notes."""
    return list(source_of(services, file_pipeline(services.project, name)).refresh())


def dismiss(services: Services, name: str, paths: Sequence[str], user: str, tell: Callable[[str], None]) -> list[str]:
    dismissed = dismiss_files(services, file_pipeline(services.project, name), paths, Progress(tell))
    record_act(services, name, user, "dismissed", plural(len(dismissed), "file"), dismissed)
    return dismissed


def described(file: FileRecord, project: Project) -> dict[str, Any]:
    return {
        "path": file.path,
        "size": file.size,
        "modified": datetime.fromtimestamp(file.modified, UTC).isoformat(timespec="seconds"),
        "status": file.status,
        "error": file.error and project.secrets.redact(file.error),
        "archived_to": file.archived_to,
        "note": file.note,
    }
