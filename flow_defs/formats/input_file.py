"""One file on its way through a reader, and what it holds beside its records."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import BinaryIO

from flow_defs.formats.options import ReadOptions
from flow_defs.problems import plural
from flow_defs.records.batch import FileFault, StatedSum
from flow_defs.spec.complete import COUNT, summed_field

_WHERE = {"header": "the control line (complete.header)", "trailer": "the trailer (complete.trailer)"}
_MISSING = {
    "header": "the file does not start with a line that matches complete.header. Its top may be missing",
    "trailer": "the file does not end with a line that matches complete.trailer. It may be cut short",
}
# A spreadsheet pads a short line with separators.
PADDING = " \t\x1a,;|"


@dataclass
class InputFile:
    name: str
    # Its index in the load.
    split: int
    # The same bytes once more.
    reopen: Callable[[], AbstractContextManager[BinaryIO]]
    # Takes the number and text of each line that is neither blank, nor the header, nor part of a record.
    skip: Callable[..., None] = lambda line, text, member=None: None
    sums: list[StatedSum] = field(default_factory=list)
    # It lies in an archive, to which `content.compression` refers.
    is_member: bool = False
    _counts: dict[str, int] = field(default_factory=dict)

    def check_control_line(self, key: str, text: str, options: ReadOptions) -> None:
        """Checks the header or trailer, as `key` says, and keeps what it states to compare with the records."""
        found = match_control_line(key, text, options)
        if found is None:
            raise FileFault(f"{_MISSING[key]}: have it sent again.")
        for group, value in found.groupdict().items():
            if value is None:
                continue
            if group == COUNT:
                if not re.fullmatch(r"\s*\d[\d,.' ]{0,30}", value) or re.search(r"[,.]\d{1,2}\s*$", value):
                    raise FileFault(f"the count in {_WHERE[key]} is not a whole number.")
                self._counts[_WHERE[key]] = int(re.sub(r"\D", "", value))
            elif name := summed_field(group, options.fields):
                self.sums.append(StatedSum(name, value, _WHERE[key]))

    def check_count(self, records: int) -> None:
        for where, count in self._counts.items():
            if count != records:
                raise FileFault(
                    f"{where} counts {plural(count, 'record')}, but the file has {records:,}. "
                    "It is incomplete or was altered; have it sent again."
                )


def match_control_line(key: str, text: str, options: ReadOptions) -> re.Match[str] | None:
    pattern = options.complete.patterns[key]
    return re.match(pattern, text) or re.match(pattern, text.strip().rstrip(PADDING))
