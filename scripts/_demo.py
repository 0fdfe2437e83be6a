"""Start the research agent, SIGKILL its whole tree mid-run, resume it, and check the journal."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from supervisor.api import connect

ITERATIONS = 5
KILL_AFTER_CHECKPOINTS = 2
TRIES = 3  # On a busy machine the run may finish before the kill lands.
PATIENCE_S = 120

Event = dict[str, Any]


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"demo: gave up waiting for {what} after {PATIENCE_S} s")
        time.sleep(0.005)


@contextlib.contextmanager
def research(store: Path, *args: str) -> Iterator[subprocess.Popen[bytes]]:
    """Run `perdure research`; whatever is left of its tree is killed on the way out."""
    command = [sys.executable, "-m", "supervisor", "research", "--store", str(store), *args]
    environment = {**os.environ, "RESEARCH_TOOL_SLEEP_MS": "150"}
    # Plain lines rather than a live display, which a SIGKILL would leave half drawn.
    with subprocess.Popen(command, env={**environment, "TERM": "dumb"}) as process:
        try:
            yield process
        finally:
            kill_tree(process)


def kill_tree(root: subprocess.Popen[bytes]) -> list[int]:
    """Freeze a process and its descendants, so that none can tidy up, then kill each by pid."""
    if root.poll() is not None:
        return []
    top = psutil.Process(root.pid)
    frozen: list[psutil.Process] = []
    while fresh := [p for p in (top, *top.children(recursive=True)) if p not in frozen]:
        send(fresh, signal.SIGSTOP)
        frozen += fresh
    send(frozen[::-1], signal.SIGKILL)
    root.wait()
    wait_until(lambda: not any(map(is_alive, frozen)), "the killed processes to end")
    return [process.pid for process in frozen]


def send(processes: list[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def crash(store: Path) -> tuple[str, list[Event]]:
    """Start a run and kill it. Returns its id, and the events that it left."""
    idfile = store.with_name("id")
    topic = os.environ.get("PERDURE_TOPIC")
    say("Starting the research agent, with a pause of 150 ms in each tool call")
    with research(store, "--idfile", str(idfile), *([f"--topic={topic}"] if topic else [])) as run:
        wait_until(lambda: idfile.exists() or run.poll() is not None, "the run to start")
        if not idfile.exists():
            sys.exit("demo: the run did not start")
        id = idfile.read_text().strip()
        with connect(store=str(store)) as client:
            wait_until(
                lambda: len(client.checkpoints(id)) >= KILL_AFTER_CHECKPOINTS or run.poll(),
                "a checkpoint",
            )
            roles = {row["pid"]: row["role"] for row in client.ps()} | {run.pid: "command"}
            killed = [f"{pid} ({roles.get(pid, 'helper')})" for pid in kill_tree(run)]
            if run.returncode > 0:
                sys.exit("demo: the run did not complete")
            say(f"kill -9 {', '.join(killed)}")
            return id, client.log(id)


def of_kind(events: list[Event], kind: str) -> list[Event]:
    return [event for event in events if event["kind"] == kind]


def resume(store: Path, id: str, before: list[Event]) -> None:
    saved = len(of_kind(before, "checkpoint"))
    say(f"{saved} of {ITERATIONS} checkpoints are on disk. Now: perdure research --resume {id}")
    with research(store, "--resume", id) as run:
        wait_until(lambda: run.poll() is not None, "the resumed run")
    with connect(store=str(store)) as client:
        events, status = client.log(id), client.show(id)["status"]
    if run.returncode or status != "completed":
        sys.exit(f"demo: the run did not complete; it is {status}")
    steps = of_kind(events, "step_completed")
    say("What the journal shows")
    for step in steps:
        kept = step["seq"] <= len(before)
        fate = "finished before the kill, not repeated" if kept else "ran after the resume"
        print(f"   {step['name']:<20} step {step['step']:<8} {fate}")
    checks = {
        "the events from before the kill are unchanged": events[: len(before)] == before,
        "each step finished once": len({step["step"] for step in steps}) == len(steps),
        f"there are {ITERATIONS} checkpoints": len(of_kind(events, "checkpoint")) == ITERATIONS,
        "the run completed once": len(of_kind(events, "run_completed")) == 1,
    }
    for claim, holds in checks.items():
        print(f"   {'ok' if holds else 'FAILED'}: {claim}")
    if not all(checks.values()):
        sys.exit(1)
    say("Completed, after a kill -9 of every process")


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # Unwind, and clean up.
    for _ in range(TRIES):
        with tempfile.TemporaryDirectory(prefix="perdure-demo-") as folder:
            store = Path(folder, "journal.db")
            id, before = crash(store)
            if not of_kind(before, "run_completed"):
                return resume(store, id, before)
            say("The run finished before the kill landed")
    sys.exit(f"demo: the kill came too late {TRIES} times; is the machine very busy?")


if __name__ == "__main__":
    main()
