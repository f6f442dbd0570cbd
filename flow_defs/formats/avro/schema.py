"""A writer's Avro schema, checked, with each name replaced by the type that it stands for."""

from collections.abc import Iterable
from typing import Any

from flow_defs.formats.limits import MAX_AVRO_DIGITS, MAX_AVRO_NESTING

PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")


class InvalidAvroSchema(Exception):
    """The message says why."""


class AvroSchema:
    """In `root`, a name is left only where a record contains itself. It is a full name, and a key of `named`."""

    def __init__(self, definition: Any, references: Iterable[Any] = ()) -> None:
        """Each of the `references` comes after those that it needs."""
        self.named: dict[str, dict[str, Any]] = {}
        self._unfinished: set[str] = set()
        try:
            for reference in references:
                self._resolve(reference, "", 0)
            self.root = self._resolve(definition, "", 0)
        except (KeyError, TypeError, AttributeError):
            raise InvalidAvroSchema("a type lacks a part that Avro requires") from None

    def _resolve(self, node: Any, namespace: str, depth: int) -> Any:
        if depth > MAX_AVRO_NESTING:
            raise InvalidAvroSchema(f"it is nested deeper than the limit of {MAX_AVRO_NESTING} levels")
        if isinstance(node, str):
            return node if node in PRIMITIVES else self._look_up(node, namespace)
        if isinstance(node, list):
            return [self._resolve(branch, namespace, depth + 1) for branch in node]
        kind = node["type"]
        if kind in PRIMITIVES:
            return node
        if kind in ("array", "map"):
            part = "items" if kind == "array" else "values"
            return node | {part: self._resolve(node[part], namespace, depth + 1)}
        if kind in ("record", "error", "enum", "fixed"):
            return self._define(node, namespace, depth)
        return self._resolve(kind, namespace, depth + 1)

    def _look_up(self, name: str, namespace: str) -> Any:
        for full_name in (_full_name(name, namespace), name):
            if full_name in self.named:
                return full_name if full_name in self._unfinished else self.named[full_name]
        raise InvalidAvroSchema(f"the type {name} is not defined")

    def _define(self, node: dict[str, Any], namespace: str, depth: int) -> dict[str, Any]:
        name = _full_name(node["name"], node.get("namespace", namespace))
        defined = self.named[name] = dict(node)
        if node["type"] == "fixed":
            if not isinstance(node["size"], int) or node["size"] < 0:
                raise InvalidAvroSchema(f"the size of {name} is not a whole number")
        elif node["type"] == "enum":
            if not all(isinstance(symbol, str) for symbol in node["symbols"]):
                raise InvalidAvroSchema(f"a symbol of {name} is not text")
        else:
            if not all(isinstance(field["name"], str) for field in node["fields"]):
                raise InvalidAvroSchema(f"a field of {name} has no name")
            self._unfinished.add(name)
            inner = name.rpartition(".")[0]
            fields = [field | {"type": self._resolve(field["type"], inner, depth + 1)} for field in node["fields"]]
            defined.update(type="record", fields=fields)
            self._unfinished.remove(name)
        return defined


def _full_name(name: str, namespace: str | None) -> str:
    return name if "." in name or not namespace else f"{namespace}.{name}"


def avro_type(node: Any) -> str:
    """A primitive's name, `record`, `enum`, `fixed`, `array`, `map`, `union`, or `name` for a record within itself."""
    if isinstance(node, list):
        return "union"
    if isinstance(node, str):
        return node if node in PRIMITIVES else "name"
    return str(node["type"])


def logical_type(node: Any) -> str:
    return str(node.get("logicalType") or node.get("connect.name", "")) if isinstance(node, dict) else ""


def is_decimal_with_its_scale(node: dict[str, Any]) -> bool:
    """Of a record. So Debezium writes a numeric column that has no fixed scale."""
    parts = [(field["name"], avro_type(field["type"])) for field in node["fields"]]
    return node["name"].endswith("VariableScaleDecimal") and parts == [("scale", "int"), ("value", "bytes")]


def decimal_scale(node: Any) -> int | None:
    """Of `bytes` or a `fixed`. None if that is no decimal."""
    if logical_type(node) != "decimal":
        return None
    scale = node.get("scale", 0)
    if not isinstance(scale, int) or abs(scale) > MAX_AVRO_DIGITS:
        raise InvalidAvroSchema(f"a decimal's scale is not a whole number of at most {MAX_AVRO_DIGITS:,}")
    return scale
