"""Run by path in a run's interpreter, before the spawner: stop unless it holds the same release.

That interpreter may hold any release, with other messages and other module paths. So this uses
only the standard library and ``actors._release``, and writes its one message by hand. Its
arguments are the spawner's.
"""

import os
import sys


def _installed() -> str:
    try:
        from actors._release import VERSION
    except ImportError:  # The first release has no such module.
        from importlib import metadata

        return next((each.version for each in metadata.distributions(name="perdure")), "unknown")
    return VERSION


def _refuse(pipe: int, text: str) -> None:
    """Send ``Loaded(text)``: a frame that holds a MessagePack array of two strings."""
    data = text.encode(errors="backslashreplace")
    message = b"\x92\xa6Loaded\xdb" + len(data).to_bytes(4, "big") + data
    os.write(pipe, len(message).to_bytes(4, "big") + message)
    while os.read(pipe, 1 << 16):  # To leave with a request unread would reset the socket.
        pass
    os._exit(0)


if __name__ == "__main__" and (found := _installed()) != sys.argv[4]:
    _refuse(
        int(sys.argv[1]),
        f"its interpreter, {sys.executable}, has Perdure {found}, and the supervisor has "
        f"{sys.argv[4]}; install the same release in both, or resume it with --target",
    )
