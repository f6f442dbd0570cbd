"""The Schema Registry client. Whatever goes wrong with it is an outage, apart from an id that it does not know."""

import json
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from flow_defs.problems import FlowError, OutageError, UsageError, not_installed
from flow_defs.spec.systems import SchemaRegistry
from flow_defs.spec.variables import Secrets

T = TypeVar("T")
# A number, or a GUID.
SchemaId = int | str

# The client would wait for ever.
_DEFAULTS = {"timeout": "10", "max.retries": "2"}
_NUMERIC_OPTIONS = (*_DEFAULTS, "retries.wait.ms", "retries.max.wait.ms", "cache.capacity", "cache.latest.ttl.sec")
_SCHEMA_NOT_FOUND = 40403
_MOST_REFERENCES = 200


@dataclass(frozen=True)
class RegistryEntry:
    # AVRO or JSON.
    type: str
    # Parsed JSON.
    definition: Any
    # By the name under which each is referred to. Each comes after those that it needs.
    references: dict[str, Any]


class RegistryClient:
    def __init__(self, system_name: str, settings: SchemaRegistry) -> None:
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient
        except ImportError:
            raise FlowError(not_installed("The Schema Registry client", "avro")) from None
        self._subject = f"The schema registry of {system_name}"
        self._secrets = Secrets()
        for value in settings.options.values():
            for secret in (value, *value.split(":", 1)):
                self._secrets.add(secret)
        try:
            options = _DEFAULTS | settings.options
            numbers = {name: float(options[name]) for name in _NUMERIC_OPTIONS if name in options}
            self._client = SchemaRegistryClient({**options, **numbers, "url": settings.url})
        except (ValueError, TypeError, OSError) as error:
            raise UsageError(f"{self._subject} has wrong `options`: {self._secrets.redact(str(error))}") from None
        # Threads still decode after the last message is fetched, so no one place could close it.
        weakref.finalize(self, self._client.close)

    def check(self) -> None:
        self._ask(lambda: self._client.get_subjects(limit=1))

    def entry(self, schema_id: SchemaId) -> RegistryEntry | None:
        """None if the registry does not know the id."""
        schema = self._ask(lambda: self._schema(schema_id))
        if schema is None:
            return None
        definition = self._definition(schema, schema_id)
        references: dict[str, Any] = {}
        self._add_references(schema, schema_id, references, set())
        return RegistryEntry(schema.schema_type or "AVRO", definition, references)

    def _schema(self, schema_id: SchemaId) -> Any:
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        try:
            if isinstance(schema_id, int):
                return self._client.get_schema(schema_id)
            return self._client.get_schema_by_guid(schema_id)
        except SchemaRegistryError as error:
            # Another 404 comes from a wrong URL, or for a GUID from a registry that is too old to have any.
            if error.http_status_code == 404 and (error.error_code == _SCHEMA_NOT_FOUND or isinstance(schema_id, str)):
                return None
            raise

    def _add_references(self, schema: Any, schema_id: SchemaId, found: dict[str, Any], asked: set[str]) -> None:
        for reference in schema.references or ():
            if reference.name in asked:
                continue
            asked.add(reference.name)
            if len(asked) > _MOST_REFERENCES:
                raise FlowError(f"Schema {schema_id} has more references than the limit of {_MOST_REFERENCES}.")
            # Old messages still need a version that has been deleted since.
            version = self._ask(partial(self._client.get_version, reference.subject, reference.version, deleted=True))
            self._add_references(version.schema, schema_id, found, asked)
            found[reference.name] = self._definition(version.schema, schema_id)

    def _definition(self, schema: Any, schema_id: SchemaId) -> Any:
        if schema.schema_type not in (None, "AVRO", "JSON"):
            raise FlowError(
                f"Messages have the schema {schema_id}, which is {schema.schema_type.title()}. "
                "Only Avro and JSON are read from a schema registry."
            )
        rule_set = schema.rule_set.to_dict() if schema.rule_set else {}
        rules = [rule for rules in rule_set.values() if isinstance(rules, list) for rule in rules]
        if any(str(rule.get("type")).startswith("ENCRYPT") and not rule.get("disabled") for rule in rules):
            raise FlowError(f"Messages have the schema {schema_id}, whose rules encrypt them. They cannot be read.")
        try:
            return json.loads(schema.schema_str)
        except (ValueError, TypeError, RecursionError):
            raise OutageError(f"{self._subject} gave something that is no schema for the id {schema_id}.") from None

    def _ask(self, request: Callable[[], T]) -> T:
        try:
            return request()
        except Exception as error:
            raise OutageError(f"{self._subject} {self._failure(error)}") from None

    def _failure(self, error: Exception) -> str:
        """An answer's body is left out: a proxy may repeat the login in it."""
        status = getattr(error, "http_status_code", None)
        if status in (401, 403):
            return f"refused the login (HTTP {status}). Check schema_registry.options, and the right to read schemas."
        if status:
            return f"failed with HTTP {status}.{' Check schema_registry.url.' if status == 404 else ''}"
        return f"failed: {type(error).__name__}: {self._secrets.redact(str(error))}"
