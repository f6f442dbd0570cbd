import pytest

from flow_defs.problems import DefinitionError
from flow_defs.spec.overrides import effective_runtime, parse_assignments
from flow_defs.spec.project import read_project
from flow_defs.spec.schedule import Schedule

SOUND = """\
name: p
source:
  system: inbox
  path: "*.csv"
  schema: {id: int}
outputs:
  - target: t
"""
OF_A_TABLE = "name: p\nsource: {table: e}\noutputs: [{target: t}]\n"


@pytest.fixture
def box(box):
    return box.target("t", {"id": "int"}).target("e", {"id": "int", "k": "int"}, ["k"])


def problems(box, text):
    box.write("pipelines/p.yaml", text)
    outcome = box.cli("validate", "--json")
    assert outcome.status == (2 if outcome.json["problems"] else 0)
    return [f"{problem['file']}:{problem['line']}: {problem['message']}" for problem in outcome.json["problems"]]


def test_every_problem_is_listed_with_its_line(box):
    text = SOUND + "    map: {id: idd}\nshedule: {every: day}\nruntime:\n  errors:\n    mod: strict\n"
    box.write("pipelines/other.yaml", SOUND.replace("name: p", "name: q").replace("int", "integer"))
    assert problems(box, text) == [
        "pipelines/other.yaml:5: source.schema.id.type: unknown type 'integer'. Did you mean 'int'?",
        "pipelines/p.yaml:8: outputs[0].map.id: unknown field 'idd'. Did you mean 'id'? Text needs 'single quotes'.",
        "pipelines/p.yaml:9: shedule: unknown key 'shedule'. Did you mean 'schedule'?",
        "pipelines/p.yaml:12: runtime.errors.mod: unknown key 'mod'. Did you mean 'mode'?",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "name: this key is missing"),
        ("- a list", "give keys and values"),
        ("name: p\n\tsource: x", "not valid YAML"),
        (SOUND.replace('"*.csv"', "*.csv"), "quotes"),
        (SOUND + "name: q", ":8: name: this key appears twice"),
        (SOUND + "---\n" + SOUND, "one YAML document"),
        (SOUND.replace("name: p", "name: import"), "cannot name a Dagster job"),
        (SOUND.replace("{id: int}", "{id: decimal(12,2)}"), "in quotes"),
        (SOUND.replace("{id: int}", "{id: int, ID: int}"), "appears twice"),
        (SOUND.replace("{id: int}", "{id: {type: int, format: x}}"), "`format` is for date"),
        (SOUND.replace("{id: int}", "{id: {type: int, min: low}}"), "min"),
        (SOUND.replace("{id: int}", "{id: date}"), "id is DATE, but t.id is int"),
        (SOUND.replace("*.csv", "../*.csv"), "inside the system"),
        (SOUND.replace("inbox", "inbx"), "Did you mean 'inbox'"),
        (SOUND.replace("target: t", "target: e"), "nothing fills the key column k of e"),
        (SOUND + "    mode: upsert", "'upsert' does not suit the dataset 't'"),
        (SOUND + "    mode: overwrite", "state `read`"),
        (SOUND + "    mode: overwrite_partitions", "needs `partition_columns`"),
        (SOUND + "    partition_columns: [year]", "no column 'year'"),
        (SOUND + "schedule: {cron: '61 * * * *'}", "five cron fields"),
        (SOUND + "schedule: {every: day, at: '25:00'}", "00:00 to 23:59"),
        (SOUND + "schedule: {every: day, timezone: Mars/Base}", "not a time zone"),
        (SOUND + "runtime: {reprocess: {reset: true}}", "every run"),
        (SOUND + "runtime: {files: {on_change: replace}}", "source_file"),
        (SOUND + "runtime: {errors: {to: [origin]}}", "http: true"),
        (SOUND + "runtime: {errors: {to: [{sistem: a}]}}", "Did you mean 'system'"),
        (SOUND + "runtime: {metadata: {columns: [offset]}}", "has no offset"),
        (SOUND + "runtime: {batch: {idle_seconds: 5}}", "no meaning"),
        (OF_A_TABLE + "runtime: {content: {extra_columns: fail}}", "no meaning"),
        (OF_A_TABLE.replace("table: e", "table: e, schema: {id: {type: int, path: a.b}}"), "a whole column"),
        (OF_A_TABLE.replace("table: e", "table: t"), "writes the target that it reads"),
        (SOUND + "a: " + "[" * 100 + "]" * 100, "levels deep"),
        (
            SOUND + "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "at most 500,000",
        ),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_is_named(box, text, words):
    assert words in "\n".join(problems(box, text))


def test_a_file_as_people_type_and_save_it(box):
    text = SOUND.replace("{id: int}", "{id: INT, no: string, on: string, 2024: {type: string, values: [01, yes]}}")
    text += "steps:\nschedule: {every: week, on: Fri, at: 14:30}\nruntime:\n  content: {null_values: [NULL, -, 0.0]}\n"
    assert problems(box, "\ufeff" + text.replace("\n", "\r\n")) == []
    pipeline = read_project(box.root).pipeline("p")
    assert list(pipeline.source.fields) == ["id", "no", "on", "2024"]
    assert (pipeline.source.fields["2024"].values, pipeline.runtime.content.null_values) == (
        ("01", "yes"),
        ("NULL", "-", "0.0"),
    )
    assert pipeline.schedule.as_cron() == "30 14 * * 5"


