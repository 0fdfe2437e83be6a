"""What a run's successor keeps of it, and what it tries again. No I/O, clock or randomness.

The successor replays its source's log up to the *cut*, which is just before the first failure that is
tried again. What the source did after that cannot be replayed, since the code may now take its steps
in another order or under other keys. So those outcomes become *spares*: a new step of the successor
takes the oldest spare with its name and arguments, in place of doing its work.

A step whose inputs are not recorded, such as a model call, may have depended on the failure. It is a
spare only if it provably did not, and then for the step with the same key alone.

A failure that the code handled stays a failure: if a second card was charged because the first was
declined, the first must not be tried again. The items of a map are the exception.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from actors._common import codec
from actors._journal.core import details, rules
from actors._journal.core.events import BATCH, LISTEN, OUTCOMES, RESULTS, Event, Run
from actors._journal.core.fork_prefix import is_within, map_of

# These steps are taken afresh: they only wait, or follow from other steps.
NEVER_SPARE = frozenset(
    {"ctx.race", "ctx.iterate", "ctx.receive", "agent.inbox", LISTEN, BATCH, RESULTS}
)
_REPLIES = ("agent.turn", "ctx.model_call")
# The errors with which our agent and the frameworks give up on a model's answer.
_BAD_ANSWERS = frozenset({
    "AgentError", "UnexpectedModelBehavior", "OutputRetriesExceeded", "ModelBehaviorError",
    "StructuredOutputValidationError",
})  # fmt: skip
_OF_TRIES = frozenset({
    "step_started", "step_keyed", "step_retrying", "step_timed_out", "step_in_doubt",
    "step_released", "step_resolved", "step_abandoned",
})  # fmt: skip
_NO_ARGUMENTS = codec.digest([()])
UNSUCCESSFUL = "\tagain"  # Ends the match of a child that had not completed.
BY_KEY = "@"  # Starts the match of a spare that is for one key alone.


class Spare(NamedTuple):
    match: str
    events: list[Event]  # An outcome, or what a call with none has to go on from.


class Plan(NamedTuple):
    spares: list[Spare]
    batches: list[str]  # The keys of the batches whose children are spares.
    redone: list[list[Event]]  # The events of each step that ended, and will be taken again.
    dependent: list[list[Event]]  # Likewise, but only if its arguments change with what failed.
    unfinished: list[str]  # The keys of the steps that had begun and not ended.


def failures(source: Run, end: Event, newest_first: Iterable[Event]) -> list[Event]:
    """The outcomes to try again, oldest first. It is given what a replay would read."""
    outcomes = list(_open_outcomes(newest_first))
    found = list(_failed_items(outcomes))
    if source.status == "failed":
        own = [each for each in outcomes if not _is_cancelled(each)]
        # A sleep in a parallel branch, with nothing after it, was most likely a race's time limit.
        limit = [x for x in own[:1] if x.name == "ctx.sleep" and re.search(r"\.\d+\.\d+$", x.step)]
        found += _fatal(details.Failed.of(end), own) or limit
        # The tasks that an asyncio body leaves behind are cancelled after it has failed.
        found += [each for each in outcomes if not own or each.seq > own[0].seq]
    return sorted({each.seq: each for each in found}.values(), key=lambda each: each.seq)


def cut(source: Run, retried: Sequence[Event], newest_first: Iterable[Event]) -> int:
    """The seq of the last event to replay.

    In an asyncio body, a timer that fired at the very end may be the timeout that failed the run.
    """
    first, unseen = retried[0].seq if retried else source.ended + 1, set[str]()
    for event in newest_first if source.status == "failed" else ():
        if event.kind == "timers_fired":
            first = min(first, event.seq)
        elif event.kind == "outcome_unseen":
            unseen.add(event.step.partition("#")[0])
        elif event.kind in OUTCOMES and not (_is_cancelled(event) or event.step in unseen):
            break
    return first - 1


def _failed_items(newest_first: list[Event]) -> Iterator[Event]:
    """Without those for which the code has since made the same call, and succeeded."""
    done = defaultdict[tuple[str, int], list[str]](list)
    for event in newest_first:
        later = done[event.name, event.digest]
        if not _is_failed_item(event):
            later += [event.step] * (event.kind == "step_completed")
        elif event.name != BATCH and later and follows(later[0], event.step):
            later.pop(0)
        else:
            yield event


def _open_outcomes(newest_first: Iterable[Event]) -> Iterator[Event]:
    """Without those that a loop's checkpoint has closed, or that lost a race."""
    closed: set[str] = set()
    winners: set[str] = set()
    for event in (each for each in newest_first if each.kind in OUTCOMES):
        if event.step in closed or (
            is_within(event.step, closed) and not is_within(event.step, winners)
        ):
            continue
        if event.name == "ctx.race":
            winners.add(f"{event.step}.{details.RaceWon.of(event).winner}")
        if event.name in ("ctx.iterate", "ctx.race"):
            closed.add(event.step)
        if event.name != "ctx.race":
            yield event


