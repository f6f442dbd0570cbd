"""Environment variables in definitions, and keeping secrets out of messages."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from flow_defs.problems import Problem
from flow_defs.spec.document import Document
from flow_defs.spec.model import Key, NullText

_LITERAL = "$${"
_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}")
_ENV_CALL = re.compile(r"\benv\s*\(\s*'(\w+)'\s*\)", re.IGNORECASE | re.ASCII)
_EXPRESSION_KEYS = ("map", "filter", "sql", "on_error", "explode")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:(.+)@|[?&]password=([^&\s]+)")
_SECRET_KEY = re.compile(
    r"password|passphrase|secret|token|key\.pem|connection_string|api_key|account_key|jaas|user\.info", re.IGNORECASE
)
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


def substitute_in_settings(document: Document) -> tuple[Secrets, list[Problem]]:
    """Replaces the variables in flow.yaml. Any of them may be a secret."""
    secrets = Secrets()
    problems: list[Problem] = []

    def substitute(text: str, key: Key) -> str:
        for match in _VARIABLE.finditer(text):
            if match[1] and key != ("environment",):
                secrets.add(os.environ.get(match[1], ""), f"${{{match[1]}}}")
        text = _expand(text, key, document, problems)
        for match in _URL_PASSWORD.finditer(text):
            secrets.add(match[1] or match[2])
            secrets.add(unquote(match[1] or match[2]))
        name = next((part for part in reversed(key) if isinstance(part, str)), "")
        if key and key[0] != "targets" and (_SECRET_KEY.search(name) or (key[0], name) == ("notify", "url")):
            secrets.add(text)
        return text

    document.as_written, document.data = document.data, _map_texts(document.data, (), substitute)
    return secrets, problems


def substitute_in_pipeline(document: Document) -> list[Problem]:
    """Replaces the variables in a pipeline file. Their values are shown wherever the settings are."""
    problems: list[Problem] = []

    def substitute(text: str, key: Key) -> str:
        if "${" not in text:
            return text
        is_expression = len(key) > 2 and key[0] in ("steps", "outputs") and key[2] in _EXPRESSION_KEYS
        if is_expression:
            if found := re.search(r"\$\{(\w*)", text.replace(_LITERAL, "")):
                advice = f"write env('{found[1] or 'VAR'}'), outside quotes, or $${{ for the text itself"
                problems.append(document.problem(key, f"${{...}} does not work in SQL; {advice}"))
            return text.replace(_LITERAL, "${")
        defaults = (match[2] or "" for match in _VARIABLE.finditer(text))
        if any("${" in rest for rest in (_VARIABLE.sub("", text), *defaults)):
            problems.append(document.problem(key, "write ${VAR} or ${VAR:-default}, or $${ for the text itself"))
        return _expand(text, key, document, problems)

    document.data = _map_texts(document.data, (), substitute)
    return problems


def _map_texts(value: Any, key: Key, change: Callable[[str, Key], str]) -> Any:
    if isinstance(value, dict):
        return {name: _map_texts(item, (*key, name), change) for name, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, (*key, index), change) for index, item in enumerate(value)]
    return change(value, key) if isinstance(value, str) else value


def _expand(text: str, key: Key, document: Document, problems: list[Problem]) -> str:
    def resolve(match: re.Match[str]) -> str:
        if match[0] == _LITERAL:
            return "${"
        name, default = match.groups()
        value = os.environ.get(name)
        if not value and default is not None:
            return default
        if value is None:
            problems.append(
                document.problem(key, f"set the environment variable {name}, or write ${{{name}:-default}}")
            )
            return match[0]
        return value

    if "${" not in text:
        return text
    return _VARIABLE.sub(resolve, text) or NullText("")


def as_literal(text: str) -> str:
    """The text as a definition has to spell it."""
    return text.replace("${", _LITERAL)


def env_values(expressions: Iterable[str]) -> dict[str, str]:
    """The value of each variable that the SQL reads with env('VAR'). Empty for one that is unset."""
    names = {name for text in expressions for name in _ENV_CALL.findall(text)}
    return {name: os.environ.get(name, "") for name in sorted(names)}
