"""Topics that change under a pipeline, and brokers that refuse. What the emulator cannot do is scripted."""

import json
import time
from concurrent.futures import Future
from contextlib import closing
from types import SimpleNamespace

import confluent_kafka
import pytest
from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from flow_defs.problems import OutageError
from flow_defs.sources.topics import fetching, offsets, tombstones
from flow_defs_tests.rejects.destinations.receivers import outgoing, send
from flow_defs_tests.servers.steered_kafka import FIND_COORDINATOR, LIST_OFFSETS, OFFSET_COMMIT, SteeredCluster
from flow_defs_tests.topics import Topics

ORDER = {"id": "string", "n": "int"}
DAY = 24 * 3600


@pytest.fixture
def cluster():
    with closing(SteeredCluster()) as cluster:
        yield cluster


@pytest.fixture
def bus(box, cluster, monkeypatch):
    monkeypatch.delenv("FLOW_TEST_KAFKA", raising=False)
    bus = Topics(box, cluster.address)
    box.target("orders", ORDER).pipeline("p", ORDER, "orders", source={"system": "bus", "topics": [bus.new()]})
    yield bus
    # It would go on calling a cluster that is gone.
    del bus._producer


def produce(bus, *numbers, partition=0):
    """With a new producer, since an older one may know an earlier topic of this name."""
    producer = Producer({"bootstrap.servers": bus.address, "log_level": 0})
    bus.send(bus.last, [{"id": "a", "n": n} for n in numbers], partition, producer, timestamp=1000)


def edit_position(box, edit):
    with box.services() as services:
        position = services.ledger.pipelines.checkpoint("p")
        services.ledger.pipelines.set_checkpoint("p", edit(position))


def hide_offsets(monkeypatch, hidden):
    """As compaction does."""

    class Consumer(confluent_kafka.Consumer):
        def consume(self, *arguments, **options):
            return [m for m in super().consume(*arguments, **options) if m.error() or m.offset() not in hidden]

    monkeypatch.setattr(confluent_kafka, "Consumer", Consumer)


@pytest.mark.parametrize(("has_ids", "words"), [(True, "another topic id"), (False, "no longer has the message")])
@pytest.mark.parametrize("way_out", ["accept", "reset"])
def test_a_topic_made_anew_is_noticed_after_it_outgrew_the_offset(box, bus, cluster, has_ids, words, way_out):
    if has_ids:
        cluster.name_a_controller()
    produce(bus, 1, 2)
    box.load("p")
    cluster.make_anew(bus.last)
    produce(bus, 3, 4, 5)
    assert words in box.run("p").error
    if way_out == "accept":
        box.ask("recover", "p", "--accept-gap")
        box.load("p")
    else:
        box.load("p", "reprocess.reset=true", "files.on_change=append")
    assert (box.column("orders", "n"), box.run("p").status) == ([1, 2, 3, 4, 5], "skipped")


def test_a_topic_made_anew_before_any_message_was_read_is_told_by_its_id(box, bus, cluster):
    cluster.name_a_controller()
    box.pipeline("p", ORDER, "orders", source={"system": "bus", "topics": [bus.last], "start": "latest"})
    produce(bus, 1)
    produce(bus, 1, partition=3)
    assert box.run("p").status == "skipped"
    cluster.make_anew(bus.last, partitions=1)
    produce(bus, 2, 3)
    assert "made anew" in box.run("p").error
    box.ask("recover", "p", "--accept-gap")
    box.load("p")
    with box.services() as services:
        assert services.ledger.pipelines.checkpoint("p")["offsets"] == {bus.last: {"0": 2}}


def test_a_table_is_not_caught_up_from_a_topic_that_was_made_anew(box, bus, cluster):
    produce(bus, 1, 2)
    box.load("p")
    box.drop("orders")
    box.ask("recover", "p")
    cluster.make_anew(bus.last)
    produce(bus, 3, 4, 5)
    assert "made anew" in box.run("p").error
    box.ask("recover", "p", "--accept-gap")
    box.load("p")
    box.load("p")
    assert box.column("orders", "n") == [3, 4, 5]


def test_a_log_that_a_new_leader_cut_goes_on_where_they_differ(box, bus, cluster, monkeypatch):
    """The emulator cannot cut a log, so the topic is written again and its id is scripted."""
    cluster.name_a_controller()
    monkeypatch.setattr(offsets, "topic_ids", lambda *_: {bus.last: "the same"})
    produce(bus, 1, 2, 3, 4)
    box.load("p")
    cluster.make_anew(bus.last)
    produce(bus, 1, 2)
    cluster.elect_leader(bus.last)
    # Only its epoch tells the last message read from the one that is there now.
    produce(bus, 5, 4, 6)
    assert "cut or made anew" in box.run("p").error
    box.ask("recover", "p", "--accept-gap")
    box.load("p")
    assert box.column("orders", "n") == [1, 2, 3, 4, 4, 5, 6]


