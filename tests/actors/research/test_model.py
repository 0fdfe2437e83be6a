"""`perdure research --model` against the mock model."""

import json

import pytest

from actors import UsageError
from actors.research._claude import choose_budget
from chaos.mock import MockAnthropic, MockOpenAI, Reply, tool_use

NO_STORE = {"PERDURE_STORE": ""}


def test_a_model_researches_within_its_source_and_budget_and_resumes_unaided(sandbox, notes, serve):
    site, secret = serve(), sandbox.folder / "secret.txt"
    secret.write_text("The code of the safe is 1234.")
    private, page = site.add("/", "A private page."), (notes / "tides.md").as_uri()
    report = f"Twice a month [1].\n\nSources\n[1] {page}"
    fetches = [
        tool_use("fetch_page", url=page),
        tool_use("fetch_page", url=private),
        tool_use("fetch_page", url=private, allow_private=True),
        tool_use("fetch_page", url=secret.as_uri(), source=str(sandbox.folder)),
    ]
    search = Reply(tool_use("web_search", query="spring tides"), usage={"input_tokens": 20_000})
    with MockAnthropic([search, fetches, report]) as mock:
        env = {**mock.env, **NO_STORE}
        flags = ["--model", "claude-haiku-4-5", "--topic", "spring tides", "--source", notes]
        parked = sandbox.cli(
            "research", *flags, "--max-tokens", 20_000, "--idfile", "id", env=env, code=3
        )
        assert "20,000 tokens and $5" in parked.stderr and "(budget)" in parked.stderr
        assert len(mock.requests) == 1
        resume = ["research", "--resume", (sandbox.folder / "id").read_text().strip()]
        done = sandbox.cli(*resume, "--max-tokens", 100_000, "--model", "other", env=env)
    assert done.stdout.startswith(report) and "ignoring --model" in done.stderr
    assert f"{sum(request.tokens for request in mock.requests):,} tokens and $" in done.stdout
    assert (sandbox.folder / ".perdure/journal.db").exists()

    first, searched, fetched = mock.requests
    assert fetched.body["model"] == "claude-haiku-4-5" and "spring tides" in first.prompt
    offered = {x["name"]: list(x["input_schema"]["properties"]) for x in first.body["tools"]}
    assert offered == {"web_search": ["query", "limit"], "fetch_page": ["url", "about"]}
    assert json.loads(searched.results[0]["text"])["hits"][0]["url"] == page
    assert "twice a month" in fetched.results[0]["text"]
    assert [result["is_error"] for result in fetched.results] == [False, True, True, True]
    assert not site.requests and "of the safe" not in str(fetched.results)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--model", "claude-haiku-4-5", "--store", "memory"], "would lose paid work"),
        (["--model", "unheard-of", "--max-cost-usd", "1"], "no known price"),
        (["--max-tokens", "1000"], "give --model too"),
        (["--provider", "openai"], "give --model too"),
    ],
)
def test_a_run_that_could_not_keep_its_promises_is_refused(sandbox, flags, complaint):
    with MockAnthropic([]) as mock:
        assert complaint in sandbox.cli("research", *flags, env=mock.env, code=2).stderr
    assert list(sandbox.folder.iterdir()) == []


def test_a_run_on_another_provider_finishes_and_is_known_to_resume(sandbox):
    with MockOpenAI(["Nothing was found."]) as mock:
        flags = ["--provider", "openai", "--model", "local", "--context-window", 32_000]
        sandbox.cli("research", *flags, "--idfile", "id", env=mock.env)
        id = (sandbox.folder / "id").read_text().strip()
        done = sandbox.cli("research", "--resume", id, env=mock.env)
    assert [request.body["model"] for request in mock.requests] == ["local"]
    assert done.stdout.startswith("Nothing was found.") and "cites no source" in done.stdout


def test_an_unlisted_model_on_openai_is_refused_with_the_flag_that_it_needs():
    with pytest.raises(UsageError, match="give --context-window"):
        choose_budget("local", "openai")
