"""For each destination: its server's port, a system that reaches it, and what has arrived there."""

import json
import uuid
from pathlib import Path
from urllib.parse import quote

import boto3
import grpc
import requests
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from google.pubsub_v1 import PublisherClient, SubscriberClient
from google.pubsub_v1.services.publisher.transports import PublisherGrpcTransport
from google.pubsub_v1.services.subscriber.transports import SubscriberGrpcTransport
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5
from pydantic import TypeAdapter

from flow_defs.rejects.destinations.opening import sink_for
from flow_defs.rejects.destinations.sink import Outgoing
from flow_defs.spec.runtime import Destination
from flow_defs.spec.systems import System
from flow_defs_tests.servers.mosquitto import PASSWORD
from flow_defs_tests.servers.processes import wait_until

SYSTEM = TypeAdapter(System)
BATCH = "load_patients/1798752000123-0001"


def outgoing(id, record=None, **fields):
    body = {"id": id, "line": 2, "code": "bad_date", **fields, "record": record or {"name": "private ü"}}
    return Outgoing(id, json.dumps(body, ensure_ascii=False).encode())


def of_size(id, size):
    return outgoing(id, "x" * (size - len(outgoing(id, "x").body) + 1))


def send(system, records, root=Path(), patience=10, **place):
    sink_for(Destination(system="out", **place), SYSTEM.validate_python(system), root, patience).send(BATCH, records)


def from_lines(files):
    return [Outgoing(json.loads(line)["id"], line) for content in files for line in content.splitlines()]


class Receiver:
    # Whether a batch that is sent again takes the place of the first.
    recognises_repeats = False

    def __init__(self, request):
        self.name = f"test-{uuid.uuid4().hex}"
        self.root = request.getfixturevalue("tmp_path")
        self.request = request
        self.start(request.getfixturevalue)

    def sink(self, port=None, patience=30):
        system = SYSTEM.validate_python(self.system(port or self.port))
        return sink_for(Destination(system="out", **self.place), system, self.root, patience)


class Folder(Receiver):
    recognises_repeats = True

    def start(self, fixture):
        self.port, self.place = None, {"path": "bad records"}

    def system(self, port):
        return {"type": "files", "url": "outbox"}

    def files(self):
        return {str(f.relative_to(self.root)): f.read_bytes() for f in self.root.rglob("*") if f.is_file()}

    def received(self):
        return from_lines(self.files().values())


class S3(Folder):
    def start(self, fixture):
        self.bucket, self.place = fixture("bucket"), {"path": "bad records"}
        self.port = int(self.bucket.endpoint.rpartition(":")[2])

    def system(self, port):
        return {"type": "files", "url": f"{self.bucket.url}/outbox", "endpoint_url": f"http://127.0.0.1:{port}"}

    def files(self):
        return {key: self.bucket.get(key) for key in self.bucket.keys()}  # noqa: SIM118


class Gcs(Folder):
    def start(self, fixture):
        self.port, self.place = fixture("gcs"), {"path": "bad records"}
        self.api = f"http://127.0.0.1:{self.port}/storage/v1/b"
        requests.post(self.api, json={"name": self.name}).raise_for_status()

    def system(self, port):
        return {"type": "files", "url": f"gs://{self.name}/outbox/", "endpoint_url": f"http://127.0.0.1:{port}"}

    def files(self):
        items = requests.get(f"{self.api}/{self.name}/o").json().get("items", [])
        urls = {item["name"]: f"{self.api}/{self.name}/o/{quote(item['name'], safe='')}?alt=media" for item in items}
        return {name: requests.get(url).content for name, url in urls.items()}


class Kafka(Receiver):
    def start(self, fixture):
        self.address, self.place = fixture("kafka"), {"topic": self.name}
        self.port = int(self.address.rpartition(":")[2])

    def servers(self, port):
        return self.address if port == self.port else f"127.0.0.1:{port}"

    def system(self, port):
        return {"type": "kafka", "bootstrap_servers": self.servers(port)}

    def received(self):
        settings = {"group.id": self.name, "enable.partition.eof": True, "fetch.wait.max.ms": 5, "log_level": 0}
        consumer = Consumer({"bootstrap.servers": self.address, "enable.auto.commit": False, **settings})
        unread = set(consumer.list_topics(self.name, timeout=30).topics[self.name].partitions)
        consumer.assign([TopicPartition(self.name, partition, OFFSET_BEGINNING) for partition in unread])
        records = []
        while unread:
            message = consumer.poll(30)
            if message.error():
                assert message.error().code() == KafkaError._PARTITION_EOF
                unread.discard(message.partition())
            else:
                records.append(Outgoing(message.key().decode(), message.value()))
        consumer.close()
        return records


