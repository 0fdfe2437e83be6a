"""The workloads that are made of several runs, each with a function that predicts its outcome.

Senders and askers use no tool that can be in doubt, since a run that waits for mail is not told
that its child has parked. The driver looks only for a child that has died too often.
"""

from __future__ import annotations

import itertools

from actors import Context, Done, Request, actor
from chaos._common.history import Expected
from chaos._workloads.probe import Letter, Probe, after, born, keys
from chaos._workloads.tools import charge, fetch, post, send

CLIENT = "client"
LETTERS = 4

_SENDERS = 3
_ASKERS = 2
_QUESTIONS = 3
_BROODS = 2
_HASTY_RECEIVES = 12
_HASTY_S = 0.02  # About the gap between letters, so that they race the timeout.
_SUSPENSION_S = 2.0


def _about_a_suspension_s(n: int) -> float:
    """A nap that ends just before, or just after, whoever waits for it gives up its process."""
    return _SUSPENSION_S + (n % 21 - 5) / 100


@actor
async def sender(ctx: Context, witness: str, parent: str, key: str, n: int) -> int:
    probe = born(ctx, witness, parent, key)
    for i in range(LETTERS):
        if i % 2 == 0:  # Letters go in pairs, with nothing in between to keep them in order.
            n = await probe.step(ctx, fetch, f"write{i // 2}", n)
        letter = Letter(ctx.id, i, n)
        await ctx.send(parent, letter)
        probe.sent(parent, letter)
    return n


@actor
async def mailroom(ctx: Context, witness: str, n: int) -> list[int]:
    """Reads until its mailbox is empty, not until a count is reached, so a duplicate is seen."""
    probe, slots = Probe(witness, ctx.id), itertools.count()
    senders = [await probe.spawn(ctx, sender, key, n) for key in keys(_SENDERS, "sender")]
    letters = [await probe.receive(ctx, next(slots), _HASTY_S) for _ in range(_HASTY_RECEIVES)]
    while Letter(CLIENT, LETTERS - 1) not in letters:
        letters.append(await probe.receive(ctx, next(slots), None))
    results = [await child.result() for child in senders]
    while await probe.receive(ctx, next(slots), _HASTY_S):
        pass
    return results


def expect_mailroom(n: int) -> Expected:
    result = after(LETTERS // 2, n)
    one = Expected([result], keys(LETTERS // 2, "write"))
    children = dict.fromkeys(keys(_SENDERS, "sender"), one)
    return Expected([[result] * _SENDERS], [], children=children, client_letters=LETTERS)


@actor
async def asker(ctx: Context, witness: str, parent: str, key: str, n: int) -> int:
    probe = born(ctx, witness, parent, key)
    for i in range(_QUESTIONS):
        if i == _QUESTIONS - 1:
            await probe.sleep(ctx, "think", _about_a_suspension_s(n))
        question = Letter(ctx.id, i, n)
        answer = Letter(**await ctx.ask(parent, question))
        probe.sent(parent, question)
        probe.received(i, answer)
        n = answer.n
    return n


@actor
async def desk(ctx: Context, witness: str, n: int) -> list[int]:
    """Answers one question an iteration, so its place in the mailbox crosses checkpoints."""
    probe = Probe(witness, ctx.id)
    askers = [await probe.spawn(ctx, asker, f"asker{i}", n + i) for i in range(_ASKERS)]

    async def serve(ctx: Context, slot: int) -> int | Done[None]:
        request: Request = await ctx.receive()
        question = Letter(**request.message)
        probe.received(slot, question)
        value = await probe.step(ctx, charge, f"answer{slot}", question.n)
        answer = Letter(ctx.id, question.number, value)
        await ctx.reply(request, answer)
        probe.sent(question.sender, answer)
        return Done(None) if slot + 1 == _ASKERS * _QUESTIONS else slot + 1

    await ctx.iterate(serve, 0)
    return [await child.result() for child in askers]


def expect_desk(n: int) -> Expected:
    results = [after(_QUESTIONS, n + i) for i in range(_ASKERS)]
    children = {f"asker{i}": Expected([result], []) for i, result in enumerate(results)}
    effects = keys(_ASKERS * _QUESTIONS, "answer")
    return Expected([results], effects, children=children, awaits_children_mail=True)


@actor
async def leaf(ctx: Context, witness: str, parent: str, key: str, n: int) -> int:
    return await born(ctx, witness, parent, key).branch("work", n, send, post)(ctx)


def _expect_leaf(n: int) -> Expected:
    return Expected([after(2, n)], keys(2, "work"))


@actor
async def middle(ctx: Context, witness: str, parent: str, key: str, n: int) -> int:
    probe = born(ctx, witness, parent, key)
    child = await probe.spawn(ctx, leaf, "leaf", n)
    await probe.sleep(ctx, "nap", _about_a_suspension_s(n))
    return await child.result()


@actor
async def family(ctx: Context, witness: str, n: int) -> list[int]:
    """A child an iteration, under default ids, beside a named child that has one of its own."""
    probe = Probe(witness, ctx.id)
    eldest = await probe.spawn(ctx, middle, "eldest", n, id=f"{ctx.id}-eldest")

    async def brood(ctx: Context, state: tuple[int, int]) -> tuple[int, int] | Done[int]:
        i, value = state
        child = await probe.spawn(ctx, leaf, f"brood{i}", value)
        value = await child.result()
        return Done(value) if i + 1 == _BROODS else (i + 1, value)

    youngest = await ctx.iterate(brood, (0, n))
    result = await eldest.result()
    exit = await ctx.monitor(eldest.id)
    return [youngest, result, exit.result]


def expect_family(n: int) -> Expected:
    children = {f"brood{i}": _expect_leaf(after(2 * i, n)) for i in range(_BROODS)}
    children["eldest"] = Expected([after(2, n)], [], children={"leaf": _expect_leaf(n)})
    return Expected([[after(2 * _BROODS, n), after(2, n), after(2, n)]], [], children=children)
