"""Judges one execution of a generated program. It imports nothing from the runtime, and does no I/O.

A program with a race has many right results, so the oracle does not predict one. The ledger says how
each node ended, and the oracle holds every end to the rule of its kind: a call's to the effects that
happened, a race's to the ends of its branches, a run's result to the end of its outermost block.
"""

from __future__ import annotations

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from chaos._programs.ledger import CUT, Fact
from chaos._programs.nodes import CALLERS, PARENTS, Node, number_of, run_of, scope_of

BUDGET_TOKENS = 5000

CHECKS = {
    "contiguous_log": "P2",
    "one_outcome_a_step": "P2",
    "recorded_step_never_reruns": "P3",
    "faithful_replay": "P3",
    "no_repeated_effect": "P4",
    "stable_idempotency_keys": "P4",
    "faithful_arguments": "P4",
    "approved_first": "P4",
    "no_needless_question": "P4",
    "budget_holds": "P7",
    "delivered_exactly_once": "P8",
    "no_needless_divergence": "P9",
    "right_result": "P10",
    "losers_clean_up": "",
    "no_early_timer": "",
    "one_child_a_spawn": "",
    "queue_limit_holds": "",
    "retry_keeps_work": "",
    "logged_once": "",
    "faithful_stream": "",
    "faithful_chat": "",
    "alerted_once": "",
    "cancel_wins": "",
    "every_run_ends": "",
    "no_error": "",
}

_MARKS = ("log", "emitted")
_TERMINAL = ("run_completed", "run_failed", "run_cancelled")
_RECORDED = (
    "call",
    "map",
    "now",
    "receive",
    "talk",
    "agent",
    "model",
    "child",
    "batch",
)  # Their ends are in the log.

Finding = tuple[str, str]  # A check, and what is wrong.
Findings = Iterator[Finding]


class FinishedRun(NamedTuple):
    id: str
    at: str  # What its tags begin with. For a server, its client's tag.
    actor: str
    status: str
    result: Any
    error: str | None
    tokens: int
    log: Sequence[Mapping[str, Any]]


def judge(
    program: Node, facts: Sequence[Fact], runs: Sequence[FinishedRun], *, timed: bool = True
) -> list[Finding]:
    """``timed`` says that the facts' times are those of the runs' own clock."""
    return list(dict.fromkeys(_Oracle(program, facts, runs, timed).findings()))


