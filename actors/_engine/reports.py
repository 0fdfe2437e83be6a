"""What a run tells the readers of its stream: emitted values, published state, and calls that begin.

None of these is a step. Each is a mark, so a replay that comes to it again writes nothing.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from actors._common import limits
from actors._common.errors import UsageError
from actors._engine.history import History
from actors._engine.host import Host
from actors._engine.recorder import Recorder
from actors._journal.core.events import Event, Run


class Reports:
    def __init__(self, run: Run, history: History, recorder: Recorder, host: Host) -> None:
        # Whether idempotent calls say when they begin. That takes a write, which counts for little
        # beside a model call, but would halve the rate of other steps.
        self.announces_calls = False
        self._history, self._recorder, self._host = history, recorder, host
        self._names = set(run.published)
        self._held_back: dict[str, Event] = {}

    def emit(self, mark: str, value: bytes) -> None:
        """A tool's value has no mark, since a tool is not replayed."""
        if mark not in self._history.marks:
            self._note(Event("emitted", mark, value=value))

    def publish(self, mark: str, name: str, value: bytes) -> None:
        if name not in self._names and len(self._names) >= limits.PUBLISHED_NAMES:
            raise UsageError(
                f"a run can publish {limits.PUBLISHED_NAMES} names, and {name!r} is one more; "
                "publish a dict under one name, or use ctx.emit"
            )
        self._names.add(name)
        self._held_back.pop(name, None)
        if mark not in self._history.marks:
            # An edit can add a call early in the replay, which must not replace a later value.
            self._held_back[name] = Event("published", mark, name, value=value)
        if self._history.consumed:
            self.flush()

    def flush(self) -> None:
        """Replay is over."""
        held_back, self._held_back = self._held_back, {}
        for event in held_back.values():
            self._note(event)

    def announce(self, key: str, name: str, arguments: Callable[[], bytes]) -> None:
        if (mark := f"{key}#begun") in self._history.marks:
            return
        event = Event("call_begun", mark, name)
        with contextlib.suppress(
            UsageError
        ):  # An idempotent call's arguments need not be storable.
            if len(encoded := arguments()) <= limits.ANNOUNCED_BYTES:
                event.value = encoded
        self._note(event)

    def _note(self, event: Event) -> None:
        """Code that outruns the journal waits for it. If the journal takes nothing, the attempt
        dies, since a replay makes these events again and dropping one would leave a gap."""
        if not self._recorder.wait_for_room():
            self._host.die(f"the journal has not taken its last {limits.UNSENT_EVENTS:,} events")
        self._recorder.note(event)