@pytest.mark.parametrize(
    ("schedule", "cron"),
    [
        ({"every": "minute"}, "* * * * *"),
        ({"every": "hour", "at": ":15"}, "15 * * * *"),
        ({"every": "day"}, "0 0 * * *"),
        ({"every": "week"}, "0 0 * * 1"),
        ({"every": "month", "on": "15", "at": "2:05"}, "5 2 15 * *"),
    ],
)
def test_presets(schedule, cron):
    assert Schedule(**schedule).as_cron() == cron


def test_variables_are_filled_in_and_kept_out_of_messages(box, monkeypatch):
    box.system("inbox", type="files", url="${INBOX}/${SUB:-in}")
    assert "flow.yaml:4: systems.inbox.url: set the environment variable INBOX" in problems(box, SOUND)[0]
    monkeypatch.setenv("INBOX", "/nowhere/MARKED")
    assert read_project(box.root).settings.systems["inbox"].url == "/nowhere/MARKED/in"
    assert box.run("p").error.endswith("does not exist: ${INBOX}/in")


def test_remote_runners_need_shared_storage(box):
    box.configure(execution="celery")
    named = [name for problem in problems(box, SOUND) for name in problem.split("`")[1::2]]
    assert sorted(named) == ["error_store", "staging", "state", "warehouse"]


def test_overrides_are_yaml_but_text_is_taken_as_typed(box):
    box.write("pipelines/p.yaml", SOUND + "runtime: {errors: {mode: forgiving, threshold: 3}, batch: {max_files: 1}}")
    project = read_project(box.root)

    def runtime(*assignments):
        return effective_runtime(project, project.pipeline("p"), parse_assignments(assignments))

    found = runtime(
        "csv.delimiter=|",
        "csv.quote='",
        "errors.threshold=7",
        "files.select=*.csv",
        "content.null_values=[NA, '']",
        "batch.max_files=null",
    )
    assert (found.csv.delimiter, found.csv.quote, found.files.select, found.content.null_values) == (
        "|",
        "'",
        ("*.csv",),
        ("NA", ""),
    )
    assert (found.errors.mode, found.errors.threshold, found.batch.max_files) == ("forgiving", 7, None)
    with pytest.raises(DefinitionError, match="Did you mean 'delimiter'"):
        runtime("csv.delimeter=;")


@pytest.mark.parametrize("password", ["hunter2 x", "hunter2@x", "hunter2/x", "hunter2%x"])
def test_a_password_that_needs_escaping_is_refused_unseen(box, monkeypatch, password):
    monkeypatch.setenv("DATABASE", f"postgresql://flow:{password}@127.0.0.1:1/flow")
    outcome = box.configure(state="${DATABASE}").cli("validate")
    assert (outcome.status, "%40" in outcome.err, "hunter2" in outcome.err) == (2, True, False)


@pytest.mark.parametrize(
    "url",
    ["postgres:///flow?host=/run/postgresql", "postgresql://u%40x:p%20w:d@[::1]:5432,db2/flow?options=-c%20a=b"],
)
def test_the_forms_of_a_postgres_url(box, url):
    assert read_project(box.configure(state=url).root).settings.state.partition("://")[2] == url.partition("://")[2]


@pytest.mark.parametrize("settings", [{"error_store": "./warehouse/"}, {"staging": "errors"}, {"error_store": "inbox"}])
def test_places_that_would_clean_each_other_up_are_refused(box, settings):
    box.configure(**settings).write("pipelines/p.yaml", SOUND)
    assert "this is also the" in box.cli("validate").err


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("paht: a", ["4: source.paht: unknown key 'paht'. Did you mean 'path'?"]),
        ("glob: a\n  raed: full", ["4: source.glob: unknown key 'glob'", "5: source.raed: unknown key 'raed'"]),
        ("path: a\n  http: maybe", ["5: source.http: give true or false"]),
        ("path: a\n  table: t", ["2: source: give exactly one of"]),
        ("path: a\n  start: latest", ["5: source.start: `start` is for topics, and this source reads files"]),
        ("path: a\n  fields: {}", ["5: source.fields: unknown key 'fields'"]),
        ("path: a\n  http: false\n  table:\n  topics: []", []),
    ],
)
def test_mistakes_in_choosing_a_source_have_their_own_line(box, keys, expected):
    text = f"name: p\nsource:\n  system: inbox\n  {keys}\n  schema: {{id: int}}\noutputs: [{{target: t}}]\n"
    box.target("t", {"id": "int"}).write("pipelines/p.yaml", text)
    found = [f"{problem.line}: {problem.message}" for problem in read_project(box.root).problems]
    assert len(found) == len(expected) and all(map(str.startswith, found, expected)), found
