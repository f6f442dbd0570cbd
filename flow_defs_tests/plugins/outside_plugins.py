"""A store, a target and a destination as another package would bring them. test_registry.py installs this file."""

from pathlib import Path
from typing import Literal

from flow_defs.plugin_api import (
    AddressRule,
    Catalog,
    DestinationPlugin,
    FilesSystem,
    OutageError,
    StorePlugin,
    SystemConfig,
    TargetPlugin,
)
from flow_defs.storage.local import LocalStore
from flow_defs.targets.delta.table import DeltaTarget


class VaultSystem(FilesSystem):
    folder: str
    password: str


class Vault(LocalStore):
    def __init__(self, config, project):
        if config.password.startswith("crash"):
            raise ValueError(config.password)
        if config.password != "sesame":
            raise OutageError(f"The vault refuses the password {config.password}.")
        super().__init__(Path(config.folder, config.url.removeprefix("vault://")))
        self.local_path = None


class LakeSystem(SystemConfig):
    type: Literal["lake"]
    log: str


class Lake(Catalog):
    def table(self, name):
        Path(self.system.log).write_text(name)
        return DeltaTarget(name, self.stores.warehouse, self.stores.staging, self.stores.scratch)


class TraySystem(SystemConfig):
    type: Literal["tray"]


class Tray:
    max_record_bytes = None

    def __init__(self, destination, system, project, patience):
        self._file = project / destination.topic

    def send(self, batch, records):
        self._file.write_bytes(b"\n".join(record.body for record in records))


VAULT = StorePlugin(implementation=Vault, config=VaultSystem, example_url="vault://folder")
LAKE = TargetPlugin(implementation=Lake, system=LakeSystem, title="The lake", asset_kind="lake", max_key_bytes=5)
TRAY = DestinationPlugin(
    implementation=Tray,
    system=TraySystem,
    address=AddressRule(key="topic", pattern="[a-z]+", max_bytes=20, description="has only small letters"),
)
