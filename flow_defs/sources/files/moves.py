"""Finds the loaded files that have another path now, so that they are not loaded again."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.records import Delivery, LoadId
from flow_defs.sources.files.after import after_action
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.growth import takes_growth
from flow_defs.sources.files.likeness import Likeness, LikenessJudge
from flow_defs.sources.files.source_paths import AmbiguousPathError
from flow_defs.sources.run import Run
from flow_defs.storage.store import ChangedError, UnreadableError

# Up to here it is quicker to look at each than to read the new file once more.
_MANY_OF_ONE_SIZE = 20


class Moves:
    def __init__(self, run: Run, collection: FileCollection) -> None:
        self._ledger = run.services.ledger
        self._name = run.pipeline.name
        self._after = after_action(run.pipeline, run.runtime)
        # A file may get more lines before it is moved, as a rotated log does.
        self._may_grow = takes_growth(run)
        self._judge = LikenessJudge(run, collection)
        # By the new path, the loaded files that it may or may not be.
        self._doubts: dict[str, list[str]] = defaultdict(list)
        self._origins: set[str] = set()
        self._collection = collection
        has_loaded = self._ledger.pipelines.get(self._name).last_committed is not None
        waiting = self._ledger.files.with_status(self._name, "pending", "failed") if has_loaded else []
        self._arrived = [file for file in waiting if not file.is_loaded]

    @property
    def doubts(self) -> dict[str, str]:
        """By the new path, one that has not turned up elsewhere."""
        return {new: old for new, paths in self._doubts.items() for old in paths if old not in self._origins}

    def follow(self, holder: LoadId) -> list[str]:
        """Gives notes."""
        if not self._arrived:
            return []
        ledger, name = self._ledger, self._name
        paths = self._paths_of_like_files()
        if self._may_grow:
            since = min(file.changed_at for file in self._arrived)
            paths |= {file.path for file in (*self._arrived, *ledger.files.gone_since(name, since))}
        loaded = ledger.deliveries.by_path(name, paths)
        left = {path: file for path, file in ledger.files.named(name, loaded).items() if not file.is_loaded}
        moves = self._to_free_paths(dict(self._find_moves(left, loaded)))
        moved = [
            replace(delivery, path=file.path, former_paths=delivery.paths, moved_in=holder.number)
            for path, file in moves.items()
            for delivery in loaded[path]
        ]
        if moved:
            with ledger.fenced(holder):
                ledger.deliveries.move(name, moved)
                ledger.files.change(name, moves, lambda file: file.searched_for(is_in_archive=True))
                ledger.files.save(name, list(self._as_loaded(moves, loaded)))
        return [f"{path} was moved to {file.path}." for path, file in moves.items()]

    def _paths_of_like_files(self) -> set[str]:
        """Those that were loaded with the size of a new file or, where that is true of many, with its bytes."""
        deliveries, sizes = self._ledger.deliveries, {file.size for file in self._arrived}
        paths = deliveries.paths_by_size(self._name, sizes, most=_MANY_OF_ONE_SIZE * len(self._arrived))
        if paths is not None:
            return set(paths)
        digests = []
        for file in self._arrived:
            with suppress(ChangedError, UnreadableError):
                digests.append(self._collection.contents.digest(file.path, file.version))
        return {delivery.path for same in deliveries.by_digest(self._name, digests).values() for delivery in same}

    def _find_moves(
        self, left: Mapping[str, FileRecord], loaded: Mapping[str, Sequence[Delivery]]
    ) -> Iterator[tuple[str, FileRecord]]:
        """`left` has the paths that may have lost the bytes that were loaded from them."""
        by_content: dict[int, dict[str, list[Delivery]]] = defaultdict(lambda: defaultdict(list))
        for path in left:
            by_content[loaded[path][-1].size][loaded[path][-1].digest].append(loaded[path][-1])
        owners = {size: {d.path for same in by_digest.values() for d in same} for size, by_digest in by_content.items()}
        taken = self._origins
        for file in self._arrived:
            possible = owners if self._may_grow else [file.size]
            sizes = [size for size in possible if owners.get(size, {file.path}) != {file.path}]
            with suppress(ChangedError, UnreadableError, AmbiguousPathError):
                digests = self._collection.contents.digests_at(file, sizes) if sizes else {}
                same = (d for size in reversed(digests) for d in by_content[size].get(digests[size], ()))
                origins = (d.path for d in same if d.path not in taken and self._has_moved(d, left[d.path], file))
                if origin := next(origins, None):
                    taken.add(origin)
                    self._doubts.pop(file.path, None)
                    yield origin, file

    def _has_moved(self, delivery: Delivery, old: FileRecord, new: FileRecord) -> bool:
        """The new file begins with the delivery's bytes."""
        if old.path == new.path or (new.size and not delivery.size):
            return False
        likeness = self._judge.of(delivery, new, is_name_reused=not old.is_gone)
        # This comes last, since it may read the old file.
        if likeness is Likeness.OTHER_FILE or not self._has_left(delivery, old, new):
            return False
        if likeness is Likeness.IN_DOUBT:
            self._doubts[new.path].append(delivery.path)
        return likeness is Likeness.SAME_FILE

    def _has_left(self, delivery: Delivery, old: FileRecord, new: FileRecord) -> bool:
        """Whether the loaded bytes left their path in time to be those of the new file."""
        if not old.is_gone:
            return self._collection.contents.digests_at(old, [delivery.size]).get(delivery.size) != delivery.digest
        if not old.changed_at:
            # A run has archived or deleted it, so its bytes have come again.
            return False
        return old.changed_at >= new.changed_at or delivery.modified == new.modified

    def _to_free_paths(self, moves: dict[str, FileRecord]) -> dict[str, FileRecord]:
        """A file that takes the name of another loaded file is a new version of that, unless that has moved too."""
        occupied = set(self._ledger.deliveries.by_path(self._name, (file.path for file in moves.values())))
        while blocked := [path for path, file in moves.items() if file.path in occupied and file.path not in moves]:
            moves = {path: file for path, file in moves.items() if path not in blocked}
        return moves

    def _as_loaded(
        self, moves: Mapping[str, FileRecord], loaded: Mapping[str, Sequence[Delivery]]
    ) -> Iterator[FileRecord]:
        current = self._ledger.files.named(self._name, (file.path for file in moves.values()))
        for path, file in moves.items():
            last = loaded[path][-1]
            if file.size == last.size and not last.awaits_reload and current[file.path].version == file.version:
                yield replace(current[file.path].changed(last.digest, self._after), note=f"Moved from {path}.")
