"""Reading a Delta table's log through deltalake, and writing its entries.

deltalake's own commits percent-encode the path of a removed file, which then never matches one that Spark has added.
"""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import polars as pl
from deltalake import CommitProperties, DeltaTable, Schema
from deltalake.exceptions import DeltaError, DeltaProtocolError, TableNotFoundError
from pydantic_core import to_json

from flow_defs.problems import OutageError
from flow_defs.storage.local import flush
from flow_defs.storage.store import ChangedError, Entry, Store
from flow_defs.targets.change import Marker
from flow_defs.targets.delta.expiry import LogListing
from flow_defs.targets.delta.log_tail import ENGINE, HINT, LOG_FOLDER, checkpoint_name, entry_name, link_tail
from flow_defs.targets.snapshot import DataFile
from flow_defs.targets.table import CannotCommitError

KEY_PROPERTY = "flow.key"
_TYPE_PROPERTY = "flow.type"
_DELTA_TYPES = {"int": "long", "float": "double", "bool": "boolean", "json": "string"}
_FLOW_TYPES = {"long": "int", "double": "float", "boolean": "bool"}
# Commits name finished files, so nothing would apply a constraint, a generated column or a deletion vector.
_PLAIN_FEATURES = {"appendOnly", "invariants", "vacuumProtocolCheck", "v2Checkpoint"}
# Under delta.setTransactionRetentionDuration, Spark drops a marker whose time is old or missing. This is the year 9999.
_NEVER_EXPIRES = 253_402_300_799_000
_CHECKPOINT_INTERVAL = 10
# A table is busy if it has made its recent checkpoints in that time. Then it keeps few of the earlier ones.
_RECENT_CHECKPOINTS, _BUSY_SECONDS, _CHECKPOINTS_FOR_ONE_KEPT = 10, 3600, 100
# The `rows` of a file whose writer kept no statistics.
UNCOUNTED = -1

Action = dict[str, dict[str, Any]]


def app_id(pipeline: str) -> str:
    return f"flow_defs:{pipeline}"


def fields_of(delta: DeltaTable) -> list[dict[str, Any]]:
    fields: list[dict[str, Any]] = json.loads(delta.schema().to_json())["fields"]
    return fields


def columns_of(delta: DeltaTable) -> dict[str, str]:
    return {
        field["name"]: field["metadata"].get(_TYPE_PROPERTY) or _FLOW_TYPES.get(str(field["type"]), str(field["type"]))
        for field in fields_of(delta)
    }


def _schema_text(columns: Mapping[str, str], stored: Sequence[dict[str, Any]] = ()) -> str:
    """A stored column keeps its comment and its NOT NULL."""
    known = {field["name"]: field for field in stored}
    fields = []
    for name, kind in columns.items():
        field = known.get(name, {"name": name, "nullable": True, "metadata": {}})
        metadata = {key: value for key, value in field["metadata"].items() if key != _TYPE_PROPERTY}
        metadata |= {_TYPE_PROPERTY: kind} if kind == "json" else {}
        fields.append(field | {"type": _DELTA_TYPES.get(kind, kind), "metadata": metadata})
    return json.dumps({"type": "struct", "fields": fields})


def data_files(delta: DeltaTable) -> list[DataFile]:
    """In the order of their names, which begin with the number of the load that brought their rows."""
    actions = pl.DataFrame(delta.get_add_actions())
    if actions.is_empty():
        return []
    partitions: list[dict[str, str | None]] = [{}] * actions.height
    if delta.metadata().partition_columns:
        partitions = actions["partition"].struct.unnest().cast(pl.String).to_dicts()
    files = [
        DataFile(
            path=unquote(path),
            size=size,
            rows=UNCOUNTED if rows is None else rows,
            partition=partition,
            logged_as=path if "%" in path else None,
        )
        for (path, size, rows), partition in zip(
            actions.select("path", "size_bytes", "num_records").iter_rows(), partitions, strict=True
        )
    ]
    return sorted(files, key=lambda file: file.path)


