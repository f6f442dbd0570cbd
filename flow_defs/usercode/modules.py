"""Importing a project's files without leaving a trace for the next project in this process."""

import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from flow_defs.problems import FlowError, OutageError
from flow_defs.usercode.failures import describe

# Under this name a file called csv.py hides nothing, and relative imports work.
_PACKAGE = "_flow_project"
# sys.modules, sys.path and standard output belong to the whole process.
_LOCK = threading.RLock()


class ProjectModules:
    """A project's Python modules. Each file is read once, so one run sees one version of it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        package = importlib.util.module_from_spec(ModuleSpec(_PACKAGE, None, is_package=True))
        package.__path__ = [str(root)]
        self._modules: dict[str, ModuleType] = {_PACKAGE: package}

    @contextmanager
    def entered(self, reference: str) -> Iterator[Callable[..., Any]]:
        """The function. Inside the block its siblings can be imported, and what it prints goes to standard error."""
        file, _, name = reference.rpartition(":")
        with _LOCK, _printing_to_stderr(), self._importable([(self._root / file).parent, self._root]):
            function = getattr(self._import(file), name, None)
            if not callable(function):
                raise FlowError(f"{file} has no function '{name}'.")
            yield function

    def _import(self, file: str) -> ModuleType:
        name = ".".join([_PACKAGE, *(part.replace(".", "-") for part in Path(file).with_suffix("").parts)])
        if name in sys.modules:
            return sys.modules[name]
        spec = importlib.util.spec_from_file_location(name, self._root / file)
        if spec is None or spec.loader is None or not (self._root / file).is_file():
            raise FlowError(f"{file} is not a Python file in the project.")
        importlib.invalidate_caches()
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException as error:
            del sys.modules[name]
            if isinstance(error, Exception | SystemExit):
                raise import_failure(error, self._root, file) from None
            raise
        return module

    @contextmanager
    def _importable(self, folders: list[Path]) -> Iterator[None]:
        hidden = {name: sys.modules.pop(name) for name in self._modules if name in sys.modules}
        foreign = set(sys.modules)
        sys.modules.update(self._modules)
        sys.path[:0] = map(str, folders)
        # Bytecode is trusted by size and whole seconds, so it can outlive a quick edit.
        no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            yield
        finally:
            added = set(sys.modules) - foreign
            own = {name for name in added if "." not in name and (name in self._modules or _lies_in(name, folders))}
            self._modules = {name: sys.modules.pop(name) for name in added if name.partition(".")[0] in own}
            sys.modules.update(hidden)
            sys.dont_write_bytecode = no_bytecode
            for folder in map(str, folders):
                if folder in sys.path:
                    sys.path.remove(folder)


def import_failure(error: BaseException, root: Path, file: str) -> FlowError:
    raised = describe(error, root, file)
    if isinstance(error, SyntaxError):
        where = os.path.relpath(error.filename or root / file, root)
        return FlowError(f"{file} does not import: {error.msg} at {where} line {error.lineno}.")
    if isinstance(error, ImportError):
        hint = " Pin its package in options.packages." if isinstance(error, ModuleNotFoundError) else ""
        return FlowError(f"{file} does not import: {raised.summary}: {raised.detail}.{hint}")
    # Any other text may hold a secret that the file was setting up.
    return (OutageError if raised.outage else FlowError)(f"{file} does not import: {raised.summary}.")


def _lies_in(name: str, folders: list[Path]) -> bool:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin]) if spec else []
    return any(place and Path(place).parent in folders for place in places)


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    sys.stdout.flush()
    # The descriptor too, for the programs and C libraries that the code calls.
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
