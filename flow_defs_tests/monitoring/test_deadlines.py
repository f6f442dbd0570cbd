from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flow_defs.monitoring.deadlines import passed_deadlines
from flow_defs.sources.opening import source_of
from flow_defs.sources.source import Arrival
from flow_defs.spec.builtin_sources import FilesConfig
from flow_defs.spec.expect import Expect

ID = {"id": "int"}
PATH = "{partner}/e_{as_of:%Y%m%d}.csv"
DAILY = {"every": "day", "at": "08:00"}


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def late(now, arrivals=(), path=PATH, **expect):
    source = FilesConfig(system="s", path=path, schema=ID)
    passed = passed_deadlines(Expect(**expect), source, arrivals, at(now))
    found = [deadline for deadline in passed if deadline.met_by is None]
    return [(f"{one.due.astimezone(UTC):%m-%d %H:%M}", *one.fields.values()) for one in found]


def for_day(day, partner="acme"):
    return Arrival(0, {"partner": partner, "as_of": day})


def loaded(*times):
    return [Arrival(at(time).timestamp(), {}) for time in times]


@given(
    st.sampled_from(["UTC", "America/New_York", "Europe/Lisbon", "Australia/Lord_Howe"]),
    st.dates(date(2026, 2, 20), date(2026, 11, 10)),
    st.sets(st.tuples(st.sampled_from("ab"), st.integers(-2, 25))),
    st.sets(st.integers(0, 25), max_size=3),
    st.integers(0, 2),
    st.integers(0, 25 * 24),
)
def test_against_a_calendar(zone, since, delivered, holidays, days_before, hours):
    now = datetime.combine(since, datetime.min.time(), UTC) + timedelta(hours=hours)
    expected = []
    for day in (since + timedelta(number) for number in range(28)):
        due = datetime(day.year, day.month, day.day, 8, tzinfo=ZoneInfo(zone)).astimezone(UTC)
        number = (day - since).days
        if day.weekday() < 5 and number not in holidays and due <= now:
            missing = [partner for partner in "ab" if (partner, number - days_before) not in delivered]
            expected += [(f"{due:%m-%d %H:%M}", partner, str(day - timedelta(days_before))) for partner in missing]
    arrivals = [for_day(str(since + timedelta(number)), partner) for partner, number in delivered]
    days = {"since": since, "except": [since + timedelta(number) for number in holidays], "days_before": days_before}
    about = {"cron": "0 8 * * 1-5", "timezone": zone, "date": "as_of", "for_each": {"partner": ["a", "b"]}}
    assert late(f"{now:%Y-%m-%dT%H:%M}", arrivals, **about, **days) == expected


@pytest.mark.parametrize(
    ("time", "since", "now", "due"),
    [
        ("08:00", "2026-03-07", "2026-03-08T12:00", ["03-07 13:00", "03-08 12:00"]),
        ("08:00", "2026-10-31", "2026-11-01T12:59", ["10-31 12:00"]),
        ("02:30", "2026-03-07", "2026-03-09T06:30", ["03-07 07:30", "03-08 07:00", "03-09 06:30"]),
        ("02:30", "2026-03-08", "2026-03-08T07:00", ["03-08 07:00"]),
        ("02:30", "2026-03-08", "2026-03-08T06:59", []),
        ("01:30", "2026-11-01", "2026-11-01T05:29", []),
        ("01:30", "2026-11-01", "2026-11-01T06:15", ["11-01 05:30"]),
        ("01:30", "2026-11-01", "2026-11-02T06:30", ["11-01 05:30", "11-02 06:30"]),
    ],
)
def test_a_day_has_one_deadline_when_the_clocks_change(time, since, now, due):
    assert late(now, every="day", at=time, timezone="America/New_York", since=since) == [(one,) for one in due]


def test_every_hour_that_passes_has_its_deadline():
    due = late("2026-11-01T08:00", every="hour", timezone="America/New_York", since="2026-11-01")
    assert due == [(f"11-01 0{hour}:00",) for hour in range(4, 9)]


def test_deadlines_count_from_the_first_delivery_of_anyone():
    about = DAILY | {"date": "as_of", "for_each": {"partner": ["acme", "beta"]}}
    assert late("2026-01-09T09:00", **about) == []
    assert late("2026-01-09T07:59", [for_day("2026-01-08")], **about) == [("01-08 08:00", "beta", "2026-01-08")]


def test_a_monthly_file_is_for_its_month():
    about = {"every": "month", "on": "31", "date": "as_of", "path": "e_{as_of:%Y%m}.csv"}
    arrivals = [for_day("2026-01-01"), for_day("2026-03-01")]
    assert late("2026-04-30T00:00", arrivals, **about) == [("02-28 00:00", "2026-02"), ("04-30 00:00", "2026-04")]


@pytest.mark.parametrize(
    ("times", "missing"),
    [
        (["01T07:00", "02T07:00", "03T07:00"], []),
        (["01T07:00", "03T07:00"], ["02"]),
        (["01T07:00", "02T15:00"], ["03"]),
        (["03T09:00"], ["01", "02"]),
        (["01T07:00", "01T22:00", "02T22:00"], []),
        (["01T06:00", "01T07:00"], ["02", "03"]),
    ],
)
def test_without_a_date_each_delivery_meets_one_deadline(times, missing):
    found = late("2026-01-03T10:00", loaded(*(f"2026-01-{time}" for time in times)), **DAILY, since="2026-01-01")
    assert found == [(f"01-{day} 08:00",) for day in missing]


