from flow_defs_tests.servers.processes import free_port

ID = {"id": "int"}


def test_every_system_that_is_wrong_is_named_with_its_line(box, database_url, azurite, bucket, kafka):
    closed = f"127.0.0.1:{free_port()}"
    box.system("dw", type="postgres", url=database_url).system("bus", type="kafka", bootstrap_servers=kafka)
    box.system("blobs", type="files", url=azurite.container(), connection_string=azurite.connection_string)
    box.system("s3", type="files", url=bucket.url, endpoint_url=bucket.endpoint)
    box.target("t", ID).pipeline("p", ID, "t")
    assert "Every system answers" in box.cli("validate", "--connect").out
    wrong = {
        "dw": {"type": "postgres", "url": f"postgresql://me:hunter22@{closed}/db"},
        "blobs": {"type": "files", "url": azurite.container(), **azurite.login, "account_key": "aHVudGVyMjI="},
        "s3": {"type": "files", "url": "s3://absent", "endpoint_url": bucket.endpoint},
        "inbox": {"type": "files", "url": "absent"},
        "search": {"type": "elasticsearch", "url": f"http://{closed}"},
    }
    box.configure(systems=box.settings["systems"] | wrong, warehouse="az://absent/tables", azure=azurite.login)
    assert box.cli("validate").status == 0
    outcome = box.cli("validate", "--connect", "--json")
    messages = {problem["message"].partition(":")[0]: problem for problem in outcome.json["problems"]}
    assert set(messages) == {"warehouse", *(f"systems.{name}" for name in wrong)}
    assert (
        "NoSuchBucket" in messages["systems.s3"]["message"] and "ContainerNotFound" in messages["warehouse"]["message"]
    )
    assert outcome.status == 2 and "hunter22" not in outcome.out and "aHVudGVyMjI" not in outcome.out
    assert not (box.root / ".flow").exists()
