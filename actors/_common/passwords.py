"""The PostgreSQL stores that this process knows, and their passwords.

A password is split from its URL at once and kept only here, so that nothing which is printed,
logged or put on a command line can hold it. Perdure's own processes inherit it in a variable.
"""

from __future__ import annotations

import json
import os
import re
import sys

_VARIABLE = "_PERDURE_DATABASES"
_URL = re.compile(r"postgres(?:ql)?://")
# Up to the last @, so that a password which is not percent-encoded is still found whole.
_IN_FRONT = re.compile(r"(?s)(\w+://[^:/?]*):(?!\d+[/?,][^@]*=)(.*)(@[^@]*)")
_IN_QUERY = re.compile(r"(?<=[?&])(password|sslpassword)=([^&]*)&?")

_inherited = json.loads(os.environ.pop(_VARIABLE, "[{}, {}]"))
urls: dict[str, str] = _inherited[0]  # By the path that stands for the store on this host.
secrets: dict[str, dict[str, str]] = _inherited[1]  # By URL.


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def without_secrets(url: str) -> str:
    """They are remembered for whoever connects to the URL that is returned."""
    from urllib.parse import unquote

    found = {name: unquote(value) for name, value in _IN_QUERY.findall(url)}
    url = _IN_QUERY.sub("", url).rstrip("?&")
    if match := _IN_FRONT.fullmatch(url):
        url, found["password"] = match[1] + match[3], unquote(match[2])
    if found:
        secrets[url] = found
    return url


def environment() -> dict[str, str] | None:
    """For a process of Perdure's own that needs the stores. None leaves it as it is."""
    return {**os.environ, _VARIABLE: json.dumps([urls, secrets])} if urls or secrets else None


def hide_from_title() -> None:
    """If the command line holds a store's password, start this program again without it."""

    words = list(sys.orig_argv)
    for place in range(len(words) - len(sys.argv) + 1, len(words)):
        flag = "--store=" if words[place].startswith("--store=") else ""
        names_store = flag or words[place - 1] == "--store" or "migrate" in sys.argv[1:]
        if names_store and is_url(url := words[place].removeprefix(flag)):
            words[place] = flag + without_secrets(url)
    if words != sys.orig_argv:
        os.execve(sys.executable, [sys.executable, *words[1:]], environment() or os.environ)
