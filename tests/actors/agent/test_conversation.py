"""Compaction, repairs, prompts and output types, in a simulation against the strict mock."""

import base64
import dataclasses
import json
import struct
import zlib
from typing import Any

import pydantic
import pytest

from actors import Context, RunFailed, RunParked, UsageError, actor, current_run, tool
from actors.agent import Agent, AgentError, Budget, _compaction, _media
from actors.agent._mcp import RemoteTool
from actors.agent._provider import Provider
from actors.agent._toolbox import Toolbox
from chaos import Simulation
from chaos.mock import Fault, MockAnthropic, Reply, thinking, tool_use
from chaos.mock._rules import Prefix, Rejected, admit

MODEL = "claude-haiku-4-5"
GO = {"prompt": "Go."}
FULL = {"input_tokens": 160_000}


@tool
def email(to: str) -> str:
    return f"sent to {to}"


EMAIL = tool_use("email", to="ada")


def inline(kind, media_type, data):
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": kind, "source": source}


def png(width, height):
    head = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height)
    return inline("image", "image/png", head + bytes(9))


def pdf(pages, packed=False):
    objects = b"<</Type/Pages>>" + b"<</Type /Page>>" * pages
    if packed:
        objects = b"<</Type/ObjStm>>stream\n" + zlib.compress(objects) + b"\nendstream"
    return inline("document", "application/pdf", b"%PDF-1.5\n" + objects)


def is_summary(request):
    return request.system.startswith("Summarize")


def sent(request):
    return json.dumps(request.body)


def warnings(sim):
    return [line for line in map(json.dumps, sim.log("r")) if "warning" in line]


def parks(sim, agent, input=GO):
    with pytest.raises(RunParked, match="blocked"):
        sim.run(agent, input, id="r")


@pytest.fixture
def remote(monkeypatch):
    """Offers the local tools as if an MCP server had listed them, so results may hold images."""
    inventory = Toolbox.inventory

    async def as_remote(self):
        tools, _, warnings = await inventory(self)
        blank = {"server": "s", "description": "", "input_schema": {}, "idempotent": False}
        return tools, [RemoteTool(name=t["name"], tool=t["name"], **blank) for t in tools], warnings

    monkeypatch.setattr(Toolbox, "inventory", as_remote)


# Compaction


def test_calls_outlive_every_summary_that_omits_them_and_so_do_attachments():
    turns = iter([Reply(EMAIL, usage=FULL), Reply(tool_use("email", to="bob"), usage=FULL), "done"])
    model = MockAnthropic(lambda r: "Nothing happened." if is_summary(r) else next(turns))
    prompt = [png(9, 9), pdf(2), {"type": "text", "text": "Go."}]
    with Simulation(model=model, replay_every_step=True) as sim:
        sim.run(Agent(model=MODEL, tools=[email]), {"prompt": prompt})
    (message,) = model.requests[-1].messages
    assert message["content"][:3] == prompt
    for to in ("ada", "bob"):
        assert f'email {{"to": "{to}"}}: done "sent to {to}"' in model.requests[-1].prompt


def test_a_list_of_calls_that_is_too_long_keeps_effects_first_and_counts_the_rest():
    calls = [_compaction.Call("pay", "{1}", "done", "r" * 200)]
    calls += [_compaction.Call("read", f"{{{n}}}", "done", "") for n in range(1000, 2000)]
    listed = _compaction.list_calls(calls, {"read"}, 13 + 2 * 17)
    assert listed.splitlines()[2:-1] == [
        "read, 998 calls not listed: done",
        "pay {1}: done",
        "read {1998}: done",
        "read {1999}: done",
    ]


@pytest.mark.parametrize(
    "bad", [Reply([], stop_reason="refusal"), Reply("Half", stop_reason="max_tokens"), Reply(" ")]
)
def test_only_a_whole_summary_replaces_the_history(bad):
    model = MockAnthropic(
        lambda r: bad if is_summary(r) else "done" if r.turn else Reply(EMAIL, usage=FULL)
    )
    with Simulation(model=model, replay_every_step=True) as sim:
        assert sim.run(Agent(model=MODEL, tools=[email]), GO, id="r").output == "done"
        assert len(warnings(sim)) == 3
    assert model.requests[-1].results[0]["text"] == "sent to ada"


