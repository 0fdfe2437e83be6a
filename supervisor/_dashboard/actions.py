"""What a person does to a run. With no daemon, the dashboard then waits for it, so that it runs."""

from __future__ import annotations

import concurrent.futures
import json
import os
import threading
from typing import Literal

import msgspec

from actors._common.errors import StoreError, UsageError
from actors._common.units import CAPS, caps_of
from actors._journal.core import commands as c
from actors._journal.stores.address import Address
from supervisor._client import fork as forking
from supervisor._client import resolving
from supervisor._client.client import Client
from supervisor._client.commands import MISSING, Operation
from supervisor._control import protocol as p
from supervisor._dashboard.queries import Seq
from supervisor._views.shapes import View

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
    caps: dict[str, float] = {}


class Desk:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._lock = threading.Lock()
        self._waits: dict[Client, threading.Thread] = {}

    def act(self, action: Action) -> View:
        client, waiting = Client(self._address.name, action.user), False
        try:
            id = client._drive(_verb(client, action), timeout_s=_ANSWER_S) or action.id
            daemon = bool(client._session and client._session.daemon)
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

    def _wait_for(self, client: Client, id: str) -> bool:
        """For its ancestors too, since they may have been waiting on it."""
        with client._reader.reading_run(id) as (store, run):
            lineage = [run, *filter(None, map(store.run, run.ancestors))]

        def wait(answers: list[concurrent.futures.Future[p.Answer]]) -> None:
            with client:
                concurrent.futures.wait(answers, _WAIT_S)
            with self._lock:
                del self._waits[client]

        with self._lock:
            if len(self._waits) >= _WAITS:
                return False
            answers = [client._ask(p.Wait(r.user, r.id, dict(os.environb))) for r in lineage]
            self._waits[client] = threading.Thread(target=wait, args=[answers], daemon=True)
            self._waits[client].start()
        return True


def _verb(client: Client, action: Action) -> Operation[str | None]:
    """Returns the id of the run that it made, if any."""
    verbs, id, step = client._commands, action.id, action.step
    with client._reader.reading_run(id) as (_, run):  # An unknown id should create no store.
        questions = run.unsettled | run.asking
    if action.verb == "fork":
        new_id = action.text or None
        fork = yield from forking.fork(verbs, client._reader, id, action.seq, new_id, None)
        return str(fork["id"])
    if action.verb == "cancel":
        yield from verbs.cancel(id)
    elif action.verb == "resume":
        if unknown := set(action.caps) - set(CAPS):
            raise UsageError(f"there is no cap {min(unknown)!r}; the caps are {', '.join(CAPS)}")
        answer = yield c.Resume(action.user, id, None, "", caps_of(**action.caps))
        if answer.refusal:
            raise UsageError(answer.refusal[1])
    elif questions.get(step or "") != action.seq:
        raise UsageError(f"that question of run {id!r} has already been answered")
    elif action.verb in ("approve", "deny"):
        yield from verbs.approve(id, action.verb == "approve", action.text, step, action.seq)
    else:
        done = _result(action.text) if action.verb == "done" else MISSING
        fail = action.text if action.verb == "fail" else None
        yield from resolving.resolve(
            action.user, id, done, action.verb == "retry", fail, step, action.seq
        )
    return None


def _result(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        hint = 'a string needs quotes, as in "sent"'
        raise UsageError(f"the result is not valid JSON: {error}; {hint}") from None
