"""The built-in destinations for error records."""

from flow_defs.plugins import AddressRule, DestinationPlugin
from flow_defs.spec.systems import (
    ElasticsearchSystem,
    EventHubSystem,
    FilesSystem,
    KafkaSystem,
    KinesisSystem,
    MqttSystem,
    PubSubSystem,
)

_SINKS = "flow_defs.rejects.destinations"

_FOLDER = AddressRule(
    key="path",
    pattern=r"(?!/)(?!(.*/)?\.\.(/|$))(?!.*://)[^\\]+",
    max_bytes=800,
    description="is a folder inside the system, with forward slashes and without `..`",
    is_required=False,
)

FILES = DestinationPlugin(implementation=f"{_SINKS}.files:FilesSink", system=FilesSystem, address=_FOLDER)
CLOUD_STORAGE = DestinationPlugin(implementation=f"{_SINKS}.files:CreatingFilesSink", system=None, address=_FOLDER)
KAFKA = DestinationPlugin(
    implementation=f"{_SINKS}.kafka:KafkaSink",
    system=KafkaSystem,
    address=AddressRule(
        key="topic",
        pattern=r"(?!\.\.?$)[\w.-]+",
        max_bytes=249,
        description="has 1 to 249 characters of A-Z a-z 0-9 . _ -",
    ),
    extra="kafka",
)
EVENT_HUB = DestinationPlugin(
    implementation=f"{_SINKS}.eventhub:EventHubSink",
    system=EventHubSystem,
    address=AddressRule(
        key="topic",
        pattern=r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?",
        max_bytes=249,
        description="has 1 to 249 characters of A-Z a-z 0-9 . _ - and a letter or digit at each end",
    ),
    extra="eventhub",
)
KINESIS = DestinationPlugin(
    implementation=f"{_SINKS}.kinesis:KinesisSink",
    system=KinesisSystem,
    address=AddressRule(
        key="stream", pattern=r"[\w.-]+", max_bytes=128, description="has 1 to 128 characters of A-Z a-z 0-9 . _ -"
    ),
)
MQTT = DestinationPlugin(
    implementation=f"{_SINKS}.mqtt:MqttSink",
    system=MqttSystem,
    address=AddressRule(
        key="topic", pattern=r"(?!\$)[^+#]+", max_bytes=65535, description="has no + or #, and does not start with $"
    ),
    extra="mqtt",
)
PUBSUB = DestinationPlugin(
    implementation=f"{_SINKS}.pubsub:PubSubSink",
    system=PubSubSystem,
    address=AddressRule(
        key="topic",
        pattern=r"(?!goog)[A-Za-z][\w.~+%-]{2,}",
        max_bytes=255,
        description="has 3 to 255 characters of A-Z a-z 0-9 . _ - ~ + %, and starts with a letter but not with goog",
    ),
    extra="pubsub",
)
ELASTICSEARCH = DestinationPlugin(
    implementation=f"{_SINKS}.elasticsearch:ElasticsearchSink",
    system=ElasticsearchSystem,
    address=AddressRule(
        key="index",
        pattern=r'(?![-_+.])[^\\/*?"<>| ,#:]+',
        max_bytes=255,
        description='has 1 to 255 bytes in lower case, without spaces or \\ / * ? " < > | , # : '
        "and does not start with - _ + .",
        is_lower_case=True,
    ),
)
