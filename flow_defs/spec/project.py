"""A project: flow.yaml and the pipeline files beside it."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flow_defs.problems import DefinitionError, Problem, UsageError, suggest
from flow_defs.spec import pipeline_rules, settings_rules
from flow_defs.spec.document import Document, read_document
from flow_defs.spec.options import Partitions
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.settings import Settings
from flow_defs.spec.templates import with_templates
from flow_defs.spec.validation import validate
from flow_defs.spec.variables import Secrets, substitute_in_pipeline, substitute_in_settings

SETTINGS_FILE = "flow.yaml"
PIPELINES_FOLDER = "pipelines"


@dataclass(frozen=True)
class PipelineFile:
    document: Document
    # None if the file does not even fit the model.
    pipeline: Pipeline | None
    problems: tuple[Problem, ...]

    @property
    def name(self) -> str:
        """Also for a broken file, so that it can be found by the name that its author meant."""
        declared = self.document.data.get("name") if isinstance(self.document.data, dict) else None
        return declared if isinstance(declared, str) and declared else Path(self.document.file).stem

    @property
    def tags(self) -> list[str]:
        """Also of a broken file, so that those who look after it hear of that."""
        written = self.document.data.get("tags") if isinstance(self.document.data, dict) else None
        return [tag for tag in (written if isinstance(written, list) else [written]) if tag and isinstance(tag, str)]

    @property
    def has_unknown_tags(self) -> bool:
        """It cannot be read, or its template cannot."""
        data = self.document.data
        return not isinstance(data, dict) or (
            self.pipeline is None and "extends" in data and not self.document.templates and not self.tags
        )

    @property
    def folders(self) -> tuple[str, ...]:
        return Path(self.document.file).parts[1:-1]

    def with_problems(self, problems: list[Problem]) -> "PipelineFile":
        return replace(self, problems=tuple(sorted({*self.problems, *problems}, key=_place)))


@dataclass(frozen=True)
class Project:
    root: Path
    settings: Settings
    document: Document
    secrets: Secrets
    files: tuple[PipelineFile, ...]
    # In front of its asset keys and other names in Dagster, where a code location has several projects.
    key_prefix: tuple[str, ...] = ()

    @property
    def state_folder(self) -> Path:
        return self.root / ".flow"

    @property
    def pipelines(self) -> dict[str, Pipeline]:
        """The valid ones."""
        return {file.name: file.pipeline for file in self.files if file.pipeline and not file.problems}

    @property
    def problems(self) -> list[Problem]:
        return [problem for file in self.files for problem in file.problems]

    def file(self, name: str) -> PipelineFile:
        for file in self.files:
            if file.name == name:
                return file
        raise UsageError(f"There is no pipeline '{name}'. {suggest(name, [file.name for file in self.files])}")

    def pipeline(self, name: str) -> Pipeline:
        file = self.file(name)
        if file.pipeline is None or file.problems:
            raise DefinitionError(file.problems)
        return file.pipeline

    def writers(self, target: str) -> list[str]:
        """The pipelines that write a target, broken ones included where that can be told."""
        return [pipeline.name for pipeline in self.pipelines_writing(target)]

    def pipelines_writing(self, target: str) -> list[Pipeline]:
        """A history is written with its entity."""
        entity = self.settings.targets[target].of if target in self.settings.targets else None
        return [
            file.pipeline for file in self.files if file.pipeline and (entity or target) in file.pipeline.target_names
        ]

    def upstream_of(self, pipeline: Pipeline) -> set[str]:
        """The other pipelines that write what it reads or refers to."""
        targets, own = self.settings.targets, pipeline.target_names
        referred_to = [entity for name in own if name in targets for entity in targets[name].references.values()]
        needed = {*pipeline.targets_read, *referred_to} - set(own)
        return {writer for target in needed for writer in self.writers(target)} - {pipeline.name}

    def rank(self, pipeline: Pipeline) -> int:
        """Greater than that of each pipeline upstream of it, unless the two are in a circle."""
        found, waiting = {pipeline.name}, self.upstream_of(pipeline)
        while waiting:
            found.add(name := waiting.pop())
            if upstream := self.file(name).pipeline:
                waiting |= self.upstream_of(upstream) - found
        return len(found) - 1

    def partitions_of(self, target: str) -> Partitions | None:
        return next((writer.partitions for writer in self.pipelines_writing(target) if writer.partitions), None)


def find_project(folder: Path | str | None = None) -> Path:
    chosen = folder or os.environ.get("FLOW_PROJECT")
    if chosen:
        root = Path(chosen).expanduser().resolve()
        if not (root / SETTINGS_FILE).is_file():
            raise UsageError(f"{chosen} has no {SETTINGS_FILE}. Start a project there with: flow init {chosen}")
        return root
    for root in (Path.cwd(), *Path.cwd().parents):
        if (root / SETTINGS_FILE).is_file():
            return root
    raise UsageError(f"There is no {SETTINGS_FILE} here or above. Use --project DIR, or start one with: flow init DIR")


def read_project(root: Path) -> Project:
    """Checks everything but expressions. A fault in flow.yaml raises; a broken pipeline is kept with its problems."""
    files = [_read_pipeline(root, path) for path in _pipeline_paths(root)]
    files = _without_templates(files)
    try:
        settings, document, secrets = _read_settings(root)
    except DefinitionError as error:
        raise DefinitionError([*error.problems, *(p for file in files for p in file.problems)]) from None
    pipelines = [file.pipeline for file in files if file.pipeline]
    for pipeline in pipelines:
        for name, value in pipeline.env_values.items():
            secrets.add(value, f"env('{name}')")
    checked = []
    for file in files:
        found = pipeline_rules.check(file.pipeline, settings, root, pipelines) if file.pipeline else ()
        checked.append(file.with_problems([file.document.problem(key, message) for key, message in found]))
    return Project(root, settings, document, secrets, tuple(_with_repeated_names(checked)))


def _without_templates(files: list[PipelineFile]) -> list[PipelineFile]:
    """A file among the pipelines is only a template if another extends it, and it has no name."""
    templates = {template for file in files for template in file.document.templates}
    return [file for file in files if file.document.file not in templates or "name" in file.document.data]


def _with_repeated_names(files: list[PipelineFile]) -> Iterator[PipelineFile]:
    counts = Counter(file.name for file in files if file.pipeline)
    for file in files:
        if file.pipeline and counts[file.name] > 1:
            others = [other.document.file for other in files if other.name == file.name and other is not file]
            message = f"'{file.name}' is also the name in {', '.join(others)}"
            file = file.with_problems([file.document.problem(("name",), message)])
        yield file


def _read_settings(root: Path) -> tuple[Settings, Document, Secrets]:
    document, problems = read_document(root / SETTINGS_FILE, SETTINGS_FILE)
    secrets, unset = substitute_in_settings(document)
    settings, invalid = validate(Settings, {} if document.data is None else document.data, document)
    problems += _without_echoes(unset, invalid)
    if settings:
        problems += [document.problem(key, message) for key, message in settings_rules.check(settings, root)]
    if settings is None or problems:
        raise DefinitionError([replace(p, message=secrets.redact(p.message)) for p in sorted(problems, key=_place)])
    return settings, document, secrets


def _pipeline_paths(root: Path) -> list[Path]:
    folder = root / PIPELINES_FOLDER
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in (".yaml", ".yml")
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _read_pipeline(root: Path, path: Path) -> PipelineFile:
    file = path.relative_to(root).as_posix()
    try:
        document, problems = read_document(path, file)
    except DefinitionError as error:
        return PipelineFile(Document(file), None, error.problems)
    try:
        document, repeated = with_templates(root, document)
    except DefinitionError as error:
        return PipelineFile(document, None, error.problems)
    problems += repeated
    unset = substitute_in_pipeline(document)
    data = {} if document.data is None else document.data
    pipeline, invalid = validate(Pipeline, data, document)
    if pipeline is None and isinstance(data, dict):
        pipeline = _without_faulty_extras(data, document)
    return PipelineFile(document, pipeline, ()).with_problems(problems + _without_echoes(unset, invalid))


def _without_echoes(unset: list[Problem], invalid: list[Problem]) -> list[Problem]:
    """A value with an unset variable is invalid too, which is no news."""
    lines = {(problem.file, problem.line) for problem in unset}
    return unset + [problem for problem in invalid if (problem.file, problem.line) not in lines]


def _without_faulty_extras(data: dict[str, Any], document: Document) -> Pipeline | None:
    """The flow of a broken file, if that part is valid, so that its other problems are reported in the same pass."""
    core = {key: data[key] for key in ("name", "source", "steps", "outputs") if key in data}
    with_runtime = core | {"runtime": data.get("runtime", {})}
    return validate(Pipeline, with_runtime, document)[0] or validate(Pipeline, core, document)[0]


def _place(problem: Problem) -> tuple[int, str]:
    return problem.line or 0, problem.message
