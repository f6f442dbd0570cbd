"""Which column of a table holds which field."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from flow_defs.formats.limits import check_columns
from flow_defs.problems import some
from flow_defs.records.batch import FileFault
from flow_defs.spec.fields import SchemaField


def fold(name: str) -> str:
    """A name as it is compared: without its letter case, outer spaces and way of storing accents."""
    return unicodedata.normalize("NFC", name.lstrip("\ufeff").strip().casefold())


@dataclass(frozen=True)
class Binding:
    """A header, matched with the schema's fields."""

    # As in the file, but none empty and none repeated, so that they can be a JSON object's keys.
    names: tuple[str, ...]
    positions: tuple[tuple[str, int], ...]
    extra: tuple[str, ...]
    # Left by a trailing separator or a margin. They count as extra only if they hold values.
    nameless: tuple[int, ...]

    def narrowed(self, width: int) -> "Binding":
        """The binding without the nameless columns from `width` on."""
        return replace(self, names=self.names[:width], nameless=tuple(at for at in self.nameless if at < width))


class Matcher:
    def __init__(self, fields: Mapping[str, SchemaField], refuses_extra: bool) -> None:
        self.fields = fields
        self.refuses_extra = refuses_extra
        self.needed = [name for name, field in fields.items() if not field.optional]
        self._by_column_name: dict[str, list[str]] = {}
        for name, field in fields.items():
            for column_name in dict.fromkeys(map(fold, (field.path or name, *field.aliases))):
                self._by_column_name.setdefault(column_name, []).append(name)
        # A flat table may hold a nested field under the field's own name.
        self._by_own_name = {fold(name): name for name, field in fields.items() if field.path}

    def find(self, names: Sequence[str]) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        flattened: dict[str, list[int]] = {}
        for position, (name, key) in enumerate(zip(map(fold, names), map(fold, distinct_names(names)), strict=True)):
            # A field may take a repeated or nameless column as `note (2)` or `column 3`.
            name = key if key in self._by_column_name else name
            for field in self._by_column_name.get(name, ()):
                found.setdefault(field, []).append(position)
            if name in self._by_own_name and name not in self._by_column_name:
                flattened.setdefault(self._by_own_name[name], []).append(position)
        return flattened | found

    def missing(self, found: Iterable[str]) -> list[str]:
        present = set(found)
        return [name for name in self.needed if name not in present]

    def bind(self, names: Sequence[str]) -> Binding:
        check_columns(len(names))
        found = self.find(names)
        if self.missing(found):
            raise FileFault(self.describe_missing(names))
        for field, positions in found.items():
            if len(positions) > 1:
                columns = some([f"'{names[position]}' (column {position + 1})" for position in positions])
                raise FileFault(
                    f"the columns {columns} all match the field {field}. "
                    "Rename one, or name the columns by position with csv.header_override."
                )
        used = {positions[0] for positions in found.values()}
        keys = distinct_names(names)
        extra = tuple(name.strip() for position, name in enumerate(names) if name.strip() and position not in used)
        self.check_extra(extra)
        by_field = tuple((field, found[field][0]) for field in self.fields if field in found)
        nameless = tuple(at for at, name in enumerate(names) if not name.strip() and at not in used)
        return Binding(keys, by_field, extra, nameless)

    def check_extra(self, extra: Sequence[str]) -> None:
        if extra and self.refuses_extra:
            raise FileFault(describe_extra(extra))

    def describe_missing(self, names: Sequence[str]) -> str:
        found = self.find(names)
        used = {position for positions in found.values() for position in positions}
        return describe_missing(self.missing(found), [name for at, name in enumerate(names) if at not in used])


def describe_missing(missing: Sequence[str], others: Iterable[str] = ()) -> str:
    """The message for missing columns. Of the other names only a near miss is quoted: they might be values."""
    by_folded = {fold(name): name.strip() for name in others if len(name) < 256}
    shown = list(missing)
    for index, name in enumerate(missing[:10]):
        if near := difflib.get_close_matches(fold(name), by_folded, n=1, cutoff=0.75):
            shown[index] = f"{name} (is it '{by_folded[near[0]]}'?)"
    subject = f"the column {shown[0]} is" if len(shown) == 1 else f"the columns {some(shown, 10)} are"
    return f"{subject} missing. Give the field `aliases` if it has another name, or `optional: true`."


def describe_extra(extra: Sequence[str]) -> str:
    return f"the schema lacks these columns: {some(extra, 10)}. Add them, or set content.extra_columns to ignore."


def distinct_names(names: Sequence[str]) -> tuple[str, ...]:
    keys = []
    taken: set[str] = set()
    repeats: Counter[str] = Counter()
    for position, name in enumerate(names, 1):
        key = base = name if name.strip() else f"column {position}"
        while fold(key) in taken:
            repeats[fold(base)] += 1
            key = f"{base.strip()} ({repeats[fold(base)] + 1})"
        taken.add(fold(key))
        keys.append(key)
    return tuple(keys)


def is_nameless(key: str) -> bool:
    """Whether `distinct_names` made the key up."""
    return re.fullmatch(r"column [0-9]+", key) is not None