def test_a_new_leader_or_compaction_alone_stops_nothing(box, bus, cluster, monkeypatch):
    produce(bus, 1)
    box.load("p")
    cluster.elect_leader(bus.last)
    produce(bus, 2)
    box.load("p")
    hide_offsets(monkeypatch, {1})
    produce(bus, 3)
    box.load("p")
    assert box.column("orders", "n") == [1, 2, 3]


def test_the_last_message_is_found_behind_a_long_gap(box, bus, cluster, monkeypatch):
    produce(bus, *range(20))
    hide_offsets(monkeypatch, range(1, 20))
    box.load("p")
    cluster.make_anew(bus.last)
    produce(bus, *range(100, 125))
    assert "made anew" in box.run("p").error


def test_a_position_that_an_earlier_release_wrote_or_moved_goes_on(box, bus):
    produce(bus, 1)
    box.load("p")
    produce(bus, 2, 3)
    edit_position(box, lambda position: position | {"offsets": {bus.last: {"0": 2}}})
    box.load("p")
    edit_position(box, lambda position: {key: position[key] for key in ("offsets", "cluster")})
    produce(bus, 4)
    box.load("p")
    assert box.column("orders", "n") == [1, 3, 4]


@pytest.fixture
def compacted(box, bus, cluster, monkeypatch):
    """A pipeline that deletes keys and has loaded one. Gives the topic's settings, which are scripted."""
    settings = {"cleanup.policy": "compact", "delete.retention.ms": str(DAY * 1000)}

    def describe_configs(client, resources, request_timeout):
        future = Future()
        if settings:
            future.set_result({name: SimpleNamespace(value=value) for name, value in settings.items()})
        else:
            future.set_exception(KafkaException(KafkaError(KafkaError.TOPIC_AUTHORIZATION_FAILED)))
        return dict.fromkeys(resources, future)

    cluster.name_a_controller()
    monkeypatch.setattr(AdminClient, "describe_configs", describe_configs)
    source = {"system": "bus", "topics": [bus.last], "key_field": "id", "tombstones": "delete"}
    box.target("orders", ORDER, ["id"]).pipeline("p", ORDER, "orders", source=source)
    bus.send(bus.last, [("a", {"n": 1})])
    box.load("p")
    return settings


def pass_days(monkeypatch, days):
    for module in (offsets, tombstones):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: time.time() + days * DAY))


def test_tombstones_that_compaction_may_have_removed_stop_the_run(box, bus, compacted, monkeypatch):
    bus.send(bus.last, [("a", None), ("b", {"n": 2})])
    hide_offsets(monkeypatch, {1})
    pass_days(monkeypatch, 2)
    assert "Compaction may have removed tombstones" in box.run("p").error
    box.ask("recover", "p", "--accept-gap")
    assert box.load("p").records_read == 1


@pytest.mark.parametrize("case", ["in time", "no gap", "not compacted", "was idle", "settings refused"])
def test_otherwise_the_run_goes_on(box, bus, compacted, monkeypatch, case):
    pass_days(monkeypatch, 0.5 if case == "in time" else 2)
    if case == "was idle":
        assert box.run("p").status == "skipped"
    if case == "not compacted":
        compacted["cleanup.policy"] = "delete"
    if case == "settings refused":
        compacted.clear()
    bus.send(bus.last, [("b", {"n": 1}), ("b", {"n": 2})])
    hide_offsets(monkeypatch, () if case == "no gap" else {1})
    assert ("DESCRIBE_CONFIGS" in " ".join(box.load("p").notes)) == (case == "settings refused")


def test_a_limited_batch_that_keeps_up_is_not_late(box, bus, compacted, monkeypatch):
    bus.send(bus.last, [("b", {"n": 0})] * 2)
    for step in range(1, 7):
        pass_days(monkeypatch, step * 0.3)
        bus.send(bus.last, [("b", {"n": step})] * 2)
        hide_offsets(monkeypatch, {2 * step + 1})
        assert box.load("p", "batch.max_records=2").lag == 2