class EventHub(Kafka):
    def system(self, port):
        return {
            "type": "eventhub",
            "connection_string": f"Endpoint=sb://127.0.0.1/;SharedAccessKeyName=send;SharedAccessKey={PASSWORD}",
            "bootstrap_servers": self.servers(port),
            "options": {"security.protocol": "PLAINTEXT"},
        }


class Kinesis(Receiver):
    def start(self, fixture):
        self.port, self.place = int(fixture("moto").rpartition(":")[2]), {"stream": self.name}
        self.client = boto3.client("kinesis", "eu-west-1", endpoint_url=fixture("moto"))
        self.client.create_stream(StreamName=self.name, ShardCount=1)

    def system(self, port):
        return {"type": "kinesis", "endpoint_url": f"http://127.0.0.1:{port}", "region": "eu-west-1"}

    def received(self):
        start = {"ShardId": "shardId-000000000000", "ShardIteratorType": "TRIM_HORIZON"}
        iterator = self.client.get_shard_iterator(StreamName=self.name, **start)["ShardIterator"]
        records = self.client.get_records(ShardIterator=iterator, Limit=10_000)["Records"]
        return [Outgoing(record["PartitionKey"], record["Data"]) for record in records]


class Mqtt(Receiver):
    def start(self, fixture):
        self.port, self.place = fixture("mosquitto").port, {"topic": f"rejects/{self.name}"}
        self.messages, subscribed = [], []
        self.client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
        self.client.username_pw_set("flow", PASSWORD)
        self.client.on_message = lambda client, data, message: self.messages.append(message)
        self.client.on_subscribe = lambda *details: subscribed.append(True)
        self.client.connect("127.0.0.1", self.port)
        self.client.subscribe(self.place["topic"], qos=1)
        self.client.loop_start()
        self.request.addfinalizer(self.client.disconnect)
        wait_until(lambda: subscribed, "the subscription", every=0.01)

    def system(self, port):
        return {"type": "mqtt", "host": "127.0.0.1", "port": port, "username": "flow", "password": PASSWORD}

    def received(self):
        # The broker keeps the order, so what came before this mark is everything.
        mark = uuid.uuid4().bytes
        self.client.publish(self.place["topic"], mark, qos=1)
        wait_until(lambda: self.messages and self.messages[-1].payload == mark, "the last message", every=0.01)
        self.messages.pop()
        return [
            Outgoing(dict(getattr(message.properties, "UserProperty", [])).get("id"), message.payload)
            for message in self.messages
        ]


class PubSub(Receiver):
    def start(self, fixture):
        self.port, self.place = fixture("pubsub"), {"topic": self.name}
        channel = grpc.insecure_channel(f"127.0.0.1:{self.port}", [("grpc.max_receive_message_length", -1)])
        self.request.addfinalizer(channel.close)
        topic, self.subscription = (f"projects/test/{kind}/{self.name}" for kind in ("topics", "subscriptions"))
        PublisherClient(transport=PublisherGrpcTransport(channel=channel)).create_topic(name=topic)
        self.client = SubscriberClient(transport=SubscriberGrpcTransport(channel=channel))
        self.client.create_subscription(name=self.subscription, topic=topic, ack_deadline_seconds=600)
        self.records = []

    def system(self, port):
        return {"type": "pubsub", "project": "test", "endpoint": f"127.0.0.1:{port}"}

    def received(self):
        while pulled := self.client.pull(subscription=self.subscription, max_messages=1000).received_messages:
            self.records += [Outgoing(item.message.attributes["id"], item.message.data) for item in pulled]
            self.client.acknowledge(subscription=self.subscription, ack_ids=[item.ack_id for item in pulled])
        return self.records


class Elasticsearch(Receiver):
    recognises_repeats = True

    def start(self, fixture):
        self.port, self.place = fixture("opensearch"), {"index": self.name}
        self.url = f"http://127.0.0.1:{self.port}/{self.name}"

    def system(self, port):
        return {"type": "elasticsearch", "url": f"http://127.0.0.1:{port}", "username": "flow", "password": PASSWORD}

    def documents(self):
        requests.post(f"{self.url}/_refresh")
        hits = requests.post(f"{self.url}/_search", json={"size": 10_000}).json().get("hits", {}).get("hits", [])
        return {hit["_id"]: hit["_source"] for hit in hits}

    def received(self):
        return [outgoing(id, json.loads(source["record"])) for id, source in self.documents().items()]
