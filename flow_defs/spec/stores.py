"""The keys of a `files` system that depend on its URL's scheme: how to reach it, and its credentials."""

import re
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, Field, model_validator

from flow_defs.spec.model import Model, NullText
from flow_defs.spec.pluggable import BadKey
from flow_defs.spec.runtime import OneOrMany
from flow_defs.spec.systems import FilesSystem

# A public key, also inside a line of ssh-keyscan or known_hosts; or its fingerprint.
_HOST_KEY = re.compile(r"(?<!\S)((?:ssh|ecdsa)-[\w-]+\s+AAAA[A-Za-z0-9+/]{40,}=*|SHA256:[A-Za-z0-9+/]{43})=?(?!\S)")
S3_LOGIN = ("profile_name", "aws_access_key_id", "aws_secret_access_key", "aws_session_token", "use_unsigned_session")


def _refuse(system: FilesSystem, *keys: str) -> None:
    for key in keys:
        if getattr(system, key):
            raise BadKey(key, f"a {system.url.partition('://')[0]}:// system takes no `{key}`")


class S3Options(Model):
    """How to reach S3. Without a profile or keys, credentials come from the usual AWS variables, files and roles."""

    endpoint_url: str | None = Field(None, description="For an S3-compatible server.")
    region: str | None = Field(None, description="The bucket's region.")
    region_name: str | None = Field(None, description="The same as `region`.")
    profile_name: str | None = Field(None, description="A profile in the AWS configuration files.")
    aws_access_key_id: str | None = Field(None, repr=False, description="An access key, in place of a profile.")
    aws_secret_access_key: str | None = Field(None, repr=False, description="Its secret.")
    aws_session_token: str | None = Field(None, repr=False, description="For a temporary key.")
    role_arn: str | None = Field(None, description="A role to assume with those credentials.")
    use_unsigned_session: bool = Field(False, description="For a public bucket: send no credentials.")
    max_attempts: int = Field(2, ge=1, description="More tries for a request that failed.")
    use_ssl: bool = Field(True, description="If false, AWS is reached without TLS. An endpoint_url says that itself.")
    verify: bool = Field(True, description="Check the server's certificate.")

    @model_validator(mode="after")
    def _login_is_clear(self) -> Self:
        if self.region and self.region_name:
            raise ValueError("give either `region` or `region_name`")
        if bool(self.aws_access_key_id) != bool(self.aws_secret_access_key):
            raise ValueError("`aws_access_key_id` and `aws_secret_access_key` go together")
        if self.aws_session_token and not self.aws_access_key_id:
            raise ValueError("`aws_session_token` needs `aws_access_key_id`")
        if self.profile_name and self.aws_access_key_id:
            raise ValueError("give either `profile_name` or an access key")
        if self.use_unsigned_session and (self.profile_name or self.aws_access_key_id or self.role_arn):
            raise ValueError("`use_unsigned_session` goes with no profile, key or role")
        return self


class S3System(S3Options, FilesSystem):
    """s3://bucket/prefix. With no `endpoint_url` or region, it has the project's `s3` settings below its own."""

    def over(self, shared: S3Options) -> Self:
        if self.endpoint_url or self.region or self.region_name:
            return self
        stated = self.model_fields_set
        left_out = {*stated, *S3_LOGIN, "role_arn"} if stated.intersection(S3_LOGIN) else stated
        return self.model_copy(update=shared.model_dump(exclude=left_out))


class AzureOptions(Model):
    """How to reach Azure Blob Storage. With no secret, credentials are those of azure-identity's default chain."""

    connection_string: str | None = Field(
        None, repr=False, description="In place of all the other keys. Unset: AZURE_STORAGE_CONNECTION_STRING."
    )
    account_name: str | None = Field(None, description="The storage account. Unset: AZURE_STORAGE_ACCOUNT_NAME.")
    endpoint_url: str | None = Field(None, description="The account's blob endpoint, if it is not the usual one.")
    account_key: str | None = Field(None, repr=False, description="An access key of the account.")
    sas_token: str | None = Field(None, repr=False, description="A shared access signature.")
    tenant_id: str | None = Field(None, description="Of a service principal.")
    client_id: str | None = Field(None, description="Of a service principal.")
    client_secret: str | None = Field(None, repr=False, description="Of a service principal.")

    @model_validator(mode="after")
    def _login_is_clear(self) -> Self:
        secrets = (self.connection_string, self.account_key, self.sas_token, self.client_secret)
        if sum(map(bool, secrets)) > 1:
            raise ValueError("give one of `connection_string`, `account_key`, `sas_token` and `client_secret`")
        if self.connection_string and (self.account_name or self.endpoint_url):
            raise ValueError("`connection_string` has the account and its endpoint already")
        if len({bool(self.tenant_id), bool(self.client_id), bool(self.client_secret)}) > 1:
            raise ValueError("`tenant_id`, `client_id` and `client_secret` go together")
        return self


