"""One bounded GET: checked addresses, a deadline, a size cap and a few redirects."""

import email.utils
import functools
import gzip
import io
import os
import ssl
import time
import zlib
from typing import NamedTuple

import httpx
import trio

from actors.research import _guard
from actors.research._text import one_line
from actors.research._values import PAGE_BYTES_MAX, SourceError

DEADLINE_S = 30.0
RETRY_PAUSES_S = (0.5, 2.0)
_RETRY_AFTER_MAX_S = 60.0
_REDIRECTS_MAX = 10
_CONNECT_TIMEOUT_S = 8.0
_PASSING = (408, 429, 500, 502, 503, 504)
_TEXT_TYPES = ("text/", "application/xhtml+xml", "application/xml", "application/json")


class Download(NamedTuple):
    url: str
    media_type: str
    charset: str | None
    body: bytes


class StatusError(SourceError):
    """The server answered, but not with the page."""

    def __init__(self, status: int, wait_s: float) -> None:
        wait = f", and asks for a wait of {wait_s:,.0f} s" if wait_s else ""
        phrase = httpx.codes.get_reason_phrase(status)
        super().__init__(f"the server answered {status} {phrase}{wait}")
        self.status, self.wait_s = status, wait_s


async def get(url: str, *, allow_private: bool, trusted: bool = False) -> Download:
    """Fetch text. `trusted` says that the user named this very server, so it may be private."""
    try:
        with trio.fail_after(DEADLINE_S) as limit:
            return await _with_retries(httpx.URL(url), allow_private, trusted, limit)
    except trio.TooSlowError:
        raise SourceError(f"it took over the limit of {DEADLINE_S:g} s") from None
    except (httpx.InvalidURL, UnicodeError) as error:
        raise SourceError(f"an address is malformed ({one_line(str(error), 200)})") from None
    except httpx.TransportError as error:
        raise SourceError(f"the connection failed ({_cause(error)})") from None


def _cause(error: BaseException) -> str:
    """Under trio a TLS failure has no message of its own; the reason is further down its chain."""
    if str(error) or not (inner := error.__cause__ or error.__context__):
        return one_line(str(error), 200) or type(error).__name__
    return _cause(inner)


async def _with_retries(
    url: httpx.URL, allow_private: bool, trusted: bool, limit: trio.CancelScope
) -> Download:
    for pause_s in RETRY_PAUSES_S:
        try:
            return await _follow(url, allow_private, trusted)
        except httpx.TransportError:
            asked_s = 0.0
        except StatusError as error:
            if error.status not in _PASSING or error.wait_s > _RETRY_AFTER_MAX_S:
                raise
            asked_s = error.wait_s
        limit.deadline += asked_s  # A wait that the server asks for is no slowness of its own.
        await trio.sleep(max(pause_s, asked_s))
    return await _follow(url, allow_private, trusted)


async def _follow(first: httpx.URL, allow_private: bool, trusted: bool) -> Download:
    """Follow redirects here: httpx would skip the guard, and read their bodies with no cap."""
    url = first
    for _ in range(_REDIRECTS_MAX + 1):
        if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
            raise SourceError(f"{one_line(str(url), 200)} is not an http or https address")
        named = trusted and (url.host, url.port) == (first.host, first.port)
        addresses = await _guard.resolve(
            url.raw_host.decode(), allow_private=allow_private or named
        )
        # A pool of its own, since two names at one address must not share a TLS session.
        async with httpx.AsyncHTTPTransport(verify=_tls()) as transport:
            response = await _send(transport, url, addresses)
            if not response.has_redirect_location:
                return await _read(url, response)
            url = url.join(response.headers["location"])
    raise SourceError(f"it redirects more than {_REDIRECTS_MAX} times")


@functools.cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


async def _send(
    transport: httpx.AsyncHTTPTransport, url: httpx.URL, addresses: list[str]
) -> httpx.Response:
    """Connect by address, while the Host header and the certificate check use the name."""
    contact = one_line(os.environ.get("RESEARCH_CONTACT", "")).encode("ascii", "ignore").decode()
    headers = {
        "Host": url.netloc.decode(),
        "User-Agent": f"Perdure-research ({contact or 'an agent run by its user'})",
        "Accept": "text/html, application/json, text/*;q=0.9, */*;q=0.1",
        "Accept-Encoding": "gzip",
    }
    extensions = {"sni_hostname": url.raw_host.decode(), "timeout": {"connect": _CONNECT_TIMEOUT_S}}
    pinned = url.copy_with(host=addresses[0])
    try:
        request = httpx.Request("GET", pinned, headers=headers, extensions=extensions)
        return await transport.handle_async_request(request)
    except (httpx.ConnectError, httpx.ConnectTimeout):
        if len(addresses) == 1:
            raise
    return await _send(transport, url, addresses[1:8])


async def _read(url: httpx.URL, response: httpx.Response) -> Download:
    if not response.is_success:
        raise StatusError(response.status_code, _retry_after_s(response.headers))
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type and not media_type.startswith(_TEXT_TYPES):
        raise SourceError(f"it is {one_line(media_type, 80)}, not text or HTML")
    body = bytearray()
    with trio.CancelScope() as reading:
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > PAGE_BYTES_MAX:
                reading.cancel()  # Unlike a break, this unwinds httpx's nested generators.
    _check_size(body)
    unpacked = _unpack(bytes(body), response.headers.get("content-encoding", "").strip().lower())
    _check_size(unpacked)
    return Download(str(url), media_type, response.charset_encoding, unpacked)


def _retry_after_s(headers: httpx.Headers) -> float:
    """The header holds seconds or a date. A date is read by the server's clock, if that is given."""
    text = headers.get("retry-after", "").strip()
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    then, now = _moment(text), _moment(headers.get("date", "")) or time.time()
    return max(then - now, 0.0)


def _moment(text: str) -> float:
    try:
        parts = email.utils.parsedate_tz(text)
        return email.utils.mktime_tz(parts) if parts else 0.0
    except (ValueError, OverflowError):
        return 0.0


def _unpack(body: bytes, encoding: str) -> bytes:
    """Inflate no more than a byte past the cap, however much the body holds."""
    try:
        if encoding in ("gzip", "x-gzip"):
            with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
                return file.read(PAGE_BYTES_MAX + 1)
        if encoding == "deflate":
            return zlib.decompressobj().decompress(body, PAGE_BYTES_MAX + 1)
    except (OSError, EOFError, zlib.error):
        raise SourceError("its compressed body is damaged") from None
    if encoding not in ("", "identity"):
        raise SourceError(f"it is compressed as {one_line(encoding, 80)}, which was not asked for")
    return body


def _check_size(body: bytes | bytearray) -> None:
    if len(body) > PAGE_BYTES_MAX:
        raise SourceError(f"it is over the limit of {PAGE_BYTES_MAX >> 20} MiB for a page")
