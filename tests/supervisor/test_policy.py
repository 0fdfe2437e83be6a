import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor._config.settings import ProgramSpec, SupervisorSpec
from supervisor._tree.policy import backoff_s, decide

STRATEGIES = ["one_for_one", "one_for_all", "rest_for_one"]
RESTARTS = ["permanent", "transient", "temporary"]


def supervisor(restarts, strategy="one_for_one", intensity=100, period_s=10.0):
    children = [ProgramSpec(str(n), each, (), "", {}, 0) for n, each in enumerate(restarts)]
    return SupervisorSpec("s", "permanent", tuple(children), strategy, intensity, period_s, 0.1, 5)


def plan_for(spec, name="0", **given):
    usual = {"normal": False, "running": (), "starting": (), "restarts": (), "now": 0, "chance": 0}
    return decide(spec, name, **usual | given)


@st.composite
def exits(draw):
    restarts = draw(st.lists(st.sampled_from(RESTARTS), min_size=1, max_size=7))
    spec = supervisor(restarts, draw(st.sampled_from(STRATEGIES)))
    name = draw(st.sampled_from(spec.children)).name
    states = {"running": set(), "starting": set(), "finished": set()}
    for child in spec.children:
        if child.name != name:
            states[draw(st.sampled_from(list(states)))].add(child.name)
    normal = draw(st.booleans())
    plan = plan_for(
        spec, name, normal=normal, running=states["running"], starting=states["starting"]
    )
    return spec, name, normal, states, plan


@given(exits())
def test_the_restart_type_alone_decides_whether_a_child_comes_back(case):
    spec, name, normal, _, plan = case
    back = {"permanent": True, "transient": not normal, "temporary": False}
    if back[spec.children[int(name)].restart]:
        assert name in plan.start and len(plan.restarts) == 1
    else:
        assert (plan.stop, plan.start, plan.drop, plan.restarts) == ((), (), (name,), ())


@given(exits())
def test_the_strategy_decides_who_is_stopped(case):
    spec, name, _, states, plan = case
    reach = {
        "one_for_one": set(),
        "one_for_all": states["running"],
        "rest_for_one": {other for other in states["running"] if other > name},
    }
    assert set(plan.stop) == (reach[spec.strategy] if plan.start else set())


@given(exits())
def test_children_stop_in_reverse_start_in_order_and_are_never_lost_or_doubled(case):
    spec, name, _, states, plan = case
    assert list(plan.stop) == sorted(set(plan.stop), reverse=True)
    assert list(plan.start) == sorted(set(plan.start))
    assert not set(plan.start) & (states["finished"] | states["running"] - set(plan.stop))
    for each in (name, *plan.stop):
        assert (each in plan.start) != (each in plan.drop)
    for each in plan.stop:
        assert (each in plan.drop) == (spec.children[int(each)].restart == "temporary")


@given(st.lists(st.integers(0, 12), max_size=30), st.integers(0, 5), st.integers(1, 20))
def test_it_gives_up_just_when_a_period_holds_too_many_restarts(gaps, intensity, period_s):
    spec, restarts, times = supervisor(["permanent"], "one_for_all", intensity, period_s), (), []
    for gap in gaps:
        times.append(gap + max(times, default=0))
        plan = plan_for(spec, restarts=restarts, now=times[-1])
        too_many = len(times) > intensity and times[-1] - times[-1 - intensity] < period_s
        assert plan.give_up == too_many
        if plan.give_up:
            assert not plan.start
            break
        restarts = plan.restarts


@given(st.integers(1, 10_000), st.floats(0, 1))
def test_backoff_grows_to_its_cap_and_jitter_takes_at_most_half(restarts, chance):
    spec = supervisor([])
    most = backoff_s(spec, restarts, 0)
    assert most / 2 <= backoff_s(spec, restarts, chance) <= most
    assert backoff_s(spec, restarts + 1, 0) == pytest.approx(min(most * 2, spec.max_backoff_s))


def test_a_quiet_period_resets_the_backoff():
    spec = supervisor(["permanent"])
    assert plan_for(spec, restarts=(1, 2), now=3).delay_s == pytest.approx(0.4)
    assert plan_for(spec, restarts=(1, 2), now=30).delay_s == pytest.approx(0.1)
