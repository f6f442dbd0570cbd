"""Runtime parameters: one model for `runtime:`, the Launchpad and `--set`."""

import codecs
import io
import sys
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from flow_defs import plugins
from flow_defs.spec.model import FunctionReference, Model

FileStatus = Literal["pending", "processing", "processed", "failed", "missing", "dismissed", "unmatched"]
FILE_STATUSES: tuple[str, ...] = get_args(FileStatus)
MetadataColumn = Literal[
    "source_file",
    "source_line",
    "source_size",
    "source_modified",
    "ingested_at",
    "run_id",
    "topic",
    "partition",
    "offset",
]
METADATA_TYPES: dict[str, str] = {
    "source_file": "string",
    "source_line": "int",
    "source_size": "int",
    "source_modified": "timestamp",
    "ingested_at": "timestamp",
    "run_id": "string",
    "topic": "string",
    "partition": "int",
    "offset": "int",
}
ERRORS_COLUMN = "_errors"

if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[tuple(plugins.formats.names())]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


def _in_utc(timestamp: datetime) -> datetime:
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _character(text: str) -> str:
    character = "\t" if text in ("\\t", "tab") else text
    if len(character) != 1 or character in "\r\n":
        raise ValueError("give one character that is not a line end; write a tab as `tab`")
    return character


def _delimiter(text: str) -> str:
    if len(text) < 2 or text in ("\\t", "tab"):
        return _character(text)
    if len(text) > 16 or text.isalpha() or "\r" in text or "\n" in text:
        raise ValueError("give the separator itself, in up to 16 characters and on one line; write a tab as `tab`")
    return text


def _quote(text: str) -> str:
    return text and _character(text)


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=codecs.lookup(name).name)
    except LookupError:
        raise ValueError(f"'{name}' is not a text encoding; try utf-8, utf-16, cp1252 or latin-1") from None
    return name


OneOrMany = BeforeValidator(_listed)
Timestamp = Annotated[datetime, AfterValidator(_in_utc)]
Character = Annotated[str, AfterValidator(_character)]


class Files(Model):
    """Which files a run takes."""

    select: Annotated[tuple[str, ...], OneOrMany] = Field(
        (), description="Paths or globs, relative to the system. Empty takes all; one that matches nothing is an error."
    )
    status: Annotated[tuple[FileStatus, ...], OneOrMany] = Field((), description="Only files with these statuses.")
    min_size: int | None = Field(None, ge=0, description="Only files of at least this many bytes.")
    max_size: int | None = Field(None, ge=0, description="Only files of at most this many bytes.")
    modified_after: Timestamp | None = Field(None, description="Only files modified after this time (UTC by default).")
    modified_before: Timestamp | None = Field(
        None, description="Only files modified before this time (UTC by default)."
    )
    days: Annotated[tuple[date, ...], OneOrMany] = Field((), description="Only files of these days, by `partitions`.")
    sync: bool = Field(True, description="Refresh the file list first.")
    include_failed: bool = Field(True, description="Try failed files again. Sensors and schedules turn this off.")
    settle_seconds: float = Field(
        10, ge=0, description="A sensor or schedule takes a file only once it has been unchanged this long."
    )
    on_change: Literal["append", "replace", "skip"] | None = Field(
        None, description="What to do with a file that was loaded before: add its rows, replace its rows, or skip it."
    )
    skip_identical: bool | None = Field(
        None, description="Skip a file whose bytes were loaded under another name. Unset, an append fails on it."
    )

    @property
    def filters(self) -> list[str]:
        """The settings in use that narrow the selection."""
        names = ("select", "status", "min_size", "max_size", "modified_after", "modified_before", "days")
        return [name for name in names if getattr(self, name) not in (None, ())]


class Reprocess(Model):
    """Loading again what was loaded before. For one run only."""

    reset: bool = Field(
        False, description="Stop this pipeline's other runs, drop staged work and make the selected files pending."
    )
    existing_data: Literal["keep", "delete"] = Field(
        "keep", description="delete replaces the targets' rows with this load and implies reset. Development only."
    )
    replay: bool = Field(False, description="Load the open error records in place of the source, as flow replay does.")

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if self.replay and self.resets:
            raise ValueError("a replay does not go with `reset` or `existing_data: delete`")
        return self

    @property
    def resets(self) -> bool:
        return self.reset or self.existing_data == "delete"


