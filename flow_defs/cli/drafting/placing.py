"""Which system holds the sample, and which of its files the pipeline should take."""

import glob
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from flow_defs.cli.drafting.outline import outline_of
from flow_defs.formats.columns import fold
from flow_defs.records.batch import FileFault
from flow_defs.sources.files.patterns import Pattern, is_hidden_or_temporary
from flow_defs.spec.problems import UsageError
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import Runtime
from flow_defs.spec.systems import FilesSystem, S3Options
from flow_defs.storage.locations import open_store
from flow_defs.storage.store import Store

_NEIGHBOURS_TRIED = 50


@dataclass(frozen=True)
class Place:
    system: str
    store: Store
    path: str
    # Set if no system holds the file, so that one has to be added.
    new_url: str | None = None


def place_of(file: str, project: Project, name: str) -> Place:
    systems = {
        key: system
        for key, system in project.settings.systems.items()
        if isinstance(system, FilesSystem) and not system.url.startswith("gs://")
    }
    if "://" in file:
        place = _in_bucket(file, systems, project.root)
    else:
        place = _on_disk(
            file, {key: system for key, system in systems.items() if "s3://" not in system.url}, project, name
        )
    if is_hidden_or_temporary(place.path):
        raise UsageError(f"{file} is a hidden or temporary file, which no pipeline takes. Rename it.")
    return place


def _in_bucket(url: str, systems: dict[str, FilesSystem], root: Path) -> Place:
    for key, system in sorted(systems.items(), key=lambda item: -len(item[1].url)):
        path = url.removeprefix(system.url.rstrip("/") + "/")
        if path != url:
            store = open_store(system.url, root, system)
            if store.entry(path) is None:
                raise UsageError(f"There is no file {url}.")
            return Place(key, store, path)
    raise UsageError(f"{url} is in none of the project's systems. Add its bucket under `systems` in flow.yaml.")


def _on_disk(file: str, systems: dict[str, FilesSystem], project: Project, name: str) -> Place:
    stores = {key: open_store(system.url, project.root, system) for key, system in systems.items()}
    folders = {key: Path(store.url) for key, store in stores.items()}
    tried = [base / Path(file).expanduser() for base in (Path.cwd(), project.root, *folders.values())]
    found = next((path.parent.resolve() / path.name for path in tried if path.is_file()), None)
    if found is None:
        raise UsageError(f"There is no file {file}.")
    if holders := [key for key, folder in folders.items() if found.is_relative_to(folder)]:
        key = max(holders, key=lambda key: len(folders[key].parts))
        return Place(key, stores[key], found.relative_to(folders[key]).as_posix())
    folder = found.parent
    url = (folder.relative_to(project.root) if folder.is_relative_to(project.root) else folder).as_posix()
    key = f"{name[:50]}_files"
    while key in project.settings.systems:
        key += "_2"
    return Place(key, open_store(url, project.root, S3Options()), found.name, url)


def collection_of(place: Place, runtime: Runtime) -> str:
    """The widest glob whose files all have the sample's columns."""
    folder, slash, file = place.path.rpartition("/")
    stem, suffix = re.findall(r"(?s)^(.+?)((?:\.[A-Za-z][A-Za-z0-9]{0,6})*)$", file)[0]
    prefix = re.split(r"[-_ .]*[0-9]", stem)[0]
    globs = [f"*{suffix}"] * bool(folder and suffix) + [f"{glob.escape(prefix)}*{suffix}"] * bool(prefix + suffix)
    neighbours = sorted(entry.path for entry in place.store.list(folder, lambda _: False))
    wanted = _columns(place.store, place.path, runtime)
    for choice in globs:
        pattern = Pattern(glob.escape(folder) + slash + choice)
        others = (path for path in neighbours if pattern.matches(path) and not is_hidden_or_temporary(path))
        if all(_columns(place.store, path, runtime) == wanted for path in islice(others, _NEIGHBOURS_TRIED)):
            return pattern.text
    return glob.escape(place.path)


def _columns(store: Store, path: str, runtime: Runtime) -> list[str] | None:
    try:
        with store.open(path) as stream:
            return sorted(map(fold, outline_of(stream, path, runtime).names))
    except FileFault:
        return None