@pytest.mark.parametrize("refused", [FIND_COORDINATOR, OFFSET_COMMIT])
def test_no_right_to_the_group_is_needed(box, bus, cluster, refused):
    cluster.refuse(refused, KafkaError.GROUP_AUTHORIZATION_FAILED)
    produce(bus, 1)
    assert (box.load("p").warnings, box.column("orders", "n")) == ([], [1])
    box.system("bus", type="kafka", bootstrap_servers=bus.address, options={"group.id": "watched"})
    produce(bus, 2)
    assert "lacks READ" in box.load("p").warnings[0]


def test_watermarks_take_two_requests_whatever_the_partitions(box, bus, cluster):
    box.pipeline("p", ORDER, "orders", source={"system": "bus", "topics": [bus.last, bus.new(), bus.new()]})
    assert (box.run("p").status, cluster.requests(LIST_OFFSETS)) == ("skipped", 2)


LOGIN = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN", "sasl.username": "flow-user"}


@pytest.mark.parametrize(
    ("options", "cause"), [(LOGIN | {"sasl.password": "s3cr3t"}, "SASL"), ({"security.protocol": "ssl"}, "SSL")]
)
def test_a_failed_login_or_handshake_shows_its_cause(box, bus, monkeypatch, options, cause):
    """The emulator speaks neither SASL nor TLS, so both really fail."""
    monkeypatch.setattr(offsets, "TIMEOUT_SECONDS", 2)
    system = {"type": "kafka", "bootstrap_servers": bus.address, "options": options}
    box.system("bus", **system)
    assert cause in box.run("p", "errors.write_retries=0").error
    with pytest.raises(OutageError, match=cause):
        send(system, [outgoing("a")], patience=2, topic="errors")


def test_a_cause_that_quotes_a_secret_is_masked(box, bus, monkeypatch):
    def refused(client):
        def connect(config):
            config["error_cb"](KafkaError(KafkaError._AUTHENTICATION, "no user has the password s3cr3t"))
            return client(config | {"error_cb": lambda error: None})

        return connect

    monkeypatch.setattr(offsets, "TIMEOUT_SECONDS", 0.5)
    for name in ("Consumer", "Producer"):
        monkeypatch.setattr(confluent_kafka, name, refused(getattr(confluent_kafka, name)))
    system = {"type": "kafka", "bootstrap_servers": bus.address, "options": LOGIN | {"sasl.password": "s3cr3t"}}
    box.system("bus", **system)
    with pytest.raises(OutageError) as outage:
        send(system, [outgoing("a")], patience=0.5, topic="errors")
    for message in (str(outage.value), box.run("p", "errors.write_retries=0").error):
        assert "no user has the password ***" in message


@pytest.mark.parametrize("moves", [True, False])
def test_silence_is_an_outage_only_if_the_fetch_stands_still(box, bus, monkeypatch, moves):
    """The emulator returns aborted messages. So they are dropped here, over a minute on a scripted clock."""
    produce(bus, *range(7))
    clock, reports = [0], []

    class Consumer(confluent_kafka.Consumer):
        def __init__(self, config):
            super().__init__(config | {"stats_cb": reports.append})
            self.report, self.aborted = config["stats_cb"], iter(range(1, 7))

        def consume(self, *arguments, **options):
            if (offset := next(self.aborted, None)) is None:
                return [m for m in super().consume(*arguments, **options) if m.error() or m.offset() == 6]
            clock[0] += 10
            partitions = {"0": {"next_offset": offset if moves else 0}}
            self.report(json.dumps({"topics": {bus.last: {"partitions": partitions}}}))
            return []

    monkeypatch.setattr(confluent_kafka, "Consumer", Consumer)
    monkeypatch.setattr(fetching, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    with box.services() as services:
        messages = fetching.Fetch(services, services.project.pipeline("p"), {(bus.last, 0): range(7)}).messages()
        if moves:
            assert [message.offset() for _, message in messages] == [6]
        else:
            with pytest.raises(OutageError, match="stopped sending"):
                next(messages)


def test_the_real_clients_statistics_count_as_progress(box, bus, monkeypatch):
    produce(bus, 1, 2)
    monkeypatch.setattr(fetching, "_STATISTICS_MILLISECONDS", 50)
    hide_offsets(monkeypatch, {0, 1})
    with box.services() as services:
        fetch = fetching.Fetch(services, services.project.pipeline("p"), {(bus.last, 0): range(3)})

        def stop_once_moved():
            if fetch._fetched_to[bus.last, 0] == 2:
                fetch.reached((bus.last, 0), 3)
            original()

        original, fetch._require_progress = fetch._require_progress, stop_once_moved
        assert (list(fetch.messages()), fetch._fetched_to) == ([], {(bus.last, 0): 2})
