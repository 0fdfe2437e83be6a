"""Plays the person who looks after a generated program, through a client.

Every answer is truthful, and goes into the ledger before the run can act on it.
"""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from actors import UsageError
from chaos._programs import kit
from chaos._programs.ledger import Fact, FactKind, Ledger
from chaos._programs.nodes import Node, number_of
from chaos._programs.oracle import BUDGET_TOKENS, FinishedRun
from supervisor._views import repeats
from supervisor._views.results import OpenCall, RunSummary
from supervisor.api import Client

FEATURES = {
    "approve", "deny", "resolve done", "resolve retry", "resolve fail", "raise budget", "cancel",
    "send", "prune", "reload", "deploy", "roll back", "fork", "reuse id", "retry",
}  # fmt: skip
# The oracle cannot tell which messages, versions and cancels a fork inherits.
NEVER_FORKED = {
    "talk", "receive", "timeout", "send", "edit", "patched", "deploy", "roll back", "cancel",
    "prune", "reuse id", "retry",
}  # fmt: skip
NEVER_RETRIED = NEVER_FORKED - {"cancel", "retry"} | {"fork"}

_FINISHED = ("completed", "failed", "cancelled")
_SPANS_S = (0.01, 0.1, 0.5, 1, 3, 10, 100, 4 * 86_400)
_TAG = re.compile(r"n\d+(?:[./:]|n?\d+)*")


