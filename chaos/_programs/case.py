"""One case: a program and a seed, run in a simulation of its own and judged."""

from __future__ import annotations

import contextlib
import hashlib
import linecache
import random
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from chaos._checkers import streams
from chaos._programs import agents, alerts, kit, oracle, retry_oracle
from chaos._programs.chat import Chatter
from chaos._programs.ledger import Fact, Ledger
from chaos._programs.nemesis import LONGEST_OUTAGE_S, FaultySimulation
from chaos._programs.nodes import Node, number_of
from chaos._programs.operator import NEVER_FORKED, NEVER_RETRIED, Operator, deploy
from chaos._programs.oracle import Finding, FinishedRun
from chaos._programs.render import render
from chaos.mock import Reply, Request
from supervisor._views.results import StreamItem
from supervisor.tree import Queue

FEATURES = {"stream", "chat", "interrupt", "alerts"}  # These go on beside the program.

_SETTLE_S = LONGEST_OUTAGE_S + 10
_MODULE = "generated_program"
_ID = "main"
_ROUGH_ROUNDS = 60  # Of the operator, with faults.
_CALM_ROUNDS = 400


class Played(NamedTuple):
    findings: list[Finding]
    faults: Counter[str]
    features: set[str]
    counts: Counter[str]  # By the fields of the report.
    digest: str  # Of every log and ledger.


def play(program: Node, seed: int, module: ModuleType | None = None) -> Played:
    """``module`` holds the program's source, if that has been run already."""
    case = _Case(program, seed, module or _load(program))
    try:
        case.run()
    except Exception as error:  # Whatever a user would have been told.
        where = "".join(traceback.format_exception(error)[-4:])
        case.findings.append(("no_error", f"{type(error).__name__}: {error}\n{where}"))
    return Played(case.findings, case.faults, case.features, case.counts, case.history.hexdigest())


def _load(program: Node) -> ModuleType:
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    source, file = render(program), f"<{_MODULE}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module


