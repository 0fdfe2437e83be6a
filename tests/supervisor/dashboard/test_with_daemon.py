"""A person at a real browser. The tests share one daemon, one dashboard and one tab."""

import contextlib
import re

import pytest
from playwright.sync_api import expect

from chaos.mock import Fault, MockAnthropic, Reply, tool_use
from tests.support.browser import open_browser
from tests.support.daemon import serve
from tests.support.sandbox import Sandbox, until

APP = """
from actors.agent import Agent, Budget

@tool(approval=True)
def refund(order: str, memo: str = "Dear Ada,\\nsorry.") -> str:
    note(f"refund {order}")
    return "refunded"

@actor
async def refunds(ctx: Context, orders: list[str]) -> list[str]:
    return await ctx.map(refund, orders)

@actor
async def one_by_one(ctx: Context, orders: list[str]) -> None:
    for order in orders:
        await ctx.call(refund, order)

@tool
def charge() -> int:
    os.kill(os.getpid(), signal.SIGKILL)

@actor
async def billing(ctx: Context) -> int:
    return await ctx.call(charge)

@tool
def post(number: int) -> int:
    note(f"post {number}")
    if number == 1 and not (HERE / "mended").exists():
        raise ValueError("<i>torn</i>")
    return number

@actor
async def letter(ctx: Context, number: int) -> int:
    return await ctx.call(post, number)

@actor
async def mailing(ctx: Context, letters: int) -> int:
    return len(await ctx.map(letter, range(letters), return_exceptions=True))

@actor
async def doomed(ctx: Context, waits: bool = False) -> None:
    if waits:
        await ctx.receive()
    raise ValueError("doomed")

@actor
async def parent(ctx: Context) -> None:
    await (await ctx.spawn(doomed)).result()

@actor
async def crowd(ctx: Context) -> None:
    await ctx.map(doomed, [{}] * 60, delay=3600)

@tool(queue="api", idempotent=True)
def fetch(number: int) -> None:
    hold("fetched")

@actor
async def crawl(ctx: Context) -> None:
    await ctx.map(fetch, range(3))

@tool(idempotent=True)
def look_up() -> dict[str, str]:
    return {"address": "1 High St\\nLeeds"}

clerk = Agent(name="clerk", model="claude-opus-4-7", tools=[look_up])
boss = Agent(name="boss", model="claude-opus-4-7", tools=[clerk], budget=Budget(max_tokens=20_000))
caller = Agent(name="caller", model="claude-opus-4-7", queue="model")
"""
CONFIG = """
apps = ["app.py"]
max_actors = 4
queues = { api = { concurrency = 1 }, model = { rate = 100, period = "1m" } }

[schedules.new-year]
cron = "0 0 1 1 *"
timezone = "Europe/Paris"
target = "refunds"
input = { orders = [] }
"""


def model(request):
    messages = request.body["messages"]
    if "Outage." in str(messages[0]):
        return Fault.error(429, "slow down", retry_after=3600)
    if len(messages) > 1:
        return "Done."
    if "Delegate." in str(messages[0]):
        return Reply(tool_use("clerk", prompt="Look."), usage={"input_tokens": 19_900})
    return tool_use("look_up")


class Site:
    def __init__(self, sandbox, client, link):
        self.sandbox, self.client, self.link = sandbox, client, link

    def run(self, actor, id, status, **input):
        self.client.start(actor, input, id=id)
        return self.reaches(id, status)

    def reaches(self, id, status):
        until(lambda: self.client.show(id)["status"] == status)
        return self.client.show(id)

    def refunded(self, prefix):
        return [x.split()[1] for x in self.sandbox.ledger() if x.startswith(f"refund {prefix}")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("site"))
    sandbox.app(APP)
    (sandbox.folder / "perdure.toml").write_text(CONFIG)
    with contextlib.closing(sandbox), MockAnthropic(model) as mock:
        server = sandbox.start("dashboard")
        with serve(sandbox, env=mock.env), sandbox.client(execute=False) as client:
            link = server.stdout.readline().strip()
            assert link.startswith("http://127.0.0.1:"), sandbox.finish(server, None).stderr
            yield Site(sandbox, client, link)
        server.terminate()
        assert "Traceback" not in sandbox.finish(server).stderr


@pytest.fixture(scope="module")
def tab():
    with open_browser() as browser:
        yield browser.new_page(timezone_id="Asia/Tokyo")


