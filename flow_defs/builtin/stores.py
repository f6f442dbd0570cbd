"""The built-in stores."""

from flow_defs.plugins import StorePlugin
from flow_defs.spec.stores import AzureSystem, GcsSystem, S3System, SftpSystem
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
    config=S3System,
    example_url="s3://bucket/prefix",
    holds_tables=True,
)
AZURE = StorePlugin(
    implementation="flow_defs.storage.azure:AzureStore",
    config=AzureSystem,
    example_url="az://container/prefix",
    holds_tables=True,
    extra="azure",
)
GCS = StorePlugin(
    implementation="flow_defs.storage.gcs:GcsStore",
    config=GcsSystem,
    example_url="gs://bucket/prefix",
    holds_tables=True,
    extra="gcs",
)
SFTP = StorePlugin(
    implementation="flow_defs.storage.sftp:SftpStore",
    config=SftpSystem,
    example_url="sftp://user@host/path",
    holds_state=False,
    has_roaming_login=False,
    extra="sftp",
)