class _Case:
    """The program runs to its end. Then it may be forked, retried, or pruned and run again."""

    def __init__(self, program: Node, seed: int, module: ModuleType) -> None:
        self.findings: list[Finding] = []
        self.faults: Counter[str] = Counter()
        self.features: set[str] = set()
        self.counts: Counter[str] = Counter()
        self.history = hashlib.sha256()
        self._program, self._seed, self._main = program, seed, module.main
        self._nodes = {node.number: node for node in program.walk()}
        self._kinds = {node.kind for node in program.walk()}
        self._chance = random.Random(f"operator {seed}")
        self._ledgers = 0
        beside = random.Random(f"beside {seed}")
        self._chat = Chatter(beside) if beside.random() < 0.15 else None
        self._alerts = beside.random() < 0.2

    def run(self) -> None:
        def model(request: Request) -> Reply:
            return (self._chat and self._chat.answer(request)) or agents.answer(request)

        slots = self._chance.choice((None, None, None, 1, 2))
        rate = self._chance.choice((None, 2))
        queues = {
            "calls": Queue(concurrency=1, rate=rate, period=3),
            "runs": Queue(concurrency=2, rate=rate, per_group=1),
        }
        with FaultySimulation(
            model=model, seed=self._seed, max_actors=slots, queues=queues
        ) as self._sim:
            if self._alerts:
                self.features.add("alerts")
                self._sim.alert_with(alerts.alert)
            self._nemesis = self._sim.unleash(self._seed)
            self.faults = self._nemesis.dealt
            if "edit" in self._kinds and self._chance.random() < 0.6:
                self._nemesis.on_actor_killed = self._may_deploy
            self._run_all()
            self.findings += [("no_error", each) for each in self._sim.journal_faults[:1]]
            self.findings += [("contiguous_log", each) for each in self._sim.verify()["problems"]]
        self.features |= self.faults.keys()

    def _may_deploy(self) -> None:
        """A deploy often comes with a kill, and so falls between any two of a run's events."""
        if self._chance.random() < 0.4:
            self.features.add(deploy(kit.ledger))

    def _run_all(self) -> None:
        sim, chance = self._sim, self._chance
        kit.ledger = self._new_ledger()
        sim.start(self._main, id=_ID)
        sim.start(self._main, id=_ID)  # As a client that missed the answer would.
        prunes = chance.random() < 0.2
        first = self._finish(_ID, prunes)
        if self._alerts and not (prunes or self.findings):
            self.findings += alerts.judge(sim)
        if self.findings or self._nemesis.calm:
            return
        if prunes:
            self._prune_all()
            kit.ledger = self._new_ledger()
            sim.start(self._main, id=_ID)
            self.features.add("reuse id")
            self._finish(_ID, prunes=False)
        elif chance.random() < 0.5 and NEVER_FORKED.isdisjoint(self._kinds | first.acts):
            kit.ledger = self._new_ledger()
            first.fork(_ID, "fork", kit.ledger)
            self.features.add("fork")
            self._finish("fork", prunes=False, source=first)
        elif NEVER_RETRIED.isdisjoint(self._kinds | first.acts):
            self._retry(first)

    def _retry(self, first: Operator) -> None:
        if (warned := first.retry(_ID)) is not None:
            self.features.add("retry")
            self._tend(first, _ID, prunes=False)
            self.findings += retry_oracle.judge(self._program, kit.ledger.facts(), warned)

    def _prune_all(self) -> None:
        """A run is kept until a supervisor has seen that its process is dead, and none may be up."""
        sim = self._sim
        if sim.prune(older_than=0)["kept"]:
            with self._calm():
                sim.advance(_SETTLE_S)
                sim.prune(older_than=0)
        self.findings += [("no_error", f"{run['id']} was not pruned") for run in sim.list()]

    @contextlib.contextmanager
    def _calm(self) -> Iterator[None]:
        was_calm, self._nemesis.calm = self._nemesis.calm, True
        yield
        self._nemesis.calm = was_calm

    def _new_ledger(self) -> Ledger:
        self._ledgers += 1
        return Ledger(
            f"{self._sim._folder}/ledger-{self._ledgers}", self._sim._loop.clock.current_time
        )

    def _finish(self, id: str, prunes: bool, source: Operator | None = None) -> Operator:
        sim, chance, ledger = self._sim, self._chance, kit.ledger
        operator = Operator(sim, self._program, ledger, chance, lambda _, s: sim.advance(s))
        items = sim.read_stream(id, chance) if not prunes and chance.random() < 0.4 else None
        self._tend(operator, id, prunes)
        runs, facts = list(operator.finished.values()), ledger.facts()
        if source:
            facts = source.facts_of_children_in(operator) + facts
        self.findings += oracle.judge(self._program, facts, runs)
        if items is not None and not self.findings:
            self._judge_stream(id, items)
        self.counts += _counts(self._nodes, facts, runs)
        self.features |= operator.acts
        for fact in (fact for fact in facts if fact.kind == "began"):
            self.features |= self._nodes[number_of(fact.tag)].features()
        events = [_steady_part(event) for run in runs for event in run.log]
        self.history.update(repr((events, facts)).encode())
        return operator

    def _tend(self, operator: Operator, id: str, prunes: bool) -> None:
        """Until the run and its family have ended."""
        sim, chance = self._sim, self._chance
        for count in range(_ROUGH_ROUNDS + _CALM_ROUNDS):
            if count == _ROUGH_ROUNDS:
                self._nemesis.calm, operator.meddles = True, False
            if self._chat:
                self._chat.tend(sim)
            if self._nemesis.spinning or not operator.tend(id):
                break
            if operator.meddles and chance.random() < 0.1:
                self.features.add("reload")
                sim.reload()
            elif operator.meddles and prunes and chance.random() < 0.3:
                operator.prune(id)
        with self._calm():
            if self._chat:
                self.findings += self._chat.finish(sim, _SETTLE_S)
                self.features |= self._chat.acts
                self._chat = None
            if self._alerts:
                alerts.finish(sim, _SETTLE_S)
        for run in sim.list(status=("queued", "running", "waiting", "parked")):
            self.findings.append(("every_run_ends", f"{run['id']}: {sim.show(run['id'])['why']}"))

    def _judge_stream(self, id: str, items: list[StreamItem]) -> None:
        """Its reader is given time to catch up, with no more faults, since those wake it too."""
        with self._calm():
            self._sim.advance(_SETTLE_S)
        self.findings += [
            ("faithful_stream", x) for x in streams.problems(items, self._sim.log(id))
        ]
        self.features.add("stream")


def _steady_part(event: Mapping[str, Any]) -> tuple[object, ...]:
    """What a seed fixes. A framework's reply holds the real time, or a random id."""
    value = event["info"].get("shown", event["value"])
    return event["time"], event["kind"], event["step"], value


def _counts(nodes: dict[int, Node], facts: list[Fact], runs: list[FinishedRun]) -> Counter[str]:
    own = max((at for at, fact in enumerate(facts) if fact.kind == "forked"), default=0)
    counts = Counter(runs=1, completed=sum(not run.at for run in runs))
    counts["children"] = len(runs) - counts["completed"]
    seen: set[tuple[str, str]] = set()
    for fact in facts[own:]:
        again = (fact.kind, fact.tag) in seen
        seen.add((fact.kind, fact.tag))
        if fact.kind == "effect" and nodes[number_of(fact.tag)].repeatable:
            counts["idempotent_repeats" if again else "idempotent_effects"] += 1
        elif fact.kind == "effect":
            counts["at_most_once_effects"] += 1
        elif fact.kind == "billed":
            counts["model_repeats" if again else "model_turns"] += 1
        elif fact.kind == "resolved" and fact.value != "fail":
            counts[f"resolved_{fact.value}"] += 1
    for event in (event for run in runs for event in run.log):
        timed_out = (event["kind"], event["name"]) == ("step_failed", "ctx.receive")
        slept = (event["kind"], event["name"]) == ("step_completed", "ctx.sleep")
        counts["receive_timeouts"] += timed_out
        counts["timers"] += timed_out or slept
        counts["messages"] += event["kind"] in ("message", "reply")
        counts["crash_loops"] += event["info"].get("reason") == "crash_loop"
    return counts
