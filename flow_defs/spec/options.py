"""How a pipeline is run, and by whom."""

import re
from datetime import date
from typing import Annotated

from pydantic import AfterValidator, Field

from flow_defs.spec.model import Model, repeated

_PIN = re.compile(r"[\w.-]+(\[[\w., -]+\])? *== *(?P<version>[\w.!+-]+)", re.ASCII)


def normalized_pin(pin: str) -> str:
    """One spelling for each pin. The error does not quote it, because a URL may hold a password."""
    # Few pipelines have pins, and every command would pay for these.
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name
    from packaging.version import Version

    try:
        match, requirement = _PIN.fullmatch(pin), Requirement(pin)
    except InvalidRequirement:
        match = None
    if not match:
        raise ValueError("write name==version or name[extras]==version; no range, wildcard, marker, URL, path or flag")
    extras = ",".join(sorted(map(canonicalize_name, requirement.extras)))
    return f"{canonicalize_name(requirement.name)}{extras and f'[{extras}]'}=={Version(match['version'])}"


def _pin(pin: str) -> str:
    normalized_pin(pin)
    return pin


def _each_once(pins: tuple[str, ...]) -> tuple[str, ...]:
    if again := repeated([re.split(r"[\[=]", normalized_pin(pin))[0] for pin in pins]):
        raise ValueError(f"'{again[0]}' is pinned more than once")
    return pins


Pins = Annotated[tuple[Annotated[str, AfterValidator(_pin)], ...], AfterValidator(_each_once)]


class Retry(Model):
    """Running a failed run again."""

    attempts: int = Field(0, ge=-1, description="More tries, after 15 s doubling up to 300 s. -1 is for ever.")

    def allows(self, attempt: int) -> bool:
        """`attempt` counts retries from 1."""
        return self.attempts == -1 or attempt <= self.attempts


def backoff_seconds(attempt: int) -> int:
    return min(15 << min(attempt - 1, 5), 300)


class Options(Model):
    """The surroundings of a run."""

    timeout_seconds: float | None = Field(None, gt=0, description="Past this, no later step starts and the run fails.")
    packages: Pins = Field((), description="Pins such as name==1.0, for the pipeline's Python code.")
    image: str | None = Field(None, description="The image for Dagster's Kubernetes and Docker launchers.")


GROUP_PREFIX = "group:"


def comparable_entry(entry: str) -> str:
    """Letter case does not matter in a user. Only ASCII is folded: other letters could fold into someone else's."""
    return entry if entry.startswith(GROUP_PREFIX) else entry.encode().lower().decode()


class Partitions(Model):
    """Makes the pipeline and its targets daily-partitioned assets in Dagster."""

    daily: str = Field(description="The date in source.path that gives each file's day.")
    start: date = Field(description="The first day.")


class Access(Model):
    """Who may do what under `flow serve`. Each entry is a user, or group:name."""

    owners: tuple[str, ...] = Field((), description="Also delete history and override the guarded parameters.")
    editors: tuple[str, ...] = Field((), description="Also launch, stop and switch automation.")
    viewers: tuple[str, ...] = Field((), description="See runs, config and logs.")
    data: tuple[str, ...] = Field((), description="With one of those roles, also see record values in the console.")
