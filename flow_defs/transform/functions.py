"""The functions that Flow Defs adds to DuckDB's: env and hmac_sha256."""

from collections.abc import Iterable, Mapping
from typing import Any

from flow_defs.problems import UsageError
from flow_defs.spec.variables import env_values
from flow_defs.storage.sql import Sql, quote

# DuckDB's variables ignore letter case and the environment's do not, so each is kept under its name in hex.
_ENV = "CREATE TEMP MACRO IF NOT EXISTS env(name) AS getvariable(hex(name))"
# RFC 2104, with SHA-256's block of 64 bytes.
_HMAC = """
CREATE TEMP MACRO IF NOT EXISTS __bytes(data BLOB) AS data, (data) AS encode(data::VARCHAR);
CREATE TEMP MACRO IF NOT EXISTS __padded_key(secret, pad) AS xor(
    unhex(rpad(CASE WHEN octet_length(secret) > 64 THEN sha256(secret) ELSE hex(secret) END, 128, '0'))::BIT,
    unhex(repeat(pad, 64))::BIT
)::BLOB;
CREATE TEMP MACRO IF NOT EXISTS hmac_sha256(data, secret) AS sha256(
    __padded_key(__bytes(secret), '5c') || unhex(sha256(__padded_key(__bytes(secret), '36') || __bytes(data)))
)"""


def define_functions(sql: Sql, text: str, nodes: Iterable[Mapping[str, Any]]) -> None:
    """Defines the functions that a user's SQL calls. `nodes` are those of its syntax tree."""
    for node in nodes:
        function = node["function_name"].lower() if node.get("class") == "FUNCTION" else None
        if function == "hmac_sha256":
            sql.run(_HMAC)
        elif function == "env":
            _bind_variable(sql, node["arguments"], env_values([text]))


def _bind_variable(sql: Sql, arguments: list[Any], values: Mapping[str, str]) -> None:
    name = arguments[0]["expression"].get("literal", {}).get("text", "") if len(arguments) == 1 else ""
    if name not in values:
        raise UsageError("env takes the name of one environment variable, in quotes: env('SALT')")
    # An empty key or salt is a mistake that no result would show.
    if not values[name]:
        raise UsageError(f"set the environment variable {name}, which env('{name}') reads; it is unset or empty")
    sql.run(_ENV)
    sql.connection.execute(f"SET VARIABLE {quote(name.encode().hex())} = ?", [values[name]])
