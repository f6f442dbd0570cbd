"""`sensitive` fields: what may be shown of a pipeline's records. Whatever is not known to be harmless is masked."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import duckdb

from flow_defs.formats.changes.wrappers import routes_in_events
from flow_defs.formats.columns import fold
from flow_defs.formats.objects.routes import Route, routes_of
from flow_defs.formats.stored import MESSAGE_KEY
from flow_defs.rejects.export import parse_record, serialize_record
from flow_defs.spec.envelope import ENVELOPE_FIELDS
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.pipeline import Output, Pipeline
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import ERRORS_COLUMN, METADATA_TYPES
from flow_defs.storage.sql import literal

MASK = "***"
_JOINS_BY_POSITION = re.compile(r"\bunion\b(?!(\s+all)?\s+by\s+name\b)", re.IGNORECASE)
_ANY_FIELD = re.compile(r"\bcolumns\s*\(", re.IGNORECASE)


class Masks:
    def __init__(self, pipeline: Pipeline | None, fields: Mapping[str, SchemaField] | None = None) -> None:
        """Without a pipeline, everything is masked. `fields` take the place of those that it declares."""
        fields = fields or (pipeline.source.fields if pipeline else {})
        self._routes = routes_of(fields)
        self._sensitive = {name for name, field in fields.items() if field.sensitive}
        self._sensitive |= set(_sharing_characters(fields, self._sensitive))
        # The names that hold no part of a sensitive value, at any step; and the others that are known.
        self._hidden = set(map(fold, {*self._sensitive, *self._holding(self._routes), ERRORS_COLUMN}))
        added = [*pipeline.source.path_fields, *(f"_{name}" for name in METADATA_TYPES)] if pipeline else []
        self._shown = set(map(fold, [*fields, *added])) - self._hidden
        if pipeline and pipeline.source.envelope:
            self._routes = routes_in_events(self._routes)
            self._shown |= set(ENVELOPE_FIELDS)
        if pipeline:
            self._follow_steps(pipeline)

    @classmethod
    def of(cls, project: Project, name: str) -> "Masks | None":
        """None if the pipeline has nothing to mask."""
        file = next((file for file in project.files if file.name == name), None)
        if file is None or file.pipeline is None:
            return cls(None)
        pipeline, upstream = file.pipeline, file.pipeline.source.upstream_target
        if upstream in project.settings.targets and not file.problems:
            inherited = masked_columns(project, upstream or "")
            fields = {
                name: field.model_copy(update={"sensitive": True}) if inherited & {name, *field.aliases} else field
                for name, field in pipeline.fields(project.settings.targets).items()
            }
            return cls(pipeline, fields) if inherited or pipeline.has_sensitive_fields else None
        return cls(pipeline) if pipeline.has_sensitive_fields or upstream else None

    def _holding(self, route: Route, is_inside: bool = False) -> Iterable[str]:
        """The fields that take a sensitive value, a part of one, or a whole that has one in it."""
        is_inside = is_inside or not self._sensitive.isdisjoint(route.fields)
        if is_inside or not self._sensitive.isdisjoint(route.below()):
            yield from route.fields
        for child in route.children.values():
            yield from self._holding(child, is_inside)

    def _follow_steps(self, pipeline: Pipeline) -> None:
        is_traceable = True
        for step in pipeline.steps:
            for name, expression in (step.map or step.on_error or {}).items():
                if self._mentions_hidden(expression) or not is_traceable:
                    self._hidden.add(fold(name))
                else:
                    self._shown.add(fold(name))
            if step.sql:
                self._hidden |= set(map(fold, _names_given_in(step.sql)))
                if _JOINS_BY_POSITION.search(step.sql):
                    self._hidden |= self._shown
            # What such a step adds is not known, and neither is what a later expression makes of it.
            is_traceable = is_traceable and not (step.sql or step.python)
        self._shown -= self._hidden

    def _mentions_hidden(self, expression: str, more: Iterable[str] = ()) -> bool:
        text = fold(expression).replace('""', '"')
        names = (rf"(?<!\w){re.escape(name)}(?!\w)" for name in (*self._hidden, *map(fold, more)))
        return bool(_ANY_FIELD.search(text) or re.search("|".join(names), text))

    def shows(self, field: str) -> bool:
        return fold(field) in self._shown

    def shows_column(self, output: Output, column: str, fields: Iterable[str]) -> bool:
        """`fields` are those of the records that reach the output."""
        hidden = [name for name in fields if not self.shows(name)]
        if output.explode and self._mentions_hidden(output.explode, hidden):
            hidden.append("item")
        expression = (output.map or {}).get(column)
        return self.shows(column) if expression is None else not self._mentions_hidden(expression, hidden)

    def error(self, error: Mapping[str, Any]) -> dict[str, Any]:
        """Only a message's first line is sure to hold no value."""
        masked = {**error, "message": error["message"].partition("\n")[0]}
        try:
            record = parse_record(error["record"] or "null")
        except (ValueError, RecursionError):
            record = MASK
        if error.get("resume") and isinstance(record, dict):
            shown: Any = {name: value if self.shows(name) else _masked(value) for name, value in record.items()}
        else:
            shown = self._as_read(record, self._routes) if isinstance(record, dict) else _masked(record)
        return masked | {"record": serialize_record(shown) if error["record"] else error["record"]}

    def _as_read(self, value: Any, route: Route | None) -> Any:
        """A column that no field takes may be a sensitive one under another name."""
        if route is None or not self._sensitive.isdisjoint(route.fields):
            return _masked(value)
        if route.fields and self._sensitive.isdisjoint(route.below()):
            return value
        if isinstance(value, dict):
            return {key: self._as_read(item, route.child(key.removesuffix(MESSAGE_KEY))) for key, item in value.items()}
        if isinstance(value, list):
            return [self._as_read(item, route.child(str(index))) for index, item in enumerate(value)]
        return _masked(value)


