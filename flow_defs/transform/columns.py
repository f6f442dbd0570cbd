"""Which expression fills each column of an output."""

import difflib
from collections.abc import Callable, Collection, Iterable, Mapping

from flow_defs.problems import UsageError, some
from flow_defs.spec.pipeline import Output, Pipeline
from flow_defs.spec.targets import ADDED_COLUMNS, Target
from flow_defs.spec.write_modes import ModeTraits
from flow_defs.transform.syntax import find_field

ITEM_FIELD = "item"
ITEM_INDEX_FIELD = "item_index"
_LOOKS_LIKE_A_TYPO = 0.85


def column_expressions(
    pipeline: Pipeline, output: Output, targets: Mapping[str, Target], fields: Collection[str], read: Collection[str]
) -> dict[str, str]:
    """The expression for each column. `fields` are those that reach the output; `read` are those of the source."""
    target = targets[output.target]
    if output.map is not None:
        expressions = dict(output.map)
    else:
        by_folded = {field.casefold(): field for field in reversed(list(fields))}
        expressions = {column: field for column in target.columns if (field := by_folded.get(column.casefold()))}
    hint = _hint(output, fields)
    _check_filled("key", target.key, expressions, output, hint)
    _check_filled("partition", output.partition_columns, expressions, output, hint)
    _check_filled("scope", output.scope, expressions, output, hint)
    unfilled = [column for column in target.columns if column not in expressions and column not in ADDED_COLUMNS]
    if output.map is None and unfilled:
        strays = _strays(pipeline, targets, fields)
        if not expressions or _looks_unintended(unfilled, strays, read, output.write_mode(target)):
            raise UsageError(f"nothing fills the column {', '.join(unfilled)} of {output.target}. {hint}")
    return expressions


def require_of_the_record(
    output: Output, expressions: Mapping[str, str], fields_in: Callable[[str], Collection[str]]
) -> None:
    """An exploded record with an empty array has no item to take its scope from."""
    for text in filter(None, (*(expressions.get(name) for name in output.scope), output.effective)):
        if {ITEM_FIELD, ITEM_INDEX_FIELD} & set(fields_in(text)):
            raise UsageError(f"{text} comes from an item, but `scope` and `effective` are those of the whole record")


def _hint(output: Output, fields: Collection[str]) -> str:
    if output.map:
        return "Add it to `map`."
    own_fields = [field for field in fields if field not in ADDED_COLUMNS]
    return f"The result has {some(own_fields, 20)}. Rename a field, or give `map`."


def _check_filled(role: str, columns: Iterable[str], filled: Collection[str], output: Output, hint: str) -> None:
    if missing := [name for name in columns if name not in filled]:
        raise UsageError(f"nothing fills the {role} column {', '.join(missing)} of {output.target}. {hint}")


def _looks_unintended(unfilled: list[str], strays: list[str], read: Collection[str], write_mode: ModeTraits) -> bool:
    """Whether columns seem to be left unfilled by mistake."""
    has_typo = any(difflib.get_close_matches(name, unfilled, cutoff=_LOOKS_LIKE_A_TYPO) for name in strays)
    made_in_vain = any(find_field(name, read) is None for name in strays)
    dropped = not write_mode.merges and any(find_field(name, read) for name in unfilled)
    return has_typo or made_in_vain or dropped


def _strays(pipeline: Pipeline, targets: Mapping[str, Target], fields: Collection[str]) -> list[str]:
    """Fields that no column takes and no expression mentions."""
    columns = [name for output in pipeline.outputs if not output.map for name in targets[output.target].columns]
    mentioned = " ".join(_expression_texts(pipeline)).casefold()
    own_fields = (field for field in fields if field not in (*ADDED_COLUMNS, ITEM_FIELD, ITEM_INDEX_FIELD))
    own_fields = (field for field in own_fields if field not in pipeline.source.path_fields)
    return [field for field in own_fields if not find_field(field, columns) and field.casefold() not in mentioned]


def _expression_texts(pipeline: Pipeline) -> list[str]:
    texts = [step.filter for step in pipeline.steps]
    for step in pipeline.steps:
        texts += (step.map or {}).values()
    for output in pipeline.outputs:
        texts += [output.filter, output.explode, output.delete_when, output.effective, *(output.map or {}).values()]
    return [text for text in texts if text]