def _is_cancelled(outcome: Event) -> bool:
    return outcome.kind == "step_failed" and details.Cancelled.of(outcome).cancelled


def _is_failed_item(outcome: Event) -> bool:
    if (outcome.kind, outcome.name) == ("step_completed", BATCH):
        return details.BatchEnded.of(outcome).failed > 0
    is_item = bool(map_of(outcome.step) and outcome.digest)  # An agent's calls have no digest.
    return is_item and outcome.kind == "step_failed" and not _is_cancelled(outcome)


def _complaint(outcome: Event) -> str | None:
    """The message of the exception that an outcome raised in the code, if it raised one."""
    if outcome.kind == "step_failed":
        return details.Failed.of(outcome).message
    end = details.Awaited.of(outcome) if outcome.name == "child.result" else details.Awaited()
    return {"failed": end.error or "", "cancelled": "was cancelled"}.get(end.status)


def _fatal(error: details.Failed, newest_first: list[Event]) -> list[Event]:
    """The failures that nothing came after, and the latest that the run's error quotes."""
    last = [
        outcome
        for index, outcome in enumerate(newest_first)
        if _complaint(outcome) is not None
        and not any(follows(later.step, outcome.step) for later in newest_first[:index])
    ]
    said = f"{error.message}\n{error.traceback}"
    quoted = [next((x for x in newest_first if (text := _complaint(x)) and text in said), None)]
    if not last and error.type in _BAD_ANSWERS:
        quoted = [next((x for x in newest_first if x.name in _REPLIES), None)]
    return [*last, *filter(None, quoted)]


def follows(later: str, earlier: str) -> bool:
    """Whether a step may depend on one that ended before it. Only parallel branches cannot.

    A key's parts are by turns a position and a branch. A branch of ``gather`` is a number, and that
    of an asyncio task starts with "+". Others are iterations and names, which say nothing of order.
    """
    for depth, parts in enumerate(zip(later.split("."), earlier.split("."), strict=False)):
        if parts[0] != parts[1]:
            return depth % 2 == 0 or not all(x.isdecimal() or x.startswith("+") for x in parts)
    return True


