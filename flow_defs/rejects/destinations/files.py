"""A `files` system: one JSON Lines file for each batch."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from flow_defs.problems import OutageError
from flow_defs.rejects.destinations.pacing import seconds_for, within
from flow_defs.rejects.destinations.sink import Outgoing
from flow_defs.spec.runtime import Destination
from flow_defs.spec.systems import FilesSystem
from flow_defs.storage.locations import open_store


class FilesSink:
    max_record_bytes: int | None = None

    def __init__(self, destination: Destination, system: FilesSystem, root: Path, patience: float) -> None:
        self._store = open_store(system.url, root, system, is_private=True)
        self._destination = destination
        self._patience = patience

    def send(self, batch: str, records: Sequence[Outgoing]) -> None:
        path = batch_path(self._destination, batch)
        try:
            within(seconds_for(records, self._patience), lambda: self._write(path, json_lines(records)))
        except TimeoutError:
            raise OutageError(f"Could not write {self._store.locate(path)}: no answer.") from None
        except ValueError:
            raise OutageError(f"The endpoint_url or region of '{self._destination.system}' is not valid.") from None

    def _write(self, path: str, content: bytes) -> None:
        self._store.write(path, content)


class CreatingFilesSink(FilesSink):
    """For Cloud Storage, where replacing a file would take the right to delete."""

    def _write(self, path: str, content: bytes) -> None:
        # An earlier try has got through.
        with suppress(FileExistsError), self._store.writing(path, replace=False) as draft:
            draft.write_bytes(content)


def batch_path(destination: Destination, batch: str) -> str:
    return str(PurePosixPath(destination.path or "", f"{batch}.jsonl"))


def json_lines(records: Sequence[Outgoing]) -> bytes:
    return b"".join(record.body + b"\n" for record in records)
