"""A prefix in an S3 bucket."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError

from flow_defs.problems import OutageError
from flow_defs.spec.stores import S3Options, S3System
from flow_defs.storage.bucket import BucketStore
from flow_defs.storage.s3_client import access_to, client_for
from flow_defs.storage.s3_object_store import options_for
from flow_defs.storage.store import ChangedError, Entry, Store, UnreadableError, as_stream

_MOST_KEYS_PER_DELETE = 1000
_PART_BYTES = 64 << 20
_UNREADABLE = {
    "InvalidObjectState": "is in an archive storage class such as Glacier, and must be restored first",
    "AccessDenied": "may not be read with these credentials",
}


class S3Store(BucketStore):
    def __init__(self, url: str, options: S3Options) -> None:
        super().__init__(url)
        # Without a system's other keys, so that all that log in alike share a client.
        self.options = S3Options(**options.model_dump(include=set(S3Options.model_fields)))

    @classmethod
    def from_config(cls, config: S3System, project: Path) -> Self:
        return cls(config.url, config)

    @property
    def client(self) -> Any:
        return client_for(self.options, os.getpid())

    def object_store_options(self) -> AbstractContextManager[dict[str, str]]:
        with self._outages("sign in to", ""):
            return options_for(access_to(self._bucket, self.options))

    def _listed(self, prefix: str, folders: set[str] | None) -> Iterator[Entry]:
        query = {"Bucket": self._bucket, "Prefix": self._prefix + prefix} | (
            {} if folders is None else {"Delimiter": "/"}
        )
        with self._outages("list", prefix):
            for page in self.client.get_paginator("list_objects_v2").paginate(**query):
                for item in page.get("Contents", ()):
                    if not item["Key"].endswith("/"):
                        yield _entry(item["Key"].removeprefix(self._prefix), item["Size"], item)
                if folders is not None:
                    folders.update(
                        item["Prefix"].removeprefix(self._prefix)[:-1] for item in page.get("CommonPrefixes", ())
                    )

    def entry(self, path: str) -> Entry | None:
        with suppress(ChangedError), self._outages("read", path):
            head = self.client.head_object(**self._object(path))
            return _entry(path, head["ContentLength"], head)
        return None

    @contextmanager
    def open(self, path: str, version: str | None = None) -> Iterator[BinaryIO]:
        with self._outages("read", path):
            body = self.client.get_object(**self._object(path), **({"IfMatch": version} if version else {}))["Body"]

        def blocks() -> Iterator[bytes]:
            with self._outages("read", path):
                yield from body.iter_chunks(1 << 20)

        with body:
            yield as_stream(blocks())

    def _upload(self, draft: Path, path: str, *, replace: bool) -> None:
        if replace:
            self.client.upload_file(str(draft), **self._object(path))
            return
        try:
            self._upload_new(draft, path)
        except ClientError as error:
            if error.response["Error"]["Code"] in ("PreconditionFailed", "ConditionalRequestConflict"):
                raise FileExistsError(path) from None
            raise

    def _upload_new(self, draft: Path, path: str) -> None:
        where = self._object(path)
        with draft.open("rb") as content:
            if draft.stat().st_size <= _PART_BYTES:
                self.client.put_object(**where, Body=content, IfNoneMatch="*")
                return
            where["UploadId"] = self.client.create_multipart_upload(**where)["UploadId"]
            try:
                parts = [
                    {"PartNumber": n, "ETag": self.client.upload_part(**where, PartNumber=n, Body=part)["ETag"]}
                    for n, part in enumerate(iter(lambda: content.read(_PART_BYTES), b""), start=1)
                ]
                self.client.complete_multipart_upload(**where, MultipartUpload={"Parts": parts}, IfNoneMatch="*")
            except ClientError:
                self.client.abort_multipart_upload(**where)
                raise

    def adopt(self, source: Store, source_path: str, path: str) -> None:
        if isinstance(source, S3Store) and source.options == self.options:
            with self._outages("write", path):
                self.client.copy(source._object(source_path), **self._object(path))
        else:
            super().adopt(source, source_path, path)

    def delete(self, paths: Iterable[str]) -> None:
        keys = [{"Key": self._prefix + path} for path in paths]
        for start in range(0, len(keys), _MOST_KEYS_PER_DELETE):
            batch = {"Objects": keys[start : start + _MOST_KEYS_PER_DELETE], "Quiet": True}
            with self._outages("delete in", ""):
                refused = self.client.delete_objects(Bucket=self._bucket, Delete=batch).get("Errors")
            if refused:
                raise OutageError(f"Could not delete s3://{self._bucket}/{refused[0]['Key']}: {refused[0]['Code']}.")

    def _delete_if(self, path: str, version: str) -> None:
        self.client.delete_object(**self._object(path), IfMatch=version)

    def read_range(self, path: str, start: int, end: int) -> bytes:
        with self._outages("read", path):
            data: bytes = self.client.get_object(**self._object(path), Range=f"bytes={start}-{end - 1}")["Body"].read()
            return data

    def _object(self, path: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + path}

    @contextmanager
    def _outages(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except FileExistsError:
            raise
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if code in ("NoSuchKey", "404", "PreconditionFailed"):
                raise self._changed(path) from None
            if action == "read" and code in _UNREADABLE:
                raise UnreadableError(f"{self.locate(path)} {_UNREADABLE[code]} ({code}).") from None
            raise OutageError(f"Could not {action} {self.locate(path)}: {code}.") from None
        except (BotoCoreError, Boto3Error, OSError) as error:
            raise OutageError(f"Could not {action} {self.locate(path)}: {error}") from None


def _entry(path: str, size: int, item: dict[str, Any]) -> Entry:
    modified = item["LastModified"].timestamp()
    return Entry(path, size, modified, modified, item["ETag"])
