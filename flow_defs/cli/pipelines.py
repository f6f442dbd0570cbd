"""flow validate, flow list and flow show."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, NameArgument, ProjectOption
from flow_defs.problems import DefinitionError, FlowError, Problem, UsageError, plural
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import PipelineFile, Project, find_project

if TYPE_CHECKING:
    from flow_defs.transform.binding import Shape


def _checked(folder: Any, only: str | None = None) -> tuple[Project, dict[str, "Shape"]]:
    from flow_defs.orchestration.compiler import check_project

    project, shapes = check_project(find_project(folder), only)
    return console.remember_secrets(project), shapes


def validate(
    install: Annotated[bool, typer.Option("--install", help="Also install each pipeline's pinned packages.")] = False,
    connect: Annotated[bool, typer.Option("--connect", help="Also try every system, location and key.")] = False,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check flow.yaml and every pipeline, and list all their problems."""
    from flow_defs.monitoring.connections import connection_problems
    from flow_defs.monitoring.sending import channel_problems, unused_tags
    from flow_defs.orchestration.executors import executor_for

    checked, _ = _checked(project)
    executor_for(checked)
    problems = checked.problems + _against_history(checked) + (_install(checked) if install else [])
    problems += [*channel_problems(checked), *(connection_problems(checked) if connect else ())]
    if problems:
        raise DefinitionError(problems)
    for warning in unused_tags(checked):
        console.remark(f"Warning: {warning}")
    if as_json:
        console.print_json({"status": "succeeded", "pipelines": list(checked.pipelines), "problems": []})
    else:
        console.say(
            f"{plural(len(checked.pipelines), 'pipeline')} and "
            f"{plural(len(checked.settings.targets), 'target')} are valid."
            + (" Every system answers." if connect else "")
        )


def _against_history(project: Project) -> list[Problem]:
    """What only the ledger and the tables can show. Validation needs no server, so one that is down is passed over."""
    from flow_defs.recovery.consistency import lossy_change
    from flow_defs.recovery.renames import check_not_renamed
    from flow_defs.services import Services

    problems = []
    with Services(project) as services:
        try:
            for target in project.settings.targets if services.has_ledger else ():
                if reason := lossy_change(services, target):
                    problems.append(project.document.problem(("targets", target), reason))
            for name, pipeline in project.pipelines.items() if services.has_ledger else ():
                try:
                    check_not_renamed(services, pipeline)
                except UsageError as error:
                    problems.append(project.file(name).document.problem(("name",), str(error)))
        except FlowError as error:
            console.remark(f"The definitions were not compared with what is stored. {error}")
    return problems


def _install(project: Project) -> list[Problem]:
    from flow_defs.usercode.runner import UserCode

    problems = []
    for name, pipeline in project.pipelines.items():
        try:
            UserCode(project.root, pipeline.options.packages).prepare()
        except FlowError as error:
            problems.append(project.file(name).document.problem(("options", "packages"), str(error)))
    return problems


def list_pipelines(
    text: Annotated[
        str, typer.Argument(help="Only pipelines with this in a name, description, source or target.")
    ] = "",
    search: Annotated[str, typer.Option("--search", metavar="TEXT", help="The same as TEXT.")] = "",
    tags: Annotated[list[str] | None, typer.Option("--tag", help="Only pipelines with this tag.")] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the pipelines."""
    checked, _ = _checked(project)
    wanted = {tag.casefold() for tag in tags or ()}
    rows = [
        row
        for row in map(_summary, checked.files)
        if wanted <= {tag.casefold() for tag in row["tags"]}
        and all(word.casefold() in _searched(row) for word in f"{text} {search}".split())
    ]
    if as_json:
        console.print_json(rows)
        return
    console.print_table(
        ["name", "alias", "source", "targets", "runs", "tags"],
        ([r["name"], r["alias"], r["source"], ", ".join(r["targets"]), r["runs"], ", ".join(r["tags"])] for r in rows),
    )
    if checked.problems:
        console.remark("Some pipelines are broken; see flow validate.")


def _searched(row: dict[str, Any]) -> str:
    words = [
        row["name"],
        row["alias"],
        row["description"],
        row["source"],
        *row["topics"],
        *row["targets"],
        *row["tags"],
    ]
    return " ".join(filter(None, words)).casefold()


def _summary(file: PipelineFile) -> dict[str, Any]:
    pipeline = file.pipeline
    return {
        "name": file.name,
        "alias": pipeline and pipeline.alias,
        "description": pipeline and pipeline.description,
        "tags": file.tags,
        "file": file.document.file,
        "source": pipeline and pipeline.source.label,
        "topics": list(pipeline.source.topic_names) if pipeline else [],
        "targets": pipeline.target_names if pipeline else [],
        "runs": _triggers(pipeline) if pipeline and not file.problems else "broken",
        "problems": list(map(str, file.problems)),
    }


def _triggers(pipeline: Pipeline) -> str:
    schedule = pipeline.schedule
    if pipeline.source.plugin.trigger == "request":
        return "on request"
    triggers = ["on arrival"] if pipeline.watches else []
    if schedule:
        parts = (
            f"every {schedule.every}" if schedule.every else schedule.cron,
            schedule.on and f"on {schedule.on}",
            schedule.at and f"at {schedule.at}",
        )
        triggers.append(" ".join(filter(None, parts)))
    return ", ".join(triggers) or "by hand"


def show(name: NameArgument, project: ProjectOption = None, as_json: JsonOption = False) -> None:
    """Draw one pipeline's flow, with its field counts and the targets that it affects."""
    checked, shapes = _checked(project, only=name)
    pipeline, shape, targets = checked.pipeline(name), shapes[name], checked.settings.targets
    stages = _stages(pipeline, shape)
    outputs: list[dict[str, Any]] = [
        {
            "target": o.target,
            "kind": targets[o.target].kind,
            "mode": o.write_mode(targets[o.target]).name,
            "fields": len(targets[o.target].columns),
        }
        for o in pipeline.outputs
    ]
    summary = _summary(checked.file(name))
    if as_json:
        console.print_json(
            summary | {"stages": stages, "outputs": outputs, "runtime": pipeline.runtime.model_dump(mode="json")}
        )
        return
    console.say(
        "\n".join(filter(None, [f"{name}: {pipeline.alias}" if pipeline.alias else name, pipeline.description]))
    )
    console.say(f"{summary['file']}, runs {summary['runs']}\n")
    for stage in stages:
        count = plural(stage["fields"], "field") if stage["fields"] else ""
        console.say(f"  {stage['stage']:<11}{count:<11}{stage['name'][:90]}\n  │")
    for index, output in enumerate(outputs, start=1):
        branch = "└" if index == len(outputs) else "├"
        console.say(
            f"  {branch}─▶ {output['target']} ({output['kind']}, {output['mode']}, {plural(output['fields'], 'field')})"
        )


def _stages(pipeline: Pipeline, shape: "Shape") -> list[dict[str, Any]]:
    source = pipeline.source
    stages: list[dict[str, Any]] = [{"stage": "system", "name": source.system, "fields": None}] if source.system else []
    stages.append({"stage": "collection", "name": source.label, "fields": len(shape.schema)})
    stages.append({"stage": "schema", "name": ", ".join(shape.schema), "fields": len(shape.schema)})
    for step, fields in zip(pipeline.steps, shape.after_steps, strict=True):
        detail = step.python or step.filter or step.sql or ", ".join(step.map or step.on_error or ())
        stages.append({"stage": step.kind, "name": " ".join(detail.split()), "fields": fields and len(fields)})
    return stages
