"""The built-in plugins pass the suites that are shipped for others. The destinations' are in rejects/destinations."""

import csv
import io
import json
import uuid

import httpx
import openpyxl
import polars as pl
import psycopg
import pytest

from flow_defs.testing import FormatContract, SourceContract, StoreContract, TargetContract
from flow_defs_tests.topics import Topics


def as_csv(records):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode()


def deliver(box, folder, records):
    box.put(f"{folder}/{len(box.listing('inbox')):03}.csv", as_csv(records))


class TestFiles(SourceContract):
    def create_source(self, box):
        return {"path": "p/*"}

    def send(self, box, records):
        deliver(box, "p", records)


class TestTable(SourceContract):
    def create_source(self, box):
        columns = {"key": "string", "n": "string"}
        box.target("raw", columns).pipeline("raw", columns, "raw")
        return {"table": "raw"}

    def send(self, box, records):
        deliver(box, "raw", records)
        box.load("raw")


class TestTopics(SourceContract):
    @pytest.fixture(autouse=True)
    def use_kafka(self, kafka):
        self.address = kafka

    def create_source(self, box):
        self.bus = Topics(box, self.address)
        return {"system": "bus", "topics": [self.bus.new()]}

    def send(self, box, records):
        self.bus.send(self.bus.last, records)


class TestCsv(FormatContract):
    extension = "csv"

    def encode(self, records):
        return as_csv(records)

    def damage(self, content):
        return content.replace(b"Bo", b"B,o")


class TestJsonLines(FormatContract):
    extension = "ndjson"

    def encode(self, records):
        return "".join(f"{json.dumps(record)}\n" for record in records).encode()

    def damage(self, content):
        return content.replace(b'"Bo"', b"Bo")


class TestJson(FormatContract):
    extension = "json"

    def encode(self, records):
        return json.dumps(records, indent=2).encode()

    def damage(self, content):
        return content.replace(b'"Bo"', b"Bo")


class TestParquet(FormatContract):
    extension = "parquet"

    def encode(self, records):
        pl.DataFrame(records).write_parquet(content := io.BytesIO())
        return content.getvalue()

    def damage(self, content):
        return content[: len(content) // 2]


class TestWorkbook(FormatContract):
    extension = "xlsx"

    def encode(self, records):
        workbook = openpyxl.Workbook()
        for row in (records[0], *(record.values() for record in records)):
            workbook.active.append(list(row))
        for row in workbook.active.rows:
            for cell in row:
                cell.data_type = "s"
        workbook.save(content := io.BytesIO())
        return content.getvalue()

    def damage(self, content):
        return content[: len(content) // 2]


class TestFolder(StoreContract):
    def create_system(self, box):
        return {"type": "files", "url": "inbox"}


class TestS3(StoreContract):
    @pytest.fixture(autouse=True)
    def use_bucket(self, bucket):
        self.bucket = bucket

    def create_system(self, box):
        return {"type": "files", "url": f"{self.bucket.url}/prefix", "endpoint_url": self.bucket.endpoint}


class TestDelta(TargetContract):
    def create_system(self, box):
        return None

    def drop_table(self, box, name):
        box.drop(name)


class TestPostgres(TargetContract):
    @pytest.fixture(autouse=True)
    def use_database(self, database_url):
        self.url = database_url

    def create_system(self, box):
        return {"type": "postgres", "url": self.url}

    def drop_table(self, box, name):
        with psycopg.connect(self.url) as connection:
            connection.execute(f"DROP TABLE {name}")


class TestSftp(StoreContract):
    @pytest.fixture(autouse=True)
    def use_server(self, sftp):
        self.server = sftp

    def create_system(self, box):
        return self.server.system()


class TestAzure(StoreContract):
    @pytest.fixture(autouse=True)
    def use_server(self, azurite):
        self.server = azurite

    def create_system(self, box):
        return {"type": "files", "url": f"{self.server.container()}/a prefix", **self.server.login}


class TestCloudStorage(StoreContract):
    @pytest.fixture(autouse=True)
    def use_server(self, gcs):
        self.endpoint = f"http://127.0.0.1:{gcs}"

    def create_system(self, box):
        name = uuid.uuid4().hex
        httpx.post(f"{self.endpoint}/storage/v1/b", json={"name": name}).raise_for_status()
        return {"type": "files", "url": f"gs://{name}/prefix", "endpoint_url": self.endpoint}
