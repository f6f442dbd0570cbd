"""From an entry of `errors.to` to its sink."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from flow_defs.rejects.destinations.sink import Sink
from flow_defs.spec.problems import FlowError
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


@contextmanager
def open_sink(
    destination: Destination, system: System, root: Path, patience: float = PATIENCE_SECONDS
) -> Iterator[Sink]:
    """Connects to nothing yet. The destination has passed check_destination."""
    kind = "gcs" if isinstance(system, FilesSystem) and system.url.startswith("gs://") else system.type
    try:
        module = import_module(f"{__package__}.{kind}")
    except ImportError:
        raise FlowError(
            f"The client for '{destination.system}' is not installed. "
            f'In the Flow Defs checkout: pip install ".[{kind}]"'
        ) from None
    for logger in map(logging.getLogger, _TALKATIVE_LOGGERS):
        if logger.isEnabledFor(logging.DEBUG):
            logger.setLevel(logging.INFO)
    yield getattr(module, _SINKS[kind])(destination, system, root, patience)
