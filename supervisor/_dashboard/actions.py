"""What a person does to a run. With no daemon, the dashboard then waits for it, so that it runs."""

from __future__ import annotations

import concurrent.futures
import json
import threading
from typing import Literal

import msgspec

from actors._common.errors import StoreError, UsageError
from actors._common.units import CAPS
from actors._journal.stores.address import Address
from supervisor._client.client import Client
from supervisor._client.commands import MISSING
from supervisor._client.internal import InternalClient
from supervisor._control import protocol as p
from supervisor._dashboard.parameters import Json, Seq

_ANSWER_S = 150.0
_WAITS = 64
_WAIT_S = 24 * 3600.0


class Action(msgspec.Struct, forbid_unknown_fields=True):
    verb: Literal["approve", "deny", "done", "retry", "fail", "resume", "cancel", "fork"]
    id: str
    user: str = ""
    step: str | None = None
    seq: Seq = 0  # The request that the person saw, or where to fork.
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
    """Returns the id of the run to wait for, which for a fork is the new one."""
    id, step = action.id, action.step
    with client.reader.reading_run(id) as (_, run):  # An unknown id should create no store.
        open_calls = run.unsettled | run.asking
    if action.verb == "fork":
        return client.fork_quietly(id, action.seq, action.text or None, None)["id"]
    if action.verb == "cancel":
        client.cancel(id)
    elif action.verb == "resume":
        if unknown := set(action.caps) - set(CAPS):
            raise UsageError(f"there is no cap {min(unknown)!r}; the caps are {', '.join(CAPS)}")
        client.unpark(id, action.caps)
    elif open_calls.get(step or "") != action.seq:
        raise UsageError(f"that question of run {id!r} has already been answered")
    elif action.verb in ("approve", "deny"):
        approved, by = action.verb == "approve", action.by or "the dashboard"
        client.answer_approval(id, approved, action.text, step, action.seq, by)
    else:
        done = _result(action.text) if action.verb == "done" else MISSING
        fail = action.text if action.verb == "fail" else None
        retry = action.verb == "retry"
        client.resolve(id, done=done, retry=retry, fail=fail, step=step, seq=action.seq)
    return id


def _result(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        hint = 'a string needs quotes, as in "sent"'
        raise UsageError(f"the result is not valid JSON: {error}; {hint}") from None
