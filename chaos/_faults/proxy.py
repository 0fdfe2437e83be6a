"""A loopback TCP proxy between one host and its database, which can break their connections."""

from __future__ import annotations

import contextlib
import select
import socket
import struct
import threading
from collections.abc import Iterator

from chaos._common.processes import wait_until

Upstream = tuple[str, int] | str  # A TCP address, or the path of a socket.

# The server's CommandComplete. The request is no guide, since it may be a prepared statement.
_COMMITTED = b"C\0\0\0\x0bCOMMIT\0"
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_CHUNK = 1 << 16
_POLL_S = 0.1
_TIMEOUT_S = 30.0


class Proxy:
    """Forwards bytes until it is told to fail. Each fault says whether it hit any traffic."""

    def __init__(self, listener: socket.socket, upstream: Upstream) -> None:
        self.port: int = listener.getsockname()[1]
        self._listener, self._upstream = listener, upstream
        self._lock = threading.Lock()
        self._links: set[socket.socket] = set()  # The host's ends.
        self._flowing = threading.Event()
        self._flowing.set()
        self._held_back = False
        self._trap: threading.Event | None = None  # Set when a commit loses its answer.

    def reset(self) -> bool:
        """Reset every connection now."""
        with self._lock:
            links, self._links = self._links, set()
            for link in links:
                with contextlib.suppress(OSError):
                    link.shutdown(socket.SHUT_RD)  # Wakes its thread, and sends nothing.
        return bool(links)

    def lose_commit(self, timeout_s: float) -> bool:
        """Let the next COMMIT through, and reset its connection in place of the answer."""
        trap = self._trap = threading.Event()
        trap.wait(timeout_s)
        with self._lock:
            self._trap = None
        return trap.is_set()

    @contextlib.contextmanager
    def silent(self, timeout_s: float) -> Iterator[bool]:
        """Pass nothing either way. The block begins with the first byte that has to wait."""
        self._held_back = False
        self._flowing.clear()
        try:
            yield wait_until(lambda: self._held_back, timeout_s)
        finally:
            self._flowing.set()

    def serve(self) -> None:
        with contextlib.suppress(OSError):  # The listener was shut.
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._link, args=[near], daemon=True).start()

    def _link(self, near: socket.socket) -> None:
        with near, contextlib.suppress(OSError):
            near.settimeout(_TIMEOUT_S)
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            with self._dial() as far:
                with self._lock:
                    self._links.add(near)
                try:
                    self._pump(near, far)
                finally:
                    with self._lock:
                        self._links.discard(near)

    def _dial(self) -> socket.socket:
        if not isinstance(self._upstream, str):
            far = socket.create_connection(self._upstream, _TIMEOUT_S)
            far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return far
        with socket.socket(socket.AF_UNIX) as far:
            far.settimeout(_TIMEOUT_S)
            far.connect(self._upstream)
            return far.dup()

    def _pump(self, near: socket.socket, far: socket.socket) -> None:
        poll = select.poll()
        poll.register(near, select.POLLIN)
        poll.register(far, select.POLLIN)
        while True:
            for fd, _ in poll.poll():
                source, sink = (near, far) if fd == near.fileno() else (far, near)
                data = source.recv(_CHUNK)
                while not self._flowing.is_set():
                    self._held_back = True
                    self._flowing.wait(_POLL_S)
                if not data or near not in self._links or (source is far and self._trapped(data)):
                    return
                sink.sendall(data)

    def _trapped(self, answer: bytes) -> bool:
        with self._lock:
            if self._trap is None or _COMMITTED not in answer:
                return False
            self._trap.set()
            self._trap = None
            return True


@contextlib.contextmanager
def open_proxy(upstream: Upstream) -> Iterator[Proxy]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = Proxy(listener, upstream)
        threading.Thread(target=proxy.serve, daemon=True).start()
        try:
            yield proxy
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            proxy.reset()
