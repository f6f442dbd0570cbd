from datetime import date

import jsonschema
import pytest
import yaml

from flow_defs.spec.json_schema import json_schemas
from flow_defs.spec.project import read_project

TEMPLATE = """\
tags: [claims]
source:
  system: inbox
  path: none/*.csv
  schema:
    claim_id: {type: string, required: true}
    served: date
outputs:
  - {target: claim}
"""
PARTNER = """\
extends: templates/claims.yaml
name: partner_{number}
source:
  path: partner_{number}/*.csv
  schema:
    claim_id: {{aliases: [Claim{number}]}}
    served: {{aliases: [Day{number}], format: "{written}"}}
"""


@pytest.fixture
def project(box):
    box.target("claim", {"claim_id": "string", "served": "date"}, ["claim_id"]).write("templates/claims.yaml", TEMPLATE)
    return box


def extending(box, text, name="p"):
    box.write(f"pipelines/{name}.yaml", f"extends: templates/claims.yaml\nname: {name}\n{text}")
    return read_project(box.root).file(name)


def test_twelve_partners_take_one_template_and_seven_lines_each(project):
    day = date(2026, 2, 3)
    formats = [separator.join(parts) for separator in "/.-" for parts in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))]
    for number, written in enumerate([*formats, "%Y%m%d", "%d%m%Y", "%d %b %Y", "%b %d %Y", "%Y/%m/%d", "%d-%b-%Y"]):
        text = PARTNER.format(number=number, written=written)
        project.write(f"pipelines/partner_{number}.yaml", text)
        project.put(f"partner_{number}/a.csv", f"Claim{number},Day{number}\nC{number},{day:{written}}\n")
    assert len(text.splitlines()) == 7
    jsonschema.validate(yaml.safe_load(text), json_schemas()["pipeline"])
    assert [result["status"] for result in project.ask("run", "--tag", "claims")] == ["succeeded"] * 12
    assert project.column("claim", "served") == [day] * 12


def test_maps_merge_lists_replace_and_a_null_takes_out(project):
    project.write("templates/claims.yaml", f"extends: pipelines/base.yaml\n{TEMPLATE}")
    project.write("pipelines/base.yaml", "watch: true\nalias: ${UNSET}\nruntime: {csv: {skip_rows: 1, ragged: pad}}\n")
    text = "tags: [x]\nalias: Mine\nwatch: null\nruntime: {csv: {skip_rows: 2}}\n"
    text += "source: {schema: {claim_id: int, served: ~}}"
    pipeline = extending(project, text).pipeline
    assert (pipeline.tags, pipeline.watch, pipeline.runtime.csv.skip_rows, pipeline.runtime.csv.ragged) == (
        ("x",),
        None,
        2,
        "pad",
    )
    assert [(name, field.type, field.required) for name, field in pipeline.source.fields.items()] == [
        ("claim_id", "int", True)
    ]
    assert [file.name for file in read_project(project.root).files] == ["p"]


def test_a_message_points_to_the_file_that_holds_the_line(project):
    project.write("templates/claims.yaml", TEMPLATE.replace("required", "requird"))
    problems = extending(project, "source:\n  schema:\n    served: {formt: x}").problems
    assert sorted((problem.file, problem.line) for problem in problems) == [
        ("pipelines/p.yaml", 5),
        ("templates/claims.yaml", 6),
    ]
    project.write("templates/claims.yaml", TEMPLATE + "steps:\n  - filter: nonsense > 1\n")
    extending(project, "")
    shown = project.cli("validate").err
    assert shown.startswith("templates/claims.yaml:11: steps[0].filter") and "as used by pipelines/p.yaml" in shown


@pytest.mark.parametrize(
    ("named", "words"),
    [
        ("absent.yaml", "has no file"),
        ("../x.yaml", "path in the project"),
        ("[a, b]", "give one file"),
        ("pipelines/p.yaml", "circle"),
    ],
)
def test_a_template_that_cannot_be_used(project, named, words):
    project.write("pipelines/p.yaml", f"name: p\nextends: {named}\n")
    shown = project.cli("validate").err
    assert shown.startswith("pipelines/p.yaml:2: extends: ") and words in shown


def test_a_tag_runs_upstream_first_and_past_a_failure(project):
    project.target("copy", {"claim_id": "string"}).pipeline(
        "a_copy", None, "copy", source={"table": "claim"}, tags="claims"
    )
    extending(project, "source: {path: good/*}", "z_good")
    extending(project, "source: {path: bad/*}", "m_bad")
    extending(project, "wacth: true", "n_broken")
    project.put("good/a.csv", "claim_id,served\nC1,2026-01-01\n")
    project.put("bad/a.csv", "claim_id,served\nC2,never\n")
    outcome = project.cli("run", "--tag", "Claims", "--json")
    statuses = [(result["pipeline"], result["status"]) for result in outcome.json]
    assert statuses == [("m_bad", "failed"), ("n_broken", "failed"), ("z_good", "succeeded"), ("a_copy", "succeeded")]
    assert (outcome.status, project.rows("copy")) == (1, [("C1",)])
    assert [
        project.cli("run", *words).status for words in ([], ["--tag", "absent"], ["z_good", "--tag", "claims"])
    ] == [2] * 3


def test_a_key_with_nothing_after_it_leaves_the_templates(project):
    file = extending(project, "source:\n  schema:\n    served:\n      # aliases: [Day]\n")
    assert file.pipeline.source.fields["served"].type == "date"


def test_saving_no_value_takes_out_the_templates(project):
    project.write("templates/claims.yaml", TEMPLATE + "runtime: {batch: {max_files: 1}}\n")
    assert extending(project, "").pipeline.runtime.batch.max_files == 1
    project.ask("run", "p", "--set", "batch.max_files=null", "--save")
    assert read_project(project.root).pipeline("p").runtime.batch.max_files is None
