"""`Agent(chat=True)`."""

import random
import threading
from datetime import timedelta

import pytest
import trio
from pydantic import BaseModel

from actors import DeliveryError, RunFailed, RunParked, UsageError, actor, tool
from actors.agent import Agent
from chaos import Simulation
from chaos._checkers import streams
from chaos._programs.nemesis import FaultySimulation
from chaos.mock import Fault, MockAnthropic, Reply, thinking, tool_use
from chaos.mock._script import text_of

MODEL = "claude-sonnet-4-5"
DAY = timedelta(days=1)


def last(request):
    return text_of(request.messages[-1]["content"])


def texts(request):
    return [text_of(message["content"]) for message in request.messages]


def echo(request):
    return f"re: {last(request)}"


def replies(sim, id="c"):
    sim.cancel(id)
    return [item["value"] for item in sim.stream(id) if item["kind"] == "reply"]


def chat(**options):
    return Agent("Help.", model=MODEL, chat=True, name="chat", **options)


@pytest.fixture(params=[False, True], ids=["live", "replayed"])
def simulate(request):
    return lambda mock: Simulation(model=mock, replay_every_step=request.param)


def test_turns_share_one_history_and_hold_no_process_between_them(simulate):
    with simulate(mock := MockAnthropic(echo)) as sim:
        agent = chat(max_turns=1)
        for message in ("one", "two", "three"):
            sim.send("c", message, start=agent)
            assert sim.show("c")["status"] == "waiting"
            sim.advance(30 * DAY)
        assert texts(mock.requests[-1]) == ["one", "re: one", "two", "re: two", "three"]
        assert (len(mock.requests), sim.verify()["problems"]) == (3, [])


def test_messages_in_mid_answer_are_kept_in_order(simulate):
    go = threading.Event()
    with simulate(mock := MockAnthropic(lambda r: Reply(echo(r), hold=go))) as sim:
        sim.start(chat(), {"prompt": "one"}, id="c")
        sim.send("c", "two")
        sim.send("c", "three")
        go.set()
        sim.advance(1)
        assert texts(mock.requests[-1]) == ["one", "re: one", "two", "three"]


def test_an_idle_chat_completes_with_its_last_answer_and_refuses_more(simulate):
    class Answer(BaseModel):
        to: str

    with simulate(MockAnthropic(lambda r: f'{{"to": "{last(r)}"}}')) as sim:
        sim.send("c", "one", start=chat(idle_timeout=DAY, output=Answer))
        sim.advance(0.9 * DAY)
        sim.send("c", "two")
        began = sim.now
        assert sim.wait("c")["output"] == {"to": "two"}
        assert DAY <= sim.now - began < DAY + timedelta(seconds=5)
        with pytest.raises(DeliveryError):
            sim.send("c", "three")
        assert sim.run(chat(idle_timeout=1)).output == ""


def test_no_message_is_accepted_between_the_timeout_and_the_end(monkeypatch):
    async def hang(self, answer):
        await self._ctx.sleep(DAY)

    monkeypatch.setattr("actors.agent._chat.Chat._result", hang)
    with Simulation() as sim:
        sim.start(chat(idle_timeout=60), id="c")
        sim.advance(100)
        with pytest.raises(DeliveryError, match="was idle too long"):
            sim.send("c", "late")


def test_a_long_chat_replays_a_bounded_part_of_its_log_and_can_be_continued():
    with Simulation(model=(mock := MockAnthropic(echo))) as sim:
        agent, said = chat(idle_timeout=DAY), []
        for count in range(60):
            sim.send("c", str(count), start=agent)
            said += [str(count), f"re: {count}"]
        assert texts(mock.requests[-1]) == said[:-1]
        saves = [x for x in sim.log("c") if x["name"] == "ctx.iterate"]
        assert len(saves) == 3
        sim.fork("c", at=saves[1]["seq"], new_id="fork")
        sim.send("fork", "other")
        assert texts(mock.requests[-1]) == [*said[:68], "other"]
        sim.cancel("fork")
        sim.wait("c")
        for earlier, history in (("c", said), ("fork", [*said[:68], "other", "re: other"])):
            sim.run(Agent(model=MODEL), {"prompt": "more", "after": earlier})
            assert texts(mock.requests[-1]) == [*history, "more"]


