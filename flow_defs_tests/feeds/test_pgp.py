import gzip
import subprocess
import sys
from pathlib import Path

import pytest

from flow_defs_tests.servers.processes import wait_until

COLUMNS = {"id": "int", "name": "string"}
GOOD = "id,name\n1,Ana\n"
# Far more than gpg holds back, and with a bad record at its start.
LONG = "id,name\nbad,Secret\n" + "".join(f"{number},Secret{number * 7919}\n" for number in range(20_000))


def feed(box, pgp, **runtime):
    box.system("inbox", type="files", url="inbox", pgp=pgp).target("t", COLUMNS)
    box.pipeline("p", COLUMNS, "t", runtime={"errors": {"mode": "forgiving"}} | runtime)
    return box


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def test_each_spelling_with_each_key(box, sender):
    keys = [str(sender.home / f"{name}.key") for name in ("our_old", "ours")]
    feed(box, sender.settings(private_key_files=keys))
    box.put("p/a.csv.pgp", sender.encrypt(GOOD))
    armoured = sender.encrypt("id,name\n2,Bo\n", "--armor", "--textmode", to="our_old")
    box.put("p/b.CSV.ASC", b"\xef\xbb\xbf" + armoured.replace(b"\n", b"\r\n"))
    box.put("p/c.jsonl.gz.gpg", sender.encrypt(gzip.compress(b'{"id": 3, "name": "Cy"}\n'), "--recipient", "=acme"))
    assert box.cli("validate", "--connect").status == 0
    assert "Ana" in box.cli("preview", "p", "--file", box.root / "inbox/p/a.csv.pgp").out
    box.load("p")
    assert box.column("t", "name") == ["Ana", "Bo", "Cy"]


def test_without_a_signer_any_signature_and_plain_files_pass(box, sender):
    feed(box, sender.settings(signer=None))
    box.put("p/a.csv.pgp", sender.encrypt(GOOD, by="stranger"))
    box.put("p/b.csv", "id,name\n2,Bo\n")
    assert box.load("p").records_read == 2


FAULTS = {
    "cut": (lambda s: s.encrypt(LONG)[:-30], "cut short or was altered"),
    "halved": (lambda s: s.encrypt(LONG, "-z0")[:200_000], "cut short or was altered"),
    "altered": (lambda s: flipped(s.encrypt(LONG, "-z0"), 200_000), "cut short or was altered"),
    "two joined": (lambda s: s.encrypt(LONG) + s.encrypt(GOOD), "cut short or was altered"),
    "a second begun": (lambda s: s.encrypt(LONG, "--armor") + s.encrypt(GOOD, "--armor")[:100], "cut short"),
    "unsigned": (lambda s: s.encrypt(LONG, by=None), "is not signed"),
    "a stranger's": (lambda s: s.encrypt(LONG, by="stranger"), "is signed by the key"),
    "signed twice": (lambda s: s.encrypt(LONG, "-u", "=stranger"), "is also signed by the key"),
    "our own": (lambda s: s.encrypt(LONG, by="ours"), "is signed by the key"),
    "for another": (lambda s: s.encrypt(LONG, to="stranger"), "private_key_files does not have"),
    "only signed": (lambda s: s.gpg("--sign", "-u", "=acme", given=LONG.encode()), "not PGP-encrypted"),
    "plain": (lambda s: LONG.encode(), "not PGP-encrypted"),
    "empty": (lambda s: b"", "not PGP-encrypted"),
    "by password": (
        lambda s: s.gpg("--s2k-mode", "1", "--passphrase", "x", "-c", given=LONG.encode()),
        "with a password",
    ),
    "no integrity": (lambda s: s.encrypt(LONG, "--rfc2440", "--cipher-algo", "AES"), "pgp.allow_no_integrity"),
}


def test_nothing_of_a_bad_file_gets_anywhere(box, sender):
    feed(box, sender.settings())
    for name, (make, _) in FAULTS.items():
        box.put(f"p/{name}.csv" + ("" if name == "plain" else ".pgp"), make(sender))
    outcome = box.cli("run", "p", "--json")
    reasons = {Path(file["path"]).name.partition(".")[0]: file["error"] for file in outcome.json["files"]}
    assert {name: reason for name, reason in reasons.items() if FAULTS[name][1] not in (reason or "")} == {}
    assert (len(reasons), box.rows("t"), box.errors("p"), "Secret" in outcome.out + outcome.err) == (
        len(FAULTS),
        [],
        [],
        False,
    )
    kept = [path for path in box.root.rglob("*") if path.is_file() and "inbox" not in path.parts]
    assert [path for path in kept if b"Secret" in path.read_bytes()] == []


