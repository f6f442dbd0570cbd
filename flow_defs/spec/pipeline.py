"""A pipeline file."""

import keyword
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from flow_defs.problems import suggest
from flow_defs.spec.complete import Complete
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.model import Expression, FieldName, FunctionReference, Identifier, Model, repeated
from flow_defs.spec.options import Access, Options, Retry
from flow_defs.spec.runtime import Content, OneOrMany, Runtime
from flow_defs.spec.schedule import Schedule
from flow_defs.spec.targets import Target
from flow_defs.spec.variables import env_values

SourceKind = Literal["files", "table", "topics", "http"]
WriteMode = Literal["append", "overwrite", "overwrite_partitions", "upsert", "insert"]

# Dagster refuses these as job names; the last two are the project's own job and sensor.
_TAKEN_NAMES = {"context", "conf", "config", "meta", "arg_dict", "dict", "input_arg_dict", "output_arg_dict", "int"}
_TAKEN_NAMES |= {"str", "float", "bool", "input", "output", "type", "flow_maintain", "flow_upkeep"}


def _job_name(name: str) -> str:
    if keyword.iskeyword(name) or name in _TAKEN_NAMES:
        raise ValueError(f"'{name}' cannot name a Dagster job; choose another, such as load_{name}")
    return name


def _topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name) or name in (".", ".."):
        raise ValueError("a topic's name has 1 to 249 characters of A-Z a-z 0-9 . _ -")
    return name


def _collection(path: str) -> str:
    segments = [segment for segment in path.split("/") if segment != "."]
    if not segments or ".." in segments or "" in segments:
        raise ValueError("give a file or a glob inside the system, such as patients/*.csv")
    return "/".join(segments)


class Source(Model):
    """Where records come from: files, a target, topics or requests."""

    system: str | None = Field(None, description="The system of the files or topics.")
    path: Annotated[str, AfterValidator(_collection)] | None = Field(
        None, description="A glob in the system, such as patients/*.csv. ** crosses folders."
    )
    table: str | None = Field(None, description="A target to read.")
    topics: Annotated[tuple[Annotated[str, AfterValidator(_topic)], ...], OneOrMany] = Field(
        (), description="Kafka topics to read."
    )
    http: bool = Field(False, description="Take records from requests to flow api.")
    read: Literal["incremental", "full"] = Field("incremental", description="full takes everything on every run.")
    fields: dict[FieldName, SchemaField] = Field(
        {}, alias="schema", description="The fields and their types. A table source has its columns if unset."
    )
    complete: Complete = Field(default_factory=Complete, description="How a file shows that it is whole.")
    start: Literal["earliest", "latest"] = Field("earliest", description="Where a topic is first read from.")
    key_field: str | None = Field(None, description="The field that takes a message's key.")
    tombstones: Literal["skip", "delete"] = Field("skip", description="For a message with a key and no value.")

    @property
    def kind(self) -> SourceKind:
        return "files" if self.path else "table" if self.table else "topics" if self.topics else "http"

    @property
    def label(self) -> str:
        if self.topics:
            return self.topics[0] + (f" +{len(self.topics) - 1}" if len(self.topics) > 1 else "")
        return self.path or self.table or "requests"

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if sum(map(bool, (self.path, self.table, self.topics, self.http))) != 1:
            raise ValueError("give exactly one of `path`, `table`, `topics` and `http: true`")
        mistakes = [f"field '{name}' appears twice" for name in repeated(list(self.fields))]
        mistakes += [f"topic '{name}' appears twice" for name in set(self.topics) if self.topics.count(name) > 1]
        if (self.system is None) == (self.kind in ("files", "topics")):
            mistakes.append("`system` goes with `path` or `topics`, and both need it")
        if not self.fields and self.kind != "table":
            mistakes.append("`schema` is missing")
        if self.kind != "topics":
            for setting in sorted(self.model_fields_set & {"start", "key_field", "tombstones"}):
                mistakes.append(f"`{setting}` is for topics")
        elif self.tombstones == "delete" and self.key_field is None:
            mistakes.append("`tombstones: delete` needs `key_field`")
        elif self.key_field is not None and self.key_field not in self.fields:
            mistakes.append(f"`key_field` is not in the schema. {suggest(self.key_field, self.fields)}")
        if self.read == "full" and self.kind in ("topics", "http"):
            mistakes.append("`read: full` is for files and tables")
        if self.complete.patterns and self.kind in ("topics", "table"):
            mistakes.append("`complete` is for files and requests")
        else:
            mistakes += self.complete.mistakes(self.fields)
        if mistakes:
            raise ValueError("\n".join(mistakes))
        return self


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
    mode: Literal["append", "overwrite", "overwrite_partitions", "upsert", "insert", "append-strict"] | None = Field(
        None, description="append for a dataset and upsert for the others, if unset."
    )
    filter: Expression | None = Field(None, description="Only records for which this is true.")
    explode: Expression | None = Field(None, description="An array: one row for each `item`, with `item_index`.")
    map: dict[str, Expression] | None = Field(
        None, min_length=1, description="An expression for each column. If unset, fields go to columns of their name."
    )
    partition_columns: Annotated[tuple[str, ...], OneOrMany] = Field(
        (), description="What makes a dataset's partition."
    )
    dependents: Literal["fail", "clear"] = Field(
        "fail", description="When entities go: clear deletes their link rows and nulls foreign keys to them."
    )

    def write_mode(self, target: Target) -> WriteMode:
        if self.mode is None or self.mode == "append":
            return "append" if target.kind == "dataset" else "upsert"
        return "insert" if self.mode == "append-strict" else self.mode

    @property
    def expressions(self) -> list[str]:
        return list(filter(None, (self.filter, self.explode, *(self.map or {}).values())))

    @property
    def overwrites(self) -> bool:
        return self.mode in ("overwrite", "overwrite_partitions")


