"""MCP servers as data, and the names under which the model sees their tools. No I/O."""

from __future__ import annotations

import hashlib
import math
import os
import re
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

from actors._common.errors import PerdureError, UsageError
from actors._common.text import check_name, one_line, suggest

if TYPE_CHECKING:
    import httpx2

_NAME_CHARS = 64
_INSTRUCTION_CHARS = 16_000
_TOKENS_KEPT = 256
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_PARAMETER = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_SECRET_CHARS = 8  # Hiding a shorter value, such as "1", would garble a message.


class Unreachable(PerdureError):
    """The server could not be used, and no call was run on it."""


class MCPToolError(PerdureError):
    """The server answered a call with an error."""


class RemoteTool(msgspec.Struct, kw_only=True, omit_defaults=True):
    server: str
    tool: str  # The server's name for it.
    name: str = ""  # The model's name for it.
    description: str = ""
    input_schema: dict[str, Any] = {}
    idempotent: bool = False  # As the server hints.
    needs_task: bool = False
    instructions: str = ""  # Its server's, until `offer` moves them into a description.


@dataclass(frozen=True)
class Stdio:
    command: str
    args: tuple[str, ...] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    cwd: str | None

    def secrets(self) -> list[str]:
        return list(self.env.values())


@dataclass(frozen=True)
class Http:
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    auth: httpx2.Auth | None = field(repr=False)
    tokens: deque[str] = field(repr=False, default_factory=lambda: deque(maxlen=_TOKENS_KEPT))

    def note_tokens(self, values: Iterable[str]) -> None:
        """Remember what `auth` added to a request, so that it can be hidden."""
        for word in {word for value in values for word in value.split()}:
            if word in self.tokens:
                self.tokens.remove(word)
            self.tokens.append(word)

    def secrets(self) -> list[str]:
        parts = urlsplit(self.url)
        words = [word for value in self.headers.values() for word in (value, *value.split())]
        query = [value for _, value in parse_qsl(parts.query)]
        return [
            self.url,
            parts.path,
            parts.query,
            parts.password or "",
            *query,
            *words,
            *self.tokens,
        ]


@dataclass(frozen=True, eq=False, repr=False)
class MCPServer:
    """A source of tools for an agent. Make one with `MCPServer.stdio` or `MCPServer.http`.

    `timeout` is in seconds, and bounds the start and each call. `idempotent` overrides the server's
    hints, and `approval` lists the tools that a person must approve; both use the server's names.
    """

    name: str
    _transport: Stdio | Http
    _timeout_s: float
    _idempotent: dict[str, bool]
    _approval: tuple[str, ...]

    @classmethod
    def stdio(
        cls,
        name: str,
        command: str | os.PathLike[str],
        args: Iterable[str | os.PathLike[str]] = (),
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        timeout: float = 120,
        idempotent: Mapping[str, bool] | None = None,
        approval: Iterable[str] = (),
    ) -> MCPServer:
        """A program that is started when it is first needed, and that ends with the actor."""
        if not isinstance(command, str | os.PathLike) or not command:
            raise _bad(name, "command", "the name or path of a program")
        if not isinstance(cwd, str | os.PathLike | None):
            raise _bad(name, "cwd", "a path")
        transport = Stdio(
            os.fspath(command),
            _strings(name, "args", args),
            _mapping(name, "env", env, str),
            None if cwd is None else os.fspath(cwd),
        )
        return cls._checked(name, transport, timeout, idempotent, approval)

    @classmethod
    def http(
        cls,
        name: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        auth: httpx2.Auth | None = None,
        timeout: float = 120,
        idempotent: Mapping[str, bool] | None = None,
        approval: Iterable[str] = (),
    ) -> MCPServer:
        """A server that speaks streamable HTTP. `auth` may be an OAuth provider of the MCP SDK."""
        if not _is_url(url):
            raise _bad(name, "url", "an address that starts with http:// or https://")
        if auth is not None and not _is_auth(auth):
            raise _bad(name, "auth", "an httpx2.Auth, such as an OAuth provider of the MCP SDK")
        transport = Http(url, _mapping(name, "headers", headers, str), auth)
        if not all(value.isascii() and value.isprintable() for value in transport.headers.values()):
            raise _bad(name, "headers", "printable ASCII, with no line break")
        return cls._checked(name, transport, timeout, idempotent, approval)

    @classmethod
    def _checked(
        cls,
        name: str,
        transport: Stdio | Http,
        timeout: object,
        idempotent: object,
        approval: object,
    ) -> MCPServer:
        check_name("the name of an MCP server", name)
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise _bad(name, "timeout", "a positive number of seconds")
        overrides = _mapping(name, "idempotent", idempotent, bool)
        return cls(name, transport, timeout, overrides, _strings(name, "approval", approval))

    def __repr__(self) -> str:
        return f"<MCPServer {self.name!r} over {type(self._transport).__name__.lower()}>"

    def _is_idempotent(self, tool: str, hinted: bool) -> bool:
        return self._idempotent.get(tool, hinted)

    def _needs_approval(self, tool: str) -> bool:
        return tool in self._approval

    def _check_overrides(self, tools: list[str]) -> None:
        """A misspelt name would otherwise leave a tool unguarded, in silence."""
        for option, names in (("approval", self._approval), ("idempotent", self._idempotent)):
            for name in names:
                if name not in tools:
                    raise Unreachable(
                        f"MCP server {self.name!r} has no tool {name!r}{suggest(name, tools)}; "
                        f"correct its {option}= option"
                    )

    def _redact(self, text: str) -> str:
        return _hide(self._transport.secrets(), text)

    def _hide_tokens(self, text: str) -> str:
        """For results, in which a server's address or a value of its `env` may well belong."""
        return _hide(self._transport.tokens, text) if isinstance(self._transport, Http) else text


