"""Length-prefixed frames. No I/O."""

from __future__ import annotations

from actors._common import limits

_HEADER = 4


class BadFrame(Exception):
    """The peer sent something that is not a frame, or not a message."""


def frame(payload: bytes) -> bytes:
    _check(len(payload))
    return len(payload).to_bytes(_HEADER) + payload


def _check(size: int) -> None:
    if size > limits.FRAME_BYTES:
        raise BadFrame(f"a frame of {size:,} bytes is over the limit of {limits.FRAME_BYTES:,}")


class Splitter:
    """Cuts a stream into payloads. A frame that never ends is never returned."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[bytes | bytearray]:
        buffer = self._buffer
        if not buffer and len(data) - _HEADER == int.from_bytes(data[:_HEADER]):
            _check(len(data) - _HEADER)
            return [data[_HEADER:]]  # Most reads hold exactly one frame.
        buffer += data
        payloads: list[bytes | bytearray] = []
        while len(buffer) >= _HEADER:
            size = int.from_bytes(buffer[:_HEADER])
            _check(size)
            if len(buffer) < _HEADER + size:
                break
            payloads.append(buffer[_HEADER : _HEADER + size])
            del buffer[: _HEADER + size]
        return payloads
