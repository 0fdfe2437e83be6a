"""examples/plain_sdk.py, with the real SDKs against the mocks."""

import importlib
import os
from pathlib import Path
from unittest.mock import patch

import pytest

from chaos import Simulation
from chaos.mock import Fault, MockAnthropic, MockOpenAI, Reply, thinking, tool_use


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    with patch.dict(os.environ):
        yield importlib.import_module("plain_sdk")


def test_each_loop_outlives_a_sigkill_and_sends_the_same_request_again(example, sandbox, capsys):
    example.demonstrate(str(sandbox.store))
    after = (
        "Your teapot is refunded.\n"
        "  2 processes, model turns [1, 2, 2], tools ['looked up 7', 'refunded 7']\n"
        "  the same request after the kill: True\n"
    )
    assert capsys.readouterr().out == f"anthropic: {after}openai: {after}"


@pytest.mark.parametrize(
    ("loop", "Mock", "first"),
    [("on_anthropic", MockAnthropic, [thinking("Hm.")]), ("on_openai", MockOpenAI, [])],
)
def test_every_request_is_a_step_and_a_replayed_reply_can_be_sent_back(example, loop, Mock, first):
    calls = [*first, tool_use("refund", order=7), tool_use("missing"), tool_use("refund", no=1)]
    script = [calls, Reply("Done.", faults=[Fault.error(529), Fault.error(429)])]
    with Mock(script) as mock:
        os.environ.update(mock.env)
        with Simulation(replay_every_step=True) as sim:
            assert sim.run(getattr(example, loop), {"prompt": "Refund."}, id="run") == "Done."
            started = [x for x in sim.log("run") if x["kind"] == "model_started"]
            usage = sim.show("run")["usage"]
    assert [x.status for x in mock.requests] == [200, 529, 429, 200] and len(started) == 4
    results = [x["text"].partition(":")[0] for x in mock.requests[-1].results]
    assert results == ["Order 7 is refunded.", "Error", "Error"]
    assert usage["tokens"] == sum(x.tokens for x in mock.requests) and usage["cost_usd"] > 0
