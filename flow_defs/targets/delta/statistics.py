"""The column statistics of a Delta file, from its Parquet footer. A bound is exact, or it is left out."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from flow_defs.spec.column_types import kind_of
from flow_defs.storage.sql import Sql, literal
from flow_defs.storage.store import Store
from flow_defs.targets.snapshot import DataFile

# As in Delta's own default. Key columns have statistics wherever they stand.
_FIRST_COLUMNS = 32
# From about here on, Parquet's writers cut a text short.
_LONGEST_TEXT_BYTES = 60
# Some readers take every number in the log for a double.
_MOST_DECIMAL_DIGITS = 15
_USUAL_YEAR = re.compile(r"\d{4}-[-+:.\d ]+")


class _RowGroup(NamedTuple):
    """One column of it."""

    rows: int
    nulls: int | None
    least: str | None
    greatest: str | None


def statistics(
    sql: Sql, store: Store, folder: str, files: Sequence[DataFile], columns: Mapping[str, str], key: Sequence[str]
) -> list[str]:
    """For each file, the `stats` of its action in the log."""
    names = [name for name in dict.fromkeys([*list(columns)[:_FIRST_COLUMNS], *key]) if name not in files[0].partition]
    paths = [folder + file.path for file in files]
    found: dict[str, dict[str, list[_RowGroup]]] = defaultdict(lambda: defaultdict(list))
    query = f"""
        SELECT parse_filename(file_name), path_in_schema, row_group_num_rows, stats_null_count,
            stats_min_value, stats_max_value
        FROM parquet_metadata({sql.urls(store, paths)}) WHERE path_in_schema IN ({", ".join(map(literal, names))})"""
    for path, name, *group in sql.rows(query):
        found[path][name].append(_RowGroup(*group))
    return [_as_json(file.rows, {name: columns[name] for name in names}, found[file.path]) for file in files]


def _as_json(rows: int, columns: Mapping[str, str], groups: Mapping[str, list[_RowGroup]]) -> str:
    least, greatest, nulls = {}, {}, {}
    for name, kind in columns.items():
        of_column = groups.get(name) or [_RowGroup(rows, rows, None, None)]
        if all(group.nulls is not None for group in of_column):
            nulls[name] = str(sum(group.nulls or 0 for group in of_column))
        if bounds := _bounds(kind_of(kind), of_column):
            least[name], greatest[name] = bounds
    parts = {"minValues": least, "maxValues": greatest, "nullCount": nulls}
    return _object({"numRecords": str(rows)} | {name: _object(values) for name, values in parts.items()})


def _object(members: Mapping[str, str]) -> str:
    """The values are JSON already, so that a decimal keeps its digits."""
    return "{" + ",".join(f"{_quoted(name)}:{value}" for name, value in members.items()) + "}"


def _bounds(kind: str, groups: Sequence[_RowGroup]) -> tuple[str, str] | None:
    filled = [group for group in groups if group.nulls != group.rows]
    texts = [text for group in filled for text in (group.least, group.greatest) if text is not None]
    if kind not in _FORMS or not filled or len(texts) < 2 * len(filled):
        return None
    if kind in ("date", "timestamp") and not all(map(_USUAL_YEAR.fullmatch, texts)):
        return None
    value_of, as_json = _FORMS[kind]
    least, greatest = as_json(min(texts, key=value_of)), as_json(max(texts, key=value_of))
    if kind == "float":
        # Some readers put -0.0 before 0.0.
        least, greatest = "-0.0" if least == "0.0" else least, "0.0" if greatest == "-0.0" else greatest
    return (least, greatest) if least and greatest else None


def _quoted(text: str) -> str:
    # deltalake reads some escaped surrogate pairs as other characters.
    return json.dumps(text, ensure_ascii=False)


def _text(text: str) -> str | None:
    return _quoted(text) if len(text.encode()) <= _LONGEST_TEXT_BYTES else None


def _float(text: str) -> str | None:
    return repr(float(text)) if math.isfinite(float(text)) else None


def _decimal(text: str) -> str | None:
    written = f"{Decimal(text):f}"
    return written if len(written.replace(".", "").strip("-0")) <= _MOST_DECIMAL_DIGITS else None


def _timestamp(text: str) -> str:
    whole, _, fraction = text.removesuffix("+00").replace(" ", "T").partition(".")
    return f'"{whole}.{fraction:0<6}Z"'


# For each kind of column: what a bound in a footer sorts by, and how it is written in the log.
_FORMS: dict[str, tuple[Callable[[str], Any], Callable[[str], str | None]]] = {
    "string": (str, _text),
    "int": (int, str),
    "float": (float, _float),
    "decimal": (Decimal, _decimal),
    "date": (str, json.dumps),
    "timestamp": (_timestamp, _timestamp),
}
