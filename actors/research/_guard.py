"""Keep requests away from this machine and its network."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import trio

from actors.research._values import SourceError

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_PROTOCOL_ASSIGNMENTS = ip_network("192.0.0.0/24")  # Older Pythons take most of it for global.


def is_public(address: IPv4Address | IPv6Address) -> bool:
    """An IPv6 address that wraps an IPv4 address is judged by the one inside."""
    if isinstance(address, IPv4Address):
        return address.is_global and not (address.is_multicast or address in _PROTOCOL_ASSIGNMENTS)
    if address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    if inner := address.ipv4_mapped or address.sixtofour:
        return is_public(inner)
    return address.is_global and address in _GLOBAL_UNICAST


async def resolve(host: str, *, allow_private: bool) -> list[str]:
    """Look a host up once. Connect to these addresses, never to the name: it may have moved."""
    try:
        answers = await trio.socket.getaddrinfo(host.encode(), None, type=trio.socket.SOCK_STREAM)
    except OSError as error:
        raise SourceError(f"the host {host} was not found ({error.strerror})") from None
    addresses = list(dict.fromkeys(str(answer[4][0]) for answer in answers))
    for address in addresses:
        if not allow_private and not is_public(ip_address(address)):
            where = address if address == host else f"{host} ({address})"
            raise SourceError(
                f"{where} is a private or loopback address;"
                " to read it, pass --allow-private (allow_private=True in Python)"
            )
    return addresses
