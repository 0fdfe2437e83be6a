"""The journal process: the one writer of a store on this host.

Why it exists
-------------
A step is durable only after a sync to disk, and one sync costs about as much for a hundred steps as
for one. So actors do not write to the store. Each sends requests down a pipe of its own, and this
process writes for all of them. Killing an actor therefore never interrupts a transaction, and the
rules in ``core.rules`` are applied in one place, to one request after another.

The supervisor starts this process, and hands it each actor's pipe with ``Adopt``. It ends when the
supervisor's pipe closes. It is a plain selector loop, because trio would halve its throughput.

Group commit
------------
Each pass of the loop reads all that the pipes hold, applies it as a batch
(``handlers.batch``), and then replies. Requests that arrive during the sync make up the next batch.
There is no timer: a lone request is written at once, and batches grow by themselves under load.

A pass makes one batch of each kind. Lease renewals go first and alone, so that a run which another
host has locked cannot cost this host its lease. Prunes go next, so that they do not wait behind a
write that does not fit the disk. Then come all other writes, and last the reads.

Invariants
----------
1. No reply or notification is sent before the commit that it reports is on disk.
2. The ordinary writes of one pipe are applied in the order in which they were sent.
3. Within a pass, actors' pipes are read before the supervisor's. So what an actor sent before it
   died is put ahead of the ``Release`` that ends its attempt and makes its writes stale.
4. Nothing is acknowledged once the store's files are found moved or replaced (``file_watch``).
5. Sending never blocks, so a process that stops reading holds up nobody else.

Resends
-------
This process holds nothing that a restart needs. If it dies, the supervisor starts another, and each
client sends its unanswered requests again, marked ``resent``. Some of those may have been committed
already. So a request has a number, ``op``, which is stored with the event that it writes, and the
handler of a resent request first looks for that event and repeats the reply. Commands that store no
``op`` are written so that doing them twice has the effect of once.

Notifications (``Changed``) are not resent. After a death, the supervisor reads the store again.

When the store cannot be written
--------------------------------
A full disk or a lost connection fails no request but a prune. Requests wait here and are tried
again, also marked ``resent``, because a commit that reported failure may have happened. ``Health``
tells the supervisor why. Past ``_BACKLOG`` waiting requests the pipes are no longer read.
"""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import sys
import time

from actors._common.clock import system_clock
from actors._common.errors import StoreError
from actors._journal.core.commands import Adopt, Prune, Renew, Request
from actors._journal.core.replies import Health
from actors._journal.handlers import dispatch, hosts
from actors._journal.handlers.batch import apply_batch
from actors._journal.process import sweep
from actors._journal.process.file_watch import Displaced, FileWatch, Overwritten
from actors._journal.process.full_disk import cannot_prune
from actors._journal.stores import sqlite
from actors._journal.stores.address import Address
from actors._journal.stores.errors import Contended, DiskFull, Inaccessible, ReadOnly, Unavailable
from actors._journal.stores.shared import SharedStore
from actors._journal.stores.store import Store
from actors._wire.channel import Channel, Closed

Peer = Channel[Request]
Work = list[tuple[Peer, Request]]

_RETRY_S = 0.1  # Between tries while the store cannot be written.
_APART_S = 0.3  # The longest that one pass spends giving senders separate transactions.
_OPEN_S = 60.0  # How long to wait for the previous journal to let go of the store.
_LOOK_S = 0.25  # Between looks at the store's files.
_FINAL_FLUSH_S = 3.0  # How long to go on sending before the process ends.
_BACKLOG = 20_000
_NOTICE_ROUNDS = 5
_HEALTHY = Health()


