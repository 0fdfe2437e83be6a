"""The ``[http]`` table of a configuration, and the tokens that it names."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Literal, get_args

import msgspec

from actors._common import limits
from actors._common.errors import UsageError
from actors._common.text import check_name
from supervisor._config.table import ConfigTable

Role = Literal["operator", "reader", "user"]


class TokenSpec(msgspec.Struct, frozen=True):
    name: str
    variable: str  # Of the environment, which holds its secret.
    role: Role
    user: str = ""  # These two are for the role "user".
    actors: tuple[str, ...] = ()


class Token(msgspec.Struct, frozen=True):
    spec: TokenSpec
    secret: bytes


class HttpSpec(msgspec.Struct, frozen=True):
    listen: tuple[str, int] | None = None
    tokens: tuple[TokenSpec, ...] = ()

    @property
    def variables(self) -> set[bytes]:
        return {os.fsencode(each.variable) for each in (_OPERATOR, *self.tokens)}


_OPERATOR = TokenSpec("operator", limits.HTTP_TOKEN, "operator")


def parse(table: ConfigTable) -> HttpSpec:
    table.allow(("listen", "tokens"))
    with table.blame("listen"):
        listen = parse_listen(str(table.values["listen"])) if "listen" in table.values else None
    tokens = table.table("tokens")
    return HttpSpec(listen, tuple(_token(name, tokens.table(name)) for name in tokens.values))


def parse_listen(text: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not (port.isascii() and port.isdecimal()) or int(port) > 65_535:
        raise UsageError(f"expected PORT or HOST:PORT, with a port up to 65535, and found {text!r}")
    return host.strip("[]") or "127.0.0.1", int(port)


def _token(name: str, table: ConfigTable) -> TokenSpec:
    if table.values.get("role") not in get_args(
        Role
    ):  # It has no default, which could be too much.
        raise table.wrong("role", f"one of {', '.join(get_args(Role))}")
    role = table.values["role"]
    table.allow(("env", "role", "user", "actors") if role == "user" else ("env", "role"))
    variable = table.values.get("env")
    if not (isinstance(variable, str) and variable.isascii() and variable.isidentifier()):
        # What was found is not quoted, since it may be the secret itself.
        raise UsageError(f"{table.name_of('env')}: expected the name of an environment variable")
    if role != "user":
        return TokenSpec(check_name("a token's name", name), variable, role)
    if not (actors := table.texts("actors")):
        raise table.wrong("actors", "a list of the names of the actors that it may use")
    return TokenSpec(check_name("a token's name", name), variable, role, table.name("user"), actors)


def read_tokens(spec: HttpSpec, environment: Mapping[bytes, bytes]) -> tuple[Token, ...]:
    """No error quotes a secret."""
    operator = [_OPERATOR] * bool(environment.get(limits.HTTP_TOKEN.encode(), b"").strip())
    tokens: dict[bytes, Token] = {}
    for each in (*operator, *spec.tokens):
        secret = environment.get(each.variable.encode(), b"").strip()
        if not secret or not all(32 < byte < 127 for byte in secret):
            raise UsageError(
                f"the token {each.name!r} needs {each.variable} set to ASCII text with no spaces"
            )
        if (other := tokens.setdefault(secret, Token(each, secret)).spec) is not each:
            raise UsageError(f"the tokens {other.name!r} and {each.name!r} have the same secret")
    if not tokens:
        raise UsageError(
            f"HTTP needs a token: set {limits.HTTP_TOKEN} to a long random secret, "
            "or name some under [http.tokens]"
        )
    return tuple(tokens.values())
