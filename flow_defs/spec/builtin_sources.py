"""The keys of the built-in sources, and how a `source` without `type` is told to be one of them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, create_model, model_validator

from flow_defs import plugins
from flow_defs.plugins import PluginError
from flow_defs.problems import suggest
from flow_defs.spec.model import Mistakes, NullText, repeated
from flow_defs.spec.path_fields import ORDER_WORDS, Placeholder, field_types, tokens
from flow_defs.spec.places import OWN_PLACES, resolved
from flow_defs.spec.pluggable import BadKey, Pluggable
from flow_defs.spec.runtime import OneOrMany
from flow_defs.spec.settings import Settings
from flow_defs.spec.source import SourceConfig
from flow_defs.spec.systems import FilesSystem

# The key that stands for each built-in type.
_TYPE_BY_KEY = {"path": "files", "table": "table", "topics": "topics", "http": "http"}
_FALSE = ("false", "no", "off", "n", "f", "0")


def _topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name) or name in (".", ".."):
        raise ValueError("a topic's name has 1 to 249 characters of A-Z a-z 0-9 . _ -")
    return name


def _collection(path: str) -> str:
    segments = [segment for segment in path.split("/") if segment != "."]
    if not segments or ".." in segments or "" in segments:
        raise ValueError("give a file or a glob inside the system, such as patients/*.csv")
    field_types([path])
    return "/".join(segments)


def _is_unset(key: str, value: Any) -> bool:
    if value is None or isinstance(value, NullText):
        return True
    return (key == "topics" and value in ([], ())) or (key == "http" and str(value).lower() in _FALSE)


class _BuiltInConfig(SourceConfig):
    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        """Another type's key does no harm while it says nothing, as in `http: false`."""
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if not (_owner_of(key) and _is_unset(key, value))}

    @classmethod
    def explain_unknown_key(cls, key: str) -> str | None:
        if owner := _owner_of(key):
            own = plugins.sources[cls.model_fields["type"].default].noun
            return f"`{key}` is for {plugins.sources[owner].noun}, and this source reads {own}"
        return _hint_at_a_plugin(key)


class FilesConfig(_BuiltInConfig):
    """Files in a folder or a bucket."""

    type: Literal["files"] = "files"
    path: Annotated[tuple[Annotated[str, AfterValidator(_collection)], ...], OneOrMany] = Field(
        min_length=1,
        description="A glob in the system, such as patients/*.csv. ** crosses folders. "
        "{name}, {name:d} and {name:%Y%m%d} are fields of every record.",
    )
    order: Annotated[tuple[str, ...], OneOrMany] = Field(
        (), description="Path fields, modified, name or arrival. Ties go by the path's dates, modified, then name."
    )

    @property
    def label(self) -> str:
        first, *others = self.path
        return f"{first} +{len(others)}" if others else first

    def describe(self, pipeline: str) -> str:
        return ", ".join(self.path)

    @property
    def path_fields(self) -> dict[str, str]:
        return field_types(self.path)

    def date_precision(self, field: str) -> str:
        placeholders = (token for path in self.path for token in tokens(path) if isinstance(token, Placeholder))
        letters = {letter for token in placeholders if token.name == field for letter in token.directives}
        return "day" if letters & set("dj") else "month" if letters & set("mbB") else "year"

    @property
    def order_terms(self) -> list[str]:
        """`order`, and then what settles its ties."""
        dates = [name for name, kind in self.path_fields.items() if kind in ("date", "timestamp")]
        return list(dict.fromkeys([*self.order, *dates, "modified", "name"]))

    def own_mistakes(self) -> Iterator[str]:
        fields = self.path_fields
        for name in repeated([*self.fields, *fields]):
            if name in fields:
                yield f"'{name}' is a path field, so it has no entry in `schema`; to read the column too, rename one"
        for name in self.order:
            if name not in (*fields, *ORDER_WORDS):
                yield f"`order` names '{name}', which is no path field. {suggest(name, [*fields, *ORDER_WORDS])}"
        for name in set(self.order_terms) & set(ORDER_WORDS) & set(fields):
            if name in self.order or fields[name] in ("date", "timestamp"):
                yield f"in `order`, '{name}' would also mean the file's own; give the path field another name"
        for name in self.version_fields:
            if name not in fields:
                known = [*fields, "file", "folder", "run"]
                yield f"`delivery` is file, folder, run or a list of path fields, not '{name}'. {suggest(name, known)}"

    def project_mistakes(self, settings: Settings, root: Path) -> Mistakes:
        system = settings.systems[self.system or ""]
        assert isinstance(system, FilesSystem)
        for name in OWN_PLACES:
            if resolved(getattr(settings, name), root) == resolved(system.url, root):
                yield ("system",), f"this is also the project's {name}; give that a folder of its own"


