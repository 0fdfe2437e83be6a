"""Which tools the model is offered, under what names, and how a server is described."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors import UsageError
from actors.agent._mcp import MCPServer, RemoteTool, offer

WORDS = st.sampled_from(["a", "a.b", "a_b", "a__b", "b__a", "x/y", "é", "", "a\n", "z" * 200])


def names(keys, taken=()):
    offered, _ = offer([RemoteTool(server=server, tool=tool) for server, tool in keys], set(taken))
    return {(remote.server, remote.tool): remote.name for remote in offered}


@given(st.lists(st.tuples(WORDS, WORDS), unique=True, max_size=6))
def test_names_are_valid_unique_and_independent_of_order(keys):
    taken = set(names(keys[::2]).values())
    assigned = names(keys, taken)
    assert len(set(assigned.values()) - taken) == len(keys)
    assert all(re.fullmatch("[a-zA-Z0-9_-]{1,64}", name) for name in assigned.values())
    assert list(names(keys[::-1], taken).items()) == list(assigned.items())


def test_a_lookalike_does_not_rename_a_tool():
    both = names([("s", "a.b"), ("s", "a_b")])
    assert both == {**names([("s", "a.b")]), ("s", "a_b"): "s__a_b"}


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        ({"anyOf": [{}]}, "anyOf at the top"),
        ({"type": "array"}, "not an object"),
        ({"properties": {"n": {"type": "int"}}}, "not valid JSON Schema"),
        ({"properties": {"a b": {}}}, "a parameter named 'a b'"),
    ],
)
def test_an_unusable_schema_is_skipped_with_a_warning(schema, why):
    offered, (warning,) = offer([RemoteTool(server="s", tool="t", input_schema=schema)], set())
    assert not offered
    assert "tool 't' of MCP server 's'" in warning and why in warning


def test_instructions_are_given_once_with_a_tool_that_is_offered():
    listed = [
        RemoteTool(server=server, tool=tool, instructions=words, needs_task=tool == "a")
        for server, words in (("s", "Be brief."), ("t", "é" * 20_000))
        for tool in "abc"
    ]
    offered, warnings = offer(listed, set())
    assert [remote.name for remote in offered] == ["s__b", "s__c", "t__b", "t__c"]
    assert [remote.description.count("Be brief.") for remote in offered] == [1, 0, 0, 0]
    assert [remote.description.count("é") for remote in offered] == [0, 0, 16_000, 0]
    assert "cut the instructions of MCP server 't'" in warnings[-1]


def test_a_sloppy_schema_is_repaired():
    word = {"word": {"type": "string", "pattern": r"^\p{L}+$"}}
    sloppy = {"$schema": "draft-07", "required": None, "properties": word}
    (remote,), warnings = offer([RemoteTool(server="s", tool="t", input_schema=sloppy)], set())
    assert (remote.input_schema, warnings) == ({"type": "object", "properties": word}, [])


@pytest.mark.parametrize(
    ("option", "make"),
    [
        ("args", lambda: MCPServer.stdio("s", "x", "--key=hunter2")),
        ("env", lambda: MCPServer.stdio("s", "x", env={"KEY": b"hunter2"})),
        ("approval", lambda: MCPServer.stdio("s", "x", approval="send")),
        ("idempotent", lambda: MCPServer.stdio("s", "x", idempotent={"send": "no"})),
        ("timeout", lambda: MCPServer.stdio("s", "x", timeout=0)),
        ("url", lambda: MCPServer.http("s", "127.0.0.1/hunter2")),
        ("auth", lambda: MCPServer.http("s", "http://127.0.0.1", auth="hunter2")),
        ("headers", lambda: MCPServer.http("s", "http://127.0.0.1", headers={"K": "hunter2\n"})),
    ],
)
def test_a_bad_option_is_named_and_its_value_is_not(option, make):
    with pytest.raises(UsageError, match=f"MCP server 's': {option} must be") as raised:
        make()
    assert "hunter2" not in str(raised.value)


def test_a_repr_holds_no_secret():
    local = MCPServer.stdio("a", "x", ["hunter2"], env={"KEY": "hunter2"})
    remote = MCPServer.http("b", "http://127.0.0.1/hunter2", headers={"Key": "hunter2"})
    assert repr([local, remote]) == "[<MCPServer 'a' over stdio>, <MCPServer 'b' over http>]"
    assert "hunter2" not in repr([vars(local), vars(remote)])