def plan(source: Run, retried: Sequence[Event], events: Iterable[Event]) -> Plan:
    """``events`` are those after the cut, and those of the steps that were unfinished at it."""
    made, steps = Plan([], [], [], [], []), defaultdict[str, list[Event]](list)
    for event in events:
        key, is_mark, _ = event.step.partition("#")
        if key and (not is_mark or event.kind == "call_begun"):
            steps[key].append(event)
    seqs = {each.seq for each in retried}
    cleanup = _fatal_ones(retried)
    # The first failure of a map stands for its others, of which there may be thousands.
    retried = [*{map_of(each.step) or each.step: each for each in retried[::-1]}.values()]
    for key, own in steps.items():
        last = own[-1]
        if last.name == BATCH:
            made.batches.append(key)
        if last.name in NEVER_SPARE:
            continue
        if last.kind not in OUTCOMES:
            made.unfinished.append(key)
        by_key = not _is_digested(key, own)
        is_stale = _follows_any(key, last.seq, retried if by_key else cleanup)
        if last.kind in OUTCOMES and not (last.seq in seqs or is_stale or _must_be_new(last)):
            made.spares.append(Spare(_match(key, last, by_key), [last]))
            made.dependent.extend([own] * _follows_any(key, last.seq, retried))
            continue
        if last.kind in OUTCOMES:
            made.redone.append(own)
        is_same_call = last.seq in seqs or (last.kind not in OUTCOMES and not (by_key and is_stale))
        if is_same_call and (carried := _to_go_on_from(source, key, own)):
            made.spares.append(Spare(_match(key, carried[-1], by_key), carried))
    return made


def _fatal_ones(retried: Sequence[Event]) -> list[Event]:
    """What follows one of these was the code's cleanup, which the next try will need again."""
    return [each for each in retried if not _is_failed_item(each)]


def _follows_any(key: str, seq: int, failed: Sequence[Event]) -> bool:
    return any(each.seq < seq and follows(key, each.step) for each in failed)


def _is_digested(key: str, own: list[Event]) -> bool:
    """Whether its digest stands for all that it was given.

    A closure has more than its ``args``. A tool with no arguments that is safe to repeat most likely
    reads what earlier steps wrote.
    """
    event, is_once = own[-1], any(each.kind == "step_started" for each in own)
    is_named = "." in key and not map_of(key) and key.split(".")[-2][:1] not in "0123456789+"
    is_blind = event.digest == _NO_ARGUMENTS and (is_named or not is_once)
    return bool(event.digest) and event.name != "ctx.ask" and not is_blind


def _must_be_new(outcome: Event) -> bool:
    """Messages come again, and a reply goes to whoever asked."""
    took_mail = outcome.kind == "step_completed" and details.Received.of(outcome).mail
    return bool(took_mail) or outcome.name == "ctx.ask" or _is_cancelled(outcome)


def _to_go_on_from(source: Run, key: str, own: list[Event]) -> list[Event]:
    """A call keeps its idempotency key. One with no outcome keeps its tries too, and so its doubt."""
    tries = [each for each in own if each.kind in _OF_TRIES]
    if not tries:
        return []
    inherited = details.Keyed(rules.idempotency_key(source, key, own))
    first = inherited.event(key, tries[0].name, tries[0].digest)
    return [first] if own[-1].kind in OUTCOMES else [first, *tries]


def _match(key: str, event: Event, by_key: bool) -> str:
    return matches(key, event.name, event.digest)[by_key]


def matches(key: str, name: str, digest: int) -> tuple[str, str]:
    """What the spares that a step may take are filed under."""
    return f"{name}\t{digest}", f"{BY_KEY}{key}\t{name}\t{digest}"


def still_fits(match: str, retried: Sequence[Event]) -> bool:
    """Whether a spare that a successor never came to is still good for its own successor."""
    key = match.removeprefix(BY_KEY).partition("\t")[0]
    return not any(follows(key, each.step) for each in retried)


def child_match(actor: str) -> str:
    """With the digest of its input after it, what a child that is a spare is filed under."""
    return f"\tchild\t{actor}\t"


def comes_after(key: str, other: str) -> bool:
    """As ``follows``, by the keys alone: at a later position, or in a later iteration."""
    for depth, parts in enumerate(zip(key.split("."), other.split("."), strict=False)):
        if parts[0] != parts[1]:
            ours, theirs = (each.removeprefix("i") for each in parts)
            is_ordered = depth % 2 == 0 or all(each.startswith("i") for each in parts)
            return (
                is_ordered and ours.isdecimal() and theirs.isdecimal() and int(ours) > int(theirs)
            )
    return False
