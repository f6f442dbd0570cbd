"""Format 2: what a table is owed is noted on each load and delivery, and no longer in a list of stretches."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

_Json = sa.JSON(none_as_null=True)
_ADDED: dict[str, dict[str, sa.types.TypeEngine]] = {  # type: ignore[type-arg]
    "flow_loads": {"only_in": _Json, "lacking": _Json, "via": _Json, "wiped": sa.Boolean()},
    "flow_replays": {"lacking": _Json, "via": _Json},
    "flow_deliveries": {
        "place": sa.BigInteger(),
        "modified": sa.Double(),
        "replaced": sa.Boolean(),
        "lacking": _Json,
        "via": _Json,
        "copy": _Json,
    },
}


def upgrade() -> None:
    for table, columns in _ADDED.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind))
    op.execute("UPDATE flow_deliveries SET place = 0")
    owed = sa.text("only_in IS NOT NULL")
    for table in ("flow_loads", "flow_deliveries"):
        op.create_index(f"{table}_owed", table, ["pipeline"], sqlite_where=owed, postgresql_where=owed)
    _stretches_to_loads()
    op.drop_column("flow_pipelines", "catch_up")


def _stretches_to_loads() -> None:
    connection, metadata = op.get_bind(), sa.MetaData()
    pipelines, loads, marks = (
        sa.Table(f"flow_{name}", metadata, autoload_with=connection) for name in ("pipelines", "loads", "marks")
    )
    for row in connection.execute(sa.select(pipelines)).all():
        last = dict(connection.execute(sa.select(marks.c.target, marks.c.load).filter_by(pipeline=row.pipeline)).all())
        since = row.position
        # Numbers this small are free, since those of real loads count from the clock.
        for number, stretch in enumerate(row.catch_up or (), start=1):
            held = {"only_in": stretch["skip"], "via": {name: last[name] for name in stretch["skip"] if name in last}}
            span = {"position_before": since or sa.null(), "position": stretch["until"], "targets": []}
            key = {"pipeline": row.pipeline, "load": number, "run_id": "recovery", "state": "committed"}
            connection.execute(sa.insert(loads).values(**key, **span, **held))
            since = stretch["until"]
            connection.execute(sa.update(pipelines).filter_by(pipeline=row.pipeline).values(position=since))
