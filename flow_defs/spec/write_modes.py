"""What validation and planning need to know of each write mode. Its behaviour is the class of that name in writes/."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal


@dataclass(frozen=True)
class ModeTraits:
    name: str
    target_kinds: tuple[str, ...]
    # It removes rows that the load does not bring, so it cannot work from a part of its input.
    overwrites: bool = False
    # A delivery is the whole truth for its scope: keys that it lacks are deleted.
    has_scope: bool = False
    # Loading a record again would double it.
    appends: bool = False
    # Where a record says nothing of a column, the stored value stays.
    merges: bool = False
    needs_partition_columns: bool = False
    # Each load leaves nothing of the loads before it.
    replaces_table: bool = False
    # One load of some input leaves the same rows as several loads of it in turn, so that a reload may join them.
    joins_loads: bool = False


_KEYED = ("entity", "relation")
WRITE_MODES = {
    mode.name: mode
    for mode in (
        ModeTraits("append", ("dataset",), appends=True, joins_loads=True),
        ModeTraits("upsert", _KEYED, merges=True, joins_loads=True),
        ModeTraits("snapshot", _KEYED, merges=True, has_scope=True),
        ModeTraits("insert", _KEYED, joins_loads=True),
        ModeTraits("overwrite", ("dataset", *_KEYED), overwrites=True, replaces_table=True),
        ModeTraits("overwrite_partitions", ("dataset",), overwrites=True, needs_partition_columns=True),
    )
}
MODE_ALIASES = {"append-strict": "insert"}

if TYPE_CHECKING:
    ModeName = str
else:
    ModeName = Literal[(*WRITE_MODES, *MODE_ALIASES)]
