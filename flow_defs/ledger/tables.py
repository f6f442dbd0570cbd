"""The ledger's tables. A change here needs a migration, and a new FORMAT."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)

FORMAT = "3"

metadata = MetaData()
_Json = JSON(none_as_null=True)


def _key(name: str, column_type: Any = Text) -> Column[Any]:
    return Column(name, column_type, primary_key=True, autoincrement=False)


class _StateText(TypeDecorator[str]):
    """A member of a StrEnum, by its value. psycopg would store its name."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str:
        return str(value)


def _flag(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, default=False)


def _where_set(name: str, column: str, *columns: str) -> Index:
    """An index of the few rows that have a value in `column`."""
    condition = text(f"{column} IS NOT NULL")
    return Index(name, *columns, sqlite_where=condition, postgresql_where=condition)


def _holding() -> list[Column[Any]]:
    """Which targets have this input, after a recovery: see HeldInput in records.py."""
    return [Column(name, _Json) for name in ("held_by", "lacking", "via")]


# The prefix lets the ledger share a database with Dagster's own tables.
format_version = Table("flow_ledger_format", metadata, _key("version_num"))

pipelines = Table(
    "flow_pipelines",
    metadata,
    _key("pipeline"),
    # The lease: the one load that is staging or decided.
    Column("open_load", BigInteger),
    Column("last_load", BigInteger, nullable=False, default=0),
    Column("last_committed", BigInteger),
    # A digest of where the source lies, to notice a pipeline that was renamed.
    Column("origin", Text),
    # How far the source has been read, in the source's own terms.
    Column("checkpoint", _Json),
    # Why its sensor's last look failed, and when.
    Column("sensor_error", Text),
    Column("sensor_failed_at", Double),
    # Upkeep: see PipelineRecord in records.py.
    Column("copied_in", BigInteger),
    Column("copied_rows", BigInteger),
    Column("swept_at", Double),
)