class Log:
    def __init__(self, store: Store, name: str, scratch: Path) -> None:
        self._store = store
        self._scratch = scratch
        self._name = name
        self._local_folder = store.local_path / name if store.local_path else None
        self._uri = self._local_folder.as_uri() if self._local_folder else quote(store.locate(name), safe=":/")
        self.location = store.locate(name)
        # The table as it was last opened, and the file of that version's entry.
        self._opened: tuple[DeltaTable, Entry] | None = None

    def open(self, version: int | None = None) -> DeltaTable | None:
        """For its state and files; it may know nothing of earlier versions.

        A load asks a dozen times. A remote table is not kept, since its credentials may expire.
        """
        if self._opened and version in (None, self._opened[0].version()) and self._is_current(*self._opened):
            return self._opened[0]
        delta = self._read(version, self._tail(version))
        if delta and self._local_folder and version is None:
            last_entry = self._store.entry(self._entry_path(delta.version()))
            self._opened = (delta, last_entry) if last_entry else None
        return delta

    def _is_current(self, delta: DeltaTable, last_entry: Entry) -> bool:
        return not self.has_entry(delta.version() + 1) and self._store.entry(last_entry.path) == last_entry

    def open_whole(self, version: int | None = None) -> DeltaTable | None:
        """For what needs all of the log, or the table's real place."""
        return self._read(version, None)

    def history(self, up_to: int | None = None, limit: int | None = None) -> list[dict[str, Any]]:
        delta = self.open_whole(up_to)
        with self.outages():
            return list(delta.history(limit)) if delta else []

    def _tail(self, version: int | None) -> Path | None:
        with self.outages():
            return link_tail(self._local_folder, version, self._scratch) if self._local_folder else None

    def _read(self, version: int | None, tail: Path | None) -> DeltaTable | None:
        # deltalake would make the folder of a table that it does not find.
        if self._local_folder and not (self._local_folder / LOG_FOLDER).is_dir():
            return None
        with self.outages(), self._store.object_store_options() as options:
            try:
                return DeltaTable(tail.as_uri() if tail else self._uri, version=version, storage_options=options)
            except TableNotFoundError:
                return None

    def has_entry(self, version: int) -> bool:
        return self._store.entry(self._entry_path(version)) is not None

    def reaches(self, version: int) -> bool:
        """Whether the log has what it takes to open that version."""
        return self.has_entry(0) or LogListing(self._store, self._name).reaches(version)

    def entry(self, version: int) -> list[Action] | None:
        """None once the log has been cleaned up to there."""
        with suppress(ChangedError):
            return [
                json.loads(line) for line in self._store.read(self._entry_path(version)).splitlines() if line.strip()
            ]
        return None

    def create(self, columns: Mapping[str, str], key: Sequence[str], partition_columns: Sequence[str]) -> None:
        with self.outages(), self._store.object_store_options() as options:
            if self._local_folder:
                self._local_folder.mkdir(parents=True, exist_ok=True)
            DeltaTable.create(
                self._uri,
                Schema.from_json(_schema_text(columns)),
                partition_by=list(partition_columns),
                name=self._name,
                configuration={KEY_PROPERTY: json.dumps(list(key))},
                raise_if_key_not_exists=False,
                storage_options=options,
                commit_properties=CommitProperties(max_commit_retries=0),
            )
            # deltalake does not flush, and the ledger must not outlive the table in a power cut.
            if self._store.local_path:
                flush(self._store.local_path / self._entry_path(0))

    def require_plain(self, delta: DeltaTable) -> None:
        protocol = delta.protocol()
        features = {str(name) for name in protocol.writer_features or ()} - _PLAIN_FEATURES
        if any("delta.invariants" in field["metadata"] for field in fields_of(delta)):
            features.add("invariants")
        if features or 2 < protocol.min_writer_version < 7:
            raise CannotCommitError(
                f"The Delta table {self._name} uses {', '.join(sorted(features)) or 'constraints or a change feed'}, "
                "which Flow Defs does not keep up. Use a table that Flow Defs made."
            )

    def commit(
        self,
        delta: DeltaTable,
        add: Iterable[tuple[DataFile, str]],
        remove: Sequence[DataFile],
        marker: Marker | None = None,
        *,
        columns: Mapping[str, str] | None = None,
        changes_data: bool = True,
    ) -> int:
        """Writes the version after `delta`, or raises OutageError if someone else has.

        Each added file comes with its statistics. With `columns`, those become the table's.
        """
        now, version = int(time.time() * 1000), delta.version() + 1
        operation = "CHANGE COLUMN" if columns else "WRITE" if changes_data else "OPTIMIZE"
        about = {"timestamp": now, "operation": operation, "operationParameters": {}, "engineInfo": ENGINE}
        actions: list[Action] = [{"commitInfo": about | {"readVersion": delta.version()}}]
        if marker:
            actions[0]["commitInfo"] |= {"flow.pipeline": marker.pipeline, "flow.load": marker.load}
            actions.append(
                {"txn": {"appId": app_id(marker.pipeline), "version": marker.load, "lastUpdated": _NEVER_EXPIRES}}
            )
        if columns:
            actions.append({"metaData": _metadata(delta, columns)})
        for file in remove:
            removed = {"deletionTimestamp": now, "extendedFileMetadata": True}
            actions.append({"remove": _file_action(file, changes_data) | removed})
        for file, statistics in add:
            added = {"modificationTime": now, "stats": statistics}
            actions.append({"add": _file_action(file, changes_data) | added})
        try:
            # Plain UTF-8: deltalake reads some escaped surrogate pairs as other characters.
            with self._store.writing(self._entry_path(version), replace=False) as draft:
                draft.write_bytes(b"".join(to_json(action) + b"\n" for action in actions))
        except FileExistsError:
            raise OutageError(f"Another writer has committed version {version} of {self._name} meanwhile.") from None
        self._checkpoint(delta, version)
        return version

    def _checkpoint(self, before: DeltaTable, version: int) -> None:
        stated = before.metadata().configuration.get("delta.checkpointInterval", "")
        interval = int(stated) if stated.isdigit() and int(stated) else _CHECKPOINT_INTERVAL
        if (version + 1) % interval:
            return
        # First, so that the hint stays the log's last change, which spares the next load a listing.
        self._drop_surplus_checkpoint(version - _RECENT_CHECKPOINTS * interval, interval)
        tail = self._tail(version)
        with self.outages():
            if delta := self._read(version, tail):
                delta.create_checkpoint()
            # Another writer may have made it first.
            if tail and (tail / LOG_FOLDER / HINT).exists():
                for name in (checkpoint_name(version), HINT):
                    self._store.write(self._path(name), (tail / LOG_FOLDER / name).read_bytes())

    def _drop_surplus_checkpoint(self, version: int, interval: int) -> None:
        """Each lists a week's replaced files, so a busy table would have gigabytes of them by the daily sweep."""
        if version < 1 or (version + 1) % (_CHECKPOINTS_FOR_ONE_KEPT * interval) == 0:
            return
        checkpoint = self._store.entry(self._path(checkpoint_name(version)))
        # Without the entry before it, the log starts there.
        if checkpoint and checkpoint.modified > time.time() - _BUSY_SECONDS and self.has_entry(version - 1):
            self._store.delete([checkpoint.path])

    @contextmanager
    def outages(self) -> Iterator[None]:
        try:
            yield
        except DeltaProtocolError as error:
            raise CannotCommitError(f"The Delta table {self._name} cannot be used: {error}") from None
        except (DeltaError, OSError) as error:
            raise OutageError(f"Could not use the Delta table {self._name}: {error}") from None

    def _entry_path(self, version: int) -> str:
        return self._path(entry_name(version))

    def _path(self, name: str) -> str:
        return f"{self._name}/{LOG_FOLDER}/{name}"


def _file_action(file: DataFile, changes_data: bool) -> dict[str, Any]:
    path = file.logged_as or file.path
    return {"path": path, "partitionValues": file.partition, "size": file.size, "dataChange": changes_data}


def _metadata(delta: DeltaTable, columns: Mapping[str, str]) -> dict[str, Any]:
    stored = delta.metadata()
    return {
        "id": str(stored.id),
        "name": stored.name,
        "description": stored.description,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": _schema_text(columns, fields_of(delta)),
        "partitionColumns": stored.partition_columns,
        "configuration": stored.configuration,
        "createdTime": stored.created_time,
    }
