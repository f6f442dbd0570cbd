"""Binds a pipeline's expressions against its schema and targets, before any record is read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from flow_defs.problems import UsageError, suggest
from flow_defs.records.dtypes import duckdb_type
from flow_defs.spec.document import Key
from flow_defs.spec.pipeline import Output, Pipeline, Step
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import ERRORS_COLUMN, Runtime
from flow_defs.spec.settings import Settings
from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.storage.sql import Sql, quote
from flow_defs.transform.casting import can_hold
from flow_defs.transform.columns import ITEM_FIELD, ITEM_INDEX_FIELD, column_expressions
from flow_defs.transform.conversion.rules import check_field
from flow_defs.transform.expressions import BIND_ERRORS, RECORD_ERRORS
from flow_defs.transform.sql_step import bind_query
from flow_defs.transform.syntax import carried, explain, find_field, parse_expression, parse_query


@dataclass(frozen=True)
class Bound:
    """A field or column: its DuckDB type (None if a mistake hides it), and the source fields that it comes from."""

    type: str | None
    sources: frozenset[str] = frozenset()
    is_constant: bool = False


@dataclass
class Shape:
    """What is known of a pipeline's records. None stands for fields that only its Python code knows."""

    schema: dict[str, str]
    after_steps: list[dict[str, Bound] | None] = field(default_factory=list)
    transformed: dict[str, Bound] | None = None
    outputs: list[dict[str, Bound] | None] = field(default_factory=list)
    problems: list[tuple[Key, str]] = field(default_factory=list)


def bind_project(
    project: Project, only: str | None = None, runtime: Runtime | None = None
) -> tuple[Project, dict[str, Shape]]:
    """The project with the problems that binding finds, and the shape of each pipeline."""
    files, shapes = [], {}
    with Sql(threads=1) as sql:
        for file in project.files:
            if file.pipeline and only in (None, file.name) and _names_resolve(file.pipeline, project.settings):
                shape = shapes[file.name] = bind(sql, file.pipeline, project.settings, runtime or file.pipeline.runtime)
                # DuckDB works out constants while it binds, so its message may quote a value of env().
                problems = [file.document.problem(key, project.secrets.redact(text)) for key, text in shape.problems]
                file = file.with_problems(problems)
            files.append(file)
    return replace(project, files=tuple(files)), shapes


def _names_resolve(pipeline: Pipeline, settings: Settings) -> bool:
    return all(name in settings.targets for name in filter(None, (pipeline.source.table, *pipeline.lookup_names)))


def bind(sql: Sql, pipeline: Pipeline, settings: Settings, runtime: Runtime) -> Shape:
    schema = pipeline.fields(settings.targets)
    binder = _Binder(sql, pipeline, settings, Shape({name: item.type for name, item in schema.items()}))
    for name, item in schema.items():
        binder.shape.problems += [(("source", "schema", name, key), text) for key, text in check_field(name, item)]
    fields: dict[str, Bound] | None = {
        **{name: Bound(duckdb_type(item.type), frozenset([name])) for name, item in schema.items()},
        **{name: Bound(duckdb_type(kind)) for name, kind in runtime.added_columns.items()},
    }
    for index, step in enumerate(pipeline.steps):
        fields = binder.step(step, fields, ("steps", index))
        if fields is not None and ERRORS_COLUMN in runtime.added_columns:
            fields.setdefault(ERRORS_COLUMN, Bound("JSON"))
        binder.shape.after_steps.append(fields)
    binder.shape.transformed = fields
    if fields is not None:
        fields = {name: Bound(duckdb_type(kind)) for name, kind in runtime.added_columns.items()} | fields
    for index, output in enumerate(pipeline.outputs):
        known = output.target in settings.targets
        binder.shape.outputs.append(binder.output(output, fields, ("outputs", index)) if known else None)
    return binder.shape


