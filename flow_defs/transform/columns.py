"""Which expression fills each column of an output."""

import difflib
from collections.abc import Collection, Mapping

from flow_defs.problems import UsageError, some
from flow_defs.spec.pipeline import Output, Pipeline
from flow_defs.spec.targets import ADDED_COLUMNS, Target
from flow_defs.transform.syntax import find_field

ITEM_FIELD = "item"
ITEM_INDEX_FIELD = "item_index"
_LOOKS_LIKE_A_TYPO = 0.85


def column_expressions(
    pipeline: Pipeline, output: Output, targets: Mapping[str, Target], fields: Collection[str], read: Collection[str]
) -> dict[str, str]:
    """`fields` are those that reach the output; `read` are those that the source has."""
    target = targets[output.target]
    if output.map is not None:
        expressions = dict(output.map)
    else:
        expressions = {column: field for column in target.columns if (field := find_field(column, fields))}
    unfilled = [column for column in target.columns if column not in expressions and column not in ADDED_COLUMNS]
    result = f"The result has {some([field for field in fields if field not in ADDED_COLUMNS], 20)}."
    hint = "Add it to `map`." if output.map else f"{result} Rename a field, or give `map`."
    for role, names in (("key", target.key), ("partition", output.partition_columns)):
        if missing := [name for name in names if name not in expressions]:
            raise UsageError(f"nothing fills the {role} column {', '.join(missing)} of {output.target}. {hint}")
    if output.map is None and unfilled:
        strays = _strays(pipeline, targets, fields)
        misspelt = any(difflib.get_close_matches(name, unfilled, cutoff=_LOOKS_LIKE_A_TYPO) for name in strays)
        made_in_vain = any(find_field(name, read) is None for name in strays)
        dropped = output.write_mode(target) != "upsert" and any(find_field(name, read) for name in unfilled)
        if not expressions or misspelt or made_in_vain or dropped:
            raise UsageError(f"nothing fills the column {', '.join(unfilled)} of {output.target}. {hint}")
    return expressions


def _strays(pipeline: Pipeline, targets: Mapping[str, Target], fields: Collection[str]) -> list[str]:
    """Fields that no column takes and no expression mentions."""
    columns = [name for output in pipeline.outputs if not output.map for name in targets[output.target].columns]
    texts = [step.filter for step in pipeline.steps] + [t for s in pipeline.steps for t in (s.map or {}).values()]
    for output in pipeline.outputs:
        texts += [output.filter, output.explode, *(output.map or {}).values()]
    mentioned = " ".join(filter(None, texts)).casefold()
    unused = (field for field in fields if field not in (*ADDED_COLUMNS, ITEM_FIELD, ITEM_INDEX_FIELD))
    return [field for field in unused if not find_field(field, columns) and field.casefold() not in mentioned]
