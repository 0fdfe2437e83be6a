"""What an HTTP client's exception says of the request that it ended. No I/O."""

from __future__ import annotations

from typing import NamedTuple

from actors._common.retry_after import retry_after

_NEVER_SENT = {"ConnectError", "ConnectTimeout", "PoolTimeout", "ConnectionRefusedError"}
_BROKEN = {"TransportError", "APIConnectionError"}


class Mishap(NamedTuple):
    may_be_billed: bool
    passes: bool  # Another try may go well.
    wait_s: float | None = None


def mishap_of(error: BaseException | None) -> Mishap:
    """The SDKs and frameworks all raise from an httpx error, or one that holds its response."""
    found = Mishap(may_be_billed=True, passes=False)
    while error is not None:
        response, kinds = getattr(error, "response", error), type(error).__mro__
        if isinstance(status := getattr(response, "status_code", None), int):
            # An error in mid-stream has the status 200.
            wait_s = retry_after(getattr(response, "headers", None) or {})
            found = Mishap(status < 400, status in (408, 409, 429) or status >= 500, wait_s)
        elif any(kind.__name__ in _NEVER_SENT for kind in kinds):
            return Mishap(may_be_billed=False, passes=True)
        elif any(kind.__name__ in _BROKEN for kind in kinds):
            found = Mishap(may_be_billed=True, passes=True)
        error = error.__cause__
    return found
