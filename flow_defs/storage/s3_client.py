"""The boto3 client for some S3 settings, and what another library needs to reach the same bucket."""

import base64
import hashlib
import os
import re
import threading
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any
from urllib.parse import urlsplit

import boto3
import botocore.session
from botocore.config import Config
from botocore.credentials import (
    AssumeRoleCredentialFetcher,
    CredentialProvider,
    CredentialResolver,
    DeferredRefreshableCredentials,
)
from botocore.exceptions import ClientError, NoCredentialsError

from flow_defs.spec.stores import S3Options

_AWS_ENDPOINT = re.compile(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com")
_LOCKS: dict[tuple[S3Options, int], threading.Lock] = {}


@dataclass(frozen=True)
class S3Credentials:
    region: str
    # None for AWS's ordinary one.
    endpoint_url: str | None
    ca_bundle: str | None
    verifies: bool
    # None for a public bucket.
    access_key: str | None = field(repr=False)
    secret_key: str | None = field(repr=False)
    token: str | None = field(repr=False)


def _region(options: S3Options) -> str | None:
    # Every other AWS SDK reads AWS_REGION, and boto3 does not.
    return options.region or options.region_name or os.environ.get("AWS_REGION")


@cache
def _session(options: S3Options, pid: int) -> Any:
    session = botocore.session.Session(profile=options.profile_name)
    if options.aws_access_key_id:
        session.set_credentials(options.aws_access_key_id, options.aws_secret_access_key, options.aws_session_token)
    return _as_role(session, options) if options.role_arn else session


def _as_role(session: Any, options: S3Options) -> Any:
    """A session whose keys are renewed before they expire. An S3-compatible server also answers for its own roles."""
    if (own_keys := session.get_credentials()) is None:
        raise NoCredentialsError
    is_aws = urlsplit(options.endpoint_url or "//s3.amazonaws.com").netloc.endswith(".amazonaws.com")
    where = {"endpoint_url": None if is_aws else options.endpoint_url, "region_name": _region(options)}
    create_client = partial(session.create_client, **where, verify=None if options.verify else False)
    fetcher = AssumeRoleCredentialFetcher(create_client, own_keys, options.role_arn, {"RoleSessionName": "flow-defs"})
    provider = CredentialProvider()
    provider.load = lambda: DeferredRefreshableCredentials(fetcher.fetch_credentials, "assume-role")
    as_role = botocore.session.Session(profile=options.profile_name)
    as_role.register_component("credential_provider", CredentialResolver([provider]))
    return as_role


@cache
def _boto3_session(options: S3Options, pid: int) -> Any:
    """Each one adds its handlers to the botocore session, which makes no client once it has them twice."""
    return boto3.Session(botocore_session=_session(options, pid))


def client_for(options: S3Options, pid: int) -> Any:
    # Threads may share a client, but not the session while it makes one. A fork inherits no lock that is held.
    with _LOCKS.setdefault((options, pid), threading.Lock()):
        return _client(options, pid)


@cache
def _client(options: S3Options, pid: int) -> Any:
    config = Config(
        retries={"mode": "standard", "max_attempts": options.max_attempts},
        connect_timeout=10,
        max_pool_connections=32,
        request_checksum_calculation="when_required",
        signature_version=botocore.UNSIGNED if options.use_unsigned_session else None,
    )
    client = _boto3_session(options, pid).client(
        "s3",
        endpoint_url=options.endpoint_url,
        region_name=_region(options),
        use_ssl=options.use_ssl,
        verify=None if options.verify else False,
        config=config,
    )
    for operation in ("PutObject", "UploadPart", "DeleteObjects"):
        client.meta.events.register(f"before-sign.s3.{operation}", _with_md5)
    return client


def _with_md5(request: Any, **event: Any) -> None:
    """The one checksum that every S3 server takes. boto3's newer ones are refused by older servers."""
    for name in [name for name in request.headers if "checksum" in name.lower()]:
        del request.headers[name]
    digest, body = hashlib.md5(usedforsecurity=False), request.body or b""
    if isinstance(body, bytes | bytearray):
        digest.update(body)
    else:
        start = body.tell()
        while block := body.read(1 << 20):
            digest.update(block)
        body.seek(start)
    del request.headers["Content-MD5"]
    request.headers["Content-MD5"] = base64.b64encode(digest.digest()).decode()


def access_to(bucket: str, options: S3Options) -> S3Credentials:
    """With the keys as they are now: those of a role expire."""
    client = client_for(options, os.getpid())
    session = _session(options, os.getpid())
    keys = None
    if not options.use_unsigned_session:
        if (credentials := session.get_credentials()) is None:
            raise NoCredentialsError
        keys = credentials.get_frozen_credentials()
    is_aws = _AWS_ENDPOINT.fullmatch(client.meta.endpoint_url) is not None
    region = (_region_of(client, bucket) if is_aws else None) or client.meta.region_name
    return S3Credentials(
        region=region if region not in (None, "aws-global") else "us-east-1",
        endpoint_url=None if is_aws else client.meta.endpoint_url,
        ca_bundle=session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE"),
        verifies=options.verify,
        access_key=keys and keys.access_key,
        secret_key=keys and keys.secret_key,
        token=keys and keys.token,
    )


@cache
def _region_of(client: Any, bucket: str) -> str | None:
    """boto3 follows a bucket to its region by itself. Even a refusal names it."""
    try:
        answer = client.head_bucket(Bucket=bucket)
    except ClientError as error:
        answer = error.response
    region: str | None = answer["ResponseMetadata"].get("HTTPHeaders", {}).get("x-amz-bucket-region")
    return region
