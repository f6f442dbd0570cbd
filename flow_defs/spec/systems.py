"""The systems that a project reads from and writes to."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from flow_defs.spec.model import Model


def _postgres_url(url: str) -> str:
    scheme, separator, rest = url.partition("://")
    if not separator or scheme.partition("+")[0] not in ("postgresql", "postgres"):
        raise ValueError("give a URL such as postgresql://user:password@host/database")
    return f"postgresql://{rest}"


PostgresUrl = Annotated[str, AfterValidator(_postgres_url)]


class S3Options(Model):
    """How to reach S3. Credentials come from the usual AWS variables, files and roles."""

    endpoint_url: str | None = Field(None, description="For an S3-compatible server.")
    region: str | None = Field(None, description="The bucket's region.")


class FilesSystem(S3Options):
    """A folder or a bucket."""

    type: Literal["files"]
    url: str = Field(
        min_length=1, description="A folder, s3://bucket/prefix or, for error records, gs://bucket/prefix."
    )


class PostgresSystem(Model):
    """A database that holds targets."""

    type: Literal["postgres"]
    url: PostgresUrl = Field(repr=False, description="postgresql://user:password@host/database")
    schema_name: str = Field("public", alias="schema", description="The schema of the tables.")


class KafkaSystem(Model):
    """A Kafka cluster."""

    type: Literal["kafka"]
    bootstrap_servers: str = Field(min_length=1, description="host:port, separated by commas.")
    options: dict[str, str] = Field({}, repr=False, description="Passed to the client, for SASL and TLS.")


System = Annotated[FilesSystem | PostgresSystem | KafkaSystem, Field(discriminator="type")]
