"""Judges the retry of a generated program, from the ledger that both runs wrote. No I/O."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from chaos._programs.ledger import Fact
from chaos._programs.nodes import Node, number_of
from chaos._programs.oracle import Findings


def judge(program: Node, facts: Sequence[Fact], warned: Collection[str]) -> Findings:
    """``warned`` has the tags of the calls that the retry said it might repeat."""
    nodes = {node.number: node for node in program.walk()}
    at = next(place for place, fact in enumerate(facts) if fact.kind == "retried")
    before, after = facts[:at], facts[at:]
    had_effect = {fact.tag for fact in before if fact.kind == "effect"}
    effects = {(fact.tag, f"= {fact.value}") for fact in facts if fact.kind == "effect"}
    safe = set(_done_before_any_trouble(before, nodes))
    for fact in after:
        if fact.kind == "diverged":
            yield "no_needless_divergence", fact.value
        if fact.kind not in ("try", "effect", "billed", "ended"):
            continue
        node = nodes[number_of(fact.tag)]
        if fact.kind in ("try", "billed") and fact.tag in safe:
            yield "retry_keeps_work", f"{fact.tag} had succeeded, and was done again"
        # With a shared list, its arguments may have changed, which makes it another call.
        is_repeat = fact.kind == "effect" and fact.tag in had_effect and not node.shares
        if is_repeat and not node.repeatable and fact.tag not in warned:
            yield "no_repeated_effect", f"the retry repeated {fact.tag}, and did not warn of it"
        is_result = fact.kind == "ended" and node.kind == "call" and fact.value[0] == "="
        if is_result and (fact.tag, fact.value) not in effects:
            yield "right_result", f"in the retry, {fact.tag} ended with {fact.value}"


def _done_before_any_trouble(facts: Sequence[Fact], nodes: dict[int, Node]) -> list[str]:
    """What came later may have depended on a failure, or have been its cleanup."""
    done = []
    for fact in facts:
        if fact.kind == "try" and nodes[number_of(fact.tag)].trouble:
            break
        if fact.kind in ("denied", "resolved", "cancelled") or fact.value.startswith("!"):
            break
        if fact.kind == "ended" and fact.value.startswith("="):
            done.append(fact.tag)
    return done
