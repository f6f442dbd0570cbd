"""When a pipeline runs by itself."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator

from flow_defs.spec.model import Model, Timezone

_WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_SHORTEST_MONTH = 28


class Schedule(Model):
    """Either `every`, with `at` and `on`, or `cron`."""

    every: Literal["minute", "hour", "day", "week", "month"] | None = Field(None, description="How often.")
    at: str | None = Field(None, description="The time, such as 14:30; for `hour`, the minute, such as 15.")
    on: str | None = Field(
        None, description="For `week`, a weekday. For `month`, a day; a shorter month uses its last day."
    )
    cron: str | None = Field(None, description="Five cron fields, in place of `every`.")
    timezone: Timezone = Field("UTC", description="The zone of the times.")

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if (self.every is None) == (self.cron is None):
            raise ValueError("give either `every` or `cron`")
        if self.at is not None and self.every in (None, "minute"):
            raise ValueError("`at` goes with `every: hour`, `day`, `week` or `month`")
        if self.on is not None and self.every not in ("week", "month"):
            raise ValueError("`on` goes with `every: week` or `month`")
        self.as_cron()
        return self

    def as_cron(self) -> str:
        """Days 29 to 31 wake on every day that could end a month; `is_due` picks among those."""
        if self.cron is not None:
            return self.cron
        if self.every == "minute":
            return "* * * * *"
        hour, minute = self._time()
        if self.every == "hour":
            return f"{minute} * * * *"
        if self.every == "day":
            return f"{minute} {hour} * * *"
        if self.every == "week":
            return f"{minute} {hour} * * {self._weekday()}"
        day = self._day()
        return f"{minute} {hour} {day if day <= _SHORTEST_MONTH else f'{_SHORTEST_MONTH}-{day}'} * *"

    @property
    def wakes_early(self) -> bool:
        return self.every == "month" and self._day() > _SHORTEST_MONTH

    def is_due(self, day: int, days_in_month: int) -> bool:
        return day == min(self._day(), days_in_month)

    def _time(self) -> tuple[int, int]:
        if self.at is None:
            return 0, 0
        if self.every == "hour":
            if match := re.fullmatch(r"(?:0?0?:)?([0-5]?\d)", self.at):
                return 0, int(match[1])
            raise ValueError('with `every: hour`, `at` is the minute, such as 15 or ":15"')
        if match := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::00)?", self.at):
            return int(match[1]), int(match[2])
        raise ValueError("`at` is a time from 00:00 to 23:59")

    def _weekday(self) -> int:
        name = (self.on or "monday").lower()
        for number, weekday in enumerate(_WEEKDAYS):
            if len(name) >= 3 and weekday.startswith(name):
                return number
        if name in tuple("01234567"):
            return int(name) % 7
        raise ValueError("with `every: week`, `on` is a weekday such as monday")

    def _day(self) -> int:
        day = {"last": "31", None: "1"}.get(self.on, self.on or "")
        if not (day.isascii() and day.isdigit() and 1 <= int(day) <= 31):
            raise ValueError("with `every: month`, `on` is a day from 1 to 31")
        return int(day)
