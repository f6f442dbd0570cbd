"""The files that a load merges by itself. Only neighbours are merged, so that rows keep their order."""

from collections import Counter
from itertools import pairwise
from operator import attrgetter

from flow_defs.storage.tiers import worth_merging
from flow_defs.targets.delta.data_files import DataFiles
from flow_defs.targets.snapshot import DataFile, Snapshot

# A chunk of a large load is more than either.
_SMALL_ROWS, _SMALL_BYTES = 50_000, 2 << 20
# In one partition: with the first, merging pays; with the second, it is done at any price.
_MANY, _TOO_MANY = 16, 64


def groups_to_merge(snapshot: Snapshot) -> list[list[DataFile]]:
    small = [file for file in snapshot.files if file.rows < _SMALL_ROWS and file.size < _SMALL_BYTES]
    counts = Counter(map(_partition, small))
    crowded = [file for file in small if _MANY <= counts[_partition(file)] < _TOO_MANY]
    runs = list(DataFiles.neighbours(snapshot, crowded))
    # Small files that lie singly between large ones are no reason to merge the newest two after every load.
    groups = [worth_merging(run, attrgetter("rows")) for run in runs if len(run) >= _MANY]
    if overcrowded := [file for file in small if counts[_partition(file)] >= _TOO_MANY]:
        groups += _with_large_neighbours(snapshot, overcrowded)
    return [group for group in groups if len(group) > 1]


def _with_large_neighbours(snapshot: Snapshot, small: list[DataFile]) -> list[list[DataFile]]:
    """Each run of small files, and a lone one with the file before it."""
    by_partition = sorted(snapshot.files, key=_partition)
    before = {file.path: earlier for earlier, file in pairwise(by_partition) if earlier.partition == file.partition}
    paths, groups = {file.path for file in small}, []
    for run in DataFiles.neighbours(snapshot, small):
        earlier = before.get(run[0].path)
        groups.append([earlier, *run] if len(run) == 1 and earlier and earlier.path not in paths else run)
    return groups


def _partition(file: DataFile) -> str:
    return repr(file.partition)
