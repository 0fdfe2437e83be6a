import gc

import trio

from actors._engine.abandon import Tasks


async def test_abandoned_tasks_end_without_running_their_finally_blocks(autojump_clock):
    ran = []

    async def sleep(shield):
        try:
            with trio.CancelScope(shield=shield):
                await trio.sleep_forever()
        finally:
            ran.append(shield)

    async def parent():
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(trio.sleep_forever)
        finally:
            ran.append("parent")

    with trio.fail_after(10):
        async with trio.open_nursery() as nursery:
            tasks = Tasks(nursery)
            tasks.start_soon(sleep, False)
            tasks.start_soon(sleep, True)
            tasks.start_soon(parent)
            await trio.sleep(1)
            tasks.abandon()
    gc.collect()
    assert ran == []
