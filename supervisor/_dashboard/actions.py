"""What a person does to a run. With no daemon, the dashboard then waits for it, so that it runs."""

from __future__ import annotations

import concurrent.futures
import threading
from typing import Literal

import msgspec

from actors._common.errors import StoreError, UsageError
from actors._journal.core.events import Run
from actors._journal.stores.address import Address
from supervisor._client.client import Client
from supervisor._client.internal import InternalClient
from supervisor._control import protocol as p
from supervisor._dashboard import caps, repeats, results
from supervisor._dashboard.parameters import Json, Number, Seq
from supervisor._views.repeats import effects, effects_of_retry
from supervisor._views.results import RepeatedEffect

_ANSWER_S = 150.0
_WAITS = 64
_WAIT_S = 24 * 3600.0


class Parking(msgspec.Struct, forbid_unknown_fields=True):
    """A parked run, as a person saw it."""

    id: str
    attempt: int


class Action(msgspec.Struct, forbid_unknown_fields=True):
    """``number``, ``seq``, ``parked`` and ``repeats`` say what the person was looking at."""

    # "retry" makes a call in doubt again, and "retry_run" gives a finished run its successor.
    verb: Literal[
        "approve", "deny", "done", "retry", "fail", "resume", "cancel", "fork", "retry_run"
    ]
    id: str
    user: str = ""
    number: Number = 0  # The run's. Its id may pass to another run once it is pruned.
    step: str | None = None
    seq: Seq = 0  # The request, or where to fork.
    parked: Parking | None = None  # For "resume": this run, or a descendant that its cap holds up.
    repeats: str = ""  # The digest of the calls that a fork or a retry may make again.
    text: str = ""  # A reason, a result in JSON, or a fork's id.
    by: str = ""  # Who answers a request for approval.
    caps: dict[str, float] = {}


class Actions:
    """Carries out actions, and keeps the clients that wait for their runs afterwards."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._lock = threading.Lock()
        self._waits: dict[Client, threading.Thread] = {}

    def act(self, action: Action) -> Json:
        client = InternalClient(self._address.name, action.user, timeout_s=_ANSWER_S)
        waiting = False
        try:
            id = _perform(client, action)
            daemon = client.reached_daemon
            waiting = not daemon and self._wait_for(client, id)
            return {"id": id, "by": "daemon" if daemon else "dashboard" if waiting else None}
        except TimeoutError:
            raise StoreError("the supervisor has not answered; the action may yet happen") from None
        finally:
            if not waiting:
                client.close()

    def close(self) -> None:
        """The runs that only the dashboard waits for drain, and stay resumable."""
        with self._lock:
            waits = dict(self._waits)
        with concurrent.futures.ThreadPoolExecutor(_WAITS) as pool:
            pool.map(Client.close, waits)
        for thread in waits.values():
            thread.join()

    def _wait_for(self, client: InternalClient, id: str) -> bool:
        """Wait for the run in the background, and for its ancestors, which may be waiting on it.

        Returns False if the dashboard already has too many waits.
        """
        with client.reader.reading_run(id) as (store, run):
            lineage = [run, *filter(None, map(store.run, run.ancestors))]

        def wait(answers: list[concurrent.futures.Future[p.Answer]]) -> None:
            with client:
                concurrent.futures.wait(answers, _WAIT_S)
            with self._lock:
                del self._waits[client]

        with self._lock:
            if len(self._waits) >= _WAITS:
                return False
            answers = [client.wait_in_background(each.id) for each in lineage]
            self._waits[client] = threading.Thread(target=wait, args=[answers], daemon=True)
            self._waits[client].start()
        return True


def _perform(client: InternalClient, action: Action) -> str:
    """Returns the id of the run to wait for, which for a fork or a retry is the new one."""
    id = action.id
    with client.reader.reading_run(id) as (_, run):  # An unknown id should create no store.
        if action.number not in (0, run.number):
            raise UsageError(f"run {id!r} was pruned, and another run now has its id")
    match action.verb:
        case "fork":
            return _fork(client, action)
        case "retry_run":
            return _retry(client, action, run)
        case "cancel":
            client.cancel(id)
        case "resume":
            _resume(client, action)
        case _:
            _answer(client, action)
    return id


def _fork(client: InternalClient, action: Action) -> str:
    repeats.check_fork_point(client.reader, action.id, action.seq)
    if action.repeats:
        _check_seen(action, effects(client.reader, action.id, action.seq))
    return client.fork_quietly(action.id, action.seq, action.text.strip() or None, None)["id"]


def _retry(client: InternalClient, action: Action, run: Run) -> str:
    if run.successor:
        raise UsageError(f"run {run.id!r} has already been retried")
    _check_seen(action, effects_of_retry(client.reader, run.id))
    return client.retry_quietly(run.id)["id"]


def _check_seen(action: Action, found: list[RepeatedEffect]) -> None:
    if action.repeats != repeats.digest(found):
        raise UsageError(
            f"the calls of run {action.id!r} that may be repeated are not those that were shown; "
            "go back, and look at them again"
        )


def _resume(client: InternalClient, action: Action) -> None:
    with client.reader.reading_run(action.id) as (store, run):
        seen = action.parked
        parked = store.find(run.user, seen.id) if seen else run
        if seen and not (parked and (parked.status, parked.attempt) == ("parked", seen.attempt)):
            raise UsageError(f"run {seen.id!r} has gone on since this was shown")
        caps.check(run, action.caps, caps.reached(store, parked or run))
    client.unpark(action.id, action.caps)


def _answer(client: InternalClient, action: Action) -> None:
    id, step, seq = action.id, action.step, action.seq
    with client.reader.reading_run(id) as (store, run):
        if (run.unsettled | run.asking).get(step or "") != seq:
            raise UsageError(f"that question of run {id!r} has already been answered")
        question = store.event(run.number, seq)
    if action.verb in ("approve", "deny"):
        approved, by = action.verb == "approve", action.by.strip() or "the dashboard"
        client.answer_approval(id, approved, action.text, step, seq, by)
    elif action.verb == "done":
        client.resolve(id, done=results.parse(action.text, question), step=step, seq=seq)
    elif action.verb == "retry":
        client.resolve(id, retry=True, step=step, seq=seq)
    elif action.text.strip():
        client.resolve(id, fail=action.text, step=step, seq=seq)
    else:
        raise UsageError(f"give the message of the error that {question.name} is to fail with")
