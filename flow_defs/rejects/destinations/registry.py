"""From an entry of `errors.to` to its sink."""

import logging
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

from flow_defs.problems import FlowError, not_installed
from flow_defs.rejects.destinations.sink import Sink
from flow_defs.spec.runtime import Destination
from flow_defs.spec.systems import FilesSystem, System

PATIENCE_SECONDS = 10

# Each name is also a module here and, if its client is optional, an extra.
_SINKS = {
    "files": "FilesSink",
    "gcs": "GcsSink",
    "kafka": "KafkaSink",
    "eventhub": "EventHubSink",
    "kinesis": "KinesisSink",
    "mqtt": "MqttSink",
    "pubsub": "PubSubSink",
    "elasticsearch": "ElasticsearchSink",
}
# At debug level these log the bodies and credentials of requests.
_TALKATIVE_LOGGERS = ("botocore", "s3transfer", "google", "google.auth", "google.pubsub_v1")


def sink_for(destination: Destination, system: System, root: Path, patience: float = PATIENCE_SECONDS) -> Sink:
    """Connects to nothing yet. The destination has passed check_destination."""
    kind = "gcs" if isinstance(system, FilesSystem) and system.url.startswith("gs://") else system.type
    try:
        sink: Callable[..., Sink] = resolve_name(f"{__package__}.{kind}:{_SINKS[kind]}")
    except ImportError:
        raise FlowError(not_installed(f"The client for '{destination.system}'", kind)) from None
    for logger in map(logging.getLogger, _TALKATIVE_LOGGERS):
        if logger.isEnabledFor(logging.DEBUG):
            logger.setLevel(logging.INFO)
    return sink(destination, system, root, patience)