def test_a_file_without_integrity_needs_the_setting(box, sender):
    feed(box, sender.settings(allow_no_integrity=True))
    box.put("p/a.csv.pgp", sender.encrypt(GOOD, "--rfc2440", "--cipher-algo", "AES"))
    assert box.load("p").records_read == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"passphrase": "wrong one"}, "passphrase"),
        ({"passphrase": []}, "passphrase"),
        ({"private_key_files": ["absent.key"]}, "absent.key cannot be read"),
        ({"signer_key_file": "flow.yaml"}, "holds no PGP key"),
    ],
)
def test_our_own_mistakes_fail_no_file(box, sender, change, words):
    feed(box, sender.settings(**change)).put("p/a.csv.pgp", sender.encrypt(GOOD))
    assert words in box.run("p").error and words in box.cli("validate", "--connect").err
    assert box.statuses("p") == {"a.csv.pgp": "pending"}


def test_a_system_without_pgp_says_so_and_still_reads_ascii(box, sender):
    feed(box, None).put("p/a.asc", GOOD)
    box.load("p")
    box.put("p/b.asc", sender.encrypt(GOOD, "--armor"))
    box.put("p/c.pgp", sender.encrypt(GOOD))
    assert box.run("p").error.count("Give its system `pgp`") == 2


def test_its_identity_is_its_plain_text(box, sender):
    feed(box, sender.settings()).put("p/a.csv.pgp", sender.encrypt(GOOD))
    box.load("p")
    box.put("p/a.csv.pgp", sender.encrypt(GOOD, "--armor"))
    assert box.run("p").status == "skipped"
    box.drop("t")
    box.ask("recover", "p")
    box.load_all("p")
    box.put("p/b.csv.pgp", sender.encrypt(GOOD))
    assert "same bytes as p/a.csv.pgp" in box.run("p").error
    box.put("p/a.csv.pgp", sender.encrypt(GOOD)[:-5])
    assert (box.run("p").status, box.statuses("p")["a.csv.pgp"], box.rows("t")) == ("failed", "failed", [(1, "Ana")])


def test_it_is_archived_as_it_came_and_reloaded_from_there(box, sender):
    feed(box, sender.settings(), after={"action": "archive"}).put("p/a.csv.pgp", sent := sender.encrypt(GOOD))
    box.load("p")
    assert ((box.root / "archive/p/a.csv.pgp").read_bytes(), box.listing("inbox")) == (sent, [])
    box.drop("t")
    box.ask("recover", "p")
    box.load_all("p")
    assert box.rows("t") == [(1, "Ana")]


def test_a_kill_leaves_no_keys(box, sender):
    feed(box, sender.settings())
    script = (
        "import os, flow_defs.spec.project as p, flow_defs.storage.pgp as pgp;"
        "project = p.read_project(p.find_project());"
        "print(pgp.keyring_for(project.settings.systems['inbox'].pgp, project.root).home, flush=True);"
        "os.kill(os.getpid(), 9)"
    )
    home = subprocess.run([sys.executable, "-c", script], cwd=box.root, capture_output=True, text=True).stdout.strip()
    assert "flow-pgp-" in home
    wait_until(lambda: not Path(home).exists(), "the keyring to go", 10)


def test_a_file_that_expands_without_end(box, sender, monkeypatch):
    monkeypatch.setattr("flow_defs.formats.limits.FREE_EXPANSION_BYTES", 1 << 20)
    feed(box, sender.settings()).put("p/a.csv.pgp", sender.encrypt(bytes(20 << 20), "--compress-algo", "bzip2"))
    assert "expands past its limit" in box.run("p").error


def test_an_armoured_file_under_a_plain_name_says_what_it_is(box, sender):
    feed(box, sender.settings(signer=None)).put("p/a.csv", sender.encrypt(GOOD, "--armor"))
    assert "the file is encrypted" in box.run("p").error
