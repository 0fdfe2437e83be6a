"""From a program's tree to its source, which uses only the public API and `kit`. No I/O."""

from __future__ import annotations

from chaos._programs.nodes import FRAMEWORKS, PARENTS, Node

Lines = list[str]

_HEADER = """\
from actors import Approval, Context, Done, actor
from chaos._programs.kit import *
"""


def render(program: Node) -> str:
    nodes = list(program.walk())

    def mark(node: Node) -> str:
        options = ["asyncio=True"] * program.needs_asyncio + ["reuse=3"] * node.reused
        return f"@actor({', '.join(options)})" if options else "@actor"

    actors = [_actor(mark(n), f"child{n.number}", n.parts[0]) for n in nodes if n.kind in PARENTS]
    header = "import asyncio\n\n" * program.needs_asyncio + _HEADER
    if any(node.kind == "agent" for node in nodes):
        header += "from chaos._programs.agents import frugal, lavish\n"
    if any(node.variant in FRAMEWORKS for node in nodes):
        header += "from chaos._programs import framework_agents\n"
    return "\n\n".join([header, *actors, _actor(mark(program), "main", program)])


def _actor(mark: str, name: str, block: Node) -> str:
    body = ["seen, version = [], deployed(at)", *_block(block, "list(seen)")]
    lines = [mark, f'async def {name}(ctx: Context, at: str = "") -> list[str]:', *_in(body)]
    return "\n".join(lines) + "\n"


def _in(lines: Lines) -> Lines:
    return [f"    {line}" for line in lines]


def _watched(node: Node, lines: Lines, seen: str = "seen") -> Lines:
    return [f'with Watch({seen}, at + "{node.name}") as {node.name}:', *_in(lines or ["pass"])]


def _block(block: Node, returns: str = "") -> Lines:
    lines = [line for part in block.parts for line in _statement(part)]
    return _watched(block, [*lines, *[f"return {block.name}.got({returns})"] * bool(returns)])


def _statement(node: Node) -> Lines:
    if node.kind == "edit":
        patched = f' and await ctx.patched("{node.name}")' * (node.variant == "patched")
        return [f"if version == 2{patched}:", *_in(_watched(node, _lines(node), seen="[]"))]
    return _watched(node, _lines(node))


