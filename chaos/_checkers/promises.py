"""Pure functions that judge a history. They import nothing from the system that they judge."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import msgspec

from chaos._checkers import streams, tree
from chaos._checkers.faults import (
    FaultIndex,
    doubt_matches_a_fault,
    no_collateral_death,
    no_early_timer,
    no_needless_doubt,
    no_surviving_descendant,
    one_live_process,
    recorded_step_never_reruns,
)
from chaos._common.history import GENERATED, ModelRequest, Note, TrialHistory, TrialRun

Verdict = Literal["pass", "fail", "unknown"]
_Checker = Callable[[TrialRun, list[Note]], Iterator[str]]
_ModelChecker = Callable[[TrialRun, list[Note], list[ModelRequest]], Iterator[str]]
_PeerChecker = Callable[[TrialRun, list[Note], list[Note]], Iterator[str]]

_TERMINAL = ("run_completed", "run_failed", "run_cancelled")
_OUTCOMES = ("step_completed", "step_failed")


@dataclass(frozen=True)
class Violation:
    check: str
    run: str | None
    message: str


def contiguous_log(run: TrialRun, notes: list[Note]) -> Iterator[str]:
    for place, event in enumerate(run.log, 1):
        if event.seq != place:
            yield f"event {place} of the log is numbered {event.seq}"
            return


def one_completion(run: TrialRun, notes: list[Note]) -> Iterator[str]:
    endings = [event.kind for event in run.log if event.kind in _TERMINAL]
    if endings != ["run_completed"]:
        yield f"the log should hold one run_completed, and holds {endings or 'no ending'}"
    elif run.log[-1].kind != "run_completed":
        yield f"{run.log[-1].kind} comes after run_completed"


def one_outcome_a_step(run: TrialRun, notes: list[Note]) -> Iterator[str]:
    outcomes = Counter(x.step for x in run.log if x.step and x.kind in _OUTCOMES)
    for step, count in outcomes.items():
        if count > 1:
            yield f"the log holds {count} outcomes of step {step}"


def right_result(run: TrialRun, notes: list[Note]) -> Iterator[str]:
    if run.error is not None:
        yield f"the client got no result: {run.error}"
        return
    result = run.result
    if run.expected.field and isinstance(result, dict):
        result = result.get(run.expected.field)
    if result not in run.expected.results:
        yield f"the result is {result!r}, not {' or '.join(map(repr, run.expected.results))}"
    for event in run.log:
        if event.kind == "run_completed" and event.value != run.result:
            yield f"the client got {run.result!r}, but the log holds {event.value!r}"


def no_repeated_effect(run: TrialRun, notes: list[Note]) -> Iterator[str]:
    effects = Counter(x.key for x in notes if x.kind == "effect" and x.guarantee != "idempotent")
    for key, count in effects.items():
        if count > 1:
            yield f"the at-most-once effect {key} happened {count} times"


def no_lost_effect(run: TrialRun, notes: list[Note]) -> Iterator[str]:
    happened = {note.key for note in notes if note.kind == "effect"}
    if run.error is None:
        for key in run.expected.effects:
            if key not in happened:
                yield f"the run completed, but the effect {key} never happened"


def faithful_replay(run: TrialRun, notes: list[Note]) -> Iterator[str]:
    returned = _values(notes, "effect")
    for key, values in _values(notes, "seen").items():
        if len(values) > 1:
            yield f"the actor saw {key} change between attempts: {sorted(values)}"
        elif key in returned and not values <= returned[key]:
            yield f"the actor saw {min(values)!r} for {key}, which its tool never returned"


def stable_idempotency_keys(run: TrialRun, notes: list[Note]) -> Iterator[str]:
    pairs = {(note.key, note.idempotency_key) for note in notes if note.kind == "began"}
    for key, count in sorted(Counter(key for key, _ in pairs).items()):
        if count > 1:
            yield f"{key} was tried under {count} idempotency keys"
    for shared, count in Counter(idempotency_key for _, idempotency_key in pairs).items():
        if count > 1:
            yield f"{count} steps share the idempotency key {shared}"


def acknowledged_is_kept(run: TrialRun, notes: list[Note]) -> Iterator[str]:
    """An actor is handed a result only once the journal has acknowledged it."""
    stored = {event.value for event in run.log if isinstance(event.value, str)}
    returned = _values(notes, "effect")
    for key, values in _values(notes, "seen").items():
        for value in sorted(values & returned[key] - stored):
            yield f"the journal acknowledged {value!r} for {key}, and the store does not hold it"


def code_change_parks(run: TrialRun, notes: list[Note], mentions: list[Note]) -> Iterator[str]:
    told = [note.value for note in mentions if note.kind == "diverged"]
    if (tool := run.expected.diverges_at) and run.error is None and not told:
        yield f"its call of {tool} was edited away, and it went on without parking"
    for message in told:
        if tool not in message:
            yield f"it parked without naming its call of {tool}: {message}"


def faithful_mailbox(run: TrialRun, notes: list[Note]) -> Iterator[str]:
    outcomes = defaultdict(set)
    for note in notes:
        if note.kind == "received":
            outcome = f"letter {note.value} from {note.peer}" if note.peer else "a timeout"
            outcomes[note.key].add(outcome)
    for slot, found in outcomes.items():
        if len(found) > 1:
            yield f"receive {slot} changed between attempts: {sorted(found)}"


def delivered_in_order(run: TrialRun, notes: list[Note]) -> Iterator[str]:
    latest: dict[str, int] = {}
    for sender, number in dict.fromkeys(_deliveries(notes)):
        if number < latest.get(sender, number):
            yield f"letter {number} from {sender} came after letter {latest[sender]}"
        latest[sender] = number


def delivered_exactly_once(run: TrialRun, notes: list[Note], mentions: list[Note]) -> Iterator[str]:
    """`mentions` are the notes of others that name this run as their peer."""
    sent = {(note.run, int(note.key)) for note in mentions if note.kind == "sent"}
    delivered = Counter(_deliveries(notes))
    for (sender, number), count in delivered.items():
        if count > 1:
            yield f"letter {number} from {sender} was delivered {count} times"
    if run.error is None:
        for sender, number in sorted(sent - delivered.keys()):
            yield f"letter {number} from {sender} was acknowledged, and never delivered"
        for sender, number in sorted(delivered.keys() - sent):
            yield f"letter {number} from {sender} was delivered, and never acknowledged"


def one_child_a_spawn(run: TrialRun, notes: list[Note], mentions: list[Note]) -> Iterator[str]:
    given, started = defaultdict(set), defaultdict(set)
    for note in notes:
        if note.kind == "spawned":
            given[note.key].add(note.peer)
    for note in mentions:
        if note.kind == "born":
            started[note.key].add(note.run)
    for key in sorted({*given, *started, *run.expected.children}):
        if len(children := given[key] | started[key]) > 1:
            yield f"the spawn {key} has {len(children)} children: {sorted(children)}"
        elif run.error is None and not (given[key] and started[key]):
            yield f"the run completed, but its spawn {key} gave it no child that ran"


def recorded_turn_never_repeats(
    run: TrialRun, notes: list[Note], requests: list[ModelRequest]
) -> Iterator[str]:
    latest = 0
    for request in requests:
        if request.turn < latest:
            yield f"turn {request.turn} was requested after turn {latest}"
        elif request.acted_on:
            yield f"turn {request.turn} was requested again after one of its tools had run"
        latest = max(latest, request.turn)


def faithful_conversation(
    run: TrialRun, notes: list[Note], requests: list[ModelRequest]
) -> Iterator[str]:
    returned, told = _values(notes, "effect"), defaultdict(set)
    for request in requests:
        for key, value in request.results.items():
            told[key].add(value)
    for key, values in told.items():
        if len(values) > 1:
            yield f"the model saw {key} change between requests: {sorted(values)}"
        elif not values <= returned[key]:
            yield f"the model saw {min(values)!r} for {key}, which its tool never returned"


def no_uncounted_tokens(
    run: TrialRun, notes: list[Note], requests: list[ModelRequest]
) -> Iterator[str]:
    billed = sum(request.billed_tokens for request in requests)
    if run.error is None and run.counted_tokens < billed:
        yield f"the run counts {run.counted_tokens} tokens, but the mock billed {billed}"


def _deliveries(notes: list[Note]) -> list[tuple[str, int]]:
    """Sender and number of each letter, in the order received. A replayed receive counts once."""
    slots: dict[int, Note] = {}
    for note in notes:
        if note.kind == "received":
            slots.setdefault(int(note.key), note)
    return [(note.peer, int(note.value)) for _, note in sorted(slots.items()) if note.peer]


def _strays(history: TrialHistory) -> list[str]:
    """Runs in the store that nobody asked for. A spawn may have made one that never started."""
    known = {run.id for run in history.runs}
    known |= {note.peer for note in history.witness if note.kind == "spawned"}
    settled = all(run.error is None for run in history.runs)
    return [id for id in history.stored_ids if settled and id not in known]


def _values(notes: list[Note], kind: str) -> dict[str, set[str]]:
    values = defaultdict(set)
    for note in notes:
        if note.kind == kind:
            values[note.key].add(note.value)
    return values


CHECKERS: tuple[_Checker, ...] = (
    contiguous_log,
    one_completion,
    one_outcome_a_step,
    right_result,
    no_repeated_effect,
    no_lost_effect,
    faithful_replay,
    stable_idempotency_keys,
    acknowledged_is_kept,
    faithful_mailbox,
    delivered_in_order,
)
PEER_CHECKERS: tuple[_PeerChecker, ...] = (
    delivered_exactly_once,
    one_child_a_spawn,
    code_change_parks,
)
FAULT_CHECKERS = (
    doubt_matches_a_fault,
    no_collateral_death,
    no_early_timer,
    recorded_step_never_reruns,
    one_live_process,
    no_needless_doubt,
    no_surviving_descendant,
)
MODEL_CHECKERS: tuple[_ModelChecker, ...] = (
    recorded_turn_never_repeats,
    faithful_conversation,
    no_uncounted_tokens,
)

# Every check by name, with the promise that it guards.
PROMISES = {
    "acknowledged_is_kept": "P1",
    "contiguous_log": "P2",
    "one_completion": "P2",
    "one_outcome_a_step": "P2",
    "recorded_step_never_reruns": "P3",
    "faithful_replay": "P3",
    "recorded_turn_never_repeats": "P3",
    "faithful_conversation": "P3",
    "no_repeated_effect": "P4",
    "no_lost_effect": "P4",
    "stable_idempotency_keys": "P4",
    "no_needless_doubt": "P4",
    "doubt_matches_a_fault": "P4",
    "one_live_process": "P5",
    "no_surviving_descendant": "P5",
    "no_collateral_death": "P6",
    "no_uncounted_tokens": "P7",
    "delivered_exactly_once": "P8",
    "delivered_in_order": "P8",
    "faithful_mailbox": "P8",
    "code_change_parks": "P9",
    "right_result": "",
    "faithful_stream": "",
    "no_early_timer": "",
    "one_child_a_spawn": "",
    "no_stray_runs": "",
    "valid_requests": "",
    "sound_store": "",
    "no_leftovers": "",
}
DAEMON_CHECKS = tuple(checker.__name__ for checker in tree.CHECKERS)


def check(history: TrialHistory) -> list[Violation]:
    notes, mentions, requests = defaultdict(list), defaultdict(list), defaultdict(list)
    for note in history.witness:
        notes[note.run].append(note)
        mentions[note.peer].append(note)
    for request in history.requests:
        requests[request.run].append(request)
    predicted = [run for run in history.runs if run.workload != GENERATED]
    found = [
        Violation(checker.__name__, run.id, message)
        for run in predicted
        for checker in CHECKERS
        for message in checker(run, notes[run.id])
    ]
    found += [
        Violation(checker.__name__, run.id, message)
        for run in predicted
        for checker in PEER_CHECKERS
        for message in checker(run, notes[run.id], mentions[run.id])
    ]
    found += [
        Violation(checker.__name__, run.id, message)
        for run in predicted
        for checker in MODEL_CHECKERS
        for message in checker(run, notes[run.id], requests[run.id])
    ]
    faults = FaultIndex(history)
    found += [
        Violation(checker.__name__, run.id, message)
        for run in predicted
        for checker in FAULT_CHECKERS
        for message in checker(run, notes[run.id], faults)
    ]
    for run in (x for x in history.runs if x.workload == GENERATED):
        found += [Violation(name, run.id, message) for name, message in run.findings]
        found += [Violation("every_run_ends", run.id, run.error)] if run.error else []
    found += [
        Violation("faithful_stream", run.id, message)
        for run in history.runs
        if run.stream is not None and run.error is None
        for message in streams.problems(run.stream, msgspec.to_builtins(run.log))
    ]
    found += [
        Violation("valid_requests", x.run or None, f"the mock refused turn {x.turn}: {x.error}")
        for x in history.requests
        if x.status == 400
    ]
    found += [Violation("no_stray_runs", x, "nobody asked for this run") for x in _strays(history)]
    found += [Violation("no_collateral_death", None, text) for text in history.exits]
    found += [Violation("sound_store", None, problem) for problem in history.store_problems]
    found += [Violation("no_leftovers", None, f"still alive: {x}") for x in history.leftovers]
    return found + (_check_daemon(history.daemon) if history.daemon else [])


def _check_daemon(history: TrialHistory) -> list[Violation]:
    """Its runs are judged like any other, but the daemon is stopped while some are unfinished."""
    excused = {x.id for x in history.runs if not tree.must_complete(x, history.calm_at)}
    endings = (one_completion.__name__, right_result.__name__)
    found = [x for x in check(history) if not (x.run in excused and x.check in endings)]
    return found + [
        Violation(checker.__name__, None, message)
        for checker in tree.CHECKERS
        for message in checker(history)
    ]


def verdict(history: TrialHistory, violations: list[Violation]) -> Verdict:
    """A clean history proves nothing unless the kills that were asked for landed."""
    if violations:
        return "fail"
    landed = (
        history.landed >= max(history.faults_wanted, 1)
        and len(history.kills) >= history.kills_wanted
    )
    if history.daemon and len(history.daemon.kills) < history.daemon.kills_wanted:
        return "unknown"
    whole = not (history.sweep and history.sweep.missed)
    return "pass" if history.runs and landed and whole else "unknown"
