import logging
import socket
import sys

import pytest

from flow_defs.problems import FlowError, OutageError
from flow_defs.testing import DestinationContract
from flow_defs_tests.rejects.destinations import receivers
from flow_defs_tests.rejects.destinations.receivers import BATCH, outgoing
from flow_defs_tests.servers.mosquitto import PASSWORD
from flow_defs_tests.servers.relay import Relay

SERVERS = ["S3", "Gcs", "Kafka", "EventHub", "Kinesis", "Mqtt", "PubSub", "Elasticsearch"]
RECORDS = [outgoing("a"), outgoing("b", {"name": ["private", 1]}), outgoing("c", 'private,"unclosed\n')]


@pytest.fixture(params=["Folder", *SERVERS])
def receiver(request):
    return getattr(receivers, request.param)(request)


def by_id(records):
    return sorted(records, key=lambda record: record.id)


class TestContract(DestinationContract):
    @pytest.fixture(autouse=True)
    def use_receiver(self, receiver):
        self.receiver = receiver

    def create_destination(self, box):
        self.receiver.root = box.root / "receiving"
        system = self.receiver.system(self.receiver.port)
        return system | ({"url": "receiving/outbox"} if system.get("url") == "outbox" else {}), self.receiver.place

    def received(self, box):
        return self.receiver.received()


def test_a_repeat_is_dropped_or_has_the_same_ids(receiver):
    sink = receiver.sink()
    sink.send(BATCH, RECORDS)
    sink.send(BATCH, RECORDS)
    assert by_id(receiver.received()) == by_id(RECORDS * (1 if receiver.recognises_repeats else 2))


@pytest.mark.parametrize("receiver", SERVERS, indirect=True)
def test_an_outage_is_followed_by_delivery_and_nothing_private_is_said(receiver, caplog, capfd):
    with Relay(receiver.port) as relay, caplog.at_level(logging.DEBUG):
        relay.cut()
        sink = receiver.sink(relay.port, patience=0.5)
        with pytest.raises(OutageError) as outage:
            sink.send(BATCH, RECORDS)
        relay.mend()
        sink = receiver.sink(relay.port)
        sink.send(BATCH, RECORDS)
        said = f"{outage.value} {[vars(record) for record in caplog.records]}"
    assert capfd.readouterr() == ("", "")
    assert not [word for word in ("private", "eyJpZCI6", PASSWORD, "Authorization") if word in said]
    assert set(receiver.received()) == set(RECORDS)


@pytest.mark.parametrize("receiver", SERVERS, indirect=True)
def test_a_server_that_never_answers_is_an_outage(receiver):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(OutageError, match="Could not"):
        receiver.sink(silent.getsockname()[1], patience=0.3).send(BATCH, RECORDS)


def test_a_folder_that_cannot_be_written_is_an_outage_until_it_can(request):
    receiver = receivers.Folder(request)
    (receiver.root / "outbox").touch()
    sink = receiver.sink()
    with pytest.raises(OutageError, match="Not a directory"):
        sink.send(BATCH, RECORDS)
    (receiver.root / "outbox").unlink()
    sink.send(BATCH, RECORDS)
    assert receiver.received() == RECORDS


@pytest.mark.parametrize("receiver", ["Folder", "S3", "Gcs"], indirect=True)
def test_a_batch_is_one_file_under_its_name(receiver):
    sink = receiver.sink()
    sink.send(BATCH, RECORDS)
    assert list(receiver.files()) == [f"outbox/bad records/{BATCH}.jsonl"]


def test_a_cloud_storage_object_that_an_earlier_try_wrote_counts_as_delivered(scripted):
    paths = []
    url = scripted(lambda request, body: paths.append(request.path) or (412, {}))
    receivers.send({"type": "files", "url": "gs://bucket", "endpoint_url": url}, RECORDS)
    assert ["ifGenerationMatch=0" in path for path in paths] == [True]


@pytest.mark.parametrize(
    ("receiver", "reason"),
    [("Gcs", "NotFound"), ("Kinesis", "ResourceNotFound"), ("PubSub", "NotFound")],
    indirect=["receiver"],
)
def test_a_place_that_does_not_exist_is_named(receiver, reason):
    receiver.name, receiver.place = "absent", dict.fromkeys(receiver.place, "absent")
    sink = receiver.sink()
    with pytest.raises(OutageError, match=f"absent.*{reason}"):
        sink.send(BATCH, RECORDS)


@pytest.mark.parametrize(
    ("receiver", "variable"),
    [("Gcs", "STORAGE_EMULATOR_HOST"), ("PubSub", "PUBSUB_EMULATOR_HOST")],
    indirect=["receiver"],
)
def test_googles_emulator_variables_work(receiver, variable, monkeypatch):
    system = receiver.system(receiver.port)
    monkeypatch.setenv(variable, system.pop("endpoint", None) or system.pop("endpoint_url"))
    receivers.send(system, RECORDS, **receiver.place)
    assert by_id(receiver.received()) == RECORDS


@pytest.mark.parametrize(
    ("system", "client", "extra"),
    [
        ({"type": "files", "url": "gs://bucket", "endpoint_url": "http://127.0.0.1:1"}, "google.cloud.storage", "gcs"),
        ({"type": "kafka", "bootstrap_servers": "127.0.0.1"}, "confluent_kafka", "kafka"),
        ({"type": "mqtt", "host": "127.0.0.1"}, "paho.mqtt.client", "mqtt"),
        ({"type": "pubsub", "project": "test"}, "google.pubsub_v1", "pubsub"),
    ],
)
def test_a_missing_client_gives_its_install_command(system, client, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, client, None)
    for package in ("rejects.destinations", "storage"):
        monkeypatch.delitem(sys.modules, f"flow_defs.{package}.{extra}", raising=False)
    with pytest.raises(FlowError, match=rf'pip install "\.\[{extra}\]"'):
        receivers.send(system, RECORDS)


@pytest.mark.parametrize("receiver", ["Kafka", "Kinesis", "Mqtt", "PubSub", "Elasticsearch"], indirect=True)
def test_a_check_sends_nothing_and_notices_a_server_that_is_down(receiver):
    with Relay(receiver.port) as relay:
        receiver.sink(relay.port).send(BATCH, RECORDS[:1])
        receiver.sink(relay.port).check()
        relay.cut()
        with pytest.raises(OutageError):
            receiver.sink(relay.port, patience=0.5).check()
    assert receiver.received() == RECORDS[:1]