def _lines(node: Node) -> Lines:
    name, tag = node.name, f"{node.name}.tag"

    def got(value: str) -> str:
        return f"{name}.got({value})"

    match node.kind:
        case "call" if node.variant == "step":
            args = f'{{"order": {_order(node, tag)}}}'
            return [got(f"await ctx.step({tag}, {_tool(node)}, args={args})")]
        case "call" | "edit":
            return [got(f"await ctx.call({_tool(node)}, {_order(node, tag)})")]
        case "map":
            order = _order(node, f'f"{{{tag}}}.{{i}}"')
            orders = f"orders = [{order} for i in range({node.count})]"
            return [orders, got(_map(node, f"{_tool(node)}, orders"))]
        case "batch":
            inputs = f'inputs = [f"{{{tag}}}.{{i}}/" for i in range({node.count})]'
            return [inputs, got(_map(node, f"child{node.number}, inputs{_run_options(node)}"))]
        case "sleep":
            return [f"await ctx.sleep({node.seconds})"]
        case "nap":
            return [f"await asyncio.sleep({node.seconds})"]
        case "limit":
            limited = [f"async with asyncio.timeout({node.seconds}):", *_in(_block(node.parts[0]))]
            return ["try:", *_in(limited), "except TimeoutError:", "    " + got("'late'")]
        case "model":
            return [got(f"await ask_model(ctx, {tag})")]
        case "now":
            return [got("await ctx.now()")]
        case "chance":
            return [got("(ctx.uuid(), ctx.random.random())")]
        case "log":
            return [f"ctx.log({tag})", f"ctx.emit({tag})", f'ctx.publish("last", {tag})']
        case "raise":
            return [f"raise Broken({tag})"]
        case "receive":
            timeout = f", timeout={node.seconds}" * (node.variant == "timeout")
            wait = got(f"await ctx.receive(Letter{timeout})")
            return ["try:", f"    {wait}", "except TimeoutError:", "    " + got("'timeout'")]
        case "talk":
            return [got(f"await talk(ctx, {tag}, {node.count})")]
        case "agent" if node.variant in FRAMEWORKS:
            return [got(f'await framework_agents.on_{node.variant}(f"{{{tag}}} {node.count}")')]
        case "agent":
            agent = "frugal" if node.variant == "budget" else "lavish"
            converse = f'said = await {agent}.converse(ctx, f"{{{tag}}} {node.count}")'
            return [converse, "seen.append(str(said.usage.tokens))", got("said.output")]
        case "gather" | "race":
            lines = []
            for part in node.parts:
                lines += [f"async def branch{part.number}(ctx):"]
                lines += _in(_block(part, f"{part.name}.tag"))
            branches = ", ".join(f"branch{part.number}" for part in node.parts)
            if node.variant == "tasks":
                return [*lines, got(f"await in_tasks(ctx, {tag}, {branches})")]
            return [*lines, got(f"await ctx.{node.kind}({branches})")]
        case "iterate":
            body = [
                f'seen, at = [], f"{{{tag}}}.{{len(laps.tags)}}:"',
                *_block(node.parts[0]),
                "laps = Laps((*laps.tags, at))",
                f"return Done(laps) if len(laps.tags) == {node.count} else laps",
            ]
            define = f"async def lap{node.number}(ctx, laps: Laps) -> Laps | Done[Laps]:"
            return [define, *_in(body), got(f"await ctx.iterate(lap{node.number}, Laps())")]
        case "child":
            id = f', id=f"{{ctx.id}}+{{{tag}}}"' * (node.variant == "named")
            spawn = f'child = await ctx.spawn(child{node.number}, {{"at": {tag} + "/"}}'
            spawn += f"{id}{_run_options(node)})"
            if node.variant == "monitor":
                wait = "end = await ctx.monitor(child.id)"
                return [spawn, wait, got("(end.status, end.result or end.error)")]
            return [spawn, got("await child.result()")]
        case "try":
            body, cleanup = map(_block, node.parts)
            caught = ["except Exception:", "    pass"] * (node.variant == "except")
            return ["try:", *_in(body), *caught, "finally:", *_in(cleanup)]
    raise ValueError(f"a {node.kind} is no statement")


def _map(node: Node, arguments: str) -> str:
    arguments += f", limit={node.limit}" * bool(node.limit)
    if node.variant == "lenient":
        return f"unless_failed(await ctx.map({arguments}, return_exceptions=True))"
    return f"await ctx.map({arguments})"


def _run_options(node: Node) -> str:
    options = {"queue": "runs" * node.queued, "delay": node.seconds}
    options |= {"priority": node.priority, "group": node.group}
    return "".join(f", {name}={value!r}" for name, value in options.items() if value)


def _tool(node: Node) -> str:
    waiting = f"Approval(when=lambda order: True, timeout={node.expires_s or None})"
    options = {
        # Such a call can fail with no record of its arguments, and a fork must know which it was.
        "name": f"{node.name}.tag" * bool(node.trouble and node.repeatable),
        "idempotent": node.repeatable,
        "reconcile": "look_up" * (node.guarantee == "reconciled"),
        "retries": node.retries,
        "timeout": node.hangs and 2 * node.seconds + 0.5,
        "approval": node.approval and (not node.waits or waiting),
        "queue": '"calls"' * node.queued,
        "raises": "(Broken,)" * node.declared,
    }
    tool = "act_async" if node.hangs else f"act_{node.style}"
    given = ", ".join(f"{name}={value}" for name, value in options.items() if value)
    return f"{tool}.options({given})" if given else tool


def _order(node: Node, tag: str) -> str:
    options = {
        "seen": "seen" * node.shares,
        "trouble": node.trouble and repr(node.trouble),
        "pause_s": node.seconds,
        "keyed": node.guarantee == "keyed",
    }
    return f"Order({tag}{''.join(f', {name}={x}' for name, x in options.items() if x)})"
