import json
import os
import signal
import threading

import pytest

from tests.support.sandbox import until

PHASES = ["search", "fetch1", "fetch2", "synthesize", "done"]
NO_STORE = {"PERDURE_STORE": ""}


def phases(result):
    order = [finding["phase"] for finding in result["findings"]]
    assert order == sorted(order, key=PHASES.index)
    return list(dict.fromkeys(order))


def test_bare_command_reports_on_pythons_documentation_and_leaves_nothing(sandbox):
    done = sandbox.cli("research", env={**NO_STORE, "PYTHONIOENCODING": "ascii"})
    assert "memory store" in done.stderr
    assert "extractive" in done.stdout and "pydoc:topics/exceptions" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("Completed 5 iterations")
    assert list(sandbox.folder.iterdir()) == []


def test_killed_run_resumes_elsewhere_with_its_own_topic_and_relative_folder(sandbox, notes):
    idfile, first = sandbox.folder / "id", sandbox.folder / "first"
    first.mkdir()
    flags = ["--topic", "spring tides", "--source", f"../{notes.name}", "--idfile", idfile]
    sandbox.start("research", *flags, env={"RESEARCH_TOOL_SLEEP_MS": "200000"}, cwd=first)
    until(idfile.exists)
    id = idfile.read_text().strip()
    sandbox.kill_tree()
    with sandbox.client() as client:
        assert "step_completed" not in [event["kind"] for event in client.log(id)]
    first.rmdir()
    done = sandbox.cli("research", "--resume", id, "--topic", "bread", "--json")
    result = json.loads(done.stdout)
    assert "ignoring --topic" in done.stderr
    assert (result["topic"], result["source"]) == ("spring tides", str(notes))
    assert phases(result) == PHASES
    assert [finding["sources"] for finding in result["findings"][1:3]] == [
        [(notes / "tides.md").as_uri()],
        [(notes / "harbour.html").as_uri()],
    ]
    with sandbox.client() as client:
        assert [c["iteration"] for c in client.checkpoints(id)] == [1, 2, 3, 4, 5]
    assert sandbox.json("research", "--resume", id) == result


def searxng(site, *paths):
    results = [{"url": site.url + path, "title": path, "content": "A teaser."} for path in paths]
    site.add("/search", json.dumps({"results": results}), content_type="application/json")
    return site.url


def test_kill_during_the_second_fetch_repeats_that_request_alone(sandbox, serve):
    site, idfile, killed = serve(), sandbox.folder / "id", threading.Event()
    site.add("/a", "Spring tides come \x1b[2J twice a month.", content_type="text/plain")

    def crash(request):
        site.add("/b", "A spring tide floods the quay.", content_type="text/plain")
        sandbox.kill_tree()
        killed.set()

    site.routes["/b"] = crash
    flags = ["--topic", "spring tide", "--source", searxng(site, "/a", "/b"), "--allow-private"]
    sandbox.cli("research", *flags, "--idfile", idfile, code=-signal.SIGKILL)
    until(killed.is_set)
    report = sandbox.cli("research", "--resume", idfile.read_text().strip()).stdout
    assert [r.path.partition("?")[0] for r in site.requests] == ["/search", "/a", "/b", "/b"]
    assert "twice a month" in report and "floods the quay" in report and "\x1b" not in report


def test_runs_that_find_or_read_nothing_still_complete_and_say_why(sandbox, notes, serve):
    from actors import RunFailed
    from actors.research import research

    site = serve()
    with sandbox.client() as client:
        nothing = client.run(research, {"topic": "quasars", "source": str(notes)}, id="nothing")
        assert [finding.phase for finding in nothing.findings] == PHASES
        assert len(client.checkpoints("nothing")) == 5
        assert "Words found in none of them: quasars" in nothing.findings[0].text
        assert all(name in nothing.findings[-1].text for name in ("python", "wikipedia", "SearXNG"))

        refused = client.run(research, {"topic": "tides", "source": searxng(site, "/a")})
        assert [finding.phase for finding in refused.findings] == PHASES
        assert "--allow-private" in refused.findings[1].text
        assert "A teaser." in refused.findings[1].text
        assert "could be read" in refused.findings[-1].text
        assert len(site.requests) == 1

        site.add("/search", status=403)
        with pytest.raises(RunFailed, match="cannot search SearXNG"):
            client.run(research, {"topic": "tides", "source": site.url})


@pytest.mark.parametrize(
    ("flags", "env", "complaint"),
    [
        (["--source", "nowhere"], {}, "not a folder that exists"),
        (["--resume", "r"], NO_STORE, "give the --store"),
        ([], {"RESEARCH_TOOL_SLEEP_MS": "-1"}, "number of milliseconds"),
    ],
)
def test_bad_usage_is_refused_before_a_store_is_made(sandbox, flags, env, complaint):
    assert complaint in sandbox.cli("research", *flags, env=env, code=2).stderr
    assert list(sandbox.folder.iterdir()) == []


def test_importing_the_agent_loads_no_web_library(sandbox):
    code = "import sys, actors.research; print({'httpx', 'trafilatura', 'lxml'} & {*sys.modules})"
    assert sandbox.finish(sandbox.python("-c", code)).stdout == "set()\n"


def test_demo_kills_resumes_and_cleans_up(sandbox, pytestconfig):
    env = {"TMPDIR": os.fspath(sandbox.folder), "PERDURE_TOPIC": "context managers"}
    out = sandbox.finish(sandbox.python(pytestconfig.rootpath / "scripts/_demo.py", env=env)).stdout
    assert "(supervisor)" in out and "(journal)" in out and "Research: context managers" in out
    assert "finished before the kill, not repeated" in out
    assert "Completed" in out.splitlines()[-1]
    assert list(sandbox.folder.iterdir()) == []
