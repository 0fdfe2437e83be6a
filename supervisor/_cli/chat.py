"""``perdure chat``: a conversation at the terminal, with any actor that answers its messages."""

from __future__ import annotations

import json
import sys
import time
from argparse import Namespace

from actors._common.chance import random_hex
from actors._common.errors import RunParked, UsageError
from actors._common.text import check_name, inert, one_line
from actors._journal.handlers.operator import blocker
from supervisor._cli import approvals, io
from supervisor._client.internal import InternalClient
from supervisor._views.results import StreamItem
from supervisor._views.stream import EXTRAS

_CHILDREN_S = 0.2


def chat(arguments: Namespace) -> None:
    input = None if arguments.input is None else io.read_json("--input", arguments.input)
    id = check_name(
        "a run's id", f"chat-{random_hex(12)}" if arguments.id is None else arguments.id
    )
    with InternalClient.of(arguments) as client:
        if arguments.id is None:
            io.say(f"to come back to this chat, add --id {id}")
        terminal = _Terminal(client, id, arguments.json)
        try:
            is_open = not _exists(client, id) or terminal.attend(returning=True)
            while is_open and (message := _read_message()):
                client.send(id, message, start=arguments.target, input=input)
                is_open = terminal.attend()
        except RunParked:
            if not sys.stdin.isatty():
                io.say("the rest of the input, if there is any, was not sent")
            raise
        except UsageError as error:
            if "lacks the key 'prompt'" in str(error):
                raise UsageError(f"{error}; an Agent needs chat=True to chat") from None
            raise


def _exists(client: InternalClient, id: str) -> bool:
    try:
        with client.reader.reading_run(id):
            return True
    except UsageError:
        return False


def _read_message() -> str:
    """Empty at the end of the input."""
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        try:
            line = sys.stdin.buffer.readline().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UsageError("a message is not in UTF-8; save the input as UTF-8") from None
        if not line or line.strip():
            return line.strip()


class _Terminal:
    """A terminal gets text as it is written. A pipe gets each reply once and whole."""

    def __init__(self, client: InternalClient, id: str, as_json: bool) -> None:
        self._client, self._id, self._as_json = client, id, as_json
        self._is_live = sys.stdout.isatty()
        self._cursor: str | None = None
        self._status = ""
        self._writing: str | None = None  # The step whose text is on the last line.
        self._written = ""

    def attend(self, returning: bool = False) -> bool:
        """Show the run until it wants a message. False if it has completed instead.

        The first Ctrl-C stops the reply, and the second leaves.
        """
        try:
            return self._follow(returning)
        except KeyboardInterrupt:
            self._client.interrupt(self._id)
            self._say("stopping (Ctrl-C again to leave)")
            return self._follow(False)

    def _follow(self, returning: bool) -> bool:
        reading = self._client.reading(self._id, self._cursor, EXTRAS)
        for items, is_past in self._client.batches(reading):
            for item in items:
                self._cursor = item["cursor"]
                if item["kind"] == "status":
                    self._status = item["value"]["status"]
                if self._is_live or not (returning and is_past):
                    self._show(item, returning and is_past)
            if reading.is_current and self._status in ("waiting", "parked") and self._is_our_turn():
                return True
        self._client.wait(self._id)  # It raises if the run failed or was cancelled.
        io.say(f"the chat {self._id!r} is over")
        return False

    def _is_our_turn(self) -> bool:
        """A run also waits for timers and children. If it needs an operator, this raises."""
        while True:
            with self._client.reader.reading_run(self._id) as (store, run):
                parked = run if run.status == "parked" else blocker(store, run)
                has_children = run.status == "waiting" and store.watched_by(run.number)
            if parked and not approvals.ask_in_place(self._client, parked.id):
                self._client.wait(self._id)
            if run.wants_mail or not has_children:
                break
            time.sleep(_CHILDREN_S)  # A child that parks adds nothing to this run's stream.
        return run.status == self._status == "waiting" and run.wants_mail and not run.unread

    def _show(self, item: StreamItem, is_history: bool) -> None:
        if self._as_json:
            print(json.dumps(item), flush=True)
            return
        value, is_on_screen = item["value"], item["step"] == self._writing
        match item["kind"]:
            case "text" if self._is_live and (is_on_screen or self._writing is None):
                self._writing, self._written = item["step"], self._written + value
                print(inert(value), end="", flush=True)
            case "reset" if is_on_screen:
                self._say("[cut off]")
            case "reply":
                is_whole = is_on_screen and self._written == value
                self._end_line()
                if not is_whole:
                    print(inert(value), flush=True)
            case "message" if is_history:
                self._say(f"> {value}")
            case "tool_started":
                self._say(f"[{value['name']} {io.brief(value['arguments'])}]")
            case "log" if not is_history:
                self._say(one_line(value, 500))

    def _say(self, text: str) -> None:
        self._end_line()
        io.say(text)

    def _end_line(self) -> None:
        if self._writing is not None:
            print(flush=True)
        self._writing, self._written = None, ""
