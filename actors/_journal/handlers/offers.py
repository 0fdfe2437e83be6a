"""What the daemons of a store have said of themselves: their names, slots, queues and alerts."""

from __future__ import annotations

import functools

import msgspec
from msgspec.structs import replace

from actors._journal.core.served import Offer, QueueLimits
from actors._journal.stores.shared import SharedStore
from actors._journal.stores.store import Store

_KEY = "offer:"  # Of a mark, before the host's own.
_decode = functools.lru_cache(maxsize=256)(msgspec.json.Decoder(Offer).decode)


def record(store: Store, offer: Offer) -> None:
    """It also forgets the hosts that are long gone."""
    store.set_mark(_KEY + store.host, msgspec.json.encode(offer).decode())
    if offer.is_current:
        known = store.known_hosts() if isinstance(store, SharedStore) else set()
        for host in _stored(store).keys() - known - {store.host}:
            store.clear_mark(_KEY + host)


def outdate_own(store: SharedStore) -> None:
    """This host has only just started, and has yet to say what it serves."""
    if old := _stored(store).get(store.host):
        record(store, replace(old, is_current=False))


def live(store: Store) -> dict[str, Offer]:
    """By host. A SQLite store has one, which stays after its daemon has gone."""
    hosts = store.leases(daemons=True) if isinstance(store, SharedStore) else [store.host]
    return {host: x for host, x in _stored(store).items() if host in hosts and x.is_current}


def in_force(store: Store) -> list[Offer]:
    """While no daemon is up, the limits and alerts of the last ones still hold."""
    return [*(live(store) or _stored(store)).values()]


def queues(store: Store) -> dict[str, QueueLimits]:
    return {name: limits for offer in in_force(store) for name, limits in offer.queues.items()}


def hosts_for(offers: dict[str, Offer], name: str, unfit: tuple[str, ...] = ()) -> set[str]:
    """Those that would start a run of this name, with a version that may be able to replay it."""
    return {
        host
        for host, offer in offers.items()
        if offer.slots and name in offer.versions and offer.versions[name] not in unfit
    }


def _stored(store: Store) -> dict[str, Offer]:
    return {host: _decode(text) for host, text in store.marks_under(_KEY).items()}
