"""What the ledger expects of each table: every pipeline's last commit, and the number of rows."""

from flow_defs.ledger.records import Mark, RowCount
from flow_defs.ledger.repository import Repository
from flow_defs.ledger.tables import marks, row_counts


class Marks(Repository):
    def of_pipeline(self, pipeline: str) -> dict[str, Mark]:
        """By target."""
        return {mark.target: mark for mark in self._select(Mark, marks, marks.c.pipeline == pipeline)}

    def of_target(self, target: str) -> list[Mark]:
        return self._select(Mark, marks, marks.c.target == target)

    def save(self, mark: Mark) -> None:
        with self._database.transaction():
            self.forget(mark.pipeline, mark.target)
            self._insert(marks, [mark])

    def forget(self, pipeline: str, target: str) -> None:
        self._delete(marks, marks.c.pipeline == pipeline, marks.c.target == target)

    def row_count(self, target: str) -> RowCount | None:
        return self._first(RowCount, row_counts, row_counts.c.target == target)

    def save_row_count(self, count: RowCount) -> None:
        with self._database.transaction():
            self.forget_row_count(count.target)
            self._insert(row_counts, [count])

    def forget_row_count(self, target: str) -> None:
        self._delete(row_counts, row_counts.c.target == target)
