"""What reading shows about whole parts, beside their records."""

import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import BinaryIO, Self

from flow_defs.formats.input_file import InputFile
from flow_defs.records.batch import FileFault, StatedSum
from flow_defs.storage.store import Store, UnreadableError

_IN_MEMORY_BYTES = 1 << 20


class Findings:
    """Parts are known by their index."""

    def __init__(self) -> None:
        self.digests: dict[int, str] = {}
        self.faults: dict[int, FileFault] = {}
        # Of the parts that were read to their end.
        self.stated_sums: dict[int, list[StatedSum]] = {}
        self.lines_skipped: Counter[int] = Counter()
        self._skipped = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._skipped.close()

    @contextmanager
    def reading(
        self, name: str, part: int, reopen: Callable[[], AbstractContextManager[BinaryIO]]
    ) -> Iterator[InputFile]:
        """A fault of the file ends the block, and is noted."""
        file = InputFile(name, part, reopen, partial(self._skip, name, part))
        try:
            yield file
        except (FileFault, UnreadableError) as fault:
            # A new one, without the traceback whose frames hold the file's content.
            self.faults[part] = FileFault(str(fault), fault.detail)
        else:
            if file.sums:
                self.stated_sums[part] = file.sums

    def save_skipped_lines(self, store: Store, path: str) -> None:
        self._skipped.seek(0)
        with store.writing(path) as draft, draft.open("wb") as copy:
            shutil.copyfileobj(self._skipped, copy)

    def _skip(self, name: str, part: int, line: int, text: str) -> None:
        self.lines_skipped[part] += 1
        entry = json.dumps({"file": name, "line": line, "text": text}, ensure_ascii=False)
        self._skipped.write(f"{entry}\n".encode(errors="backslashreplace"))
