"""What staging tells the decision."""

from collections import Counter
from collections.abc import Sequence

from flow_defs.records.stored import Blob, Stored


class ChunkReport(Stored):
    rows: dict[str, list[Blob]] = {}
    rejects: list[Blob] = []
    # The records that passed, kept in case a reference turns out to be an orphan.
    records: list[Blob] = []
    counts: dict[str, int] = {}
    # By the part's index.
    read: dict[int, int] = {}
    extra_columns: dict[int, list[str]] = {}
    # The part and line of its first record.
    begins_at: tuple[int, int] = (0, 0)
    reused: bool = False

    @property
    def blobs(self) -> list[Blob]:
        return [*self.rejects, *self.records, *(blob for blobs in self.rows.values() for blob in blobs)]


class UnitReport(Stored):
    chunks: list[ChunkReport] = []
    digests: dict[int, str] = {}
    faults: dict[int, str] = {}
    # A step failed on the load as a whole; the exception's text is in the error store.
    failure: str | None = None
    failure_detail: str | None = None


class Staged:
    """All the units' reports as one."""

    def __init__(self, units: Sequence[UnitReport]) -> None:
        self.chunks = [chunk for unit in units for chunk in unit.chunks]
        if len(units) > 1:
            self.chunks.sort(key=lambda chunk: chunk.begins_at)
        self.digests = {part: digest for unit in units for part, digest in unit.digests.items()}
        self.faults = {part: fault for unit in units for part, fault in unit.faults.items()}
        self.failed_unit = next((unit for unit in units if unit.failure), None)
        self.counts: Counter[str] = Counter()
        self.read: Counter[int] = Counter()
        for chunk in self.chunks:
            self.counts.update(chunk.counts)
            self.read.update(chunk.read)
        self.rejects = [blob for chunk in self.chunks for blob in chunk.rejects]
        self.records = [blob for chunk in self.chunks for blob in chunk.records]
        self.extra_columns = {part: names for chunk in self.chunks for part, names in chunk.extra_columns.items()}

    def rows(self, target: str) -> list[Blob]:
        return [blob for chunk in self.chunks for blob in chunk.rows.get(target, ())]