def test_a_chat_outgrows_its_window_through_summaries():
    def script(request):
        return "They counted." if request.wants_summary else "word " * 200

    with Simulation(model=(mock := MockAnthropic(script, context_window=4000))) as sim:
        agent = chat(context_window=4000, max_tokens=500)
        for count in range(40):
            sim.send("c", f"number {count}", start=agent)
            assert f"number {count}" in last(mock.requests[-1])
        assert sum(request.wants_summary for request in mock.requests) > 1
        assert len(replies(sim)) == 40


@pytest.mark.parametrize(
    "failure", [Reply("", stop_reason="refusal"), Fault.error(400, "this content is not allowed")]
)
def test_a_failed_turn_is_left_out_but_its_calls_are_remembered(simulate, failure):
    @tool
    def refund(order: str) -> str:
        return "refunded"

    def script(request):
        if last(request) == "bad":
            return tool_use("refund", order="A-17")
        return failure if any("bad" in text for text in texts(request)) else echo(request)

    with simulate(mock := MockAnthropic(script)) as sim:
        for message in ("one", "bad", "two"):
            sim.send("c", message, start=chat(tools=[refund]))
        one, answer, note, two = texts(mock.requests[-1])
        assert (one, answer, two) == ("one", "re: one", "two")
        assert 'refund {"order": "A-17"}: done' in note
        assert replies(sim) == ["re: one", "re: two"]
        logged = [x["value"] for x in sim.stream("c", also=["log"]) if x["kind"] == "log"]
        assert "the message was not answered" in logged[-1]


def test_a_new_turn_gets_todays_system_prompt_and_tools(simulate):
    @tool
    def refund(order: str) -> str:
        return "refunded"

    with simulate(mock := MockAnthropic(lambda r: [thinking("hm"), echo(r)])) as sim:
        sim.send("c", "one", start=(agent := chat()))
        agent._system, agent._tools = "Be brief.", chat(tools=[refund])._tools
        sim.send("c", "two")
        assert mock.requests[-1].system == "Be brief."
        assert [each["name"] for each in mock.requests[-1].body["tools"]] == ["refund"]
        assert (len(mock.requests), replies(sim)) == (2, ["re: one", "re: two"])


def test_max_turns_counts_from_the_last_message():
    with Simulation(model=lambda request: tool_use("none")) as sim:
        sim.start(chat(max_turns=2), {"prompt": "go"}, id="c")
        with pytest.raises(RunParked, match="has taken 2 turns"):
            sim.wait("c")


def test_interrupt_stops_the_reply_and_bills_it_and_the_chat_goes_on(simulate):
    never = threading.Event()
    mock = MockAnthropic(lambda r: Reply(echo(r) * 9, pause=never) if last(r) == "one" else echo(r))
    with simulate(mock) as sim:
        sim.send("c", "one", start=chat())
        sim.interrupt("c")
        shown = sim.show("c")
        assert (shown["status"], shown["usage"]["cut_off_calls"]) == ("waiting", 1)
        sim.interrupt("c")  # With nothing to stop, it must not stop the next reply.
        sim.send("c", "two")
        assert "stopped your reply" in texts(mock.requests[-1])[1]
        assert replies(sim) == ["re: two"]


def test_interrupt_lets_a_tool_settle_and_keeps_its_result(simulate):
    @tool
    async def refund() -> str:
        await trio.sleep(5)
        return "refunded"

    with simulate(mock := MockAnthropic([tool_use("refund"), "It is done."])) as sim:
        sim.send("c", "one", start=chat(tools=[refund]))
        sim.interrupt("c")
        sim.advance(10)
        assert (sim.show("c")["status"], len(mock.requests)) == ("waiting", 1)
        sim.send("c", "well?")
        assert mock.requests[-1].messages[2]["content"][0]["content"] == "refunded"


