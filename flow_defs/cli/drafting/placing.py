"""Which system holds the samples, and which of its files the pipeline should take."""

import glob
import re
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path

from flow_defs.cli.drafting.outline import outline_of
from flow_defs.formats.columns import fold
from flow_defs.problems import UsageError
from flow_defs.records.batch import FileFault
from flow_defs.spec.patterns import WILDCARD, Pattern, is_hidden_or_temporary
from flow_defs.spec.places import LOCAL_SCHEME, lies_in, scheme_of
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import Runtime
from flow_defs.spec.systems import FilesSystem
from flow_defs.storage.local import LocalStore
from flow_defs.storage.locations import open_store
from flow_defs.storage.store import Store

_NEIGHBOURS_TRIED = 50
_MOST_SAMPLES = 1000
_SUFFIX = re.compile(r"(?s)(.+?)((?:\.[A-Za-z][A-Za-z0-9]{0,6})*)")
# What lies beside deliveries without being one.
_NOT_DATA = (".md", ".pdf", ".log", ".yaml", ".yml", ".done", ".ok", ".crc", ".md5", ".sha256")


@dataclass(frozen=True)
class SourceLocation:
    system: str
    store: Store
    # A file, or a folder that is given with a slash at its end, or a glob.
    path: str
    # Set if no system holds it, so that one has to be added.
    new_url: str | None = None


@dataclass(frozen=True)
class Samples:
    # A glob for the pipeline's files.
    pattern: str
    paths: list[str]
    notes: list[str]
    # All the files that it matches, and whether one file stood for them.
    matched: list[str]
    is_one_file: bool = False


def place_of(given: str, project: Project, name: str) -> SourceLocation:
    systems = {key: system for key, system in project.settings.systems.items() if isinstance(system, FilesSystem)}
    if "://" in given:
        return _in_bucket(given, systems, project.root)
    folders = {key: system for key, system in systems.items() if scheme_of(system.url) == LOCAL_SCHEME}
    return _on_disk(given, folders, project, name)


def _in_bucket(url: str, systems: dict[str, FilesSystem], root: Path) -> SourceLocation:
    for key, system in sorted(systems.items(), key=lambda item: -len(item[1].url)):
        if lies_in(url, system.url):
            path, store = url.removeprefix(system.url.rstrip("/")).strip("/"), open_store(system.url, root, system)
            is_folder = not path or not (WILDCARD.search(path) or store.entry(path))
            return SourceLocation(key, store, f"{path}/" if is_folder else path)
    raise UsageError(f"{url} is in none of the project's systems. Add its bucket under `systems` in flow.yaml.")


def _on_disk(given: str, systems: dict[str, FilesSystem], project: Project, name: str) -> SourceLocation:
    stores = {key: open_store(system.url, project.root, system) for key, system in systems.items()}
    folders = {key: Path(store.url) for key, store in stores.items()}
    folder, rest = _found_on_disk(Path(given).expanduser(), [Path.cwd(), project.root, *folders.values()])
    if holders := [key for key, root in folders.items() if folder.is_relative_to(root)]:
        key = max(holders, key=lambda key: len(folders[key].parts))
        inside = "".join(f"{part}/" for part in folder.relative_to(folders[key]).parts)
        is_glob = rest and not (folder / rest).is_file()
        return SourceLocation(key, stores[key], (glob.escape(inside) if is_glob else inside) + rest or "/")
    url = (folder.relative_to(project.root) if folder.is_relative_to(project.root) else folder).as_posix()
    key = f"{name[:50]}_files"
    while key in project.settings.systems:
        key += "_2"
    return SourceLocation(key, open_store(url, project.root), rest or "/", url)


def _found_on_disk(given: Path, bases: list[Path]) -> tuple[Path, str]:
    """A folder, and the file or glob in it. For the folder itself, that is empty."""
    for path in (base / given for base in bases):
        if path.exists():
            return (path.resolve(), "") if path.is_dir() else (path.parent.resolve(), path.name)
    fixed = Path(*takewhile(lambda part: not WILDCARD.search(part), given.parts))
    if fixed != given:
        pattern = Pattern(given.relative_to(fixed).as_posix())
        for folder in (base / fixed for base in bases):
            if _files(LocalStore(folder), pattern):
                return folder.resolve(), pattern.text
    raise UsageError(f"There is no file {given}." if fixed == given else f"No file matches {given}.")


def _files(store: Store, pattern: Pattern) -> list[str]:
    """Those that a pipeline with this `path` would list."""
    return sorted(entry.path for entry in store.list(pattern.folder, pattern.enters) if pattern.takes(entry.path))


def samples_of(place: SourceLocation, runtime: Runtime) -> Samples:
    if not place.path.endswith("/") and place.store.entry(place.path):
        if is_hidden_or_temporary(place.path):
            raise UsageError(f"{place.path} is a hidden or temporary file, which no pipeline takes. Rename it.")
        collection = _collection_of(place, runtime)
        return Samples(collection, [place.path], [], _files(place.store, Pattern(collection)), is_one_file=True)
    pattern = _folder_pattern(place) if place.path.endswith("/") else place.path
    paths = _files(place.store, Pattern(pattern))
    if not paths:
        raise UsageError(f"There is no file in {place.store.locate(place.path.strip('/'))}.")
    notes, matched = [], paths
    if len(paths) > _MOST_SAMPLES:
        notes.append(f"Of the {len(paths):,} files, {_MOST_SAMPLES:,} were looked at.")
        paths = [paths[at * (len(paths) - 1) // (_MOST_SAMPLES - 1)] for at in range(_MOST_SAMPLES)]
    return Samples(pattern, paths, notes, matched)


def _folder_pattern(place: SourceLocation) -> str:
    folder = place.path.lstrip("/")
    paths = _files(place.store, Pattern(f"{glob.escape(folder)}**"))
    data = [path.removeprefix(folder) for path in paths if not path.lower().endswith(_NOT_DATA)]
    suffixes = {_split_name(path)[1].lower() for path in data}
    if len(suffixes) > 1:
        suffixes = {Path(path).suffix.lower() for path in data}
    below = "**/" * any("/" in path for path in data)
    return f"{glob.escape(folder)}{below}*{suffixes.pop() if len(suffixes) == 1 else ''}"


def _split_name(path: str) -> tuple[str, str]:
    """Its stem, and extensions such as .csv.gz."""
    found = _SUFFIX.fullmatch(path.rpartition("/")[2])
    assert found is not None
    return found[1], found[2]


def _collection_of(place: SourceLocation, runtime: Runtime) -> str:
    """The widest glob whose files all have the sample's columns."""
    folder, slash, _ = place.path.rpartition("/")
    stem, suffix = _split_name(place.path)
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
            return sorted(fold(column.key) for column in outline_of(stream, path, runtime).columns)
    except FileFault:
        return None
