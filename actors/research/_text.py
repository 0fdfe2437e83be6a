"""From bytes in any encoding to text that is safe to print."""

import codecs
import contextlib
import re

from actors.research._values import SourceError

_MARKS = (  # UTF-32 goes first, since its little-endian mark begins with that of UTF-16.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_DECLARED = re.compile(rb"<(?:meta|\?xml)[^<>]*?(?:charset|encoding)\s*=\s*[\"']?([\w.:-]+)", re.I)
_BINARY = re.compile("[\x00-\x08\x0e-\x19]")
_LINE_END = re.compile("\r\n?|[\x0b\x0c\x85\u2028\u2029]")
_COLOUR = re.compile("\x1b\\[[0-9;]*m")
# Controls, lone surrogates, and the invisible characters that hide or reorder text.
_ACTIVE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069"
    "\ud800-\udfff\ufeff\ufffe\uffff\U000e0000-\U000e007f]"
)
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def inert(text: str) -> str:
    """Drop whatever a terminal would obey rather than show. Lines and tabs stay."""
    return _ACTIVE.sub("", _COLOUR.sub("", _LINE_END.sub("\n", text)))


def one_line(text: str, length_max: int | None = None) -> str:
    """Inert text on one line, cut at a word if it is too long."""
    line = " ".join(inert(text).split())
    if length_max is None or len(line) <= length_max:
        return line
    cut = line.rfind(" ", length_max // 2, length_max - 3)
    return line[: cut if cut > 0 else length_max - 4] + " ..."


def decode(data: bytes, charset: str | None = None, *, html: bool = False) -> str:
    """Decode by byte-order mark, else `charset`, else what HTML declares, else by the look."""
    text = _decode(data, charset, html)
    start = text[:4096]
    if len(_BINARY.findall(start)) > max(1, len(start) // 50):
        raise SourceError("it is not text")
    return text


def _decode(data: bytes, charset: str | None, html: bool) -> str:
    marked = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    for name in (marked, _unmarked_utf16(data), charset, _declared(data) if html else None):
        # An unknown or wrong label is no reason to give up on the page.
        with contextlib.suppress(LookupError, ValueError):
            if name and codecs.lookup(name).name not in ("utf-8", "ascii", "iso8859-1", "cp1252"):
                return data.decode(name, "replace")
    return _utf8_or_legacy(data)


def _unmarked_utf16(data: bytes) -> str | None:
    even, odd = data[0:4096:2], data[1:4096:2]
    for high, low, name in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) / 2 and low.count(0) < len(low) / 20:
            return name
    return None


def _declared(data: bytes) -> str | None:
    found = _DECLARED.search(data[:4096])
    name = found[1].decode().lower() if found else ""
    # A declaration that can be read as ASCII is not in UTF-16, whatever it says.
    return None if name.startswith("utf") else name


def _utf8_or_legacy(data: bytes) -> str:
    """The Western labels are wrong so often that the bytes decide between them."""
    text = data.decode("utf-8", "surrogateescape")
    start = text[:65536]
    if len(_STRAY_BYTE.findall(start)) > len(start) / 4 and not _BINARY.search(start):
        from actors.research._trafilatura import detect_encoding

        for name in detect_encoding(data[:65536])[:1]:  # Not a Latin script.
            return data.decode(name, "replace")
    return _STRAY_BYTE.sub(lambda m: bytes([ord(m[0]) - 0xDC00]).decode("cp1252", "replace"), text)
