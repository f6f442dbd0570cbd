"""`expect`: the deadlines that have passed, and the delivery that meets each."""

import calendar
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import islice, product, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim

from flow_defs.sources.source import Arrival
from flow_defs.spec.expect import Expect
from flow_defs.spec.source import SourceConfig

# Earlier ones are no longer reported.
MOST_DEADLINES = 1000
# The values of `for_each`, in its order.
Sender = tuple[str | None, ...]
_Matches = list[tuple[datetime, dict[str, str], Arrival | None]]
_ISO_LENGTHS = {"year": 4, "month": 7, "day": 10}


@dataclass(frozen=True)
class Deadline:
    # In the zone of `expect`.
    due: datetime
    # The path fields of its delivery, and that delivery unless it is missing.
    fields: dict[str, str | int]
    met_by: Arrival | None

    @property
    def which(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self.fields.items()) or "a delivery"

    def __str__(self) -> str:
        return f"{self.which}, due {self.due:%Y-%m-%d %H:%M} {self.due.tzinfo}"


def passed_deadlines(
    expect: Expect, source: SourceConfig, arrivals: Sequence[Arrival], now: datetime
) -> list[Deadline]:
    """Oldest first. Whatever has loaded counts, also if that was after `now`."""
    if not (arrivals or expect.since):
        return []
    by_sender: dict[Sender, list[Arrival]] = defaultdict(list)
    for arrival in arrivals:
        by_sender[tuple(arrival.fields.get(name) for name in expect.for_each)].append(arrival)
    judge = _ByDate(expect, source, arrivals, now) if expect.date else _ByTime(expect, arrivals, now)
    passed = []
    for sender in _senders(expect, source):
        named = zip(expect.for_each, sender, strict=True)
        fields = {name: int(value) if source.path_fields[name] == "int" else value for name, value in named}
        passed += [Deadline(due, fields | more, arrival) for due, more, arrival in judge.matched(by_sender[sender])]
    return sorted(passed, key=lambda one: one.due.timestamp())


def _senders(expect: Expect, source: SourceConfig) -> Iterator[tuple[str, ...]]:
    def as_in_a_path_field(name: str) -> list[str]:
        is_number = source.path_fields[name] == "int"
        return list(dict.fromkeys(str(int(value)) if is_number else value for value in expect.for_each[name]))

    return product(*map(as_in_a_path_field, expect.for_each))


class _Calendar:
    def __init__(self, expect: Expect) -> None:
        self._expect = expect
        self._zone = ZoneInfo(expect.timezone)

    def until(self, now: datetime) -> list[datetime]:
        """The last deadlines up to and at that time, oldest first."""
        expect = self._expect
        # The search goes by the wall clock, which in a repeated hour is behind deadlines that have passed.
        local = now.astimezone(self._zone)
        start = now.astimezone(UTC).replace(second=0, microsecond=0) + timedelta(hours=2 * local.fold, seconds=1)
        last = next(CronSim(expect.as_cron(), start.astimezone(self._zone), reverse=True), None)
        times = _times_until(expect.as_cron(), expect.timezone, last.timestamp(), expect.since) if last else ()
        return [time for time in reversed(times) if self._is_deadline(time) and time.timestamp() <= now.timestamp()]

    def first_after(self, now: datetime) -> datetime | None:
        times = islice(CronSim(self._expect.as_cron(), now.astimezone(self._zone)), 100 * MOST_DEADLINES)
        return next((time for time in times if self._is_deadline(time) and time.timestamp() > now.timestamp()), None)

    def _is_deadline(self, time: datetime) -> bool:
        expect = self._expect
        if expect.wakes_early and not expect.is_due(time.day, calendar.monthrange(time.year, time.month)[1]):
            return False
        return time.date() not in expect.days_off and time.date() >= (expect.since or date.min)


