import sys
import uuid

import boto3
import pytest

from flow_defs_tests.servers.processes import free_port, running


@pytest.fixture(scope="session")
def moto():
    """The endpoint of an S3 and Kinesis emulator."""
    port = free_port()
    with running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port):
        yield f"http://127.0.0.1:{port}"


class Bucket:
    def __init__(self, endpoint, **options):
        self.endpoint = endpoint
        self.name = f"test-{uuid.uuid4().hex}"
        self.url = f"s3://{self.name}"
        self.client = boto3.client("s3", endpoint_url=endpoint, **options)
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", ())]


@pytest.fixture
def bucket(ceph):
    return Bucket(ceph)


@pytest.fixture
def emulated_bucket(moto):
    """For what only AWS has, such as Glacier."""
    return Bucket(moto)
