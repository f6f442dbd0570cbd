import json
import re
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from flow_defs_tests.avro import container, encoded, framed, logical, record
from flow_defs_tests.changes.events import UNAVAILABLE, event
from flow_defs_tests.topics import Topics

TYPES = {"id": "int", "total": "decimal(12,2)"}
MONEY = logical("bytes", "decimal", precision=12, scale=2)
ORDER = record("Order", id="long", total=MONEY)
FORGIVING = {"errors": {"mode": "forgiving"}}


class Feed:
    def __init__(self, box, address, registry):
        self.box, self.registry, self.topics = box, registry, Topics(box, address)
        self.topic = self.topics.new()
        self.connect(url=registry.url)
        self.order_id = registry.add(ORDER)

    def connect(self, **settings):
        settings.setdefault("options", {})["max.retries"] = "0"
        self.box.system("bus", type="kafka", bootstrap_servers=self.topics.address, schema_registry=settings)

    def define(self, types=TYPES, key=None, runtime=FORGIVING, **source):
        self.box.target("t", types, key)
        self.box.pipeline("p", types, "t", source={"system": "bus", "topics": [self.topic], **source}, runtime=runtime)

    def order(self, number, schema_id=None):
        return framed(schema_id or self.order_id, encoded(ORDER, {"id": number, "total": Decimal(number)}))

    def send(self, *messages, **options):
        self.topics.send(self.topic, messages, **options)

    def codes(self):
        return [error["code"] for error in self.box.errors("p")]


@pytest.fixture
def feed(box, kafka, registry):
    return Feed(box, kafka, registry)


@pytest.mark.parametrize("in_header", [False, True])
def test_what_confluents_serializer_sends_is_loaded(box, feed, in_header):
    feed.define()
    client = SchemaRegistryClient({"url": feed.registry.url})
    settings = {"subject.name.strategy.type": "TOPIC"}
    settings |= {"schema.id.serializer": header_schema_id_serializer} if in_header else {}
    context = SerializationContext(feed.topic, MessageField.VALUE, [])
    value = AvroSerializer(client, json.dumps(ORDER), conf=settings)({"id": 0, "total": Decimal("-0.05")}, context)
    feed.send(value, headers=context.headers)
    assert box.flow("run", "p").status == 0
    assert (box.rows("t"), len(context.headers)) == ([(0, Decimal("-0.05"))], int(in_header))


def test_each_message_is_read_by_its_own_schema_with_its_references(box, feed):
    feed.define()
    amount = logical("fixed", "decimal", name="shop.Amount", size=4, precision=8, scale=1)
    feed.registry.add(amount, "shop/amount")
    reference = {"name": "shop.Amount", "subject": "shop/amount", "version": 1}
    later = feed.registry.add(record(note="string", total="shop.Amount", id="int"), references=[reference])
    as_json = feed.registry.add({"type": "object"}, schemaType="JSON")
    payload = encoded(record(note="string", total=amount, id="int"), {"note": "", "total": Decimal("1.5"), "id": 2})
    by_guid = b"\1" + uuid.UUID(int=feed.order_id).bytes + feed.order(4)[5:]
    feed.send(feed.order(1), framed(later, payload), framed(as_json, b'{"id": 3, "total": 0.10}'), by_guid)
    box.load("p")
    assert box.rows("t") == [(1, 1), (2, Decimal("1.5")), (3, Decimal("0.1")), (4, 4)]


@pytest.mark.parametrize("neighbours", [1, 300])
def test_a_damaged_message_is_one_bad_record_that_keeps_its_bytes(box, feed, neighbours):
    feed.define()
    good = feed.order(-1)
    bad = [b"\7" + good[1:], good[:3], good[:-1], good + b"\0", feed.order(-2, schema_id=77)]
    feed.send(*map(feed.order, range(neighbours)), *bad, feed.order(neighbours))
    box.load("p")
    assert box.column("t", "id") == list(range(neighbours + 1))
    assert feed.codes() == ["bad_frame", "bad_frame", "invalid_avro", "invalid_avro", "unknown_schema"]
    assert "of schema 77" in box.errors("p")[-1]["record"]

    feed.registry.add(ORDER, number=77)
    box.ask("replay", "p")
    assert (box.column("t", "id")[0], len(feed.codes())) == (-2, 4)
    box.replay_with("p", lambda text: {"id": -1, "total": "1.00"})
    assert (box.column("t", "id")[:6], feed.codes()) == ([-2, -1, -1, -1, -1, 0], [])


def test_a_record_that_the_schema_refuses_is_kept_as_json(box, feed):
    feed.define({"id": "int", "total": "decimal(3,2)"})
    feed.send(feed.order(1), feed.order(10))
    box.load("p")
    box.replay_with("p", lambda found: found | {"total": 9})
    assert box.rows("t") == [(1, 1), (10, 9)]


@pytest.mark.parametrize("key_schema", ["long", record("Key", id="long"), record("Key", order_number="long")])
def test_keys_are_decoded_and_tombstones_delete(box, feed, key_schema):
    feed.define(key=["id"], key_field="id", tombstones="delete")

    def key(number, schema_id):
        value = number if key_schema == "long" else {key_schema["fields"][0]["name"]: number}
        return framed(schema_id, encoded(key_schema, value))

    known = feed.registry.add(json.dumps(key_schema))
    feed.send(*((key(number, known), feed.order(9)) for number in range(4)), (key(1, known), None))
    feed.send((key(2, 88), None), (key(5, 88), feed.order(8)), (b"6", feed.order(7)), (b"7", feed.order(7)[:-1]))
    box.load("p")
    assert box.rows("t") == [(0, 9), (2, 9), (3, 9), (6, 7)]
    box.ask("replay", "p")
    feed.registry.add(json.dumps(key_schema), number=88)
    box.ask("replay", "p")
    box.replay_with("p", lambda text: {"total": 1})
    assert (box.rows("t"), feed.codes()) == ([(0, 9), (3, 9), (5, 8), (6, 7), (7, 1)], [])


