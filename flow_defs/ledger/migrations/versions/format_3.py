"""Format 3: one state for each file, row counts, placements, rulings, and the words checkpoint, task and held_by."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

_Json = sa.JSON(none_as_null=True)
_RENAMED_COLUMNS = {
    "flow_pipelines": {"position": "checkpoint"},
    "flow_loads": {"position": "checkpoint", "position_before": "checkpoint_before", "only_in": "held_by"},
    "flow_deliveries": {"only_in": "held_by", "copy": "archived_copy"},
    "flow_replays": {"only_in": "held_by"},
    "flow_files": {"returned": "redelivered", "status": "state", "waits_on": "waits_on_text"},
    "flow_units": {"unit": "task"},
}
_FILE_STATE = """
    CASE
        WHEN gone AND state = 'processed' THEN 'removed'
        WHEN gone OR state = 'missing' THEN 'missing'
        WHEN state = 'processed' THEN CASE WHEN loaded THEN 'loaded' ELSE 'skipped' END
        WHEN forced THEN CASE WHEN loaded THEN 'reset_' ELSE 'reset_new_' END || state
        ELSE CASE WHEN loaded THEN 'reread_' ELSE '' END || state
    END"""


def upgrade() -> None:
    op.drop_index("flow_files_by_status")
    for table in ("flow_loads", "flow_deliveries"):
        op.drop_index(f"{table}_owed")
    for table, columns in _RENAMED_COLUMNS.items():
        for old, new in columns.items():
            op.alter_column(table, old, new_column_name=new)
    op.rename_table("flow_units", "flow_tasks")
    pending = sa.text("held_by IS NOT NULL")
    for table in ("flow_loads", "flow_deliveries"):
        op.create_index(f"{table}_pending", table, ["pipeline"], sqlite_where=pending, postgresql_where=pending)
    op.execute("UPDATE flow_loads SET targets = '[]' WHERE targets IS NULL")
    op.execute("UPDATE flow_loads SET wiped = false WHERE wiped IS NULL")
    op.create_table(
        "flow_row_counts",
        sa.Column("target", sa.Text, primary_key=True),
        sa.Column("table_id", sa.Text, nullable=False),
        sa.Column("row_count", sa.BigInteger, nullable=False),
    )
    _upgrade_files()
    _add_placements_and_rulings()
    _add_partner_feeds()
    _add_upkeep()
    _place_unfinished_resets()
    _drop_undecided_work()


def _upgrade_files() -> None:
    op.execute(f"UPDATE flow_files SET state = {_FILE_STATE}")
    op.add_column("flow_files", sa.Column("waits_on", _Json))
    files = sa.table("flow_files", sa.column("waits_on_text"), sa.column("waits_on", _Json))
    for joined in op.get_bind().scalars(sa.select(files.c.waits_on_text).distinct()).all():
        if joined:
            targets = joined.strip("|").split("|")
            op.execute(files.update().where(files.c.waits_on_text == joined).values(waits_on=targets))
    # As a batch, since SQLite before 3.35 cannot drop a column.
    with op.batch_alter_table("flow_files") as batch:
        for column in ("gone", "loaded", "forced", "waits_on_text"):
            batch.drop_column(column)
    op.create_index("flow_files_by_state", "flow_files", ["pipeline", "state", "changed_at"])


def _add_placements_and_rulings() -> None:
    op.rename_table("flow_history", "flow_write_log")
    for column in (
        sa.Column("stated_placement", _Json),
        sa.Column("sort_key", sa.Text().with_variant(sa.Text(collation="C"), "postgresql")),
        sa.Column("former_paths", _Json),
        sa.Column("moved_in", sa.BigInteger),
        sa.Column("records", sa.BigInteger),
    ):
        op.add_column("flow_deliveries", column)
    op.create_table(
        "flow_rulings",
        sa.Column("pipeline", sa.Text, primary_key=True),
        sa.Column("load", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("blob", sa.Text, nullable=False),
    )


def _add_partner_feeds() -> None:
    op.add_column("flow_files", sa.Column("released_by", _Json))
    op.add_column("flow_files", sa.Column("reset_with", sa.Text))
    op.add_column("flow_pipelines", sa.Column("sensor_error", sa.Text))
    op.add_column("flow_pipelines", sa.Column("sensor_failed_at", sa.Double))
    op.create_table(
        "flow_past_deliveries",
        sa.Column("pipeline", sa.Text, primary_key=True),
        sa.Column("path", sa.Text, primary_key=True),
        sa.Column("modified", sa.Double, primary_key=True, autoincrement=False),
        sa.Column("load", sa.BigInteger, nullable=False),
    )
    keys = (sa.Column(name, sa.Text, primary_key=True) for name in ("pipeline", "channel", "kind", "subject"))
    op.create_table("flow_troubles", *keys)
    op.create_table(
        "flow_notifications",
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("channel", "title", "body")),
        sa.Column("is_relief", sa.Boolean, nullable=False),
        sa.Column("claimed_until", sa.Double, nullable=False),
    )


def _add_upkeep() -> None:
    for table, name, kind in (
        ("flow_pipelines", "copied_in", sa.BigInteger()),
        ("flow_pipelines", "copied_rows", sa.BigInteger()),
        ("flow_pipelines", "swept_at", sa.Double()),
        ("flow_loads", "first_load", sa.BigInteger()),
        ("flow_write_log", "first_load", sa.BigInteger()),
        ("flow_write_log", "lost_loads", _Json),
    ):
        op.add_column(table, sa.Column(name, kind))
    for table, name, columns, where_set in (
        ("flow_files", "by_time", ["pipeline", "modified"], None),
        ("flow_files", "to_remove", ["pipeline"], "after"),
        ("flow_files", "waiting", ["state"], "waits_on"),
        ("flow_files", "archived", ["archived_to"], "archived_to"),
        ("flow_deliveries", "by_size", ["pipeline", "size"], None),
        ("flow_deliveries", "by_order", ["pipeline", "sort_key"], None),
        ("flow_deliveries", "moved", ["pipeline", "moved_in"], "moved_in"),
        ("flow_archives", "by_time", ["pipeline", "archived_at"], None),
        ("flow_archives", "by_url", ["url"], None),
    ):
        condition = sa.text(f"{where_set} IS NOT NULL") if where_set else None
        op.create_index(f"{table}_{name}", table, columns, sqlite_where=condition, postgresql_where=condition)


def _place_unfinished_resets() -> None:
    """In format 2 a reset file came last. Those that still wait must follow the ones that were read again already."""
    columns = *map(sa.column, ("pipeline", "path", "load")), sa.column("stated_placement", _Json)
    deliveries = sa.table("flow_deliveries", *columns)
    waiting = sa.text(
        """SELECT d.pipeline, d.path, d.load, (SELECT max(load) FROM flow_loads l WHERE l.pipeline = d.pipeline)
        FROM flow_deliveries d JOIN flow_files f ON f.pipeline = d.pipeline AND f.path = d.path
        WHERE f.state IN ('reset_pending', 'reset_processing', 'reset_failed')
        ORDER BY d.load, d.place"""
    )
    for order, (pipeline, path, load, last_load) in enumerate(op.get_bind().execute(waiting).all()):
        delivery = f"{last_load + 1:015}"
        placement = {"delivery": delivery, "position": f"{delivery}-{order:09}"}
        this = deliveries.c.pipeline == pipeline, deliveries.c.path == path, deliveries.c.load == load
        op.execute(deliveries.update().where(*this).values(stated_placement=placement))


def _drop_undecided_work() -> None:
    """Plans and staging reports have another shape now. Their input is read again; a decision needs none of them."""
    op.execute("UPDATE flow_loads SET plan = NULL")
    op.execute("DELETE FROM flow_tasks")
    op.execute("DELETE FROM flow_chunks")
