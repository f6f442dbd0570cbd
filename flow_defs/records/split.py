"""A split: the unit of input that a load is planned in."""

from typing import Self

from pydantic import Field

from flow_defs.records.stored import Stored


class ArchivedCopy(Stored):
    """A file in an archive."""

    url: str
    path: str
    version: str


# Each value is ISO text.
PathFields = dict[str, str | None]


class Placement(Stored):
    """Where a split stands in the order of records, and whose place it takes. docs/architecture.md explains the order.

    A position is a text that sorts bytewise. It begins with the position of its delivery, which may have more parts.
    """

    delivery: str
    position: str
    fields: PathFields = Field(default_factory=dict)
    # Of a file that grew: the first line that is new; and, if it is read whole, each line that begins a later delivery.
    first_line: int = 1
    later_positions: dict[int, str] = Field(default_factory=dict)
    # The positions, and values of `_source_file`, of what it corrects or is a new version of.
    replaces: list[str] = Field(default_factory=list)
    replaced_paths: list[str] = Field(default_factory=list)
    # The write log has its rows, so that a later version can take them out.
    is_logged: bool = False
    # It turned out to have no records.
    is_empty: bool = False
    # The version of the marker that released it, which then releases no other.
    marker: str | None = None

    @classmethod
    def on_arrival(cls, load: int, order: int) -> Self:
        """For input that has no other order than that of loading. Each load is one delivery."""
        return cls(delivery=arrival_position(load), position=f"{arrival_position(load)}-{order:09}")

    @property
    def positions(self) -> list[str]:
        return [self.position, *self.later_positions.values()]


# In the position of a row that was read from a table, this leads its place in the split that first brought it.
ROW_MARK = "\x02"


def arrival_position(load: int) -> str:
    """Every position begins so. It is after those of earlier loads, and before those of this one."""
    return f"{load:015}"


class Checksum(Stored):
    """What a file's checksum file states."""

    path: str
    version: str
    # In hex. Without one, `fault` says why.
    digest: str = ""
    fault: str = ""


class Split(Stored):
    """One file, offset range, request or table increment of a load. The hidden column SPLIT has its index."""

    # The path, topic or table.
    source: str
    # The load that first took it, and its index there. A replay or a reload keeps both.
    load: int = 0
    order: int = 0
    size: int = 0
    modified: float | None = None
    version: str | None = None
    came_at: float | None = None
    # Keeps apart the error ids of input that is loaded more than once: for a file, how often it was loaded before;
    # for other sources a number that changes when they start again.
    delivery: int = 0
    partition: int | None = None
    start: int | None = None
    end: int | None = None
    # How many it must have, where the plan knows that.
    records: int | None = None
    # Where to read a file that a table has lost, if it has left the source.
    archived: ArchivedCopy | None = None
    # Only the first `size` bytes of the file are read: it has grown since a table lost them.
    is_prefix: bool = False
    checksum: Checksum | None = None
    # The paths that the file had when it was loaded before.
    former_paths: list[str] = Field(default_factory=list)
    # Its records are rows that their table no longer has; and whether it still has equal ones, which keep their keys.
    is_removed: bool = False
    has_twins: bool = False
    # Its records were loaded before. They are read again because they may give a key that a removed row gave too.
    is_sibling: bool = False
    # None where the order is that of loading.
    stated_placement: Placement | None = None

    @property
    def placement(self) -> Placement:
        return self.stated_placement or Placement.on_arrival(self.load, self.order)

    @property
    def label(self) -> str:
        return self.source if self.partition is None else f"{self.source} partition {self.partition}"

    def place(self, line: int | None) -> str:
        return self.label if line is None else f"{self.label} {'line' if self.partition is None else 'offset'} {line}"