def test_cancel_cuts_off_a_chats_reply():
    with Simulation(model=[Reply("long " * 50, pause=threading.Event())]) as sim:
        sim.send("c", "one", start=chat())
        sim.cancel("c")
        shown = sim.show("c")
        assert (shown["status"], shown["usage"]["cut_off_calls"]) == ("cancelled", 1)


def test_interrupt_fails_an_agent_that_is_no_chat():
    with Simulation(model=[Reply("long " * 50, pause=threading.Event())]) as sim:
        sim.interrupt(id := sim.start(Agent(model=MODEL), {"prompt": "hi"}))
        with pytest.raises(RunFailed, match="AgentError: a person stopped the reply"):
            sim.wait(id)


def test_a_chat_is_refused_where_it_could_not_return():
    async def body(ctx):
        await chat().converse(ctx, "hi")

    with pytest.raises(UsageError, match="cannot be a tool"):
        Agent(model=MODEL, tools=[chat()])
    with pytest.raises(UsageError, match="chat=True"):
        Agent(model=MODEL, idle_timeout=5)
    with Simulation() as sim, pytest.raises(RunFailed, match="cannot converse"):
        sim.run(actor(body))


@pytest.mark.parametrize("seed", range(4))
def test_under_kills_each_message_is_heard_once_and_in_order(seed, monkeypatch):
    monkeypatch.setattr("actors.agent._chat._LEAST_STEPS", 4)
    chance, sent = random.Random(seed), [f"m{count}" for count in range(10)]
    with FaultySimulation(model=(mock := MockAnthropic(echo)), seed=seed) as sim:
        nemesis = sim.unleash(seed)
        items = sim.read_stream(sim.start(chat(idle_timeout=DAY), id="c"), chance)
        for message in sent:
            nemesis.calm = message == sent[-1]
            sim.send("c", message)
            if chance.random() < 0.2 and not nemesis.calm:
                sim.interrupt("c")
            sim.advance(chance.choice((0, 0, 200)))
        assert sim.resume("c")["output"] == "re: m9"
        assert [text for text in texts(mock.requests[-1]) if text in sent] == sent
        assert list(streams.problems(items, sim.log("c"))) == []
        assert nemesis.dealt["actor killed"]


def test_a_failed_message_is_left_out_of_the_summary_that_it_set_off():
    def script(request):
        if request.wants_summary:
            return "They counted."
        is_bad = any("forbidden" in text for text in texts(request))
        return Reply("", stop_reason="refusal") if is_bad else "word " * 200

    with Simulation(model=(mock := MockAnthropic(script, context_window=4000))) as sim:
        agent = chat(context_window=4000, max_tokens=500)
        while not any(request.wants_summary for request in mock.requests):
            sim.send("c", "count", start=agent)
            sim.send("c", "forbidden " * 390)
        sim.send("c", "hello")
        assert "They counted." in texts(mock.requests[-1])[0]
        assert "forbidden" not in str(texts(mock.requests[-1]))


@pytest.mark.parametrize(
    ("message", "logged"),
    [
        ([{"type": "image"}], "could not be read: its source must be"),
        (
            [{"type": "document", "source": {"type": "content", "content": [1]}}],
            "could not be read",
        ),
        ("long " * 1000, "5,000 characters was cut to 4,000"),
    ],
    ids=["no source", "nested", "long"],
)
def test_a_message_that_cannot_be_given_whole_is_logged_and_the_chat_goes_on(
    simulate, message, logged
):
    with simulate(MockAnthropic(lambda _: "Yes.")) as sim:
        for each in (message, "next"):
            sim.send("c", each, start=chat(context_window=4000, max_tokens=100))
        (line,) = (event["info"]["text"] for event in sim.log("c") if event["kind"] == "log")
        assert logged in line and replies(sim) == ["Yes."] * 2


def test_the_stream_of_a_fork_has_the_messages_that_it_copied():
    with Simulation(model=MockAnthropic(echo)) as sim:
        sim.send("c", "one", start=chat())
        sim.cancel(id := sim.fork("c", at=sim.show("c")["events"])["id"])
        items = sim.stream(id, also=["message"])
        assert [x["value"] for x in items if x["kind"] in ("message", "reply")] == [
            "one",
            "re: one",
        ]
