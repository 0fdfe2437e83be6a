import threading

import pytest
from playwright.sync_api import expect

from actors import RunParked
from chaos.mock import MockAnthropic, Reply, tool_use

HOSTILE = "<img src=x onerror=\"document.title='taken'\"><script>alert(1)</script>"
APP = """
@tool(idempotent=True)
def draft(text: str) -> str:
    print(text, flush=True)
    return text

@tool
def send_email(body: str) -> str:
    note("sent")
    os.kill(os.getpid(), signal.SIGKILL)

@actor
async def notify(ctx: Context, text: str) -> str:
    for line in range(100):
        ctx.log(f"line {line}")
    return await ctx.call(send_email, await ctx.call(draft, text))
"""


def test_a_person_resolves_an_email_in_doubt_and_sees_the_run_finish(sandbox, dashboard, page):
    def press(name):
        page.get_by_role("button", name=name, exact=True).click()

    def follow(name):
        page.get_by_role("link", name=name).click()

    def shows_as_text():
        expect(page.locator("main")).to_contain_text("<script>alert(1)</script>")
        assert page.locator("main img, main script").count() == 0

    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    with dashboard() as link:
        page.goto(link)
        expect(page.get_by_text("No runs yet")).to_be_visible()
        assert "token" not in page.url
        with sandbox.client() as client, pytest.raises(RunParked):
            client.run(f"{sandbox.app(APP)}:notify", {"text": HOSTILE}, id="<b>mail</b>")
        expect(page.locator("tbody")).to_contain_text("parked · in doubt")
        follow("Inbox")
        shows_as_text()
        page.get_by_label("Its result").fill("sent")
        press("It took effect")
        expect(page.locator("fieldset .refusal")).to_contain_text("a string needs quotes")

        follow("<b>mail</b>")
        expect(page.locator(".crash")).to_contain_text("attempt 1 crashed")
        shows_as_text()
        page.get_by_label("Its result").fill('"delivered"')
        press("It took effect")
        expect(page.locator(".pill")).to_have_text("completed")
        follow("output")
        expect(page.locator("pre").first).to_have_text("delivered")
        shows_as_text()

        follow("timeline")
        follow("First")
        page.get_by_text("run started").click()
        press("Fork here…")
        expect(page.locator("dialog")).to_contain_text("may repeat 1 at-most-once call:send_email")
        assert sandbox.ledger() == ["sent"]
        page.get_by_label("New id").fill("again")
        press("Fork")
        expect(page.locator("h1")).to_have_text("again")
        expect(page.locator(".pill")).to_have_text("parked · in doubt")
        press("Cancel…")
        press("Cancel the run")
        expect(page.locator(".pill")).to_have_text("cancelled")
        for name in ("Runs", "Inbox", "Queues", "Schedules", "Processes"):
            page.locator("nav").get_by_role("link", name=name).click()
            page.reload()
            expect(page.get_by_role("alert")).to_contain_text("No daemon is up")
            expect(page.locator("#pulse")).to_have_text("no daemon")
    assert sandbox.ledger() == ["sent", "sent"] and not errors


LIVE = """
from actors.agent import Agent

@tool(approval=Approval(timeout=3600))
def refund(cents: int) -> str:
    return "refunded"

agent = Agent(model="claude-opus-4-7", tools=[refund])

@actor
async def support(ctx: Context) -> str:
    ctx.publish("stage", "<b>triage</b>")
    ctx.emit("ticket read")
    return (await agent.converse(ctx, "hi")).output
"""


def test_a_person_sees_a_deadline_approves_by_name_and_watches_the_reply(sandbox, dashboard, page):
    script = [
        tool_use("refund", cents=5),
        Reply("It is on its way to you.", pause=threading.Event()),
    ]
    with MockAnthropic(script) as mock, dashboard(mock.env) as link:
        sandbox.cli("run", f"{sandbox.app(LIVE)}:support", "--id", "r", env=mock.env, code=3)
        page.goto(link)
        page.get_by_role("link", name="r", exact=True).click()
        for text in ("With no answer, it is denied at", "stage<b>triage</b>", "emittedticket read"):
            expect(page.locator("main")).to_contain_text(text)
        page.get_by_label("Your name").fill("ada")
        page.get_by_role("button", name="Approve").click()
        expect(page.locator(".message.assistant")).to_have_text("writingIt is on its")
        expect(page.locator("main")).to_contain_text("approved by ada")
        script[1].pause.set()
        expect(page.locator(".pill")).to_have_text("completed")
        expect(page.locator(".message.assistant")).to_have_count(0)