def test_an_overflow_with_no_whole_summary_parks_and_a_resume_asks_again():
    summaries = iter([Reply([], stop_reason="refusal")] * 3 + ["Whole."])

    def script(r):
        if is_summary(r):
            return next(summaries)
        return "done" if "Whole." in r.prompt else Fault.error(413) if r.turn else EMAIL

    with Simulation(model=script) as sim:
        parks(sim, Agent(model=MODEL, tools=[email]))
        assert sim.resume("r")["output"] == "done"


def test_a_summary_is_asked_for_with_the_settings_that_apply_and_sees_server_results():
    fetch = {"type": "server_tool_use", "id": "srv", "name": "web_fetch", "input": {"url": "u"}}
    page = {"type": "web_fetch_result", "url": "FOUND", "encrypted_content": "OPAQUE"}
    found = {"type": "web_fetch_tool_result", "tool_use_id": "srv", "content": page}
    turns = iter([[fetch, found, EMAIL], Fault.error(413), "done"])
    model = MockAnthropic(lambda r: "Summary." if is_summary(r) else next(turns))
    kept = {"inference_geo": "us", "thinking": {"type": "enabled", "budget_tokens": 5000}}
    left = {"stop_sequences": ["."], "tool_choice": {"type": "auto"}}
    with Simulation(model=model) as sim:
        sim.run(Agent(model=MODEL, tools=[email], **kept, **left), GO)
    (summary,) = filter(is_summary, model.requests)
    assert kept.items() <= summary.body.items() and not left.keys() & summary.body.keys()
    assert "FOUND" in summary.prompt and "OPAQUE" not in summary.prompt


def test_what_server_tools_were_billed_for_is_not_taken_for_the_size():
    model = MockAnthropic([Reply([*SEARCHED, EMAIL], usage=FULL), "done"])
    with Simulation(model=model, replay_every_step=True) as sim:
        assert sim.run(Agent(model=MODEL, tools=[email]), GO).output == "done"
    assert [r.turn for r in model.requests] == [0, 1]


# Refused requests


def test_an_image_that_the_api_refuses_is_left_out_and_the_others_stay(remote):
    @tool
    def shoot(height: int) -> Any:
        return [png(10, height)]

    shots = [[thinking("hm"), tool_use("shoot", height=height)] for height in (80, 8100, 90)]
    model = MockAnthropic([*shots, "done"])
    with Simulation(model=model, replay_every_step=True) as sim:
        assert sim.run(Agent(model=MODEL, tools=[shoot]), GO, id="r").output == "done"
        (warning,) = warnings(sim)
    assert "8000 pixels" in warning and "left out the images" in warning
    assert [r.status for r in model.requests] == [200, 200, 400, 200, 200]
    last = sent(model.requests[-1])
    assert (last.count('"image"'), last.count('"signature"')) == (2, 3)


def test_a_remote_tool_with_a_bad_schema_is_left_out(remote):
    @tool
    def odd(größe: int) -> None: ...

    model = MockAnthropic([EMAIL, "done"])
    with Simulation(model=model, replay_every_step=True) as sim:
        assert sim.run(Agent(model=MODEL, tools=[email, odd]), GO, id="r").output == "done"
        assert "the MCP tool odd" in warnings(sim)[0]
    assert [t["name"] for t in model.requests[-1].body["tools"]] == ["email"]


SEARCHED = [
    {"type": "server_tool_use", "id": "srv", "name": "web_search", "input": {}},
    {
        "type": "web_search_tool_result",
        "tool_use_id": "srv",
        "content": [{"encrypted_content": "e"}],
    },
]


