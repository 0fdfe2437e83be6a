"""Every call that only Linux has, each with a portable fallback."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import select
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from actors._common.limits import TAG, TAG_CHARS
from actors._common.process_id import ProcessId

LINUX = sys.platform == "linux"
RECEIVE_FLAGS = getattr(socket, "MSG_CMSG_CLOEXEC", 0)
_PR_SET_CHILD_SUBREAPER = 36


def die_with(lifeline: int) -> None:
    """Have this process's group killed when the last writer of the pipe is gone.

    On Linux the kernel does it, so it works on a process that holds the GIL or is stopped.
    """
    os.set_inheritable(lifeline, False)
    if not LINUX:
        threading.Thread(target=_die_at_end_of, args=(lifeline,), daemon=True).start()
        return
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    already = select.poll()
    already.register(lifeline)
    if already.poll(0):
        os._exit(1)


def _die_at_end_of(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


@functools.cache
def tag_address() -> int:
    """Where the tag's placeholder lies in the environment that this process was started with."""
    if not LINUX or len(os.environ.get(TAG, "")) != TAG_CHARS:
        return 0
    import ctypes

    getenv = _c_library().getenv
    getenv.restype = ctypes.c_void_p
    return int(getenv(TAG.encode()))


def wear_tag(tag: str) -> None:
    """Mark this process, and so whatever it starts."""
    if (address := tag_address()) and len(tag) == TAG_CHARS:
        import ctypes

        # /proc shows the environment as it was at exec, and setenv leaves that alone. Writing
        # over the placeholder marks this process, and children that fork without exec, too.
        ctypes.memmove(address, tag.encode(), TAG_CHARS)
    os.environ[TAG] = tag


def adopt_orphans() -> bool:
    """Keep every descendant in this process's tree, even if its parent ends. False if it cannot."""
    return LINUX and not _c_library().prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


@functools.cache
def _c_library() -> Any:
    import ctypes

    return ctypes.CDLL(None)


def flush_c_streams() -> None:
    """What native code has printed may still be in the C library's buffers."""
    _c_library().fflush(None)


def _read(path: str) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            data = chunk = os.read(fd, 1 << 16)
            while len(chunk) == 1 << 16:
                data += (chunk := os.read(fd, 1 << 16))
            return data
        finally:
            os.close(fd)
    except OSError:
        return b""


@functools.cache
def boot_id() -> str:
    if LINUX:  # In another pid namespace the same numbers name other processes.
        boot = _read("/proc/sys/kernel/random/boot_id").decode().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    import psutil

    return str(round(psutil.boot_time()))


def pids() -> list[int]:
    if LINUX:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    import psutil

    return psutil.pids()


def started(pid: int) -> int | None:
    """When a process started, in ticks of its own clock; None if it is dead or a zombie."""
    if LINUX:
        fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        # The main thread can be a zombie while the others still run.
        dead = not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1)
        return None if dead else int(fields[19])
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return round(process.create_time() * 100)
    return None


def session_mark(pid: int) -> str:
    """A name for a process's session that, unlike its number, is never used again; or ""."""
    return _read(f"/proc/{pid}/autogroup").partition(b" ")[0].decode() if LINUX else ""


def tag_of(pid: int) -> str | None:
    """None if it cannot be told yet: in the middle of an exec, a process shows no environment."""
    if LINUX:
        if not (environment := _read(f"/proc/{pid}/environ")):
            return "" if _has_no_environment(pid) else None
        tag = (b"\0" + environment).partition(f"\0{TAG}=".encode())[2]
        return tag[:TAG_CHARS].decode(errors="replace")
    import psutil

    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).environ().get(TAG, "")
    return ""


def _has_no_environment(pid: int) -> bool:
    """The kernel sets the start of a program's code last, once the environment is in place."""
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if len(fields) < 49 or fields[20] == b"0":  # It is gone, or has given up its memory.
        return True
    return fields[23] != b"0" and fields[47] == fields[48]


def identify(pid: int) -> ProcessId:
    return ProcessId(pid, started(pid) or 0, boot_id(), session_mark(pid))


def is_alive(process: ProcessId) -> bool:
    return process.boot == boot_id() and started(process.pid) == process.started


def open_exit_fd(pid: int) -> int | None:
    """A descriptor that becomes readable when the process ends; None where there is none."""
    with contextlib.suppress(AttributeError, OSError):
        return os.pidfd_open(pid)
    return None


def kill(pid: int, start: int) -> None:
    """SIGKILL a process, unless its number has passed to another since ``start`` was read."""
    fd = open_exit_fd(pid)
    try:
        with contextlib.suppress(ProcessLookupError):
            if started(pid) != start:
                return
            if fd is None:
                os.kill(pid, signal.SIGKILL)
            else:
                signal.pidfd_send_signal(fd, signal.SIGKILL)
    finally:
        if fd is not None:
            os.close(fd)


@contextlib.contextmanager
def socket_address(path: str) -> Iterator[str]:
    """A name for ``path`` that fits the 100 or so bytes of a Unix socket's address."""
    if len(os.fsencode(path)) <= 100:
        yield path
    elif LINUX:
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
        finally:
            os.close(folder)
    else:
        import tempfile

        with tempfile.TemporaryDirectory() as short:
            link = f"{short}/folder"
            os.symlink(os.path.dirname(path), link)
            yield f"{link}/{os.path.basename(path)}"


def peer_uid(connection: socket.socket) -> int | None:
    if not LINUX:
        return None
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("iII", credentials)[1])


def try_lock_first_byte(fd: int) -> bool:
    """False if another has it. SQLite never locks that byte, and this lock, unlike SQLite's kind,
    outlasts the closing of the file's other descriptors. Where there is no such kind, True."""
    try:
        first = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0)
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, first)
    except (AttributeError, OSError) as error:
        return not isinstance(error, BlockingIOError)
    return True


def memory_over(roots: Iterable[int], limit: int) -> int:
    """The memory of these processes and their descendants if over ``limit``, and otherwise 0."""
    import psutil

    def total(measure: Callable[[psutil.Process], int]) -> int:
        used = 0
        for member in family:
            with contextlib.suppress(psutil.Error):
                used += measure(psutil.Process(member))
        return used

    family = _with_descendants(roots)
    used = total(lambda process: process.memory_info().rss)
    if used > limit and LINUX:  # That counted shared pages in full; this is exact, but slower.
        used = total(lambda process: process.memory_full_info().pss)
    return used if used > limit else 0


def _with_descendants(roots: Iterable[int]) -> set[int]:
    family: set[int] = set()
    unseen = list(roots)
    while unseen:
        if (member := unseen.pop()) not in family:
            family.add(member)
            unseen += _children(member)
    return family


def _children(pid: int) -> list[int]:
    import psutil

    with contextlib.suppress(OSError, psutil.Error):
        if not (LINUX and os.path.exists(f"/proc/{pid}/task/{pid}/children")):
            return [child.pid for child in psutil.Process(pid).children()]
        lists = (_read(f"/proc/{pid}/task/{x}/children") for x in os.listdir(f"/proc/{pid}/task"))
        return [int(child) for listed in lists for child in listed.split()]
    return []
