"""The readers of streams that have had everything, and wait for more."""

from __future__ import annotations

import weakref

import trio

from actors._journal.core.commands import Follow, Grown, ReadNews
from actors._journal.core.replies import News
from actors._journal.process.client import JournalClient, new_op


class Readers:
    """A reader asks again only when it has used the last answer, so nothing is queued for a slow
    one. The journal tells of each write to a run that has been followed."""

    def __init__(self, journal: JournalClient) -> None:
        self._journal = journal
        # By run number. An entry goes with the last reader that waits for it.
        self._states = weakref.WeakValueDictionary[int, _State]()

    async def wait_for_news(self, question: ReadNews) -> News:
        while True:
            state = self._states.setdefault(question.number, _State())
            news = await state.read(self._journal, question)
            if news.texts or news.ended or news.last != question.seq:
                return news
            if news.followed:
                state.last = news.last
                await state.changed.wait()
            else:
                await self._journal.ask(Follow(question.number))

    def wake(self, number: int) -> None:
        if state := self._states.pop(number, None):
            state.changed.set()

    def wake_all(self) -> None:
        for number in list(self._states):
            self.wake(number)

    async def wake_overtaken(self) -> None:
        """Those whose logs have grown unnoticed. It is one query, however many there are."""
        if seqs := {number: state.last for number, state in self._states.items() if state.last}:
            for number in (await self._journal.ask(Grown(seqs))).numbers:
                self.wake(number)


class _State:
    """A run's stream between two writes. Readers at the same place in it share one read."""

    def __init__(self) -> None:
        self.last = 0  # The seq at which its readers wait.
        self.changed = trio.Event()
        self._ops: dict[object, int] = {}

    async def read(self, journal: JournalClient, question: ReadNews) -> News:
        place = question.seq, *question.held.items()
        try:  # The client sends a request only once while one with its op is pending.
            return await journal.ask(question, self._ops.setdefault(place, new_op()))
        finally:
            if self._ops.get(place) not in journal.pending:
                self._ops.pop(place, None)
