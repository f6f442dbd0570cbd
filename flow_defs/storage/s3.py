"""A prefix in an S3 bucket."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from flow_defs.spec.problems import OutageError
from flow_defs.spec.systems import S3Options
from flow_defs.storage.store import ChangedError, Entry, Store

_MOST_KEYS_PER_DELETE = 1000
_PART_BYTES = 64 << 20


@cache
def _session(pid: int) -> Any:
    return boto3.Session()


@cache
def _client(options: S3Options, pid: int) -> Any:
    config = Config(retries={"mode": "standard", "max_attempts": 2}, connect_timeout=10, max_pool_connections=32)
    return _session(pid).client("s3", endpoint_url=options.endpoint_url, region_name=options.region, config=config)


class S3Store(Store):
    def __init__(self, url: str, options: S3Options) -> None:
        self.url = url.rstrip("/")
        self.options = S3Options(endpoint_url=options.endpoint_url, region=options.region)
        self._bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""

    @property
    def client(self) -> Any:
        return _client(self.options, os.getpid())

    def credentials(self) -> Any:
        with self._outages("sign in to", ""):
            found = _session(os.getpid()).get_credentials()
            if found is None:
                raise NoCredentialsError
            return found.get_frozen_credentials()

    def list(self, folder: str = "", enter: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        prefix = self._prefix + (f"{folder}/" if folder else "")
        with self._outages("list", folder):
            for page in self.client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix):
                for item in page.get("Contents", ()):
                    if not item["Key"].endswith("/"):
                        yield _entry(item["Key"].removeprefix(self._prefix), item["Size"], item)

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
