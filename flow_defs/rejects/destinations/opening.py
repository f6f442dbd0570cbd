"""From an entry of `errors.to` to its sink."""

import logging
from collections.abc import Callable
from pathlib import Path

from flow_defs import plugins
from flow_defs.problems import FlowError, not_installed
from flow_defs.rejects.destinations.sink import Sink
from flow_defs.spec.runtime import Destination
from flow_defs.spec.systems import System

PATIENCE_SECONDS = 10

# At debug level these log the bodies and credentials of requests.
_TALKATIVE_LOGGERS = ("botocore", "s3transfer", "google", "google.auth", "google.pubsub_v1")


def sink_for(destination: Destination, system: System, root: Path, patience: float = PATIENCE_SECONDS) -> Sink:
    """Connects to nothing yet. The destination has passed check_destination."""
    if system.destination_name not in plugins.destinations:
        raise FlowError(f"This is now a {system.type} system, which receives no error records.")
    plugin = plugins.destinations[system.destination_name]
    try:
        sink: Callable[..., Sink] = plugin.load()
    except ImportError as error:
        client = f"The client for '{destination.system}'"
        raise FlowError(
            not_installed(client, plugin.extra) if plugin.extra else f"{client} is missing: {error}"
        ) from None
    for logger in map(logging.getLogger, _TALKATIVE_LOGGERS):
        if logger.isEnabledFor(logging.DEBUG):
            logger.setLevel(logging.INFO)
    return sink(destination, system, root, patience)
