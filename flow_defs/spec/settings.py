"""flow.yaml."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from flow_defs import plugins
from flow_defs.plugins import TargetPlugin
from flow_defs.spec.maintenance import Upkeep
from flow_defs.spec.model import Identifier, Model
from flow_defs.spec.places import example_urls, lies_in, scheme_of, server_of, store_plugin
from flow_defs.spec.runtime import OneOrMany
from flow_defs.spec.stores import AzureOptions, GcsOptions, S3Options, S3System
from flow_defs.spec.systems import FilesSystem, HttpUrl, PostgresUrl, System
from flow_defs.spec.targets import Target

DEFAULT_TARGET_PLUGIN = "delta"
# By scheme, the key of the settings for the project's own locations.
_OPTIONS_KEYS = {"s3": "s3", "az": "azure", "gs": "gcs"}


def _location(url: str) -> str:
    plugin = store_plugin(url)
    if not url or plugin is None or not plugin.holds_state:
        raise ValueError(f"give {example_urls(lambda store: store.holds_state)}")
    return url


def _warehouse(url: str) -> str:
    plugin = store_plugin(url)
    if not url or plugin is None or not plugin.holds_tables:
        raise ValueError(f"give {example_urls(lambda store: store.holds_tables)}")
    return url


Location = Annotated[str, AfterValidator(_location)]
WarehouseLocation = Annotated[str, AfterValidator(_warehouse)]


class Execution(Model):
    """Where the work of one run is done. A bare name is short for `{executor: name}`."""

    executor: Literal["in_process", "multiprocess", "celery", "k8s", "docker"] = Field(
        "in_process", description="in_process uses every core of one machine, through threads."
    )
    config: dict[str, Any] = Field({}, repr=False, description="The Dagster executor's own config.")
    unit_megabytes: float = Field(256, gt=0, description="Input for each runner. A smaller load stays with one.")

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        return {"executor": data} if isinstance(data, str) else data


TroubleKind = Literal["failed", "late", "rejected"]


class Channel(Model):
    """It gets one message when a trouble starts, and one when it ends."""

    url: str = Field(repr=False, min_length=1, description="An Apprise URL, such as slack://... or jsons://host/hook.")
    on: Annotated[tuple[TroubleKind, ...], OneOrMany] = Field(
        ("failed", "late", "rejected"), min_length=1, description="The troubles that it hears of."
    )
    tags: Annotated[tuple[str, ...], OneOrMany] = Field((), description="Only for pipelines with one of these tags.")


class Settings(Model):
    """A project's systems and targets. `${VAR}` and `${VAR:-default}` work in every value."""

    environment: str = Field("production", description="Only `development` allows deleting a target's rows.")
    warehouse: WarehouseLocation = Field(
        "warehouse", description="Where Delta tables lie: a folder, or an s3://, az:// or gs:// URL."
    )
    error_store: Location = Field("errors", description="Where error records lie: a folder or such a URL.")
    staging: Location = Field(".flow/staging", description="Where work waits for its commit: a folder or such a URL.")
    s3: S3Options = Field(default_factory=S3Options, description="For the three locations above, if they are on S3.")
    azure: AzureOptions = Field(default_factory=AzureOptions, description="For those that are on Azure.")
    gcs: GcsOptions = Field(default_factory=GcsOptions, description="For those that are on Cloud Storage.")
    state: PostgresUrl | None = Field(None, repr=False, description="The ledger's database. SQLite in .flow/ if unset.")
    lease_seconds: float = Field(15, ge=1, description="A run that is silent this long loses its lease to the next.")
    execution: Execution = Field(default_factory=Execution, description="Where the work of one run is done.")
    upkeep: Upkeep = Field(default_factory=Upkeep, description="How long replaced files, logs and runs are kept.")
    admins: tuple[str, ...] = Field((), description="Users and group:names who own every pipeline under flow serve.")
    notify: Annotated[tuple[Channel, ...], OneOrMany] = Field((), description="Who hears of trouble.")
    ui_url: HttpUrl | None = Field(None, description="Where people reach the Dagster UI, for links in notifications.")
    systems: dict[Identifier, System] = Field({}, description="Folders, buckets, databases and brokers, by name.")
    targets: dict[Identifier, Target] = Field({}, description="Tables, by name.")

    @field_validator("systems")
    @classmethod
    def _with_the_projects_logins(cls, systems: dict[str, System], known: ValidationInfo) -> dict[str, System]:
        """Here, so that every client of a system gets the same settings."""
        for name, system in systems.items():
            shared = (
                known.data.get(_OPTIONS_KEYS.get(scheme_of(system.url), ""))
                if isinstance(system, FilesSystem)
                else None
            )
            if shared and isinstance(system, S3System):
                systems[name] = system.over(shared)
            elif shared and system.model_fields_set.isdisjoint(type(shared).model_fields):
                systems[name] = system.model_copy(update=shared.model_dump())
        return systems

    @field_validator("targets")
    @classmethod
    def _with_columns_of_histories(cls, targets: dict[str, Target]) -> dict[str, Target]:
        for name, target in targets.items():
            if target.of in targets and targets[target.of].kind != "history":
                targets[name] = target.as_history_of(targets[target.of])
        return targets

    def login_for(self, url: str, source: FilesSystem | None = None) -> Model | None:
        """How to reach one of the project's own locations, or an archive of `source`. None if nothing says."""
        scheme = scheme_of(url)
        shared: Model | None = getattr(self, _OPTIONS_KEYS[scheme]) if scheme in _OPTIONS_KEYS else None
        if source is None and shared and shared.model_fields_set:
            return shared
        systems = [s for s in (source, *self.systems.values()) if isinstance(s, FilesSystem)]
        if holders := [system for system in systems if lies_in(url, system.url)]:
            return max(holders, key=lambda system: len(system.url))
        if source and scheme_of(source.url) == scheme and plugins.stores[scheme].has_roaming_login:
            return source
        neighbours = (system for system in systems if server_of(system.url) == server_of(url))
        return shared or next(neighbours, None)

    def histories(self, *entities: str) -> list[str]:
        return [name for name, target in self.targets.items() if target.of in entities]

    def with_histories(self, targets: Sequence[str]) -> list[str]:
        return [*targets, *self.histories(*targets)]

    def target_plugin(self, name: str) -> TargetPlugin:
        system = self.targets[name].system
        return plugins.targets[self.systems[system].type if system else DEFAULT_TARGET_PLUGIN]
