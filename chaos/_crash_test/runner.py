"""Runs a user's actor, one run at a time, and approves or resolves whatever parks it."""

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
from actors._journal.core.details import Suspended
from actors._journal.core.events import FINISHED
from chaos._common.crash_points import CrashSite, VisitCounter, open_points
from chaos._common.environment import overriding
from chaos._common.processes import OwnedProcess, OwnedProcesses, open_tree, wait_until
from chaos._crash_test.keys import SiteMatcher, usual_keys
from chaos._crash_test.record import ROOT, PlannedKill, RunRecord, Unfinished, Visit
from chaos._trial.driver import in_thread
from supervisor._views.results import RunReport
from supervisor.api import Client, connect

if TYPE_CHECKING:
    from actors import Actor
    from supervisor._client.commands import Operation

_LOOK_S = 0.25
_EXIT_TIMEOUT_S = 15.0
_MOST_ANSWERS = 5  # To one step.


class Killer:
    """Records each crash point that the current run reaches, and kills it at the planned ones."""

    def __init__(self, tree: OwnedProcesses) -> None:
        self._tree = tree
        self._lock = threading.Lock()
        self._pids: dict[str, int] = {}  # Of the latest visitor in each role.
        self.begin(RunRecord(""), ())

    def begin(
        self, record: RunRecord, planned: Sequence[PlannedKill], usual: Sequence[Visit] = ()
    ) -> None:
        with self._lock:
            self._record, self._number = record, VisitCounter()
            self._match = SiteMatcher(x.site for x in usual)
            self._planned = {kill.site: kill for kill in planned}

    def on_visit(self, pid: int, sites: list[CrashSite]) -> None:
        with self._lock:
            matched = [self._match(site) for site in sites]
            sites, record = [self._number(site) for site in sites], self._record
            kill = next((self._planned.pop(x) for x in matched if x in self._planned), None)
            self._pids |= {site.role: pid for site in sites}
            victim = self._tree.member(self._pids[kill.role]) if kill else None
            killed = False
            if kill and victim and kill.delay_s:
                timer = threading.Timer(kill.delay_s, self._kill_later, [record, kill, victim])
                timer.daemon = True
                timer.start()
            elif kill and victim and (killed := self._tree.kill(victim)):
                record.landed.append(kill)
            record.visits += [Visit(site, pid, time.monotonic(), killed) for site in sites]

    def _kill_later(self, record: RunRecord, kill: PlannedKill, victim: OwnedProcess) -> None:
        with self._lock:
            if record is self._record and self._tree.kill(victim):
                record.landed.append(kill)


