"""examples/support_chat, in a real browser."""

import dataclasses
import runpy
import socket
import threading
from pathlib import Path

from playwright.sync_api import expect

from chaos.mock import MockAnthropic
from tests.support.browser import page

__all__ = ["page"]

EXAMPLE = Path(__file__).parents[2] / "examples" / "support_chat"
DEMO = runpy.run_path(str(EXAMPLE / "demo.py"))


def test_each_reply_is_seen_once_and_whole_through_kills_and_a_reload(sandbox, page):
    go = threading.Event()

    def script(request):
        return dataclasses.replace(DEMO["script"](request), pace=0.002, pause=go)

    def web_server():
        words = ("-m", "uvicorn", "app:app", "--app-dir", EXAMPLE, "--fd", listener.fileno())
        return sandbox.python(*words, "--no-access-log", pass_fds=[listener.fileno()])

    def say(text):
        page.get_by_label("Message").fill(text)
        press("Send")

    def press(name):
        page.get_by_role("button", name=name).click()

    errors, returns = [], DEMO["RETURNS"]
    page.on("pageerror", lambda error: errors.append(error))
    half, writing = returns[: (len(returns) + 1) // 2], page.locator(".writing")
    with MockAnthropic(script) as mock, socket.create_server(("127.0.0.1", 0)) as listener:
        daemon = sandbox.start("serve", env=mock.env)
        assert any('"ready"' in line for line in daemon.stderr)
        web = web_server()
        page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/#ada")
        say("<b>How</b> do returns work?")
        expect(writing).to_have_text(half)
        first_try = writing.element_handle()
        sandbox.kill("actor")
        first_try.wait_for_element_state("hidden")
        expect(writing).to_have_text(half)
        web.kill()
        web.wait()
        web = web_server()
        go.set()
        expect(page.locator(".reply")).to_have_text([returns])

        go.clear()
        say("Once more, please.")
        expect(writing).to_have_text(half)
        page.reload()
        expect(writing).to_have_text(half)
        press("Stop")
        expect(writing).to_have_count(0)
        go.set()
        say("I want a refund.")
        press("Approve")
        replies = [returns, "Let me look at your order.", "The money is on its way."]
        for _ in range(2):
            expect(page.locator(".reply")).to_have_text(replies)
            assert page.locator(".reply").all_text_contents() == replies
            expect(page.locator(".message")).to_have_count(3)
            expect(page.locator(".writing, .approval, main b")).to_have_count(0)
            page.reload()
        web.kill()
        daemon.terminate()
        sandbox.finish(daemon)
    assert (errors, sandbox.show("ada")["usage"]["cut_off_calls"]) == ([], 2)
