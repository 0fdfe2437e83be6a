"""An edit never silently drops, repeats or hangs a run."""

import pytest

APP = ""

ORIGINAL = """
@tool
def book(line: str) -> str:
    note(line)
    return line

@tool
def confirm() -> None:
    raise OutcomeUnknown("this parks the run, so that the test can edit it")

@actor
async def trip(ctx: Context) -> list[str]:
    # Money first.
    paid = await ctx.call(effect, "pay")
    booked = await ctx.call(book, "book")
    await ctx.call(confirm)
    return [paid, booked, await ctx.call(effect, "tell")]
"""
PAY = '    paid = await ctx.call(effect, "pay")\n'
BOOK = '    booked = await ctx.call(book, "book")\n'
ALL = ["pay", "book", "tell"]


def halfway(project, app, source=ORIGINAL):
    project.app(source, app)
    run = project.begin("trip", app)
    run.parked()
    project.api.resolve(run.id, done=None)
    return run


def test_an_edited_comment_changes_nothing(project):
    run = halfway(project, "comment.py")
    project.app(ORIGINAL.replace("# Money first.", "# Pay,\n    # then book."), "comment.py")

    assert run.resume().result() == project.ledger() == ALL


@pytest.mark.parametrize(
    ("app", "edit", "named"),
    [
        ("c12_swapped.py", BOOK + PAY, ["step 1", "effect", "book"]),
        ("c12_new_arguments.py", PAY.replace('"pay"', '"pay more"') + BOOK, ["step 1", "effect"]),
        ("c18_raises.py", PAY + "    raise ValueError('an edit')\n", ["step 2", "book"]),
        ("c18_returns.py", PAY + "    return []\n", ["step 2", "book"]),
    ],
    ids=lambda value: value[:-3] if str(value).endswith(".py") else "",
)
def test_an_edit_of_recorded_steps_parks_the_run_until_it_is_reverted(project, app, edit, named):
    run = halfway(project, app)
    project.app(ORIGINAL.replace(PAY + BOOK, edit), app)

    shown = run.resume().parked()
    assert shown["reason"] == "diverged"
    assert [word for word in named if word not in shown["detail"]] == []
    assert project.ledger() == ["pay", "book"]

    project.app(ORIGINAL, app)
    assert run.resume().result() == project.ledger() == ALL


BRANCHES = ORIGINAL.replace(
    PAY + BOOK,
    """\
    async def pay(ctx):
        return await ctx.call(effect, "pay")
    async def wait_and_book(ctx):
        await ctx.sleep(0.05)
        return await ctx.call(book, "book")
    paid, booked = await ctx.gather(pay, wait_and_book)
""",
)


@pytest.mark.parametrize(
    ("app", "old", "new"),
    [
        ("branch_returns.py", 'return await ctx.call(effect, "pay")', "return 'free'"),
        ("branch_raises.py", 'return await ctx.call(effect, "pay")', "raise ValueError"),
        ("branch_dropped.py", "gather(pay, wait_and_book)", "gather(pay) * 2"),
    ],
    ids=["returns", "raises", "dropped"],
)
def test_a_branch_that_skips_its_history_parks_the_run(project, app, old, new):
    run = halfway(project, app, BRANCHES)
    project.app(BRANCHES.replace(old, new), app)
    assert run.resume().parked()["reason"] == "diverged"

    project.app(BRANCHES, app)
    assert run.resume().result() == ALL
    assert sorted(project.ledger()) == sorted(ALL)


def test_patched_is_false_for_old_history_and_true_for_a_new_run(project):
    old = halfway(project, "patch.py")
    patch = '    if await ctx.patched("insure"):\n        await ctx.call(effect, "insure")\n'
    project.app(ORIGINAL.replace(PAY, PAY + patch), "patch.py")
    assert old.resume().result() == project.ledger() == ALL

    project.reset()
    new = halfway(project, "patch.py", ORIGINAL.replace(PAY, PAY + patch))
    assert new.resume().result() == ALL
    assert project.ledger() == ["pay", "insure", "book", "tell"]


def test_an_edit_that_breaks_the_import_blocks_the_run_until_it_is_mended(project):
    run = halfway(project, "broken.py")
    project.app("import no_such_module\n" + ORIGINAL, "broken.py")
    shown = run.resume().parked()
    assert shown["reason"] == "blocked"
    assert "no_such_module" in shown["detail"]

    project.app(ORIGINAL, "broken.py")
    assert run.resume().result() == project.ledger() == ALL


def test_a_patch_that_was_rolled_back_before_it_took_a_step_is_forgotten(project):
    new_step = '    if await ctx.patched("screen"): await ctx.call(screen)\n'
    patched = (
        ORIGINAL.replace(PAY, new_step + PAY) + "@tool(idempotent=True)\ndef screen(): CRASH\n"
    )
    project.app(patched.replace("CRASH", "os._exit(1)"), "rollback.py")
    run = project.begin("trip", "rollback.py")
    assert run.parked()["reason"] == "crash_loop"
    project.app(ORIGINAL, "rollback.py")
    assert run.resume().parked()["reason"] == "in_doubt"

    project.app(patched.replace("CRASH", "note('screen')"), "rollback.py")
    project.api.resolve(run.id, done=None)
    assert run.resume().result() == ALL
    assert project.ledger() == ALL