@pytest.mark.parametrize(
    ("poison", "refusal"),
    [
        ('"signature"', "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("encrypted_content", "messages.1.content.2: Invalid `encrypted_content`"),
        ('"tool_use"', "messages.1.content.3.tool_use.id: String should match pattern"),
        ("sent to ada", "messages.2.content.0: flagged"),
    ],
)
def test_a_refused_part_of_the_history_is_repaired_for_later_runs_too(poison, refusal):
    def script(r):
        if poison in sent(r):
            return Fault.error(400, refusal)
        return "done" if "ada" in sent(r) else [thinking("hm"), *SEARCHED, EMAIL]

    agent, model = Agent(model=MODEL, tools=[email]), MockAnthropic(script)
    with Simulation(model=model) as sim:
        assert sim.run(agent, GO, id="r").output == "done"
        count = len(model.requests)
        assert sim.run(agent, GO | {"after": "r"}).output == "done"
    assert len(model.requests) == count + 1


def test_an_answered_prompts_image_can_be_left_out_after_a_compaction():
    def script(r):
        if is_summary(r):
            return "Summary."
        if "Summary." not in r.prompt:
            return Reply(EMAIL, usage=FULL)
        return Fault.error(400, "Unable to download the file") if "//gone" in sent(r) else "done"

    prompt = [{"type": "image", "source": {"type": "url", "url": "https://gone.invalid"}}]
    with Simulation(model=script) as sim:
        assert sim.run(Agent(model=MODEL, tools=[email]), {"prompt": prompt}).output == "done"


def test_an_expired_container_is_left_out(monkeypatch):
    call = Provider._call

    async def in_a_container(*args, **kwargs):
        reply = await call(*args, **kwargs)
        return reply | {"container": {"id": "box"}} if isinstance(reply, dict) else reply

    def script(r):
        if "container" in r.body:
            return Fault.error(400, "Container box has expired")
        return "done" if r.turn else EMAIL

    monkeypatch.setattr(Provider, "_call", in_a_container)
    with Simulation(model=script, replay_every_step=True) as sim:
        assert sim.run(Agent(model=MODEL, tools=[email]), GO, id="r").output == "done"
        assert "left out the container" in warnings(sim)[0]


def test_repairs_that_do_not_help_are_taken_back_and_an_edit_reaches_the_run():
    def script(r):
        if r.system == "old" and "ada" in sent(r):
            return Fault.error(400, "no")
        return "done" if r.turn else [thinking("hm"), EMAIL]

    model = MockAnthropic(script)
    with Simulation(model=model, replay_every_step=True) as sim:
        parks(sim, Agent("old", model=MODEL, tools=[email], name="a"))
        assert len(model.requests) == 2
        with pytest.raises(RunParked):
            sim.resume("r")
        assert len(warnings(sim)) == 3
        assert sim.run(Agent("new", model=MODEL, name="a"), GO, id="r").output == "done"
    last = model.requests[-1]
    assert (last.results[0]["text"], "tools" in last.body) == ("sent to ada", False)


def test_an_edited_window_reaches_a_parked_run():
    def script(r):
        if is_summary(r):
            return "Summary."
        if "Summary." in r.prompt:
            return "done"
        return Fault.error(400, "no") if r.turn else Reply(EMAIL, usage={"input_tokens": 900})

    with Simulation(model=script) as sim:
        parks(sim, Agent(model=MODEL, tools=[email], name="a"))
        edited = Agent(model=MODEL, tools=[email], name="a", context_window=1000)
        assert sim.run(edited, GO, id="r").output == "done"


def catching(agent, prompt="Go."):
    @actor(name="catcher")
    async def catcher(ctx: Context) -> str:
        try:
            return (await agent.converse(ctx, prompt)).output
        except AgentError as error:
            return f"caught {error}"

    return catcher


def test_on_rejection_fail_raises_and_never_drops_a_new_prompts_image():
    agent = Agent(model=MODEL, on_rejection="fail")
    with Simulation(model=["done"], replay_every_step=True) as sim:
        assert "8000 pixels" in sim.run(catching(agent, [png(10, 8100)]))
        with pytest.raises(RunFailed, match="AgentError"):
            sim.run(agent, {"prompt": [png(10, 8100)]}, id="r")
        assert sim.run(agent, GO | {"after": "r"}).output == "done"
    with Simulation(model=[Fault.error(401)]) as sim:
        parks(sim, agent)


def test_a_fork_of_a_rejected_run_asks_again():
    model = MockAnthropic([Reply("done", faults=[Fault.error(400)])])
    with Simulation(model=model) as sim:
        with pytest.raises(RunFailed):
            sim.run(Agent(model=MODEL, on_rejection="fail"), GO, id="r")
        fork = sim.fork("r", at=sim.log("r")[-1]["seq"])
        assert sim.wait(fork["id"])["output"] == "done"


def test_resolve_fails_a_blocked_step():
    model = MockAnthropic([Fault.error(401)])
    with Simulation(model=model, replay_every_step=True) as sim:
        parks(sim, catching(Agent(model=MODEL)), {})
        assert sim.show("r")["next"][-1]["when"] == "to give up step 3"
        for wrong in ({"retry": True}, {"done": 1}, {"fail": "x", "seq": 1}):
            with pytest.raises(UsageError):
                sim.resolve("r", **wrong)
        sim.resolve("r", fail="enough")
        assert (sim.wait("r"), len(model.requests)) == ("caught enough", 1)


# Input


@pytest.mark.parametrize(
    ("prompt", "complaint"),
    [
        ([], "empty"),
        ([{"type": "tool_result"}], r"prompt\[0\].*type is one of"),
        ([png(1, 1), {"type": "text", "text": " "}], r"prompt\[1\].*text is missing"),
        ([{"type": "image"}], "source"),
        ([inline("image", "image/bmp", b"BM")], "media_type"),
        ([inline("document", "application/pdf", b"text")], "not application/pdf"),
        ([{"type": "image", "source": png(1, 1)["source"] | {"data": "!"}}], "not base64"),
        ([{"type": "image", "source": png(1, 1)["source"] | {"data": b"raw"}}], "JSON"),
    ],
)
def test_a_malformed_prompt_is_refused_at_submission(prompt, complaint):
    with Simulation() as sim, pytest.raises(UsageError, match=complaint):
        sim.start(Agent(model=MODEL), {"prompt": prompt})


def test_a_pdf_is_reserved_by_its_pages():
    by_url = {"type": "document", "source": {"type": "url", "url": "u"}}
    sizes = [_media.most_tokens(x, 200_000) for x in (pdf(3), pdf(3, packed=True), by_url)]
    assert sizes == [30_000, 30_000, 200_000]
    with Simulation(model=["done"]) as sim, pytest.raises(RunParked, match="budget"):
        sim.run(Agent(model=MODEL, budget=Budget(max_tokens=20_000)), {"prompt": [pdf(20)]})


class Report(pydantic.BaseModel):
    scores: dict[str, int]


@dataclasses.dataclass
class Account:
    token: str


@pytest.mark.parametrize(
    "deps", [{"token": ["hidden", 1.5]}, Account("hidden"), ("hidden", Report(scores={}))]
)
def test_deps_are_recorded_and_never_sent_and_a_healthy_run_has_no_failed_step(deps):
    model, read = MockAnthropic([EMAIL, "done"]), []
    stand_ins = {email: lambda to: read.append(current_run().input["deps"]) or "sent"}
    with Simulation(stand_ins, model, replay_every_step=True) as sim:
        sim.run(Agent(model=MODEL, tools=[email]), GO | {"deps": deps}, id="r")
        log = sim.log("r")
    assert read == [deps]
    assert "hidden" in json.dumps(log[0]) and "hidden" not in "".join(map(sent, model.requests))
    assert [e["kind"] for e in log if e.get("name") == "agent.inbox"] == ["step_completed"]


def test_keywords_that_went_into_the_request_still_do():
    given = {"providers": ["a"], "asyncio": "x", "on_rejection": {"a": 1}, "on_rejections": 1}
    model = MockAnthropic(["done"])
    with Simulation(model=model) as sim:
        sim.run(Agent(model=MODEL, **given), GO)
    assert given.items() <= model.requests[0].body.items()
    with pytest.raises(UsageError, match="did you mean 'fail'"):
        Agent(model=MODEL, on_rejection="fial")


# Output


class Tree(pydantic.BaseModel):
    children: list["Tree"]


@pytest.mark.parametrize(
    ("output", "answer", "expected"),
    [
        (dict[str, int], {"a": 1}, {"a": 1}),
        (Report, {"scores": {"a": 1}}, Report(scores={"a": 1})),
        (list[dict[str, Any]], {"value": [{"a": [1]}]}, [{"a": [1]}]),
        (tuple[int, str], {"value": [1, "a"]}, (1, "a")),
        (Tree, {"value": {"children": []}}, Tree(children=[])),
    ],
)
def test_a_type_that_the_api_cannot_enforce_is_asked_for_in_words(output, answer, expected):
    model = MockAnthropic(["Not JSON.", f"```json\n{json.dumps(answer)}\n```"])
    with Simulation(model=model) as sim:
        assert sim.run(Agent(model=MODEL, output=output), GO).output == expected
    first = model.requests[0]
    assert "output_config" not in first.body and "fits this schema" in first.prompt


def test_a_schema_that_the_api_refuses_is_asked_for_in_words():
    def script(r):
        if "output_config" in r.body:
            return Fault.error(400, "The compiled grammar is too large")
        return '{"token": "t"}' if "fits this schema" in sent(r) else "?"

    with Simulation(model=script, replay_every_step=True) as sim:
        assert sim.run(Agent(model=MODEL, output=Account), GO).output == Account("t")


# The rules themselves

TALL = [
    png(10, 8100),
    inline("image", "image/gif", b"GIF89a" + struct.pack("<HH", 10, 8100)),
    inline(
        "image", "image/jpeg", b"\xff\xd8\xff\xe0\0\2\xff\xc0\0\7\b" + struct.pack(">HH", 8100, 9)
    ),
    *(
        inline("image", "image/webp", b"RIFF\0\0\0\0WEBP" + chunk + bytes(4) + head)
        for chunk, head in [
            (b"VP8X", bytes(7) + (8099).to_bytes(3, "little")),
            (b"VP8L", b"/" + struct.pack("<I", 8099 << 14)),
            (b"VP8 ", bytes(6) + struct.pack("<HH", 10, 8100)),
        ]
    ),
]


def ask_mock(blocks, **more):
    body = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": blocks}]}
    admit(Prefix({}), body | more, 10**7)


@pytest.mark.parametrize("image", TALL)
def test_the_mock_and_the_agent_both_measure_each_image_format(image):
    assert _media.is_unfit(image)
    with pytest.raises(Rejected, match="8000 pixels"):
        ask_mock([image])


def enforced(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


@pytest.mark.parametrize(
    ("blocks", "more", "complaint"),
    [
        ([png(1, 1)] * 101, {}, "too much media"),
        ([png(1, 2001)] * 21, {}, "many-image"),
        ([inline("image", "image/png", b"junk")], {}, "Could not process"),
        ([pdf(101)], {}, "100 PDF pages"),
        ([png(1, 1) | {"cache_control": {"type": "ephemeral"}}] * 5, {}, "cache_control"),
        ("hi", enforced({"type": "object"}), "additionalProperties"),
        ("hi", enforced({"type": "integer", "minimum": 1}), "minimum"),
        ("hi", enforced({"$ref": "#/$defs/A", "$defs": {"A": {"$ref": "#/$defs/A"}}}), "Circular"),
    ],
)
def test_the_mock_refuses_what_the_api_does(blocks, more, complaint):
    with pytest.raises(Rejected, match=complaint):
        ask_mock(blocks, **more)
