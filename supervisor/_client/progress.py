"""What a waiting command shows on stderr: a live line on a terminal, and only notes elsewhere."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Self

from actors._common.text import inert, one_line
from actors._protocol.messages import Notice

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live
    from rich.spinner import Spinner


class ProgressDisplay:
    """A context manager that is called with each notice of the run that is being waited for."""

    def __init__(self) -> None:
        self._live: Live | None = None
        self._running: dict[str, str] = {}
        self._steps = 0
        self._items: list[int] = []  # Of its batches: done, failed and total.
        self._streaming = False
        self._last = "starting"
        self._words: list[str] = []

    @property
    def last_words(self) -> str:
        """The model's latest reply, if it was shown and no call has started since."""
        return "".join(self._words)

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live
            from rich.spinner import Spinner

            self._spinner: Spinner = Spinner("dots")
            self._live = Live(
                console=Console(stderr=True),
                get_renderable=self._render,
                transient=True,
                redirect_stdout=False,
                refresh_per_second=10,
            )
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._end_stream()
        if self._live:
            self._live.stop()
            self._live = None

    def __call__(self, notice: Notice) -> None:
        if notice.kind == "text":
            self._stream(notice.text)
            return
        self._end_stream()
        match notice.kind:
            case "replayed":
                self._running.clear()
                self._steps = int(notice.text)
                where = f" at checkpoint {notice.step}" if notice.step else ""
                self.say(f"resumed{where}: replayed {_steps(self._steps)} from the journal")
            case "started":
                self._words.clear()
                self._running[notice.step] = notice.text
            case "finished" | "failed":
                self._running.pop(notice.step, None)
                self._steps += 1
                self._last = f"{notice.text} {notice.kind}"
            case "checkpoint":
                self._last = f"checkpoint {notice.text}"
            case "progress":
                self._items = [*map(int, notice.text.split())]
            case _:
                self.say(notice.text)

    def _stream(self, text: str) -> None:
        """A model's words take the live line's place while they arrive."""
        if self._live:
            if not self._streaming:
                self._live.stop()
                self._words.clear()
            self._streaming = True
            self._words.append(text)
            print(inert(text), end="", file=sys.stderr, flush=True)

    def _end_stream(self) -> None:
        if self._streaming and self._live:
            self._streaming = False
            print(file=sys.stderr)
            self._live.start()

    def say(self, text: str) -> None:
        if self._live:
            self._live.console.out(inert(text), highlight=False)
        else:
            print(inert(text), file=sys.stderr, flush=True)

    def _render(self) -> RenderableType:
        from rich.text import Text

        if self._items:
            done, failed, total = self._items
            if done + failed < total:
                return _bar(done, failed, total)
        now = ", ".join(list(self._running.values())) or self._last
        self._spinner.update(text=Text(one_line(f"{_steps(self._steps)} done | {now}", 76)))
        return self._spinner


def _bar(done: int, failed: int, total: int) -> RenderableType:
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    line = Table.grid(padding=(0, 1))
    line.add_row(ProgressBar(total, done + failed, width=30), spell(done, failed, total))
    return line


def spell(done: int, failed: int, total: int) -> str:
    return f"{done:,}/{total:,} done" + f", {failed:,} failed" * bool(failed)


def _steps(count: int) -> str:
    return f"{count} step{'' if count == 1 else 's'}"
