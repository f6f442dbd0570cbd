import json

import pytest

from flow_defs.problems import OutageError
from flow_defs_tests.rejects.destinations.receivers import outgoing, send

RECORDS = [outgoing(id) for id in "abc"]
THROTTLED = {"ErrorCode": "ProvisionedThroughputExceededException", "ErrorMessage": "private"}
TAKEN = {"SequenceNumber": "1", "ShardId": "shardId-000000000000"}


def keys(body):
    return [record["PartitionKey"] for record in json.loads(body)["Records"]]


def test_only_the_records_that_failed_inside_a_200_are_sent_again(scripted):
    seen = []

    def answer(request, body):
        seen.append(keys(body))
        return 200, {"Records": [THROTTLED] * (len(seen[-1]) - 1) + [TAKEN]}

    send({"type": "kinesis", "endpoint_url": scripted(answer)}, RECORDS, stream="rejects")
    assert seen == [["a", "b", "c"], ["a", "b"], ["a"]]


def test_a_record_that_always_fails_is_an_outage(scripted):
    url = scripted(lambda _, body: (200, {"Records": [THROTTLED if key == "b" else TAKEN for key in keys(body)]}))
    with pytest.raises(OutageError, match=r"stream rejects of 'out': ProvisionedThroughputExceededException\.$"):
        send({"type": "kinesis", "endpoint_url": url}, RECORDS, patience=2, stream="rejects")
