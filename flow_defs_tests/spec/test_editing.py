import pytest
import yaml

from flow_defs.spec.editing import editing, section, set_list

UNTOUCHED = """\
# A heading
---
name:    orders   # aligned
description: >
    Folded text,
    as typed.

source:
    schema: { Id:   {type: string, required: TRUE}, zip: 007,
              no: date }
    path:   'a/*.csv'
outputs:
-   target: t
    map: {born: ~}
"""


def edited(tmp_path, content, change):
    path = tmp_path / "file.yaml"
    path.write_bytes(content.encode())
    with editing(path) as data:
        change(data)
    return path.read_bytes().decode()


def set_mode(data):
    section(section(data, "runtime"), "errors")["mode"] = "forgiving"


@pytest.mark.parametrize("dress", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_other_keys_keep_their_bytes(tmp_path, dress):
    added = "runtime:\n    errors:\n        mode: forgiving\n"
    assert edited(tmp_path, dress(UNTOUCHED), set_mode) == dress(UNTOUCHED + added)


def test_a_comment_stays_with_the_key_below_it(tmp_path):
    before = "runtime:\n  csv: {header: FALSE}  # why\n{}\n# About watch\nwatch: yes\n...\n"
    assert edited(tmp_path, before.replace("{}\n", "\n"), set_mode) == before.replace(
        "{}", "  errors:\n    mode: forgiving\n"
    )


@pytest.mark.parametrize("content", ["", "# only a comment\n", '{"name": "a"}', "name: a", "runtime:\nname: a\n"])
def test_odd_files(tmp_path, content):
    expected = (yaml.safe_load(content) or {}) | {"runtime": {"errors": {"mode": "forgiving"}}}
    assert yaml.safe_load(edited(tmp_path, content, set_mode)) == expected


def test_a_list_keeps_the_comments_of_what_stays(tmp_path):
    before = "tags:\n  - a  # first\n  - b  # second\n"
    assert (
        edited(tmp_path, before, lambda data: set_list(data, "tags", ["b", "c"])) == "tags:\n  - b  # second\n  - c\n"
    )


def test_an_emptied_list_with_comments_is_still_yaml(tmp_path):
    before = "access:\n  owners:  # who\n    # the lead\n    - a  # first\n  viewers: [b]\n"
    after = edited(tmp_path, before, lambda data: set_list(data["access"], "owners", []))
    assert yaml.safe_load(after) == {"access": {"owners": [], "viewers": ["b"]}}


def test_a_list_that_two_keys_share_changes_for_one(tmp_path):
    before = "tags: &both [a]\naccess:\n  owners: *both\n  viewers: *both\n"
    after = edited(tmp_path, before, lambda data: set_list(data["access"], "viewers", ["a", "b"]))
    assert yaml.safe_load(after) == {"tags": ["a"], "access": {"owners": ["a"], "viewers": ["a", "b"]}}


def test_a_link_and_the_mode_survive(tmp_path):
    (real := tmp_path / "real.yaml").write_text("name: a\n")
    real.chmod(0o640)
    (link := tmp_path / "link.yaml").symlink_to(real)
    with editing(link) as data:
        set_mode(data)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640 and "forgiving" in real.read_text()
