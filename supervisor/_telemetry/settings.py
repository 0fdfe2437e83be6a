"""What the environment asks of telemetry. The SDK reads the other ``OTEL_*`` variables itself."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from typing import NamedTuple

from actors._common.errors import UsageError

_NEEDED = ("opentelemetry.sdk.trace", "opentelemetry.exporter.otlp.proto.http")


class TelemetrySettings(NamedTuple):
    traces: bool
    metrics: bool


def read(environment: Mapping[str, str]) -> TelemetrySettings | None:
    """None if telemetry is off."""

    def choice(name: str, *allowed: str) -> str:
        value = environment.get(name, "").strip().lower() or allowed[0]
        if value not in allowed:
            raise UsageError(f"{name} is {value!r}, and Perdure takes {' or '.join(allowed)}")
        return value

    disabled = environment.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if choice("PERDURE_OTEL", "0", "1") == "0" or disabled:
        return None
    wanted = []
    for signal in ("TRACES", "METRICS"):
        wanted.append(choice(f"OTEL_{signal}_EXPORTER", "otlp", "none") == "otlp")
        own = f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL"
        if wanted[-1]:
            choice(own if environment.get(own) else "OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
    if not all(map(_is_installed, _NEEDED)):
        raise UsageError(
            "PERDURE_OTEL=1 needs the OpenTelemetry SDK and its OTLP exporter; "
            "install Perdure's otel extra (in a clone: pip install '.[otel]')"
        )
    return TelemetrySettings(*wanted)


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:
        return False
