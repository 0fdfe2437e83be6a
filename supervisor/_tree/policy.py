"""What a supervisor does when a child exits. It has no I/O, no clock and no chance of its own."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from actors._common.backoff import doubling_s
from supervisor._config.settings import SupervisorSpec


@dataclass(frozen=True)
class ChildExit:
    normal: bool
    cause: str


@dataclass(frozen=True)
class RestartPlan:
    """Stop these in this order, drop those for good, wait, and start these in this order."""

    restarts: tuple[float, ...]  # When it restarted in the last period; input to the next decision.
    stop: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    delay_s: float = 0.0
    start: tuple[str, ...] = ()
    give_up: bool = False


def is_restarted(restart: str, normal: bool) -> bool:
    return restart == "permanent" or (restart == "transient" and not normal)


def decide(
    spec: SupervisorSpec,
    name: str,
    *,
    normal: bool,
    running: Collection[str],
    starting: Collection[str],
    restarts: tuple[float, ...],
    now: float,
    chance: float,
) -> RestartPlan:
    """Child ``name`` has exited. Siblings neither ``running`` nor ``starting`` have finished."""
    index = [child.name for child in spec.children].index(name)
    if not is_restarted(spec.children[index].restart, normal):
        return RestartPlan(restarts, drop=(name,))
    restarts = (*(at for at in restarts if now - at < spec.period_s), now)
    if len(restarts) > spec.intensity:
        return RestartPlan(restarts, give_up=True)
    group = {
        "one_for_one": spec.children[index : index + 1],
        "rest_for_one": spec.children[index:],
        "one_for_all": spec.children,
    }[spec.strategy]
    bystanders = [each for each in reversed(group) if each.name in running and each.name != name]
    drop = tuple(each.name for each in bystanders if each.restart == "temporary")
    wanted = {name, *running, *starting}.difference(drop)
    return RestartPlan(
        restarts,
        stop=tuple(each.name for each in bystanders),
        drop=drop,
        delay_s=backoff_s(spec, len(restarts), chance),
        start=tuple(each.name for each in group if each.name in wanted),
    )


def backoff_s(spec: SupervisorSpec, restarts: int, chance: float) -> float:
    """It doubles with each recent restart. ``chance``, from 0 to 1, takes up to half of it off."""
    return doubling_s(restarts, spec.backoff_s, spec.max_backoff_s) * (1 - chance / 2)
