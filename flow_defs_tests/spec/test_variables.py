"""Environment variables in pipeline files."""

import hmac

import pytest

from flow_defs.spec.project import read_project

SALT = "pe'pp\\er-42"
SCHEMA = {"id": "int", "ssn": "string"}


@pytest.fixture
def project(box, monkeypatch):
    monkeypatch.setenv("SALT", SALT)
    monkeypatch.delenv("UNSET", raising=False)
    box.target("t", SCHEMA).put("p/a.csv", "id,ssn\n1,é-123\n2,\n")
    return box


def problems(box):
    outcome = box.cli("validate")
    assert outcome.status == 2
    return outcome.out + outcome.err


def test_settings_take_variables(project, monkeypatch):
    monkeypatch.setenv("ARCHIVE", "kept")
    runtime = {"after": {"action": "archive", "archive_url": "${ARCHIVE}"}, "errors": {"threshold": "${UNSET:-5}"}}
    project.pipeline("p", SCHEMA, "t", runtime=runtime, description="$${ARCHIVE} is ${ARCHIVE}")
    assert project.cli("run", "p", "--set", "errors.mode=forgiving", "--save").status == 0
    pipeline = read_project(project.root).pipeline("p")
    assert (project.listing("kept"), pipeline.runtime.errors.threshold) == (["p/a.csv"], 5)
    assert pipeline.description == "${ARCHIVE} is kept"
    assert "${UNSET:-5}" in (project.root / "pipelines/p.yaml").read_text()


@pytest.mark.parametrize(
    ("text", "words"),
    [("${UNSET}", "variable UNSET"), ("${SALT-x}", "${VAR:-default}"), ("${UNSET:-${SALT}}", "${VAR:-default}")],
)
def test_a_variable_that_is_unset_or_misspelt_breaks_only_its_pipeline(project, text, words):
    project.pipeline("p", SCHEMA, "t", runtime={"after": {"archive_url": text}})
    project.pipeline("other", SCHEMA, "t")
    assert (words in problems(project), list(read_project(project.root).pipelines)) == (True, ["other"])


def test_a_run_s_parameters_cannot_read_the_environment(project):
    project.pipeline("p", SCHEMA, "t")
    outcome = project.cli("run", "p", "--set", "after.action=archive", "--set", "after.archive_url=${SALT}")
    assert (outcome.status, SALT in outcome.err, project.listing("inbox")) == (2, False, ["p/a.csv"])


@pytest.mark.parametrize(
    "where",
    [
        {"steps": [{"map": {"ssn": "'${SALT}' || ssn"}}]},
        {"steps": [{"filter": "ssn <> '${SALT:-x}'"}]},
        {"steps": [{"sql": "SELECT id, '${SALT}' AS ssn FROM input"}]},
        {"outputs": {"target": "t", "map": {"id": "id", "ssn": "'${SALT}'"}}},
    ],
)
def test_sql_is_told_to_use_env(project, where):
    project.pipeline("p", SCHEMA, **{"outputs": "t"} | where)
    assert "env('SALT')" in problems(project)


@pytest.mark.parametrize(
    "step",
    [
        {"map": {"ssn": "hmac_sha256(ssn, env('SALT')) || '$${x}'"}},
        {"sql": "SELECT id, HMAC_SHA256(ssn, ENV( 'SALT' )) || '$${x}' AS ssn FROM input"},
    ],
)
@pytest.mark.parametrize("key", [SALT, "k" * 64, "ü" * 64])
def test_env_is_bound_and_hmac_is_the_standard_one(project, monkeypatch, step, key):
    monkeypatch.setenv("SALT", key)
    project.pipeline("p", SCHEMA, "t", steps=[step])
    project.load("p")
    assert project.rows("t") == [
        (1, hmac.new(key.encode(), "é-123".encode(), "sha256").hexdigest() + "${x}"),
        (2, None),
    ]


@pytest.mark.parametrize(("call", "words"), [("env('UNSET')", "variable UNSET"), ("env(ssn)", "in quotes")])
def test_env_needs_the_name_of_a_variable_that_is_set(project, call, words):
    project.pipeline("p", SCHEMA, "t", steps=[{"map": {"ssn": call}}])
    assert words in problems(project)


@pytest.mark.parametrize(
    "step",
    [
        {"map": {"ssn": "env('SALT') || ssn"}},
        {"map": {"ssn": "error(env('SALT')[1:8] || ssn)::VARCHAR"}},
        {"map": {"id": "env('SALT')::INT"}},
        {"sql": "SELECT (env('SALT') || id)::INT AS id, ssn FROM input"},
    ],
)
def test_the_value_of_env_is_never_shown(project, step):
    project.pipeline("p", SCHEMA, "t", steps=[step])
    commands = [("validate",), ("show", "p"), ("preview", "p"), ("run", "p"), ("errors", "p", "--json")]
    said = "".join(outcome.out + outcome.err for outcome in (project.cli(*command) for command in commands))
    stored = b"".join(
        file.read_bytes()
        for name in (".flow", "errors")
        for file in (project.root / name).rglob("*.*")
        if file.is_file()
    )
    assert "pe'pp" not in said and b"pe'pp" not in stored
