"""The tables that pipelines write."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from flow_defs.problems import suggest
from flow_defs.spec.column_types import ColumnType
from flow_defs.spec.model import FieldName, Model, repeated
from flow_defs.spec.runtime import ERRORS_COLUMN, METADATA_TYPES, OneOrMany

ADDED_COLUMNS = {f"_{name}": kind for name, kind in METADATA_TYPES.items()} | {ERRORS_COLUMN: "json"}


class Target(Model):
    """A table."""

    kind: Literal["dataset", "entity", "relation"] = Field(
        description="A dataset has no key; an entity has one row for each key; a relation links entities."
    )
    columns: dict[FieldName, ColumnType] = Field(min_length=1, description="Each column's type.")
    key: Annotated[tuple[str, ...], OneOrMany] = Field((), description="The columns that identify a row.")
    order_by: str | None = Field(None, description="A record with a lesser value here never replaces a stored one.")
    references: dict[str, str] = Field({}, description="For each foreign-key column, the entity that it points to.")
    system: str | None = Field(None, description="A postgres system, for a PostgreSQL table in place of Delta.")
    description: str | None = Field(None, description="Shown on the target's asset.")

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if mistakes := [*self._kind_mistakes(), *self._column_mistakes()]:
            raise ValueError("\n".join(mistakes))
        return self

    def _kind_mistakes(self) -> Iterator[str]:
        if self.kind == "dataset" and (self.key or self.order_by):
            yield "a dataset has no `key` or `order_by`; make it an entity"
        if self.kind != "dataset" and not self.key:
            yield f"this {self.kind} needs a `key`"
        if self.kind == "relation" and not self.references:
            yield "a relation needs `references`"

    def _column_mistakes(self) -> Iterator[str]:
        for name in repeated(list(self.columns)) + repeated(self.key):
            yield f"column '{name}' appears twice"
        ordering = (self.order_by,) if self.order_by else ()
        for setting, names in (("key", self.key), ("order_by", ordering), ("references", self.references)):
            for name in names:
                if name not in self.columns:
                    yield f"`{setting}` names the unknown column '{name}'. {suggest(name, self.columns)}"
                elif self.columns[name] == "json":
                    yield f"`{setting}` cannot use the json column '{name}'"
        for name, column_type in self.columns.items():
            if ADDED_COLUMNS.get(name, column_type) != column_type:
                yield f"the column '{name}' is filled by Flow Defs, and its type is {ADDED_COLUMNS[name]}"
