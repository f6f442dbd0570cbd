"""When a pipeline's deliveries are due."""

import math
from collections.abc import Mapping
from datetime import date as Date
from datetime import datetime
from typing import Annotated, Self

from pydantic import Field, model_validator

from flow_defs.problems import suggest
from flow_defs.spec.model import Mistakes
from flow_defs.spec.pluggable import BadKey
from flow_defs.spec.runtime import OneOrMany
from flow_defs.spec.schedule import Schedule

_MOST_SENDERS = 1000


class Expect(Schedule):
    """Deadlines, with the keys of a schedule. By each, a delivery must have loaded."""

    date: str | None = Field(None, description="The path field that says which day a delivery is for.")
    days_before: int = Field(0, ge=-366, le=366, description="That day is so many days before the deadline.")
    for_each: dict[str, Annotated[tuple[str, ...], OneOrMany, Field(min_length=1)]] = Field(
        {}, description="Path fields with their values. Each combination owes a delivery."
    )
    since: Date | None = Field(None, description="The first day with a deadline. Unset: that of the first delivery.")
    days_off: Annotated[tuple[Date, ...], OneOrMany] = Field((), alias="except", description="Days without a deadline.")

    @model_validator(mode="after")
    def _can_be_kept(self) -> Self:
        from cronsim import CronSim, CronSimError

        try:
            if len(self.as_cron().split()) != 5:
                raise CronSimError
            CronSim(self.as_cron(), datetime.min)
        except CronSimError:
            raise BadKey(
                "cron", 'give five cron fields (minute, hour, day, month, weekday), such as "0 8 * * 1-5"'
            ) from None
        if self.days_before and not self.date:
            raise ValueError("`days_before` goes with `date`")
        if self.date and not all(part.isdigit() for part in self.as_cron().split()[:2]):
            raise ValueError("with `date`, a day has one deadline at most")
        if math.prod(map(len, self.for_each.values())) > _MOST_SENDERS:
            raise ValueError(f"`for_each` has more combinations than the limit of {_MOST_SENDERS:,}")
        return self

    def mistakes(self, path_fields: Mapping[str, str]) -> Mistakes:
        dates = [name for name, kind in path_fields.items() if kind in ("date", "timestamp")]
        if self.date and self.date not in dates:
            yield ("date",), f"source.path has no date '{self.date}'. {suggest(self.date, dates)}"
        others = [name for name in path_fields if name not in dates]
        for name, values in self.for_each.items():
            if name not in others:
                yield ("for_each", name), f"source.path has no text or number '{name}'. {suggest(name, others)}"
            elif path_fields[name] == "int" and not all(value.isdecimal() for value in values):
                yield ("for_each", name), "this path field is a whole number"
