"""`${VAR}` in flow.yaml, and keeping what it stood for out of messages."""

import os
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from flow_defs.spec.document import Document, Key
from flow_defs.spec.model import NullText
from flow_defs.spec.problems import Problem

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:(.+)@|[?&]password=([^&\s]+)")
_SECRET_KEY = re.compile(r"password|secret|token|key\.pem|connection_string|api_key|jaas", re.IGNORECASE)
# A shorter value, such as a port or `dev`, would blank out parts of ordinary words.
_SHORTEST_MASKED = 4


@dataclass
class Secrets:
    masks: dict[str, str] = field(default_factory=dict, repr=False)

    def add(self, value: str, mask: str = "***") -> None:
        if len(value) >= _SHORTEST_MASKED:
            self.masks.setdefault(value, mask)

    def redact(self, text: str) -> str:
        for value in sorted(self.masks, key=len, reverse=True):
            if value in text:
                # A plain word is masked only where it stands alone: `data` is not in `dataset`.
                pattern = rf"(?<![A-Za-z]){value}(?![A-Za-z])" if value.isalpha() else re.escape(value)
                text = re.sub(pattern, self.masks[value], text)
        return text


def substitute(document: Document) -> tuple[Secrets, list[Problem]]:
    """Replaces the variables in the document's values."""
    secrets = Secrets()
    problems: list[Problem] = []

    def resolve(match: re.Match[str], key: Key) -> str:
        name, default = match.groups()
        value = os.environ.get(name)
        if not value and default is not None:
            return default
        if value is None:
            problems.append(
                document.problem(key, f"set the environment variable {name}, or write ${{{name}:-default}}")
            )
            return match[0]
        if key != ("environment",):
            secrets.add(value, f"${{{name}}}")
        return value

    def walk(value: Any, key: Key) -> Any:
        if isinstance(value, dict):
            return {name: walk(item, (*key, name)) for name, item in value.items()}
        if isinstance(value, list):
            return [walk(item, (*key, index)) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        if "${" in value:
            value = _VARIABLE.sub(lambda match: resolve(match, key), value) or NullText("")
        for match in _URL_PASSWORD.finditer(value):
            secrets.add(match[1] or match[2])
            secrets.add(unquote(match[1] or match[2]))
        if key and key[0] != "targets" and _SECRET_KEY.search(str(key[-1])):
            secrets.add(value)
        return value

    document.data = walk(document.data, ())
    return secrets, problems