@pytest.fixture
def page(site, tab):
    errors = []

    def note(error):
        errors.append(error)

    tab.on("pageerror", note)
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.goto(site.link)
    yield tab
    tab.remove_listener("pageerror", note)
    for run in reversed(site.client.list(status=["parked", "waiting"])):  # Parents first.
        site.client.cancel(run["id"])
    assert not errors


def visit(page, place):
    page.goto(f"{page.url.partition('#')[0]}#{place}")


def poll(page):
    """Have the page read the store now, and not in a second."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def card(page, id):
    return page.locator("article", has=page.get_by_role("link", name=id, exact=True))


def places(page):
    expect(button(page, "Approve").first).to_be_visible()
    return [each.bounding_box() for each in button(page, "Approve").all()]


@pytest.mark.parametrize("width", [1280, 360])
def test_no_card_moves_under_the_pointer_and_the_notice_names_the_run(site, page, width):
    old, read, new = (f"{width}-{name}" for name in ("old", "read", "new"))
    for id in (old, read):
        site.run("refunds", id, "parked", orders=[id])
    page.set_viewport_size({"width": width, "height": 1400})
    visit(page, "inbox")
    before = places(page)
    site.run("refunds", new, "parked", orders=[new])
    poll(page)
    expect(page.locator("#badge")).to_have_text("3")
    assert places(page) == before

    for control in card(page, read).locator(".pill, button").all():
        box = control.bounding_box()
        assert box["x"] + box["width"] < width - 12
    x, y = before[0]["x"] + 5, before[0]["y"] + 5
    page.mouse.dblclick(x, y)
    expect(page.locator("#toast")).to_have_text(f"Approved refund (step 1.0) of run {read}.")
    site.reaches(read, "completed")
    poll(page)
    expect(card(page, read).locator(".pill")).to_have_text("completed")
    page.mouse.click(x, y)
    page.mouse.move(before[1]["x"] + 5, before[1]["y"] + 5)  # Only a double click's second half.
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(card(page, old).locator("fieldset")).not_to_have_attribute("aria-busy", re.compile("."))
    assert places(page) == before

    expect(page.locator("main")).to_contain_text("1 new")
    button(page, "Refresh the list").click()
    expect(page.locator("article a.id")).to_contain_text([new, old])
    expect(card(page, read)).to_have_count(0)
    assert site.refunded(width) == [read]


def test_the_next_request_of_a_run_does_not_take_the_place_of_the_last(site, page):
    site.run("one_by_one", "serial", "parked", orders=["s1", "s2"])
    visit(page, "run?id=serial")
    (before,) = places(page)
    button(page, "Approve").click()
    expect(page.locator("fieldset").last).to_contain_text("s2")
    assert places(page)[0] == before
    expect(button(page, "Approve").first).to_be_disabled()
    expect(button(page, "Approve").last).to_be_enabled()
    assert site.refunded("s") == ["s1"]


def test_typed_text_outlasts_other_answers_and_tabs_and_the_keyboard_sends_it(site, page):
    site.run("refunds", "pair", "parked", orders=["p1", "p2"])
    visit(page, "run?id=pair")
    first, second = (page.locator("fieldset", has_text=order) for order in ("p1", "p2"))
    expect(first.locator("pre")).to_contain_text(re.compile(r"Dear Ada,\n +sorry"))
    second.get_by_label("A reason").fill("too much")
    first.get_by_label("A reason").press("Enter")  # With no reason, it only goes to Deny.
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(first.locator(".outcome")).to_be_focused()
    expect(page.locator(".why")).to_have_text(
        "It is parked (approval): refund (step 1.1) needs approval."
    )
    expect(second.get_by_label("A reason")).to_have_value("too much")

    page.get_by_role("link", name="output").press("Enter")
    expect(page.get_by_role("link", name="output")).to_have_attribute("aria-current", "true")
    expect(page.get_by_role("link", name="output")).to_be_focused()
    visit(page, "inbox")
    expect(card(page, "pair").get_by_label("A reason")).to_have_value("too much")
    page.reload()
    card(page, "pair").get_by_label("A reason").press("Enter")
    expect(page.locator("#toast")).to_have_text("Denied refund (step 1.1) of run pair.")
    assert "too much" in site.reaches("pair", "failed")["error"]
    assert site.refunded("p") == ["p1"]


def test_a_card_keeps_its_text_when_newer_ones_fill_the_page_or_another_person_answers(site, page):
    site.run("refunds", "early", "parked", orders=["e"])
    visit(page, "inbox")
    reason = card(page, "early").get_by_label("A reason")
    reason.fill("half a thou")
    for number in range(20):
        site.client.start("refunds", {"orders": ["late"]}, id=f"late-{number}")
    expect(page.locator("#badge")).to_have_text("21")
    expect(button(card(page, "early"), "Deny")).to_be_enabled()
    site.client.approve("early")
    poll(page)
    expect(card(page, "early")).to_contain_text("no longer open")
    expect(button(card(page, "early"), "Deny")).to_be_disabled()
    expect(reason).to_have_value("half a thou")
    expect(reason).to_be_focused()


def test_a_result_or_a_fork_point_that_cannot_be_right_is_refused(site, page):
    site.run("billing", "bill", "parked")
    visit(page, "run?id=bill")
    button(page, "Fork…").click()
    page.get_by_label("Event", exact=True).fill("")
    expect(page.locator("dialog")).to_contain_text("Give the number of an event")
    expect(button(page, "Fork")).to_be_disabled()
    page.keyboard.press("Escape")
    expect(button(page, "Fork…")).to_be_focused()

    result, outcome = page.get_by_label("Its result"), page.locator("main .outcome")
    for typed, said in [("", "give the call's result"), ('"5"', "is not of type 'integer'")]:
        result.fill(typed)
        result.press("Enter")
        expect(outcome).to_contain_text(re.compile(f"{said}.*charge returns a whole number"))
        expect(result).to_be_focused()
    result.fill("5")
    result.press("Enter")
    expect(outcome).to_have_text("Recorded that charge (step 1) of run bill took effect.")
    assert site.reaches("bill", "completed")["result"] == 5


def test_a_child_on_its_parent_s_cap_raises_that_cap_and_each_turn_shows_its_cost(site, page):
    site.client.start("boss", {"prompt": "Delegate."}, id="chief")
    (child,) = until(lambda: site.client.list(parent="chief", status="parked"))
    visit(page, "inbox")
    amount = card(page, child["id"]).get_by_label("max_tokens")
    suggested = amount.input_value()
    amount.fill("100")
    amount.press("Enter")
    expect(card(page, child["id"])).to_contain_text("max_tokens of run 'chief' must be at least")
    amount.fill(suggested)
    amount.press("Enter")
    expect(page.locator("#toast")).to_contain_text(f"Set max_tokens of run chief to {suggested}")
    assert site.reaches("chief", "completed")["budget"]["max_tokens"] == int(suggested)

    visit(page, f"run?id={child['id']}&tab=conversation")
    expect(page.locator(".message.assistant")).to_contain_text([re.compile(r"tokens · \$0")] * 2)
    expect(page.locator("details.result summary")).to_have_text("result of look_up")
    expect(page.locator("details.result")).to_contain_text(re.compile(r"High St\n +Leeds"))


def test_an_outage_and_a_cancel_are_shown_and_times_are_in_utc(site, page):
    shown = site.run("caller", "stuck", "waiting", prompt="Outage.")
    visit(page, "queues")
    expect(page.get_by_label("model")).to_contain_text(re.compile(r"paused until .* UTC"))
    visit(page, "run?id=stuck")
    expect(page.locator("main")).to_contain_text(re.compile("call to the model failed.*slow down"))
    expect(page.locator("dl")).to_contain_text(f"{shown['wake_at'][:19].replace('T', ' ')} UTC")
    expect(page.locator(".event").first).to_contain_text(shown["created"][11:19])
    page.get_by_role("link", name="conversation").click()
    expect(page.locator("details.error")).to_contain_text("model call failed")
    button(page, "Cancel…").click()
    button(page, "Cancel the run").click()
    expect(page.locator("#toast")).to_have_text("Cancelled run stuck.")
    expect(page.locator(".message").last).to_contain_text("The run was cancelled.")


def test_a_batch_shows_its_children_and_a_retry_first_shows_what_it_may_repeat(site, page):
    site.run("mailing", "post", "completed", letters=3)
    visit(page, "run?id=post")
    expect(page.locator(".batch")).to_have_text("2 of 3 items done, 1 failed")
    expect(page.locator(".timeline")).to_contain_text("ctx.map began a batch 3 items")
    expect(page.locator(".event.failed")).to_contain_text("2 items done, 1 failed")
    page.get_by_role("link", name="children").click()
    expect(page.locator("tbody .pill")).to_have_text(["completed", "failed", "completed"])
    page.locator(".batch a").click()
    expect(page.locator("tbody a")).to_have_text(["post/1.1"])

    site.sandbox.open("mended")
    button(page, "Retry…").click()
    expect(page.locator("dialog")).to_contain_text("may repeat 1 at-most-once call:post step 1 of")
    assert site.sandbox.ledger().count("post 1") == 1
    button(page, "Retry").click()
    expect(page.locator("#toast")).to_have_text("Retried run post as post-retry.")
    expect(page.locator(".batch")).to_have_text("3 of 3 items done")
    assert [site.sandbox.ledger().count(f"post {n}") for n in range(3)] == [1, 2, 1]
    page.locator("dl").get_by_role("link", name="post", exact=True).click()
    expect(page.locator("main")).to_contain_text("Retried as post-retry")
    expect(button(page, "Retry…")).to_have_count(0)


def test_children_are_paged_and_searched_and_a_failed_one_is_not_green(site, page):
    site.run("crowd", "crowd", "waiting")
    visit(page, "run?id=crowd&tab=children")
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(10)
    page.get_by_label("Search ids").fill("1.5")
    expect(page.locator("tbody tr")).to_have_count(11)
    expect(page.locator(".tile.waiting b")).to_have_text("11")

    site.run("parent", "mother", "failed")
    visit(page, "run?id=mother")
    expect(page.locator(".event.failed").first).to_contain_text("child failed ValueError: doomed")
    page.get_by_role("link", name="mother/1").click()
    expect(page.locator("h1")).to_have_text("mother/1")


def test_the_latest_failures_are_those_that_ended_last(site, page):
    site.run("doomed", "long", "waiting", waits=True)
    for number in range(5):
        site.run("doomed", f"short-{number}", "failed")
    site.client.send("long", "go")
    site.reaches("long", "failed")
    visit(page, "inbox")
    expect(page.locator("article a.id")).to_have_text(
        ["long", *(f"short-{n}" for n in (4, 3, 2, 1))]
    )


def test_search_finds_a_part_of_any_user_s_id_and_the_counts_follow(site, page):
    with site.sandbox.client(user="ada", execute=False) as client:
        client.start("doomed", id="<b>Invoice-Ärger-17</b>", delay=3600)
    site.run("doomed", "invoice-18", "failed")
    page.set_viewport_size({"width": 360, "height": 800})
    page.get_by_label("Search ids").fill("VOICE-ä ")
    expect(page.locator("tbody a")).to_have_text(["<b>Invoice-Ärger-17</b>"])
    expect(page.locator(".tile b")).to_have_text([*"10010000"])
    pill = page.locator("tbody .pill").bounding_box()
    assert pill["x"] + pill["width"] <= 360 >= page.evaluate("document.body.scrollWidth")
    page.get_by_label("Search ids").fill("invoice")
    page.locator(".tile.failed").click()
    expect(page.locator("tbody a")).to_have_text(["invoice-18"])
    expect(page.get_by_label("Search ids")).to_have_value("invoice")


def test_queues_show_their_limits_and_the_runs_and_calls_in_them(site, page):
    site.client.start("crawl", id="crawl", queue="api")
    site.reaches("crawl", "running")
    site.client.start("crawl", id="next", queue="api", priority=3, group="acme")
    site.client.start("crawl", id="typo", queue="<apl>", delay=3600)
    visit(page, "queues")
    expect(page.get_by_label("<apl>")).to_contain_text("No daemon has this queue")
    api = page.get_by_label("api", exact=True)
    expect(api).to_contain_text("1 at once")
    expect(api.get_by_label("Calls waiting").locator("b")).to_have_text("2")
    expect(api.get_by_label("Calls in flight")).to_contain_text("1crawl step 1.")
    expect(api.get_by_label("Runs running")).to_contain_text("1crawl")
    api.get_by_label("Runs queued").get_by_role("link", name="next").click()
    expect(page.locator("dl")).to_contain_text("QueueapiPriority3Groupacme")
    visit(page, "run?id=typo")
    expect(page.locator("dl")).to_contain_text("Unknown queues<apl>")
    site.sandbox.open("fetched")
    site.reaches("next", "completed")


def test_schedules_show_their_next_tick_and_their_latest_runs(site, page):
    ids = [f"new-year@{year}-12-31T23:00:00Z" for year in (2021, 2020)]
    for id in ids:
        site.run("parent", id, "failed")
    visit(page, "schedules")
    expect(page.locator("#pulse")).to_have_text("live")
    schedule = page.get_by_label("new-year")
    expect(schedule).to_contain_text("0 0 1 1 * in Europe/Paris")
    expect(schedule).to_contain_text(re.compile(r"Next tick\d{4}-12-31 23:00:00 UTC"))
    expect(schedule.locator(".line a", has_text=re.compile("@202[01]"))).to_have_text(ids)
