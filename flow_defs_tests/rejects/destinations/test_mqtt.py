from urllib.parse import quote

import pytest

from flow_defs.problems import OutageError
from flow_defs.rejects.destinations.sink import TooLarge
from flow_defs_tests.rejects.destinations.receivers import Mqtt, of_size, outgoing, send
from flow_defs_tests.servers.mosquitto import PACKET_BYTES, PASSWORD

RECORD = outgoing("a")


@pytest.fixture
def receiver(request):
    return Mqtt(request)


def test_a_record_over_the_brokers_packet_size_is_named_and_the_rest_arrive(receiver):
    with pytest.raises(TooLarge) as refusal:
        send(receiver.system(receiver.port), [of_size("big", PACKET_BYTES), RECORD], **receiver.place)
    assert (refusal.value.ids, receiver.received()) == (("big",), [RECORD])


def test_an_acknowledgement_that_refuses_is_no_delivery(receiver):
    with pytest.raises(OutageError, match="topic forbidden of 'out': Not authorized"):
        send(receiver.system(receiver.port), [RECORD], topic="forbidden")


@pytest.mark.parametrize("protocol", [5, "3.1.1"])
def test_a_login_is_checked_under_both_protocols(receiver, protocol):
    system = receiver.system(receiver.port) | {"protocol": protocol}
    with pytest.raises(OutageError, match="Not authorized"):
        send(system | {"password": "wrong"}, [RECORD], **receiver.place)
    send(system, [RECORD], **receiver.place)
    assert [record.body for record in receiver.received()] == [RECORD.body]


def test_tls_verifies_the_broker(receiver, mosquitto):
    system = {"type": "mqtt", "url": f"mqtts://flow:{quote(PASSWORD, safe='')}@127.0.0.1:{mosquitto.tls_port}"}
    with pytest.raises(OutageError, match="certificate verify failed"):
        send(system, [RECORD], **receiver.place)
    send(system | {"ca_file": mosquitto.certificate.name}, [RECORD], mosquitto.certificate.parent, **receiver.place)
    assert receiver.received() == [RECORD]
