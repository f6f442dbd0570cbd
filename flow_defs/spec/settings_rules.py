"""What the parts of flow.yaml must agree on."""

from itertools import combinations
from pathlib import Path

from flow_defs import plugins
from flow_defs.problems import suggest
from flow_defs.spec.model import Mistakes, repeated
from flow_defs.spec.places import OWN_PLACES, example_urls, is_shared, resolved, shared_example_urls, store_plugin
from flow_defs.spec.settings import DEFAULT_TARGET_PLUGIN, Settings
from flow_defs.spec.systems import FilesSystem
from flow_defs.spec.targets import VALID_FROM, VALID_TO


def check(settings: Settings, root: Path) -> Mistakes:
    for first, second in combinations(OWN_PLACES, 2):
        if resolved(getattr(settings, first), root) == resolved(getattr(settings, second), root):
            yield (second,), f"this is also the {first}, and each removes files that it does not know. Give it its own"
    for name in repeated(list(settings.targets)):
        yield ("targets", name), "another target has this name in other letter case"
    for name, system in settings.systems.items():
        if isinstance(system, FilesSystem) and store_plugin(system.url) is None:
            yield ("systems", name, "url"), f"give {example_urls()}"
    for name in settings.targets:
        yield from _check_target_system(name, settings)
        yield from _check_references(name, settings)
        yield from _check_history(name, settings)
    yield from _check_execution(settings)


def _check_target_system(name: str, settings: Settings) -> Mistakes:
    target = settings.targets[name]
    databases = [key for key, system in settings.systems.items() if system.type in plugins.targets]
    if target.system is not None and target.system not in databases:
        system_types = " or ".join(name for name in plugins.targets.names() if name != DEFAULT_TARGET_PLUGIN)
        message = f"'{target.system}' is not a {system_types} system. {suggest(target.system, databases)}"
        yield ("targets", name, "system"), message
        return
    plugin = settings.target_plugin(name)
    if not target.managed and not plugin.loads_unmanaged_tables:
        yield ("targets", name, "managed"), f"a {plugin.title} table is always managed. Name a postgres `system`"
    for other_name, other in settings.targets.items():
        if (
            target.table
            and other_name != name
            and (other.system, other.table or other_name) == (target.system, target.table)
        ):
            yield ("targets", name, "table"), f"the target '{other_name}' has this table too. Use one target for it"
    limit = plugin.max_column_name_bytes
    for column in target.columns:
        if limit and len(column.encode()) > limit:
            yield ("targets", name, "columns", column), f"{plugin.title} would cut this name at {limit} bytes"


def _check_references(name: str, settings: Settings) -> Mistakes:
    target = settings.targets[name]
    for column, entity_name in target.references.items():
        key = ("targets", name, "references", column)
        entity = settings.targets.get(entity_name)
        if entity is None:
            yield key, f"unknown target '{entity_name}'. {suggest(entity_name, settings.targets)}"
        elif entity.kind != "entity" or len(entity.key) != 1:
            yield key, f"'{entity_name}' must be an entity with a key of one column"
        elif (wanted := entity.columns[entity.key[0]]) != target.columns[column]:
            yield key, f"this column is {target.columns[column]}, but the key of '{entity_name}' is {wanted}"


def _check_history(name: str, settings: Settings) -> Mistakes:
    history = settings.targets[name]
    if history.of is None:
        return
    entity = settings.targets.get(history.of)
    if entity is None or entity.kind not in ("entity", "relation"):
        keyed = [other for other, target in settings.targets.items() if target.kind in ("entity", "relation")]
        yield ("targets", name, "of"), f"'{history.of}' is no entity or relation. {suggest(history.of, keyed)}"
        return
    for column in entity.columns:
        if column.casefold() in (VALID_FROM, VALID_TO):
            yield ("targets", name, "of"), f"a history adds the column {column}, which '{history.of}' has already"
    for column in history.track:
        if column not in entity.columns:
            message = f"'{history.of}' has no column '{column}'. {suggest(column, entity.columns)}"
            yield ("targets", name, "track"), message


def _check_execution(settings: Settings) -> Mistakes:
    """Remote runners share no folder with the run, so anything local would be dropped."""
    executor = settings.execution.executor
    if executor == "in_process" and settings.execution.config:
        yield ("execution", "config"), "the in_process executor takes no config"
    if executor in ("celery", "k8s", "docker"):
        for change in changes_to_share(settings):
            yield ("execution",), f"runners under {executor} share no folder: set {change}"


def changes_to_share(settings: Settings) -> list[str]:
    """What to set, so that nothing ties a project to one machine."""
    local = [f"`{name}`" for name in OWN_PLACES if not is_shared(getattr(settings, name))]
    changes = [f"{', '.join(local)} to {shared_example_urls()}"] if local else []
    return changes if settings.state else [*changes, "`state` to a PostgreSQL URL"]
