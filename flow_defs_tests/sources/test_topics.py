import json
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

from flow_defs.problems import OutageError
from flow_defs.sources.topics.offsets import read_watermarks
from flow_defs_tests.servers.processes import free_port
from flow_defs_tests.topics import Topics

ORDER = {"id": "string", "n": "int"}


@pytest.fixture
def bus(box, kafka):
    return Topics(box, kafka)


def orders(box, bus, key=None, topics=None, source=None, **more):
    box.target("orders", ORDER, key)
    box.pipeline(
        "p", ORDER, "orders", source={"system": "bus", "topics": topics or [bus.new()], **(source or {})}, **more
    )


def test_equal_offsets_in_several_topics_and_partitions(box, bus):
    first, second = bus.new(), bus.new()
    orders(box, bus, topics=[first, second], runtime={"metadata": {"columns": ["topic", "partition", "offset"]}})
    assert box.run("p").status == "skipped"
    for topic in (first, second):
        for partition in (0, 1):
            bus.send(topic, [{"id": "a", "n": n} for n in range(3)], partition)
    assert (box.load("p", "batch.max_records=5").lag, box.load("p").records_read) == (7, 7)
    assert box.run("p").status == "skipped"
    places = box.rows("orders", "_topic", "_partition", "_offset")
    assert places == sorted((t, p, o) for t in (first, second) for p in (0, 1) for o in range(3))
    monitor = Consumer({"bootstrap.servers": bus.address, "group.id": "flow-defs-p"})
    assert monitor.committed([TopicPartition(first, 1)], timeout=10)[0].offset == 3
    monitor.close()


def test_bad_messages_fail_by_offset_or_are_set_aside_and_replayed(box, bus):
    orders(box, bus, ["id"], source={"key_field": "id"})
    bus.send(
        bus.last,
        [
            ("a", {"n": 1}),
            ("b", b"not json"),
            ("c", b"\xff"),
            ("d", {"n": "x"}),
            ("e", {"id": "other", "n": "y"}),
            (b"\xff", {"n": 1}),
        ],
        2,
    )
    assert f"{bus.last} partition 2 offset 1" in box.run("p").error
    assert box.load("p", "errors.mode=forgiving").records_rejected == 5
    errors = box.errors("p")
    assert [(e["topic"], e["partition"], e["offset"], e["file"]) for e in errors] == [
        (bus.last, 2, n, None) for n in range(1, 6)
    ]
    assert [error["record"] for error in errors[2:4]] == [
        {"id": "d", "n": "x"},
        {"id": "e", "id (in value)": "other", "n": "y"},
    ]
    bus.send(bus.last, [("e", {"n": 9})], 2)
    box.load("p")
    export = box.write(
        "fixed.jsonl", "".join(json.dumps(e | {"record": e["record"] | {"n": 4}}) + "\n" for e in errors[2:4])
    )
    assert box.ask("replay", "p", export)["outputs"]["orders"]["superseded"] == 1
    assert box.rows("orders") == [("a", 1), ("d", 4), ("e", 9)]


@pytest.mark.parametrize("value", [{"customer": {"id": "c"}, "id": "other", "n": 50}, {"ID": "other", "n": 50}])
def test_a_replay_has_the_messages_key_whatever_its_value_holds(box, bus, value):
    source = {"system": "bus", "topics": [bus.new()], "key_field": "id"}
    box.target("orders", ORDER, ["id"]).pipeline("p", ORDER | {"n": {"type": "int", "max": 9}}, "orders", source=source)
    bus.send(bus.last, [("a", value)])
    box.load("p", "errors.mode=forgiving")
    assert box.errors("p")[0]["record"].get("customer") == value.get("customer")
    box.pipeline("p", ORDER, "orders", source=source)
    box.load("p", "reprocess.replay=true")
    assert box.rows("orders") == [("a", 50)]


def test_tombstones(box, bus):
    orders(box, bus, ["id"], source={"key_field": "id"})
    bus.send(bus.last, [("a", {"n": 1}), ("b", {"n": 2}), ("c", {"n": 3}), ("a", None)])
    assert (box.load("p").tombstones, len(box.rows("orders"))) == (1, 3)
    steps = [{"filter": "n > 0"}, {"map": {"n": "coalesce(n, error('no n'))"}}]
    orders(box, bus, ["id"], [bus.last], {"key_field": "id", "tombstones": "delete"}, steps=steps)
    bus.send(bus.last, [("a", None), ("b", None), ("b", {"n": 5}), ("d", {"n": 6}), ("d", None), ("never", None)])
    assert box.load("p").outputs["orders"]["deleted"] == 1
    assert box.rows("orders") == [("b", 5), ("c", 3)]


