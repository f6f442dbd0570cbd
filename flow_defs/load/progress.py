"""What a load tells whoever is watching."""

from collections.abc import Sequence

from flow_defs.load.result import Result
from flow_defs.records.stored import Part


class Progress:
    """Tells nobody; the Dagster layer overrides it."""

    def note(self, text: str) -> None:
        pass

    def planned(self, parts: Sequence[Part], units: int) -> None:
        pass

    def staged(self, records: int) -> None:
        """The records that this unit has staged so far."""

    def recovered(self, pipeline: str, result: Result) -> None:
        """This run finished a load that another had decided."""
