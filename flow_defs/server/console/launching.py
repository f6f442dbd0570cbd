"""A run's parameters as a form, made from their model."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from starlette.responses import Response

from flow_defs.operations.previewing import look_ahead
from flow_defs.problems import FlowError, UsageError
from flow_defs.rejects.masking import Masks
from flow_defs.server.access.launches import OWNERS_PARAMETERS
from flow_defs.server.console.visit import Visit
from flow_defs.spec.overrides import Overrides, parse_assignments
from flow_defs.spec.runtime import Runtime
from flow_defs.spec.runtime_rules import is_used

_ROWS_SHOWN, _REJECTS_SHOWN = 5, 20


@dataclass(frozen=True)
class Parameter:
    # As for --set.
    key: str
    description: str
    default: str
    text: str
    # Empty for free text.
    choices: tuple[str, ...]
    is_list: bool
    is_optional: bool
    is_guarded: bool


def form(visit: Visit, status: int = 200, **more: Any) -> Response:
    sections = {name: found for name in Runtime.model_fields if (found := list(_parameters(visit, name)))}
    about = {name: type(getattr(visit.pipeline.runtime, name)).__doc__ for name in sections}
    shown = {"sections": sections, "about": about, "mistake": None, "preview": None} | more
    return visit.page("run.html", status, **shown)


def launch(visit: Visit) -> Response:
    try:
        overrides = _overrides(visit)
        runtime = visit.runtime(overrides)
    except UsageError as error:
        return form(visit, 400, mistake=visit.project.secrets.redact(str(error)))
    effects = reset_effects(visit, runtime) if runtime.reprocess.resets else []
    if runtime.after.action == "delete" != visit.pipeline.runtime.after.action:
        effects.append("Each file is deleted from its source once it is loaded.")
    if "discard" in runtime.errors.to and "discard" not in visit.pipeline.runtime.errors.to:
        effects.append("Bad records are not kept, so they cannot be corrected and replayed.")
    if effects and not visit.is_confirmed:
        return visit.ask_first(f"Run {visit.name} like this?", effects, "Run", "run")
    return visit.launch(overrides)


def preview(visit: Visit) -> Response:
    try:
        runtime = visit.runtime(_overrides(visit))
        found, stages = look_ahead(visit.services, visit.pipeline, runtime, Masks.of(visit.project, visit.name))
    except FlowError as error:
        return form(visit, 400, mistake=visit.project.secrets.redact(str(error)))
    frames = {stage: (frame.height, frame.columns, frame.head(_ROWS_SHOWN).rows()) for stage, frame in stages.items()}
    is_strict = runtime.errors.mode == "strict"
    return form(visit, preview=found, stages=frames, rejected=found.rejected[:_REJECTS_SHOWN], is_strict=is_strict)


def reset_effects(visit: Visit, runtime: Runtime) -> list[str]:
    pipeline, targets = visit.pipeline, visit.project.settings.targets
    input_read = "The chosen files are" if runtime.files.filters else "All of its input is"
    effects = [f"{input_read} read again, and the other runs of {visit.name} are stopped."]
    modes = {output.target: output.write_mode(targets[output.target]) for output in pipeline.outputs}
    for name, mode in modes.items():
        if runtime.reprocess.existing_data == "delete":
            rows = visit.services.warehouse.table(name).estimated_rows()
            effects.append(f"All {rows:,} rows of {name} are deleted, and this load takes their place.")
        elif mode.appends:
            effects.append(f"{name} is appended to: files.on_change says what becomes of the rows from before.")
        else:
            effects.append(f"In {name}, the rows from that input are written again. What came later stays.")
    return effects


def _parameters(visit: Visit, section: str) -> Iterator[Parameter]:
    model = getattr(visit.pipeline.runtime, section)
    values = model.model_dump(mode="json", exclude_none=True)
    for name, field in type(model).model_fields.items():
        if is_used(visit.pipeline, section, name):
            key, default = f"{section}.{name}", visit.project.secrets.redact(_as_text(values.get(name)))
            yield Parameter(
                key,
                field.description or "",
                default,
                visit.given.get(key, default),
                _choices(field.annotation),
                is_list=isinstance(values.get(name), list),
                is_optional=field.default is None,
                is_guarded=name in OWNERS_PARAMETERS.get(section, ()) and not visit.may("owner"),
            )


def _choices(annotation: Any) -> tuple[str, ...]:
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    if type(None) in get_args(annotation) and (stated := _choices(get_args(annotation)[0])):
        return ("", *stated)
    return ("true", "false") if annotation is bool else ()


def _as_text(value: Any) -> str:
    if value in (None, [], {}):
        return ""
    return ("tab" if value == "\t" else value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _overrides(visit: Visit) -> Overrides:
    """Only what differs from the pipeline's file."""
    assignments = []
    for parameter in (parameter for section in Runtime.model_fields for parameter in _parameters(visit, section)):
        if parameter.text != parameter.default:
            empty = "null" if parameter.is_optional else "[]" if parameter.is_list else ""
            assignments.append(f"{parameter.key}={parameter.text or empty}")
    return parse_assignments(assignments)
