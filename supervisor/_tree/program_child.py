"""A plain program in a tree. It never outlives the supervisor, and is never alive twice."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator

import msgspec
import trio
from msgspec.structs import replace

from actors._common import limits, linux
from actors._common.errors import UsageError
from actors._common.process_id import ProcessId
from actors._journal.core.commands import Mark
from actors._journal.core.events import App, Code, Run
from actors._journal.process import sweep
from supervisor._config.settings import ProgramSpec, Spec
from supervisor._control.exits import describe_exit, end_child, wait_exit
from supervisor._control.log import log
from supervisor._control.protocol import Environment
from supervisor._tree.member import STOPPED, Surroundings, TreeMember
from supervisor._tree.policy import ChildExit

# The shell's input is a pipe that only the supervisor can write. It leaves behind a guard that kills
# the group when the pipe ends, and becomes the program. The program cannot hold the pipe itself, as
# an actor does, because many programs close the descriptors that they inherit.
_GUARDED = """\
exec 3<&0 </dev/null
(trap '' HUP INT QUIT TERM USR1 USR2; (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 &)
exec "$@" 3<&-"""

_NOBODY = ProcessId(0, 0, "")


def check(key: str, spec: ProgramSpec, environment: Environment) -> None:
    if not os.path.isdir(spec.cwd):
        raise UsageError(f"{key}.cwd: no such folder: {spec.cwd}")
    name = spec.command[0]
    path = spec.env.get("PATH", os.fsdecode(environment.get(b"PATH", os.defpath)))
    folders = [""] if os.sep in name else path.split(os.pathsep)
    if not any(shutil.which(os.path.join(spec.cwd, folder, name)) for folder in folders):
        where = f"from {spec.cwd}" if os.sep in name else "on the PATH"
        hint = "; give each word as an item of the list" if " " in name else ""
        raise UsageError(f"{key}.command: found no executable {name!r} {where}{hint}")


class ProgramMember(TreeMember):
    def __init__(self, spec: ProgramSpec, surroundings: Surroundings) -> None:
        super().__init__(spec, surroundings)
        self._spec = spec
        self._environment = surroundings.environment
        self._services = surroundings.services
        self._mark = f"program:{spec.name}"
        self._pid: int | None = None

    def can_become(self, spec: Spec) -> bool:
        return (spec, self._surroundings.environment) == (self._spec, self._environment)

    def processes(self) -> Iterator[tuple[str, int, str]]:
        if self._pid is not None:
            yield "child", self._pid, self.name

    async def _live(self) -> ChildExit:
        with contextlib.ExitStack() as held:
            process = None
            try:
                with self._wanted:
                    await self._sweep(await self._predecessor())
                    process = self._spawn(held)
                    identity = replace(linux.identify(process.pid), store=self._services.store)
                    await self._watch(identity)
                if process is None:
                    return STOPPED
                await self._ask_to_stop(identity)
            finally:
                if process is not None:
                    _signal_group(process.pid, signal.SIGKILL)
                    code = await end_child(process)
                    self._pid = None
        await self._sweep(identity)
        return ChildExit(code == 0, describe_exit(code))

    async def _predecessor(self) -> ProcessId:
        text = (await self._services.journal.ask(Mark(self._mark))).text
        return msgspec.json.decode(text, type=ProcessId) if text else _NOBODY

    def _spawn(self, held: contextlib.ExitStack) -> subprocess.Popen[bytes]:
        own = {
            **self._spec.env,
            limits.TAG: sweep.tag(self._services.store, self._as_run(_NOBODY)),
        }
        lifeline, writer = os.pipe()
        held.callback(os.close, writer)
        try:
            return subprocess.Popen(
                ["/bin/sh", "-c", _GUARDED, self.name, *self._spec.command],
                stdin=lifeline,
                cwd=self._spec.cwd,
                env=self._environment | {os.fsencode(k): os.fsencode(v) for k, v in own.items()},
                start_new_session=True,
            )
        finally:
            os.close(lifeline)

    async def _watch(self, process: ProcessId) -> None:
        self._pid = process.pid
        log("child_started", child=self.name, pid=process.pid)
        await self._services.journal.ask(Mark(self._mark, msgspec.json.encode(process).decode()))
        self.ready.set()
        await wait_exit(process.pid, process.started)

    async def _ask_to_stop(self, process: ProcessId) -> None:
        if linux.is_alive(process):
            _signal_group(process.pid, signal.SIGTERM)
            with trio.move_on_after(self._spec.shutdown_s):
                await wait_exit(process.pid, process.started)

    async def _sweep(self, leader: ProcessId) -> None:
        await self._services.launcher.sweep(self._as_run(leader), urgent=True)

    def _as_run(self, leader: ProcessId) -> Run:
        """The sweeper knows only runs. No real run has a number below zero."""
        number = -1 - int(hashlib.sha256(self.name.encode()).hexdigest()[:15], 16)
        return Run(
            user="", id=self.name, actor="", code=Code(App("", (), ""), ""), seed="", nonce="",
            number=number, process=leader,
        )  # fmt: skip


def _signal_group(leader: int, number: signal.Signals) -> None:
    """The leader is not yet reaped, so its number cannot have passed to another process."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)
