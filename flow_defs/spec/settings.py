"""flow.yaml."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from flow_defs import plugins
from flow_defs.plugins import TargetPlugin
from flow_defs.spec.model import Identifier, Model
from flow_defs.spec.places import example_urls, scheme_of, store_plugin
from flow_defs.spec.systems import FilesSystem, PostgresUrl, S3Options, System
from flow_defs.spec.targets import Target

DEFAULT_TARGET_PLUGIN = "delta"


def _location(url: str) -> str:
    if not url or store_plugin(url) is None:
        raise ValueError(f"give {example_urls()}")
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


class Settings(Model):
    """A project's systems and targets. `${VAR}` and `${VAR:-default}` work in every value."""

    environment: str = Field("production", description="Only `development` allows deleting a target's rows.")
    warehouse: WarehouseLocation = Field(
        "warehouse", description="Where Delta tables lie: a folder or s3://bucket/prefix."
    )
    error_store: Location = Field("errors", description="Where error records lie: a folder or s3://bucket/prefix.")
    staging: Location = Field(".flow/staging", description="Where work waits for its commit: a folder or s3://...")
    s3: S3Options = Field(
        default_factory=S3Options, description="For the three locations above, and any S3 system that sets neither key."
    )
    state: PostgresUrl | None = Field(None, repr=False, description="The ledger's database. SQLite in .flow/ if unset.")
    lease_seconds: float = Field(15, ge=1, description="A run that is silent this long loses its lease to the next.")
    execution: Execution = Field(default_factory=Execution, description="Where the work of one run is done.")
    admins: tuple[str, ...] = Field((), description="Users and group:names who own every pipeline under flow serve.")
    systems: dict[Identifier, System] = Field({}, description="Folders, buckets, databases and brokers, by name.")
    targets: dict[Identifier, Target] = Field({}, description="Tables, by name.")

    @field_validator("systems")
    @classmethod
    def _with_the_projects_s3(cls, systems: dict[str, System], known: ValidationInfo) -> dict[str, System]:
        """Here, so that every client of a system gets the same settings."""
        shared = known.data["s3"].model_dump() if "s3" in known.data else {}
        for name, system in systems.items():
            if (
                isinstance(system, FilesSystem)
                and scheme_of(system.url) == "s3"
                and not (system.endpoint_url or system.region)
            ):
                systems[name] = system.model_copy(update=shared)
        return systems

    @field_validator("targets")
    @classmethod
    def _with_columns_of_histories(cls, targets: dict[str, Target]) -> dict[str, Target]:
        for name, target in targets.items():
            if target.of in targets and targets[target.of].kind != "history":
                targets[name] = target.as_history_of(targets[target.of])
        return targets

    def histories(self, *entities: str) -> list[str]:
        return [name for name, target in self.targets.items() if target.of in entities]

    def with_histories(self, targets: Sequence[str]) -> list[str]:
        return [*targets, *self.histories(*targets)]

    def target_plugin(self, name: str) -> TargetPlugin:
        system = self.targets[name].system
        return plugins.targets[self.systems[system].type if system else DEFAULT_TARGET_PLUGIN]
