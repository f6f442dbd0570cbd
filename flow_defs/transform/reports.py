"""What staging tells the decision."""

from collections import Counter
from collections.abc import Mapping, Sequence

from flow_defs.formats.sightings import Sightings, batch_faults
from flow_defs.records.batch import StatedSum, TextBatch
from flow_defs.records.hidden_columns import SPLIT
from flow_defs.records.stored import Blob, Stored
from flow_defs.spec.fields import SchemaField
from flow_defs.transform.tally import Tally, added_up, faults_of

# In front of a target's name, among a chunk's rows: the scopes that records or paths name; rejected records' keys.
SCOPES = "scopes of "
HELD = "held in "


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

    def note_read(self, batch: TextBatch) -> None:
        if batch.places.height:
            self.begins_at = batch.places.row(0)
        for places in (batch.places, batch.damaged):
            for split, count in places[SPLIT].rle().struct.unnest().select("value", "len").iter_rows():
                self.read[split] = self.read.get(split, 0) + count
        self.extra_columns |= {split: list(names) for split, names in batch.extra_columns.items() if names}

    @property
    def blobs(self) -> list[Blob]:
        return [*self.rejects, *self.records, *(blob for blobs in self.rows.values() for blob in blobs)]


class TaskReport(Stored):
    chunks: list[ChunkReport] = []
    # Those that belong to no one chunk.
    rows: dict[str, list[Blob]] = {}
    digests: dict[int, str] = {}
    faults: dict[int, str] = {}
    stated_sums: dict[int, list[StatedSum]] = {}
    sightings: Sightings = Sightings()
    lines_skipped: dict[int, int] = {}
    # Their copy, in the staging store.
    skipped_file: str | None = None
    # For each split that has one, the line of a rejected record whose key is needed and cannot be read.
    unknown_keys: dict[int, int | None] = {}
    # A step failed on these splits, or without any on the load as a whole.
    failure: str | None = None
    blamed: list[int] = []


class Staged:
    """All the tasks' reports as one."""

    def __init__(self, tasks: Sequence[TaskReport], fields: Mapping[str, SchemaField]) -> None:
        self.chunks = [chunk for task in tasks for chunk in task.chunks]
        if len(tasks) > 1:
            self.chunks.sort(key=lambda chunk: chunk.begins_at)
        self._tasks = tasks
        self.failed_task = next((task for task in tasks if task.failure), None)
        self.counts: Counter[str] = Counter()
        self.rejects: list[Blob] = []
        self.records: list[Blob] = []
        self.skipped_files: list[str] = []
        # These are by the split's index.
        self.read: Counter[int] = Counter()
        self.extra_columns: dict[int, list[str]] = {}
        self.digests: dict[int, str] = {}
        self.lines_skipped: dict[int, int] = {}
        self.unknown_keys = {split: line for task in tasks for split, line in task.unknown_keys.items()}
        self.faults = self._faults(tasks, fields)
        for chunk in self.chunks:
            self.counts.update(chunk.counts)
            self.read.update(chunk.read)
            self.rejects += chunk.rejects
            self.records += chunk.records
            self.extra_columns |= chunk.extra_columns
        for task in tasks:
            self.digests |= task.digests
            self.lines_skipped |= {split: n for split, n in task.lines_skipped.items() if split not in self.faults}
            self.skipped_files += filter(None, [task.skipped_file])

    def _faults(self, tasks: Sequence[TaskReport], fields: Mapping[str, SchemaField]) -> dict[int, str]:
        """What reading found, and what only a split's tallies show."""
        stated_sums: dict[int, list[StatedSum]] = {}
        read_faults: dict[int, str] = {}
        for task in tasks:
            read_faults |= task.faults
            # After a failed step, some records were never added up.
            if self.failed_task is None:
                stated_sums |= task.stated_sums
        if self.failed_task is None:
            read_faults |= batch_faults(task.sightings for task in tasks)
        return faults_of(added_up(chunk.tallies for chunk in self.chunks), stated_sums, fields) | read_faults

    def rows(self, target: str) -> list[Blob]:
        found = (*(chunk.rows for chunk in self.chunks), *(task.rows for task in self._tasks))
        return [blob for rows in found for blob in rows.get(target, ())]
