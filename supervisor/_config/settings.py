"""A daemon's configuration, from ``perdure.toml`` or from Python. Both get the same checks."""

from __future__ import annotations

import dataclasses
import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

import msgspec

from actors._api import targets
from actors._common import limits, units
from actors._common.errors import UsageError
from actors._common.text import check_name, suggest
from actors._journal.core.events import FINISHED, GATED, App, Code
from actors._journal.core.served import QueueLimits
from actors._values.inputs import encode_input
from supervisor import tree as public
from supervisor._config import http
from supervisor._config.http import HttpSpec
from supervisor._config.table import ConfigTable

_NAME_CHARS = 200  # A run's id adds a generation or a time to it.
_DEPTH = 20
_CATCH_UP = 1000
_FILE_BYTES = limits.MIB
ALERTS = ("on_parked", "on_failed")
_KEYS = (
    "apps", "app_logs", "http", "max_actors", "drain", "env_file", "retention", "queues", "schedules",
    "tree", *ALERTS,
)  # fmt: skip
# What a handler must be able to take.
_ALERT = {"run": {"id": "example", "user": None, "actor": "example", "reason": "approval"}}


class RunSpec(msgspec.Struct, frozen=True):
    """What is needed to submit a run."""

    code: Code
    input: bytes
    digest: int
    user: str
    max_memory: int | None


class ChildSpec(msgspec.Struct, frozen=True, tag=True):
    name: str
    restart: public._Restart


class ActorSpec(ChildSpec, frozen=True):
    job: RunSpec


class ProgramSpec(ChildSpec, frozen=True):
    command: tuple[str, ...]
    cwd: str
    env: dict[str, str]
    shutdown_s: float


class SupervisorSpec(ChildSpec, frozen=True):
    children: tuple[ActorSpec | ProgramSpec | SupervisorSpec, ...]
    strategy: public._Strategy
    intensity: int
    period_s: float
    backoff_s: float
    max_backoff_s: float


Spec = ActorSpec | ProgramSpec | SupervisorSpec


class ScheduleSpec(msgspec.Struct, frozen=True):
    cron: str
    timezone: str
    catch_up: int
    queue: str
    deadline_s: float | None
    job: RunSpec


class Config(msgspec.Struct, frozen=True):
    apps: tuple[App, ...] = ()
    app_logs: bool = False
    http: HttpSpec = HttpSpec()
    max_actors: int | None = None
    drain_s: float = limits.DRAIN_S
    env_file: str | None = None
    retention_s: dict[str, float] = {}  # By status.
    queues: dict[str, QueueLimits] = {}
    schedules: dict[str, ScheduleSpec] = {}
    tree: SupervisorSpec | None = None
    alerts: dict[str, RunSpec] = {}


