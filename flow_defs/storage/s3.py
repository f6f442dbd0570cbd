"""A prefix in an S3 bucket."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError

from flow_defs.problems import OutageError
from flow_defs.spec.systems import FilesSystem, S3Options
from flow_defs.storage.s3_client import access_to, client_for
from flow_defs.storage.s3_object_store import options_for
from flow_defs.storage.store import ChangedError, Entry, Store, UnreadableError

_MOST_KEYS_PER_DELETE = 1000
# Past this, one listing of everything takes fewer requests than one for each folder.
_MOST_FOLDERS_ONE_BY_ONE = 20
_PART_BYTES = 64 << 20
_UNREADABLE = {
    "InvalidObjectState": "is in an archive storage class such as Glacier, and must be restored first",
    "AccessDenied": "may not be read with these credentials",
}


class S3Store(Store):
    def __init__(self, url: str, options: S3Options) -> None:
        self.url = url.rstrip("/")
        self.options = S3Options(endpoint_url=options.endpoint_url, region=options.region)
        self._bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""

    @classmethod
    def from_config(cls, config: FilesSystem, project: Path) -> Self:
        return cls(config.url, config)

    @property
    def client(self) -> Any:
        return client_for(self.options, os.getpid())

    def object_store_options(self) -> AbstractContextManager[dict[str, str]]:
        with self._outages("sign in to", ""):
            return options_for(access_to(self._bucket, self.options))

    def list(self, folder: str = "", enter: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        prefix = f"{folder}/" if folder else ""
        if enter is None:
            yield from self._listed(prefix, None)
            return
        found: set[str] = set()
        yield from self._listed(prefix, found)
        wanted = sorted(filter(enter, found))
        if len(wanted) == len(found) > _MOST_FOLDERS_ONE_BY_ONE:
            yield from (entry for entry in self._listed(prefix, None) if "/" in entry.path.removeprefix(prefix))
            return
        for below in wanted:
            yield from self.list(below, enter) if below else self._listed("/", None)

    def _listed(self, prefix: str, folders: set[str] | None) -> Iterator[Entry]:
        """With `folders`, only the files right under the prefix, and its sub-folders are added to that set."""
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

        def read(size: int) -> bytes:
            with self._outages("read", path):
                data: bytes = body.read(size)
                return data

        with body:
            yield io.BufferedReader(_Download(read), buffer_size=1 << 20)

    @contextmanager
    def writing(self, path: str, *, replace: bool = True) -> Iterator[Path]:
        with self._outages("write", path), tempfile.TemporaryDirectory(prefix="flow-") as folder:
            draft = Path(folder, "upload")
            yield draft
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
            return
        with self.writing(path) as draft, source.open(source_path) as stream, draft.open("wb") as copy:
            shutil.copyfileobj(stream, copy)

    def delete(self, paths: Iterable[str]) -> None:
        keys = [{"Key": self._prefix + path} for path in paths]
        for start in range(0, len(keys), _MOST_KEYS_PER_DELETE):
            batch = {"Objects": keys[start : start + _MOST_KEYS_PER_DELETE], "Quiet": True}
            with self._outages("delete in", ""):
                refused = self.client.delete_objects(Bucket=self._bucket, Delete=batch).get("Errors")
            if refused:
                raise OutageError(f"Could not delete s3://{self._bucket}/{refused[0]['Key']}: {refused[0]['Code']}.")

    def delete_version(self, path: str, version: str) -> None:
        # Not every S3-compatible server honours If-Match on a delete, so look first as well.
        found = self.entry(path)
        if found is None or found.version != version:
            raise ChangedError(f"{path} changed after it was read.")
        with self._outages("delete", path):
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
                raise ChangedError(f"{path} changed or was removed after it was listed.") from None
            if action == "read" and code in _UNREADABLE:
                raise UnreadableError(f"{self.locate(path)} {_UNREADABLE[code]} ({code}).") from None
            raise OutageError(f"Could not {action} {self.locate(path)}: {code}.") from None
        except (BotoCoreError, Boto3Error, OSError) as error:
            raise OutageError(f"Could not {action} {self.locate(path)}: {error}") from None


class _Download(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _entry(path: str, size: int, item: dict[str, Any]) -> Entry:
    modified = item["LastModified"].timestamp()
    return Entry(path, size, modified, modified, item["ETag"])
