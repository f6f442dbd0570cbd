"""The systems that a project reads from and writes to."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from flow_defs import plugins
from flow_defs.spec.model import Model, NullText
from flow_defs.spec.places import scheme_of, store_plugin
from flow_defs.spec.pluggable import BadKey, Pluggable
from flow_defs.spec.runtime import OneOrMany

_HOST = r"(\[[^\]@/]*\]|[^:@/?,\s]*)(:\d*)?"
_POSTGRES_ADDRESS = re.compile(rf"(([^@/%\s]|%[0-9a-fA-F]{{2}})*@)?{_HOST}(,{_HOST})*(/[^@?]*)?(\?\S*)?")


def _postgres_url(url: str) -> str:
    # A secret that was read from a file may end in a line break.
    scheme, separator, rest = url.strip().partition("://")
    if not separator or scheme.partition("+")[0] not in ("postgresql", "postgres"):
        raise ValueError("give a URL such as postgresql://user:password@host/database")
    if not _POSTGRES_ADDRESS.fullmatch(rest):
        # Left to libpq, part of the password would be taken for the host, and shown.
        raise ValueError(
            "this is not user:password@host:port/database. "
            "In a password, write a space, @, / or % as %20, %40, %2F or %25"
        )
    return f"postgresql://{rest}"


def _url_of(*schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        try:
            parts = urlsplit(url)
            is_valid = (
                parts.scheme in schemes and parts.hostname and parts.port != 0 and not parts.query + parts.fragment
            )
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError(f"give a URL such as {' or '.join(f'{scheme}://host:port' for scheme in schemes)}")
        return url

    return AfterValidator(check)


PostgresUrl = Annotated[str, AfterValidator(_postgres_url)]
HttpUrl = Annotated[str, _url_of("https", "http")]
MqttUrl = Annotated[str, _url_of("mqtts", "mqtt")]


class SystemConfig(Model):
    """The base of every entry under `systems`. A subclass narrows `type` to its own name."""

    type: str

    @property
    def destination_name(self) -> str:
        """The plugin that would send error records here."""
        return self.type

    def destination_mistakes(self, name: str, address: str | None) -> Iterator[str]:
        """Why error records cannot go to this topic, folder or the like, beyond the plugin's AddressRule."""
        yield from ()


class Pgp(Model):
    """The keys for a system's .pgp, .gpg and .asc files. Paths are relative to the project."""

    private_key_files: Annotated[tuple[str, ...], OneOrMany] = Field(
        min_length=1, description="Your keys, as gpg --export-secret-keys writes them. Several allow a rotation."
    )
    passphrase: Annotated[tuple[str, ...], OneOrMany] = Field(
        (), repr=False, description="One for all the key files, or one for each in their order."
    )
    signer_key_file: Annotated[tuple[str, ...], OneOrMany] = Field(
        (), description="The sender's public keys. If set, every file must be encrypted, and signed by one of them."
    )
    allow_no_integrity: bool = Field(
        False, description="Take files without an integrity packet, in which only a signature would show a change."
    )

    @model_validator(mode="after")
    def _has_a_passphrase_for_each(self) -> Self:
        if len(self.passphrase) not in (0, 1, len(self.private_key_files)):
            raise ValueError("give one `passphrase`, or one for each of `private_key_files`")
        return self


class FilesSystem(SystemConfig):
    """A folder, a bucket or an SFTP server. Each scheme has the further keys below."""

    type: Literal["files"]
    url: str = Field(
        min_length=1,
        description="A folder, s3://bucket/prefix, az://container/prefix, gs://bucket/prefix or sftp://user@host/path.",
    )
    endpoint_url: str | None = Field(
        None, description="For an S3-compatible server, a private endpoint or an emulator."
    )
    region: str | None = Field(None, description="An S3 bucket's region.")
    pgp: Pgp | None = Field(None, description="For encrypted files.")

    @property
    def destination_name(self) -> str:
        return scheme if (scheme := scheme_of(self.url)) in plugins.destinations else self.type


class PostgresSystem(SystemConfig):
    """A database that holds targets."""

    type: Literal["postgres"]
    url: PostgresUrl = Field(repr=False, description="postgresql://user:password@host/database")
    schema_name: str = Field("public", alias="schema", description="The schema of the tables.")


class SchemaRegistry(Model):
    """The registry that has the schemas of framed Avro and JSON messages."""

    url: str = Field(pattern=r"^https?://", description="Or several, separated by commas.")
    options: dict[str, str] = Field({}, repr=False, description="Passed to its client, for logins and TLS.")


class KafkaSystem(SystemConfig):
    """A Kafka cluster."""

    type: Literal["kafka"]
    bootstrap_servers: str = Field(min_length=1, description="host:port, separated by commas.")
    options: dict[str, str] = Field({}, repr=False, description="Passed to the client, for SASL and TLS.")
    schema_registry: SchemaRegistry | None = Field(None, description="For messages in Schema Registry's frame.")


