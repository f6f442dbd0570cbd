"""The cells of an export of error records, and reading it back once a person has corrected it."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from flow_defs.problems import UsageError

_FIELD = "record."
_RAW = "record"
# What a spreadsheet would run as a formula; and the guard itself, so that it can be taken off again exactly.
NEEDS_GUARD = re.compile(r"[\t\r\n']|\s*[=+\-@＝＋－＠]")
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?")


class _Number(str):
    """A JSON number, as it was written."""


def parse_record(text: str) -> Any:
    return json.loads(text, parse_float=_Number, parse_int=_Number, parse_constant=_Number)


def serialize_record(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{" + ",".join(f"{serialize_record(name)}:{serialize_record(item)}" for name, item in value.items()) + "}"
        )
    if isinstance(value, list):
        return "[" + ",".join(map(serialize_record, value)) + "]"
    return str(value) if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


def _text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else serialize_record(value)


def _unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and NEEDS_GUARD.match(text, 1) else text


def cells_of(record: Any) -> dict[str, str]:
    if isinstance(record, dict):
        return {_FIELD + name: _text(value) for name, value in record.items()}
    return {_RAW: _text(record)}


def read_export(path: Path) -> dict[str, dict[str, Any]]:
    """Each row by its id: a JSON export's object, or a CSV export's cells."""
    rows: dict[str, dict[str, Any]] = {}
    try:
        for number, row in _rows(path):
            if not isinstance(row, dict) or not isinstance(row.get("id"), str) or not row["id"].strip():
                raise UsageError(
                    f"{path} row {number} has no id. Start from an export of flow errors, and keep its ids."
                )
            if row["id"].strip() in rows:
                raise UsageError(f"{path} row {number} repeats the id of an earlier row. Keep one of them.")
            rows[row["id"].strip()] = row | {"row": number}
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (json.JSONDecodeError, csv.Error, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}.") from None
    return rows


def _rows(path: Path) -> Iterator[tuple[int, Any]]:
    """Each row of an export, with its number."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix.lower() == ".json":
            document = parse_record(file.read())
            yield from _json_rows(document if isinstance(document, list) else [document])
        elif path.suffix.lower() == ".jsonl":
            yield from _json_rows([parse_record(line) for line in file if line.strip()])
        else:
            yield from _csv_rows(path, file)


def _json_rows(rows: list[Any]) -> Iterator[tuple[int, Any]]:
    for number, row in enumerate(rows, start=1):
        if isinstance(row, dict):
            row = {"id": row.get("id"), "json": row.get("record")}
        yield number, row


def _csv_rows(path: Path, file: TextIO) -> Iterator[tuple[int, dict[str, str]]]:
    # A spreadsheet saves with the separator of its language.
    separator = max(",;\t", key=file.readline().count)
    file.seek(0)
    csv.field_size_limit(1 << 30)
    reader = csv.reader(file, delimiter=separator, strict=True)
    header = [name if name.startswith(_FIELD) else name.strip() for name in next(reader, [])]
    for number, cells in enumerate(reader, start=2):
        if not any(cells):
            continue
        if len(cells) != len(header):
            raise UsageError(f"{path} row {number} has {len(cells)} cells, but the header has {len(header)}.")
        yield number, dict(zip(header, map(_unguarded, cells), strict=True))


def as_edited(path: str, row: Mapping[str, Any], before: Any) -> Any:
    """The record as the export has it now."""
    if "json" in row:
        return before if row["json"] is None else row["json"]
    if not isinstance(before, dict):
        typed = {name.removeprefix(_FIELD): cell for name, cell in row.items() if name.startswith(_FIELD)}
        return typed if any(typed.values()) else row.get(_RAW, before)
    after = dict(before)
    for column, cell in row.items():
        name = column.removeprefix(_FIELD)
        old = before.get(name)
        if column.startswith(_FIELD) and cell.replace("\r\n", "\n") != _text(old).replace("\r\n", "\n"):
            after[name] = _like(old, cell, f"{path} row {row['row']}, {column}")
    return after


def _like(old: Any, cell: str, where: str) -> Any:
    """A cell's text as a JSON value of the kind that it replaces."""
    if isinstance(old, dict | list) and cell:
        try:
            return parse_record(cell)
        except json.JSONDecodeError:
            raise UsageError(f"{where} is no longer valid JSON.") from None
    if isinstance(old, bool) and cell in ("true", "false"):
        return cell == "true"
    if isinstance(old, _Number) and _JSON_NUMBER.fullmatch(cell):
        return _Number(cell)
    return cell if cell or type(old) is str else None
