"""A pipeline file."""

import keyword
from collections.abc import Collection, Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from flow_defs.spec.builtin_sources import AnySource
from flow_defs.spec.envelope import ENVELOPE_FIELDS
from flow_defs.spec.expect import Expect
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.model import Expression, FieldName, FunctionReference, Identifier, Model, repeated
from flow_defs.spec.options import Access, Options, Partitions, Retry
from flow_defs.spec.runtime import Content, OneOrMany, Runtime
from flow_defs.spec.schedule import Schedule
from flow_defs.spec.settings import Settings
from flow_defs.spec.targets import Target
from flow_defs.spec.variables import env_values
from flow_defs.spec.write_modes import MODE_ALIASES, WRITE_MODES, ModeName, ModeTraits

# Dagster refuses these as job names; the last two are the project's own job and sensor.
TAKEN_NAMES = {"context", "conf", "config", "meta", "arg_dict", "dict", "input_arg_dict", "output_arg_dict", "int"}
TAKEN_NAMES |= {"str", "float", "bool", "input", "output", "type", "flow_maintain", "flow_upkeep"}


def _job_name(name: str) -> str:
    if keyword.iskeyword(name) or name in TAKEN_NAMES:
        raise ValueError(f"'{name}' cannot name a Dagster job; choose another, such as load_{name}")
    return name


class Step(Model):
    """One of `map`, `filter`, `sql`, `python` and `on_error`. Expressions are DuckDB SQL."""

    map: dict[FieldName, Expression] | None = Field(None, min_length=1, description="Adds or replaces fields.")
    filter: Expression | None = Field(None, description="Keeps the records for which this is true.")
    sql: Expression | None = Field(None, description="A query over `input` and the lookups. It sees the whole load.")
    python: FunctionReference | None = Field(None, description="file.py:function, a pandas DataFrame in and out.")
    on_error: dict[str, Expression] | None = Field(
        None, min_length=1, description="In inline mode, the value for a field that was bad."
    )
    lookups: Annotated[tuple[str, ...], OneOrMany] = Field((), description="Targets that `sql` or `python` reads.")
    scope: Literal["load", "chunk"] = Field("load", description="What a Python step sees at once.")

    @property
    def kind(self) -> str:
        return self._kinds()[0]

    @property
    def expressions(self) -> list[str]:
        return list(filter(None, (self.filter, self.sql, *(self.map or self.on_error or {}).values())))

    @property
    def sees_whole_load(self) -> bool:
        return self.kind in ("sql", "python") and self.scope == "load"

    def _kinds(self) -> list[str]:
        return [kind for kind in ("map", "filter", "sql", "python", "on_error") if getattr(self, kind) is not None]

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if len(self._kinds()) != 1:
            raise ValueError("a step is exactly one of `map`, `filter`, `sql`, `python` and `on_error`")
        if self.lookups and self.kind not in ("sql", "python"):
            raise ValueError("`lookups` goes with `sql` or `python`")
        if "scope" in self.model_fields_set and self.kind != "python":
            raise ValueError("`scope` goes with `python`")
        if again := repeated(list(self.map or ())):
            raise ValueError(f"field '{again[0]}' appears twice")
        return self


class Output(Model):
    """What is written to one target."""

    target: str = Field(description="A target in flow.yaml.")
    mode: ModeName | None = Field(None, description="append for a dataset and upsert for the others, if unset.")
    filter: Expression | None = Field(None, description="Only records for which this is true.")
    explode: Expression | None = Field(None, description="An array: one row for each `item`, with `item_index`.")
    map: dict[str, Expression] | None = Field(
        None, min_length=1, description="An expression for each column. If unset, fields go to columns of their name."
    )
    partition_columns: Annotated[tuple[str, ...], OneOrMany] = Field(
        (), description="What makes a dataset's partition."
    )
    scope: Annotated[tuple[str, ...], OneOrMany] = Field(
        (), description="For a snapshot, the columns that say which rows it is the whole truth for. All rows, if unset."
    )
    delete_when: Expression | None = Field(None, description="In an upsert, such a record deletes its key.")
    effective: Expression | None = Field(
        None, description="The date or timestamp from which a record holds. It orders records before all else."
    )
    dependents: Literal["fail", "clear"] = Field(
        "fail", description="When entities go: clear deletes their link rows and nulls foreign keys to them."
    )

    def write_mode(self, target: Target) -> ModeTraits:
        if self.mode is None or self.mode == "append":
            return WRITE_MODES["append" if target.kind == "dataset" else "upsert"]
        return WRITE_MODES[MODE_ALIASES.get(self.mode, self.mode)]

    @property
    def expressions(self) -> list[str]:
        mapped = (self.map or {}).values()
        return list(filter(None, (self.filter, self.explode, self.delete_when, self.effective, *mapped)))

    @property
    def overwrites(self) -> bool:
        return self.mode in WRITE_MODES and WRITE_MODES[self.mode].overwrites

    @property
    def replaces_table(self) -> bool:
        return self.mode in WRITE_MODES and WRITE_MODES[self.mode].replaces_table

    @property
    def has_scope(self) -> bool:
        return self.mode in WRITE_MODES and WRITE_MODES[self.mode].has_scope

    @property
    def takes_snapshots(self) -> bool:
        """Whether each delivery is the whole truth for a scope. With `explode`, each record is."""
        return self.has_scope and not self.explode

    @property
    def takes_whole_deliveries(self) -> bool:
        """Whether it removes the rows that a delivery lacks."""
        return self.overwrites or self.takes_snapshots


