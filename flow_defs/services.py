"""A project's ledger, stores and tables, each opened on first use."""

import os
import shutil
import tempfile
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from flow_defs.ledger.lasting import lasting_ledger
from flow_defs.ledger.ledger import Ledger
from flow_defs.problems import OutageError
from flow_defs.spec.places import OWN_PLACES, resolved
from flow_defs.spec.project import Project
from flow_defs.spec.systems import FilesSystem
from flow_defs.storage.locations import open_store
from flow_defs.storage.privacy import make_private_file, make_private_folder
from flow_defs.storage.scratch import new_scratch
from flow_defs.storage.sql import Sql
from flow_defs.storage.store import Store

if TYPE_CHECKING:
    from flow_defs.targets.warehouse import Warehouse

# Beside the tables, under a name that no target can have.
METADATA_FOLDER = "_flow"


class Services:
    def __init__(self, project: Project, *, leaves_no_trace: bool = False, is_one_of_many: bool = False) -> None:
        """`leaves_no_trace` is for commands that only look: their scratch space is outside the project.

        `is_one_of_many` is for a server's ticks and requests, between which the ledger stays open.
        """
        self._is_one_of_many = is_one_of_many
        self._leaves_no_trace = leaves_no_trace
        self.project = project
        self.settings = project.settings

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if "warehouse" in self.__dict__:
            self.warehouse.close()
        if "ledger" in self.__dict__ and not self._is_one_of_many:
            self.ledger.close()
        if "scratch" in self.__dict__:
            shutil.rmtree(self.scratch, ignore_errors=True)

    @property
    def has_ledger(self) -> bool:
        """For commands that only look, and should not make one."""
        return self.settings.state is not None or self._ledger_file.exists()

    @cached_property
    def ledger(self) -> Ledger:
        if self.settings.state is None:
            make_state_folder(self.project)
            make_private_file(self._ledger_file)
        open_ledger = lasting_ledger if self._is_one_of_many else Ledger
        return open_ledger(self.settings.state or self._ledger_file, self.settings.lease_seconds)

    @cached_property
    def warehouse(self) -> "Warehouse":
        from flow_defs.targets.warehouse import Warehouse

        return Warehouse(self.settings, self.own_store(self.settings.warehouse), self.staging, self.scratch)

    @cached_property
    def metadata_store(self) -> Store:
        """The journal of decisions, and whatever else must last as long as the tables."""
        return self.own_store(f"{self.settings.warehouse.rstrip('/')}/{METADATA_FOLDER}")

    @cached_property
    def staging(self) -> Store:
        return self.own_store(self.settings.staging, is_private=True)

    @cached_property
    def error_store(self) -> Store:
        return self.own_store(self.settings.error_store, is_private=True)

    @cached_property
    def scratch(self) -> Path:
        if self._leaves_no_trace:
            return new_scratch(Path(tempfile.gettempdir(), f"flow-defs-{os.getuid()}"))
        make_state_folder(self.project)
        return new_scratch(self.project.state_folder / "scratch")

    def sql(self) -> Sql:
        return Sql(self.scratch)

    def own_store(self, url: str, *, is_private: bool = False) -> Store:
        return open_store(url, self.project.root, self.settings.login_for(url), is_private=is_private)

    def files_system(self, name: str | None) -> FilesSystem:
        system = self.settings.systems[name or ""]
        assert isinstance(system, FilesSystem)
        return system

    def system_store(self, name: str | None) -> Store:
        system = self.files_system(name)
        return open_store(system.url, self.project.root, system)

    def archive_store(self, system: str | None, url: str) -> Store:
        """An archive for the files of that system."""
        login = self.settings.login_for(url, self.files_system(system))
        return open_store(url, self.project.root, login, is_private=True)

    @property
    def own_locations(self) -> list[str]:
        """Where the project itself writes. Nothing there is a delivery."""
        return [resolved(getattr(self.settings, name), self.project.root) for name in OWN_PLACES]

    @property
    def _ledger_file(self) -> Path:
        return self.project.state_folder / "ledger.sqlite"


def make_state_folder(project: Project) -> None:
    try:
        is_new = not project.state_folder.exists()
        make_private_folder(project.state_folder)
        if is_new:
            (project.state_folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise OutageError(f"Could not make {project.state_folder}: {error.strerror}.") from None
