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
    # By the split's index.
    read: dict[int, int] = {}
    extra_columns: dict[int, list[str]] = {}
    tallies: dict[int, Tally] = {}
    # The split and line of its first record.
    begins_at: tuple[int, int] = (0, 0)
    reused: bool = False

    @property
    def blobs(self) -> list[Blob]:
        return [*self.rejects, *self.records, *(blob for blobs in self.rows.values() for blob in blobs)]


class TaskReport(Stored):
    chunks: list[ChunkReport] = []
    digests: dict[int, str] = {}
    faults: dict[int, str] = {}
    stated_sums: dict[int, list[StatedSum]] = {}
    lines_skipped: dict[int, int] = {}
    # Their copy, in the staging store.
    skipped_file: str | None = None
    # A step failed on these splits, or without any on the load as a whole.
    failure: str | None = None
    blamed: list[int] = []


class Staged:
    """All the tasks' reports as one."""

    def __init__(self, tasks: Sequence[TaskReport], fields: Mapping[str, SchemaField]) -> None:
        self.chunks = [chunk for task in tasks for chunk in task.chunks]
        if len(tasks) > 1:
            self.chunks.sort(key=lambda chunk: chunk.begins_at)
        self.digests = {split: digest for task in tasks for split, digest in task.digests.items()}
        self.failed_task = next((task for task in tasks if task.failure), None)
        stated = {split: sums for task in tasks if not self.failed_task for split, sums in task.stated_sums.items()}
        self.faults = faults_of(added_up(chunk.tallies for chunk in self.chunks), stated, fields)
        self.faults |= {split: fault for task in tasks for split, fault in task.faults.items()}
        self.lines_skipped = {
            split: count for task in tasks for split, count in task.lines_skipped.items() if split not in self.faults
        }
        self.skipped_files = [task.skipped_file for task in tasks if task.skipped_file]
        self.counts: Counter[str] = Counter()
        self.read: Counter[int] = Counter()
        for chunk in self.chunks:
            self.counts.update(chunk.counts)
            self.read.update(chunk.read)
        self.rejects = [blob for chunk in self.chunks for blob in chunk.rejects]
        self.records = [blob for chunk in self.chunks for blob in chunk.records]
        self.extra_columns = {split: names for chunk in self.chunks for split, names in chunk.extra_columns.items()}

    def rows(self, target: str) -> list[Blob]:
        return [blob for chunk in self.chunks for blob in chunk.rows.get(target, ())]
