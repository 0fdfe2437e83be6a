import datetime as dt

import msgspec
import pytest

from actors import UsageError
from supervisor._config import settings
from supervisor.tree import ActorChild, Program, Queue, Schedule, Supervisor

WHOLE = """\
max_actors = 8
drain = "1m"
env_file = ".env"

[queues.mail]
concurrency = 2
rate = 10
period = "1m"

[schedules.digest]
cron = "30 7 * * mon-fri"
timezone = "Europe/Paris"
target = "app.py:digest"
input = { topic = "café" }
queue = "mail"
deadline = "2h"

[tree]
strategy = "rest_for_one"

[[tree.children]]
name = "cache"
command = ["redis-server", "--port", "7000"]
cwd = "data"
env = { LANG = "C" }

[[tree.children]]
name = "workers"
intensity = 0

[[tree.children.children]]
name = "inbox"
target = "app.py:inbox"
restart = "transient"
max_memory = "512MB"
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "app.py").touch()
    (tmp_path / "perdure.toml").write_text(WHOLE, encoding="utf-8")
    return tmp_path / "perdure.toml"


def test_paths_are_relative_to_the_file_and_the_result_survives_json(file):
    config = settings.load(file)
    cache, workers = config.tree.children
    assert (config.max_actors, config.drain_s, config.queues["mail"].period_s) == (8, 60, 60)
    assert (config.env_file, cache.cwd) == (str(file.parent / ".env"), str(file.parent / "data"))
    app = workers.children[0].job.code.app
    assert (app.file, app.cwd) == (str(file.parent / "app.py"), str(file.parent))
    assert msgspec.json.decode(msgspec.json.encode(config), type=settings.Config) == config


def test_python_declares_the_same_as_toml(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    inbox = ActorChild("inbox", "app.py:inbox", restart="transient", max_memory="512MB")
    cache = Program(
        "cache", ("redis-server", "--port", "7000"), cwd=file.parent / "data", env={"LANG": "C"}
    )
    digest = Schedule(
        "30 7 * * mon-fri", "app.py:digest", {"topic": "café"},
        timezone="Europe/Paris", queue="mail", deadline=dt.timedelta(hours=2),
    )  # fmt: skip
    config = settings.from_python(
        tree=Supervisor(
            "root", [cache, Supervisor("workers", [inbox], intensity=0)], strategy="rest_for_one"
        ),
        queues={"mail": Queue(concurrency=2, rate=10, period=60)},
        schedules={"digest": digest},
        max_actors=8,
    )
    assert msgspec.structs.replace(
        config, drain_s=60, env_file=str(file.parent / ".env")
    ) == settings.load(file)


def test_python_adds_to_a_file(file):
    extra = Schedule("@daily", f"{file.parent}/app.py:other", queue="mail")
    config = settings.from_python(config=file, max_actors=2, schedules={"extra": extra})
    assert (config.max_actors, config.drain_s) == (2, 60)
    assert list(config.schedules) == ["digest", "extra"] and config.tree.name == "root"


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("max_actors", "max-actors", "max-actors: unknown key (did you mean 'max_actors'?)"),
        ("= 8", "= 0", "max_actors: expected a whole number from 1"),
        ("= 8", "= true", "max_actors: expected a whole number"),
        ("= 8", "= ", "is not valid TOML: Invalid value (at line 1"),
        ('drain = "1m"', 'drain = "soon"', "drain: expected a time"),
        ('drain = "1m"', "drain = nan", "drain: expected a time"),
        ('period = "1m"', "period = 0", "queues.mail.period: expected a time above zero"),
        ("[queues.mail]", "[[queues.mail]]", "queues.mail: expected a table"),
        ("[queues.mail]", '[queues."tree:x"]', "queues.tree:x: a name must not"),
        ('queue = "mail"', 'queue = "mial"', "found 'mial' (did you mean 'mail'?)"),
        ("30 7", "30 25", "schedules.digest.cron: bad hour"),
        ("* * mon-fri", "31 2 *", "schedules.digest.cron: bad day-of-month"),
        ("Europe/Paris", "Europe/Pariss", "(did you mean 'Europe/Paris'?)"),
        ("Europe/Paris", "Europe", "schedules.digest.timezone: expected a zone"),
        ("app.py:digest", "ap.py:digest", "schedules.digest.target: no such file"),
        ('{ topic = "café" }', "[1]", "schedules.digest.input: the input must be an object"),
        ("rest_for_one", "rest-for-one", "(did you mean 'rest_for_one'?)"),
        ("command", "comand", "tree.children[0].comand: unknown key (did you mean 'command'?)"),
        ('["redis-server", "--port", "7000"]', '"a b"', "children[0].command: expected a list"),
        ('"7000"', "7000", "tree.children[0].command: expected a list of strings"),
        ('"C"', "1", "tree.children[0].env.LANG: expected a string"),
        ('cwd = "data"', 'target = "app.py:a"', "exactly one of target, command and children"),
        ('name = "cache"', "", "tree.children[0].name: expected a string, and found nothing"),
        ('"inbox"', '"cache"', "children[1].children[0].name: the tree already has a member"),
        ('"inbox"', '"inbox~2"', "name: a name must not hold ~"),
        ("transient", "transeint", "(did you mean 'transient'?)"),
        ("512MB", "lots", "tree.children[1].children[0].max_memory: "),
    ],
)
def test_a_mistake_is_refused_with_its_file_and_key(file, right, wrong, message):
    file.write_text(WHOLE.replace(right, wrong), encoding="utf-8")
    with pytest.raises(UsageError) as refusal:
        settings.load(file)
    assert message in str(refusal.value) and str(file) in str(refusal.value)


def test_retention_is_one_age_or_one_for_each_status_and_needs_a_unit(file):
    def load(value):
        file.write_text(f"retention = {value}")
        return settings.from_python(config=file).retention_s

    assert settings.load(file).retention_s == {}
    assert load('"1h"') == {"completed": 3600, "failed": 3600, "cancelled": 3600}
    assert load('{ failed = "2d" }') == {"failed": 172_800}
    for value, message in {
        "30": "retention: expected a time with a unit",
        '{ failed = "30" }': "retention.failed: expected a time with a unit",
        '"0d"': "retention: expected a time above zero",
        '"a month"': "retention: expected a time",
        '{ parked = "1d" }': "retention.parked: unknown key",
    }.items():
        with pytest.raises(UsageError, match=message):
            load(value)


def test_a_mistake_in_python_is_refused_in_the_same_words():
    with pytest.raises(UsageError, match=r"tree.children\[0\].restart: .*mean 'permanent'"):
        settings.from_python(tree=Supervisor("root", [Program("a", ["a"], restart="permanant")]))


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r"), ("utf-32", "\n")],
)
def test_a_file_means_the_same_however_an_editor_saved_it(file, encoding, newline):
    plain = settings.load(file)
    file.write_text(WHOLE, encoding=encoding, newline=newline)
    assert settings.load(file) == plain


def test_an_encoding_is_never_guessed(file):
    file.write_text(WHOLE, encoding="cp1252")
    with pytest.raises(UsageError, match="line 14: it is not UTF-8"):
        settings.load(file)


def test_the_env_file_overrides_the_environment_and_its_errors_quote_no_secret(file):
    config, env = settings.load(file), file.parent / ".env"
    with pytest.raises(UsageError, match=r"cannot read .*\.env"):
        settings.environment(config, {})
    env.write_text('export A="1 2" # why\r\nB=${A}3\r\n', encoding="utf-8-sig")
    found = settings.environment(config, {b"A": b"0", b"C": b"4"})
    assert found == {b"A": b"1 2", b"B": b"1 23", b"C": b"4"}
    env.write_text('A=1\n\nKEY="secret\n')
    with pytest.raises(UsageError, match=r"\.env, line 3: expected NAME=value$"):
        settings.environment(config, {})


def test_an_env_file_line_that_cannot_be_passed_on_is_named(file, monkeypatch):
    config, env = settings.load(file), file.parent / ".env"
    env.write_text("A=1\n\nTOKEN:secret\n")
    with pytest.raises(UsageError, match=r"line 3: expected NAME=value$"):
        settings.environment(config, {})
    env.write_text("A=1\nTITLE=Café\n", encoding="utf-8")
    monkeypatch.setattr("os.fsencode", lambda text: text.encode("ascii"))
    with pytest.raises(UsageError, match="line 2: the locale's encoding, ascii"):
        settings.environment(config, {})
