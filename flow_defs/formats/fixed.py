"""Fixed-width text: each field is a stretch of characters on a record's line."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import polars as pl

from flow_defs.formats.columns import describe_extra
from flow_defs.formats.cutting import LineChunk, cut, damaged_frame, in_order, joined, places_of
from flow_defs.formats.input_file import InputFile
from flow_defs.formats.line_runs import runs_between_control_lines
from flow_defs.formats.lines import Lines
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.stored import parse_stored
from flow_defs.formats.text import Utf8Lines
from flow_defs.records.batch import BadRecord, FileChunk, FileFault, TextBatch

# By name, the first and last character of a stretch, from 1. The last of what follows all fields is None.
Spans = Mapping[str, tuple[int, int | None]]
_SAMPLE_LINES = 1000


def _field_spans(options: ReadOptions) -> dict[str, tuple[int, int]]:
    return {name: (field.at[0], field.at[1]) for name, field in options.fields.items() if field.at}


def _gaps(fields: Mapping[str, tuple[int, int]]) -> Spans:
    """What no field has. An error record keeps that too, so that it can be read again by other positions."""
    gaps: dict[str, tuple[int, int | None]] = {}
    start = 1
    for first, last in sorted(fields.values()):
        if first > start:
            gaps[f"characters {start} to {first - 1}"] = start, first - 1
        start = max(start, last + 1)
    return gaps | {f"characters from {start}": (start, None)}


def _too_long(width: int) -> tuple[str, str]:
    return "line_length", (
        f"the line goes on past character {width}, where the last field ends, so its values may have shifted. "
        "If lines may be longer, add a field that reaches to their end."
    )


@dataclass(frozen=True)
class _FixedLayout:
    # Most lines go on past the last field, so what is there is a column that the schema lacks.
    has_more_columns: bool

    def parse(self, chunks: Sequence[LineChunk], options: ReadOptions) -> TextBatch:
        fields = _field_spans(options)
        gaps, width = _gaps(fields), max(last for _, last in fields.values())
        lines, places = pl.read_lines(joined(b".\n", chunks)).to_series().slice(1).to_frame("line"), places_of(chunks)
        values, rest = _sliced(lines, fields, pads=not options.runtime.content.trim)
        long_rows = [] if self.has_more_columns else rest.str.strip_chars().ne("").arg_true().to_list()
        found = zip(places[long_rows].iter_rows(), lines["line"][long_rows], strict=True)
        damaged = damaged_frame((split, line, *_too_long(width), text) for (split, line), text in found)
        if long_rows:
            kept = ~pl.int_range(pl.len()).is_in(long_rows)
            lines, places, values = lines.filter(kept), places.filter(kept), values.filter(kept)

        def originals(rows: pl.Series) -> pl.Series:
            others = lines[rows].select(_stretch(pl.col("line"), *span).alias(name) for name, span in gaps.items())
            filled = [column for column in others if column.str.strip_chars().ne("").any()]
            whole = values[rows].with_columns(filled).to_struct().struct.json_encode()
            # A gap that is blank is left out, whichever other rows are asked for.
            return whole.str.replace_all(r',"characters [a-z0-9 ]+":" *"', "")

        return TextBatch(
            values=values,
            places=places,
            originals=originals,
            damaged=damaged,
            extra_columns={chunk.split: (list(gaps)[-1],) for chunk in chunks if self.has_more_columns},
            reading=json.dumps({"format": "fixed", "line_format": "fixed", "spans": {**fields, **gaps}}),
        )


def _stretch(text: pl.Expr, first: int, last: int | None) -> pl.Expr:
    return text.str.slice(first - 1, None if last is None else last - first + 1)


def _sliced(
    lines: pl.DataFrame, fields: Mapping[str, tuple[int, int]], *, pads: bool
) -> tuple[pl.DataFrame, pl.Series]:
    """The fields, and what follows them. Finding a character means counting from the start, so that start moves on."""
    rest, start, columns = lines["line"], 1, {}
    for name, (first, last) in sorted(fields.items(), key=lambda item: item[1]):
        rest, start = rest.str.slice(first - start), first
        value = rest.str.slice(0, last - first + 1)
        columns[name] = value.str.pad_end(last - first + 1) if pads else value
    width = max(last for _, last in fields.values())
    return pl.DataFrame({name: columns[name] for name in fields}), rest.str.slice(width + 1 - start)


def _require_whole_number(line: str, others: Sequence[str], options: ReadOptions) -> None:
    """Of a last line without a line end. What is left of a number that was cut would be another number."""
    for name, (first, last) in _field_spans(options).items():
        is_number = options.fields[name].type.partition("(")[0] in ("int", "decimal", "float")
        if not (is_number and first <= len(line) < last and line[-1].isdigit()):
            continue
        filled = [other for other in others if other[first - 1 : last].strip()]
        if filled:
            reaches_the_end = all(other[last - 1 : last].isdigit() for other in filled)
        else:
            # The last character may be kept for a sign.
            reaches_the_end = line[first - 1] in "0 " and len(line) < last - 1
        if reaches_the_end:
            raise FileFault(f"the file ends in the middle of {name}, so it is cut short. Have it sent again.")


class _FixedReader:
    def __call__(
        self, blocks: Iterator[bytes], name: str, file: InputFile, options: ReadOptions
    ) -> Iterator[FileChunk]:
        text = Utf8Lines(blocks, options.runtime.content.encoding)
        runs = runs_between_control_lines(Lines(iter(text)), file, options, options.runtime.csv.skip_rows)
        head, sample = [], []
        for run in runs:
            head.append(run)
            sample += run.data.split(b"\n", _SAMPLE_LINES)[:-1]
            if len(sample) >= _SAMPLE_LINES:
                break
        fields = _field_spans(options)
        width = max(last for _, last in fields.values())
        lengths = [len(line.decode().rstrip()) for line in sample[:_SAMPLE_LINES]]
        if len(lengths) == 1 and text.ends_mid_line and lengths[0] > width and len(sample[0].decode()) >= 2 * width:
            raise FileFault("the file has no line ends, so its records cannot be told apart. Have one sent after each.")
        has_more_columns = 2 * sum(length > width for length in lengths) > len(lengths)
        if has_more_columns and options.matcher.refuses_extra:
            raise FileFault(describe_extra(list(_gaps(fields))[-1:]))
        chunk = None
        for chunk in cut(chain(head, runs), file.split, _FixedLayout(has_more_columns), options.runtime.chunking):
            yield chunk
        if chunk and text.ends_mid_line and not options.complete.trailer:
            last = chunk.runs[-1].data[:-1].rpartition(b"\n")[2]
            _require_whole_number(last.decode(), [line.decode() for line in sample if line != last], options)

    def parse_rejected(self, records: pl.DataFrame, reading: str, options: ReadOptions) -> TextBatch:
        """By the positions as they are now."""
        stored, fields = json.loads(reading), _field_spans(options)
        readable, damaged = [], []
        for split, line, text in records.iter_rows():
            record = json.loads(text)
            try:
                readable.append(
                    (split, line, json.dumps(_by_positions(record, stored["spans"], fields), ensure_ascii=False))
                )
            except BadRecord as fault:
                code, message = fault.args
                damaged.append((split, line, code, message, record if isinstance(record, str) else text))
        now = json.dumps(stored | {"spans": {**fields, **_gaps(fields)}})
        frame = pl.DataFrame(readable, records.schema, orient="row")
        lenient = options.runtime.content.model_copy(update={"extra_columns": "ignore"})
        batch = parse_stored(
            frame, now, replace(options, runtime=options.runtime.model_copy(update={"content": lenient}))
        )
        return replace(batch, damaged=in_order(batch.damaged, damaged_frame(damaged)), extra_columns={})


def _by_positions(record: object, stored: Mapping[str, list[int]], fields: Mapping[str, tuple[int, int]]) -> object:
    """An error record with the fields as they are now."""
    width = max((last for _, last in fields.values()), default=0)
    if isinstance(record, str):
        line = record.rstrip("\r\n")
        if line[width:].strip():
            raise BadRecord(*_too_long(width))
    elif isinstance(record, dict) and any(list(span) != stored.get(name) for name, span in fields.items()):
        line = _as_line(record, stored)
    else:
        return record
    gaps = {name: text for name, (first, last) in _gaps(fields).items() if (text := line[first - 1 : last]).strip()}
    return {name: line[first - 1 : last] for name, (first, last) in fields.items()} | gaps


def _as_line(record: Mapping[str, object], spans: Mapping[str, list[int]]) -> str:
    line = ""
    for name, (first, last) in sorted(spans.items(), key=lambda item: item[1][0]):
        text = "" if record.get(name) is None else str(record[name])
        if last is not None and len(text) > last - first + 1:
            raise BadRecord(
                "line_length", f"the fields' positions have changed, and {name} does not fit its old place."
            )
        line = line.ljust(first - 1)[: first - 1] + text + line[first - 1 + len(text) :]
    return line


READER = _FixedReader()