@lru_cache(maxsize=256)
def _times_until(cron: str, zone: str, last: float, since: date | None) -> tuple[datetime, ...]:
    """Newest first. A time that the clocks skip is due when they have jumped; one that they repeat, the first time."""
    times = CronSim(cron, datetime.fromtimestamp(last + 1, ZoneInfo(zone)), reverse=True)
    return tuple(islice(takewhile(lambda time: time.date() >= (since or date.min), times), MOST_DEADLINES))


class _ByDate:
    """A delivery meets the deadline of the day that its path names."""

    def __init__(self, expect: Expect, source: SourceConfig, arrivals: Sequence[Arrival], now: datetime) -> None:
        self._field = expect.date or ""
        self._length = _ISO_LENGTHS[source.date_precision(self._field)]
        first = "" if expect.since else self._first_day(arrivals)
        days = ((due, due.date() - timedelta(expect.days_before)) for due in _Calendar(expect).until(now))
        self._wanted = [(due, wanted) for due, day in days if (wanted := day.isoformat()[: self._length]) >= first]

    def _first_day(self, arrivals: Sequence[Arrival]) -> str:
        """Of the first load. A later file with an older date, such as last year's by a slip, starts nothing."""
        began = min(arrival.loaded_at for arrival in arrivals)
        since_then = f"{datetime.fromtimestamp(began, UTC):%Y-%m-%d}"[: self._length]
        first_load = self._days([arrival for arrival in arrivals if arrival.loaded_at == began])
        return min(first_load | {day for day in self._days(arrivals) if day >= since_then}, default="~")

    def _days(self, arrivals: Sequence[Arrival]) -> set[str]:
        return {value[: self._length] for arrival in arrivals if (value := arrival.fields.get(self._field))}

    def matched(self, arrivals: Sequence[Arrival]) -> _Matches:
        last_first = sorted(arrivals, key=lambda arrival: -arrival.loaded_at)
        first = {(arrival.fields.get(self._field) or "")[: self._length]: arrival for arrival in last_first}
        return [(due, {self._field: day}, first.get(day)) for due, day in self._wanted]


class _ByTime:
    """Without a date in its path, each delivery meets one deadline, by when it loaded."""

    def __init__(self, expect: Expect, arrivals: Sequence[Arrival], now: datetime) -> None:
        times, self._now = [arrival.loaded_at for arrival in arrivals], now.timestamp()
        deadlines, end = _Calendar(expect), datetime.fromtimestamp(max([self._now, *times]), UTC)
        self._deadlines = [*deadlines.until(end), *filter(None, [deadlines.first_after(end)])]
        self._times = [due.timestamp() for due in self._deadlines]
        # The first delivery may be the late one of the deadline before it.
        self._first = 0 if expect.since else self._own_deadline(min(times))

    def _own_deadline(self, loaded_at: float) -> int:
        """The one before, if it came on that one's day or nearer to it; else the next."""
        after = bisect_left(self._times, loaded_at)
        if not 0 < after < len(self._times):
            return after
        before, following = self._deadlines[after - 1 : after + 1]
        is_same_day = following.date() != before.date() == datetime.fromtimestamp(loaded_at, before.tzinfo).date()
        is_nearer = loaded_at - self._times[after - 1] < self._times[after] - loaded_at
        return after - 1 if is_same_day or is_nearer else after

    def matched(self, arrivals: Sequence[Arrival]) -> _Matches:
        every = range(self._first, len(self._deadlines))
        unmet, met_by = list(every), {}
        for arrival in sorted(arrivals, key=lambda arrival: arrival.loaded_at):
            loaded_at = arrival.loaded_at
            # If its own is met, it is early for the next, or else makes up for the last that was missed.
            own, following = self._own_deadline(loaded_at), bisect_left(self._times, loaded_at)
            earlier = [index for index in unmet if index < following][-1:]
            choices = [own, *earlier, following] if own < following else [own, *earlier]
            if (met := next((index for index in choices if index in unmet), None)) is not None:
                unmet.remove(met)
                met_by[met] = arrival
        return [(self._deadlines[index], {}, met_by.get(index)) for index in every if self._times[index] <= self._now]