def test_the_later_offset_wins_in_a_partition_and_the_later_time_between_them(box, bus):
    orders(box, bus, ["id"])
    for partition, time, message in (
        (0, 9000, ("a", 1)),
        (0, 1000, ("a", 2)),
        (1, 5000, ("b", 3)),
        (2, 4000, ("b", 4)),
    ):
        bus.send(bus.last, [dict(zip(ORDER, message, strict=True))], partition, timestamp=time)
    box.load("p")
    assert box.rows("orders") == [("a", 2), ("b", 3)]


def test_start_latest_takes_what_comes_after_the_first_look(box, bus):
    orders(box, bus, source={"start": "latest"})
    bus.send(bus.last, [{"id": "old", "n": 1}])
    assert box.run("p").status == "skipped"
    bus.send(bus.last, [{"id": "new", "n": 2}])
    box.load("p")
    assert box.column("orders", "id") == ["new"]


def test_a_partition_that_appears_later_is_read_from_its_start(box, bus):
    orders(box, bus, source={"start": "latest"})
    bus.send(bus.last, [{"id": "a", "n": 1}], 3)
    # The emulator cannot add a partition, so the ledger is given a time when there were three.
    with box.services() as services:
        services.ledger.pipelines.set_checkpoint("p", {"offsets": {bus.last: {"0": 0, "1": 0, "2": 0}}})
    assert box.load("p").records_read == 1


def test_gaps_left_by_transactions_end_a_range(box, bus):
    orders(box, bus)
    bus.send_in_transaction(bus.last, [{"id": "a", "n": 1}])
    bus.send_in_transaction(bus.last, [{"id": "b", "n": 2}])
    assert box.load("p").records_read == 2
    assert box.run("p").status == "skipped"


def test_messages_lost_to_retention_fail_the_run_with_their_range(box, bus):
    if not bus.is_emulated:
        pytest.skip("only the emulator drops messages after a few megabytes")
    orders(box, bus)
    box.run("p")
    for number in range(14):
        bus.send(bus.last, [{"id": "x" * 500_000, "n": number}])
    error = box.run("p").error
    assert f"{bus.last} partition 0 offsets 0 to " in error and "flow recover p --accept-gap" in error
    box.ask("recover", "p", "--accept-gap")
    box.load("p")
    assert box.column("orders", "n")[-1] == 13


def test_a_reset_reads_the_topic_again(box, bus):
    box.configure(environment="development")
    orders(box, bus)
    bus.send(bus.last, [{"id": "a", "n": 1}])
    box.load("p")
    assert "on_change" in box.run("p", "reprocess.reset=true").error
    assert box.load("p", "reprocess.existing_data=delete").records_read == 1
    assert box.rows("orders") == [("a", 1)]


def test_an_idle_or_empty_batch_never_empties_a_table(box, bus):
    box.target("orders", ORDER)
    box.pipeline("p", ORDER, {"target": "orders", "mode": "overwrite"}, source={"system": "bus", "topics": [bus.new()]})
    bus.send(bus.last, [{"id": "a", "n": 1}])
    box.load("p")
    assert box.load("p", "batch.idle_seconds=0", automatic=True).idle_batches == 1
    bus.send(bus.last, [("a", None)])
    assert box.load("p").tombstones == 1
    assert box.rows("orders") == [("a", 1)]


def test_a_vanished_target_catches_up_alone(box, bus):
    box.target("a", ORDER).target("b", ORDER).pipeline(
        "p", ORDER, ["a", "b"], source={"system": "bus", "topics": [bus.new()]}
    )
    for number in range(3):
        bus.send(bus.last, [{"id": "x", "n": number}], number)
        if number < 2:
            box.load("p")
    box.drop("b")
    box.ask("recover", "p")
    box.load("p")
    box.load("p")
    assert box.column("a", "n") == box.column("b", "n") == [0, 1, 2]


def test_a_broker_that_is_down_is_named(box, bus, monkeypatch):
    monkeypatch.setattr("flow_defs.sources.topics.offsets.TIMEOUT_SECONDS", 0.5)
    orders(box, bus)
    box.system("bus", type="kafka", bootstrap_servers=f"127.0.0.1:{free_port()}")
    result = box.run("p")
    assert (result.fault, "Kafka system bus cannot be reached" in result.error) == ("outage", True)


def test_a_topic_that_does_not_exist_is_named_and_moves_no_offset(box, bus):
    """The emulator makes any topic that it is asked about, so the broker's answer is scripted."""
    orders(box, bus)
    unknown = SimpleNamespace(error=KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART))
    consumer = SimpleNamespace(
        list_topics=lambda topic, timeout: SimpleNamespace(topics={topic: unknown}, cluster_id="c")
    )
    with box.services() as services:
        with pytest.raises(OutageError, match=f"topic {bus.last} in system bus does not exist"):
            read_watermarks(services, services.project.pipeline("p"), consumer)
        assert services.ledger.pipelines.all() == []


