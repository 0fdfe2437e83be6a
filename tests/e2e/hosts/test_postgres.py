"""What only the PostgreSQL store must do, with two writers and no processes."""

import contextlib
import os
import select

import psycopg
import pytest
from msgspec.structs import replace

from actors import StoreError, UsageError
from actors._common import passwords
from actors._journal.core import commands as c
from actors._journal.core.events import Event
from actors._journal.core.rules import Refused
from actors._journal.stores import postgres_pool
from actors._journal.stores.address import parse
from actors._journal.stores.errors import Contended, Unavailable
from chaos._common import postgres
from supervisor._views import reader
from supervisor.api import connect
from tests.support.journal import CODE, Journal
from tests.support.sandbox import until


@pytest.fixture
def journal_of(database, monkeypatch):
    with contextlib.ExitStack() as stack:

        def journal_of(host):
            monkeypatch.setenv("PERDURE_HOST", host)
            return Journal(
                stack.enter_context(contextlib.closing(parse(database).open(write=True)))
            )

        yield journal_of


def test_a_claim_skips_a_locked_run_and_an_append_waits_for_its_lock(journal_of):
    a, b = journal_of("a"), journal_of("b")
    free, held = a.submit("free"), b.claim(a.submit("held").number)
    with a.store.transaction(write=True):
        a.store.begin([free.number, held.number])
        with pytest.raises(Refused, match="another host has it"):
            b.claim(free.number)
        with pytest.raises(Contended):
            b.do(c.Append(held.number, 1, Event("log")))
    assert (a.store.held(), b.claim(free.number).attempt) == ([], 1)


def test_only_a_lapsed_host_loses_its_runs_and_is_then_fenced(journal_of):
    a, b = journal_of("a"), journal_of("b")
    a.do(c.Renew(3600))
    run = a.claim(a.submit("r").number)
    a.do(c.Append(run.number, 1, Event("step_started", "1", "mail")))
    b.do(c.Reap())
    assert a.store.held()
    a.do(c.Renew(0))
    b.now += 3600
    b.do(c.Reap())
    assert b.store.run(run.number).running_s == 0, "the outage is not running time"
    assert [x.kind for x in b.events(run.number)[-2:]] == ["step_abandoned", "attempt_ended"]
    with pytest.raises(Refused, match="is over"):
        a.do(c.Append(run.number, 1, Event("step_completed", "1", "mail")))


def test_a_lapsed_host_that_froze_in_mid_statement_loses_its_locks(journal_of):
    a, b = journal_of("a"), journal_of("b")
    run = a.claim(a.submit("r").number)
    a.do(c.Renew(0))
    with pytest.raises(Unavailable), a.store.transaction(write=True):
        a.store.run(run.number)
        with a.store._connection().cursor().copy("COPY events FROM STDIN"):
            until(lambda: b.do(c.Reap()) and b.store.run(run.number).status == "queued")
    assert b.events(run.number)[-1].kind == "attempt_ended"


def test_a_hosts_new_connection_ends_the_transaction_of_its_last(journal_of):
    old = journal_of("a")
    run = old.claim(old.submit("r").number)
    with pytest.raises(Unavailable), old.store.transaction(write=True):
        old.store.append(old.store.run(run.number).number, Event("log", seq=3), 7)
        assert old.store.written_by(run.number, 7, 0)
        new = journal_of("a")
        assert new.do(c.Append(run.number, 1, Event("log")), op=7, resent=True).seq == 3
    assert len(new.events(run.number)) == 3


def test_code_that_one_host_lacks_is_left_to_the_others_until_all_do(journal_of):
    a, b = journal_of("a"), journal_of("b")
    for journal in (a, b):
        journal.do(c.Renew(3600))
    journal_of("client").do(c.Renew(3600, daemon=False))
    block = c.Block(a.submit("r").number, CODE, "it cannot be imported")
    assert a.do(block).run.status == "queued"
    assert (a.do(c.Due(5)).runs, len(b.do(c.Due(5)).runs)) == ([], 1)
    assert b.do(replace(block, patient=True)).run.status == "queued"
    assert b.do(block).run.reason == "blocked"


def test_news_reaches_the_other_hosts_only_if_it_commits(journal_of):
    a, b = journal_of("a"), journal_of("b")
    with contextlib.suppress(KeyError), a.store.transaction(write=True):
        a.store.announce([(1, None)])
        raise KeyError
    with a.store.transaction(write=True):
        a.store.announce([(2, ["é" * 256])])
    assert select.select([b.store.listener()[0]], [], [], 60)[0]
    assert (a.store.heard(), b.store.heard()) == ([], [(2, ["é" * 256])])


def test_a_store_that_cannot_be_used_is_refused_by_cause(database, postgres):
    def refusal(url):
        with pytest.raises(StoreError) as caught, connect(url) as client:
            client.list()
        return str(caught.value)

    wrong = refusal(database.replace(postgres.password, "s3cr@t/#1"))
    assert "password authentication failed" in wrong and "s3cr" not in wrong
    with psycopg.connect(database, autocommit=True) as db:
        db.execute("CREATE SCHEMA perdure; CREATE TABLE perdure.theirs ()")
        assert "another program's" in refusal(database)
        db.execute("CREATE TABLE perdure.store_format AS SELECT 99 AS version")
        assert "newer format 99" in refusal(database)


