"""A file's columns, and the settings that lead to them, found without a schema."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from flow_defs.cli.drafting.rows import DOUBLE_BAR, Rows, delimited_rows, sheet_rows
from flow_defs.cli.drafting.table_layout import TableLayout, layout_of
from flow_defs.formats.columns import distinct_names, fold
from flow_defs.formats.compression import extension, spooled, unpacked
from flow_defs.formats.limits import check_columns
from flow_defs.formats.objects.document import JsonDocument
from flow_defs.formats.objects.reader import is_one_list
from flow_defs.formats.objects.syntax import flaw_in, members
from flow_defs.formats.reading import format_of
from flow_defs.formats.text import Utf8Lines, decoded
from flow_defs.problems import some
from flow_defs.records.batch import FileFault
from flow_defs.spec.runtime import Runtime

_RECORDS = 10_000
_ARROW_TYPES = {"float": "float", "double": "float", "halffloat": "float", "date32": "date", "timestamp": "timestamp"}


class SampledColumn(NamedTuple):
    # As the file has it, and empty if it has none.
    name: str
    # What a field calls it in `aliases`: a repeated or missing name is made unique.
    key: str
    # The file's own type, where the values may not show it.
    type: str | None = None


@dataclass
class Outline:
    format: str
    columns: list[SampledColumn] = field(default_factory=list)
    by_position: bool = False
    # The number of a table's last line, if that is known.
    end: int = 0
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def set(self, section: str, **values: Any) -> None:
        self.settings.setdefault(section, {}).update(values)


def outline_of(stream: BinaryIO, name: str, runtime: Runtime) -> Outline:
    with unpacked(stream, name, runtime.content.compression) as (blocks, inner):
        outline = Outline(runtime.serialization.format or format_of(inner))
        if outline.format == "csv":
            _outline_table(outline, delimited_rows(blocks, extension(inner), runtime), runtime)
        elif outline.format in ("xlsx", "xls"):
            _outline_workbook(outline, sheet_rows(blocks, runtime), runtime)
        elif outline.format == "parquet":
            _outline_parquet(outline, blocks)
        elif outline.format == "avro":
            _outline_avro(outline, blocks)
        else:
            _outline_objects(outline, blocks, runtime)
    if not outline.columns:
        raise FileFault("the file shows no columns to draft from.")
    check_columns(len(outline.columns))
    return outline


def _outline_workbook(outline: Outline, sheets: dict[str, Rows], runtime: Runtime) -> None:
    for name, rows in islice(sheets.items(), 1):
        if len(sheets) > 1:
            outline.set("serialization", sheet=name)
            outline.notes.append(f"Of the sheets {some(list(sheets))}, only {name} is read: check serialization.sheet.")
        _outline_table(outline, rows, runtime)


def _outline_table(outline: Outline, rows: Rows, runtime: Runtime) -> None:
    if not rows.first:
        return
    csv = runtime.csv
    layout = layout_of(rows, csv)
    names = list(csv.header_override) or layout.names
    outline.end = rows.end
    outline.by_position = bool(csv.header_override) or not layout.has_header
    outline.columns = [
        SampledColumn(name, key.strip())
        for at, (name, key) in enumerate(zip(names, distinct_names(names), strict=True))
        if name.strip() or at in layout.used or outline.by_position
    ]
    _add_table_settings(outline, rows, layout)
    if not layout.has_header and not csv.header_override:
        outline.notes.append(
            f"Line {layout.top} is taken for a record, so the columns need names. "
            "If it is the header, draft again with --set csv.header=true."
        )


def _add_table_settings(outline: Outline, rows: Rows, layout: TableLayout) -> None:
    """Adds the settings that a run needs to find the same layout."""
    if rows.delimiter == DOUBLE_BAR or (outline.by_position and rows.delimiter):
        outline.set("csv", delimiter=rows.delimiter)
    if outline.by_position and layout.top > 1:
        outline.set("csv", skip_rows=layout.top - 1)
    if not layout.has_header:
        outline.set("csv", header=False)
    if layout.skip_after_header:
        outline.set("csv", skip_after_header=layout.skip_after_header)
    if layout.skip_footer:
        outline.set("csv", skip_footer=layout.skip_footer)
    if layout.is_underlined and any("NULL" in map(str.strip, row.cells) for row in rows.first):
        # That is how the SQL tools which underline a header print a null.
        outline.set("content", null_values=("", "NULL"))


def _outline_parquet(outline: Outline, blocks: Iterator[bytes]) -> None:
    from flow_defs.formats.parquet.reader import opened

    with spooled(blocks, "table.parquet") as path, opened(path) as file:
        for column in file.schema_arrow:
            outline.columns.append(
                SampledColumn(column.name, column.name, _ARROW_TYPES.get(str(column.type).partition("[")[0]))
            )


def _outline_avro(outline: Outline, blocks: Iterator[bytes]) -> None:
    from flow_defs.formats.avro.container import container_runs

    for run in islice(container_runs(blocks), 1):
        record = run.data.partition(b"\n")[0].decode()
        outline.columns = [SampledColumn(key, key) for key, _ in members(record)] if record.startswith("{") else []


def _outline_objects(outline: Outline, blocks: Iterator[bytes], runtime: Runtime) -> None:
    is_list, blocks = is_one_list(blocks, runtime.content.encoding)
    is_top_level = not is_list and not runtime.serialization.record_path
    records = _first_objects(blocks, runtime, by_line=outline.format == "jsonl" and is_top_level)
    if outline.format == "json" and is_top_level and len(records) == 1:
        records = _unwrap_records(outline, records[0])
    keys: dict[str, str] = {}
    for record in records:
        for key, _ in members(record):
            keys.setdefault(fold(key), key)
    outline.columns = [SampledColumn(key, key) for key in keys.values()]
    if keys.keys() >= {"op", "before", "after", "source"}:
        outline.notes.append("For the rows in these change events, set `envelope: debezium` and list their columns.")


def _first_objects(blocks: Iterator[bytes], runtime: Runtime, *, by_line: bool) -> list[str]:
    """The valid objects among a file's first records."""
    encoding = runtime.content.encoding
    if by_line:
        texts = (line.decode().strip() for block in Utf8Lines(blocks, encoding) for line in block.splitlines())
    else:
        document = JsonDocument(decoded(blocks, encoding), runtime.serialization.record_path)
        texts = (run.data.decode().strip() for run in document.records())
    return [text for text in islice(texts, _RECORDS) if text.startswith("{") and not flaw_in(text, allows_nan=True)]


def _unwrap_records(outline: Outline, document: str) -> list[str]:
    """The objects in the longest list of a document, whose path is set; without a list, the document itself."""
    lists = dict(_lists_in(document, ""))
    if not lists:
        return [document]
    path = max(lists, key=lambda path: len(lists[path]))
    outline.set("serialization", record_path=path)
    outline.notes.append(f"The records are taken from the list at {path}: check serialization.record_path.")
    return [text for text in lists[path][:_RECORDS] if text.startswith("{")]


def _lists_in(text: str, prefix: str) -> Iterator[tuple[str, list[str]]]:
    """The lists of objects that a path can reach."""
    for key, raw in members(text):
        if not re.fullmatch(r"[^.\[\]]+", key):
            continue
        if raw[0] == "{":
            yield from _lists_in(raw, f"{prefix}{key}.")
        elif raw[0] == "[" and raw[1:].lstrip().startswith("{"):
            yield prefix + key, [item for _, item in members(raw)]