class Pipeline(Model):
    """One source, through steps, into targets. `${VAR}` works in every value but SQL, which has `env('VAR')`."""

    name: Annotated[Identifier, AfterValidator(_job_name)] = Field(
        description="The job's name. History is kept under it, so move the file freely but keep the name."
    )
    alias: str | None = Field(None, description="A name for people.")
    description: str | None = Field(None, description="Shown on the job and its asset.")
    tags: Annotated[tuple[str, ...], OneOrMany] = Field((), description="For searching.")
    source: Source = Field(description="Where records come from.")
    steps: tuple[Step, ...] = Field((), description="Applied in order.")
    outputs: tuple[Output, ...] = Field(min_length=1, description="A record that is bad for one reaches none.")
    watch: bool | None = Field(None, description="Run when the source has something new. On by default for topics.")
    schedule: Schedule | None = Field(None, description="Run at set times.")
    retry: Retry = Field(default_factory=Retry, description="Run a failed run again.")
    options: Options = Field(default_factory=Options, description="Timeout, packages and image.")
    access: Access = Field(default_factory=Access, description="Roles under flow serve.")
    runtime: Runtime = Field(
        default_factory=Runtime, validate_default=True, description="This pipeline's default parameters."
    )

    @field_validator("runtime")
    @classmethod
    def _leave_a_tables_values_alone(cls, runtime: Runtime, known: ValidationInfo) -> Runtime:
        """Its spaces and empty strings are data, unless the pipeline says not."""
        if "source" not in known.data or known.data["source"].kind != "table":
            return runtime
        stated = runtime.content.model_dump(exclude_unset=True)
        return runtime.model_copy(update={"content": Content(**{"trim": False, "null_values": (), **stated})})

    def fields(self, targets: Mapping[str, Target]) -> dict[str, SchemaField]:
        if self.source.fields or self.source.table is None:
            return self.source.fields
        return {name: SchemaField(type=kind) for name, kind in targets[self.source.table].columns.items()}

    def appends(self, targets: Mapping[str, Target]) -> bool:
        """Whether loading a record again would double it."""
        return any(output.write_mode(targets[output.target]) == "append" for output in self.outputs)

    def reaches(self, pipelines: Collection["Pipeline"], *, through_lookups: bool) -> set[str]:
        """The targets that it writes, and those that get their rows from them."""
        reached, waiting = set(), self.target_names
        while waiting:
            if (name := waiting.pop()) not in reached:
                reached.add(name)
                for reader in pipelines:
                    if name == reader.source.table or (through_lookups and name in reader.lookup_names):
                        waiting += reader.target_names
        return reached

    @property
    def env_values(self) -> dict[str, str]:
        parts: list[Step | Output] = [*self.steps, *self.outputs]
        return env_values(text for part in parts for text in part.expressions)

    @property
    def watches(self) -> bool:
        return self.source.kind == "topics" if self.watch is None else self.watch

    @property
    def target_names(self) -> list[str]:
        return list(dict.fromkeys(output.target for output in self.outputs))

    @property
    def lookup_names(self) -> list[str]:
        return list(dict.fromkeys(name for step in self.steps for name in step.lookups))

    @property
    def overwrites(self) -> bool:
        return any(output.overwrites for output in self.outputs)
