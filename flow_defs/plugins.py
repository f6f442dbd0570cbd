"""The registry of formats, stores, sources, targets and destinations. docs/extending.md shows how to add one.

A package offers a plugin through an entry point named KIND.NAME in the group `flow_defs.plugins`, as this one does in
its pyproject.toml. A plugin is imported when it is first used.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel

from flow_defs.problems import UsageError, suggest

GROUP = "flow_defs.plugins"


class PluginError(UsageError, ValueError):
    """As a ValueError, it becomes a problem of the one definition that uses the plugin."""


@dataclass(frozen=True, kw_only=True)
class Plugin:
    # Or its name, as "module:attribute". Then validating a project does not import it.
    implementation: Callable[..., Any] | str

    def load(self) -> Any:
        if isinstance(self.implementation, str):
            return pkgutil.resolve_name(self.implementation)
        return self.implementation


@dataclass(frozen=True, kw_only=True)
class FormatPlugin(Plugin):
    """Its name is a value of `serialization.format`. The implementation is a `FormatReader` (formats/reading.py)."""

    # The model of `serialization.options`, if it takes any.
    config: type[BaseModel] | None = None
    # In lower case and without the dot.
    extensions: tuple[str, ...] = ()
    # Whether it checks the control lines of `source.complete`.
    checks_control_lines: bool = False
    # The name of a function that parses a batch of messages. Without one, the format is not for topics.
    message_parser: str | None = None


@dataclass(frozen=True, kw_only=True)
class StorePlugin(Plugin):
    """Its name is a URL's scheme. The implementation takes the config and the project's folder, and gives a `Store`."""

    # The model of a `files` system with this scheme: FilesSystem, or a subclass with more keys.
    config: type[BaseModel]
    # For messages, such as s3://bucket/prefix.
    example_url: str
    # Whether other machines see the same files.
    is_shared: bool = True
    # Whether deltalake can reach it too, so that it can be the warehouse.
    holds_tables: bool = False
    # Whether it can be the staging store or the error store. If not, it is for sources and archives.
    holds_state: bool = True
    # Whether one system's credentials may also reach another bucket or server of the scheme, as for an archive.
    has_roaming_login: bool = True
    # The extra of Flow Defs that installs its client.
    extra: str | None = None


@dataclass(frozen=True, kw_only=True)
class SourcePlugin(Plugin):
    """Its name is a value of `source.type`. The implementation is a subclass of `Source`."""

    # The model of a pipeline's `source`: a subclass of SourceConfig.
    config: type[BaseModel]
    # What it reads, in the plural, for messages. Its asset's key ends with the last word.
    noun: str
    # The type of system that `source.system` must name; and that type's model, if this plugin brings it.
    system_type: str | None = None
    system: type[BaseModel] | None = None
    # batch: by hand, on a schedule or with `watch`. stream: whenever there is something new. request: by flow api.
    trigger: Literal["batch", "stream", "request"] = "batch"
    # Whether it has a sensor even without `watch`, to keep its asset's page current.
    is_always_polled: bool = False
    # Whether its look may be too slow for a sensor, which then leaves `refresh` to a run.
    needs_refresh_runs: bool = False
    # Whether it keeps the file list that `flow files` shows. A file that fails then steps aside for the others.
    lists_files: bool = False
    # Whether each split is a whole file or body, which control lines, sums and one convention for each column span.
    has_whole_splits: bool = False
    # Whether it takes `read: full`.
    can_read_in_full: bool = False
    # Whether its values are typed already. Then spaces and empty strings are data, unless the pipeline says not.
    has_typed_values: bool = False
    # Whether it reports the columns that the schema lacks.
    reports_extra_columns: bool = True
    # What several runners can share: nothing, a load's splits, or also the chunks of one split.
    parallelism: Literal["none", "splits", "chunks"] = "none"
    # What it gives to `metadata.columns`, beside ingested_at and run_id.
    metadata_columns: tuple[str, ...] = ()
    # The runtime sections and `section.field`s that it honours, beside those that hold for every source.
    parameters: tuple[str, ...] = ()

    def honours(self, parameter: str) -> bool:
        return parameter in self.parameters or parameter.partition(".")[0] in self.parameters


@dataclass(frozen=True, kw_only=True)
class TargetPlugin(Plugin):
    """Its name is the type of a target's system. The implementation is a subclass of `Catalog` (targets/catalog.py)."""

    # The model of that system. Only Delta, which takes the targets without a system, has none.
    system: type[BaseModel] | None
    # Its name for people, and its icon in Dagster.
    title: str
    asset_kind: str
    max_column_name_bytes: int | None = None
    # Of the text columns of a key, together.
    max_key_bytes: int | None = None
    stores_nul_characters: bool = True
    # If not, an empty string in a partition column would be read back as null.
    stores_empty_partition_values: bool = True
    # Whether a target may say `managed: false`. Its catalog then needs `declared_table`.
    loads_unmanaged_tables: bool = False


