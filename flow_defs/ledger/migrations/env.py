from alembic import context

from flow_defs.ledger.tables import format_version

context.configure(connection=context.config.attributes["connection"], version_table=format_version.name)
context.run_migrations()
