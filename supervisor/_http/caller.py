"""One request's token, and what it may see and do."""

from __future__ import annotations

import base64
import hashlib
import hmac
from collections.abc import Sequence
from typing import Any, TypeVar

from actors import _values as values
from actors._common import codec
from actors._common.errors import UsageError
from actors._common.text import check_name
from actors._journal.handlers.transaction import no_such_run
from supervisor._client import event_loops
from supervisor._client.async_client import AsyncClient
from supervisor._client.commands import Commands, Operation
from supervisor._config.http import Token, TokenSpec
from supervisor._http import limits
from supervisor._http.errors import HttpError
from supervisor._views.reader import Reader
from supervisor._views.results import RunReport

T = TypeVar("T")


def authenticate(header: str, tokens: Sequence[Token]) -> TokenSpec:
    """Digests are compared, and all of them, so the time tells nothing of a secret or its length."""
    scheme, _, secret = header.partition(" ")
    given = hashlib.sha256(secret.strip().encode("latin-1")).digest()
    found = [x for x in tokens if hmac.compare_digest(hashlib.sha256(x.secret).digest(), given)]
    if not found or scheme.lower() != "bearer":
        raise HttpError("unauthorized", "give a valid token, as 'Authorization: Bearer TOKEN'")
    return found[0].spec


class Caller:
    def __init__(self, client: AsyncClient, token: TokenSpec, user: str) -> None:
        self.is_held = token.role == "user"  # To one user, and to some actors.
        if self.is_held and user not in ("", token.user):
            raise HttpError("forbidden", f"this token is held to the user {token.user!r}")
        user = token.user or (user and check_name("a user", user))
        self.client, self.token = client, token
        self.reader = Reader(client._client._address, user)
        # Starting a run that exists also resumes it, which is more than a held token may do.
        self.commands = Commands(self.reader, execute=False, resumes=not self.is_held)

    async def drive(self, operation: Operation[T]) -> T:
        try:
            return await self.client._drive(operation, limits.COMMAND_S)
        except TimeoutError:
            raise HttpError(
                "unavailable", "the daemon has not answered; the command may yet be carried out"
            ) from None

    def may_use(self, actor: str) -> bool:
        return not self.is_held or actor in self.token.actors

    def name(self, target: str) -> str:
        """The target, if it is the name of an actor that this token may start."""
        if ":" in target or "/" in target or target.endswith(".py"):
            raise UsageError(f"give the name of a served actor, not the path or module {target!r}")
        if not self.may_use(target):
            may = ", ".join(self.token.actors)
            raise HttpError("forbidden", f"this token may use only these actors: {may}")
        return target

    async def check_visible(self, id: str, *, may_be_new: bool = False) -> None:
        """To a held token, its user's runs of other actors do not exist."""

        def is_hidden() -> bool:
            with self.reader.reading() as store:
                ids = (id, store.mark(f"alias:{self.reader.user}:{id}"))
                runs = [run for each in ids if (run := store.find(self.reader.user, each))]
            return not all(self.may_use(run.actor) for run in runs)

        check_name("a run's id", id)
        if self.is_held and await event_loops.in_pool(is_hidden):
            if may_be_new:
                raise HttpError("conflict", f"the id {id!r} is in use; choose another")
            raise HttpError("unknown_run", no_such_run(self.reader.user, id))

    async def show(self, id: str) -> RunReport:
        report = await event_loops.in_pool(lambda: self.reader.show(id))
        # Those are commands for whoever runs the daemon, and name its store.
        return {**report, "next": []} if self.is_held else report

    def value(self, given: Any, exact: bool) -> Any:
        """An exact value names classes and skips their validators, so only an operator's is kept
        whole. Any other is validated from its plain shape, as JSON is."""
        if not exact:
            return given
        try:
            data = base64.b64decode(given, validate=True)
            codec.jsonable(plain := codec.decode(data))
        except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError):
            raise UsageError("an exact value is not in Perdure's encoding") from None
        if not self.is_held:
            return values.Written(data)
        if codec.has_secret(data):
            raise UsageError("a token held to one user cannot send a secret; pass its plain value")
        return plain

    def values(self, given: dict[str, Any] | None, exact: bool) -> dict[str, Any] | None:
        return given and {key: self.value(each, exact) for key, each in given.items()}
