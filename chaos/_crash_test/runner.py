"""Runs a user's actor, one run at a time, and stands in for the person whom a parked run needs."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import wait
from datetime import datetime
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from actors import UsageError
from actors._common import codec
from actors._journal.core.commands import Submit
from actors._journal.core.events import FINISHED
from chaos._common.crash_points import Numbering, Spot, open_points
from chaos._common.environment import overriding
from chaos._common.processes import Member, Tree, open_tree, wait_until
from chaos._crash_test.record import ROOT, Blow, Record, Stop, Visit
from chaos._trial.driver import in_thread
from supervisor.api import Client, connect

if TYPE_CHECKING:
    from actors import Actor
    from supervisor._client.commands import Operation

_LOOK_S = 0.25
_EXIT_TIMEOUT_S = 15.0
_MOST_ANSWERS = 5  # To one step.


class Striker:
    """Hears the crash points of the current run, and deals its blows."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._lock = threading.Lock()
        self.begin(Record(""), ())

    def begin(self, record: Record, blows: Sequence[Blow]) -> None:
        with self._lock:
            self._record, self._number = record, Numbering()
            self._blows = {blow.spot: blow for blow in blows}

    def on_visit(self, pid: int, spots: list[Spot]) -> None:
        with self._lock:
            spots, record = [self._number(spot) for spot in spots], self._record
            blow = next((self._blows.pop(x) for x in spots if x in self._blows), None)
            victim = self._tree.member(pid) if blow else None
            killed = False
            if blow and victim and blow.delay_s:
                timer = threading.Timer(blow.delay_s, self._strike_later, [record, blow, victim])
                timer.daemon = True
                timer.start()
            elif blow and victim and (killed := self._tree.kill(victim)):
                record.landed.append(blow)
            record.visits += [Visit(spot, pid, time.monotonic(), killed) for spot in spots]

    def _strike_later(self, record: Record, blow: Blow, victim: Member) -> None:
        with self._lock:
            if record is self._record and self._tree.kill(victim):
                record.landed.append(blow)


