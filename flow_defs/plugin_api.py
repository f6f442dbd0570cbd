"""What a plugin imports. docs/extending.md shows how it is used."""

from flow_defs.formats.input_file import InputFile
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.records import DamagedRecord, LineReader, chunks_of_records
from flow_defs.ledger.records import Checkpoint
from flow_defs.ledger.updates import MoveCheckpoint
from flow_defs.plugins import AddressRule, DestinationPlugin, FormatPlugin, SourcePlugin, StorePlugin, TargetPlugin
from flow_defs.problems import OutageError, UsageError
from flow_defs.records.batch import BadRecord, FileChunk, FileFault, TextBatch
from flow_defs.records.raw_batch import Chunk, RawBatch
from flow_defs.records.split import Split
from flow_defs.rejects.destinations.sink import Outgoing, Sink, TooLarge
from flow_defs.sources.cursor.checkpoint import Extent
from flow_defs.sources.cursor.source import CursorSource
from flow_defs.sources.selection import PlanContext, Selection, Selector
from flow_defs.sources.source import ReadContext, Source, SourceStatus
from flow_defs.spec.model import Model
from flow_defs.spec.source import SourceConfig
from flow_defs.spec.systems import FilesSystem, SystemConfig
from flow_defs.storage.store import ChangedError, Entry, Store
from flow_defs.targets.catalog import Catalog
from flow_defs.targets.change import Change, Marker
from flow_defs.targets.table import Table, TableDefinition, TableState

__all__ = [
    "AddressRule",
    "BadRecord",
    "Catalog",
    "Change",
    "ChangedError",
    "Checkpoint",
    "Chunk",
    "CursorSource",
    "DamagedRecord",
    "DestinationPlugin",
    "Entry",
    "Extent",
    "FileChunk",
    "FileFault",
    "FilesSystem",
    "FormatPlugin",
    "InputFile",
    "LineReader",
    "Marker",
    "Model",
    "MoveCheckpoint",
    "OutageError",
    "Outgoing",
    "PlanContext",
    "RawBatch",
    "ReadContext",
    "ReadOptions",
    "Selection",
    "Selector",
    "Sink",
    "Source",
    "SourceConfig",
    "SourcePlugin",
    "SourceStatus",
    "Split",
    "Store",
    "StorePlugin",
    "SystemConfig",
    "Table",
    "TableDefinition",
    "TableState",
    "TargetPlugin",
    "TextBatch",
    "TooLarge",
    "UsageError",
    "chunks_of_records",
]