class Runner:
    """Makes the runs of one test. All have the same id and seed, so that they can be compared."""

    def __init__(
        self,
        store: str,
        killer: Killer,
        target: Actor[Any] | str,
        input: Mapping[str, Any] | None,
        messages: Sequence[object],
        timeout_s: float,
    ) -> None:
        self.records: list[RunRecord] = []  # The first is of the undisturbed run.
        self._store, self._killer, self._timeout_s = store, killer, timeout_s
        self._target, self._input, self._messages = target, input, messages
        self._seed = os.urandom(16).hex()
        self._client: Client | None = None

    def run_once(self, planned: Sequence[PlannedKill] = ()) -> RunRecord:
        """Run the actor to its end, or until it cannot go on, with these kills."""
        record = RunRecord(f"run-{len(self.records)}")
        self._killer.begin(record, planned, self.records[0].visits if self.records else ())
        client = connect(store=self._store, user=record.user)
        previous, self._client = self._client, client
        try:
            client._drive(
                _seeded(client._commands.start(self._target, self._input, ROOT), self._seed)
            )
        finally:
            _close(previous)  # Only now, so that the supervisor and the imported app stay.
        # The run begins only when it is waited for. It then finds every message in its mailbox, so
        # the step that takes each does not depend on how long a recovery takes.
        for message in self._messages:
            client.send(ROOT, message)
        self.records.append(record)
        record.stop = self._wait_for_end(client, record)
        self._killer.begin(RunRecord(""), ())
        self._read_logs(client, record)
        if self._is_idle(record):
            record.stop, record.idle = None, True
        else:
            self._clear(client)
        return record

    def close(self) -> None:
        _close(self._client)

    def _is_idle(self, record: RunRecord) -> bool:
        """Whether it waits for more messages than the test has, as the undisturbed run did."""
        baseline, last = self.records[0], record.logs[ROOT][-1]
        return (
            bool(self._messages)
            and (record is baseline or baseline.idle)
            and record.stop is not None
            and record.stop.reason == "waiting"
            and last.kind == "run_suspended"
            and Suspended.of(last).mail
        )

    def _wait_for_end(self, client: Client, record: RunRecord) -> Unfinished | None:
        """None if the run completed. It polls every descendant, since one may park unnoticed."""
        answers: Counter[tuple[str, str]] = Counter()
        waiter, began, before = in_thread(lambda: client.wait(ROOT)), time.monotonic(), None
        while True:
            wait([waiter], _LOOK_S)
            rows = client.list()
            if rows[0]["status"] == "completed":
                client.wait(ROOT)  # The journal has yet to pass the point after its last commit.
                return None
            if rows[0]["status"] in FINISHED:
                return Unfinished("failed", ROOT, rows[0]["error"] or "it was cancelled")
            live = [client.show(x["id"]) for x in rows if x["status"] not in FINISHED]
            for run in live:
                if run["status"] == "parked" and not self._answer(client, record, run, answers):
                    return Unfinished(run["reason"] or "", run["id"], run["detail"] or "")
            if live and live == before and (stop := self._asleep(live)):
                return stop
            before = live
            heard = record.visits[-1].time if record.visits else began
            if time.monotonic() > heard + self._timeout_s:
                return Unfinished(
                    "silent", ROOT, f"no step began or ended for {self._timeout_s:g} s"
                )
            if waiter.done():
                waiter = in_thread(lambda: client.wait(ROOT))

    def _asleep(self, live: list[RunReport]) -> Unfinished | None:
        if any(run["status"] != "waiting" for run in live):
            return None
        alarms = [datetime.fromisoformat(x["wake_at"]).timestamp() for x in live if x["wake_at"]]
        if not alarms:
            return Unfinished("waiting", live[-1]["id"], "it waits for a message that nobody sends")
        if (left_s := min(alarms) - time.time()) > self._timeout_s:
            return Unfinished("waiting", live[-1]["id"], f"it sleeps for another {left_s:.0f} s")
        return None

    def _answer(
        self,
        client: Client,
        record: RunRecord,
        run: RunReport,
        answers: Counter[tuple[str, str]],
    ) -> bool:
        """Approve or resolve a parked run. False if it needs anything else, or parks too often."""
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

    def _resolution(self, client: Client, record: RunRecord, id: str, step: str) -> dict[str, Any]:
        """A call that finished lost its result, so it gets that of the same undisturbed call."""
        record.logs[id] = list(client._reader.events(id))
        baseline = self.records[0]
        usual = usual_keys(record.logs[id], baseline.logs.get(id, ())).get(step, step)
        mine = record.events(id, step, "step_started")[-1:]
        theirs = baseline.events(id, usual, "step_started")[-1:]
        same = [(x.name, x.value) for x in mine] == [(x.name, x.value) for x in theirs]
        results = baseline.events(id, usual, "step_completed")
        first_time = not record.events(id, step, "step_resolved")
        if record.returned(id, step) and same and results and first_time:
            return {"done": codec.decode(results[0].value or b"")}
        return {"retry": True}

    def _read_logs(self, client: Client, record: RunRecord) -> None:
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
def open_runner(
    store: str,
    target: Actor[Any] | str,
    input: Mapping[str, Any] | None,
    messages: Sequence[object],
    timeout_s: float,
) -> Iterator[Runner]:
    with open_tree() as tree:
        killer = Killer(tree)
        with open_points(killer.on_visit) as armed, overriding(armed):
            runner = Runner(store, killer, target, input, messages, timeout_s)
            try:
                yield runner
            except KeyboardInterrupt:
                tree.kill_all()  # Rather than wait for a tool, as closing would.
                raise
            finally:
                killer.begin(RunRecord(""), ())
                runner.close()
