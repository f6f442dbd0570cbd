"""The built-in stores."""

from flow_defs.plugins import StorePlugin
from flow_defs.spec.systems import FilesSystem

LOCAL = StorePlugin(
    implementation="flow_defs.storage.local:LocalStore.from_config",
    config=FilesSystem,
    example_url="a folder",
    is_shared=False,
    holds_tables=True,
)
S3 = StorePlugin(
    implementation="flow_defs.storage.s3:S3Store.from_config",
    config=FilesSystem,
    example_url="s3://bucket/prefix",
    holds_tables=True,
)
