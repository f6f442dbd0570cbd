"""What every format needs to know."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel, ValidationError

from flow_defs.formats.columns import Matcher
from flow_defs.formats.objects.routes import Route, routes_of
from flow_defs.records.batch import FileFault, TextBatch
from flow_defs.spec.complete import Complete
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.runtime import Runtime

M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class ReadOptions:
    """Make one for a load, not one for each file: it remembers the headers that it has resolved."""

    fields: Mapping[str, SchemaField]
    runtime: Runtime
    # Takes a local, decompressed copy of the file and yields blocks of whole JSON Lines.
    user_reader: Callable[[Path], Iterator[bytes]] | None = None
    complete: Complete = field(default_factory=Complete)
    envelope: str | None = None
    # With an envelope: the fields from which the targets' keys are made.
    key_fields: frozenset[str] = frozenset()
    # With an envelope: whether a dataset has to know an event that comes again.
    needs_event_digests: bool = False

    def format_config(self, model: type[M]) -> M:
        """`serialization.options`, as the `config` model of the format's plugin."""
        try:
            return model.model_validate(self.runtime.serialization.options)
        except ValidationError:
            # Only a format that was chosen by a file's extension gets this far without its options checked.
            raise FileFault("this file's format needs serialization.format and serialization.options.") from None

    def refuse_control_lines(self) -> None:
        if self.complete.patterns:
            raise FileFault(
                "source.complete needs lines to look at, so the file must be CSV, JSON Lines or a workbook."
            )

    @property
    def footer_lines(self) -> int:
        """csv.skip_footer counts the trailer too."""
        return max(self.runtime.csv.skip_footer, bool(self.complete.trailer))

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.fields, self.runtime.content.extra_columns == "fail")

    @cached_property
    def routes(self) -> Route:
        return routes_of(self.fields)

    @cached_property
    def known_headers(self) -> dict[Hashable, Any]:
        return {}


class ChunkParser(Hashable, Protocol):
    """How a chunk is laid out, and so how it is parsed."""

    def parse(self, chunks: Sequence[Any], options: ReadOptions) -> TextBatch: ...
