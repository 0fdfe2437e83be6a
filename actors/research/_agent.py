"""The research agent: five iterations, each of which ends in a checkpoint."""

from dataclasses import dataclass, field, replace

from actors import Context, Done, ToolError, actor
from actors.research import _report
from actors.research._sources import identify
from actors.research._tools import fetch_page, synthesize_findings, web_search
from actors.research._values import Finding, Hit, Page, Report, Synthesis

DEFAULT_TOPIC = "exception handling"
PHASES = ("search", "fetch1", "fetch2", "synthesize", "done")


@dataclass(frozen=True)
class State:
    topic: str
    source: str
    allow_private: bool
    phase: str = PHASES[0]  # The one that runs next.
    findings: list[Finding] = field(default_factory=list)
    hits: list[Hit] = field(default_factory=list)
    pages: list[Page] = field(default_factory=list)
    synthesis: Synthesis = field(default_factory=lambda: Synthesis([], []))


@actor
async def research(
    ctx: Context, topic: str = DEFAULT_TOPIC, source: str = "python", allow_private: bool = False
) -> Report:
    """Search a source, read the top two results, and report the best passages with citations.

    It needs no model and no key. Run it like any actor: ``api.run(research, {"topic": "tides"})``.
    A page that cannot be read becomes a finding, and does not fail the run.

    Args:
        topic: A few plain words.
        source: "python" for Python's own documentation, the path of a folder, "wikipedia",
            or the URL of a SearXNG server.
        allow_private: Whether requests may go to private and loopback addresses.

    Returns:
        A `Report`. Its `report` is text for reading, and its `findings` are the same as data:
        each has a `phase`, a `text`, the URLs of its `sources` and, if it is a quote, a `section`.
    """
    return await ctx.iterate(_advance, State(topic, source, allow_private))


async def _advance(ctx: Context, state: State) -> State | Done[Report]:
    number = PHASES.index(state.phase) + 1
    ctx.log(f"iteration {number} of {len(PHASES)}: {state.phase}")
    if state.phase == "search":
        state = await _search(ctx, state)
    elif state.phase in ("fetch1", "fetch2"):
        state = await _fetch(ctx, state, 0 if state.phase == "fetch1" else 1)
    elif state.phase == "synthesize":
        state = await _synthesize(ctx, state)
    else:
        return Done(_conclude(state))
    return replace(state, phase=PHASES[number])


async def _search(ctx: Context, state: State) -> State:
    found = await ctx.call(
        web_search, state.topic, source=state.source, allow_private=state.allow_private
    )
    return replace(state, hits=found.hits, findings=[_report.searched(found)])


async def _fetch(ctx: Context, state: State, place: int) -> State:
    if place >= len(state.hits):
        return replace(state, findings=[*state.findings, _report.no_result(state.phase, place)])
    hit = state.hits[place]
    try:
        page = await ctx.call(
            fetch_page, hit.url, state.topic, source=state.source, allow_private=state.allow_private
        )
    except ToolError as error:  # One dead link should not cost the whole report.
        finding = _report.not_read(state.phase, hit, error.message)
        return replace(state, findings=[*state.findings, finding])
    findings = [*state.findings, _report.read(state.phase, page)]
    return replace(state, pages=[*state.pages, page], findings=findings)


async def _synthesize(ctx: Context, state: State) -> State:
    synthesis = await ctx.call(synthesize_findings, state.topic, state.pages)
    findings = [*state.findings, *_report.quoted(synthesis)]
    return replace(state, synthesis=synthesis, findings=findings, pages=_without_text(state.pages))


def _without_text(pages: list[Page]) -> list[Page]:
    """The later checkpoints need only say which pages were read."""
    return [replace(page, text="") for page in pages]


def _conclude(state: State) -> Report:
    source = identify(state.source)
    findings = [
        *state.findings,
        _report.concluded(source, state.hits, state.pages, state.synthesis),
    ]
    text = _report.render(state.topic, source, findings, [*state.pages, *state.hits])
    return Report(state.topic, state.source, findings, text)
