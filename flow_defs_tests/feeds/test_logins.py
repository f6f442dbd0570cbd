"""Each system has credentials of its own."""

import json
import os
import uuid
from datetime import UTC, datetime, timedelta

import boto3
import pytest
from azure.storage.blob import generate_container_sas

from flow_defs.spec.project import read_project
from flow_defs.storage.s3_client import client_for
from flow_defs_tests.servers.azure import ACCOUNT, KEY

ID = {"id": "int"}
OURS = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}


def loading(box, **system):
    box.system("inbox", type="files", **system).target("t", ID).pipeline("p", ID, "t")
    with box.services() as services:
        services.system_store("inbox").write("p/a.csv", b"id\n1\n")
    return box


@pytest.mark.parametrize("login", [OURS, {"profile_name": "partner"}], ids=["keys", "profile"])
def test_a_systems_login_goes_before_that_of_the_environment(box, bucket, monkeypatch, login):
    file = box.write("aws", "[partner]\n" + "".join(f"{key} = {value}\n" for key, value in OURS.items()))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "someone else")
    access = {"endpoint_url": bucket.endpoint, "region_name": "us-east-1", **login}
    loading(box.configure(warehouse=f"{bucket.url}/tables", s3=access), url=f"{bucket.url}/in").load("p")
    assert box.ask("query", "FROM t") == [{"id": 1}]
    box.system("inbox", type="files", url=bucket.url, **OURS | {"aws_secret_access_key": "hunter22"})
    assert "SignatureDoesNotMatch" in box.run("p").error


def test_a_role_is_assumed(box, emulated_bucket):
    endpoint, name = emulated_bucket.endpoint, uuid.uuid4().hex
    role = boto3.client("iam", endpoint_url=endpoint).create_role(
        RoleName=name, AssumeRolePolicyDocument=json.dumps({})
    )
    loading(box, url=emulated_bucket.url, endpoint_url=endpoint, role_arn=role["Role"]["Arn"]).load("p")
    with box.services() as services, (store := services.system_store("inbox")).object_store_options() as options:
        assert client_for(store.options, os.getpid())._get_credentials().access_key == options["access_key_id"]
    keys = (options[key] for key in ("access_key_id", "secret_access_key", "session_token"))
    assert name in boto3.Session(*keys).client("sts", endpoint_url=endpoint).get_caller_identity()["Arn"]


def test_the_projects_keys_go_to_no_other_server(box):
    box.configure(s3={"endpoint_url": "https://ours", **OURS}, azure={"account_name": "ours", "account_key": "ours"})
    box.system("same", type="files", url="s3://a").system("other", type="files", url="s3://b", endpoint_url="https://b")
    box.system("profile", type="files", url="s3://c", profile_name="c").system(
        "az", type="files", url="az://d", account_name="d"
    )
    systems = read_project(box.root).settings.systems
    assert [systems[name].aws_access_key_id for name in ("same", "other", "profile")] == ["test", None, None]
    assert (systems["profile"].endpoint_url, systems["az"].account_key) == ("https://ours", None)


@pytest.mark.parametrize("way", ["sas_token", "connection_string", "environment"])
def test_azure_for_every_location(box, azurite, monkeypatch, way):
    url, login = azurite.container(), {"connection_string": azurite.connection_string}
    if way == "sas_token":
        expiry = datetime.now(UTC) + timedelta(hours=1)
        token = generate_container_sas(ACCOUNT, url[5:], KEY, permission="racwdl", expiry=expiry)
        login = {"account_name": ACCOUNT, "endpoint_url": azurite.endpoint, "sas_token": f"?{token}"}
    elif way == "environment":
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", login.pop("connection_string"))
    box.configure(**{name: f"{url}/{name}" for name in ("warehouse", "error_store", "staging")})
    loading(box, url=url, **login).load("p", "after.action=archive", f"after.archive_url={url}/done")
    assert box.ask("query", "FROM t") == [{"id": 1}]
    assert [file["archived_to"] for file in box.ask("files", "p")] == [f"{url}/done/p/a.csv"]


def test_cloud_storage_for_every_location(box, gcs_bucket):
    url, endpoint = gcs_bucket
    box.configure(
        **{name: f"{url}/{name}" for name in ("warehouse", "error_store", "staging")}, gcs={"endpoint_url": endpoint}
    )
    loading(box, url=f"{url}/in").target("t", ID, ["id"]).load("p")
    with box.services() as services:
        services.system_store("inbox").write("p/b.csv", b"id\n1\n2\nx\n")
    box.load("p", "errors.mode=forgiving")
    assert (box.ask("query", "FROM t ORDER BY id"), len(box.errors("p"))) == ([{"id": 1}, {"id": 2}], 1)
