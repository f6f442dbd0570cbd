"""What reading shows about whole splits, beside their records."""

import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import BinaryIO, Self

from flow_defs.formats.input_file import InputFile
from flow_defs.formats.sightings import Sightings
from flow_defs.records.batch import FileFault, StatedSum
from flow_defs.storage.store import Store, UnreadableError

_IN_MEMORY_BYTES = 1 << 20


class Findings:
    """Splits are known by their index."""

    def __init__(self) -> None:
        self.digests: dict[int, str] = {}
        self.faults: dict[int, FileFault] = {}
        # Of the splits that were read to their end.
        self.stated_sums: dict[int, list[StatedSum]] = {}
        self.lines_skipped: Counter[int] = Counter()
        self.sightings = Sightings()
        self._skipped = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._skipped.close()

    @contextmanager
    def reading(
        self, name: str, split: int, reopen: Callable[[], AbstractContextManager[BinaryIO]]
    ) -> Iterator[InputFile]:
        """A fault of the file ends the block, and is noted."""
        file = InputFile(name, split, reopen, partial(self._skip, name, split))
        try:
            yield file
        except (FileFault, UnreadableError) as fault:
            # A new one, without the traceback whose frames hold the file's content.
            self.faults[split] = FileFault(str(fault), fault.detail)
        else:
            if file.sums:
                self.stated_sums[split] = file.sums

    def save_skipped_lines(self, store: Store, path: str) -> None:
        self._skipped.seek(0)
        with store.writing(path) as draft, draft.open("wb") as copy:
            shutil.copyfileobj(self._skipped, copy)

    def _skip(self, name: str, split: int, line: int, text: str, member: str | None = None) -> None:
        self.lines_skipped[split] += 1
        entry = json.dumps(
            {"file": name, **({"member": member} if member else {}), "line": line, "text": text}, ensure_ascii=False
        )
        self._skipped.write(f"{entry}\n".encode(errors="backslashreplace"))