@dataclass(frozen=True, kw_only=True)
class AddressRule:
    """The key of `errors.to` that says where in a system the records go, and the names that the service allows."""

    key: Literal["path", "topic", "stream", "index"]
    pattern: str
    max_bytes: int
    # The rule in words, to follow the key's name in a message.
    description: str
    is_required: bool = True
    is_lower_case: bool = False


@dataclass(frozen=True, kw_only=True)
class DestinationPlugin(Plugin):
    """Its name is the type of a system, or a scheme of a `files` system. The implementation makes a `Sink`."""

    # The model of that system; None under a scheme's name.
    system: type[BaseModel] | None
    address: AddressRule
    # The extra of Flow Defs that installs its client.
    extra: str | None = None


P = TypeVar("P", bound=Plugin)


class Registry(Generic[P]):
    def __init__(self, kind: str, plugin_type: type[P]) -> None:
        self._kind = kind
        self._plugin_type = plugin_type
        self._loaded: dict[str, P] = {}

    def names(self) -> list[str]:
        """Imports no plugin."""
        return sorted(_entry_points().get(self._kind, {}))

    def __contains__(self, name: str) -> bool:
        return name in _entry_points().get(self._kind, {})

    def __getitem__(self, name: str) -> P:
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        return self._loaded[name]

    def get(self, name: str) -> P | None:
        return self[name] if name in self else None  # noqa: SIM401

    def all(self) -> dict[str, P]:
        return {name: self[name] for name in self.names()}

    def _load(self, name: str) -> P:
        if name not in self:
            raise PluginError(f"no {self._kind} '{name}' is installed. {suggest(name, self.names())}")
        entries = _entry_points()[self._kind][name]
        packages = " and ".join(sorted(entry.dist.name for entry in entries if entry.dist))
        if len(entries) > 1:
            raise PluginError(f"the {self._kind} '{name}' is offered by both {packages}. Uninstall one of them.")
        try:
            plugin = entries[0].load()
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            raise PluginError(f"the {self._kind} '{name}' of {packages} cannot be imported: {reason}") from None
        if not isinstance(plugin, self._plugin_type):
            raise PluginError(f"the {self._kind} '{name}' of {packages} is not a {self._plugin_type.__name__}.")
        return plugin


@cache
def _entry_points() -> dict[str, dict[str, list[EntryPoint]]]:
    """By kind, and then by name."""
    found: dict[str, dict[str, list[EntryPoint]]] = {}
    for entry in entry_points(group=GROUP):
        kind, _, name = entry.name.partition(".")
        found.setdefault(kind, {}).setdefault(name, []).append(entry)
    if "csv" not in found.get("format", {}):
        raise PluginError("The built-in plugins are not registered. Install Flow Defs again: pip install -e .")
    return found


formats = Registry("format", FormatPlugin)
stores = Registry("store", StorePlugin)
sources = Registry("source", SourcePlugin)
targets = Registry("target", TargetPlugin)
destinations = Registry("destination", DestinationPlugin)


def system_model(system_type: str) -> type[BaseModel] | None:
    """A type of system is brought by the target, destination or source of the same name."""
    for registry in (targets, destinations, sources):
        if system_type in registry and (model := registry[system_type].system):
            return model
    return None


def system_types() -> list[str]:
    plugin_names = {*targets.names(), *destinations.names(), *sources.names()}
    return sorted(name for name in plugin_names if system_model(name))
