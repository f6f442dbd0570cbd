"""flow suggest."""

import json
import os
import re
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer
from pydantic import Field, ValidationError

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, NameArgument, ProjectOption
from flow_defs.problems import FlowError, UsageError
from flow_defs.spec.document import read_document
from flow_defs.spec.model import Model
from flow_defs.spec.project import SETTINGS_FILE, Project

_KEY_VARIABLE = "OPENAI_API_KEY"
_TIMEOUT_SECONDS = 120
_SENT_KEYS = ("name", "alias", "description", "tags", "source", "steps", "outputs", "schedule")
_INSTRUCTIONS = (
    "You label data ingestion pipelines. The user sends one pipeline's definition and its target tables. "
    'Answer with one JSON object and nothing else: {"alias": a title of up to six words, '
    '"description": one or two plain sentences on what is loaded and where to, '
    '"tags": up to five lower-case words}.'
)


class Suggestion(Model, extra="ignore", str_strip_whitespace=True):
    alias: str = Field(min_length=1, max_length=200)
    description: str = Field(min_length=1, max_length=2000)
    tags: list[Annotated[str, Field(min_length=1, max_length=63)]] = Field(max_length=20)


def suggest(
    name: NameArgument,
    write: Annotated[bool, typer.Option("--write", help="Put the proposal in the pipeline's file.")] = False,
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", envvar="OPENAI_BASE_URL", help="The URL before /chat/completions.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", envvar="OPENAI_MODEL", help="Unset: the endpoint's choice.")
    ] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Propose an alias, a description and tags through an OpenAI-compatible endpoint.

    It sends the definition, never data. OPENAI_API_KEY holds the key, if the endpoint needs one.
    """
    opened = console.open_project(project)
    definition = _definition(opened, name)
    if not re.match(r"https?://[^/]", endpoint or ""):
        raise UsageError(
            "Set OPENAI_BASE_URL (or --endpoint) to an OpenAI-compatible endpoint, such as http://127.0.0.1:8080/v1, "
            f"and OPENAI_MODEL and {_KEY_VARIABLE} if it needs them. Nothing was sent."
        )
    proposal = _ask(endpoint or "", model, definition)
    file = opened.file(name).document.file
    if write:
        from flow_defs.spec.editing import editing, set_list

        with editing(opened.root / file) as data:
            for key in ("tags", "description", "alias"):
                if key not in data:
                    data.insert(list(data).index("name") + 1, key, None)
            data["alias"], data["description"] = proposal.alias, proposal.description
            set_list(data, "tags", list(dict.fromkeys(proposal.tags)))
    if as_json:
        console.print_json(proposal.model_dump() | {"written": write})
        return
    console.say(f"alias: {proposal.alias}\ndescription: {proposal.description}\ntags: {', '.join(proposal.tags)}")
    console.remark(f"Saved to {file}." if write else "Nothing was written; --write asks again and saves the answer.")


def _definition(project: Project, name: str) -> str:
    pipeline, written = project.pipeline(name), project.file(name).document.data
    # Read again, since the project's own copy has the variables' values in it.
    targets = read_document(project.root / SETTINGS_FILE, SETTINGS_FILE)[0].data["targets"]
    sent = {key: written[key] for key in _SENT_KEYS if key in written}
    return json.dumps({"pipeline": sent, "targets": {target: targets[target] for target in pipeline.target_names}})


def _ask(endpoint: str, model: str | None, definition: str) -> Suggestion:
    import requests

    key = os.environ.get(_KEY_VARIABLE, "").strip()
    messages = [{"role": "system", "content": _INSTRUCTIONS}, {"role": "user", "content": definition}]
    body: dict[str, Any] = {"messages": messages} | ({"model": model} if model else {})
    try:
        host = urlsplit(endpoint).hostname
        answer = requests.post(
            f"{endpoint.rstrip('/')}/chat/completions",
            json=body,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=_TIMEOUT_SECONDS,
            allow_redirects=False,
        )
    except (requests.RequestException, ValueError) as error:
        # The error's own text may quote the URL or the key.
        raise FlowError(f"Could not reach the endpoint ({type(error).__name__}). Check OPENAI_BASE_URL.") from None
    if answer.status_code != 200:
        raise FlowError(f"{host} answered {answer.status_code}. Check the URL, OPENAI_MODEL and {_KEY_VARIABLE}.")
    try:
        text = answer.json()["choices"][0]["message"]["content"]
        # Models like to put words or a code fence around it.
        return Suggestion.model_validate(json.JSONDecoder().raw_decode(text, text.index("{"))[0])
    except (ValueError, LookupError, TypeError, AttributeError, ValidationError):
        raise FlowError(f"The answer from {host} is not an alias, a description and tags. Try again.") from None
