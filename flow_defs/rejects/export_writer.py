"""Writes error records as a file for a person to correct."""

import codecs
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from flow_defs.formats.columns import fold
from flow_defs.formats.objects.parsing import ROW, text_of
from flow_defs.formats.objects.routes import Route
from flow_defs.formats.objects.shapes import shape_of
from flow_defs.rejects.export import NEEDS_GUARD, cells_of, parse_record
from flow_defs.rejects.store import PUBLIC_COLUMNS
from flow_defs.storage.privacy import make_private_file

_MOST_SHAPES = 8


def write_export(path: Path, errors: Iterable[pl.DataFrame], scratch: Path) -> int:
    """Writes CSV, or JSON by the path's extension, and returns the count."""
    make_private_file(path)
    if path.suffix.lower() in (".json", ".jsonl"):
        return _write_json(path, errors, is_array=path.suffix.lower() == ".json")
    return _write_csv(path, errors, scratch)


def _write_json(path: Path, errors: Iterable[pl.DataFrame], *, is_array: bool) -> int:
    about = pl.struct(*PUBLIC_COLUMNS, "committed").struct.json_encode().str.strip_suffix("}")
    # It goes in as the text that was stored, so that its numbers stay exact.
    record = pl.col("record").fill_null("null").str.replace_all(r"[\r\n]", " ")
    count = 0
    with path.open("wb", buffering=0) as file:
        file.write(b"[\n" * is_array)
        for frame in errors:
            separator = pl.when(pl.int_range(count, count + frame.height) > 0, is_array).then(pl.lit(","))
            lines = frame.select(
                pl.concat_str(separator, about, pl.lit(',"record":'), record, pl.lit("}"), ignore_nulls=True)
            )
            lines.write_csv(file, include_header=False, quote_style="never")
            count += frame.height
        file.write(b"]\n" * is_array)
    return count


def _write_csv(path: Path, errors: Iterable[pl.DataFrame], scratch: Path) -> int:
    """The rows wait in `scratch` until all the columns are known."""
    columns, waiting, count = dict.fromkeys(PUBLIC_COLUMNS, pl.String), [], 0
    for number, frame in enumerate(errors):
        cells = frame.select(pl.col(PUBLIC_COLUMNS).cast(pl.String)).hstack(_cells(frame["record"].fill_null("null")))
        waiting.append(scratch / f"export-{number}.arrow")
        cells.write_ipc(waiting[-1], compression="lz4")
        columns |= dict.fromkeys(cells.columns, pl.String)
        count += frame.height
    cell, header = pl.all().fill_null(""), pl.DataFrame(schema=columns)
    guarded = pl.when(cell.str.contains(f"^(?:{NEEDS_GUARD.pattern})")).then(cell.str.replace("^", "'")).otherwise(cell)
    with path.open("wb", buffering=0) as file:
        # The BOM makes Excel read it as UTF-8.
        file.write(codecs.BOM_UTF8)
        header.write_csv(file, quote_style="always", line_terminator="\r\n")
        for part in waiting:
            rows = pl.concat([header, pl.read_ipc(part.read_bytes())], how="diagonal").select(guarded)
            rows.write_csv(file, include_header=False, quote_style="always", line_terminator="\r\n")
            part.unlink()
    return count


def _cells(records: pl.Series) -> pl.DataFrame:
    """Flat records that are alike are taken apart together, and the others one by one."""
    rest = records.to_frame("text").with_row_index(ROW)
    frames: list[pl.DataFrame] = []
    while rest.height and len(frames) < _MOST_SHAPES and (alike := _cells_of_those_like_the_first(rest)) is not None:
        frames.append(alike)
        rest = rest.join(alike.select(ROW), on=ROW, how="anti", maintain_order="left")
    if rest.height:
        others = [cells_of(parse_record(text)) for text in rest["text"]]
        names = dict.fromkeys((name for cells in others for name in cells), pl.String)
        frames.append(pl.DataFrame([rest[ROW], *pl.DataFrame(others, names)]))
    return (frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal").sort(ROW)).drop(ROW)


def _cells_of_those_like_the_first(rest: pl.DataFrame) -> pl.DataFrame | None:
    first = parse_record(rest["text"][0])
    if not isinstance(first, dict) or any(isinstance(value, dict | list) for value in first.values()):
        return None
    keys = zip(first, cells_of(first), strict=True)
    shape = shape_of(rest["text"][0], Route(children={fold(key): Route([column]) for key, column in keys}))
    if shape is None:
        return None
    try:
        fits, tokens = shape.read(rest["text"])
    except pl.exceptions.ComputeError:
        return None
    cells = (text_of(column, as_json=False)[0].alias(name) for name, column in tokens.items())
    return pl.DataFrame([rest[ROW].filter(fits), *cells]) if fits[0] else None