def test_a_replay_has_the_key_of_a_nested_field_and_of_a_damaged_message(box, bus):
    schema = {"id": {"type": "string", "path": "order.id"}, "n": "int"}
    source = {"system": "bus", "topics": [bus.new()], "key_field": "id"}
    box.target("orders", ORDER, ["id"]).pipeline("p", schema, "orders", source=source)
    bus.send(bus.last, [("a", {"order": {"id": "other"}, "n": "x"}), ("b", b"{"), (None, b"{")])
    box.load("p", "errors.mode=forgiving")
    box.load("p", "reprocess.replay=true", "errors.mode=forgiving")
    whole = {"order": {"id": "c"}, "n": 1}
    mended = [e | {"record": whole if e["stage"] == "parse" else e["record"] | {"n": 1}} for e in box.errors("p")]
    box.ask("replay", "p", box.write("fixed.jsonl", "".join(json.dumps(error) + "\n" for error in mended)))
    assert box.column("orders", "id") == ["a", "b", "c"]


def test_a_topic_that_was_added_later_catches_up_from_where_it_started(box, bus):
    topics = []
    for number in (1, 2):
        topics.append(bus.new())
        bus.send(bus.last, [{"id": "before", "n": 0}])
        orders(box, bus, topics=topics, source={"start": "latest"})
        box.run("p")
        bus.send(bus.last, [{"id": "x", "n": number}])
        box.load("p")
    box.drop("orders")
    box.ask("recover", "p")
    box.load("p")
    assert (box.column("orders", "n"), box.run("p").status) == ([1, 2], "skipped")


def test_a_catch_up_past_retention_loads_what_is_left(box, bus):
    if not bus.is_emulated:
        pytest.skip("only the emulator drops messages after a few megabytes")
    orders(box, bus)
    for numbers in (range(7), range(7, 14)):
        for number in numbers:
            bus.send(bus.last, [{"id": "x" * 500_000, "n": number}])
        box.load("p")
    box.drop("orders")
    box.ask("recover", "p")
    assert "--accept-gap" in box.run("p").error
    box.ask("recover", "p", "--accept-gap")
    box.load("p")
    numbers = box.column("orders", "n")
    assert numbers == list(range(numbers[0], 14)) and numbers[0] > 0


@pytest.mark.parametrize(("replaced", "numbers"), [("same", [0, 2]), ("other", [0, 1, 2])])
def test_another_cluster_is_noticed(box, bus, replaced, numbers):
    orders(box, bus)
    bus.send(bus.last, [{"id": "a", "n": 0}])
    box.load("p")
    other = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = other.list_topics(bus.last, timeout=30).brokers.values()
    bus.send(bus.last, [{"id": "a", "n": 1}, {"id": "a", "n": 2}], producer=other)
    box.system("bus", type="kafka", bootstrap_servers=f"{broker.host}:{broker.port}")
    assert "--replaced" in box.run("p").error
    box.ask("recover", "p", "--replaced", replaced)
    box.load("p")
    assert box.column("orders", "n") == numbers


def test_a_reset_leaves_one_error_record_for_a_message(box, bus):
    orders(box, bus, ["id"], runtime={"errors": {"mode": "forgiving"}})
    bus.send(bus.last, [{"id": "a", "n": 1}, {"id": "b", "n": "x"}])
    box.load("p")
    box.load("p", "reprocess.reset=true")
    assert [error["offset"] for error in box.errors("p")] == [1]


def test_a_pipeline_may_change_from_topics_to_a_table(box, bus):
    orders(box, bus)
    bus.send(bus.last, [{"id": "a", "n": 1}])
    box.load("p")
    box.target("raw", ORDER).pipeline("raw", ORDER, "raw")
    box.put("raw/a.csv", "id,n\nb,2\n")
    box.load("raw")
    box.pipeline("p", None, "orders", source={"table": "raw"})
    box.load("p")
    assert box.column("orders", "n") == [1, 2]


def test_a_catch_up_keeps_its_order_and_its_batch_size_through_a_second_loss(box, bus):
    orders(box, bus, ["id"], runtime={"batch": {"max_records": 2}})
    for number in range(3):
        bus.send(bus.last, [{"id": "a", "n": number}])
        box.load("p")
    for _ in range(2):
        box.drop("orders")
        box.ask("recover", "p")
        assert box.load("p").records_read == 2
    box.load("p")
    assert (box.rows("orders"), box.run("p").status) == ([("a", 2)], "skipped")
