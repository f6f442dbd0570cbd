import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from flow_defs.spec.json_schema import json_schemas

CHECKOUT = Path(__file__).parents[2]
VALIDATORS = {kind: Draft202012Validator(schema) for kind, schema in json_schemas().items()}
FOLDERS = [CHECKOUT / name for name in ("flow_defs", "deploy", "examples", "benchmarks")]
NEEDS_ITS_PLUGIN = CHECKOUT / "examples/plugin"
FILES = [
    path
    for folder in FOLDERS
    for path in sorted(folder.rglob("*.yaml"))
    if path.name == "flow.yaml" or "pipelines" in path.relative_to(folder).parts
    if not path.is_relative_to(NEEDS_ITS_PLUGIN)
]
PIPELINE = "name: p\nsource: {system: s, path: a.csv, schema: {ZIP: string}}\noutputs: [{target: t}]\n"


def mistakes(kind, text):
    """As an editor reads it: YAML 1.2, with dates and keys as text."""
    data = json.loads(json.dumps(YAML(typ="safe").load(text), default=str))
    return [error.message for error in VALIDATORS[kind].iter_errors(data)]


@pytest.mark.parametrize("kind", VALIDATORS)
def test_the_schemas_are_schemas(kind):
    Draft202012Validator.check_schema(VALIDATORS[kind].schema)


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(CHECKOUT)))
def test_every_file_in_the_repository_validates(path):
    assert mistakes("flow" if path.name == "flow.yaml" else "pipeline", path.read_text()) == []


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("flow", "execution: celery\nlease_seconds: ${LEASE:-15}\nsystems:"),
        ("flow", "execution: ${EXECUTOR}\nsystems: {m: {type: mqtt, host: h, protocol: 5, tls: '${TLS}'}}"),
        ("flow", "targets: {t: {kind: entity, key: id, columns: {id: 'decimal(12,2)', 2024: int}}}"),
        ("pipeline", PIPELINE + "tags: 2026\nwatch: yes\nschedule: {every: month, on: 31, at: 14:30}"),
        ("pipeline", PIPELINE + "runtime: {errors: {to: {system: s}}, content: {null_values: [null, 0]}, csv: }"),
        ("pipeline", PIPELINE.replace("string", "{type: date, min: 2020-01-01}") + "steps: [{map: {n: 1}}]"),
    ],
)
def test_shorthands_validate(kind, text):
    assert mistakes(kind, text) == []


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("flow", "execution: dask"),
        ("flow", "systems: {s: {type: files}}"),
        ("pipeline", PIPELINE + "wach: true"),
        ("pipeline", PIPELINE + "retry: {attempts: '$N'}"),
        ("pipeline", PIPELINE.replace("string", "text")),
    ],
)
def test_mistakes_do_not(kind, text):
    assert mistakes(kind, text)


def test_init_wires_them_up_and_schema_refreshes_them(box):
    assert box.cli("init").status == 2
    (box.root / "flow.yaml").unlink()
    box.ask("init")
    named = {}
    for path in box.root.rglob("*.yaml"):
        named[path.name] = path.parent / re.match(r"# yaml-language-server: \$schema=(.+)", path.read_text())[1]
    named["flow.yaml"].write_text("{}")
    own = box.write(".vscode/settings.json", "// mine")
    box.ask("schema")
    assert json.loads(named["flow.yaml"].read_text()) == VALIDATORS["flow"].schema
    assert json.loads(named["load_patients.yaml"].read_text()) == VALIDATORS["pipeline"].schema
    assert own.read_text() == "// mine"