class AzureSystem(AzureOptions, FilesSystem):
    """az://container/prefix. With none of these keys, it has the project's `azure` settings."""

    @model_validator(mode="after")
    def _has_no_foreign_key(self) -> Self:
        _refuse(self, "region")
        return self


class GcsOptions(Model):
    """How to reach Google Cloud Storage. With no key, credentials are the Application Default Credentials."""

    endpoint_url: str | None = Field(None, description="A private endpoint; or, with http://, an emulator.")
    service_account_file: str | None = Field(None, description="A service account's JSON key, relative to the project.")


class GcsSystem(GcsOptions, FilesSystem):
    """gs://bucket/prefix. With neither of these keys, it has the project's `gcs` settings."""

    @model_validator(mode="after")
    def _has_no_foreign_key(self) -> Self:
        _refuse(self, "region")
        return self


def _host_key(text: str) -> str:
    found = _HOST_KEY.search(text)
    if found is None:
        raise ValueError("give a line as ssh-keyscan prints it (ssh-ed25519 AAAA...), or a fingerprint (SHA256:...)")
    return " ".join(found[1].split())


class SftpAddress(NamedTuple):
    user: str
    host: str
    port: int
    # Absolute, or relative to the folder in which a login starts.
    folder: str

    @classmethod
    def of(cls, url: str) -> Self:
        """Raises ValueError, which does not quote the URL."""
        server, _, path = url.removeprefix("sftp://").partition("/")
        try:
            parts = urlsplit(f"sftp://{server}")
            user, host, port = parts.username, parts.hostname, parts.port
        except ValueError:
            user = host = None
        if not user or not host:
            raise ValueError("give a URL such as sftp://user@host:22/outbox")
        if parts.password is not None:
            raise ValueError("give the password as `password`, and not in the URL, which is shown and stored")
        path = path.strip("/")
        is_in_home = not path or path.partition("/")[0] == "~"
        return cls(unquote(user), host, port or 22, f".{path[1:]}" if is_in_home else f"/{path}")


class SftpSystem(FilesSystem):
    """sftp://user@host:22/path. With /~/path, or with no path, it starts in the user's own folder."""

    host_keys: Annotated[tuple[Annotated[str, AfterValidator(_host_key)], ...], OneOrMany] = Field(
        min_length=1, description="The server's public keys, or their SHA256 fingerprints. Several allow a rotation."
    )
    password: str | None = Field(None, repr=False, description="The user's password.")
    private_key_file: str | None = Field(None, description="The user's private key, relative to the project.")
    private_key_passphrase: str | None = Field(None, repr=False, description="If that key has one.")
    legacy_algorithms: bool = Field(False, description="Also offer the SHA-1 and CBC algorithms that old servers need.")

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        if isinstance(data, dict) and (not data.get("host_keys") or isinstance(data["host_keys"], NullText)):
            raise ValueError(
                "`host_keys` is missing. Ask the server's owner for its public key or fingerprint, "
                "or check with them what ssh-keyscan prints"
            )
        return data

    @model_validator(mode="after")
    def _can_log_in(self) -> Self:
        _refuse(self, "region", "endpoint_url")
        try:
            SftpAddress.of(self.url)
        except ValueError as error:
            raise BadKey("url", str(error)) from None
        if not (self.password or self.private_key_file):
            raise ValueError("give `private_key_file` or `password`")
        if self.private_key_passphrase and not self.private_key_file:
            raise ValueError("`private_key_passphrase` needs `private_key_file`")
        return self
