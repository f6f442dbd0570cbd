"""What an entry of `errors.to` and its system must agree on."""

from collections.abc import Iterator

from flow_defs.spec.problems import suggest
from flow_defs.spec.runtime import Destination
from flow_defs.spec.settings import Settings


def check_destination(destination: Destination, settings: Settings) -> Iterator[str]:
    if destination.system not in settings.systems:
        yield f"unknown system '{destination.system}'. {suggest(destination.system, settings.systems)}"