class Pipeline(Model):
    """One source, through steps, into targets. `${VAR}` works in every value but SQL, which has `env('VAR')`."""

    name: Annotated[Identifier, AfterValidator(_job_name)] = Field(
        description="The job's name. History is kept under it, so move the file freely but keep the name."
    )
    extends: str | None = Field(None, description="A template, by its path in the project. Maps merge; lists replace.")
    alias: str | None = Field(None, description="A name for people.")
    description: str | None = Field(None, description="Shown on the job and its asset.")
    tags: Annotated[tuple[str, ...], OneOrMany] = Field((), description="For searching.")
    source: AnySource = Field(description="Where records come from.")
    steps: tuple[Step, ...] = Field((), description="Applied in order.")
    outputs: tuple[Output, ...] = Field(min_length=1, description="A record that is bad for one reaches none.")
    watch: bool | None = Field(None, description="Run when the source has something new. On by default for topics.")
    schedule: Schedule | None = Field(None, description="Run at set times.")
    expect: Expect | None = Field(None, description="When deliveries are due.")
    partitions: Partitions | None = Field(None, description="Daily partitions, for backfills and downstream assets.")
    retry: Retry = Field(default_factory=Retry, description="Run a failed run again.")
    options: Options = Field(default_factory=Options, description="Timeout, packages and image.")
    access: Access = Field(default_factory=Access, description="Roles under flow serve.")
    runtime: Runtime = Field(
        default_factory=Runtime, validate_default=True, description="This pipeline's default parameters."
    )

    @field_validator("runtime")
    @classmethod
    def _leave_typed_values_alone(cls, runtime: Runtime, known: ValidationInfo) -> Runtime:
        source = known.data.get("source")
        if source is None or not (source.plugin.has_typed_values or source.envelope):
            return runtime
        stated = runtime.content.model_dump(exclude_unset=True)
        return runtime.model_copy(update={"content": Content(**{"trim": False, "null_values": (), **stated})})

    def fields(self, targets: Mapping[str, Target]) -> dict[str, SchemaField]:
        upstream = self.source.upstream_target
        if self.source.envelope:
            return self.source.fields | ENVELOPE_FIELDS
        if self.source.fields or upstream is None:
            return self.source.fields
        return {name: SchemaField(type=kind) for name, kind in targets[upstream].columns.items()}

    def is_keyed(self, targets: Mapping[str, Target]) -> bool:
        return any(targets[name].key for name in self.target_names)

    def appends(self, targets: Mapping[str, Target]) -> bool:
        """Whether loading a record again would double it."""
        return any(output.write_mode(targets[output.target]).appends for output in self.outputs)

    def reaches(self, pipelines: Collection["Pipeline"], settings: Settings, *, through_lookups: bool) -> set[str]:
        """The targets that it writes, and those that get their rows from them."""
        reached, waiting = set(), self.target_names
        while waiting:
            if (name := waiting.pop()) not in reached:
                reached.add(name)
                waiting += settings.histories(name)
                for reader in pipelines:
                    if name == reader.source.upstream_target or (through_lookups and name in reader.lookup_names):
                        waiting += reader.target_names
        return reached

    @property
    def env_values(self) -> dict[str, str]:
        parts: list[Step | Output] = [*self.steps, *self.outputs]
        return env_values(text for part in parts for text in part.expressions)

    @property
    def watches(self) -> bool:
        return self.source.plugin.trigger == "stream" if self.watch is None else self.watch

    @property
    def target_names(self) -> list[str]:
        return list(dict.fromkeys(output.target for output in self.outputs))

    @property
    def lookup_names(self) -> list[str]:
        return list(dict.fromkeys(name for step in self.steps for name in step.lookups))

    @property
    def targets_read(self) -> list[str]:
        """As its source, or as lookups."""
        return list(filter(None, (self.source.upstream_target, *self.lookup_names)))

    @property
    def has_sensitive_fields(self) -> bool:
        return any(field.sensitive for field in self.source.fields.values())

    @property
    def has_whole_load_step(self) -> bool:
        return any(step.sees_whole_load for step in self.steps)

    @property
    def overwrites(self) -> bool:
        return any(output.overwrites for output in self.outputs)

    @property
    def takes_whole_deliveries(self) -> bool:
        return any(output.takes_whole_deliveries for output in self.outputs)

    @property
    def needs_all_its_input(self) -> bool:
        """Whether all that is pending may be one delivery, which it cannot load a part of."""
        if self.source.delivery_unit == "run":
            return self.takes_whole_deliveries
        return self.overwrites and (self.source.read == "full" or self.source.delivery is None)
