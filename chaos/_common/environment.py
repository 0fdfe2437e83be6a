"""Changing the environment of the processes that start inside a block."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping

Variables = Mapping[str, str | None]  # None stands for a variable that is not set.

# The variables from which a model's SDK would take an address or credentials.
PROVIDER_PREFIXES = (
    "ANTHROPIC_", "OPENAI_", "AZURE_", "AWS_", "GOOGLE_", "GCLOUD_", "CLOUDSDK_", "CLOUD_ML_",
)  # fmt: skip


@contextlib.contextmanager
def overriding(variables: Variables) -> Iterator[None]:
    """Only these variables are put back afterwards."""
    outer = {name: os.environ.get(name) for name in variables}
    _set(variables)
    try:
        yield
    finally:
        _set(outer)


def _set(variables: Variables) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
