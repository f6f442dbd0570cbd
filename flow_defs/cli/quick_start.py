"""Spares `flow run` and `flow replay` the work that their libraries repeat, or do for other purposes, on import."""

import importlib.metadata
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

# Dagster imports Mako and structlog. They load these to colour tracebacks that a run never shows, and can do without.
_ONLY_FOR_COLOUR = ("mako.ext.pygmentplugin", "rich.pretty", "rich.traceback")


def scan_entry_points_once() -> None:
    """Five packages look for their plugins, and each would read the metadata of all that is installed."""
    scan = importlib.metadata.entry_points
    found_on = cache(lambda path: scan())

    def entry_points(**selection: Any) -> Any:
        found = found_on(tuple(sys.path))
        return found.select(**selection) if selection else found

    importlib.metadata.entry_points = entry_points


def prepare_for_imports() -> None:
    """Call this before Dagster is imported."""
    if "dagster" in sys.modules:
        return
    from flow_defs.storage.duckdb_instances import make_instance_ahead

    make_instance_ahead()
    with suppress(ImportError), _unavailable(_ONLY_FOR_COLOUR):
        import_module("mako.exceptions")
        import_module("structlog")


@contextmanager
def _unavailable(modules: tuple[str, ...]) -> Iterator[None]:
    hidden = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
