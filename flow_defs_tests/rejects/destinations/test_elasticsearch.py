import base64
import json

import pytest
import requests

from flow_defs.problems import OutageError
from flow_defs.rejects.destinations.sink import Outgoing, TooLarge
from flow_defs.rejects.store import as_json
from flow_defs_tests.rejects.destinations.receivers import BATCH, Elasticsearch, of_size, outgoing, send

RECORDS = [outgoing(id) for id in "abc"]


def ids(body):
    return [json.loads(line)["index"]["_id"] for line in body.splitlines()[::2]]


def reply(statuses):
    error = {"error": {"type": "some_exception", "reason": "private"}}
    return 200, {"items": [{"index": {"status": status, **(error if status > 299 else {})}} for status in statuses]}


def send_to(url, records=RECORDS, patience=10, **login):
    send({"type": "elasticsearch", "url": url, **login}, records, patience=patience, index="rejects")


def test_the_record_is_kept_as_its_exact_text(request):
    receiver = Elasticsearch(request)
    spellings = ['{"n": 0.10000000000000000001, "": {"a.b":1}}', '{"n": 1, "record": []}', "null", "9" * 5000]
    about = {"message": 'quotes , "record": 1}'}
    records = [Outgoing(str(n), as_json({"record": text, **about}).encode()) for n, text in enumerate(spellings)]
    sink = receiver.sink()
    sink.send(BATCH, records)
    assert receiver.documents() == {str(n): {"record": text, **about} for n, text in enumerate(spellings)}


def test_a_mapping_that_conflicts_does_not_stop_delivery(request):
    receiver = Elasticsearch(request)
    requests.put(receiver.url, json={"mappings": {"properties": {"field": {"type": "long"}}}}).raise_for_status()
    records = [outgoing("a"), outgoing("b", field="born")]
    sink = receiver.sink()
    sink.send(BATCH, records)
    documents = receiver.documents()
    assert documents["a"]["code"] == "bad_date"
    assert documents["b"] == {"flow_error_json": records[1].body.decode()}


def test_only_the_documents_that_were_turned_away_are_sent_again(scripted):
    seen = []

    def answer(request, body):
        seen.append(ids(body))
        return (429, {}) if len(seen) == 1 else reply([201] + [429] * (len(seen[-1]) - 1))

    send_to(scripted(answer))
    assert seen == [["a", "b", "c"], ["a", "b", "c"], ["b", "c"], ["c"]]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (lambda body: reply(403 if id == "b" else 201 for id in ids(body)), "some_exception"),
        (lambda body: reply(400 if id == "b" else 201 for id in ids(body)), "some_exception"),
        (lambda body: reply(429 for _ in ids(body)), "the cluster is overloaded or unavailable"),
        (lambda body: reply([201]), "the answer is not that of a bulk API"),
        (lambda body: (200, "Please log in"), "the answer is not that of a bulk API"),
        (lambda body: (401, {"error": "private"}), "HTTP 401"),
    ],
)
def test_anything_short_of_acknowledgement_is_an_outage(scripted, answer, reason):
    with pytest.raises(OutageError, match=rf"index rejects of 'out': {reason}\.$"):
        send_to(scripted(lambda _, body: answer(body)), patience=2)


def test_a_proxys_size_limit_singles_out_the_large_record(scripted):
    taken = []

    def answer(request, body):
        if len(body) > 2000:
            return 413, {}
        taken.extend(ids(body))
        return reply(201 for _ in ids(body))

    with pytest.raises(TooLarge) as refusal:
        send_to(scripted(answer), [of_size("a", 1500), of_size("b", 3000), of_size("c", 1500)])
    assert (refusal.value.ids, taken) == (("b",), ["a", "c"])


def test_each_kind_of_login_is_sent(scripted):
    seen = []

    def answer(request, body):
        seen.append((request.path, request.headers["Authorization"]))
        return reply([201] * 3)

    url = scripted(answer)
    send_to(f"{url}/search/", api_key="a2V5")
    send_to(url, username="ana", password="p/ü")
    send_to(url.replace("//", "//ana:p%2F%C3%BC@"))
    basic = f"Basic {base64.b64encode('ana:p/ü'.encode()).decode()}"
    assert seen == [("/search/_bulk", "ApiKey a2V5"), ("/_bulk", basic), ("/_bulk", basic)]
