"""Reading and writing a Delta table's log, through deltalake."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote

import polars as pl
from deltalake import CommitProperties, DeltaTable, Field, PostCommitHookProperties, Schema, Transaction
from deltalake.exceptions import DeltaError, DeltaProtocolError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction

from flow_defs.spec.problems import OutageError
from flow_defs.storage.local import LocalStore, flush
from flow_defs.storage.store import Store
from flow_defs.targets.change import Marker
from flow_defs.targets.frozen import DataFile
from flow_defs.targets.table import CannotCommitError

KEY_PROPERTY = "flow.key"
_TYPE_PROPERTY = "flow.type"
_DELTA_TYPES = {"int": "long", "float": "double", "bool": "boolean", "json": "string"}
_FLOW_TYPES = {"long": "int", "double": "float", "boolean": "bool"}
# Commits name finished files, so nothing would apply a constraint, a generated column or a deletion vector.
_PLAIN_FEATURES = {"appendOnly", "invariants", "vacuumProtocolCheck", "v2Checkpoint"}


def app_id(pipeline: str) -> str:
    return f"flow_defs:{pipeline}"


def delta_schema(columns: Mapping[str, str]) -> Schema:
    return Schema([delta_field(name, kind) for name, kind in columns.items()])


def delta_field(name: str, kind: str) -> Field:
    return Field(name, _DELTA_TYPES.get(kind, kind), metadata={_TYPE_PROPERTY: kind} if kind == "json" else {})  # type: ignore[arg-type]


def columns_of(snapshot: DeltaTable) -> dict[str, str]:
    return {
        field["name"]: field["metadata"].get(_TYPE_PROPERTY) or _FLOW_TYPES.get(str(field["type"]), str(field["type"]))
        for field in json.loads(snapshot.schema().to_json())["fields"]
    }


def data_files(snapshot: DeltaTable) -> list[DataFile]:
    """In the order of their names, which begin with the number of the load that brought their rows."""
    actions = pl.DataFrame(snapshot.get_add_actions())
    if actions.is_empty():
        return []
    partitions: list[dict[str, str | None]] = [{}] * actions.height
    if snapshot.metadata().partition_columns:
        partitions = actions["partition"].struct.unnest().cast(pl.String).to_dicts()
    files = [
        DataFile(path=unquote(path), size=size, rows=rows or 0, partition=partition)
        for (path, size, rows), partition in zip(
            actions.select("path", "size_bytes", "num_records").iter_rows(), partitions, strict=True
        )
    ]
    return sorted(files, key=lambda file: file.path)


class Log:
    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._name = name
        self.location = store.locate(name)

    def open(self, version: int | None = None) -> DeltaTable | None:
        # deltalake would make the folder of a table that it does not find.
        if isinstance(self._store, LocalStore) and not (self._store.root / self._name / "_delta_log").is_dir():
            return None
        with self.outages():
            try:
                return DeltaTable(self._uri(), version=version, storage_options=self._storage_options())
            except TableNotFoundError:
                return None

    def create(self, columns: Mapping[str, str], key: Sequence[str], partition_columns: Sequence[str]) -> None:
        with self.outages():
            if isinstance(self._store, LocalStore):
                (self._store.root / self._name).mkdir(parents=True, exist_ok=True)
            DeltaTable.create(
                self._uri(),
                delta_schema(columns),
                partition_by=list(partition_columns),
                name=self._name,
                configuration={KEY_PROPERTY: json.dumps(list(key))},
                raise_if_key_not_exists=False,
                storage_options=self._storage_options(),
                commit_properties=CommitProperties(max_commit_retries=0),
            )

    def require_plain(self, snapshot: DeltaTable) -> None:
        protocol = snapshot.protocol()
        features = {str(name) for name in protocol.writer_features or ()} - _PLAIN_FEATURES
        if features or 2 < protocol.min_writer_version < 7:
            raise CannotCommitError(
                f"The Delta table {self._name} uses {', '.join(sorted(features)) or 'constraints or a change feed'}, "
                "which Flow Defs does not keep up. Use a table that Flow Defs made."
            )

    def commit(
        self,
        snapshot: DeltaTable,
        add: Sequence[DataFile],
        remove: Sequence[DataFile],
        marker: Marker | None = None,
        *,
        columns: Mapping[str, str] | None = None,
        changes_data: bool = True,
    ) -> int:
        """Writes the version after `snapshot`, or raises OutageError if someone else has.

        With `columns`, `add` takes the place of every file, under that schema.
        """
        now = int(time.time() * 1000)
        actions: list[AddAction | RemoveAction] = [
            AddAction(file.path, file.size, file.partition, now, changes_data, json.dumps({"numRecords": file.rows}))
            for file in add
        ]
        actions += [
            RemoveAction(file.path, changes_data, now, size=file.size, partition_values=file.partition)
            for file in remove
        ]
        # With its own retries, deltalake would commit on top of a version that this attempt never saw.
        properties = CommitProperties(max_commit_retries=0)
        if marker:
            properties.app_transactions = [Transaction(app_id(marker.pipeline), marker.load)]
            properties.custom_metadata = {"flow.pipeline": marker.pipeline, "flow.load": marker.load}
        version = snapshot.version() + 1
        with self.outages():
            snapshot.create_write_transaction(
                actions,
                "overwrite" if columns else "append",
                delta_schema(columns) if columns else snapshot.schema(),
                partition_by=snapshot.metadata().partition_columns,
                commit_properties=properties,
                # A pipeline that reads this table, or a recovery, may need any earlier version.
                post_commithook_properties=PostCommitHookProperties(cleanup_expired_logs=False),
            )
            self._make_durable(version)
        return version

    @contextmanager
    def outages(self) -> Iterator[None]:
        try:
            yield
        except DeltaProtocolError as error:
            raise CannotCommitError(f"The Delta table {self._name} cannot be used: {error}") from None
        except (DeltaError, OSError) as error:
            raise OutageError(f"Could not use the Delta table {self._name}: {error}") from None

    def _make_durable(self, version: int) -> None:
        """deltalake does not flush, and the ledger must not outlive a commit in a power cut."""
        if isinstance(self._store, LocalStore):
            folder = self._store.root / self._name / "_delta_log"
            for path in (folder / f"{version - 1:020}.json", folder / f"{version:020}.json", folder):
                if path.exists():
                    flush(path)

    def _uri(self) -> str:
        if isinstance(self._store, LocalStore):
            return (self._store.root / self._name).as_uri()
        return quote(self.location, safe=":/")

    def _storage_options(self) -> dict[str, str] | None:
        if isinstance(self._store, LocalStore):
            return None
        remote: Any = self._store
        # The endpoint and credentials that boto3 settled on, so that both libraries see one bucket.
        credentials = remote.credentials()
        options = {"region": remote.client.meta.region_name or "us-east-1", "max_retries": "2", "retry_timeout": "30s"}
        options |= {"access_key_id": credentials.access_key, "secret_access_key": credentials.secret_key}
        if credentials.token:
            options["session_token"] = credentials.token
        if remote.options.endpoint_url or any(map(os.environ.get, ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"))):
            endpoint = remote.client.meta.endpoint_url
            options |= {"endpoint": endpoint, "allow_http": str(endpoint.startswith("http://")).lower()}
        return options