runs = Table(
    "flow_runs",
    metadata,
    _key("pipeline"),
    _key("run_id"),
    Column("host", Text),
    Column("pid", BigInteger),
    Column("started_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("ended_at", Double),
    _flag("stopped"),
    Column("status", Text),
    Column("result", _Json),
    # A digest of the pipeline's definition, and the run's effective parameters.
    Column("definition", Text),
    Column("runtime", _Json),
    Index("flow_runs_by_time", "pipeline", "started_at"),
    Index("flow_runs_by_id", "run_id"),
)

loads = Table(
    "flow_loads",
    metadata,
    _key("pipeline"),
    _key("load", BigInteger),
    Column("run_id", Text, nullable=False),
    # staging, then discarded; or staging, decided, committed.
    Column("state", _StateText, nullable=False),
    Column("plan", Text),
    Column("decision", Text),
    # Of a committed load: the targets that still have what it wrote, and the source's checkpoint before and after.
    Column("targets", _Json, default=list),
    Column("checkpoint_before", _Json),
    Column("checkpoint", _Json),
    # It started its targets afresh.
    Column("wiped", Boolean, default=False),
    Column("first_load", BigInteger),
    *_holding(),
    Index("flow_loads_by_run", "pipeline", "run_id"),
    _where_set("flow_loads_pending", "held_by", "pipeline"),
)

tasks = Table(
    "flow_tasks", metadata, _key("pipeline"), _key("load", BigInteger), _key("task", Integer), Column("report", Text)
)

chunks = Table("flow_chunks", metadata, _key("pipeline"), _key("chunk"), Column("report", Text, nullable=False))

locks = Table(
    "flow_locks",
    metadata,
    _key("target"),
    Column("pipeline", Text, nullable=False),
    Column("load", BigInteger, nullable=False),
)

# What each pipeline last committed to each table.
marks = Table(
    "flow_marks",
    metadata,
    _key("pipeline"),
    _key("target"),
    Column("table_id", Text, nullable=False),
    Column("load", BigInteger, nullable=False),
    Column("version", BigInteger, nullable=False),
)

# How many rows the loads of all pipelines have left in each table.
row_counts = Table(
    "flow_row_counts",
    metadata,
    _key("target"),
    Column("table_id", Text, nullable=False),
    Column("row_count", BigInteger, nullable=False),
)

files = Table(
    "flow_files",
    metadata,
    _key("pipeline"),
    _key("path"),
    Column("size", BigInteger, nullable=False),
    Column("modified", Double, nullable=False),
    Column("version", Text, nullable=False),
    Column("changed_at", Double, nullable=False),
    # See file_state.py.
    Column("state", _StateText, nullable=False),
    _flag("redelivered"),
    Column("error", Text),
    Column("note", Text),
    Column("waits_on", _Json),
    Column("after", _Json),
    Column("archived_to", Text),
    Column("released_by", _Json),
    Column("reset_with", Text),
    # Syncing takes no lease; it changes a row only if nobody else has since it looked.
    Column("revision", BigInteger, nullable=False, default=0),
    Index("flow_files_by_state", "pipeline", "state", "changed_at"),
    Index("flow_files_by_time", "pipeline", "modified"),
    _where_set("flow_files_to_remove", "after", "pipeline"),
    _where_set("flow_files_waiting", "waits_on", "state"),
    _where_set("flow_files_archived", "archived_to", "archived_to"),
)

# Each version of a file that was committed.
deliveries = Table(
    "flow_deliveries",
    metadata,
    _key("pipeline"),
    _key("path"),
    _key("load", BigInteger),
    Column("digest", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    # Its rows carry _source_file, so they can be replaced.
    _flag("traced"),
    # What it takes to load it again as it was: its place in its load, and whether it replaced earlier rows.
    Column("place", BigInteger),
    Column("modified", Double),
    Column("replaced", Boolean),
    *_holding(),
    # While its reload is pending: see Delivery in records.py.
    Column("archived_copy", _Json),
    Column("stated_placement", _Json),
    Column("records", BigInteger),
    Column("sort_key", Text().with_variant(Text(collation="C"), "postgresql")),
    Column("former_paths", _Json),
    Column("moved_in", BigInteger),
    Index("flow_deliveries_by_digest", "pipeline", "digest"),
    Index("flow_deliveries_by_size", "pipeline", "size"),
    Index("flow_deliveries_by_order", "pipeline", "sort_key"),
    _where_set("flow_deliveries_pending", "held_by", "pipeline"),
    _where_set("flow_deliveries_moved", "moved_in", "pipeline", "moved_in"),
)

# Deliveries that changed nothing, or gave way to a later version or a new reading. They still met their deadlines.
past_deliveries = Table(
    "flow_past_deliveries",
    metadata,
    _key("pipeline"),
    _key("path"),
    _key("modified", Double),
    Column("load", BigInteger, nullable=False),
)

# The troubles that each channel of `notify` has been told of, and the messages that wait to be sent.
troubles = Table("flow_troubles", metadata, _key("pipeline"), _key("channel"), _key("kind"), _key("subject"))
notifications = Table(
    "flow_notifications",
    metadata,
    _key("number", BigInteger),
    Column("channel", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("body", Text, nullable=False),
    _flag("is_relief"),
    # Until then, someone is sending it.
    Column("claimed_until", Double, nullable=False),
)

archives = Table(
    "flow_archives",
    metadata,
    _key("pipeline"),
    _key("url"),
    _key("path"),
    Column("version", Text, nullable=False),
    Column("archived_at", Double, nullable=False),
    Index("flow_archives_by_time", "pipeline", "archived_at"),
    Index("flow_archives_by_url", "url"),
)

# The error records of one source in one load. They lie in the error store.
errors = Table(
    "flow_errors",
    metadata,
    _key("pipeline"),
    _key("load", BigInteger),
    _key("source"),
    Column("blob", Text, nullable=False),
    Column("count", BigInteger, nullable=False),
    _flag("committed"),
)

# The ids that a replay took. They are closed in the error records of earlier loads.
replays = Table(
    "flow_replays",
    metadata,
    _key("pipeline"),
    _key("load", BigInteger),
    Column("blob", Text, nullable=False),
    *_holding(),
)

# The error records that an operator has corrected or dismissed.
rulings = Table(
    "flow_rulings",
    metadata,
    _key("pipeline"),
    _key("load", BigInteger),
    Column("kind", Text, nullable=False),
    Column("blob", Text, nullable=False),
)

outbox = Table(
    "flow_outbox",
    metadata,
    _key("pipeline"),
    _key("load", BigInteger),
    _key("destination"),
    Column("blob", Text, nullable=False),
    Column("count", BigInteger, nullable=False),
    Column("sent", BigInteger, nullable=False, default=0),
    # A pointer to the stored record went out, so the blob has to stay.
    _flag("pointed_to"),
    Column("error", Text),
)

# Which keys or partitions each load wrote, so that a late record keeps its place in the order.
write_log = Table(
    "flow_write_log",
    metadata,
    _key("target"),
    _key("pipeline"),
    _key("load", BigInteger),
    Column("entry", Text, nullable=False),
    Column("first_load", BigInteger),
    Column("lost_loads", _Json),
)

requests = Table(
    "flow_requests",
    metadata,
    _key("pipeline"),
    _key("key"),
    Column("digest", Text, nullable=False),
    Column("load", BigInteger, nullable=False),
    Column("result", _Json, nullable=False),
)
