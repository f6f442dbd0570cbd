"""What a load tells whoever is watching."""

from collections.abc import Callable, Sequence

from flow_defs.records.result import Result
from flow_defs.records.split import Split


class Progress:
    """Passes on the notes. The Dagster layer overrides the rest."""

    def __init__(self, note: Callable[[str], None] = lambda text: None) -> None:
        self.note = note

    def planned(self, splits: Sequence[Split], tasks: int) -> None:
        pass

    def staged(self, records: int) -> None:
        """The records that this task has staged so far."""

    def recovered(self, pipeline: str, result: Result) -> None:
        """This run finished a load that another had decided."""
