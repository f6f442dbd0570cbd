"""The built-in kinds of table."""

from flow_defs.plugins import TargetPlugin
from flow_defs.spec.systems import PostgresSystem

DELTA = TargetPlugin(
    implementation="flow_defs.targets.delta.catalog:DeltaCatalog",
    system=None,
    title="Delta Lake",
    asset_kind="deltalake",
    stores_empty_partition_values=False,
)
POSTGRES = TargetPlugin(
    implementation="flow_defs.targets.postgres.table:PostgresCatalog",
    system=PostgresSystem,
    title="PostgreSQL",
    asset_kind="postgres",
    max_column_name_bytes=63,
    # A B-tree entry holds 2,704 bytes, its header and the key's other columns included.
    max_key_bytes=2500,
    stores_nul_characters=False,
    loads_unmanaged_tables=True,
)
