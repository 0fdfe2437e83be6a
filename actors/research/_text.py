"""From bytes in any encoding to text that is safe to print."""

import codecs
import re

from actors.research._values import SourceError

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_SURE = 0.25  # Of the detector's confidence. Its wrong guesses at Western text stay near 0.1.
_AS_WINDOWS_1252 = "perdure.windows-1252"
_BINARY = re.compile("[\x00-\x08\x0e-\x19]")
_LINE_END = re.compile("\r\n?|[\x0b\x0c\x85\u2028\u2029]")
_COLOUR = re.compile("\x1b\\[[0-9;]*m")
# Controls, lone surrogates, and the invisible characters that hide or reorder text.
_ACTIVE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069"
    "\ud800-\udfff\ufeff\ufffe\uffff\U000e0000-\U000e007f]"
)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Bytes that do not fit a text's encoding were most often pasted in from this one."""
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_AS_WINDOWS_1252, _as_windows_1252)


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


def decode(data: bytes, charset: str | None = None) -> str:
    """The text of a file or a page. `charset` is the encoding that a server named for it."""
    import chardet  # Here, so that a run that only replays does not load it.

    named = _candidates(charset)
    found = chardet.detect(data, include_encodings=named, no_match_encoding="utf-8")
    # A weak guess garbles most short Western texts, and those are right when read as UTF-8.
    trusted = (named or found["confidence"] >= _SURE) and found["encoding"] != "ascii"
    text = data.decode((trusted and found["encoding"]) or "utf-8", _AS_WINDOWS_1252)
    # chardet's own test for binary data is too strict: it refuses a note that begins with "ID3".
    start = text[:4096]
    if len(_BINARY.findall(start)) > max(1, len(start) // 50):
        raise SourceError("it is not text")
    return text


def _candidates(charset: str | None) -> list[str] | None:
    """The encodings that a server's label allows, or None if it says nothing of use.

    Unicode is always among them, since many servers label every page with one old default.
    """
    from chardet.registry import lookup_encoding

    if not (name := lookup_encoding(one_line(charset or ""))):
        return None
    # On the web, these two labels stand for Windows-1252.
    return [*_UNICODE, "cp1252" if name in ("ascii", "iso8859-1") else name]