class _Oracle:
    def __init__(
        self, program: Node, facts: Sequence[Fact], runs: Sequence[FinishedRun], timed: bool
    ) -> None:
        self._program, self._facts, self._runs, self._timed = program, facts, runs, timed
        self._nodes = {node.number: node for node in program.walk()}
        self._races = dict(_races_around(program, 0))
        self._places: dict[tuple[str, str], list[int]] = defaultdict(list)
        for place, fact in enumerate(facts):
            self._places[fact.kind, fact.tag].append(place)
        self._ends = {fact.tag: fact.value for fact in facts if fact.kind == "ended"}
        # An edit may rightly change all that the log does not hold yet. So may an asyncio timer,
        # since code runs on after one has fired, before the log says so.
        has_timers = any(node.kind in ("nap", "limit") for node in self._nodes.values())
        self._may_change = bool(self._at("deployed")) or has_timers
        self._forked = bool(self._tags("forked"))  # It has not itself seen what it inherited.
        self._cancels = any(run.status == "cancelled" and run.actor != "server" for run in runs)
        # A host that was frozen past its lease may still try a call when it wakes.
        events = [event for run in runs for event in run.log]
        self._lapsed = any(
            e["kind"] == "step_abandoned" or "lease" in e["info"].get("cause", "") for e in events
        )

    def _at(self, kind: str, tag: str = "") -> list[int]:
        """Where in the ledger such facts stand."""
        return self._places.get((kind, tag), [])

    def _values(self, kind: str, tag: str = "") -> list[str]:
        return [self._facts[place].value for place in self._at(kind, tag)]

    def _tags(self, *kinds: str) -> list[str]:
        return list(dict.fromkeys(tag for kind, tag in self._places if kind in kinds))

    def _node(self, tag: str) -> Node:
        return self._nodes[number_of(tag)]

    def findings(self) -> Findings:
        yield from self._divergences()
        for tag in self._tags("try", "asked", "doubted"):
            yield from self._tries(tag, self._node(tag))
        yield from self._keys()
        yield from self._places_held()
        for tag in self._tags("began", "ended"):
            yield from self._replays(tag, self._node(tag))
        for tag, end in self._ends.items():
            yield from self._end(tag, self._node(tag), end)
        yield from self._letters()
        yield from self._budgets()
        for run in self._runs:
            yield from self._run(run)
        for at, count in Counter(run.at for run in self._runs).items():
            if count > 1:
                yield "one_child_a_spawn", f"{count} runs were made for {at}"

    def _divergences(self) -> Findings:
        """Version 2 of a patched program fits any log, unless a shared list shows the new step."""
        nodes = self._nodes.values()
        safe = all(n.variant for n in nodes if n.kind == "edit") and not any(
            n.shares for n in nodes
        )
        for id in self._tags("diverged"):
            at = next((run.at for run in self._runs if run.id == id), "")
            for place in self._at("diverged", id):
                loaded = [self._facts[x].value for x in self._at("loaded", at) if x < place]
                if len(loaded) < 2 or (safe and loaded[-1] == "2"):
                    yield "no_needless_divergence", self._facts[place].value

    # Calls.

    def _tries(self, tag: str, node: Node) -> Findings:
        tries, whole = self._at("try", tag), tag if node.kind in ("call", "edit") else _whole(tag)
        if not node.repeatable and len(self._at("effect", tag)) > 1:
            yield "no_repeated_effect", f"{tag} had {len(self._at('effect', tag))} effects"
        ended = next(iter(self._at("ended", whole)), len(self._facts))
        stray = self._lapsed and node.repeatable
        if tries and tries[-1] > ended and self._facts[ended].value != CUT and not stray:
            yield "recorded_step_never_reruns", f"{tag} was tried after its outcome was handed over"
        unsure = node.guarantee == "once" or (self._lapsed and node.guarantee == "reconciled")
        if self._at("doubted", tag) and (not unsure or node.kind == "agent"):
            yield "no_needless_question", f"a person was asked what became of {tag}"
        if max([-1, *self._at("asked", tag), *self._at("doubted", tag)]) > ended:
            yield "no_needless_question", f"a person was asked about {tag} after it had ended"
        if node.approval:
            late = {place - 1 for place in self._at("too late", tag)}
            approvals = [place for place in self._at("approved", tag) if place not in late]
            for count, place in enumerate(tries, 1):
                if sum(each < place for each in approvals) < (1 if node.repeatable else count):
                    yield "approved_first", f"try {count} of {tag} had no approval"
            if any(place < tries[-1] for place in self._at("denied", tag) if tries):
                yield "approved_first", f"{tag} was tried after it was denied"
        shown = [x.split()[1] for kind in ("asked", "doubted") for x in self._values(kind, tag)]
        given = {*self._values("try", tag), *shown, *self._values("began", whole)}
        if node.shares and len(given) > 1 and not self._may_change:
            yield (
                "faithful_arguments",
                f"{tag} ran with, or showed, other arguments than it was given",
            )

    def _keys(self) -> Findings:
        keys = {tag: set(self._values("key", tag)) for tag in self._tags("key")}
        for tag in (tag for tag, own in keys.items() if len(own) > 1):
            yield "stable_idempotency_keys", f"{tag} had {len(keys[tag])} keys"
        if len(set().union(*keys.values())) < sum(map(len, keys.values())):
            yield "stable_idempotency_keys", "two calls shared a key"

    def _places_held(self) -> Findings:
        """The queue has one place, which a try holds at least until its effect."""
        for tag in (x for x in self._tags("effect") if self._timed and self._node(x).queued):
            for effect in self._at("effect", tag):
                began = max(place for place in self._at("try", tag) if place < effect)
                for fact in self._facts[began + 1 : effect]:
                    if fact.kind == "try" and self._node(fact.tag).queued:
                        yield "queue_limit_holds", f"{fact.tag} was tried while {tag} was"

    def _outcomes(self, tag: str, node: Node) -> tuple[list[str], list[str]]:
        """The results that one call may have had, and how its errors may begin."""
        if self._at("denied", tag):
            return [], ["! ToolError: Denied"]
        if "fail" in self._values("resolved", tag):
            return [], [f"! ToolError: Resolved: {tag}"]
        effects, tries = self._values("effect", tag), len(self._at("try", tag))
        errors = ["! ToolError: Denied: nobody approved"] if node.expires else []
        fails = node.trouble == "broken" or (node.trouble == "flaky" and not node.retries)
        if node.declared and node.trouble in ("broken", "flaky") and tries and not effects:
            errors.append(f"! Broken: {tag}")
        elif fails and tries > node.retries and not effects:
            errors.append(f"! ToolError: Broken: {tag}")
        if node.repeatable and not node.retries and node.trouble == "unknown":
            errors.append(f"! ToolError: OutcomeUnknown: {tag}")
        if node.repeatable and node.hangs and not (node.retries and self._timed):
            errors.append("! ToolError: TimeoutError")
        return effects if self._lapsed else effects[-1:], errors

    # Nodes.

    def _replays(self, tag: str, node: Node) -> Findings:
        for kind in ("began", "ended"):
            values = set(self._values(kind, tag))
            if self._may_change:
                values = values - {CUT} if kind == "ended" and node.kind in _RECORDED else set()
            if len(values) > 1:
                yield "faithful_replay", f"{tag} {kind} in {len(values)} ways: {sorted(values)}"

    def _end(self, tag: str, node: Node, end: str) -> Findings:
        if node.kind == "try" and self._races[node.number] == 1:
            ends = [self._ends.get(scope_of(tag) + part.name) for part in node.parts]
            if ends == [CUT, CUT] and not self._may_change:
                yield "losers_clean_up", f"the finally block of {tag} was cut short"
        if node.kind == "race":
            yield from self._late_approvals(tag, node)
        if node.kind in PARENTS and self._timed and not self._forked:
            yield from self._delays(tag, node)
        if end == CUT:
            if not self._races[node.number]:
                yield "losers_clean_up", f"{tag} was unwound, and is in no race"
        elif not self._is_right(tag, node, end):
            yield "right_result", f"the {node.kind} {tag} ended with {end}"
        elif self._timed and (node.kind == "sleep" or end == "= 'timeout'"):
            began, ended = (self._facts[self._at(kind, tag)[0]].time for kind in ("began", "ended"))
            if ended - began < node.seconds - 1e-5 and not self._forked:
                yield "no_early_timer", f"{tag} waited {ended - began:g} s of {node.seconds:g}"

    def _is_right(self, tag: str, node: Node, end: str) -> bool:
        if node.kind in CALLERS:
            return self._is_right_for_calls(tag, node, end)
        parts = [scope_of(tag) + part.name for part in node.parts]
        ends = [self._ends.get(part, CUT) for part in parts]
        match node.kind:
            case "gather":
                failed = [each for each in ends if each[0] == "!"]
                whole = f"= [{', '.join(each[2:] for each in ends)}]"
                return CUT not in ends and end == (failed[0] if failed else whole)
            case "race":
                order = {p: self._at("ended", p)[0] for p in parts if self._ends.get(p, CUT) != CUT}
                first = min(order, key=order.__getitem__, default="")
                return end in ends if self._may_change else end == self._ends.get(first)
            case "iterate":
                laps = tuple(f"{tag}.{index}:" for index in range(node.count))
                ends = [self._ends.get(lap + node.parts[0].name, CUT) for lap in laps]
                bad = next((each for each in ends if each != "= None"), None)
                return end == (bad or f"= Laps(tags={laps!r})") or self._forked
            case "child":
                return self._is_right_for_child(tag, node, end)
            case "batch":
                return self._is_right_for_batch(tag, node, end)
            case "talk":
                answers = [list(range(2 * n)) for n in [*range(1, node.count + 1), node.count]]
                return end == f"= {answers}" or (self._cancels and end[0] == "!")
            case "receive":
                return end.startswith("= Letter(") or (end, node.variant) == (
                    "= 'timeout'",
                    "timeout",
                )
            case "model":
                return end == f"= 'reply {len(self._at('billed', tag))} is whole'" or self._forked
            case "now" | "chance" | "sleep" | "log":
                return end[0] == "="
        return True  # How the others end is up to Python.

    def _is_right_for_calls(self, tag: str, node: Node, end: str) -> bool:
        single = node.kind in ("call", "edit")
        tags = [tag] if single else [f"{tag}.{index}" for index in range(node.count)]
        outcomes = [self._outcomes(each, node) for each in tags]
        if not all(results or errors for results, errors in outcomes):
            return False  # All of a map's calls finish, even if one fails.
        if end[0] == "!":
            for results, errors in outcomes:
                if end.startswith(tuple(errors)):
                    return True
                if not results:
                    break
            return False
        if not all(results for results, _ in outcomes):
            return False
        if node.kind == "agent":
            quoted = " ".join(json.dumps({"receipt": [each, 1]}) for each in tags)
            return end.replace(" ", "") == f"= {quoted!r}".replace(" ", "")
        choices = itertools.product(*(results for results, _ in outcomes))
        return any(end == (f"= {x[0]}" if single else f"= [{', '.join(x)}]") for x in choices)

    def _is_right_for_child(self, tag: str, node: Node, end: str) -> bool:
        if "cancelled" in end.rpartition(":")[2] or end.startswith("= ('cancelled'"):
            return self._cancels
        own = self._ends.get(f"{tag}/{node.parts[0].name}", CUT)
        if node.variant == "monitor":
            return end == (
                f"= ('failed', {own[2:]!r})" if own[0] == "!" else f"= ('completed', {own[2:]})"
            )
        return end == own if own[0] == "=" else "RunFailed" in end and end.endswith(own[2:])

    def _is_right_for_batch(self, tag: str, node: Node, end: str) -> bool:
        """All its children end before it does, even if one fails."""
        if "cancelled" in end.rpartition(":")[2]:
            return self._cancels
        ends = [self._ends.get(at + node.parts[0].name, CUT) for at in _children(tag, node)]
        if failed := [each for each in ends if each[0] == "!"]:
            is_whole = CUT not in ends or self._cancels
            return is_whole and "RunFailed" in end and end.endswith(failed[0][2:])
        return CUT not in ends and end == f"= [{', '.join(each[2:] for each in ends)}]"

    def _delays(self, tag: str, node: Node) -> Findings:
        due = self._facts[self._at("began", tag)[0]].time + node.seconds - 1e-5
        for at in _children(tag, node):
            if any(self._facts[place].time < due for place in self._at("loaded", at)):
                yield (
                    "no_early_timer",
                    f"{at} began before its delay of {node.seconds:g} s was over",
                )

    def _late_approvals(self, tag: str, race: Node) -> Findings:
        """A call is not made if it is approved after a rival that only sleeps was due."""
        blocks = [block.parts for block in race.parts]
        timers = [b[0].seconds for b in blocks if len(b) == 1 and b[0].kind == "sleep"]
        for node in (n for block in blocks for n in block if n.kind == "call" and n.approval):
            call = scope_of(tag) + node.name
            if self._at("crashed", call):  # The request may be on disk, and the timer not yet.
                continue
            asked, tries = self._at("asked", call), self._at("try", call)
            for place in self._at("approved", call) if timers and asked and self._timed else ():
                waited_s = self._facts[place].time - self._facts[asked[0]].time
                if waited_s > min(timers) and tries and tries[-1] > place:
                    yield "approved_first", f"{call} was made, though its time had run out"

    # The whole.

    def _letters(self) -> Findings:
        tags = [tag for tag in self._ends if self._node(tag).kind == "receive"]
        got = [end for tag in tags if (end := self._ends[tag]).startswith("= Letter")]
        sent = [f"= Letter(number={number})" for number in self._values("sent")]
        # A letter that a timeout gave back may follow one that a sibling took, or stay unread.
        if {"limit", "gather"} <= {node.kind for node in self._nodes.values()}:
            got.sort(key=lambda letter: (len(letter), letter))
            sent = [letter for letter in sent if letter in got]
        if got != sent[: len(got)]:
            yield "delivered_exactly_once", f"{len(sent)} letters were sent, and these came: {got}"

    def _budgets(self) -> Findings:
        spent: Counter[str] = Counter()
        cap = BUDGET_TOKENS
        for place, fact in enumerate(self._facts):
            if fact.kind == "raised":
                cap = max(cap, int(fact.value))
            elif fact.kind == "billed":
                spent[run := run_of(fact.tag)] += int(fact.value)
                if self._node(fact.tag).variant == "budget" and spent[run] > cap:
                    yield "budget_holds", f"{spent[run]} tokens were spent under a cap of {cap}"
                if any(earlier < place for earlier in self._at("try", fact.tag)):
                    yield "recorded_step_never_reruns", f"the turn {fact.tag} was paid for again"
        for each in self._runs:
            if each.actor != "server" and each.tokens < spent[each.at]:
                yield "budget_holds", f"{each.id} counted {each.tokens} of {spent[each.at]} tokens"

    def _run(self, run: FinishedRun) -> Findings:
        log = run.log
        terminal = [event["seq"] for event in log if event["kind"] in _TERMINAL]
        if [event["seq"] for event in log] != list(range(1, len(log) + 1)) or terminal != [
            len(log)
        ]:
            yield "contiguous_log", f"the log of {run.id} has a gap, or ends wrongly"
        outcomes = Counter(e["step"] for e in log if e["kind"] in ("step_completed", "step_failed"))
        for step in (step for step, count in outcomes.items() if count > 1):
            yield "one_outcome_a_step", f"step {step} of {run.id} has two outcomes"
        if self._at("cancelled", run.id) and run.status != "cancelled":
            yield "cancel_wins", f"{run.id} is {run.status}, though its cancel was acknowledged"
        if run.status == "cancelled" and not self._tags("cancelled"):
            yield "right_result", f"{run.id} is cancelled, and nobody asked for that"
        if run.status == "cancelled" or run.actor == "server":
            return
        block = self._node(run.at[:-1]).parts[0] if run.at else self._program
        end = f"= {run.result!r}" if run.status == "completed" else f"! {run.error}"
        if end != (seen := self._ends.get(run.at + block.name)):
            yield "right_result", f"{run.id} ended with {end}, and its code with {seen}"
        marks = Counter(
            (event["kind"], event["info"].get("text") or event["value"])
            for event in log
            if event["kind"] in _MARKS
        )
        for tag in self._ends if not (self._may_change or self._forked) else ():
            if self._node(tag).kind == "log" and run_of(tag) == run.at:
                for kind in (kind for kind in _MARKS if marks[kind, tag] != 1):
                    yield "logged_once", f"{tag} has {marks[kind, tag]} events of the kind {kind}"


def _children(tag: str, node: Node) -> list[str]:
    """What the tags of each of its children begin with."""
    return [f"{tag}/"] if node.kind == "child" else [f"{tag}.{n}/" for n in range(node.count)]


def _whole(tag: str) -> str:
    """The tag of the map or the agent that made a call."""
    return tag.rpartition(".")[0]


def _races_around(node: Node, count: int) -> Iterator[tuple[int, int]]:
    """For each node, how many races of its own run it is inside."""
    yield node.number, count
    inside = 0 if node.kind in PARENTS else count + (node.kind in ("race", "limit"))
    for part in node.parts:
        yield from _races_around(part, inside)