def test_flow_status(box):
    expect = DAILY | {"date": "as_of", "for_each": {"partner": ["acme", "beta"]}, "timezone": "Europe/Berlin"}
    box.target("t", ID).pipeline("p", ID, "t", PATH, expect=expect | {"since": "2026-01-01"})
    assert box.ask("status", "--at", "2026-01-01T07:59+01:00")[0]["state"] == "ok"
    assert not (box.root / ".flow").exists()
    box.put("acme/e_20260101.csv", "id\n1\nx\n")
    box.load("p", "errors.mode=forgiving")
    outcome = box.cli("status", "p", "--at", "2026-01-01T07:00", "--json")
    missing = {"due": "2026-01-01T08:00:00+01:00", "fields": {"partner": "beta", "as_of": "2026-01-01"}}
    expected = {"pipeline": "p", "state": "late", "late": [missing], "failed_files": 0, "open_errors": 1}
    assert (outcome.status, outcome.json) == (1, [expected | {"failure": None, "problems": []}])
    box.put("beta/e_20260101.csv", "id\nx\n")
    box.run("p")
    box.write("pipelines/q.yaml", "name: [")
    shown = box.cli("status", "--at", "2026-01-01T07:00").out
    assert all(words in shown for words in ("failed", "broken", "Failed: beta/e_20260101.csv", "Late: partner beta"))
    box.put("beta/e_20260101.csv", "id\n2\n")
    box.load("p")
    assert box.ask("status", "p", "--at", "2026-01-01T07:00")[0]["state"] == "ok"
    assert box.cli("status", "--at", "yesterday").status == 2


def test_a_delivery_counts_once_whatever_happens_to_it_later(box):
    since = datetime.now(UTC).date() - timedelta(4)
    runtime = {"metadata": {"columns": "source_file"}, "files": {"on_change": "replace"}}
    box.target("t", ID).pipeline("p", ID, "t", expect={"every": "day", "since": str(since)}, runtime=runtime)

    def missing():
        return len(box.cli("status", "--json").json[0]["late"])

    for number in (1, 2):
        box.put("p/a.csv", f"id\n{number}\n", modified=number)
        box.load("p")
    box.load("p", "reprocess.reset=true")
    assert missing() == 3
    box.lose_ledger()
    box.ask("recover", "p")
    assert missing() == 3


@pytest.mark.parametrize(
    ("expect", "words"),
    [
        (DAILY | {"date": "day"}, "source.path has no date 'day'"),
        (DAILY | {"for_each": {"partnr": ["a"]}}, "Did you mean 'partner'"),
        (DAILY | {"days_before": 1}, "goes with `date`"),
        (DAILY | {"except": ["25/12/2026"]}, "give a day, such as"),
        ({"every": "hour", "date": "as_of"}, "one deadline at most"),
        ({"cron": "daily"}, "five cron fields"),
    ],
)
def test_mistakes(box, expect, words):
    box.target("t", ID).pipeline("p", ID, "t", PATH, expect=expect)
    assert words in box.cli("validate").err


@pytest.mark.parametrize("dated", [{}, {"date": "as_of"}])
@pytest.mark.parametrize(
    ("zone", "time", "due"),
    [
        ("Europe/Berlin", "02:30", "2026-10-25T00:30"),
        ("America/New_York", "01:30", "2026-11-01T05:30"),
        ("Australia/Lord_Howe", "01:45", "2026-04-04T14:45"),
    ],
)
def test_a_missed_deadline_stays_missed_while_the_hour_repeats(zone, time, due, dated):
    about = {"every": "day", "at": time, "timezone": zone, "since": at(due).astimezone(ZoneInfo(zone)).date()}
    for minutes in range(-60, 180, 5):
        now = f"{at(due) + timedelta(minutes=minutes):%Y-%m-%dT%H:%M}"
        assert len(late(now, **about, **dated)) == (minutes >= 0), now


@pytest.mark.parametrize("days", [["2027-01-02", "2026-01-03"], ["2028-01-02", "2027-01-02"]])
def test_a_mistyped_year_does_not_move_the_first_deadline(days):
    arrivals = [Arrival(at("2027-01-02T07:00").timestamp() + n, {"as_of": day}) for n, day in enumerate(days)]
    assert late("2027-01-03T09:00", arrivals, **DAILY, date="as_of") == [("01-03 08:00", "2027-01-03")]


@pytest.mark.parametrize(("key", "arrivals"), [(["id"], 2), (None, 1)])
@pytest.mark.parametrize(("after", "name"), [("keep", "a"), ("archive", "a"), ("keep", "b")])
def test_unchanged_bytes_meet_a_deadline_unless_they_are_to_be_appended(box, key, arrivals, after, name):
    runtime = {"after": {"action": after}, "files": {"skip_identical": True}}
    box.target("t", ID, key).pipeline("p", ID, "t", expect=DAILY, runtime=runtime)
    box.put("p/a.csv", "id\n1\n", modified=5)
    box.load("p")
    box.put(f"p/{name}.csv", "id\n1\n")
    assert [box.run("p").status for _ in range(2)] == ["skipped"] * 2
    with box.services() as services:
        assert len(source_of(services, services.project.pipeline("p")).arrivals()) == arrivals