class Csv(Model):
    """How delimited text is laid out."""

    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = Field(
        None, description="One character or several. Found from the header if unset: , ; tab or |."
    )
    quote: Annotated[str, AfterValidator(_quote)] = Field('"', description="Empty if values are never quoted.")
    escape: Character | None = Field(None, description="What comes before a quote inside a value. Unset: a quote.")
    escape_codes: bool | None = Field(
        None, description=r"With a backslash as `escape`: true decodes `\n`, `\t`, `\r` and `\0`, and false keeps them."
    )
    quoted_nulls: bool = Field(True, description="If false, a value in quotes is text even if it is in null_values.")
    multiline: bool = Field(False, description="A quoted value may hold lines that look like records.")
    ragged: Literal["reject", "pad"] = Field("reject", description="pad reads a short row's missing columns as null.")
    header: bool = Field(True, description="Whether a line names the columns. If not, they are in the schema's order.")
    header_override: tuple[str, ...] = Field((), description="Names for the columns, by position.")
    skip_rows: int = Field(0, ge=0, description="Lines above the header, or above the data if there is none.")
    skip_after_header: int = Field(0, ge=0, description="Lines between the header and the data, such as units.")
    skip_footer: int = Field(0, ge=0, description="Lines below the data. An ordinary record among them fails the file.")
    totals_row: Literal["reject", "load"] = Field("reject", description="For a last row that adds up the others.")

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if any(mark and mark in (self.delimiter or "") for mark in (self.quote, self.escape)):
            raise ValueError("`delimiter` must differ from `quote` and `escape`")
        if self.escape_codes is not None and self.escape != "\\":
            raise ValueError("`escape_codes` goes with a backslash as `escape`")
        if not self.quoted_nulls and not self.quote:
            raise ValueError("`quoted_nulls: false` needs a `quote`")
        if self.skip_after_header and not self.header:
            raise ValueError("`skip_after_header` needs a header; without one, use `skip_rows`")
        return self


class Content(Model):
    """How bytes become values."""

    encoding: Annotated[str, AfterValidator(_encoding)] = Field("utf-8", description="Any encoding that Python knows.")
    compression: Literal["none", "gzip", "zstd", "bz2", "zip", "tar"] | None = Field(
        None, description="Taken from the file's extension if unset."
    )
    member: str | None = Field(
        None, min_length=1, description="A glob for the members of a zip or tar archive to read, as one delivery."
    )
    trim: bool = Field(True, description="Strip spaces around values. For a table source, false by default.")
    null_values: Annotated[tuple[str, ...], OneOrMany] = Field(
        ("",), description="Texts that mean no value. For a table source, none by default."
    )
    extra_columns: Literal["ignore", "fail"] = Field("ignore", description="For columns that the schema lacks.")


class Serialization(Model):
    """The file format."""

    format: FormatName | None = Field(None, description="Taken from the file's extension if unset.")
    sheet: str | None = Field(None, description="The sheet of a workbook.")
    record_path: str | None = Field(None, description="Where the list of records lies in JSON, such as data.items.")
    reader: FunctionReference | None = Field(None, description="Your own reader, as file.py:function.")
    options: dict[str, str] = Field({}, description="The settings of a format that a plugin adds.")


class Chunking(Model):
    """How much is held in memory at once. It never changes the result."""

    enabled: bool = Field(True, description="If false, each file is one chunk.")
    records: int = Field(1_000_000, ge=1, description="Most records in a chunk.")
    megabytes: float = Field(16, gt=0, le=1024, description="Most megabytes of input in a chunk.")
    clean_pending: bool = Field(False, description="Do not reuse the finished chunks of an interrupted run.")

    @property
    def limits(self) -> tuple[int, int]:
        """The most records and the most bytes in a chunk."""
        return (self.records, max(1, int(self.megabytes * (1 << 20)))) if self.enabled else (1 << 31, sys.maxsize)


