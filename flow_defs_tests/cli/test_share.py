import pytest


@pytest.fixture
def file(box):
    box.configure(admins=["ops@example.com"]).target("t", {"id": "int"})
    path = box.pipeline("p", {"id": "int"}, "t")
    path.write_text(f"# Mine\n{path.read_text()}access:\n  owners: [lead@example.com]  # on call\n")
    return path


def test_granting_moving_and_revoking(box, file):
    before = file.read_text()
    box.ask("share", "p", "--viewer", "group:audit", "--viewer", "007", "--editor", "data@example.com")
    assert box.ask("share", "p", "--owner", "Data@example.com", "--revoke", "007") == {
        "owners": ["lead@example.com", "Data@example.com"],
        "editors": [],
        "viewers": ["group:audit"],
        "admins": ["ops@example.com"],
    }
    assert file.read_text().startswith(before.partition("access:")[0]) and "# on call" in file.read_text()
    assert "viewer   group:audit" in box.cli("share", "p").out


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ([], 0),
        (["--owner", "LEAD@example.com"], 0),
        (["--revoke", "stranger@example.com"], 2),
        (["--viewer", "a@example.com,b@example.com"], 2),
        (["--viewer", "group:"], 2),
        (["--viewer", "a@example.com", "--owner", "a@example.com"], 2),
    ],
)
def test_what_changes_nothing(box, file, arguments, status):
    before = file.read_bytes()
    assert box.cli("share", "p", *arguments).status == status
    assert file.read_bytes() == before