class Operator:
    """``pass_time`` lets a run, given by its id, move for about so many seconds."""

    def __init__(
        self,
        client: Client,
        program: Node,
        ledger: Ledger,
        chance: random.Random,
        pass_time: Callable[[str, float], None],
    ) -> None:
        self.acts: set[str] = set()
        self.finished: dict[str, FinishedRun] = {}
        self.meddles = True  # Whether it does more than a run needs in order to finish.
        self._client, self._ledger, self._chance = client, ledger, chance
        self._pass_time = pass_time
        self._nodes = {node.number: node for node in program.walk()}
        self._kinds = {node.kind for node in program.walk()}
        self._cancels = chance.random() < 0.12

    def tend(self, id: str) -> bool:
        """One round of looking after the run ``id`` and its descendants. False once all have ended."""
        left = self._survey(id)
        if not (wanted := [run for run in left if run["actor"] != "server"]):
            for run in left:  # Its client lost a race, or was cancelled.
                self._cancel(run["id"])
        else:
            for run in left:
                if run["status"] == "parked":
                    self._answer(run["id"])
            if "receive" in self._kinds and id not in self.finished and self._is(0.5):
                self._send(id)
            if self.meddles:
                self._meddle(self._chance.choice(wanted)["id"])
        if left:
            moving = self._chance.choice(wanted or left)["id"]
            self._pass_time(moving, self._chance.choice(_SPANS_S[0 if self.meddles else -3 :]))
        return bool(left)

    def _survey(self, id: str) -> list[RunSummary]:
        """Collect those of the family that have finished, and return the others."""
        mine = re.compile(rf"{re.escape(id)}($|[/+~-])")
        runs = [run for run in self._client.list() if mine.match(run["id"])]
        for run in runs:
            if run["status"] in _FINISHED and run["id"] not in self.finished:
                self._collect(run["id"])
        return [run for run in runs if run["status"] not in _FINISHED]

    def _is(self, likelihood: float) -> bool:
        return self._chance.random() < likelihood

    def _collect(self, id: str) -> None:
        report = self._client.show(id)
        input = report["input"]
        self.finished[id] = FinishedRun(
            id, input.get("serves") or input.get("at", ""), report["actor"], report["status"],
            report["result"], report["error"], report["usage"]["tokens"], self._client.log(id),
        )  # fmt: skip

    # What a run needs.

    def _answer(self, id: str) -> None:
        client, ledger = self._client, self._ledger
        report = client.show(id)
        if report["status"] != "parked":
            return
        # After a crash loop, `show` also lists the calls whose hooks have yet to be asked.
        doubts = report["in_doubt"] if report["reason"] == "in_doubt" else []
        # One whose time is up is closed only when the run goes on.
        requests = [x for x in report["approvals"] if not self._is_too_late(x)]
        for call in (calls := [*doubts, *requests]):
            order = call["arguments"]["order"]
            kind: FactKind = "doubted" if call in doubts else "asked"
            if self._is_new(kind, order["tag"], call["seq"]):
                ledger.add(kind, order["tag"], f"{call['seq']} {kit.checksum(order['seen'])}")
                if report["reason"] == "crash_loop":
                    ledger.add("crashed", order["tag"])
        if calls and self.meddles and self._is(0.4):
            return  # People take their time.
        if doubts:
            call = self._chance.choice(doubts)
            self._resolve(id, call["arguments"]["order"]["tag"], call["step"], call["seq"])
        elif calls:
            call, approves = self._chance.choice(calls), self._is(0.85)
            ledger.add("approved" if approves else "denied", call["arguments"]["order"]["tag"])
            self.acts.add("approve" if approves else "deny")
            try:
                (client.approve if approves else client.deny)(id, step=call["step"])
            except UsageError:  # Its branch goes on, and may have left the request.
                if not self._nodes[number_of(tag := call["arguments"]["order"]["tag"])].waits:
                    raise
                ledger.add("too late", tag, call["seq"])
        elif report["reason"] == "budget":
            whose = re.search(r"of run '(.+?)'", report["detail"] or "")  # It may be an ancestor's.
            capped = whose[1] if whose else id
            tokens = client.show(capped)["usage"]["tokens"] + 2 * BUDGET_TOKENS
            ledger.add("raised", "", tokens)
            self.acts.add("raise budget")
            owner = id if capped in self.finished else capped
            self._client.resume(owner, max_tokens=tokens, wait=False)
        elif report["reason"] == "diverged":
            ledger.add("diverged", id, report["detail"])
            if "edit" in self._kinds:
                self._deploy()
                self._client.resume(id, wait=False)
            else:
                self._cancel(id)
        elif report["reason"] == "blocked":
            raise UsageError(f"run {id!r} is blocked: {report['detail']}")
        else:
            self._client.resume(id, wait=False)

    def _is_too_late(self, request: OpenCall) -> bool:
        tag = request["arguments"]["order"]["tag"]
        return str(request["seq"]) in self._ledger.values("too late", tag)

    def _is_new(self, kind: FactKind, tag: str, seq: int) -> bool:
        return not any(x.startswith(f"{seq} ") for x in self._ledger.values(kind, tag))

    def _resolve(self, id: str, tag: str, step: str, seq: int) -> None:
        effects = len(self._ledger.values("effect", tag))
        answer = "fail" if self._is(0.1) else "done" if effects else "retry"
        self._ledger.add("resolved", tag, answer)
        self.acts.add(f"resolve {answer}")
        if answer == "done":
            self._client.resolve(id, done=kit.result_of(tag, effects), step=step, seq=seq)
        else:
            fail = tag if answer == "fail" else None
            self._client.resolve(id, retry=fail is None, fail=fail, step=step, seq=seq)

    def _send(self, id: str) -> None:
        """Twice, as a client that missed the answer would."""
        number = len(self._ledger.values("sent"))
        self._ledger.add("sent", "", number)
        self.acts.add("send")
        for _ in range(2):
            self._unless_finished(
                id, lambda: self._client.send(id, kit.Letter(number), key=f"letter-{number}")
            )

    def _unless_finished(self, id: str, command: Callable[[], None]) -> bool:
        try:
            command()
        except UsageError:
            if self._client.show(id)["status"] not in _FINISHED:
                raise
            return False
        return True

    # What nobody asked for.

    def _meddle(self, id: str) -> None:
        if self._cancels and self._is(0.2):
            self.acts.add("cancel")
            self._cancel(id)
        elif "edit" in self._kinds and self._is(0.3):
            self._deploy()

    def _cancel(self, id: str) -> None:
        if self._unless_finished(id, lambda: self._client.cancel(id)):
            self._ledger.add("cancelled", id)

    def _deploy(self) -> None:
        self.acts.add(deploy(self._ledger))

    def prune(self, id: str) -> None:
        """A run that ends while this is on its way may be pruned unseen, and is then not judged."""
        self._survey(id)
        self.acts.add("prune")
        self._client.prune(older_than=0)

    def fork(self, id: str, new_id: str, new_ledger: Ledger) -> None:
        """Fork a finished run anywhere. The fork's ledger starts with what the copied steps did."""
        log = self.finished[id].log
        at = self._chance.choice([x["seq"] for x in log if not x["kind"].endswith("_failed")])
        ends = [x for x in log[:at] if x["kind"] in ("step_completed", "step_failed")]
        ends = [x for x in ends if not x["info"].get("cancelled")]
        copied = {_tag_of(x, log) for x in ends if str(x["name"]).startswith(("act_", "n"))}
        spawned = [self.finished[x["info"]["child"]].at for x in ends if x["name"] == "ctx.spawn"]
        batches = tuple(f"{id}/{x['step']}." for x in ends if x["name"] == "ctx.map")
        spawned += [run.at for run in self.finished.values() if run.id.startswith(batches)]
        for fact in self._ledger.facts():
            of_child = fact.tag.startswith(tuple(spawned))
            of_call = fact.tag in copied and fact.kind not in ("began", "ended", "key")
            if fact.kind == "raised" or (fact.kind != "billed" and (of_child or of_call)):
                new_ledger.copy(fact)
        new_ledger.add("forked", id, at)
        self._client.fork(id, at=at, new_id=new_id)

    def retry(self, id: str) -> set[str] | None:
        """Returns the tags of the calls that it may repeat, or None if nothing failed."""
        try:
            repeats.effects_of_retry(self._client._reader, id)
        except UsageError:
            if self.finished[id].status != "completed":
                raise
            return None
        self._ledger.add("retried")
        made, again = self._client._retry(id), self._client._retry(id)
        if made["id"] != again["id"]:
            raise UsageError(f"run {id!r} has two successors")
        return {
            tag
            for call in made["repeats"]
            for tag in _TAG.findall(str(call["arguments"]))[:1]
            if "if_changed" not in call or self._is_in_named_child(tag)
        }

    def _is_in_named_child(self, tag: str) -> bool:
        """The id of such a child holds ``ctx.id``, so its spawn does change in a successor."""
        return any(self._nodes[number_of(each)].variant == "named" for each in tag.split("/")[:-1])

    def facts_of_children_in(self, fork: Operator) -> list[Fact]:
        """Of the children that a fork shares though their spawn was not copied.

        Until the last copied step is replayed, ``ctx.id`` is the source's. A parallel branch that
        spawns by then names the source's child, which is not started again.
        """
        known = {fact.tag for fact in fork._ledger.facts()}
        spawned = {x["info"].get("child") for run in fork.finished.values() for x in run.log}
        shared = tuple(run.at for id, run in self.finished.items() if id in spawned)
        facts = (x for x in self._ledger.facts() if x.tag.startswith(shared) and x.kind != "billed")
        return [fact for fact in facts if fact.tag not in known]


def deploy(ledger: Ledger) -> str:
    """Put the other version in place, and return the act's name. Live attempts keep theirs."""
    version = 3 - ledger.version()
    ledger.add("deployed", "", version)
    return "deploy" if version == 2 else "roll back"


def _tag_of(outcome: Mapping[str, Any], log: Sequence[Mapping[str, Any]]) -> str:
    """Of a call, from its name, its result or else its arguments."""
    name, step = outcome["name"], outcome["step"]
    if name.startswith("n"):
        return f"{name}.{step.rpartition('.')[2]}" if step.count(".") % 2 else str(name)
    values = [outcome["value"], *(event["value"] for event in log if event["step"] == step)]
    return str(_TAG.findall(str(next(filter(None, values))))[0])