class JournalServer:
    """The loop. ``watch`` may be left out if nobody will move the store's files."""

    def __init__(self, store: Store, supervisor: Peer, watch: FileWatch | None = None) -> None:
        self._store = store
        self._watch = watch
        self._supervisor = supervisor
        self._selector = selectors.DefaultSelector()
        self._selector.register(supervisor, selectors.EVENT_READ, supervisor)
        self._writes: Work = []
        self._reads: Work = []
        self._renewals: Work = []
        self._prunes: Work = []
        self._health = _HEALTHY
        self._shared = store if isinstance(store, SharedStore) else None
        self._listener: tuple[int, int] | None = None

    def serve(self) -> None:
        """Returns when the supervisor is gone. Raises ``Displaced`` if the store is."""
        look_at = 0.0
        while self._supervisor.fileno() >= 0:
            if self._watch and (now := time.monotonic()) >= look_at:
                self._watch.check(thorough=True)
                look_at = now + _LOOK_S
            stalled = len(self._writes) + len(self._reads) + len(self._renewals) + len(self._prunes)
            if stalled > _BACKLOG and not self._supervisor.hung_up():
                time.sleep(_RETRY_S)
            else:
                ready = self._selector.select(_RETRY_S if stalled else _LOOK_S)
                if not (ready or stalled):
                    continue
                # The supervisor goes last; see invariant 3.
                if len(ready) > 1:
                    ready.sort(key=lambda item: item[0].data is self._supervisor)
                for key, events in ready:
                    if key.data is not None:
                        self._attend(key.data, events)
            self._work()
            if self._shared:
                self._listen(self._shared)

    def _listen(self, store: SharedStore) -> None:
        """Pass on what other hosts have changed. What is lost here, the supervisor polls for."""
        with contextlib.suppress(Unavailable):
            for _ in range(_NOTICE_ROUNDS):  # More notices may arrive during the query.
                if not (notices := store.heard()):
                    break
                with store.transaction(write=False):
                    changes = list(hosts.changes(store, notices))
                for change in changes:
                    self._post(self._supervisor, change)
        if (listener := store.listener()) != self._listener:
            if self._listener:
                self._selector.unregister(self._listener[0])
            if listener:
                self._selector.register(listener[0], selectors.EVENT_READ)
            self._listener = listener

    def _attend(self, peer: Peer, events: int) -> None:
        """Send what a ready pipe will take, and sort the requests that it holds."""
        if events & selectors.EVENT_WRITE:
            peer.flush()
            if not peer.unsent:
                self._selector.modify(peer, selectors.EVENT_READ, peer)
        try:
            requests = peer.pull()
        except Closed:
            self._selector.unregister(peer)
            peer.close()
            return
        for request in requests:
            if isinstance(request.command, dispatch.READS):
                self._reads.append((peer, request))
            elif isinstance(request.command, Renew):
                self._renewals.append((peer, request))
            elif isinstance(request.command, Prune):
                self._prunes.append((peer, request))
            elif not isinstance(request.command, Adopt):
                self._writes.append((peer, request))
            elif peer.fds:
                actor: Peer = Channel(peer.fds.popleft(), Request)
                self._selector.register(actor, selectors.EVENT_READ, actor)

    def _work(self) -> None:
        """Apply all that is waiting. What the store cannot take now stays for the next pass."""
        health = _HEALTHY
        if self._renewals:
            self._renewals, health = self._write(self._renewals)
        if self._prunes:
            health = _worse(self._prune(), health)
        if self._writes and not health.trouble:
            self._writes, health = self._write(self._writes)
        if self._reads:
            try:
                self._transact(self._reads, write=False)
                self._reads = []
            except Unavailable as error:
                health = _worse(_health_after(error), health)
        if health != self._health:
            self._health = health
            self._post(self._supervisor, health)

    def _prune(self) -> Health:
        """Pruning is how room is made, so a prune that has no room is refused, not kept waiting."""
        self._prunes, health = self._write(self._prunes)
        if health.disk_full and sqlite.checkpoint(self._store):
            self._prunes, health = self._write(self._prunes)
        if not health.disk_full:
            return health
        for peer, request in self._prunes:
            self._post(peer, cannot_prune(health.trouble, disk_full=True).reply(request.op))
        self._prunes = []
        return _HEALTHY

    def _write(self, work: Work) -> tuple[Work, Health]:
        """Returns what must be tried again, and why."""
        try:
            self._transact(work, write=True)
        except Unavailable as error:
            for _, request in work:
                request.resent = True  # A commit that reported failure may yet have happened.
            peers = list(dict.fromkeys(peer for peer, _ in work))
            if len(peers) == 1 or isinstance(error, Inaccessible):
                return work, _health_after(error)
            # One run's large value may be all that does not fit, and must not hold up the rest.
            return self._write_apart(work, peers)
        return [], _HEALTHY

    def _write_apart(self, work: Work, peers: list[Peer]) -> tuple[Work, Health]:
        """Give each sender a transaction of its own.

        It stops in time for the host's lease to be renewed. Senders that were not reached go first
        in the next pass.
        """
        deadline, health = time.monotonic() + _APART_S, _HEALTHY
        untried: Work = []
        failed: Work = []
        for peer in peers:
            own = [item for item in work if item[0] is peer]
            if time.monotonic() > deadline:
                untried += own
            else:
                left, why = self._write(own)
                failed, health = failed + left, _worse(health, why)
        return untried + failed, health

    def _transact(self, work: Work, *, write: bool) -> None:
        """Apply the requests, and only then tell anyone."""
        if self._watch and not self._watch.is_fresh:
            self._watch.check()
        applied = apply_batch(self._store, [x for _, x in work], system_clock, write=write)
        if write and self._watch:  # The store may have been moved during the commit.
            self._watch.check()
        for change in applied.changes:
            self._post(self._supervisor, change)
        for (peer, _), reply in zip(work, applied.replies, strict=True):
            self._post(peer, reply)

    def _post(self, peer: Peer, message: object) -> None:
        if peer.fileno() >= 0:
            peer.post(message)
            if peer.unsent:
                self._selector.modify(peer, selectors.EVENT_READ | selectors.EVENT_WRITE, peer)


