"""How a source shows that a delivery is whole."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated

from pydantic import AfterValidator, Field

from flow_defs.problems import suggest
from flow_defs.spec.column_types import kind_of
from flow_defs.spec.fields import NUMBER_KINDS, SchemaField
from flow_defs.spec.model import Model

COUNT = "count"
_SUM = "sum_"


def _pattern(text: str) -> str:
    try:
        matches_nothing = re.compile(text).fullmatch("")
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    if matches_nothing:
        raise ValueError("this would match any line")
    return text


LinePattern = Annotated[str, AfterValidator(_pattern)]


def _companion(name: str) -> str:
    rest = re.sub(r"\{file\}|\{stem\}", "", name)
    if re.search(r"[{}*?\[]", rest) or not rest.strip("/") or {"", ".", ".."} & set(name.split("/")):
        raise ValueError('give a name beside the file, such as "{file}.done", "{stem}.ok" or _SUCCESS')
    return name


CompanionName = Annotated[str, AfterValidator(_companion)]


class Complete(Model):
    """In a control line, a group named `count` must equal the records read, and `sum_FIELD` that field's sum."""

    header: LinePattern | None = Field(None, description="A regular expression for a control line at the top.")
    trailer: LinePattern | None = Field(None, description="A regular expression for the last line.")
    marker: CompanionName | None = Field(
        None, description="A file waits for this one, such as {file}.done. {stem} is its name without extensions."
    )
    checksum: CompanionName | None = Field(
        None, description="A file waits for this one, and must have the MD5, SHA-1 or SHA-2 sum that it states."
    )

    @property
    def companions(self) -> list[str]:
        """The names of the files that come with a file."""
        return list(dict.fromkeys(filter(None, (self.marker, self.checksum))))

    @property
    def patterns(self) -> dict[str, str]:
        """Those that are set, by their key."""
        return {key: pattern for key, pattern in (("header", self.header), ("trailer", self.trailer)) if pattern}

    def summed(self, fields: Mapping[str, SchemaField]) -> set[str]:
        return {field for _, group in self._groups() if (field := summed_field(group, fields))}

    def mistakes(self, fields: Mapping[str, SchemaField]) -> Iterator[str]:
        numbers = [name for name, field in fields.items() if kind_of(field.type) in NUMBER_KINDS]
        for key, group in self._groups():
            if group.lower() == COUNT and group != COUNT:
                yield f"complete.{key}: name the group {group} `count`, in lower case"
            elif group.lower().partition("_")[0] == "sum" and summed_field(group, fields) not in numbers:
                hint = suggest(group, map(_group_name, numbers))
                yield f"complete.{key}: the group {group} names no int, decimal or float field. {hint}"

    def _groups(self) -> list[tuple[str, str]]:
        return [(key, group) for key, pattern in self.patterns.items() for group in re.compile(pattern).groupindex]


def summed_field(group: str, fields: Mapping[str, SchemaField]) -> str | None:
    """The field whose sum a group of this name states."""
    return next((name for name in fields if _group_name(name).casefold() == group.casefold()), None)


def _group_name(field: str) -> str:
    return _SUM + re.sub(r"\W", "_", field)
