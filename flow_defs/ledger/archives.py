"""The copies that pipelines have put in archives, so that retention removes only those."""

from collections.abc import Sequence

from sqlalchemy import bindparam, delete, func, select

from flow_defs.ledger.records import ArchivedFile
from flow_defs.ledger.repository import Repository
from flow_defs.ledger.tables import archives


class Archives(Repository):
    def urls(self) -> set[str]:
        """Of every archive that any pipeline has used."""
        # One step in the index for each, where DISTINCT would read a row for every archived file.
        found = [""]
        while url := self._database.values(select(func.min(archives.c.url)).where(archives.c.url > found[-1]))[0]:
            found.append(url)
        return set(found[1:])

    def archived_by(self, pipeline: str, timestamp: float) -> list[ArchivedFile]:
        return self._search(
            ArchivedFile, archives, archives.c.pipeline == pipeline, archives.c.archived_at <= timestamp
        )

    def add(self, copies: Sequence[ArchivedFile]) -> None:
        same_place = [column == bindparam(f"its_{column.name}") for column in archives.primary_key]
        keys = [{"its_pipeline": file.pipeline, "its_url": file.url, "its_path": file.path} for file in copies]
        with self._database.transaction():
            self._database.execute(delete(archives).where(*same_place), keys)
            self._insert(archives, copies)

    def forget(self, file: ArchivedFile) -> None:
        """Not a newer copy that has taken its place."""
        same_place = (column == getattr(file, column.name) for column in archives.primary_key)
        self._delete(archives, *same_place, archives.c.archived_at <= file.archived_at)