def masked_columns(project: Project, target: str) -> set[str]:
    """Those into which a pipeline may put a sensitive value."""
    columns = project.settings.targets[target].columns
    entity, masked = project.settings.targets[target].of or target, set()
    for pipeline in project.pipelines_writing(target):
        if masks := Masks.of(project, pipeline.name):
            made = [name for step in pipeline.steps for name in step.map or ()]
            fields = [*pipeline.source.fields, *made]
            is_traceable = not any(step.sql or step.python for step in pipeline.steps)
            for output in (output for output in pipeline.outputs if output.target == entity):
                filled = project.settings.targets[entity].columns if output.map is None else output.map
                masked |= {
                    name
                    for name in filled
                    if not masks.shows_column(output, name, fields) or (output.map and not is_traceable)
                }
    return masked & columns.keys()


def _names_given_in(query: str) -> list[str]:
    """Whatever follows AS, and the aliases that do without it."""
    names = [quoted or bare for quoted, bare in re.findall(r'\bAS\s+(?:"([^"]+)"|(\w+))', query, re.IGNORECASE)]

    def collect(node: dict[str, Any]) -> None:
        names.extend([node.get("alias", ""), *node.get("column_name_alias", ()), *node.get("aliases", ())])

    with duckdb.connect() as connection:
        ((tree,),) = connection.execute(f"SELECT json_serialize_sql({literal(query)})").fetchall()
    json.loads(tree, object_hook=collect)
    return list(filter(None, names))


def _masked(value: Any) -> str | None:
    return None if value is None else MASK


def _sharing_characters(fields: Mapping[str, SchemaField], sensitive: set[str]) -> Iterable[str]:
    """In a fixed-width file, one field may lie within another."""
    spans = {name: field.at for name, field in fields.items() if field.at}
    secret = [spans[name] for name in sensitive if name in spans]
    return [
        name for name, (first, last) in spans.items() if any(first <= end and start <= last for start, end in secret)
    ]


def shown_errors(errors: Iterable[Mapping[str, Any]], masks: Masks | None) -> Iterable[dict[str, Any]]:
    """From rows with `resume`, which is not for users."""
    for error in errors:
        shown = masks.error(error) if masks else dict(error)
        del shown["resume"]
        yield shown