class TableConfig(_BuiltInConfig):
    """One of the project's targets."""

    type: Literal["table"] = "table"
    table: str = Field(description="A target to read.")
    deletes: Literal["apply", "ignore"] | None = Field(
        None, description="For rows that were removed from it. Unset, such an increment fails."
    )

    @property
    def label(self) -> str:
        return self.table

    @property
    def upstream_target(self) -> str:
        return self.table

    @property
    def removes_rows(self) -> bool:
        return self.deletes == "apply"

    def own_mistakes(self) -> Iterator[str]:
        if self.deletes and self.read == "full":
            yield "`deletes` is for increments. With `read: full`, `mode: snapshot` or `overwrite` removes rows"

    def project_mistakes(self, settings: Settings, root: Path) -> Mistakes:
        if self.table not in settings.targets:
            yield ("table",), f"unknown target '{self.table}'. {suggest(self.table, settings.targets)}"
        for name, field in self.fields.items():
            if field.path:
                yield ("schema", name, "path"), "a table's field is a whole column; take it apart in a `map` step"


class TopicsConfig(_BuiltInConfig):
    """Kafka topics."""

    type: Literal["topics"] = "topics"
    topics: Annotated[tuple[Annotated[str, AfterValidator(_topic)], ...], OneOrMany] = Field(
        description="Kafka topics to read."
    )
    start: Literal["earliest", "latest"] = Field("earliest", description="Where a topic is first read from.")
    key_field: str | None = Field(None, description="The field that takes a message's key.")
    tombstones: Literal["skip", "delete"] = Field("skip", description="For a message with a key and no value.")

    @property
    def label(self) -> str:
        first, *others = self.topics
        return f"{first} +{len(others)}" if others else first

    def describe(self, pipeline: str) -> str:
        return ", ".join(self.topics)

    @property
    def topic_names(self) -> tuple[str, ...]:
        return self.topics

    @property
    def tombstone_key(self) -> str | None:
        return self.key_field if self.tombstones == "delete" else None

    def own_mistakes(self) -> Iterator[str]:
        for name in sorted(set(self.topics)):
            if self.topics.count(name) > 1:
                yield f"topic '{name}' appears twice"
        if self.tombstones == "delete" and self.key_field is None:
            yield "`tombstones: delete` needs `key_field`"
        if self.key_field is not None and self.key_field not in self.fields:
            yield f"`key_field` is not in the schema. {suggest(self.key_field, self.fields)}"


class HttpConfig(_BuiltInConfig):
    """Requests to flow api."""

    type: Literal["http"] = "http"
    http: bool = Field(True, description="Take records from requests to flow api.")

    def describe(self, pipeline: str) -> str:
        return f"POST /pipelines/{pipeline}"


class _UndecidedConfig(SourceConfig):
    """Where records come from: files, a target, topics or requests."""

    @classmethod
    def explain_unknown_key(cls, key: str) -> str | None:
        return _hint_at_a_plugin(key)

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        raise ValueError("give exactly one of `path`, `table`, `topics` and `http: true`, or a plugin's `type`")


@cache
def _any_built_in() -> type[BaseModel]:
    """The keys of all the built-in types, each optional: for editors, and for a source whose type cannot be told."""
    keys: dict[str, Any] = {}
    for model in _BUILT_IN:
        for name in _own_keys(model):
            field = model.model_fields[name]
            default = None if field.is_required() or name in _TYPE_BY_KEY else field.default
            keys[name] = (field.rebuild_annotation() | None, Field(default, description=field.description))
    return create_model(
        "Source", __base__=_UndecidedConfig, __doc__=_UndecidedConfig.__doc__, __module__=__name__, **keys
    )


def _own_keys(model: type[SourceConfig]) -> list[str]:
    return [name for name in model.model_fields if name not in SourceConfig.model_fields]


def _owner_of(key: str) -> str | None:
    """The built-in type that alone has this key."""
    return next((model.model_fields["type"].default for model in _BUILT_IN if key in _own_keys(model)), None)


def _hint_at_a_plugin(key: str) -> str | None:
    """For a source that has left out its `type`."""
    for name in plugins.sources.names():
        with suppress(PluginError):
            if key in plugins.sources[name].config.model_fields and key not in SourceConfig.model_fields:
                return f"`{key}` is for a source with `type: {name}`"
    return None


def _source_model(data: dict[str, Any]) -> type[BaseModel]:
    if not _is_unset("type", data.get("type")):
        try:
            return plugins.sources[str(data["type"])].config
        except PluginError as error:
            raise BadKey("type", str(error)) from None
    stated = [name for key, name in _TYPE_BY_KEY.items() if not _is_unset(key, data.get(key))]
    return plugins.sources[stated[0]].config if len(stated) == 1 else _any_built_in()


def _source_models() -> list[type[BaseModel]]:
    others = [plugin.config for plugin in plugins.sources.all().values() if plugin.config not in _BUILT_IN]
    return [_any_built_in(), *others]


_BUILT_IN: tuple[type[SourceConfig], ...] = (FilesConfig, TableConfig, TopicsConfig, HttpConfig)
AnySource = Annotated[SourceConfig, Pluggable(_source_model, _source_models)]
