"""YAML ingestion pipelines for Dagster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flow_defs.garbage import without_garbage_collection
from flow_defs.usercode.failures import BadFile

if TYPE_CHECKING:
    from flow_defs.component import FlowDefsComponent
    from flow_defs.definitions import load_definitions

__all__ = ["BadFile", "FlowDefsComponent", "load_definitions"]

# Imported on use, since Dagster takes about a second.
_MODULES = {"FlowDefsComponent": "flow_defs.component", "load_definitions": "flow_defs.definitions"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with without_garbage_collection():
        return getattr(import_module(_MODULES[name]), name)
