"""YAML ingestion pipelines for Dagster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flow_defs.garbage import without_garbage_collection
from flow_defs.usercode.failures import BadFile

if TYPE_CHECKING:
    from flow_defs.component import FlowDefsComponent
    from flow_defs.definitions import load_definitions
    from flow_defs.operations.project import open_project
    from flow_defs.server.console.hosted import console_app

__all__ = ["BadFile", "FlowDefsComponent", "console_app", "load_definitions", "open_project"]

# Imported on use, since Dagster takes about a second.
_MODULES = {
    "FlowDefsComponent": "flow_defs.component",
    "load_definitions": "flow_defs.definitions",
    "open_project": "flow_defs.operations.project",
    "console_app": "flow_defs.server.console.hosted",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with without_garbage_collection():
        return getattr(import_module(_MODULES[name]), name)