class EventHubSystem(SystemConfig):
    """An Azure Event Hubs namespace, reached through its Kafka endpoint. It receives error records."""

    type: Literal["eventhub"]
    connection_string: str = Field(repr=False, description="Endpoint=sb://...;SharedAccessKeyName=...;...")
    bootstrap_servers: str | None = Field(None, description="host:port. Unset: the namespace, on port 9093.")
    options: dict[str, str] = Field({}, repr=False, description="Passed to the Kafka client, over the defaults.")

    @model_validator(mode="after")
    def _names_a_namespace(self) -> Self:
        if not self.namespace:
            raise ValueError("`connection_string` must hold Endpoint=sb://NAMESPACE/, as the Azure portal gives it")
        return self

    def destination_mistakes(self, name: str, address: str | None) -> Iterator[str]:
        if address and self.part("EntityPath").lower() not in ("", address.lower()):
            yield f"the connection string of '{name}' is for another event hub: `topic` must be its EntityPath"

    def part(self, name: str) -> str:
        parts = (part.partition("=") for part in self.connection_string.split(";"))
        return next((value.strip() for key, _, value in parts if key.strip().lower() == name.lower()), "")

    @property
    def namespace(self) -> str | None:
        return urlsplit(self.part("Endpoint")).hostname


class KinesisSystem(SystemConfig):
    """Amazon Kinesis Data Streams. It receives error records. Credentials come from the usual AWS places."""

    type: Literal["kinesis"]
    endpoint_url: HttpUrl | None = Field(None, description="For an emulator or a private endpoint.")
    region: str | None = Field(None, description="The stream's region.")


class MqttSystem(SystemConfig):
    """An MQTT broker. It receives error records."""

    type: Literal["mqtt"]
    url: MqttUrl | None = Field(None, repr=False, description="mqtt://host:port, or mqtts:// for TLS.")
    host: str | None = Field(None, min_length=1, description="The broker, in place of url.")
    port: int | None = Field(None, ge=1, le=65535, description="With host. Unset: 1883, or 8883 with TLS.")
    tls: bool = Field(False, description="With host: connect over TLS.")
    ca_file: str | None = Field(None, description="The certificate that signed the broker's, if it is a private one.")
    username: str | None = Field(None, description="The user to log in as.")
    password: str | None = Field(None, repr=False, description="The user's password.")
    protocol: Annotated[Literal["5", "3.1.1"], BeforeValidator(str)] = Field(
        "5", description="Under 3.1.1 a broker cannot say that it refused a record."
    )
    max_record_bytes: int = Field(
        1_000_000, ge=1024, le=256_000_000, description="A larger record goes as a pointer to the stored one."
    )

    @property
    def encrypted(self) -> bool:
        return self.tls or urlsplit(self.url or "").scheme == "mqtts"

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if (self.url is None) == (self.host is None) or (self.url and (self.port or self.tls)):
            raise ValueError("give either `url`, or `host` with `port` and `tls`")
        if urlsplit(self.url or "").path.strip("/"):
            raise ValueError("`url` takes no path; the topic goes in `errors.to`")
        if self.ca_file and not self.encrypted:
            raise ValueError("`ca_file` needs TLS: use mqtts:// or `tls: true`")
        _check_login(self.url, self.username, self.password)
        return self


class PubSubSystem(SystemConfig):
    """Google Cloud Pub/Sub. It receives error records. Credentials are the Application Default Credentials."""

    type: Literal["pubsub"]
    project: str = Field(pattern=r"^[^/\s]+$", description="The id of the Google Cloud project that has the topic.")
    endpoint: str | None = Field(
        None,
        description="host:port. Loopback or http://host:port means an emulator, as PUBSUB_EMULATOR_HOST does.",
    )


class ElasticsearchSystem(SystemConfig):
    """An Elasticsearch or OpenSearch cluster. It receives error records."""

    type: Literal["elasticsearch"]
    url: HttpUrl = Field(repr=False, description="https://host:port")
    api_key: str | None = Field(None, repr=False, description="An API key, in its encoded form.")
    username: str | None = Field(None, description="The user to log in as, in place of an API key.")
    password: str | None = Field(None, repr=False, description="The user's password.")
    ca_file: str | None = Field(None, description="The certificate that signed the cluster's, if it is a private one.")

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.api_key and (self.username or urlsplit(self.url).username):
            raise ValueError("give either `api_key` or a user name and password")
        if self.api_key and not (self.api_key.isascii() and self.api_key.isprintable()):
            raise ValueError("`api_key` must be the key's encoded form, on one line")
        if self.ca_file and urlsplit(self.url).scheme != "https":
            raise ValueError("`ca_file` needs an https:// URL")
        _check_login(self.url, self.username, self.password)
        return self


def _check_login(url: str | None, username: str | None, password: str | None) -> None:
    if password and not username:
        raise ValueError("`password` needs `username`")
    if username and urlsplit(url or "").username:
        raise ValueError("give the user either in `url` or as `username`")


def _system_model(data: dict[str, Any]) -> type[BaseModel]:
    system_type = data.get("type")
    if system_type is None or isinstance(system_type, NullText):
        raise ValueError("`type` is missing")
    model = plugins.system_model(str(system_type))
    if model is None:
        raise BadKey("type", f"choose from {', '.join(map(repr, plugins.system_types()))}")
    # A store may bring keys of its own, such as credentials.
    store = store_plugin(str(data.get("url", ""))) if model is FilesSystem else None
    return store.config if store else model


def _system_models() -> list[type[BaseModel]]:
    models = [plugins.system_model(system_type) for system_type in plugins.system_types()]
    models += [store.config for store in plugins.stores.all().values()]
    return list(dict.fromkeys(filter(None, models)))


System = Annotated[SystemConfig, Pluggable(_system_model, _system_models)]
