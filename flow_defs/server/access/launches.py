"""What a launch may ask for, and the tags that record who asked."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg
from pydantic import ValidationError

from flow_defs.orchestration import names
from flow_defs.orchestration.config import without_unset
from flow_defs.server.access import hooks
from flow_defs.server.access.hooks import UserContext
from flow_defs.server.access.roles import RefusedError, Role
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.runtime import Runtime

OWNERS_PARAMETERS = {
    "reprocess": ("reset", "existing_data"),
    "after": tuple(Runtime().after.model_dump()),
    "errors": ("to",),
    "serialization": ("reader",),
}
# The UI adds these to what it launches.
_UI_TAGS = {
    f"dagster/{name}"
    for name in (
        "from_ui",
        "is_resume_retry",
        "step_selection",
        "solid_selection",
        "op_selection",
        "preset_name",
        "partition",
        "partition_set",
    )
}
# The UI copies these from a tick's preview or an earlier run. They would not be true of this launch.
_ORIGIN_TAGS = {names.TRIGGER_TAG, names.PIPELINE_TAG, names.LAUNCHED_BY_TAG} | {
    f"dagster/{name}"
    for name in ("sensor_name", "schedule_name", "tick", "run_key", "parent_run_id", "root_run_id", "code_location")
}


def _job_name(selector: Mapping[str, Any]) -> str:
    return selector.get("pipelineName") or selector.get("jobName") or ""


def of_selector(request: UserContext, selector: Mapping[str, Any]) -> set[str]:
    keys = list(selector.get("assetSelection") or ())
    if selector.get("solidSelection") is not None:
        keys = []
    elif keys:
        keys += [check["assetKey"] for check in selector.get("assetCheckSelection") or ()]
    return request.rights.policy.of_job(_job_name(selector), [dg.AssetKey(key["path"]) for key in keys])


def checked_launch(request: UserContext, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The `ExecutionParams` with which the launch goes ahead."""
    job, pipelines = _job_name(parameters["selector"]), of_selector(request, parameters["selector"])
    request.rights.require(Role.EDITOR, pipelines)
    metadata = dict(parameters.get("executionMetadata") or {})
    for earlier in filter(None, (metadata.get("parentRunId"), metadata.get("rootRunId"))):
        request.rights.require(Role.EDITOR, request.of_run(earlier))
    # Parsed once, so that what was checked is what runs.
    config = hooks.parsed_run_config(parameters.get("runConfigData"))
    _check_config(request, job, pipelines, config)
    parent = request.run(metadata.get("parentRunId") or "")
    metadata["tags"] = _tags(request, job, pipelines, _as_dict(metadata.get("tags")), parent)
    return {**parameters, "runConfigData": config, "executionMetadata": metadata}


def checked_reexecution(request: UserContext, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The checked `ReexecutionParams`. Repeating an override takes the role that making it took."""
    parent = request.run(parameters["parentRunId"])
    pipelines = request.of_run(parent)
    request.rights.require(Role.EDITOR, pipelines)
    if parent is None:
        return dict(parameters)
    _check_config(request, parent.job_name, pipelines, parent.run_config)
    tags = _as_dict(parameters.get("extraTags"))
    if request.rights.is_admin:
        return {**parameters, "extraTags": _tags(request, parent.job_name, pipelines, tags, parent)}
    if parameters.get("useParentRunTags") is not False:
        tags = {key: value for key, value in parent.tags.items() if key not in _UI_TAGS} | tags
    tags_kept = _tags(request, parent.job_name, pipelines, tags, parent)
    return {**parameters, "extraTags": tags_kept, "useParentRunTags": False}


def signed(request: UserContext, tags: Any) -> list[dict[str, str]]:
    return _as_list(
        _as_dict(tags) | dict.fromkeys((names.LAUNCHED_BY_TAG, names.USER_TAG), request.rights.identity.user)
    )


def _as_dict(tags: Any) -> dict[str, str]:
    return {tag["key"]: tag["value"] for tag in tags or ()}


def _as_list(tags: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in tags.items()]


def _tags(
    request: UserContext, job: str, pipelines: set[str], asked: dict[str, str], parent: dg.DagsterRun | None
) -> list[dict[str, str]]:
    tags = {key: value for key, value in asked.items() if key not in _ORIGIN_TAGS}
    if not request.rights.is_admin:
        inherited = parent.tags if parent and request.of_run(parent) == pipelines else {}
        # A tag with a slash steers Dagster, a launcher or Flow Defs: it can choose the image and its command.
        for key in [key for key in tags if "/" in key and key not in _UI_TAGS]:
            if tags[key] not in (request.job_defaults(job)[1].get(key), inherited.get(key)):
                raise RefusedError(f"Only the project's admins may set the tag {key}.")
            if key != names.CORRECTIONS_TAG:
                del tags[key]
    if pipelines and pipelines <= set(request.rights.policy.pipelines):
        tags[names.PIPELINE_TAG] = ",".join(sorted(pipelines))
    return signed(request, _as_list(tags))


def _check_config(request: UserContext, job: str, pipelines: set[str], config: Any) -> None:
    if request.rights.is_admin:
        return
    for part, value in _mapping(config, "The run config").items():
        if part not in ("ops", "loggers") and not _is_within(value, request.job_defaults(job)[0].get(part)):
            raise RefusedError(f"Only the project's admins may change `{part}` in the run config.")
    for name, node in _mapping(config.get("ops"), "`ops`").items():
        if name not in pipelines or set(_mapping(node, f"`ops.{name}`")) - {"config"}:
            raise RefusedError("Under `ops`, give only the `config` of the pipelines that are launched.")
        parameters = _mapping((node or {}).get("config"), f"`ops.{name}.config`")
        if request.rights.role(name) < Role.OWNER and (
            changed := list(owners_overrides(request.rights.policy.pipelines[name], parameters))
        ):
            raise RefusedError(f"Only an owner of {name} may override {', '.join(changed)}.")


def _mapping(value: Any, what: str) -> Mapping[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise RefusedError(f"{what} must be keys and values.")
    return value or {}


def _is_within(value: Any, default: Any) -> bool:
    """Whether a value in the run config says nothing that the default does not."""
    if isinstance(value, Mapping):
        known = default if isinstance(default, Mapping) else {}
        return all(
            (key in known or key == "config") and _is_within(item, known.get(key)) for key, item in value.items()
        )
    return bool(value == default)


def owners_overrides(pipeline: Pipeline, parameters: Mapping[str, Any]) -> Iterator[str]:
    for section, fields in OWNERS_PARAMETERS.items():
        own = getattr(pipeline.runtime, section)
        given = without_unset(_mapping(parameters.get(section), f"`{section}`"))
        for field in (field for field in fields if field in given):
            try:
                is_same = getattr(type(own).model_validate({field: given[field]}), field) == getattr(own, field)
            except ValidationError:
                is_same = False
            if not is_same:
                yield f"{section}.{field}"
