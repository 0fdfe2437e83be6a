"""The readers of streams that have had everything, and wait for more."""

from __future__ import annotations

import weakref

import trio

from actors._journal.core.commands import Follow, ReadNews
from actors._journal.core.replies import News
from actors._journal.process.client import JournalClient


class Readers:
    """A reader asks again only when it has used the last answer, so nothing is queued for a slow
    one. The journal tells of each write to a run that has been followed."""

    def __init__(self, journal: JournalClient) -> None:
        self._journal = journal
        # By run number. An entry goes with the last reader that waits for it.
        self._grown = weakref.WeakValueDictionary[int, _Growth]()

    async def wait_for_news(self, question: ReadNews) -> News:
        while True:
            growth = self._grown.setdefault(question.number, _Growth())
            news = await self._journal.ask(question)
            if news.texts or news.ended or news.last != question.seq:
                return news
            if news.followed:
                await growth.happened.wait()
            else:
                await self._journal.ask(Follow(question.number))

    def wake(self, number: int) -> None:
        if growth := self._grown.pop(number, None):
            growth.happened.set()

    def wake_all(self) -> None:
        for number in list(self._grown):
            self.wake(number)


class _Growth:
    def __init__(self) -> None:
        self.happened = trio.Event()