class _Binder:
    def __init__(self, sql: Sql, pipeline: Pipeline, settings: Settings, shape: Shape) -> None:
        self._sql = sql
        self._pipeline = pipeline
        self._targets = settings.targets
        self.shape = shape

    @contextmanager
    def _at(self, *key: str | int) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            self.shape.problems.append((key, str(error)))

    def _expression(self, text: str, fields: Mapping[str, Bound] | None, key: Key) -> Bound:
        with self._at(*key):
            parsed = parse_expression(self._sql, text, fields or ())
            if fields is None or any(fields[name].type is None for name in parsed.fields):
                return Bound(None)
            if parsed.only_field:
                return fields[parsed.only_field]
            source = _no_rows({name: str(fields[name].type) for name in parsed.fields})
            try:
                kind = self._sql.types(f"SELECT {parsed.sql} AS v FROM {source} WHERE {parsed.sql} IS NULL")["v"]
            except (*BIND_ERRORS, *RECORD_ERRORS) as error:
                raise explain(error, fields) from None
            sources = frozenset(name for used in parsed.fields for name in fields[used].sources)
            return Bound(carried(kind), sources, parsed.is_constant)
        return Bound(None)

    def _filter(self, text: str, fields: Mapping[str, Bound] | None, key: Key) -> None:
        if self._expression(text, fields, key).type not in (None, "BOOLEAN"):
            self.shape.problems.append((key, "a filter must be true or false, as in `amount > 0`"))

    def step(self, step: Step, fields: dict[str, Bound] | None, key: Key) -> dict[str, Bound] | None:
        if step.python:
            return None
        if step.sql:
            return self._query(step, fields, (*key, "sql"))
        if step.filter:
            self._filter(step.filter, fields, (*key, "filter"))
        for name, text in (step.on_error or {}).items():
            fallback = self._expression(text, fields, (*key, "on_error", name))
            with self._at(*key, "on_error", name):
                if fields is not None and find_field(name, fields) is None:
                    raise UsageError(f"unknown field '{name}'. {suggest(name, fields)}")
                if (declared := self.shape.schema.get(name)) and fields and fields[name].type == duckdb_type(declared):
                    self._require_fit(text, fallback, declared, f"the field {name}")
        visible, result = fields and dict(fields), fields and dict(fields)
        for name, text in (step.map or {}).items():
            value = self._expression(text, visible, (*key, "map", name))
            if fields is not None and visible is not None and result is not None:
                result[find_field(name, fields) or name] = value
                visible.setdefault(find_field(name, fields) or name, value)
        return result

    def _query(self, step: Step, fields: dict[str, Bound] | None, key: Key) -> dict[str, Bound] | None:
        with self._at(*key):
            parse_query(self._sql, step.sql or "")
            if fields is None or any(bound.type is None for bound in fields.values()):
                return None
            tables = {"input": {name: str(bound.type) for name, bound in fields.items()}}
            for name in step.lookups:
                # Which metadata columns a lookup has depends on the runs that wrote it.
                mentioned = {column: kind for column, kind in ADDED_COLUMNS.items() if column in (step.sql or "")}
                tables[name] = {c: duckdb_type(kind) for c, kind in (self._targets[name].columns | mentioned).items()}
            try:
                for name, columns in tables.items():
                    self._sql.run(f"CREATE TEMP VIEW {quote(name)} AS FROM {_no_rows(columns)}")
                types = bind_query(self._sql, step.sql or "", [name for columns in tables.values() for name in columns])
            except UsageError as error:
                hint = " A query reads `input` and the targets in `lookups`." if "Table with name" in str(error) else ""
                raise UsageError(f"{error}{hint}") from None
            finally:
                for name in tables:
                    self._sql.run(f"DROP VIEW IF EXISTS {quote(name)}")
            return {name: Bound(kind, fields.get(name, Bound(None)).sources) for name, kind in types.items()}
        return None

    def output(self, output: Output, fields: dict[str, Bound] | None, key: Key) -> dict[str, Bound] | None:
        target = self._targets[output.target]
        if output.explode:
            array = self._expression(output.explode, fields, (*key, "explode"))
            item = "JSON" if array.type in ("JSON", "VARCHAR") else array.type and array.type.rpartition("[")[0]
            if array.type and not item:
                self.shape.problems.append(((*key, "explode"), f"this is {array.type}, not an array or json"))
            added = {ITEM_FIELD: Bound(item or None, array.sources), ITEM_INDEX_FIELD: Bound("BIGINT", array.sources)}
            fields = fields and fields | added
        if output.filter:
            self._filter(output.filter, fields, (*key, "filter"))
        expressions = dict(output.map or {})
        if fields is not None or output.map:
            with self._at(*key):
                expressions = column_expressions(self._pipeline, output, self._targets, fields or (), self.shape.schema)
        columns = {}
        for name, text in expressions.items():
            at = (*key, "map", name) if output.map else key
            columns[name] = self._expression(text, fields, at)
            with self._at(*at):
                if name in target.columns:
                    self._require_fit(text, columns[name], target.columns[name], f"{output.target}.{name}")
                source = self._pipeline.source
                if source.tombstones == "delete" and name in target.key and columns[name].sources - {source.key_field}:
                    raise UsageError(f"a tombstone has only {source.key_field}, so the key must come from that alone")
        return columns or None

    def _require_fit(self, text: str, value: Bound, column_type: str, what: str) -> None:
        is_literal = (value.is_constant and value.type == "VARCHAR") or text.strip().upper() == "NULL"
        if value.type is not None and not is_literal and not can_hold(column_type, value.type):
            found = "text" if value.type == "VARCHAR" else value.type
            raise UsageError(
                f"{text} is {found}, but {what} is {column_type}. Change its type in the schema, or CAST it."
            )


def _no_rows(columns: Mapping[str, str]) -> str:
    values = ", ".join(f"NULL::{kind} AS {quote(name)}" for name, kind in columns.items())
    return f"(SELECT {values or 1} WHERE false)"
