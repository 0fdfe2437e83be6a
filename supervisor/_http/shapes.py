"""The queries, bodies and answers of the routes. The OpenAPI document is made from these types."""

# Annotations are not postponed here, since TypedDict would then take NotRequired keys for required.
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec
from msgspec import UNSET, Meta

from supervisor._http import limits
from supervisor._views.results import AppEntry, LogEntry, RepeatedEffect, RunReport, RunSummary

_Seq = Annotated[int, Meta(ge=0, lt=1 << 32)]
_Size = Annotated[int, Meta(ge=1, le=limits.PAGE)]
_Name = Annotated[str, Meta(description="A name under which a daemon serves an actor")]
_Time = Annotated[str, Meta(description="Seconds, or a time such as 2h")]
_Exact = Annotated[
    bool, Meta(description="For the Python client: values are in Perdure's encoding")
]


class Query(msgspec.Struct, forbid_unknown_fields=True):
    user: Annotated[str, Meta(description="Whose runs; a token held to one user implies it")] = ""


class ListQuery(Query):
    status: Annotated[str, Meta(description="One or more, with commas between")] = ""
    actor: str = ""
    since: _Time = ""
    older_than: _Time = ""
    parent: Annotated[str, Meta(description="The id of the run whose children they are")] = ""
    all_users: bool = False
    limit: _Size = 100
    before: Annotated[int, Meta(ge=0, lt=1 << 62, description="The last page's next")] = 0


class LogQuery(Query):
    limit: _Size = 100
    after: Annotated[_Seq, Meta(description="The last page's next, which is a seq")] = 0


class ResultQuery(Query):
    timeout: Annotated[float, Meta(ge=0, le=limits.WAIT_S, description="In seconds")] = 30
    exact: _Exact = False


class StreamQuery(Query):
    after: Annotated[str, Meta(description="A cursor. The header Last-Event-ID comes first.")] = ""
    also: Annotated[str, Meta(description="message, log or both, with a comma between")] = ""


class Body(msgspec.Struct, forbid_unknown_fields=True):
    pass


class StartBody(Body):
    actor: _Name
    input: dict[str, Any] | None = None
    id: str | None = None
    user: str | None = None
    queue: str | None = None
    max_memory: int | str | None = None
    deadline: float | None = None
    priority: int | None = None
    delay: float | None = None
    group: str | None = None
    exact: _Exact = False


class MessageBody(Body):
    message: Any
    key: str | None = None
    start: _Name | None = None
    input: dict[str, Any] | None = None
    exact: _Exact = False


class _Answer(Body):
    step: str | None = None
    seq: Annotated[_Seq, Meta(description="Answer only the call that show gave this seq")] = 0


class ApproveBody(_Answer):
    by: str | None = None
    arguments: dict[str, Any] | None = None
    exact: _Exact = False


class DenyBody(_Answer):
    by: str | None = None
    reason: str | None = None


class ResolveBody(_Answer):
    done: Any = UNSET
    retry: bool = False
    fail: str | None = None
    exact: _Exact = False


class ResumeBody(Body):
    target: _Name | None = None
    max_tokens: float | None = None
    max_cost_usd: float | None = None
    max_wall_clock: float | None = None


class RunPage(TypedDict):
    """The newest first."""

    runs: list[RunSummary]
    next: int | None


class LogPage(TypedDict):
    """The oldest first."""

    events: list[LogEntry]
    next: int | None


class AppList(TypedDict):
    apps: list[AppEntry]


class ExactOutcome(TypedDict, total=False):
    """For the Python client: the encoded result, or the class and arguments of its exception."""

    result: str
    masked: bool
    raises: Literal["RunFailed", "RunParked", "RunCancelled"]
    arguments: list[str]


class RunResult(RunReport):
    exact: NotRequired[ExactOutcome]


class Successor(RunReport):
    repeats: list[RepeatedEffect]


class Health(TypedDict):
    ok: bool