def _health_after(error: Unavailable) -> Health:
    if isinstance(error, Contended):
        return _HEALTHY
    return Health(str(error), disk_full=isinstance(error, DiskFull))


def _worse(one: Health, other: Health) -> Health:
    """The one to report. Order does not affect it, so the report is steady from pass to pass."""
    return max(one, other, key=lambda health: (health.disk_full, health.trouble))


def _open(address: Address, supervisor: Peer, watch: FileWatch) -> Store:
    """Keep trying while the supervisor lives, and tell it each new reason for the delay."""
    told = ""
    while True:
        try:
            with contextlib.ExitStack() as stack:
                store = stack.enter_context(contextlib.closing(address.open(write=True)))
                watch.begin(store)
                stack.pop_all()
            return store
        except Unavailable as error:
            if isinstance(error, ReadOnly):
                raise StoreError(f"cannot write the store {address.name}: {error}") from None
            if str(error) != told:
                told = str(error)
                supervisor.post(Health(told, disk_full=isinstance(error, DiskFull)))
            if supervisor.hung_up():
                raise StoreError(str(error)) from None
            time.sleep(_RETRY_S)


def _sweep_held(address: Address, store: Store) -> None:
    """Kill what actors left behind. They die with the supervisor, but their children may not."""
    with contextlib.suppress(Unavailable):
        with store.transaction(write=False):
            held = store.held()
        for _ in range(200):
            if not sweep.sweep(address.path, held):
                break
            time.sleep(0.005)


def _serve(address: Address, store: Store, supervisor: Peer, watch: FileWatch) -> None:
    try:
        JournalServer(store, supervisor, watch).serve()
        if os.path.isdir(
            os.path.dirname(address.path)
        ):  # A memory store's folder is deleted at exit.
            watch.check()
    except Overwritten as change:
        _give_up(supervisor, change, watch.abandon())
        try:
            _sweep_held(address, store)  # As far as it can still be read.
        finally:
            _finish_sending(supervisor)
            os._exit(1)  # Closing the store would damage the database that is now in its file.
    except Displaced as change:
        _give_up(supervisor, change, watch.rescue(store))
    _sweep_held(address, store)


def _give_up(supervisor: Peer, change: Displaced, outcome: str) -> None:
    why = f"{change}, so nothing more is accepted. {outcome}"
    if supervisor.fileno() >= 0:
        supervisor.post(Health(why, fatal=True))
    else:
        print(f"perdure: {why}", file=sys.stderr)


def _finish_sending(supervisor: Peer) -> None:
    """The message that says why the journal ends may be queued behind a large reply."""
    deadline = time.monotonic() + _FINAL_FLUSH_S
    while supervisor.unsent and time.monotonic() < deadline:
        time.sleep(0.001)
        supervisor.flush()


def main() -> None:
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, signal.SIG_IGN)  # These begin a drain, which needs the journal.
    address = Address(sys.argv[1])
    supervisor: Peer = Channel(int(sys.argv[2]), Request)
    try:
        watch = FileWatch(address, _OPEN_S)
        with contextlib.closing(_open(address, supervisor, watch)) as store:
            supervisor.post(Health())
            _serve(address, store, supervisor, watch)
    except StoreError as error:
        supervisor.post(Health(str(error), fatal=True))
    _finish_sending(supervisor)
