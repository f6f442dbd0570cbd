import confluent_kafka
import pytest
from confluent_kafka import KafkaError

from flow_defs.problems import OutageError
from flow_defs.rejects.destinations.eventhub import as_kafka
from flow_defs.rejects.destinations.sink import TooLarge
from flow_defs.storage.kafka import client_config
from flow_defs_tests.rejects.destinations.receivers import SYSTEM, Kafka, of_size, outgoing, send

RECORDS = [outgoing("a"), of_size("big", 5000)]


@pytest.fixture
def receiver(request):
    return Kafka(request)


def send_with(receiver, options):
    send(receiver.system(receiver.port) | {"options": options}, RECORDS, **receiver.place)


def report_instead(monkeypatch, verdict):
    """The mock cluster refuses nothing, so the delivery reports are replaced."""

    class Producer(confluent_kafka.Producer):
        def __init__(self, config):
            super().__init__(config)
            self.config = config

        def produce(self, topic, value, key, on_delivery):
            if code := verdict(self.config, value):
                on_delivery(KafkaError(code), None)
            else:
                super().produce(topic, value, key, on_delivery=on_delivery)

    monkeypatch.setattr(confluent_kafka, "Producer", Producer)


def test_a_record_over_the_clients_limit_is_named_and_the_rest_arrive(receiver):
    with pytest.raises(TooLarge) as refusal:
        send_with(receiver, {"message.max.bytes": 2000})
    assert (refusal.value.ids, receiver.received()) == (("big",), RECORDS[:1])


def test_a_small_record_is_not_blamed_for_its_batch(receiver, monkeypatch):
    def verdict(config, value):
        return (config.get("batch.num.messages") != 1 or len(value) > 2000) and KafkaError.MSG_SIZE_TOO_LARGE

    report_instead(monkeypatch, verdict)
    with pytest.raises(TooLarge) as refusal:
        send_with(receiver, {})
    assert (refusal.value.ids, receiver.received()) == (("big",), RECORDS[:1])


def test_a_failed_delivery_report_is_an_outage_whatever_the_options_say(receiver, monkeypatch):
    report_instead(monkeypatch, lambda config, _: config["acks"] == "all" and KafkaError.NOT_ENOUGH_REPLICAS)
    with pytest.raises(OutageError, match="NOT_ENOUGH_REPLICAS"):
        send_with(receiver, {"acks": 0})


def test_a_wrong_option_is_named_without_its_value(receiver):
    with pytest.raises(OutageError, match=r"security\.protocol") as outage:
        send_with(receiver, {"security.protocol": "s3cr3t"})
    assert "s3cr3t" not in str(outage.value)


def test_event_hubs_logs_in_with_the_connection_string():
    secret = "Endpoint=sb://shop.servicebus.example/;SharedAccessKeyName=send;SharedAccessKey=abc="
    expected = {
        "bootstrap.servers": "shop.servicebus.example:9093",
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "PLAIN",
        "sasl.username": "$ConnectionString",
        "sasl.password": secret,
    }
    config = client_config(as_kafka(SYSTEM.validate_python({"type": "eventhub", "connection_string": secret})))
    assert {name: config[name] for name in expected} == expected
