"""`python -m chaos --simulate`."""

import ast
import json
import os

import msgspec
import pytest

from chaos._programs.generate import generate
from chaos._programs.nodes import FRAMEWORKS, Node
from chaos._programs.shrink import as_script
from tests.chaos.planted import bugs


def simulate(sandbox, *flags, code=0, **options):
    process = sandbox.python("-m", "chaos", "--simulate", "--json", *flags, **options)
    return json.loads(sandbox.finish(process, code=code).stdout)


def test_a_slice_passes_and_its_seed_gives_one_history_on_any_number_of_cores(sandbox):
    def use_one_core():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    report = simulate(sandbox, "--seed", 7, "--kills", 1500)
    assert (report["verdict"], report["violations"], report["program"]) == ("pass", [], None)
    assert min(report["kills"][role] for role in ("actor", "journal", "supervisor")) > 0
    reached = [feature for feature, count in report["features"].items() if count]
    assert len(reached) > 0.8 * len(report["features"])

    again = simulate(sandbox, "--seed", 7, "--kills", 1500, preexec_fn=use_one_core)
    assert again["workers"] == 1
    for field in ("history_digest", "programs", "kills"):
        assert again[field] == report[field]


def test_each_frameworks_agent_passes_in_generated_programs(sandbox):
    report = simulate(sandbox, "--frameworks", "--seed", 114, "--kills", 700)
    assert (report["verdict"], report["violations"]) == ("pass", [])
    assert all(report["features"][name] for name in FRAMEWORKS)


def test_a_planted_bug_is_found_and_printed_as_a_program_that_shows_it(sandbox):
    planted = bugs.IN_REPLAY["arguments are copied at the try"].env()
    report = simulate(sandbox, "--seed", 1, "--duration", 150, code=1, env=planted)
    assert {each["check"] for each in report["violations"]} == {"faithful_arguments"}

    script = sandbox.folder / "shrunk.py"
    script.write_text(report["program"])
    shown = sandbox.finish(sandbox.python(script, env=planted), code=1)
    assert "faithful_arguments" in shown.stdout
    assert sandbox.finish(sandbox.python(script)).stdout == ""


def test_a_printed_program_holds_its_whole_tree():
    for seed in range(50):
        program = generate(seed)
        quoted = as_script(program, seed).rpartition("    tree = ")[2].partition("\n    raise")[0]
        assert msgspec.json.decode(ast.literal_eval(quoted), type=Node) == program


STOPPED_AT_BIRTH = """
import os, signal
from chaos._programs.campaign import _open_pool

signal.signal(signal.SIGTERM, signal.default_int_handler)
born = []
os.register_at_fork(
    before=lambda: born.append(True),
    after_in_child=lambda: len(born) == 1 and signal.raise_signal(signal.SIGTERM),
)

def place_in_line():
    return len(born)

with _open_pool(1, ".") as pool:
    print(pool.apply(place_in_line))
"""


def test_a_worker_that_is_told_to_stop_as_it_is_forked_stops(sandbox):
    assert sandbox.finish(sandbox.python("-c", STOPPED_AT_BIRTH)).stdout == "2\n"


@pytest.mark.parametrize("name", bugs.IN_REPLAY)
def test_the_source_that_a_bug_of_replay_replaces_occurs_exactly_once(name):
    """If this fails after a refactoring, give the bug in planted/bugs.py the new text."""
    bug = bugs.IN_REPLAY[name]
    assert bug.source().count(bug.right) == 1
