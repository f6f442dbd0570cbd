"""What the parts of flow.yaml must agree on."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

from flow_defs.problems import suggest
from flow_defs.spec.document import Key
from flow_defs.spec.model import repeated
from flow_defs.spec.places import OWN_PLACES, resolved
from flow_defs.spec.settings import Settings
from flow_defs.spec.systems import FilesSystem, PostgresSystem

Findings = Iterator[tuple[Key, str]]

_LONGEST_POSTGRES_NAME = 63


def check(settings: Settings, root: Path) -> Findings:
    for first, second in combinations(OWN_PLACES, 2):
        if resolved(getattr(settings, first), root) == resolved(getattr(settings, second), root):
            yield (second,), f"this is also the {first}, and each removes files that it does not know. Give it its own"
    for name in repeated(list(settings.targets)):
        yield ("targets", name), "another target has this name in other letter case"
    for name, system in settings.systems.items():
        scheme, is_url, _ = system.url.partition("://") if isinstance(system, FilesSystem) else ("", "", "")
        if is_url and scheme not in ("s3", "gs", "file"):
            yield ("systems", name, "url"), "give a folder, s3://bucket/prefix or gs://bucket/prefix"
    for name in settings.targets:
        yield from _check_target(name, settings)
    yield from _check_execution(settings)


def _check_target(name: str, settings: Settings) -> Findings:
    target = settings.targets[name]
    if target.system is not None:
        databases = [key for key, system in settings.systems.items() if isinstance(system, PostgresSystem)]
        if target.system not in databases:
            message = f"'{target.system}' is not a postgres system. {suggest(target.system, databases)}"
            yield ("targets", name, "system"), message
        for column in target.columns:
            if len(column.encode()) > _LONGEST_POSTGRES_NAME:
                yield ("targets", name, "columns", column), "PostgreSQL would cut this name at 63 bytes"
    for column, entity_name in target.references.items():
        key = ("targets", name, "references", column)
        entity = settings.targets.get(entity_name)
        if entity is None:
            yield key, f"unknown target '{entity_name}'. {suggest(entity_name, settings.targets)}"
        elif entity.kind != "entity" or len(entity.key) != 1:
            yield key, f"'{entity_name}' must be an entity with a key of one column"
        elif (wanted := entity.columns[entity.key[0]]) != target.columns[column]:
            yield key, f"this column is {target.columns[column]}, but the key of '{entity_name}' is {wanted}"


def _check_execution(settings: Settings) -> Findings:
    """Remote runners share no folder with the run, so anything local would be dropped."""
    executor = settings.execution.executor
    if executor == "in_process" and settings.execution.config:
        yield ("execution", "config"), "the in_process executor takes no config"
    if executor in ("celery", "k8s", "docker"):
        for setting, needed in local_state(settings).items():
            yield ("execution",), f"runners under {executor} share no folder: set `{setting}` to {needed}"


def local_state(settings: Settings) -> dict[str, str]:
    """The settings that tie a project to one machine, and what they would have to be."""
    local = {name: "s3://bucket/prefix" for name in OWN_PLACES if not getattr(settings, name).startswith("s3://")}
    return local if settings.state else local | {"state": "a PostgreSQL URL"}
