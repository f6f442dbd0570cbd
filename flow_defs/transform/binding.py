"""Binds a pipeline's expressions against its schema and targets, before any record is read."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from flow_defs.problems import UsageError, suggest
from flow_defs.records.dtypes import duckdb_type
from flow_defs.spec.model import Key
from flow_defs.spec.pipeline import Output, Pipeline, Step
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import ERRORS_COLUMN, Runtime
from flow_defs.spec.settings import Settings
from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.storage.sql import Sql, quote
from flow_defs.transform.casting import can_hold
from flow_defs.transform.columns import ITEM_FIELD, ITEM_INDEX_FIELD, column_expressions, require_of_the_record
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
    # It is its one source field, as that was read.
    is_copy: bool = False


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
    return all(name in settings.targets for name in pipeline.targets_read)


def bind(sql: Sql, pipeline: Pipeline, settings: Settings, runtime: Runtime) -> Shape:
    schema = pipeline.fields(settings.targets)
    types = {name: item.type for name, item in schema.items()} | pipeline.source.path_fields
    binder = _Binder(sql, pipeline, settings, Shape(types))
    for name, item in schema.items():
        binder.shape.problems += [(("source", "schema", name, key), text) for key, text in check_field(name, item)]
    fields: dict[str, Bound] | None = {
        **{name: Bound(duckdb_type(kind), frozenset([name]), is_copy=True) for name, kind in types.items()},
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
        """The fields after it."""
        if step.python:
            return None
        if step.sql:
            return self._query(step.sql, step.lookups, fields, (*key, "sql"))
        if step.map:
            return self._map(step.map, fields, (*key, "map"))
        if step.filter:
            self._filter(step.filter, fields, (*key, "filter"))
        for name, text in (step.on_error or {}).items():
            self._fallback(name, text, fields, (*key, "on_error", name))
        return fields and dict(fields)

    def _fallback(self, name: str, text: str, fields: dict[str, Bound] | None, key: Key) -> None:
        fallback = self._expression(text, fields, key)
        if fields is None:
            return
        with self._at(*key):
            if find_field(name, fields) is None:
                raise UsageError(f"unknown field '{name}'. {suggest(name, fields)}")
            declared = self.shape.schema.get(name)
            if declared and name in fields and fields[name].type == duckdb_type(declared):
                self._require_fit(text, fallback, declared, f"the field {name}")

    def _map(
        self, assignments: Mapping[str, str], fields: dict[str, Bound] | None, key: Key
    ) -> dict[str, Bound] | None:
        """An expression sees the fields that earlier ones added, but the others as they were before the step."""
        if fields is None:
            for name, text in assignments.items():
                self._expression(text, None, (*key, name))
            return None
        visible, result = dict(fields), dict(fields)
        for name, text in assignments.items():
            value = self._expression(text, visible, (*key, name))
            field = find_field(name, fields) or name
            result[field] = value
            visible.setdefault(field, value)
        return result

    def _query(
        self, query: str, lookups: Sequence[str], fields: dict[str, Bound] | None, key: Key
    ) -> dict[str, Bound] | None:
        with self._at(*key):
            parse_query(self._sql, query)
            if fields is None or any(bound.type is None for bound in fields.values()):
                return None
            tables = {"input": {name: str(bound.type) for name, bound in fields.items()}}
            # Which metadata columns a lookup has depends on the runs that wrote it.
            mentioned = {column: kind for column, kind in ADDED_COLUMNS.items() if column in query}
            for name in lookups:
                tables[name] = {c: duckdb_type(kind) for c, kind in (self._targets[name].columns | mentioned).items()}
            types = self._result_types(query, tables)
            return {name: Bound(kind, fields.get(name, Bound(None)).sources) for name, kind in types.items()}
        return None

    def _result_types(self, query: str, tables: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
        try:
            for name, columns in tables.items():
                self._sql.run(f"CREATE TEMP VIEW {quote(name)} AS FROM {_no_rows(columns)}")
            return bind_query(self._sql, query, [name for columns in tables.values() for name in columns])
        except UsageError as error:
            hint = " A query reads `input` and the targets in `lookups`." if "Table with name" in str(error) else ""
            raise UsageError(f"{error}{hint}") from None
        finally:
            for name in tables:
                self._sql.run(f"DROP VIEW IF EXISTS {quote(name)}")

    def output(self, output: Output, fields: dict[str, Bound] | None, key: Key) -> dict[str, Bound] | None:
        """Its columns."""
        if output.explode:
            fields = self._exploded(output.explode, fields, (*key, "explode"))
        if output.filter:
            self._filter(output.filter, fields, (*key, "filter"))
        if output.delete_when:
            self._filter(output.delete_when, fields, (*key, "delete_when"))
        if output.effective:
            effective = self._expression(output.effective, fields, (*key, "effective"))
            with self._at(*key, "effective"):
                self._require_fit(output.effective, effective, "timestamp", "`effective`")
        expressions = dict(output.map or {})
        if fields is not None or output.map:
            with self._at(*key):
                expressions = column_expressions(self._pipeline, output, self._targets, fields or (), self.shape.schema)
        columns = {}
        for name, text in expressions.items():
            at = (*key, "map", name) if output.map else key
            columns[name] = self._expression(text, fields, at)
            with self._at(*at):
                self._check_column(output.target, name, text, columns[name])
        if output.explode and output.has_scope and fields and expressions:
            with self._at(*key, "scope"):
                require_of_the_record(
                    output, expressions, lambda text: parse_expression(self._sql, text, fields).fields
                )
        return columns or None

    def _exploded(self, text: str, fields: dict[str, Bound] | None, key: Key) -> dict[str, Bound] | None:
        array = self._expression(text, fields, key)
        item = "JSON" if array.type in ("JSON", "VARCHAR") else array.type and array.type.rpartition("[")[0]
        if array.type and not item:
            self.shape.problems.append((key, f"this is {array.type}, not an array or json"))
        added = {ITEM_FIELD: Bound(item or None, array.sources), ITEM_INDEX_FIELD: Bound("BIGINT", array.sources)}
        return fields and fields | added

    def _check_column(self, target_name: str, name: str, text: str, value: Bound) -> None:
        target, tombstone_key = self._targets[target_name], self._pipeline.source.tombstone_key
        if name in target.columns:
            self._require_fit(text, value, target.columns[name], f"{target_name}.{name}")
        if tombstone_key and name in target.key and value.sources - {tombstone_key}:
            raise UsageError(f"a tombstone has only {tombstone_key}, so the key must come from that alone")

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