def _hide(secrets: Iterable[str], text: str) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SECRET_CHARS:
            text = text.replace(secret, "[hidden]")
    return text


def _is_auth(auth: object) -> bool:
    import httpx2

    return isinstance(auth, httpx2.Auth)


def _bad(server: object, option: str, expected: str) -> UsageError:
    """The value is left out, since it may hold a secret."""
    return UsageError(f"MCP server {server!r}: {option} must be {expected}")


def _strings(server: str, option: str, given: object) -> tuple[str, ...]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        items = list(given)
        if all(isinstance(item, str | os.PathLike) for item in items):
            return tuple(map(os.fspath, items))
    raise _bad(server, option, "a list of strings")


def _mapping(server: str, option: str, given: object, kind: type) -> dict[str, Any]:
    if given is None:
        return {}
    if isinstance(given, Mapping) and all(
        isinstance(key, str) and isinstance(value, kind) for key, value in given.items()
    ):
        return dict(given)
    raise _bad(server, option, f"a dict from str to {kind.__name__}")


def _is_url(url: object) -> bool:
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def offer(listed: list[RemoteTool], taken: set[str]) -> tuple[list[RemoteTool], list[str]]:
    """The tools that the API will accept, each under a name of its own, and a warning for the rest.

    Neither the names nor their order depend on the order in which a server lists its tools.
    """
    usable: dict[tuple[str, str], RemoteTool] = {}
    warnings = []
    for remote in sorted(listed, key=lambda remote: (remote.server, remote.tool)):
        key, schema = (remote.server, remote.tool), _repaired(remote.input_schema)
        flaw = "it can only be run as an MCP task" if remote.needs_task else _flaw(schema)
        if flaw := "it is listed twice" if key in usable else flaw:
            warnings.append(f"skipped tool {remote.tool!r} of MCP server {remote.server!r}: {flaw}")
            continue
        description = remote.description
        if remote.instructions and all(server != remote.server for server, _ in usable):
            description = _with_instructions(remote)
            if len(remote.instructions) > _INSTRUCTION_CHARS:
                warnings.append(
                    f"cut the instructions of MCP server {remote.server!r} "
                    f"to {_INSTRUCTION_CHARS:,} characters"
                )
        usable[key] = msgspec.structs.replace(
            remote, input_schema=schema, description=description, instructions=""
        )
    names = _names(list(usable), taken)
    return [msgspec.structs.replace(usable[key], name=names[key]) for key in usable], warnings


def _with_instructions(remote: RemoteTool) -> str:
    """A server's words go with its tools, and so do not gain the authority of the system prompt."""
    return (
        f"{remote.description}\n\nThe server of this tool gives these instructions for all of its "
        f"tools, whose names here begin with {_NOT_IN_A_NAME.sub('_', remote.server)}__:\n"
        f"{remote.instructions[:_INSTRUCTION_CHARS]}"
    ).lstrip()


def _names(keys: list[tuple[str, str]], taken: set[str]) -> dict[tuple[str, str], str]:
    """`server__tool` where that is valid and free, else a likeness of it that ends in a hash."""
    plain = {key: "__".join(key) for key in keys}
    claims = Counter([*plain.values(), *taken])
    names = {}
    for key, name in plain.items():
        if claims[name] > 1 or len(name) > _NAME_CHARS or _NOT_IN_A_NAME.search(name):
            stem, salt = _NOT_IN_A_NAME.sub("_", name)[: _NAME_CHARS - 9], 0
            while claims[name := f"{stem}_{_digest(key, salt)}"]:
                salt += 1
            claims[name] += 1
        names[key] = name
    return names


def _digest(key: tuple[str, str], salt: int) -> str:
    return hashlib.sha256(ascii((key, salt)).encode()).hexdigest()[:8]


def _repaired(schema: dict[str, Any]) -> dict[str, Any]:
    nullable = ("type", "properties", "required")
    kept = {
        key: value
        for key, value in schema.items()
        if key != "$schema" and not (key in nullable and value is None)
    }
    return {"type": "object", "properties": {}, **kept}


def _flaw(schema: dict[str, Any]) -> str | None:
    """Why the API would refuse this schema, and with it every request of the run."""
    import jsonschema

    if schema["type"] != "object":
        return "its input is not an object"
    for keyword in ("oneOf", "anyOf", "allOf"):
        if keyword in schema:
            return f"the API does not accept {keyword} at the top of an input schema"
    try:
        # Formats go unchecked: a pattern is ECMAScript, which `re` may not be able to read.
        jsonschema.Draft202012Validator.check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        return f"its input schema is not valid JSON Schema 2020-12: {one_line(error.message)}"
    for parameter in schema["properties"]:
        if not _PARAMETER.fullmatch(parameter):
            return f"the API does not accept a parameter named {parameter!r}"
    return None
