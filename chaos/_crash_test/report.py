"""What crashes did to a user's actor, as data and as text."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field
from typing import Literal

from actors._common.text import inert

FindingKind = Literal[
    "nondeterminism", "repeated", "in_doubt", "paid_twice", "varies", "unfinished"
]
Verdict = Literal["pass", "fail", "unknown"]

_HEADINGS: dict[FindingKind, str] = {
    "nondeterminism": "Non-determinism",
    "repeated": "Repeated",
    "in_doubt": "Left in doubt",
    "paid_twice": "Paid twice",
    "varies": "Not comparable",
    "unfinished": "Did not finish",
}
_ALWAYS_SHOWN = ("nondeterminism", "repeated", "in_doubt", "paid_twice")
_WIDTH = 100
_MOST_SHOWN = 10


@dataclass(frozen=True)
class Finding:
    """One thing that crashes did to one step.

    Attributes:
        kind: "nondeterminism", "repeated", "in_doubt", "paid_twice", "varies" or "unfinished".
        run: Empty for the actor under test, and otherwise the id of one of its descendants.
        step: The step's key, such as "3". It is empty if the finding is about the whole run.
        name: The name of the step's tool or operation.
        what: What happened.
        remedy: What to do about it.
        fatal: Whether it fails the test. A finding that is not fatal is a cost of crashing.
        crash: The first kill that showed it.
        times: How many runs showed it.
    """

    kind: FindingKind
    run: str
    step: str
    name: str
    what: str
    remedy: str
    fatal: bool = False
    crash: str = ""
    times: int = 1

    def __str__(self) -> str:
        step = f"{self.name} (step {self.step})" if self.step else self.name
        where = " of run ".join(filter(None, (step, self.run and repr(self.run))))
        return inert(f"{where}: {self.what}" if where else self.what)


@dataclass(frozen=True, repr=False)
class CrashReport:
    """What `crash_test` found. It is true if the verdict is "pass", and its `str` is the report.

    Attributes:
        target: The actor, as ``file.py:name`` or ``package.module:name``.
        verdict: "fail" if a finding is fatal. "unknown" if no kill landed, a run did not finish
            or a sweep missed a crash point. Otherwise "pass".
        findings: What the crashes did. Each has a `kind`, a `what`, a `remedy` and `fatal`.
        runs: How many times the actor was run, counting the undisturbed run.
        kills: How many kills landed.
        seed: Give it to `crash_test` to choose the same crash points again.
        missed: The crash points that a sweep planned and never reached.
        kept: After a failure, the path of the store, which is left for you to inspect.
        command: After a failure, the shell command that repeats the test.
        killed: How many of the kills hit each role that was asked for, such as "journal".
        sent: How many messages each run was sent.
        received: How many messages the undisturbed run took.
    """

    target: str
    verdict: Verdict
    findings: tuple[Finding, ...]
    runs: int
    kills: int
    seed: int
    missed: tuple[str, ...] = ()
    kept: str | None = None
    command: str | None = None
    killed: dict[str, int] = field(default_factory=dict, hash=False)
    sent: int = 0
    received: int = 0

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __repr__(self) -> str:
        """Short, since pytest cuts what it shows of a bare ``assert report``."""
        worst = [x for x in self.findings if x.fatal or x.kind == "unfinished"]
        return f"<{self.verdict}: {worst[0] if worst else self._figures()}>"

    def __str__(self) -> str:
        lines = [f"{self.target}: {self._figures()}"]
        lines.append(f"Killed: {', '.join(f'{role} {n}' for role, n in self.killed.items())}")
        if self.sent:
            lines.append(f"Messages: {self.sent} sent, {self.received} received")
        lines.append("")
        for kind, heading in _HEADINGS.items():
            found = sorted((x for x in self.findings if x.kind == kind), key=lambda x: not x.fatal)
            if found:
                lines += [f"{heading}:", *_section(found), ""]
            elif kind in _ALWAYS_SHOWN and self.kills:
                lines += [f"{heading}: none", ""]
        if self.missed:
            lines += ["Never reached:", *(f"  {site}" for site in self.missed), ""]
        if self.kept:
            lines += [f"The store is kept: {self.kept}", f"To repeat the plan: {self.command}"]
        if not self.kills and not self.findings:
            lines.append("No kill landed. An actor is killed only at its steps.")
        return inert("\n".join([*lines, f"verdict: {self.verdict}"]))

    def _figures(self) -> str:
        return f"{_count(self.kills, 'kill')} in {_count(self.runs, 'run')}, seed {self.seed}"


def _section(findings: list[Finding]) -> list[str]:
    """Findings with the same remedy stand together above it."""
    lines = []
    for remedy in dict.fromkeys(x.remedy for x in findings):
        group = [x for x in findings if x.remedy == remedy]
        for each in group[:_MOST_SHOWN]:
            lines.append(_wrap(str(each), "  FAIL " if each.fatal else "  note "))
            if each.crash:
                seen = f"in {_count(each.times, 'run')}, first {each.crash}"
                lines.append(_wrap(seen, " " * 7))
        if len(group) > _MOST_SHOWN:
            lines.append(f"       and {len(group) - _MOST_SHOWN} more; --json lists them all")
        lines.append(_wrap(remedy, "    -> "))
    return lines


def _wrap(text: str, lead: str) -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead),
        break_long_words=False, break_on_hyphens=False,
    )  # fmt: skip


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