def load(path: str | os.PathLike[str]) -> Config:
    import tomllib

    file = os.path.abspath(os.path.expanduser(path))
    text = _read_text(file)
    try:
        return _config(ConfigTable(tomllib.loads(text), "", os.path.dirname(file)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None


def from_python(
    *,
    tree: public.Supervisor | None = None,
    queues: Mapping[str, public.Queue] | None = None,
    schedules: Mapping[str, public.Schedule] | None = None,
    max_actors: int | None = None,
    apps: Sequence[str] | None = None,
    config: str | os.PathLike[str] | None = None,
) -> Config:
    """What is given here replaces the same setting, queue or schedule in the file ``config``."""
    base = Config() if config is None else load(config)
    given = {"tree": tree, "queues": queues, "schedules": schedules, "max_actors": max_actors}
    ours = _config(ConfigTable(_plain(given | {"apps": apps}), "", os.getcwd()), base.queues)
    return msgspec.structs.replace(
        base,
        apps=base.apps + ours.apps,
        max_actors=ours.max_actors or base.max_actors,
        queues=ours.queues,
        schedules=base.schedules | ours.schedules,
        tree=ours.tree or base.tree,
    )


def environment(config: Config, base: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """``base``, overridden by what ``env_file`` holds now. Errors never quote it: it has secrets."""
    if config.env_file is None:
        return dict(base)
    import dotenv.parser

    text = _read_text(config.env_file)
    for entry in dotenv.parser.parse_stream(io.StringIO(text)):
        source, line = entry.original
        line += source[: len(source) - len(source.lstrip())].count("\n")
        where = f"{config.env_file}, line {line}"
        bare = entry.key is not None and entry.value is None
        if entry.error or bare or "\0" in source or "=" in (entry.key or ""):
            raise UsageError(f"{where}: expected NAME=value")
        try:
            os.fsencode(f"{entry.key}{entry.value}")
        except UnicodeEncodeError as error:
            raise UsageError(
                f"{where}: the locale's encoding, {error.encoding}, cannot hold this text; "
                "use a UTF-8 locale, or set PYTHONUTF8=1"
            ) from None
    values = dotenv.dotenv_values(stream=io.StringIO(text))
    return {**base, **{os.fsencode(k): os.fsencode(v) for k, v in values.items() if v is not None}}


def walk(spec: Spec | None, key: str = "tree") -> Iterator[tuple[str, Spec]]:
    """Every member of a tree, with the key that declares it."""
    if spec is not None:
        yield key, spec
    for index, child in enumerate(spec.children if isinstance(spec, SupervisorSpec) else ()):
        yield from walk(child, f"{key}.children[{index}]")


def _read_text(file: str) -> str:
    """A file in UTF-8, UTF-16 or UTF-32, with any kind of line end."""
    try:
        with open(file, "rb") as stream:
            data = stream.read(_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    if len(data) > _FILE_BYTES:
        raise UsageError(f"{file} is larger than the limit of 1 MiB")
    try:
        text = data.decode(json.detect_encoding(data))  # It reads only the first four bytes.
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{file}, line {line}: it is not UTF-8; save the file as UTF-8") from None
    return re.sub("\r+\n|\r", "\n", text)


def _plain(value: object) -> Any:
    """The classes of ``supervisor.tree``, as TOML would give them."""
    if type(value).__module__ == public.__name__:
        value = vars(value)
        return {key: item if key == "input" else _plain(item) for key, item in value.items()}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _keys(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def _config(table: ConfigTable, known: Mapping[str, QueueLimits] | None = None) -> Config:
    table.allow(_KEYS)
    queues = {**(known or {}), **{name: _queue(each) for name, each in _named(table, "queues")}}
    places = table.texts("apps")
    with table.blame("apps"):
        apps = tuple(targets.parse_app(place, table.folder) for place in places)
    return Config(
        apps=apps,
        app_logs=table.flag("app_logs"),
        http=http.parse(table.table("http")),
        max_actors=table.count("max_actors") or None,
        drain_s=table.seconds("drain", limits.DRAIN_S),
        env_file=table.path("env_file") if "env_file" in table.values else None,
        retention_s=_retention(table),
        queues=queues,
        schedules={name: _schedule(each, queues) for name, each in _named(table, "schedules")},
        tree=_supervisor(table.table("tree"), "root", set(), 0) if "tree" in table.values else None,
        alerts={key: _handler(table, key) for key in ALERTS if key in table.values},
    )


def _retention(table: ConfigTable) -> dict[str, float]:
    statuses = sorted(FINISHED)
    if "retention" not in table.values:
        return {}
    if not isinstance(table.values["retention"], Mapping):
        return dict.fromkeys(statuses, _age_s(table, "retention"))
    ages = table.table("retention")
    ages.allow(statuses)
    return {status: _age_s(ages, status) for status in ages.values}


def _age_s(table: ConfigTable, key: str) -> float:
    """It needs a unit: a bare 30 that was meant as days would delete nearly everything."""
    if not isinstance(age := table.values[key], str) or not age.strip()[-1:].isalpha():
        raise table.wrong(key, 'a time with a unit, such as "30d"')
    return table.seconds(key, zero=False)


def _named(parent: ConfigTable, key: str) -> Iterator[tuple[str, ConfigTable]]:
    table = parent.table(key)
    for name in table.values:
        with table.blame(name):
            _check_name(name)
        yield name, table.table(name)


def _check_name(name: str) -> None:
    if len(check_name("a name", name)) > _NAME_CHARS:
        raise UsageError(f"a name has at most {_NAME_CHARS} characters")
    if re.search("[~@/]", name) or name.startswith(GATED):
        raise UsageError(f"a name must not hold ~, @ or /, or begin with {GATED!r}")


def _queue(table: ConfigTable) -> QueueLimits:
    table.allow(_keys(public.Queue))
    return QueueLimits(
        concurrency=table.count("concurrency") or None,
        rate=table.count("rate") or None,
        period_s=table.seconds("period", 1, zero=False),
        per_group=table.count("per_group") or None,
    )


def _schedule(table: ConfigTable, queues: Mapping[str, QueueLimits]) -> ScheduleSpec:
    from supervisor._config import ticks

    table.allow(_keys(public.Schedule))
    cron, timezone, queue = (
        table.text("cron"),
        table.text("timezone", "UTC"),
        table.text("queue", ""),
    )
    with table.blame("timezone"):
        ticks.check_zone(timezone)
    with table.blame("cron"):
        ticks.check_cron(cron)
    if queue and queue not in queues:
        raise table.wrong("queue", "a name under [queues]", suggest(queue.lower(), list(queues)))
    catch_up = table.count("catch_up", 1, least=0, most=_CATCH_UP)
    deadline_s = table.seconds("deadline", zero=False) or None
    return ScheduleSpec(cron, timezone, catch_up, queue, deadline_s, _job(table))


def _handler(table: ConfigTable, key: str) -> RunSpec:
    return RunSpec(_code(table, key), *encode_input(_ALERT), "", None)


def _code(table: ConfigTable, key: str) -> Code:
    from actors._api.actor import Actor

    target = table.values.get(key)
    if not isinstance(target, Actor | str) or "\0" in str(target):
        raise table.wrong(key, 'an actor, such as "app.py:name" or a served name')
    with table.blame(key):
        if isinstance(target, str):
            return targets.parse_target(target, table.folder)
        return targets.locate(target)[1]


def _job(table: ConfigTable) -> RunSpec:
    code = _code(table, "target")
    with table.blame("input"):
        input, digest = encode_input(table.values.get("input", {}))
    return RunSpec(code, input, digest, table.name("user", ""), _memory(table))


def _memory(table: ConfigTable) -> int | None:
    if isinstance(size := table.values.get("max_memory"), str):
        with table.blame("max_memory"):
            return units.parse_size(size) or None
    return table.count("max_memory", most=1 << 50) or None


def _child(table: ConfigTable, names: set[str], depth: int) -> Spec:
    kinds = [key for key in ("target", "command", "children") if key in table.values]
    if len(kinds) != 1:
        keys = _keys(public.ActorChild) + _keys(public.Program) + _keys(public.Supervisor)
        table.allow(list(dict.fromkeys(keys)))
        raise UsageError(
            f"{table.where}: a child needs exactly one of target, command and children"
        )
    if kinds == ["children"]:
        return _supervisor(table, None, names, depth)
    if kinds == ["command"]:
        return _program(table, names)
    table.allow(_keys(public.ActorChild))
    return ActorSpec(*_identity(table, None, names), _job(table))


def _identity(
    table: ConfigTable, default: str | None, names: set[str]
) -> tuple[str, public._Restart]:
    name = table.text("name", default)
    with table.blame("name"):
        _check_name(name)
        if name in names:
            raise UsageError(f"the tree already has a member named {name!r}")
    names.add(name)
    return name, table.choice("restart", get_args(public._Restart))


def _program(table: ConfigTable, names: set[str]) -> ProgramSpec:
    table.allow(_keys(public.Program))
    command = table.values["command"]
    words = command if isinstance(command, list) else []
    if not words or not all(isinstance(word, str) and "\0" not in word for word in words):
        raise table.wrong(
            "command", 'a list of strings, such as ["redis-server", "--port", "7000"]'
        )
    env = table.table("env")
    for name in env.values:
        if not isinstance(name, str) or not (name.isascii() and name.isidentifier()):
            raise UsageError(f"{env.where}: {name!r} cannot name an environment variable")
    return ProgramSpec(
        *_identity(table, None, names),
        command=tuple(words),
        cwd=table.path("cwd", "."),
        env={name: env.text(name) for name in env.values},
        shutdown_s=table.seconds("shutdown", public.Program.shutdown),
    )


def _supervisor(
    table: ConfigTable, name: str | None, names: set[str], depth: int
) -> SupervisorSpec:
    table.allow(_keys(public.Supervisor))
    if depth > _DEPTH:
        raise UsageError(f"{table.where}: supervisors nest at most {_DEPTH} deep")
    if not isinstance(children := table.values.get("children"), list):
        raise table.wrong("children", "a list of children, each under [[double brackets]]")
    defaults, where = public.Supervisor, table.name_of("children")
    return SupervisorSpec(
        *_identity(table, name, names),
        strategy=table.choice("strategy", get_args(public._Strategy)),
        intensity=table.count("intensity", defaults.intensity, least=0, most=10_000),
        period_s=table.seconds("period", defaults.period, zero=False),
        backoff_s=table.seconds("backoff", defaults.backoff),
        max_backoff_s=table.seconds("max_backoff", defaults.max_backoff),
        children=tuple(
            _child(ConfigTable(child, f"{where}[{index}]", table.folder), names, depth + 1)
            for index, child in enumerate(children)
        ),
    )
