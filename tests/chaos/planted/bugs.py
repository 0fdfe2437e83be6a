"""Bugs to plant: each is a piece of the runtime's source, and what to put in its place."""

import importlib.util
import json
from pathlib import Path
from typing import NamedTuple


class Bug(NamedTuple):
    module: str
    right: str
    wrong: str

    def source(self):
        return Path(importlib.util.find_spec(self.module).origin).read_text()

    def env(self):
        return planting(self)


def planting(*bugs):
    """The variables that plant the bugs in every process that inherits them."""
    for bug in bugs:
        if bug.source().count(bug.right) != 1:
            raise LookupError(f"{bug.module} must hold {bug.right!r} once; update the bug")
    return {"PYTHONPATH": str(Path(__file__).with_name("site")), "PLANTED_BUG": json.dumps(bugs)}


REPLY_BEFORE_COMMIT = Bug(
    "actors._journal.process.server",
    "applied = apply_batch(self._store, [x for _, x in work], system_clock, write=write)",
    """from actors._journal.handlers import batch
        peers = {id(request): peer for peer, request in work}
        apply = vars(batch).setdefault("right_apply", batch._apply)
        def apply_and_reply(txn, request, refused):
            self._post(peers[id(request)], apply(txn, request, refused))
        batch._apply = apply_and_reply
        applied = apply_batch(self._store, [x for _, x in work], system_clock, write=write)
        applied.replies[:] = work = []""",
)
NO_FSYNC = Bug("actors._journal.stores.sqlite", "synchronous = FULL", "synchronous = OFF")
NO_ATTEMPT_CHECK = Bug("actors._journal.core.rules", "    check_attempt(run, attempt)\n", "")
NO_INTENT = Bug("actors._engine.step", "intent is None or await self.record(intent)", "True")
NO_ORPHAN_SWEEP = Bug("actors._journal.process.sweep", "in linux.pids() if here else ()", "in ()")
RESENT_MESSAGE_IS_NEW = Bug(
    "actors._journal.handlers.messages",
    "txn.store.written_by(step.number, request.op, request.after)",
    "None",
)
REPLAY_SKIPS_RESULTS = Bug(
    "actors._spawner.supervised",
    "history = History(events)",
    "history = History([x for x in events if x.kind != 'step_completed'])",
)
RECONCILE_IGNORED = Bug(
    "actors._engine.tool_call", "if self._settings.reconcile is None:", "if True:"
)
KEY_CHANGES_WITH_ATTEMPT = Bug(
    "actors._journal.core.rules", "{run.nonce}/{step}", "{run.attempt}/{step}"
)
CUT_OFF_CALL_IS_FREE = Bug(
    "actors._journal.core.budget", "usage = plus(usage, _cut_off(reserve))", "pass"
)

# Bugs of the supervision tree, by the check that must catch them.
IN_THE_TREE = {
    "children_come_back": [
        Bug("supervisor._tree.actor_child", 'self._died |= what == "died"', "pass")
    ],
    "one_run_a_child": [
        Bug("supervisor._tree.actor_child", "int(generation or 1) + 1", "int(generation or 1) * 2")
    ],
    "restarts_follow_type": [
        Bug("supervisor._tree.actor_child", 'run.status == "completed"):', "False):")
    ],
    "restarts_follow_strategy": [
        Bug("supervisor._tree.policy", "spec.children[index:]", "spec.children[index : index + 1]")
    ],
    "program_never_twice": [
        Bug(
            "supervisor._tree.program_child",
            "await self._services.launcher.sweep(self._as_run(leader), urgent=True)",
            "pass",
        )
    ],
    # A tick's id differs between daemons, and each daemon begins again with the last tick.
    "no_repeated_tick": [
        Bug("supervisor._config.ticks", 'Z}"', "Z}-{__import__('os').getpid()}\""),
        Bug("supervisor._tree.schedules", "return int(done)", "return int(done) - 1"),
    ],
}

# Bugs of replay, which only some programs show. The generated programs must find each.
IN_REPLAY = {
    "arguments are copied at the try": Bug(
        "actors._engine.arguments", "= self._args, self._kwargs = self.fresh()", "= args, kwargs"
    ),
    "a keyed call leaves no record": Bug(
        "actors._engine.tool_call", "if not self._on_record and self._executing:", "if False:"
    ),
    "new calls start before an overdue timer fires": Bug(
        "actors._engine.branches",
        "not self.root.children or (self.quiet and not self._expects_outcome())",
        "True",
    ),
    "a loser unwinds as soon as its call settles": Bug(
        "actors._engine.step",
        "            event = await state.branches.wait_outcome(branch, key)\n",
        """            if branch.stopped:
                branch.stopped, branch.unwinding = False, True
                raise Stopped
            event = await state.branches.wait_outcome(branch, key)\n""",
    ),
    "asyncio timers are not recorded": Bug(
        "actors._asyncio.timers", "self._unwritten.append((reached, timer.id))", "pass"
    ),
    "a cancelled task hears before its call settles": Bug(
        "actors._asyncio.errands",
        "            self._on_cancel()\n",
        "            self._on_cancel()\n            return super().cancel(msg)\n",
    ),
    "a stream keeps the text of a dead attempt": Bug(
        "supervisor._views.stream", "if each == step or not step]", "if False]"
    ),
    "a held place is not counted": Bug(
        "actors._journal.handlers.places", "places.count(store, queue, State.HELD)", "0"
    ),
    "a retry takes no spare": Bug(
        "actors._engine.step", "if self._state.run.has_spares and await", "if False and await"
    ),
    "a batch is over one child early": Bug(
        "actors._journal.core.events", "self.failed == self.total", "self.failed >= self.total - 1"
    ),
    "a chat's interrupted turn forgets its message": Bug(
        "actors.agent._conversation", "self._leave(_WAS_STOPPED)", "self._give_up()"
    ),
    "a run that fails raises no alert": Bug(
        "actors._journal.handlers.sequels", ', "run_failed": "on_failed"}', "}"
    ),
    "a step in a loser's finally is dropped": Bug(
        "actors._engine.step", "if branch.may_clean_up and not branch.stopped:", "if False:"
    ),
}
