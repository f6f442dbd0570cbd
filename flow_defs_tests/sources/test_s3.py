"""Every client of a bucket has the same settings, and asks no more of the server than it must."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from flow_defs.spec.stores import S3Options
from flow_defs.storage.s3 import S3Store
from flow_defs.storage.s3_client import client_for
from flow_defs.targets.delta.data_files import DataFiles
from flow_defs.transaction.retries import as_outage
from flow_defs_tests.servers.aws import Bucket
from flow_defs_tests.servers.processes import free_port, program, running

ID = {"id": "int"}


def reading(box, bucket, path="*.csv", **more):
    box.configure(s3={"endpoint_url": bucket.endpoint}).system("inbox", type="files", url=bucket.url)
    box.target("t", ID).pipeline("p", ID, "t", path=path, **more)


@pytest.fixture
def requests(bucket):
    """Those that the product sends."""
    sent = []

    def note(request, **event):
        sent.append(request)

    events = client_for(S3Options(endpoint_url=bucket.endpoint), os.getpid()).meta.events
    events.register("before-send.s3", note)
    yield sent
    events.unregister("before-send.s3", note)


def test_threads_that_ask_at_once_get_one_client(bucket):
    options = S3Options(endpoint_url=bucket.endpoint, aws_access_key_id=bucket.name, aws_secret_access_key="secret")
    with ThreadPoolExecutor(8) as threads:
        clients = set(threads.map(lambda _: client_for(options, os.getpid()), range(8)))
    assert len(clients) == 1


def test_a_client_that_cannot_be_made_says_why_each_time():
    options = S3Options(endpoint_url="http://not_a_host", aws_access_key_id="id", aws_secret_access_key="secret")
    for _ in range(2):
        with pytest.raises(ValueError, match="Invalid endpoint"):
            client_for(options, os.getpid())


def test_bad_records_go_to_the_server_that_the_project_names(box, bucket, emulated_bucket):
    reading(box, bucket, runtime={"errors": {"mode": "forgiving", "to": [{"system": "aside"}]}})
    box.system("aside", type="files", url=f"{bucket.url}/aside")
    emulated_bucket.client.create_bucket(Bucket=bucket.name)
    bucket.put("a.csv", "id\n1\nsecret\n")
    assert box.flow("run", "p", AWS_ENDPOINT_URL=emulated_bucket.endpoint).status == 0
    assert emulated_bucket.client.list_objects_v2(Bucket=bucket.name)["KeyCount"] == 0
    assert any(b"secret" in bucket.get(key) for key in bucket.keys("aside/"))


def test_delta_tables_use_the_endpoint_and_certificate_of_the_aws_config(box, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    command = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext "
    command += f"basicConstraints=critical,CA:FALSE -keyout {key} -out {certificate}"
    subprocess.run([program("openssl", "openssl"), *command.split()], check=True, capture_output=True)
    config = box.write("aws.ini", f"[default]\nendpoint_url = https://127.0.0.1:{port}\n")
    server = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port, "-c", certificate, "-k", key]
    with running(server, port):
        bucket = Bucket(f"https://127.0.0.1:{port}", verify=str(certificate))
        box.configure(warehouse=bucket.url).target("t", ID).pipeline("p", ID, "t")
        box.put("p/a.csv", "id\n1\n")
        outcome = box.flow("run", "p", AWS_CONFIG_FILE=str(config), AWS_CA_BUNDLE=str(certificate))
        assert outcome.status == 0, outcome.err
        assert len(bucket.keys("t/_delta_log/")) == 2


def test_delta_tables_use_aws_region(monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    with S3Store("s3://bucket", S3Options(endpoint_url="http://127.0.0.1:1/region")).object_store_options() as options:
        assert options["region"] == "eu-north-1"


@pytest.mark.parametrize("mode", ["strict", "forgiving"])
def test_an_object_in_glacier_is_that_files_fault(box, emulated_bucket, mode):
    reading(box, emulated_bucket, runtime={"errors": {"mode": mode}})
    emulated_bucket.client.put_object(Bucket=emulated_bucket.name, Key="a.csv", Body="id\n1\n", StorageClass="GLACIER")
    emulated_bucket.put("b.csv", "id\n2\n")
    assert "Glacier" in box.run("p").error
    box.load("p", "files.include_failed=false")
    assert (box.statuses("p"), box.column("t", "id")) == ({"a.csv": "failed", "b.csv": "processed"}, [2])


def test_a_forbidden_object_is_that_files_fault(box, bucket):
    reading(box, bucket)
    for number in (1, 2):
        bucket.put(f"{number}.csv", f"id\n{number}\n")
    rule = {
        "Effect": "Deny",
        "Principal": "*",
        "Action": "s3:GetObject",
        "Resource": f"arn:aws:s3:::{bucket.name}/1.csv",
    }
    bucket.client.put_bucket_policy(
        Bucket=bucket.name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    )
    assert "may not be read" in box.run("p").error
    box.load("p", "files.include_failed=false")
    assert box.column("t", "id") == [2]


def test_folders_that_the_pattern_cannot_match_are_not_listed(box, bucket, requests):
    reading(box, bucket)
    bucket.put("a.csv", "id\n1\n")
    bucket.put("archive/b.csv", "id\n2\n")
    box.load("p")
    listings = [request.url for request in requests if "list-type" in request.url]
    assert listings and all("delimiter=" in url and "archive" not in url for url in listings)


def test_uploads_in_parts_and_batch_deletes_carry_the_checksum_that_every_server_takes(bucket, requests, monkeypatch):
    monkeypatch.setattr("flow_defs.storage.s3._PART_BYTES", 5 << 20)
    store = S3Store(bucket.url, S3Options(endpoint_url=bucket.endpoint))
    with store.writing("large", replace=False) as draft:
        draft.write_bytes(bytes(6 << 20))
    assert len(bucket.get("large")) == 6 << 20
    store.delete(["large"])
    with_content = [request for request in requests if "partNumber" in request.url or "?delete" in request.url]
    assert ["Content-MD5" in request.headers for request in with_content] == [True] * 3
    assert [name for request in requests for name in request.headers if "checksum" in name.lower()] == []
    assert bucket.keys() == []


def test_an_outage_is_not_told_by_a_files_name():
    assert as_outage(ValueError("photos error.csv: IO Error")) is None
    assert as_outage(OSError("no space left")) is not None


def test_a_loaded_object_that_comes_again_in_glacier_holds_up_no_other(box, emulated_bucket):
    reading(box, emulated_bucket)
    emulated_bucket.put("a.csv", "id\n1\n")
    box.load("p")
    emulated_bucket.client.put_object(Bucket=emulated_bucket.name, Key="a.csv", Body="id\n3\n", StorageClass="GLACIER")
    emulated_bucket.put("b.csv", "id\n2\n")
    assert "Glacier" in box.load("p").notes[0]
    assert box.column("t", "id") == [1, 2]


def test_a_commit_after_a_long_rewrite_signs_with_the_keys_of_that_moment(box, bucket, requests, monkeypatch):
    """Only boto3 renews a role's keys; a table that deltalake has opened keeps those that it was given."""

    def noting(*arguments, **options):
        result = rewrite(*arguments, **options)
        requests.clear()
        return result

    rewrite = DataFiles.rewrite
    monkeypatch.setattr(DataFiles, "rewrite", noting)
    box.on_s3(bucket).target("t", ID | {"name": "string"}, ["id"]).pipeline("p", ID | {"name": "string"}, "t")
    for name in "ab":
        box.put(f"p/{name}.csv", f"id,name\n1,{name}\n")
        box.load("p")
    assert [request.method for request in requests if request.url.endswith(f"_delta_log/{2:020}.json")] == ["PUT"]
