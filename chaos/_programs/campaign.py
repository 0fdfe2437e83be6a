"""``python -m chaos --simulate``: many cases, in worker processes, and their sum.

Cases are counted in the order of their seeds, so the sum does not depend on how many workers there
are. A worker serves one batch and exits, since the attempts that it killed are never freed.
"""

from __future__ import annotations

import gc
import hashlib
import importlib
import itertools
import multiprocessing
import os
import signal
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from multiprocessing.pool import AsyncResult, Pool

from actors import UsageError
from chaos._programs import case, generate, nemesis, operator
from chaos._programs.case import Played, play
from chaos._programs.nodes import FRAMEWORKS
from chaos._programs.oracle import Finding
from chaos._programs.shrink import as_script, shrink

_BATCH = 16
_BATCH_S = 300.0
_CASES_A_SEED = 10**9
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
_FEATURES = generate.FEATURES | nemesis.FEATURES | operator.FEATURES | case.FEATURES


class Campaign:
    """The sum of the cases so far. Only the last can have findings."""

    def __init__(self, frameworks: bool) -> None:
        self.frameworks = frameworks
        self.workers = len(os.sched_getaffinity(0))
        self.programs = 0
        self.duration_s = 0.0
        self.faults: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.features: Counter[str] = Counter()  # How many programs reached each.
        self.pairs: set[tuple[str, str]] = set()  # Of features that one program reached.
        self.history = hashlib.sha256()
        self.findings: list[Finding] = []
        self.script: str | None = None  # A small program that fails the same check.

    @property
    def kills(self) -> int:
        return nemesis.kills_in(self.faults)

    @property
    def possible_features(self) -> list[str]:
        return sorted(_FEATURES.difference(() if self.frameworks else FRAMEWORKS))

    @property
    def possible_pairs(self) -> set[tuple[str, str]]:
        return {
            pair
            for pair in itertools.combinations(self.possible_features, 2)
            if "fork" not in pair or operator.NEVER_FORKED.isdisjoint(pair)
            if "retry" not in pair or operator.NEVER_RETRIED.isdisjoint(pair)
        }

    def add(self, played: Played) -> None:
        self.programs += 1
        self.faults += played.faults
        self.counts += played.counts
        self.features.update(played.features)
        self.pairs.update(itertools.combinations(sorted(played.features), 2))
        self.history.update(played.digest.encode())
        self.findings = played.findings


def run(
    seed: int,
    kills: int | None,
    duration_s: float | None,
    progress: Callable[[int, int], None],
    frameworks: bool,
) -> Campaign:
    """It stops at the first case that fails, or when either limit is reached."""
    began, campaign = time.monotonic(), Campaign(frameworks)
    if frameworks:
        _import_frameworks()
    importlib.import_module("chaos._programs.agents").warm_up()  # Once, for all the workers.
    with (
        tempfile.TemporaryDirectory(prefix="perdure-chaos-") as folder,
        _open_pool(campaign.workers, folder) as pool,
    ):
        for case_seed, played in _cases(pool, campaign, seed * _CASES_A_SEED):
            campaign.add(played)
            campaign.duration_s = time.monotonic() - began
            progress(campaign.kills, campaign.counts["completed"])
            if played.findings:
                pool.terminate()
                program = generate.generate(case_seed, frameworks=frameworks)
                small = shrink(program, case_seed, played.findings[0][0])
                campaign.script = as_script(*small)
            late = duration_s is not None and campaign.duration_s >= duration_s
            if played.findings or late or (kills is not None and campaign.kills >= kills):
                break
    return campaign


def _import_frameworks() -> None:
    try:
        importlib.import_module("chaos._programs.framework_agents")
    except ImportError as error:
        extras = "perdure[pydantic-ai,langchain,openai-agents]"
        raise UsageError(f"--frameworks needs {extras} ({error})") from None


def _open_pool(workers: int, folder: str) -> Pool:
    """Workers are born with the stop signals blocked, as are the pool's threads that replace them.

    Until `_begin_worker`, a worker has our handlers, which raise. Python drops what is raised in a
    fork hook, so a worker told to stop just then would live on, and be waited for for ever.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        forking = multiprocessing.get_context("fork")
        return forking.Pool(workers, _begin_worker, [folder], maxtasksperchild=1)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _cases(pool: Pool, campaign: Campaign, first: int) -> Iterator[tuple[int, Played]]:
    firsts = itertools.count(first, _BATCH)
    pending: deque[AsyncResult[list[tuple[int, Played]]]] = deque()
    while True:
        while len(pending) < 2 * campaign.workers:
            pending.append(pool.apply_async(_play_batch, [next(firsts), campaign.frameworks]))
        yield from pending.popleft().get(_BATCH_S)


def _begin_worker(folder: str) -> None:
    tempfile.tempdir = folder  # A worker is killed in the middle of a case, and leaves its store.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    gc.disable()  # Most of what a batch makes is never freed, and searching it is slow.


def _play_batch(first: int, frameworks: bool) -> list[tuple[int, Played]]:
    seeds = range(first, first + _BATCH)
    return [(x, play(generate.generate(x, frameworks=frameworks), x)) for x in seeds]
