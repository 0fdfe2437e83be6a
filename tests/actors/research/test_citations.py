"""The check of a model's report against the pages that it read."""

import pytest

from actors.research._citations import annotate
from actors.research._claude import research_with_model
from chaos import Simulation
from chaos.mock import tool_use

TIDE = "https://sea.test/wiki/Tide_(sea)"
PAGES = {TIDE: "A **spring tide** comes twice a month, when the sun and the moon pull as one."}


@pytest.mark.parametrize(
    "report",
    [
        f"Twice [1].\n\nSources\n[1] Tides, {TIDE}.",
        f"Twice [1], as `a[7]` says.\n\n## Sources\n\n1. [Tides]({TIDE}#spring)",
        f'"A spring tide comes ... when the Sun" [1].\n\n**Sources:**\n- [1] Tides\n  <{TIDE}>',
        f'A "king tide" [1] is "none of the above at all".\n\nSources\n[1] {TIDE}',
    ],
)
def test_a_sound_report_is_left_as_it_is(report):
    assert annotate(report, PAGES) == report


@pytest.mark.parametrize(
    ("body", "more", "fault"),
    [
        ("Twice [1, 2].", "", "[2] is not listed"),
        ("Twice [1-3].", f"[3] {TIDE}", "[2] is not listed"),
        ("Twice [2].", "[2] https://sea.test/neap", "not read: https://sea.test/neap"),
        ("Twice [2].", "[2] A book", "[2] has no URL"),
        ('It "comes three times a month" [1].', "", "[1] does not hold the words"),
    ],
)
def test_a_false_citation_is_named_after_the_report(body, more, fault):
    report = f"{body}\n\nSources\n[1] {TIDE}\n{more}"
    (line,) = annotate(report, PAGES).removeprefix(report).splitlines()[4:]
    assert fault in line


def test_a_report_with_no_citation_is_marked():
    assert annotate("Twice.", PAGES).endswith("cites no source.")


def test_only_the_pages_that_the_run_fetched_count_as_read_after_replay(notes):
    read, found, lost = ((notes / name).as_uri() for name in ("tides.md", "harbour.html", "no.md"))
    report = f'It "comes twice a month" [1][2][3].\n\nSources\n[1] {read}\n[2] {found}\n[3] {lost}'
    fetches = [tool_use("fetch_page", url=lost), tool_use("fetch_page", url=read)]
    input = {"topic": "tides", "model": "unlisted", "source": str(notes), "allow_private": False}
    script = [tool_use("web_search", query="spring tide"), fetches, report]
    with Simulation(model=script, replay_every_step=True) as sim:
        result = sim.run(research_with_model, input | {"max_tokens": 10**6, "max_cost_usd": None})
    assert result.output.removeprefix(report).splitlines()[4:] == [
        f"- [2] cites a page that was not read: {found}",
        f"- [3] cites a page that was not read: {lost}",
    ]
