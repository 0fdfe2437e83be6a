"""Places in a queue, which each try of a tool and each model call that names the queue must hold.

A step *waits* in line, is *offered* a place when its turn comes, and *holds* it once its actor has
asked again. The offer wakes a run that has given up its process. A rate counts a call from when it is
held, so runs that are slow to start cannot bunch their calls. Places are no part of a run's log: they
go when the attempt does, and the next attempt asks anew.
"""

from __future__ import annotations

import math
from collections.abc import Collection

from msgspec.structs import replace

from actors._journal.core import commands as c
from actors._journal.core import rules
from actors._journal.core.commands import Request
from actors._journal.core.events import REARM, Event, Run
from actors._journal.core.replies import Changed, Outcome, Reply
from actors._journal.core.served import QueueLimits
from actors._journal.handlers import offers
from actors._journal.handlers.transaction import Transaction
from actors._journal.stores import places, pruning
from actors._journal.stores.places import Place, State
from actors._journal.stores.shared import SharedStore
from actors._journal.stores.store import Store

_OFFER_S = 30.0  # After this, a run that has not come for its place loses its turn.
_AT_ONCE = 200


def poll(txn: Transaction, command: c.Poll, request: Request) -> Outcome:
    """It gives an event once the step holds its place. That is named only if the queue is known."""
    step, queue, store = command.expect.step, command.expect.id, txn.store
    run = txn.numbered(step.number)
    rules.check_attempt(run, step.attempt)
    if queue not in run.queues:
        store.update(run, run := replace(run, queues=(*run.queues, queue)))
        txn.notifications.append(Changed(run, topics=[REARM]))  # So the daemon hears the name.
    _lock(store, queue)
    if (place := places.of_step(store, run.number, step.key)) and place.queue != queue:
        _drop(txn, run, [place])  # The code was edited.
    if place is None or place.queue != queue:
        places.add(store, run.number, step.key, queue, run.priority, txn.now)
    _move_line(txn, run, queue, asking=step.key)
    place, limits = places.of_step(store, run.number, step.key), _limits(store, queue)
    if place is None or place.state == State.WAITING:
        return Outcome(request.op, None)
    if place.state == State.OFFERED:
        places.set_state(store, place, State.HELD, txn.now)
        if limits and limits.rate:
            store.note_start(_calls_key(queue), txn.now, txn.now - limits.period_s)
            _move_line(txn, run, queue)  # Only now is it known when the rate will have room.
    return Outcome(request.op, Event("step_started", step.key, queue if limits else ""))


def free(txn: Transaction, command: c.Free, request: Request) -> Reply:
    run, store = txn.numbered(command.number), txn.store
    _lock(store, command.queue)
    if command.pause_s and txn.now + command.pause_s > paused_until(store, command.queue):
        store.set_mark(f"paused:{command.queue}", repr(txn.now + command.pause_s))
        for offered in places.first(store, command.queue, State.OFFERED, 1 << 30):
            places.set_state(store, offered, State.WAITING, 0)
    place = places.of_step(store, run.number, command.step)
    if place and run.attempt == command.attempt:
        _drop(txn, run, [place])
    return Reply(request.op)


def keep_only(txn: Transaction, run: Run, steps: Collection[str]) -> bool:
    """Give up the run's other places. Returns whether any of these steps need wait no longer."""
    for queue in sorted(run.queues):
        _lock(txn.store, queue)
    _drop(txn, run, [x for x in places.of_run(txn.store, run.number) if x.step not in steps])
    waiting = [x for x in places.of_run(txn.store, run.number) if x.state == State.WAITING]
    return len(waiting) < len(steps)


def move_lines(txn: Transaction) -> float | None:
    """Make the offers that time has made room for. Returns when more may be due."""
    times = []
    for queue in places.queues(txn.store):
        _lock(txn.store, queue)
        times.append(_offer(txn, queue, None))
    return min(filter(None, times), default=None)


def paused_until(store: Store, queue: str) -> float:
    return float(store.mark(f"paused:{queue}") or 0)


def _drop(txn: Transaction, run: Run, given_up: list[Place]) -> None:
    for place in given_up:
        places.drop(txn.store, place)
    for queue in {place.queue for place in given_up}:
        _move_line(txn, run, queue)


def _move_line(txn: Transaction, run: Run, queue: str, asking: str = "") -> None:
    if _offer(txn, queue, (run.number, asking)):
        txn.notifications.append(Changed(run, topics=[REARM]))


def _offer(txn: Transaction, queue: str, asking: tuple[int, str] | None) -> float | None:
    """Returns when time alone may move the line on, if any step is left waiting."""
    store, limits = txn.store, _limits(txn.store, queue) or QueueLimits()
    offered = []
    for place in places.first(store, queue, State.OFFERED, 1 << 30):
        if place.since + _OFFER_S > txn.now or (place.run, place.step) == asking:
            offered.append(place.since)
        else:
            places.drop(store, place)
            _tell(txn, place)
    room, times = float(_AT_ONCE), [since + _OFFER_S for since in offered]
    if limits.concurrency:
        room = min(room, limits.concurrency - places.count(store, queue, State.HELD) - len(offered))
    if limits.rate:
        count, first_at = places.recent_starts(store, _calls_key(queue), txn.now - limits.period_s)
        room = min(room, limits.rate - count - len(offered))
        times += [] if first_at is None else [first_at + limits.period_s]
    if (until := paused_until(store, queue)) > txn.now:
        room, times = 0, [until]
    line = places.first(store, queue, State.WAITING, (room := int(max(room, 0))) + 1)
    for place in line[:room]:
        places.set_state(store, place, State.OFFERED, txn.now)
        times.append(txn.now + _OFFER_S * (room < _AT_ONCE))
        if (place.run, place.step) != asking:
            _tell(txn, place)
    soonest = min(times, default=math.inf)
    return soonest if len(line) > room and soonest < math.inf else None


def _tell(txn: Transaction, place: Place) -> None:
    """A running run is not locked, since its own host may hold that lock and want the queue's."""
    run = pruning.run(txn.store, place.run)
    if run and not run.ended:
        txn.notify(run if run.status == "running" else txn.numbered(run.number), place.step)


def _limits(store: Store, queue: str) -> QueueLimits | None:
    return offers.queues(store).get(queue)


def _calls_key(queue: str) -> str:
    return f"{queue}\tcalls"  # Runs and calls are counted apart.


def _lock(store: Store, queue: str) -> None:
    if isinstance(store, SharedStore):
        store.lock(_calls_key(queue))
