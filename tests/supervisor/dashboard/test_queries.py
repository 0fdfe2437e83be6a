"""The dashboard's own SQL gives the same answers on both engines."""

import contextlib

import pytest

from actors import RunFailed
from actors._journal.stores import address, queries
from supervisor._dashboard import lists, queues
from supervisor._dashboard.parameters import ChildQuery, InboxQuery, ListQuery
from supervisor._views.reader import Reader

APP = """
@actor
async def doomed(ctx: Context, children: int = 0) -> None:
    await ctx.map(doomed, [0] * children, 1)
    raise ValueError("doomed")
"""


def ids(runs):
    return [run["id"] for run in runs]


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_failures_counts_children_queues_and_ticks(request, engine):
    url = request.getfixturevalue("database") if engine == "postgres" else None
    sandbox = request.getfixturevalue("sandbox")
    sandbox.store = url or sandbox.store
    target, place = f"{sandbox.app(APP)}:doomed", address.parse(sandbox.store)
    with sandbox.client() as client:
        with contextlib.suppress(RunFailed):
            client.run(target, {"children": 2}, id="tick@1")
        client.start(target, id="tick@2", queue="mail")
        client.start(target, id="Tick-3", queue="mail", priority=1)
        client.start(target, id="tickA4", queue="mailing")

    failed = lists.inbox(place, InboxQuery())["failed"]
    assert ids(failed) == ["tick@1", "tick@1/1.1", "tick@1/1.0"]
    assert lists.inbox(place, InboxQuery(user="ada", shown="1"))["others"] == []
    assert lists.counts(place, ListQuery(search="K@ "))["counts"] == {"failed": 3, "queued": 1}
    children = lists.children(place, ChildQuery("tick@1", search="1.1"))
    assert (ids(children["runs"]), children["counts"]) == (["tick@1/1.1"], {"failed": 1})
    waiting = {q["name"]: q["waiting"] for q in queues.page(place, ListQuery())["queues"]}
    assert {name: (x["count"], ids(x["named"])) for name, x in waiting.items()} == {
        "mail": (2, ["tick@2", "Tick-3"]),
        "mailing": (1, ["tickA4"]),
    }
    with Reader(place, "").reading() as store:
        ticks = queries.last_by_id(store, "", "tick@", 6, 5)
        assert [run.id for run in ticks] == ["tick@2", "tick@1"]
        chosen = [queries.is_chosen(store, ticks[0], user, queries.ANY) for user in ("", "ada")]
        assert chosen == [True, False]
