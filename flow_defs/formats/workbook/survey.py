"""What must be known about a sheet before it is loaded, and what the library does not tell."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from flow_defs.formats.compression import BLOCK_BYTES, zip_faults
from flow_defs.formats.limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES, MEGABYTE, check_expansion
from flow_defs.records.batch import FileFault

_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})([0-9]{1,9})"[^>]*+(?<!/)>')
_UNCOMPUTED_FORMULA = re.compile(
    rb' r="([A-Z]{1,3})([0-9]{1,9})"(?![^>]*t="str")[^>]*+><f[^>]*+>(?:[^<]*+</f>)?+(?:<v ?/>|<v></v>)?+</c>'
)


def not_a_workbook() -> FileFault:
    return FileFault(
        "the file is damaged, has a password or is not an .xlsx workbook. Save it again, or set serialization.format."
    )


def survey(path: Path, sheet: str) -> set[tuple[int, int]]:
    """Checks the sheet's size. Gives the row and column, from 0, of each formula that was saved without its result."""
    uncomputed: set[tuple[int, int]] = set()
    rows = columns = 0
    with zip_faults(not_a_workbook()), zipfile.ZipFile(path) as archive:
        for block in _whole_tags(archive, _part_of(archive, sheet)):
            if cells := _FILLED_CELL.findall(block):
                letters, numbers = map(set, zip(*cells, strict=True))
                columns, rows = max(columns, *map(_column, letters)), max(rows, *map(int, numbers))
            if b"<f" in block:
                uncomputed.update((int(row) - 1, _column(at) - 1) for at, row in _UNCOMPUTED_FORMULA.findall(block))
            if rows * columns > MAX_SHEET_CELLS:
                raise FileFault(
                    f"the sheet '{sheet}' spans more cells than the limit of {MAX_SHEET_CELLS:,}. "
                    "Clear stray cells far from the table, or save it as CSV."
                )
    return uncomputed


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