@pytest.mark.parametrize(
    ("url", "shown", "password"),
    [
        ("u:p%40w@h:1/d", "u@h:1/d", "p@w"),
        ("u:p@w?x/y@h/d?sslmode=require", "u@h/d?sslmode=require", "p@w?x/y"),
        ("h:1/d?password=pw&user=a@b", "h:1/d?user=a@b", "pw"),
        ("u@h:1/d", "u@h:1/d", None),
    ],
)
def test_a_password_is_split_from_its_url(url, shown, password, monkeypatch):
    monkeypatch.setattr(passwords, "secrets", {})
    assert passwords.without_secrets(f"postgresql://{url}") == f"postgresql://{shown}"
    assert passwords.secrets.get(f"postgresql://{shown}", {}).get("password") == password


def test_reads_share_a_connection_until_it_breaks_idles_or_the_client_closes(
    database, postgres, monkeypatch
):
    parse(database).open(write=True).close()
    sessions = f"FROM pg_stat_activity WHERE datname = '{database.rpartition('/')[2]}'"
    with psycopg.connect(postgres.url(), autocommit=True) as admin:

        def pids():
            return admin.execute(f"SELECT pid {sessions}").fetchall()

        with connect(database) as client:
            assert client.list() == []
            until(lambda: len(pids()) == 1)
            kept = pids()
            with pytest.raises(UsageError, match="no run"):
                client.show("r")
            connect("memory").close()  # The client of another store leaves it alone.
            assert (client.list(), pids()) == ([], kept)

            admin.execute(f"SELECT pg_terminate_backend(pid, 60000) {sessions}")
            assert client.list() == []
        until(lambda: not pids(), timeout_s=postgres_pool.KEPT_S / 2)

        monkeypatch.setattr(postgres_pool, "KEPT_S", 0.01)
        with connect(database) as client:
            assert client.list() == []
            until(lambda: not pids())


def test_a_follower_keeps_one_connection_and_rides_out_an_outage(journal_of, database, postgres):
    journal = journal_of("a")
    run = journal.claim(journal.submit("r").number)
    name = database.rpartition("/")[2]
    tail = reader.Tail(reader.Reader(parse(database), run.user), "r", follow=True)
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        sessions = f"FROM pg_stat_activity WHERE datname = '{name}'"
        assert [event.seq for event in tail.advance()[0]] == [1, 2]
        before = set(admin.execute(f"SELECT pid {sessions}"))
        assert tail.advance() == tail.advance() == ([], 0.1)
        assert len(before) >= 2 and set(admin.execute(f"SELECT pid {sessions}")) <= before

        journal.do(c.Append(run.number, 1, Event("log")))
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin.execute(f"SELECT pg_terminate_backend(pid, 60000) {sessions}")
        pauses = [tail.advance()[1] for _ in range(6)]
        assert pauses == sorted(pauses) and pauses[0] < 0.5 and 1 < pauses[-1] < 3
        with pytest.raises(StoreError, match="cannot read"):
            next(tail.events("r", follow=True))  # One that is not yet under way fails at once.

        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        assert [event.seq for event in tail.advance()[0]] == [3]


def test_a_standby_is_passed_over_and_alone_is_only_read(database, postgres, sandbox):
    app = sandbox.app("@actor\nasync def one(ctx):\n    return 1")
    parse(database).open(write=True).close()
    with postgres.open_standby() as standby:
        primary, second = f"127.0.0.1:{postgres.port}", f"127.0.0.1:{standby.port}"
        with connect(database.replace(primary, f"{second},{primary}")) as client:
            assert client.run(f"{app}:one", id="r") == 1
        with connect(database.replace(primary, second)) as client:
            until(lambda: [run["id"] for run in client.list()] == ["r"])
            with pytest.raises(StoreError, match="name the primary"):
                client.run(f"{app}:one")


needs_pooler = pytest.mark.skipif(
    not postgres.pooler() and not os.environ.get("CI"), reason="PgBouncer is not installed"
)


@needs_pooler
@pytest.mark.parametrize(("size", "in_turn"), [(1, 0), (2, 0), (2, 1), (3, 1)])
def test_a_transaction_pooler_is_refused_and_its_sessions_are_left_as_they_were(
    database, postgres, size, in_turn
):
    def settings(url):
        """Of every session in the pool."""
        with contextlib.ExitStack() as stack:
            held = [stack.enter_context(psycopg.connect(url)) for _ in range(size)]
            query = "SELECT pg_backend_pid(), name, setting FROM pg_settings"
            return {row for each in held for row in each.execute(query)}

    pool = {"default_pool_size": size, "server_round_robin": in_turn}
    with postgres.open_pooler(pool_mode="transaction", **pool) as port:
        url = postgres.url(database.rpartition("/")[2], port)
        before = settings(url + "?application_name=other")
        for write in (False, True):
            with pytest.raises(StoreError, match="pool_mode = session"):
                parse(url).open(write=write)
        assert settings(url + "?application_name=other") == before


@needs_pooler
@pytest.mark.parametrize("size", [1, 5])
def test_a_pooler_that_keeps_sessions_works(database, postgres, size):
    with postgres.open_pooler(pool_mode="session", default_pool_size=size) as port:
        url = postgres.url(database.rpartition("/")[2], port)
        with contextlib.closing(parse(url).open(write=True)) as store:
            journal = Journal(store)
            assert journal.claim(journal.submit("r").number).attempt == 1
