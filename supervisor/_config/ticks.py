"""When a schedule ticks. Instants are seconds since the epoch, and no clock is read here."""

from __future__ import annotations

import datetime as dt
import zoneinfo
from collections.abc import Iterator

from cronsim import CronSim, CronSimError

from actors._common.errors import UsageError
from actors._common.text import suggest

ON_TIME_S = 60.0  # A tick that a running daemon reaches later than this was missed.

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def check_zone(name: str) -> None:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        hint = suggest(name, sorted(zoneinfo.available_timezones()))
        raise UsageError(f"expected a zone like Europe/Paris, and found {name!r}{hint}") from None


def check_cron(cron: str) -> None:
    try:
        if following(cron, "UTC", 0) is None:
            raise UsageError(f"{cron!r} matches no date")
    except (CronSimError, ValueError) as error:
        raise UsageError(
            f"{str(error).lower()} in {cron!r}; expected minute, hour, day, month and weekday, "
            'such as "30 7 * * mon-fri"'
        ) from None


def following(cron: str, zone: str, after: float) -> int | None:
    return next(_after(cron, zone, after), None)


def latest(cron: str, zone: str, after: float, until: float, most: int) -> list[int]:
    """The last ``most`` ticks later than ``after`` and no later than ``until``, oldest first.

    The window grows back from ``until``, so the work does not depend on how long ago ``after`` is.
    """
    span_s = 1.0
    while True:
        ticks, start = [], max(after, until - span_s)
        for tick in _after(cron, zone, start):
            if tick > until:
                break
            ticks.append(tick)
        if len(ticks) >= most or start == after:
            return ticks[max(len(ticks) - most, 0) :]
        span_s *= 4


def due(cron: str, zone: str, done: float, up_since: float, now: float, catch_up: int) -> list[int]:
    """The ticks to start now, when those up to ``done`` have been dealt with."""
    missed_until = min(now, max(done, up_since, now - ON_TIME_S))
    missed = latest(cron, zone, done, missed_until, catch_up)
    return missed + latest(cron, zone, max(done, missed_until), now, int(ON_TIME_S))


def run_id(name: str, tick: int) -> str:
    """In UTC, where no hour comes twice."""
    return f"{name}@{dt.datetime.fromtimestamp(tick, dt.UTC):%Y-%m-%dT%H:%M:%SZ}"


def _after(cron: str, zone: str, after: float) -> Iterator[int]:
    start = dt.datetime.fromtimestamp(int(after), zoneinfo.ZoneInfo(zone))
    for moment in CronSim(_NICKNAMES.get(cron.strip().lower(), cron), start):
        # From inside an hour that repeats, cronsim can name a time in its first pass.
        if (tick := int(moment.timestamp())) > after:
            yield tick
            after = tick
