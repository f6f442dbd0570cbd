"""A digest of the project's Python that a step or reader may run."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

# With the lines that continue it.
_IMPORT = re.compile(rb"^.*import(?:[^(\\\n]|\\\r?\n|\([^)]*\))*", re.MULTILINE)


def code_digest(root: Path, references: Iterable[str]) -> str:
    """The digest of the code behind `references`, which are written as file.py:function."""
    digest = hashlib.sha256()
    folders = {(root / reference.rpartition(":")[0]).parent for reference in references}
    for file, source in sorted(_importable(folders | {root} if folders else set()).items()):
        digest.update(os.fsencode(os.path.relpath(file, root)) + hashlib.sha256(source).digest())
    return digest.hexdigest()


def _importable(folders: set[Path]) -> dict[Path, bytes]:
    """The source of each Python file that code in these folders may import.

    Any sub-folder can be imported, but most hold data. So one counts if it is a package, or an import names it.
    """
    others = {child for folder in folders for child in folder.glob("*/") if child.name.isidentifier()}
    packages = {child for child in others if os.path.isfile(child / "__init__.py")}  # noqa: PTH113
    waiting = [file for folder in folders for file in folder.glob("*.py")]
    sources: dict[Path, bytes] = {}
    while waiting or packages:
        found = _read_sources(waiting, packages)
        sources |= found
        others -= packages
        words = _words_in_imports(found.values())
        waiting = []
        packages = {child for child in others if child.name in words}
    return sources


def _read_sources(files: list[Path], packages: set[Path]) -> dict[Path, bytes]:
    in_packages = [file for package in packages for file in package.rglob("*.py")]
    return {file: file.read_bytes() for file in files + in_packages if file.is_file()}


def _words_in_imports(sources: Iterable[bytes]) -> set[str]:
    imports = b" ".join(line for source in sources for line in _IMPORT.findall(source))
    return set(re.findall(r"\w+", imports.decode(errors="replace")))
