"""One run's parameters: the pipeline's defaults, with `--set` or the Launchpad's values on top."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from flow_defs.problems import DefinitionError, UsageError
from flow_defs.spec import runtime_rules
from flow_defs.spec.document import Document, parse_document
from flow_defs.spec.model import Key
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import Runtime
from flow_defs.spec.validation import validate

Overrides = dict[str, dict[str, Any]]


def parse_assignments(assignments: Iterable[str]) -> Overrides:
    """`section.field=value`. Only a list or a mapping is read as YAML: the models convert all other text."""
    overrides: Overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        section, dot, name = key.strip().partition(".")
        if not equals or not dot:
            raise UsageError(f"--set {assignment}: write it as section.field=value, such as errors.mode=forgiving")
        overrides.setdefault(section, {})[name] = _value(text, section, name)
    return overrides


def _value(text: str, section: str, name: str) -> Any:
    current = Runtime().model_dump().get(section, {}).get(name)
    if text == "null":
        return None if current is None else [text] if isinstance(current, tuple) else text
    if isinstance(current, tuple | dict) and text.lstrip().startswith(("[", "{")):
        return parse_document(text, f"--set {section}.{name}")[0].data
    return text


def effective_runtime(project: Project, pipeline: Pipeline, overrides: Mapping[str, Mapping[str, Any]]) -> Runtime:
    values = pipeline.runtime.model_dump(mode="json", exclude_unset=True)
    for section, fields in overrides.items():
        values[section] = {**values.get(section, {}), **fields}
    document = Document("run parameters")
    runtime, problems = validate(Runtime, values, document)
    if runtime:
        for key in _with_variables(runtime, pipeline.runtime):
            problems.append(document.problem(key, "${VAR} works in the pipeline's file; here, give the value itself"))
        found = runtime_rules.check(runtime, pipeline, project.settings, project.root)
        problems += [document.problem(key, message) for key, message in found]
        if runtime.reprocess.existing_data == "delete" and (refusal := _cannot_delete(project, pipeline)):
            problems.append(document.problem(("reprocess", "existing_data"), refusal))
    if runtime is None or problems:
        raise DefinitionError(problems)
    return runtime


def _with_variables(runtime: Runtime, defaults: Runtime) -> Iterator[Key]:
    """Whoever may launch a run must not be able to read the server's environment through it."""
    stated = defaults.model_dump()
    for section, fields in runtime.model_dump().items():
        for name, value in fields.items():
            if "${" in str(value) and value != stated[section][name]:
                yield section, name


def _cannot_delete(project: Project, pipeline: Pipeline) -> str | None:
    if project.settings.environment != "development":
        return "delete is refused in production; it needs `environment: development` in flow.yaml"
    for target in pipeline.target_names:
        if others := [name for name in project.writers(target) if name != pipeline.name]:
            return f"delete would also remove the rows that {', '.join(others)} wrote to {target}"
    if unreadable := [file.document.file for file in project.files if file.pipeline is None]:
        return f"{unreadable[0]} is broken and may write the same targets; fix it first"
    return None
