import datetime as dt

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from supervisor._config.ticks import due, following, latest, run_id

SPRING, AUTUMN = "2027-03-14T00:00", "2027-11-07T00:00"  # New York changes at 07:00 and 06:00 UTC.


def at(text):
    return int(dt.datetime.fromisoformat(text + "Z").timestamp())


def ticks(cron, start, end, zone="America/New_York"):
    found = []
    while (start := following(cron, zone, start)) <= end:
        found.append(start)
    return found


@pytest.mark.parametrize(
    ("cron", "day", "utc"),
    [
        ("30 2 * * *", SPRING, ["07:00"]),  # There is no 02:30; it runs when the clock jumps.
        ("0,30 2,3 * * *", SPRING, ["07:00", "07:30"]),
        ("30 1 * * *", AUTUMN, ["05:30"]),  # 01:30 comes twice; it runs at the first.
        ("0 9 * * *", "2027-11-06T00:00", ["13:00"]),
        ("0 9 * * *", AUTUMN, ["14:00"]),
        ("@hourly", AUTUMN, [f"{hour:02}:00" for hour in range(1, 24)]),
        ("@hourly", SPRING, [f"{hour:02}:00" for hour in range(1, 24)]),
    ],
)
def test_a_change_of_the_clocks_neither_skips_nor_repeats_a_tick(cron, day, utc):
    assert ticks(cron, at(day), at(day) + 86_399) == [at(day[:11] + time) for time in utc]


def test_a_restart_in_the_repeated_hour_does_not_tick_again():
    again = at("2027-11-07T06:10")
    assert following("30 1 * * *", "America/New_York", again) == at("2027-11-08T06:30")


@settings(max_examples=60)
@given(
    st.sampled_from(["30 1 * * *", "30 2 * * *", "*/20 * * * *", "0,30 1-3 * * *", "15 * * * *"]),
    st.sampled_from([SPRING, AUTUMN]),
    st.lists(st.integers(0, 12 * 3600), max_size=6),
)
def test_restarts_at_any_moments_start_each_tick_once(cron, day, moments):
    done, end, started = at(day), at(day) + 12 * 3600, []
    for now in [*sorted(at(day) + moment for moment in moments), end]:
        started += due(cron, "America/New_York", done, now, now, catch_up=1000)
        done = max(started, default=done)
    assert started == ticks(cron, at(day), end)
    assert len({run_id("s", tick) for tick in started}) == len(started)


@pytest.mark.parametrize("catch_up", [0, 1, 3])
def test_only_the_last_missed_ticks_are_caught_up_even_after_years(catch_up):
    now = at("2027-01-01T00:00")
    started = due("* * * * * *", "UTC", 0, now, now + 2, catch_up)
    assert started == [*range(now - catch_up + 1, now + 3)]


def test_ticks_that_passed_while_the_machine_slept_count_as_missed():
    assert due("@hourly", "UTC", 0, 0, 5 * 3600 + 600, catch_up=2) == [4 * 3600, 5 * 3600]


def test_a_clock_that_is_set_back_repeats_nothing():
    assert due("* * * * *", "UTC", 6000, 0, 3000, catch_up=5) == []
    assert latest("* * * * *", "UTC", 6000, 3000, 5) == []
