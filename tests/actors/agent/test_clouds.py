"""Bedrock and Vertex over real HTTP, with credentials that are worth nothing."""

import importlib.util
import os
import types

import pytest

from actors import UsageError
from actors.agent import Agent
from actors.agent._cloud import Bedrock, Vertex
from chaos.mock import Fault, MockAnthropic, Reply, tool_use
from tests.support.agent_project import ask, stalled
from tests.support.project import open_project

KEY = "never-store-this-key"
APP = """
from actors.agent import Agent
from actors.agent._cloud import Bedrock, Vertex

bedrock = Agent(model="us.anthropic.claude-opus-4-7", tools=[effect], provider=Bedrock())
vertex = Agent(model="claude-opus-4-7", tools=[effect], provider=Vertex())
"""
REQUEST = {
    "model": "claude-opus-4-7",
    "max_tokens": 100,
    "messages": [{"role": "user", "content": [{"type": "text", "text": "Go."}]}],
}


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch, MockAnthropic([], api_key=KEY) as server:
        for name in list(os.environ):
            if name.startswith(("ANTHROPIC_", "AWS_", "GOOGLE_", "CLOUD")):
                patch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield server


@pytest.fixture
def mock(server):
    server.requests.clear()
    return server


def test_a_kill_in_a_call_repeats_no_tool_and_no_secret_is_stored(mock, tmp_path):
    faults = [Fault.hang(), Fault.error(503, f"unhappy with {KEY}")]
    mock.script = [tool_use("effect", line="email"), Reply("done", faults=faults)]
    paths = {
        "bedrock": "/model/us.anthropic.claude-opus-4-7/invoke-with-response-stream",
        "vertex": "/v1/projects/mock-project/locations/global/publishers/anthropic/models/"
        "claude-opus-4-7:streamRawPredict",
    }
    with open_project(tmp_path, APP, mock.bedrock_env | mock.vertex_env) as project:
        for runs, (agent, path) in enumerate(paths.items(), 1):
            mock.requests.clear()
            run = ask(project, agent)
            stalled(mock, 2)
            run.kill()
            result = run.result()
            assert (result["output"], result["usage"]["cut_off_calls"]) == ("done", 1)
            assert [(r.path, r.turn) for r in mock.requests] == [(path, n) for n in (0, 1, 1, 1)]
            assert project.ledger() == ["email"] * runs
        stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"unhappy with" in stored and KEY.encode() not in stored


async def call(provider):
    answer = await provider._call(REQUEST, lambda _: None, None)
    if client := provider._connected:
        provider._connected = None
        await client.close()
    return answer


def signed(mock):
    return Bedrock(aws_region="us-east-1", base_url=mock.url, aws_access_key=KEY,
                   aws_secret_key="dummy", aws_session_token="token-of-a-session")  # fmt: skip


async def test_bedrock_signs_a_call_and_hides_a_token_that_aws_quotes(mock):
    quoted = Fault.error(403, "bad signature of x-amz-security-token:token-of-a-session")
    mock.script, provider = [Reply("done", faults=[quoted])], signed(mock)
    assert (await call(provider)).message.endswith("x-amz-security-token:[redacted]")
    assert (await call(provider))["content"] == [{"type": "text", "text": "done"}]
    assert mock.requests[1].headers["authorization"].startswith("AWS4-HMAC-SHA256")


async def test_missing_aws_credentials_need_a_person_and_cost_nothing(mock, monkeypatch):
    session = types.SimpleNamespace(get_credentials=lambda: None)
    monkeypatch.setattr("boto3.Session", lambda **_: session)
    provider = Bedrock(
        aws_region="empty", base_url=mock.url, aws_access_key=KEY, aws_secret_key="x"
    )
    trouble = await call(provider)
    assert (trouble.remedy, trouble.cut_off, mock.requests) == ("person", False, [])
    assert "no usable AWS credentials" in trouble.message


async def test_stale_google_credentials_need_a_person_and_are_not_quoted(mock):
    from google.auth.exceptions import RefreshError

    def refresh(request):
        raise RefreshError(f"invalid_grant: {KEY}")

    stale = types.SimpleNamespace(expired=True, token=None, refresh=refresh)
    trouble = await call(
        Vertex(region="global", project_id="p", base_url=mock.url, credentials=stale)
    )
    assert (trouble.remedy, trouble.cut_off, mock.requests) == ("person", False, [])
    assert "gcloud auth" in trouble.message and KEY not in trouble.message


async def test_a_missing_region_is_named(mock):
    trouble = await call(Vertex(project_id="p", base_url=mock.url, access_token=KEY))
    assert trouble.remedy == "person" and "CLOUD_ML_REGION" in trouble.message


@pytest.mark.parametrize(("cloud", "extra"), [(Bedrock, "bedrock"), (Vertex, "vertex")])
def test_a_missing_extra_is_named(monkeypatch, cloud, extra):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=rf"pip install 'perdure\[{extra}\]'"):
        Agent(model="claude-opus-4-7", provider=cloud())