def test_a_registry_that_fails_moves_no_offset_and_shows_no_secret(box, feed):
    feed.define()
    feed.send(feed.order(1), feed.order(2))
    feed.registry.failure = 503
    assert re.search("HTTP 503", box.run("p").error)
    feed.registry.failure, feed.registry.login = None, "flow:right-one"
    feed.connect(url=feed.registry.url, options={"basic.auth.user.info": "flow:wrong-one"})
    for outcome in (box.cli("run", "p"), box.cli("validate", "--connect")):
        assert "refused the login" in outcome.out + outcome.err
        assert "wrong-one" not in outcome.out + outcome.err
    feed.connect(url=f"{feed.registry.url}/wrong", options={"basic.auth.user.info": "flow:right-one"})
    assert re.search(r"Check schema_registry\.url", box.run("p").error)
    feed.connect(url=feed.registry.url, options={"basic.auth.user.info": "flow:right-one"})
    box.load("p")
    assert (box.column("t", "id"), feed.codes()) == ([1, 2], [])


def test_another_clusters_registry_fails_the_run_but_one_stray_message_does_not(box, feed):
    feed.define()
    feed.send(feed.order(1, schema_id=50))
    box.load("p")
    feed.send(feed.order(2, schema_id=50), feed.order(3, schema_id=50))
    assert "knows the schema of no message" in box.run("p").error
    feed.registry.add(ORDER, number=50)
    box.load("p")
    assert (box.column("t", "id"), feed.codes()) == ([2, 3], ["unknown_schema"])


def test_frames_that_cannot_be_read_fail_the_run_and_move_no_offset(box, feed):
    feed.define()
    feed.send(feed.order(1), framed(feed.registry.add("message A {}", schemaType="PROTOBUF"), b"\0\x08\x01"))
    assert re.search("Protobuf", box.run("p").error)
    box.system("bus", type="kafka", bootstrap_servers=feed.topics.address)
    assert re.search(r"offset 0: .* Set `schema_registry", box.run("p").error)
    assert (box.rows("t"), feed.codes()) == ([], [])


@pytest.mark.parametrize("runtime", [{}, FORGIVING, {"chunking": {"records": 1}}])
def test_a_field_that_no_message_of_a_batch_has_is_a_missing_column(box, feed, runtime):
    feed.define(runtime=runtime)
    feed.send({"id": 1}, {"id": 2, "total": None})
    box.load("p")
    feed.send({"id": 3, "totals": 1}, framed(feed.registry.add(record(id="int")), b"\x08"))
    assert "the column total (is it 'totals'?) is missing" in box.run("p").error
    assert "is missing" in box.cli("preview", "p").err
    schema = {"id": "int", "total": {"type": "decimal(12,2)", "aliases": ["totals"]}}
    box.pipeline("p", schema, "t", source={"system": "bus", "topics": [feed.topic]})
    box.load("p")
    assert box.rows("t") == [(1, None), (2, None), (3, 1), (4, None)]


def connect_type(kind, name):
    return ["null", {"type": kind, "connect.version": 1, "connect.name": f"io.debezium.{name}"}]


CHANGED_ROW = record(
    "Value",
    id=["null", "int"],
    total=["null", MONEY],
    rate=["null", record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes")],
    day=connect_type("int", "time.Date"),
    at=connect_type("long", "time.MicroTimestamp"),
    clock=connect_type("long", "time.MicroTime"),
    doc=connect_type("string", "data.Json"),
    note=["null", "string"],
)
ENVELOPE = record(
    "Envelope",
    before=["null", CHANGED_ROW],
    after=["null", "Value"],
    source=record("Source", ts_ms="long", lsn=["null", "long"]),
    op="string",
)
CHANGED_TYPES = TYPES | {"rate": "string", "day": "date", "at": "timestamp", "clock": "string", "doc": "json"}


@pytest.mark.parametrize("through", ["topic", "file"])
@pytest.mark.parametrize("copies", [1, 100])
def test_change_events_in_avro(box, feed, through, copies):
    feed.define(CHANGED_TYPES | {"note": "string"}, ["id"], {}, envelope="debezium")
    row = {"total": Decimal("1.25"), "rate": {"scale": 3, "value": b"\xfb\x2e"}, "day": -1}
    row |= {"at": 1769853600000001, "clock": 3_723_500_000, "doc": '{"a": 1.10}', "note": " long "}
    events = [event("c", 1, row | {"id": 1}), event("c", 2, row | {"id": 2}), event("d", 4, {"id": 2})]
    events = [*events, event("u", 3, row | {"id": 1, "day": 0, "note": UNAVAILABLE})] * copies
    if through == "file":
        box.pipeline("p", CHANGED_TYPES | {"note": "string"}, "t", source={"envelope": "debezium"})
        box.put("p/a.avro", container(ENVELOPE, events))
    else:
        of_key, of_value = feed.registry.add(record("Key", id="int")), feed.registry.add(ENVELOPE)
        for one in events:
            number = (one["after"] or one["before"])["id"]
            value = one | {"before": one["before"] and {}}
            feed.send((framed(of_key, encoded("int", number)), framed(of_value, encoded(ENVELOPE, value))))
    box.load("p")
    at = datetime(2026, 1, 31, 10, 0, 0, 1, UTC)
    assert box.rows("t") == [
        (1, Decimal("1.25"), "-1.234", date(1970, 1, 1), at, "01:02:03.5", '{"a": 1.10}', " long ")
    ]
