"""A split: the unit of input that a load is planned in."""

from flow_defs.records.stored import Stored


class ArchivedCopy(Stored):
    """A file in an archive."""

    url: str
    path: str
    version: str


class Split(Stored):
    """One file, offset range, request or table increment of a load. The hidden column SPLIT has its index."""

    # The path, topic or table.
    source: str
    # Its place among all splits ever loaded. Input that is replayed or loaded again keeps its first place.
    load: int = 0
    order: int = 0
    size: int = 0
    modified: float | None = None
    version: str | None = None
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

    @property
    def label(self) -> str:
        return self.source if self.partition is None else f"{self.source} partition {self.partition}"

    def place(self, line: int | None) -> str:
        return self.label if line is None else f"{self.label} {'line' if self.partition is None else 'offset'} {line}"
