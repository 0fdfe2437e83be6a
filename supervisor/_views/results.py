"""The types of what a client returns, and so of what the commands print with ``--json``.

At run time they are plain dicts. Their keys are public. Times are ISO 8601 in UTC, and users'
values are in their JSON form.
"""

# Annotations are not postponed here, since TypedDict would then take NotRequired keys for required.

from typing import Any, Literal, NotRequired, TypedDict

from actors._journal.core.events import Kind, ParkReason, Status


class UsageReport(TypedDict):
    """What model calls have cost. The dollars are None if a model's price is unknown."""

    tokens: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    web_searches: int
    calls: int
    cut_off_calls: int
    cut_off_tokens: int
    cost_usd: float | None
    cut_off_cost_usd: float | None


class RunSummary(TypedDict):
    """A row of ``list``."""

    id: str
    user: str | None
    actor: str
    status: Status
    reason: ParkReason | None
    attempt: int
    pid: int | None
    host: str | None
    result: Any
    error: str | None
    usage: UsageReport
    parent: str | None
    queue: str | None
    created: str
    updated: str


class OpenCall(TypedDict):
    """A call that is in doubt, or awaits approval. ``seq`` tells this try from a later one."""

    step: str
    seq: int
    name: str
    arguments: Any
    deadline: NotRequired[str]  # Of an approval that has a timeout, with what happens then.
    on_timeout: NotRequired[str]
    problem: NotRequired[str]  # Why an approval is asked again.


class ForkPoint(TypedDict):
    id: str | None  # None if the source was pruned, and another run now has its id.
    at: int


class Progress(TypedDict):
    """Of the items of a run's batches."""

    done: int
    failed: int
    total: int


class RunDetails(RunSummary):
    """The part of ``show`` that is read straight from the store."""

    target: str
    input: Any
    forked_from: ForkPoint | None
    retry_of: str | None
    retried_as: str | None
    priority: int
    group: str | None
    unknown_queues: list[str]  # Those that it or its calls name, and no daemon has.
    progress: Progress | None
    detail: str | None
    traceback: str | None
    in_doubt: list[OpenCall]
    approvals: list[OpenCall]
    children: list[str]  # Only those that have not finished.
    blocked_by: str | None
    unread: int
    published: dict[str, Any]
    budget: dict[str, float | None]
    running_s: float
    wake_at: str | None
    events: int
    output: str


class NextCommand(TypedDict):
    when: str
    command: str


class StepName(TypedDict):
    step: str
    name: str


class CrashReport(TypedDict):
    """An attempt that died, the steps that it cut off, and the most that those can have cost."""

    attempt: int
    time: str
    cause: str
    interrupted: list[StepName]
    repeated: list[StepName]
    tokens: int
    cost_usd: float | None


class Explanation(TypedDict):
    """The part of ``show`` that says why a run is where it is."""

    why: str
    next: list[NextCommand]
    crashes: list[CrashReport]
    crashes_since: int | None  # The first seq that was searched, if the log begins before it.


class RunReport(RunDetails, Explanation):
    """The result of ``show``."""

    stalled: str | None  # Why the journal cannot write just now.


class LogEntry(TypedDict):
    """An event, as ``log`` and ``follow`` give it."""

    seq: int
    time: str
    kind: Kind
    step: str | None
    name: str | None
    value: Any
    info: dict[str, Any]


StreamKind = Literal[
    "text", "reset", "reply", "tool_started", "tool_finished", "approval", "emit", "status",
    "message", "log",
]  # fmt: skip


class StreamItem(TypedDict):
    """What ``stream`` yields."""

    cursor: str
    kind: StreamKind
    value: Any
    step: str | None


class CheckpointEntry(TypedDict):
    """A row of ``checkpoints``."""

    seq: int
    time: str
    step: str
    iteration: int
    done: bool
    state: Any
    usage: UsageReport | None  # Only a model's turn has any.


class ServingHost(TypedDict):
    host: str
    version: str  # A digest of the app's source, and of which libraries are installed.


class AppEntry(TypedDict):
    """A row of ``apps``."""

    name: str
    input: dict[str, Any]  # A JSON Schema.
    hosts: list[ServingHost]


class ProcessEntry(TypedDict):
    """A row of ``ps``."""

    role: str
    pid: int
    run: str | None


class VerifyReport(TypedDict):
    """The result of ``verify``."""

    ok: bool
    runs: int
    events: int
    problems: list[str]


class RepeatedEffect(TypedDict):
    """An at-most-once call or a message that a fork or a retry would make again."""

    step: str
    name: str
    arguments: Any
    run: NotRequired[str]  # The descendant that made it, if the source itself did not.
    if_changed: NotRequired[bool]  # A retry makes it again only if its arguments have changed.


class ForkReport(TypedDict):
    """The result of ``fork``."""

    id: str
    repeats: list[RepeatedEffect]
    shared_children: list[str]


class RetryReport(TypedDict):
    """What ``perdure retry`` prints."""

    id: str
    repeats: list[RepeatedEffect]


class CheckProblem(TypedDict):
    id: str
    user: str | None
    actor: str
    target: str
    step: str | None
    reason: str
    detail: str


class CheckReport(TypedDict):
    """The result of ``check``."""

    ok: bool
    runs: int
    problems: list[CheckProblem]


class BackupReport(TypedDict):
    """The result of ``backup``."""

    file: str
    bytes: int
    runs: int
    events: int


class PrunedRun(TypedDict):
    id: str
    user: str | None
    status: str
    why: NotRequired[str]  # Why it was kept, if it was.


class PruneReport(TypedDict):
    """The result of ``prune``."""

    dry_run: bool
    removed: list[PrunedRun]
    events: int
    kept: list[PrunedRun]
