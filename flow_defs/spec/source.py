"""A pipeline's `source`: what every kind has. Each source plugin brings a subclass with its own keys."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from flow_defs import plugins
from flow_defs.plugins import SourcePlugin
from flow_defs.spec.complete import Complete
from flow_defs.spec.envelope import source_mistakes
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.model import FieldName, Mistakes, Model, repeated
from flow_defs.spec.runtime import OneOrMany

if TYPE_CHECKING:
    from flow_defs.spec.settings import Settings


class SourceConfig(Model):
    """The keys that every source has."""

    # A subclass narrows this to its plugin's name.
    type: str = Field("", description="For a source that a plugin adds.")
    system: str | None = Field(None, description="The system of the files or topics.")
    read: Literal["incremental", "full"] = Field("incremental", description="full takes everything on every run.")
    fields: dict[FieldName, SchemaField] = Field(
        {}, alias="schema", description="The fields and their types. A table source has its columns if unset."
    )
    complete: Complete = Field(default_factory=Complete, description="How a file shows that it is whole.")
    delivery: Annotated[tuple[str, ...], OneOrMany] | None = Field(
        None,
        min_length=1,
        description="What a sender sends at once: file, folder, run, or the path fields that its versions share.",
    )

    envelope: Literal["debezium"] | None = Field(None, description="Each record is a change event of this kind.")
    truncates: Literal["fail", "apply", "skip"] = Field(
        "fail", description="For a change event that empties its table."
    )

    @property
    def plugin(self) -> SourcePlugin:
        return plugins.sources[self.type]

    @property
    def label(self) -> str:
        """What it reads, in a few words."""
        return self.plugin.noun

    def describe(self, pipeline: str) -> str:
        """What it reads, in full, for its asset."""
        return self.label

    @property
    def upstream_target(self) -> str | None:
        """The project's own target that it reads."""
        return None

    @property
    def topic_names(self) -> tuple[str, ...]:
        return ()

    @property
    def tombstone_key(self) -> str | None:
        """The one field that a tombstone has, if this source's tombstones delete rows."""
        return None

    @property
    def path_fields(self) -> dict[str, str]:
        """The fields that each split gives all its records, with their types."""
        return {}

    def date_precision(self, field: str) -> str:
        """Of a path field that is a date: `day`, `month` or `year`."""
        return "day"

    @property
    def delivery_unit(self) -> str | None:
        """file, folder or run, if `delivery` says that."""
        return self.delivery[0] if self.delivery in (("file",), ("folder",), ("run",)) else None

    @property
    def version_fields(self) -> tuple[str, ...]:
        """The path fields in which the versions of one delivery are equal."""
        return () if self.delivery_unit else self.delivery or ()

    @property
    def removes_rows(self) -> bool:
        """Whether it tells of rows that are gone, apart from tombstones."""
        return False

    @property
    def has_deletes(self) -> bool:
        """Whether some of its records delete their key."""
        return bool(self.tombstone_key or self.envelope)

    def own_mistakes(self) -> Iterator[str]:
        """What is wrong between this model's own keys."""
        yield from ()

    def project_mistakes(self, settings: "Settings", root: Path) -> Mistakes:
        """Where it disagrees with flow.yaml. Its system, if it needs one, is there and has the right type."""
        yield from ()

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        mistakes = [f"field '{name}' appears twice" for name in repeated(list(self.fields))]
        if not self.fields and self.upstream_target is None:
            mistakes.append("`schema` is missing")
        mistakes += [*self._capability_mistakes(), *source_mistakes(self), *self.own_mistakes()]
        if mistakes:
            raise ValueError("\n".join(mistakes))
        return self

    def _capability_mistakes(self) -> Iterator[str]:
        plugin = self.plugin
        if plugin.system_type and self.system is None:
            yield f"`system` is missing: name a {plugin.system_type} system"
        if self.system is not None and not plugin.system_type:
            yield f"a source of {plugin.noun} takes no `system`"
        if self.read == "full" and not plugin.can_read_in_full:
            yield f"`read: full` is for files and tables, not for this source of {plugin.noun}"
        if self.delivery and self.delivery_unit != "run" and not plugin.lists_files:
            yield f"for a source of {plugin.noun}, `delivery` can only be run"
        if self.complete.companions and not plugin.lists_files:
            yield "`complete.marker` and `complete.checksum` are for files"
        if self.complete.patterns and not plugin.has_whole_splits:
            yield "`complete` is for files and requests"
        else:
            yield from self.complete.mistakes(self.fields)
