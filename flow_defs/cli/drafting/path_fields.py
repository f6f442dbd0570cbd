"""Turns the dates and `key=value` folders in the samples' paths into path fields."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import product

from flow_defs.formats.columns import fold
from flow_defs.sources.files.source_paths import HIVE_NULL, AmbiguousPathError, SourcePaths
from flow_defs.spec.path_fields import ORDER_WORDS
from flow_defs.spec.patterns import WILDCARD

# Only those that begin with the year have one reading. The longest come first.
_DAYS = ("%Y-%m-%d", "%Y%m%d", "%Y_%m_%d", "%Y.%m.%d")
_TIMES = tuple(before + time for before, time in product(("T", "_", "-", ""), ("%H%M%S", "%H-%M-%S", "%H%M")))
_FORMATS = (*(day + time for day, time in product(_DAYS, _TIMES)), *_DAYS, "%Y-%m", "%Y_%m")
_PLAUSIBLE_YEARS = range(1990, 2100)


def without_fields(glob: str) -> str:
    return glob.replace("{", "{{").replace("}", "}}")


def with_fields(glob: str, paths: Sequence[str], columns: Collection[str], *, widens: bool) -> str:
    """A pattern for the same files as the glob. With `widens`, folders that it spells out may become fields too."""
    taken = set(map(fold, columns))
    *folders, name = without_fields(glob).split("/")
    pattern = "/".join([*_with_folder_fields(folders, paths, taken, widens=widens), name])
    has_date = {"date", "timestamp"} & set(SourcePaths([pattern]).types.values())
    choices = [] if has_date else _with_a_date(pattern, _free_name("file_date", taken))
    return next((choice for choice in (*choices, pattern) if _reads_all(choice, paths)), without_fields(glob))


def _with_folder_fields(folders: list[str], paths: Sequence[str], taken: set[str], *, widens: bool) -> list[str]:
    levels = [path.split("/")[:-1] for path in paths]
    if len({len(names) for names in levels}) != 1:
        return folders
    spelled_out = next((at for at, folder in enumerate(folders) if WILDCARD.search(folder)), len(folders))
    globs = folders if "**" not in folders else [*folders[:spelled_out], *["*"] * (len(levels[0]) - spelled_out)]
    drafted = []
    for at, names in enumerate(zip(*levels, strict=True)):
        field = _key_and_value(names, taken) if widens or at >= spelled_out else None
        drafted.append(field or globs[at])
    return drafted if drafted != globs else _with_spread_date(folders, globs, paths, _free_name("file_date", taken))


def _key_and_value(folders: Sequence[str], taken: set[str]) -> str | None:
    keys = {folder.partition("=")[0] if "=" in folder else "" for folder in folders}
    key = keys.pop()
    if keys or not re.fullmatch(r"[A-Za-z][\w-]*", key):
        return None
    values = [folder.partition("=")[2] for folder in folders if not folder.endswith(HIVE_NULL)]
    # A code keeps its leading zeros.
    number = "[0-9]{1,4}" if key.lower() in ("year", "month", "day", "hour") else "0|[1-9][0-9]{0,17}"
    formats = {number: ":d", "[0-9]{4}-[0-9]{2}-[0-9]{2}": ":%Y-%m-%d"}
    fitting = (text for regex, text in formats.items() if values and all(re.fullmatch(regex, v) for v in values))
    name = _free_name(key.replace("-", "_"), taken)
    taken.add(fold(name))
    return f"{key}={{{name}{next(fitting, '')}}}"


def _with_spread_date(folders: list[str], globs: list[str], paths: Sequence[str], name: str) -> list[str]:
    """For folders that are dates, such as 2026-01-05 or 2026/01/05."""
    for written_as in ("%Y/%m/%d", *_DAYS, "%Y/%m", "%Y-%m"):
        depth = written_as.count("/") + 1
        for at in range(len(globs) - depth + 1):
            drafted = [*globs[:at], f"{{{name}:{written_as}}}", *globs[at + depth :]]
            if _reads_all("/".join([*drafted, "*"]), paths):
                return drafted
    return folders


def _with_a_date(pattern: str, field: str) -> Iterator[str]:
    """In place of the one star in the file's name. What may follow the date stays open."""
    folder, slash, name = pattern.rpartition("/")
    if name.count("*") == 1:
        for written_as, before in product(_FORMATS, ("", "_", "-", "*")):
            yield folder + slash + name.replace("*", f"{before}{{{field}:{written_as}}}*")


def _reads_all(pattern: str, paths: Sequence[str]) -> bool:
    source = SourcePaths([pattern])
    dates = [name for name, kind in source.types.items() if kind in ("date", "timestamp")]
    try:
        for path in paths:
            if not source.matches(path):
                return False
            fields = source.fields(path)
            if any(int((fields[name] or "2000")[:4]) not in _PLAUSIBLE_YEARS for name in dates):
                return False
    except AmbiguousPathError:
        return False
    return True


def _free_name(name: str, taken: Collection[str]) -> str:
    while fold(name) in taken or name in ORDER_WORDS:
        name = f"path_{name}"
    return name
