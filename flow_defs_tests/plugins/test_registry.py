"""Plugins from other packages, through the installed command."""

import json
import os
import shutil
from pathlib import Path

import pytest

NAME = {"name": "string"}
OUTSIDE = {
    "store.vault": "outside_plugins:VAULT",
    "target.lake": "outside_plugins:LAKE",
    "destination.tray": "outside_plugins:TRAY",
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    site = tmp_path / "site"
    site.mkdir()
    shutil.copy(Path(__file__).with_name("outside_plugins.py"), site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    def install(package, entry_points):
        (folder := site / f"{package}-1.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
        lines = "".join(f"{name} = {value}\n" for name, value in entry_points.items())
        (folder / "entry_points.txt").write_text(f"[flow_defs.plugins]\n{lines}")

    return install


def test_a_store_a_target_and_a_destination_work_together(box, install, tmp_path):
    install("outside", OUTSIDE)
    box.system("inbox", type="files", url="vault://in", folder=str(box.root), password="${VAULT_PASSWORD}")
    box.system("lake", type="lake", log=str(tmp_path / "lake")).system("out", type="tray")
    box.target("t", NAME, ["name"], system="lake")
    errors = {"mode": "forgiving", "to": [{"system": "out", "topic": "tray"}]}
    box.pipeline(
        "p", NAME, "t", runtime={"errors": errors, "after": {"action": "archive", "archive_url": "vault://old"}}
    )
    box.write("in/p/a.csv", "name\nAna\nBartholomew\n")

    refused = box.flow("run", "p", VAULT_PASSWORD="guessed")
    assert (refused.status, "refuses the password" in refused.err, "guessed" in refused.err + refused.out) == (
        1,
        True,
        False,
    )
    assert box.flow("run", "p", VAULT_PASSWORD="sesame").status == 0
    assert box.flow("query", "FROM t", "--json", VAULT_PASSWORD="sesame").json == [{"name": "Ana"}]
    assert json.loads((box.root / "tray").read_text())["message"] == "The lake cannot index a key of more than 5 bytes."
    assert ((tmp_path / "lake").read_text(), box.listing("old")) == ("t", ["p/a.csv"])


def test_a_plugins_keys_are_checked_and_reach_editors(box, install):
    install("outside", OUTSIDE)
    box.configure(warehouse="vault://tables").system("inbox", type="files", url="vault://in", folder="x", pasword="x")
    problems = box.flow("validate").err
    assert "systems.inbox.pasword: unknown key 'pasword'. Did you mean 'password'?" in problems
    assert "warehouse: give a folder, az://container/prefix, gs://bucket/prefix or s3://bucket/prefix\n" in problems
    assert box.flow("schema").status == 0
    models = json.loads((box.root / ".schemas/flow.schema.json").read_text())["$defs"]
    assert {"VaultSystem", "LakeSystem", "TraySystem"} <= models.keys()


@pytest.mark.parametrize(
    ("packages", "message"),
    [
        ({}, "no source 'odd' is installed"),
        ({"one": "absent:ODD"}, "the source 'odd' of one cannot be imported: ModuleNotFoundError"),
        ({"one": "outside_plugins:VAULT"}, "the source 'odd' of one is not a SourcePlugin"),
        ({"one": "absent:ODD", "two": "absent:ODD"}, "offered by both one and two"),
    ],
)
def test_a_plugin_that_cannot_be_used_breaks_only_its_own_pipelines(box, install, packages, message):
    for package, value in packages.items():
        install(package, {"source.odd": value})
    box.target("t", NAME).pipeline("odd", NAME, "t", source={"type": "odd"})
    box.pipeline("p", NAME, "t")
    box.put("p/a.csv", "name\nAna\n")
    outcome = box.flow("validate")
    assert (outcome.status, "pipelines/odd.yaml:3: source.type: " in outcome.err, message in outcome.err) == (
        2,
        True,
        True,
    )
    assert box.flow("run", "p").status == 0


def test_an_error_in_a_plugin_shows_no_secret(box, install):
    install("outside", OUTSIDE)
    box.system("inbox", type="files", url="vault://in", folder="x", password="${VAULT_PASSWORD}")
    box.target("t", NAME).pipeline("p", NAME, "t")
    for command in ("run", "preview", "sync"):
        outcome = box.flow(command, "p", VAULT_PASSWORD="crashing")
        assert (outcome.status, "Unexpected ValueError in __init__." in outcome.err + outcome.out) == (1, True)
        assert "crashing" not in outcome.err + outcome.out
