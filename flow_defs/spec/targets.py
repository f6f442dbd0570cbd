"""The tables that pipelines write."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from flow_defs.problems import suggest
from flow_defs.spec.column_types import ColumnType
from flow_defs.spec.model import FieldName, Model, repeated
from flow_defs.spec.runtime import ERRORS_COLUMN, METADATA_TYPES, OneOrMany

SOURCE_FILE = "_source_file"
ADDED_COLUMNS = {f"_{name}": kind for name, kind in METADATA_TYPES.items()} | {ERRORS_COLUMN: "json"}


VALID_FROM, VALID_TO = "valid_from", "valid_to"


def deletes_rows_of_others(target: str) -> str:
    return f"would also delete the rows that others put in '{target}'. If nobody does, give it `sole_writer: true`"


class Target(Model):
    """A table."""

    kind: Literal["dataset", "entity", "relation", "history"] = Field(
        description="A dataset has no key; an entity has one row for each key; a relation links entities; "
        "a history has each version of an entity's rows."
    )
    columns: dict[FieldName, ColumnType] = Field({}, description="Each column's type. A history has its entity's.")
    key: Annotated[tuple[str, ...], OneOrMany] = Field((), description="The columns that identify a row.")
    order_by: Annotated[tuple[str, ...], OneOrMany] = Field(
        (), description="A record with lesser values in these columns never replaces a stored one."
    )
    references: dict[str, str] = Field({}, description="For each foreign-key column, the entity that it points to.")
    of: str | None = Field(None, description="For a history, its entity or relation.")
    track: Annotated[tuple[str, ...], OneOrMany] = Field(
        (), description="For a history, the columns whose change starts a version. All, if unset."
    )
    system: str | None = Field(None, description="A postgres system, for a PostgreSQL table in place of Delta.")
    managed: bool = Field(True, description="False for a PostgreSQL table that someone else makes and alters.")
    table: str | None = Field(None, min_length=1, description="With `managed: false`, its name if not the target's.")
    sole_writer: bool = Field(
        False, description="With `managed: false`, true if nobody else adds rows, so that a load may replace them all."
    )
    description: str | None = Field(None, description="Shown on the target's asset.")

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.kind == "history":
            mistakes = list(self._history_mistakes())
        else:
            mistakes = [*self._kind_mistakes(), *self._column_mistakes()]
        for setting in ("table", "sole_writer"):
            if getattr(self, setting) and self.managed:
                mistakes.append(f"`{setting}` is for a target with `managed: false`")
        if mistakes:
            raise ValueError("\n".join(mistakes))
        return self

    @property
    def is_shared(self) -> bool:
        """Whether its table may have rows that no load brought."""
        return not (self.managed or self.sole_writer)

    def as_history_of(self, entity: "Target") -> Self:
        columns = entity.columns | {VALID_FROM: "timestamp", VALID_TO: "timestamp"}
        values = (name for name in entity.columns if name not in (*entity.key, *ADDED_COLUMNS))
        derived = {"columns": columns, "key": (*entity.key, VALID_FROM), "track": self.track or tuple(values)}
        return self.model_copy(update=derived)

    def _history_mistakes(self) -> Iterator[str]:
        if self.of is None:
            yield "a history needs `of`: the entity whose versions it keeps"
        if not self.managed:
            yield "a history is always managed"
        for setting in ("columns", "key", "order_by", "references"):
            if getattr(self, setting):
                yield f"a history takes no `{setting}`; it has its entity's"

    def _kind_mistakes(self) -> Iterator[str]:
        if not self.columns:
            yield "`columns` is missing"
        if self.of or self.track:
            yield "`of` and `track` are for `kind: history`"
        if self.kind == "dataset" and (self.key or self.order_by):
            yield "a dataset has no `key` or `order_by`; make it an entity"
        if self.kind != "dataset" and not self.key:
            yield f"this {self.kind} needs a `key`"
        if self.kind == "relation" and not self.references:
            yield "a relation needs `references`"

    def _column_mistakes(self) -> Iterator[str]:
        for name in repeated(list(self.columns)) + repeated(self.key):
            yield f"column '{name}' appears twice"
        for setting, names in (("key", self.key), ("order_by", self.order_by), ("references", self.references)):
            for name in names:
                if name not in self.columns:
                    yield f"`{setting}` names the unknown column '{name}'. {suggest(name, self.columns)}"
                elif self.columns[name] == "json":
                    yield f"`{setting}` cannot use the json column '{name}'"
        for name, column_type in self.columns.items():
            if ADDED_COLUMNS.get(name, column_type) != column_type:
                yield f"the column '{name}' is filled by Flow Defs, and its type is {ADDED_COLUMNS[name]}"
