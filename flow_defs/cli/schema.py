"""flow schema."""

import json
from pathlib import Path

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, ProjectOption
from flow_defs.spec.project import PIPELINES_FOLDER, SETTINGS_FILE, find_project

_SCHEMAS_FOLDER = ".schemas"
_EDITOR_SETTINGS = ".vscode/settings.json"
_FILES = {"flow": [f"/{SETTINGS_FILE}"], "pipeline": [f"/{PIPELINES_FOLDER}/**/*.{end}" for end in ("yaml", "yml")]}


def schema(project: ProjectOption = None, as_json: JsonOption = False) -> None:
    """Write the JSON Schemas by which editors complete and check the YAML files. Run it after an upgrade."""
    written = write_schemas(find_project(project))
    if as_json:
        console.print_json({"files": written})
    else:
        console.say(f"Wrote {', '.join(written)}.")


def write_schemas(root: Path) -> list[str]:
    from flow_defs.spec.json_schema import json_schemas

    files = {_schema_file(kind): content for kind, content in json_schemas().items()}
    if not (root / _EDITOR_SETTINGS).exists():
        files[_EDITOR_SETTINGS] = {"yaml.schemas": {f"./{_schema_file(kind)}": _FILES[kind] for kind in _FILES}}
    for name, content in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    return list(files)


def schema_comment(file: str) -> str:
    """The line that names a file's schema to any editor with the YAML language server."""
    schema_file = _schema_file("flow" if file == SETTINGS_FILE else "pipeline")
    return f"# yaml-language-server: $schema={'../' * file.count('/')}{schema_file}\n"


def _schema_file(kind: str) -> str:
    return f"{_SCHEMAS_FOLDER}/{kind}.schema.json"
