"""Stopping and reloading a daemon. Nothing here starts a supervisor."""

from __future__ import annotations

import contextlib
import time

from actors._common import limits, linux
from actors._common.errors import StoreError, UsageError
from actors._common.process_id import ProcessId
from actors._journal.stores.address import Address
from actors._wire.channel import Channel, Closed
from supervisor._control import daemon_lock
from supervisor._control import protocol as p
from supervisor._control.connect import connect, greeting, introduce

_STARTING_S = limits.DRAIN_S + limits.IMPORT_S + 30
_OBEYING_S = 3600.0
_EXITING_S = 10.0


def stop(address: Address) -> bool:
    """Returns once the daemon has exited; False if there was none."""
    if (channel := _reach(address, any_release=True)) is None:
        return daemon_lock.wait_unseated(address)
    process = None
    with contextlib.closing(channel), contextlib.suppress(Closed):
        process = _ask(channel, p.Halt(), address).process
        while True:
            _receive(channel, address)
    # The kernel closes its socket a moment before it frees its locks.
    deadline = time.monotonic() + _EXITING_S
    while _lingers(process, address) and time.monotonic() < deadline:
        time.sleep(0.005)
    return True


def _lingers(process: ProcessId | None, address: Address) -> bool:
    """In another pid namespace only the lock tells, and that may already be a successor's."""
    if process and process.boot == linux.boot_id():
        return linux.is_alive(process)
    return daemon_lock.is_taken(address)


def reload(address: Address) -> None:
    if (channel := _reach(address)) is None:
        raise UsageError(f"no daemon is serving {address.name}; 'perdure serve' starts one")
    try:
        with contextlib.closing(channel):
            answer = _ask(channel, p.Reload(), address)
    except Closed:
        raise StoreError("the daemon exited before it had reloaded; see its log") from None
    if answer.refusal:
        raise UsageError(answer.refusal[1])


def _reach(address: Address, *, any_release: bool = False) -> Channel[p.ToClient] | None:
    """A daemon that is still starting is waited for."""
    deadline = time.monotonic() + _STARTING_S
    while daemon_lock.is_taken(address):
        if time.monotonic() > deadline:
            raise _silent(address)
        if (channel := connect(address)) and (welcome := greeting(channel, deadline)):
            if welcome.daemon:
                if not any_release:
                    introduce(channel, welcome, address)
                return channel
            channel.close()
        time.sleep(0.05)
    return None


def _ask(channel: Channel[p.ToClient], question: p.Question, address: Address) -> p.Answer:
    channel.post(p.Ask(1, question))
    while not isinstance(message := _receive(channel, address), p.Answer):
        pass
    return message


def _receive(channel: Channel[p.ToClient], address: Address) -> p.ToClient:
    try:
        return channel.receive(_OBEYING_S)
    except TimeoutError:
        raise _silent(address) from None


def _silent(address: Address) -> StoreError:
    return StoreError(f"the daemon of {address.name} does not answer; see its log")