class Bench:
    """Every run has the same id and the same seed, so that two of them can be compared."""

    def __init__(
        self,
        store: str,
        striker: Striker,
        target: Actor[Any] | str,
        input: Mapping[str, Any] | None,
        timeout_s: float,
    ) -> None:
        self.records: list[Record] = []  # The first is of the undisturbed run.
        self._store, self._striker, self._timeout_s = store, striker, timeout_s
        self._target, self._input = target, input
        self._seed = os.urandom(16).hex()
        self._client: Client | None = None

    def play(self, blows: Sequence[Blow] = ()) -> Record:
        record = Record(f"run-{len(self.records)}")
        self._striker.begin(record, blows)
        client = connect(store=self._store, user=record.user)
        previous, self._client = self._client, client
        try:
            client._drive(
                _seeded(client._commands.start(self._target, self._input, ROOT), self._seed)
            )
        finally:
            _close(previous)  # Only now, so that the supervisor and the imported app stay.
        self.records.append(record)
        record.stop = self._attend(client, record)
        self._striker.begin(Record(""), ())
        self._read_logs(client, record)
        self._clear(client)
        return record

    def close(self) -> None:
        _close(self._client)

    def _attend(self, client: Client, record: Record) -> Stop | None:
        """Watch every run of the family: one that waits for mail is not told that another parked."""
        answers: Counter[tuple[str, str]] = Counter()
        waiter, began, before = in_thread(lambda: client.wait(ROOT)), time.monotonic(), None
        while True:
            wait([waiter], _LOOK_S)
            rows = client.list()
            if rows[0]["status"] == "completed":
                return None
            if rows[0]["status"] in FINISHED:
                return Stop("failed", ROOT, rows[0]["error"] or "it was cancelled")
            live = [client.show(x["id"]) for x in rows if x["status"] not in FINISHED]
            for run in live:
                if run["status"] == "parked" and not self._answer(client, record, run, answers):
                    return Stop(run["reason"], run["id"], run["detail"] or "")
            if live and live == before and (stop := self._asleep(live)):
                return stop
            before = live
            heard = record.visits[-1].time if record.visits else began
            if time.monotonic() > heard + self._timeout_s:
                return Stop("silent", ROOT, f"no step began or ended for {self._timeout_s:g} s")
            if waiter.done():
                waiter = in_thread(lambda: client.wait(ROOT))

    def _asleep(self, live: list[dict[str, Any]]) -> Stop | None:
        if any(run["status"] != "waiting" for run in live):
            return None
        alarms = [datetime.fromisoformat(x["wake_at"]).timestamp() for x in live if x["wake_at"]]
        if not alarms:
            return Stop("waiting", live[-1]["id"], "it waits for a message that nobody sends")
        if (left_s := min(alarms) - time.time()) > self._timeout_s:
            return Stop("waiting", live[-1]["id"], f"it sleeps for another {left_s:.0f} s")
        return None

    def _answer(
        self, client: Client, record: Record, run: dict[str, Any], answers: Counter[tuple[str, str]]
    ) -> bool:
        """False if the run needs more than an approval or a word on a step in doubt."""
        id, approval = run["id"], run["reason"] == "approval"
        calls = run["approvals"] if approval else run["in_doubt"]
        if run["reason"] not in ("approval", "in_doubt") or not calls:
            return False
        for step in (call["step"] for call in calls):
            answers[id, step] += 1
            if answers[id, step] > _MOST_ANSWERS * (1 + len(record.landed)):
                return False
            with contextlib.suppress(UsageError):  # Its parent may just have cancelled it.
                if approval:
                    client.approve(id, step=step)
                else:
                    client.resolve(id, step=step, **self._resolution(client, record, id, step))
        return True

    def _resolution(self, client: Client, record: Record, id: str, step: str) -> dict[str, Any]:
        """A call that finished lost its result, so it gets that of the same undisturbed call."""
        record.logs[id] = list(client._reader.events(id))
        calm = self.records[0]
        mine, theirs = (x.events(id, step, "step_started")[-1:] for x in (record, calm))
        same = [(x.name, x.value) for x in mine] == [(x.name, x.value) for x in theirs]
        results = calm.events(id, step, "step_completed")
        first_time = not record.events(id, step, "step_resolved")
        if record.returned(id, step) and same and results and first_time:
            return {"done": codec.decode(results[0].value or b"")}
        return {"retry": True}

    def _read_logs(self, client: Client, record: Record) -> None:
        record.logs = {x["id"]: list(client._reader.events(x["id"])) for x in client.list()}

    def _clear(self, client: Client) -> None:
        """Leave nothing running that could be taken for a part of the next run."""
        for row in client.list():
            if row["status"] not in FINISHED:
                with contextlib.suppress(UsageError):  # It ended meanwhile.
                    client.cancel(row["id"])
        wait_until(lambda: all(x["status"] != "running" for x in client.list()), _EXIT_TIMEOUT_S)


def _seeded(start: Operation[str], seed: str) -> Operation[None]:
    """Fix `ctx.random` and `ctx.uuid`. Idempotency keys still differ from run to run."""
    with contextlib.suppress(StopIteration):
        question = next(start)
        while True:
            if isinstance(question, Submit):
                question = replace(question, origin=replace(question.origin, seed=seed))
            question = start.send((yield question))


def _close(client: Client | None) -> None:
    if client:
        wait([in_thread(client.close)], _EXIT_TIMEOUT_S)


@contextlib.contextmanager
def open_bench(
    store: str, target: Actor[Any] | str, input: Mapping[str, Any] | None, timeout_s: float
) -> Iterator[Bench]:
    with open_tree() as tree:
        striker = Striker(tree)
        with open_points(striker.on_visit) as armed, overriding(armed):
            bench = Bench(store, striker, target, input, timeout_s)
            try:
                yield bench
            except KeyboardInterrupt:
                tree.kill_all()  # Rather than wait for a tool, as closing would.
                raise
            finally:
                striker.begin(Record(""), ())
                bench.close()
