"""What staging tells the decision."""

from collections import Counter
from collections.abc import Mapping, Sequence

from flow_defs.records.batch import StatedSum
from flow_defs.records.stored import Blob, Stored
from flow_defs.spec.fields import SchemaField
from flow_defs.transform.tally import Tally, added_up, faults_of


class ChunkReport(Stored):
    rows: dict[str, list[Blob]] = {}
    rejects: list[Blob] = []
    # The records that passed, kept in case a reference turns out to be an orphan.
    records: list[Blob] = []
    counts: dict[str, int] = {}
    # By the part's index.
    read: dict[int, int] = {}
    extra_columns: dict[int, list[str]] = {}
    tallies: dict[int, Tally] = {}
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
    stated_sums: dict[int, list[StatedSum]] = {}
    lines_skipped: dict[int, int] = {}
    # Their copy, in the staging store.
    skipped_file: str | None = None
    # A step failed on these parts, or without any on the load as a whole.
    failure: str | None = None
    blamed: list[int] = []


class Staged:
    """All the units' reports as one."""

    def __init__(self, units: Sequence[UnitReport], fields: Mapping[str, SchemaField]) -> None:
        self.chunks = [chunk for unit in units for chunk in unit.chunks]
        if len(units) > 1:
            self.chunks.sort(key=lambda chunk: chunk.begins_at)
        self.digests = {part: digest for unit in units for part, digest in unit.digests.items()}
        self.failed_unit = next((unit for unit in units if unit.failure), None)
        stated = {part: sums for unit in units if not self.failed_unit for part, sums in unit.stated_sums.items()}
        self.faults = faults_of(added_up(chunk.tallies for chunk in self.chunks), stated, fields)
        self.faults |= {part: fault for unit in units for part, fault in unit.faults.items()}
        self.lines_skipped = {
            part: count for unit in units for part, count in unit.lines_skipped.items() if part not in self.faults
        }
        self.skipped_files = [unit.skipped_file for unit in units if unit.skipped_file]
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
