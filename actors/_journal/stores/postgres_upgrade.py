"""Upgrading a store that hosts of an older release may still be using.

Such a host checks the format only when it connects. So the upgrade waits until none has a lease,
which means that none is running an actor. One that was frozen may still wake with its connection
open. A trigger on every table refuses its writes, since its session does not declare this format.
"""

from __future__ import annotations

from actors._journal.core.events import FORMAT
from actors._journal.stores import postgres_session as session
from actors._journal.stores.errors import Unavailable
from actors._journal.stores.shared import host_names
from actors._journal.stores.upgrade import statements

DECLARE_FORMAT = f"SET perdure.format = '{FORMAT}'"

# Every release takes this error code for the end of its use of the store, and shows the message.
_REFUSAL = f"""
DROP FUNCTION IF EXISTS refuse_older_release CASCADE;
CREATE FUNCTION refuse_older_release() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    RAISE insufficient_privilege USING MESSAGE =
        'it has been upgraded to format {FORMAT}; upgrade Perdure on this host';
END $$
"""
# Only a journal names its host, so an administrator's session is left alone.
_FENCE = f"""
CREATE TRIGGER fence BEFORE INSERT OR UPDATE OR DELETE ON {{table}} FOR EACH STATEMENT WHEN (
    current_setting('perdure.host', true) <> ''
    AND current_setting('perdure.format', true) IS DISTINCT FROM '{FORMAT}'
) EXECUTE FUNCTION refuse_older_release()
"""


def format_of(db: session.Connection) -> int:
    ((version,),) = db.execute("SELECT max(version) FROM store_format")
    return int(version)


def upgrade(db: session.Connection, host: str) -> None:
    """It needs an open transaction. Raises ``Unavailable`` while older hosts have leases."""
    db.execute("SET LOCAL lock_timeout = '2s'; LOCK TABLE store_format IN EXCLUSIVE MODE")
    if (found := format_of(db)) >= FORMAT:  # Another host was first.
        return
    _refuse_live_hosts(db, host)  # Before their tables are locked, so as not to hold them up.
    others = db.execute("SELECT host FROM hosts WHERE host <> %s", [host]).fetchall()
    # One that froze in the middle of a statement would keep its locks for ever.
    session.evict(db, [session.lock_key(f"host {other}") for (other,) in others], stuck=True)
    db.execute(f"LOCK TABLE {', '.join(_tables(db))} IN EXCLUSIVE MODE".encode())
    _refuse_live_hosts(db, host)
    for statement in [*statements("postgres", found), _REFUSAL]:
        db.execute(statement.encode())
    for table in _tables(db):
        db.execute(_FENCE.format(table=table).encode())


def _tables(db: session.Connection) -> list[str]:
    query = "SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = 'perdure' ORDER BY 1"
    return [name for (name,) in db.execute(query)]


def _refuse_live_hosts(db: session.Connection, host: str) -> None:
    """This host's own lease does not count: the caller holds the lock that its journal would."""
    live = "SELECT host FROM hosts WHERE lease_until > extract(epoch FROM clock_timestamp())"
    if others := {other for (other,) in db.execute(live)} - {host}:
        raise Unavailable(
            f"the store's upgrade to format {FORMAT} waits for these hosts of an older release: "
            f"{host_names(others)}; run 'perdure stop' on each, or let their leases end"
        )
