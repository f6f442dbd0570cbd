"""A Kinesis data stream: one record for each, with its id as the partition key."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from flow_defs.problems import OutageError
from flow_defs.rejects.destinations.pacing import seconds_for, split, until_taken, within
from flow_defs.rejects.destinations.sink import Outgoing, could_not_send
from flow_defs.spec.runtime import Destination
from flow_defs.spec.systems import KinesisSystem

_RECORDS_PER_REQUEST = 500
# What a shard takes in a second, and every stream in a record, partition key included.
_MEBIBYTE = 1 << 20
_LONGEST_KEY = 256
_THROTTLED = ("ProvisionedThroughputExceededException", "KMSThrottlingException")


class KinesisSink:
    max_record_bytes: int | None = _MEBIBYTE - _LONGEST_KEY

    def __init__(self, destination: Destination, system: KinesisSystem, root: Path, patience: float) -> None:
        self._destination = destination
        self._system = system
        self._patience = patience

    def send(self, batch: str, records: Sequence[Outgoing]) -> None:
        with self._connected() as client:
            for group in split(records, _RECORDS_PER_REQUEST, _MEBIBYTE):
                codes: set[str] = set()
                if not until_taken(group, partial(self._put, client, codes), self._patience):
                    raise self._outage(", ".join(sorted(codes)))

    def check(self) -> None:
        stream = self._destination.stream
        with self._connected() as client:
            try:
                ask = partial(client.describe_stream_summary, StreamName=stream) if stream else client.list_streams
                within(self._patience, ask)
            except ClientError as error:
                # The login is good, and needs only the right to write.
                if error.response["Error"].get("Code") != "AccessDeniedException":
                    raise

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        try:
            with closing(within(self._patience, self._client)) as client:
                yield client
        except ClientError as error:
            raise self._outage(error.response["Error"].get("Code", "refused")) from None
        except (BotoCoreError, TimeoutError, ValueError) as error:
            raise self._outage(type(error).__name__) from None

    def _client(self) -> Any:
        config = Config(retries={"mode": "standard", "total_max_attempts": 2})
        system = self._system
        return boto3.Session().client("kinesis", system.region, endpoint_url=system.endpoint_url, config=config)

    def _put(self, client: Any, codes: set[str], records: list[Outgoing]) -> list[Outgoing]:
        """Returns the records that failed: a reply of 200 can list some."""
        entries = [{"Data": record.body, "PartitionKey": record.id} for record in records]
        request = partial(client.put_records, StreamName=self._destination.stream, Records=entries)
        try:
            results = within(seconds_for(records, self._patience), request)["Records"]
        except ClientError as error:
            if (code := error.response["Error"].get("Code")) not in _THROTTLED:
                raise
            results = [{"ErrorCode": code}] * len(records)
        codes.update(result["ErrorCode"] for result in results if "ErrorCode" in result)
        return [record for record, result in zip(records, results, strict=True) if "SequenceNumber" not in result]

    def _outage(self, reason: str) -> OutageError:
        destination = self._destination
        return could_not_send("stream", destination.stream, destination.system, reason)
