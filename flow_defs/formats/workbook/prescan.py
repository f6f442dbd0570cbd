"""A pass over a sheet's XML before it is loaded: for its size, and for the cells that the library would misread."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from flow_defs.formats.archives import zip_faults
from flow_defs.formats.limits import BLOCK_BYTES, MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES, MEGABYTE, check_expansion
from flow_defs.formats.workbook.cells import Uncomputed, as_duration, not_a_workbook, shows_only_time
from flow_defs.records.batch import FileFault

_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})([0-9]{1,9})"[^>]*+(?<!/)>')
_UNCOMPUTED_FORMULA = re.compile(
    rb' r="([A-Z]{1,3})([0-9]{1,9})"(?![^>]*t="str")[^>]*+><f[^>]*+>(?:[^<]*+</f>)?+(?:<v ?/>|<v></v>)?+</c>'
)
_STYLED_NUMBER = (
    rb'<(?:\w+:)?c(?=[^>]* s="(?:%s)")(?![^>]* t="[^n])[^>]*? r="([A-Z]{1,3})([0-9]{1,9})"[^>]*+(?<!/)>'
    rb"(?:<(?:\w+:)?f[^>]*+>(?:[^<]*+</(?:\w+:)?f>)?+)?+<(?:\w+:)?v>(-?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]{1,2})?)<"
)
_BUILT_IN_TIME_FORMATS = dict.fromkeys(("18", "19", "20", "21", "45", "47"), "h:mm")


def prescan_sheet(path: Path, sheet: str) -> dict[tuple[int, int], Any]:
    """Checks the sheet's size. Gives the cells that the library would misread, by their row and column from 0.

    Those are formulas saved without their result, and durations of a day or more, which it takes for dates in 1900.
    """
    corrected: dict[tuple[int, int], Any] = {}
    rows = columns = 0
    with zip_faults(not_a_workbook()), zipfile.ZipFile(path) as archive:
        time_styles = b"|".join(b"%d" % style for style in _time_styles(archive))
        for block in _whole_tags(archive, _part_of(archive, sheet)):
            if cells := _FILLED_CELL.findall(block):
                letters, numbers = map(set, zip(*cells, strict=True))
                columns, rows = max(columns, *map(_column, letters)), max(rows, *map(int, numbers))
            if b"<f" in block:
                for at, row in _UNCOMPUTED_FORMULA.findall(block):
                    corrected[int(row) - 1, _column(at) - 1] = Uncomputed()
            if time_styles:
                for at, row, days in re.findall(_STYLED_NUMBER % time_styles, block):
                    if duration := as_duration(float(days)):
                        corrected[int(row) - 1, _column(at) - 1] = duration
            if rows * columns > MAX_SHEET_CELLS:
                raise FileFault(
                    f"the sheet '{sheet}' spans more cells than the limit of {MAX_SHEET_CELLS:,}. "
                    "Clear stray cells far from the table, or save it as CSV."
                )
    return corrected


def _time_styles(archive: zipfile.ZipFile) -> list[int]:
    """The indexes of the cell styles that show a time of day and no date."""
    try:
        styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    except (KeyError, ElementTree.ParseError):
        return []
    own = {entry.get("numFmtId", ""): entry.get("formatCode", "") for entry in styles.iterfind("{*}numFmts/{*}numFmt")}
    formats = _BUILT_IN_TIME_FORMATS | own
    used = (formats.get(style.get("numFmtId", ""), "") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return [index for index, number_format in enumerate(used) if shows_only_time(number_format)]


def check_size(path: Path) -> None:
    with zip_faults(not_a_workbook()), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    check_expansion(path.stat().st_size, size)
    if size > MAX_WORKBOOK_BYTES:
        raise FileFault(f"the workbook unpacks past the limit of {MAX_WORKBOOK_BYTES // MEGABYTE} MB. Save it as CSV.")


def _column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _part_of(archive: zipfile.ZipFile, sheet: str) -> str:
    parts = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
    try:
        workbook = ElementTree.fromstring(archive.read(parts["xl/workbook.xml"]))
        relations = ElementTree.fromstring(archive.read(parts["xl/_rels/workbook.xml.rels"]))
        entry = next(element for element in workbook.iterfind(".//{*}sheet") if element.get("name") == sheet)
        key = next(value for name, value in entry.items() if name.endswith("}id"))
        target = next(relation.attrib["Target"] for relation in relations if relation.get("Id") == key)
        return parts["xl/" + target.lower().lstrip("/").removeprefix("xl/")]
    except (KeyError, StopIteration, ElementTree.ParseError):
        raise not_a_workbook() from None


def _whole_tags(archive: zipfile.ZipFile, part: str) -> Iterator[bytes]:
    """Blocks that overlap by more than the longest cell with a formula."""
    with archive.open(part) as content:
        tail = b""
        while block := content.read(4 * BLOCK_BYTES):
            yield tail + block
            tail = block[-50_000:]