class Batch(Model):
    """Limits for one run. The rest waits for the next."""

    max_files: int | None = Field(None, ge=1, description="Most files in a run.")
    max_records: int | None = Field(
        None, ge=1, description="Most records in a run. Files are not split: a run takes at least one."
    )
    max_records_per_second: float | None = Field(None, gt=0, description="Slows reading to this rate.")
    max_runners: int = Field(0, ge=0, description="Most runners at once. 0 is as many as work and machine allow.")
    idle_seconds: int = Field(
        -1, ge=-1, description="A quiet topic pipeline runs an empty batch this often. -1: never."
    )


class Destination(Model):
    """A system that receives error records."""

    system: str = Field(description="A system in flow.yaml.")
    path: str | None = Field(None, description="The folder, in a files system.")
    topic: str | None = Field(None, description="The topic, in a kafka, eventhub, mqtt or pubsub system.")
    stream: str | None = Field(None, description="The stream, in a kinesis system.")
    index: str | None = Field(None, description="The index, in an elasticsearch system.")


ErrorRoute = Annotated[
    Annotated[Literal["file", "discard", "origin"], Tag("<word>")] | Annotated[Destination, Tag("<system>")],
    Discriminator(lambda route: "<word>" if isinstance(route, str) else "<system>"),
]


class Errors(Model):
    """What a bad record does."""

    mode: Literal["strict", "forgiving", "inline"] = Field(
        "strict", description="strict fails the run; forgiving rejects the record; inline nulls its bad fields."
    )
    threshold: int = Field(-1, ge=-1, description="More bad records than this fail the run. -1 is unlimited.")
    max_percent: float | None = Field(None, ge=0, le=100, description="A greater share of bad records fails the run.")
    max_deleted_percent: float = Field(
        50, ge=0, le=100, description="A snapshot that would delete a greater share of its scope fails."
    )
    record_retries: int = Field(3, ge=0, description="More tries for a record on which a Python step raised.")
    write_retries: int = Field(3, ge=0, description="More tries for a write that failed.")
    record: Literal["original", "current"] = Field(
        "original", description="Keep the record as it was read, or as it stood at the failure."
    )
    to: Annotated[tuple[ErrorRoute, ...], OneOrMany] = Field(
        ("file",), min_length=1, description="Where error records go: file, discard, origin or {system: name, ...}."
    )

    @property
    def are_listed(self) -> bool:
        """By `flow errors`. An answer must be the same when its request comes again, so `origin` keeps them too."""
        return "file" in self.to or "origin" in self.to

    @property
    def destinations(self) -> list[Destination]:
        return [route for route in self.to if isinstance(route, Destination)]


class Metadata(Model):
    """Where each record came from."""

    columns: Annotated[tuple[MetadataColumn, ...], OneOrMany] = Field(
        (), description="Each becomes a field and a target column, with _ in front."
    )

    @property
    def types(self) -> dict[str, str]:
        return {f"_{name}": METADATA_TYPES[name] for name in self.columns}


class After(Model):
    """What happens to a file once it is committed."""

    action: Literal["keep", "archive", "delete"] = Field("keep", description="Done only after the commit.")
    archive_url: str | None = Field(
        None,
        description="A folder, or a URL as for a system. For a local system, the project's archive folder if unset.",
    )
    retention_days: float | None = Field(None, ge=0, description="Remove what this pipeline archived after this long.")
    external: bool = Field(False, description="Someone else owns the files: leave them alone whatever action says.")


class Runtime(Model):
    """The parameters of one run."""

    files: Files = Field(default_factory=Files)
    reprocess: Reprocess = Field(default_factory=Reprocess)
    csv: Csv = Field(default_factory=Csv)
    content: Content = Field(default_factory=Content)
    serialization: Serialization = Field(default_factory=Serialization)
    chunking: Chunking = Field(default_factory=Chunking)
    batch: Batch = Field(default_factory=Batch)
    errors: Errors = Field(default_factory=Errors)
    metadata: Metadata = Field(default_factory=Metadata)
    after: After = Field(default_factory=After)

    @property
    def added_columns(self) -> dict[str, str]:
        """The columns that these parameters add to every target."""
        return self.metadata.types | ({ERRORS_COLUMN: "json"} if self.errors.mode == "inline" else {})
