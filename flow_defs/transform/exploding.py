"""An output that explodes: a row for each item, and what tells whose rows they are and how new."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from flow_defs.problems import UsageError
from flow_defs.spec.targets import Target
from flow_defs.transform.columns import ITEM_FIELD, ITEM_INDEX_FIELD
from flow_defs.transform.expressions import Evaluator
from flow_defs.transform.steps import (
    with_undecided,
)


def explode(
    text: str, rows: pl.DataFrame, json_types: dict[str, str], evaluator: Evaluator
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A row for each item of the array, and the faults among `rows`."""
    value = evaluator.evaluate(text, rows, json_types, evaluator.parse(text, rows).only_field, as_list=True)
    if value.series.dtype != pl.List:
        raise UsageError("`explode` needs an array")
    json_types.pop(ITEM_FIELD, None)
    json_types |= {ITEM_FIELD: value.json_type.removesuffix("[]")} if value.json_type else {}
    length = pl.col(ITEM_FIELD).list.len()
    exploded = (
        rows.with_columns(value.series.alias(ITEM_FIELD))
        .filter(length > 0)
        .with_columns(pl.int_ranges(length, dtype=pl.Int64).alias(ITEM_INDEX_FIELD))
        .explode(ITEM_FIELD, ITEM_INDEX_FIELD)
    )
    return exploded, with_undecided(value, rows).faults


@dataclass(frozen=True)
class FilledTarget:
    target: Target
    # By column.
    expressions: Mapping[str, str]


def parent_columns(child: FilledTarget, parents: Sequence[FilledTarget]) -> list[str]:
    """Those that tell whose an exploded row is, where no `scope` says so. `child` has no expression of the item."""
    if set(child.target.key) <= child.expressions.keys():
        return []
    if in_key := [name for name in child.target.key if name in child.expressions]:
        return in_key
    keys = [parent.expressions[name] for parent in parents for name in parent.target.key]
    return [name for name, text in child.expressions.items() if text in keys]


def parent_age_values(child: FilledTarget, parents: Sequence[FilledTarget]) -> list[tuple[str, str]]:
    """Each expression and type: of the child's own `order_by`, or else that of the entity which the record goes to."""
    for filled in (child, *parents):
        if order_by := filled.target.order_by:
            ages = [(filled.expressions.get(name, ""), filled.target.columns[name]) for name in order_by]
            return ages if all(text for text, _ in ages) else []
    return []
