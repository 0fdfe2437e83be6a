"""SHA-256. Python's own is used for short inputs: OpenSSL's set-up costs more than hashing them,
and copies a dozen pages in each new actor."""

from __future__ import annotations

import contextlib
import hashlib
import importlib

_SHORT = 1024
_builtin = hashlib.sha256
for _module in ("_sha256", "_sha2"):  # Before Python 3.12, and since.
    with contextlib.suppress(ImportError):
        _builtin = importlib.import_module(_module).sha256


def sha256(data: bytes) -> bytes:
    return (_builtin if len(data) < _SHORT else hashlib.sha256)(data).digest()
