import pytest
from pydantic import ValidationError

from flow_defs.spec.destination_rules import check_destination
from flow_defs.spec.runtime import Destination
from flow_defs.spec.settings import Settings

SETTINGS = Settings(
    systems={
        "folder": {"type": "files", "url": "out"},
        "dw": {"type": "postgres", "url": "postgresql://u:s3cr3t@db/dw"},
        "bus": {"type": "kafka", "bootstrap_servers": "bus:9092", "options": {"sasl.password": "s3cr3t"}},
        "hub": {"type": "eventhub", "connection_string": "Endpoint=sb://hub/;SharedAccessKey=s3cr3t;EntityPath=bad"},
        "stream": {"type": "kinesis"},
        "broker": {"type": "mqtt", "url": "mqtt://u:s3cr3t@broker"},
        "google": {"type": "pubsub", "project": "shop"},
        "search": {"type": "elasticsearch", "url": "https://search", "api_key": "s3cr3t"},
    }
)


def problems(system, **place):
    return list(check_destination(Destination(system=system, **place), SETTINGS))


@pytest.mark.parametrize(
    ("system", "key", "sound", "unsound"),
    [
        ("folder", "path", [None, "a b/c..d/"], ["", "..", "a/../b", "a/..", "/etc", "a\\b", "s3://b", "a\nb"]),
        ("bus", "topic", ["orders.eu_1-a", "a" * 249], ["", "..", "a b", "é", "a" * 250]),
        ("hub", "topic", ["bad", "BAD"], ["-bad", "bad."]),
        ("stream", "stream", ["a.b-c_1"], ["a/b", "a" * 129]),
        ("broker", "topic", ["plant 1/rejects"], ["", "a/#", "a/+/b", "$SYS/a", "a\0"]),
        ("google", "topic", ["rejects"], ["ab", "google", "1abc", "projects/p/topics/t"]),
        ("search", "index", ["rejects-2026.01"], ["Rejects", "_all", "a,b", "a/b", "..", "é" * 128]),
    ],
)
def test_names_follow_the_services_rules(system, key, sound, unsound):
    for name in sound:
        assert problems(system, **{key: name}) == []
    for name in unsound:
        (problem,) = problems(system, **{key: name})
        assert problem.startswith(f"`{key}` for the")


@pytest.mark.parametrize(
    ("system", "place", "message"),
    [
        ("buss", {}, "Did you mean 'bus'?"),
        ("dw", {}, "'dw' is a postgres system"),
        ("bus", {}, "needs `topic`"),
        ("stream", {"topic": "a"}, "takes `stream`, not `topic`"),
        ("search", {"index": "a", "path": "b"}, "takes `index`, not `path`"),
        ("hub", {"topic": "other"}, "must be its EntityPath"),
    ],
)
def test_a_destination_must_suit_its_system(system, place, message):
    (problem,) = problems(system, **place)
    assert message in problem


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ({"type": "mqtt"}, "either `url`, or `host`"),
        ({"type": "mqtt", "url": "mqtt://a", "tls": True}, "either `url`, or `host`"),
        ({"type": "mqtt", "url": "http://a"}, "such as mqtts://"),
        ({"type": "mqtt", "url": "mqtt://a:s3cr3t"}, "such as mqtts://"),
        ({"type": "files", "url": "gs://bucket", "region": "eu"}, "takes no `region`"),
        ({"type": "mqtt", "url": "mqtt://a/topic"}, "takes no path"),
        ({"type": "mqtt", "host": "a", "ca_file": "ca.pem"}, "needs TLS"),
        ({"type": "mqtt", "host": "a", "password": "s3cr3t"}, "needs `username`"),
        ({"type": "eventhub", "connection_string": "s3cr3t"}, "must hold Endpoint="),
        ({"type": "kinesis", "endpoint_url": "a:4566"}, "such as https://"),
        ({"type": "elasticsearch", "url": "https://u:s3cr3t@a", "api_key": "k"}, "either `api_key`"),
        ({"type": "elasticsearch", "url": "https://u:s3cr3t@a", "username": "v"}, "either in `url`"),
        ({"type": "elasticsearch", "url": "https://a", "api_key": "s3cr3t\n"}, "on one line"),
    ],
)
def test_a_system_that_cannot_work_is_refused(system, message):
    with pytest.raises(ValidationError) as refusal:
        Settings(systems={"out": system})
    (error,) = refusal.value.errors()
    assert message in error["msg"]
    assert "s3cr3t" not in error["msg"]


def test_secrets_are_not_shown():
    assert "s3cr3t" not in repr(SETTINGS)
