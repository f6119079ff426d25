"""The caller's own Q-hat, world and loop."""

import tracemalloc

import gymnasium
import numpy as np
import pytest
from lakes import NEW_HOLES, lake, lake_env

import patchjit as pj

LONG = 10**12


def corridor(length, toll_at, start=0):
    """Walk 1 or jump 2 to the end; one jump is dear."""

    def step(place, move):
        after = min(place + {"walk": 1, "jump": 2}[move], length)
        return [(1.0, after, -9.0 if (place, move) == (toll_at, "jump") else -1.0, after == length)]

    def named(name, move):
        return [(p, f"p{after}", r, e) for p, after, r, e in step(int(name[1:]), move)]

    moves = ["jump", "walk"] if start else ["walk", "jump"]
    return pj.MDP.from_function({f"p{start}": 1.0}, moves, named, 1.0)


@pytest.mark.bounds
@pytest.mark.parametrize("method", [None, pj.Patching()])
def test_models_are_matched_by_label(method):
    """The old model has states that the world lacks, and its actions in another order."""
    problem = pj.Problem(corridor(10, 4, start=2), pj.Approximation.from_model(corridor(10, None)))
    assert problem.approximation.action("p4") == "jump"
    run = pj.learn(problem, method, steps=3000)
    assert (run.initial, run.expected) == (pytest.approx(-12), pytest.approx(-5))
    assert {"p0", "p1"}.isdisjoint(run.patch.to_frame()["state"])
    assert "walk" in (run.action("p2"), run.action("p4"))
    newer = pj.Problem(corridor(10, 4), pj.Approximation.from_model(corridor(10, None, start=2)))
    assert pj.learn(newer, method, steps=3000).expected == pytest.approx(newer.optimum)


@pytest.mark.bounds
@pytest.mark.parametrize("method", [None, pj.Patching(), pj.PatchQLearning()])
def test_an_action_without_an_estimate_is_explored(method):
    world = pj.MDP.from_arrays([[[1.0], [1.0], [1.0]]], [[1.0, 2.0, -np.inf]], discount=0.5)
    run = pj.learn(pj.Problem(world, pj.Approximation([[2.0, -np.inf, 99.0]])), method, steps=3000)
    assert (run.initial, run.expected) == (pytest.approx(2), pytest.approx(4))


def test_a_function_gives_what_its_table_gives():
    solution, batches = pj.solve(lake()), []

    def network(states):
        batches.append(len(states))
        return solution.q[states].astype(np.float32)

    tabled, called = (
        pj.learn(
            pj.Problem(lake(NEW_HOLES), pj.Approximation(q, lake())), pj.Patching(), steps=9000
        )
        for q in (solution.q.astype(np.float32), network)
    )
    assert called.patch.to_frame().equals(tabled.patch.to_frame())
    assert min(batches) > 1


def test_a_function_is_given_labels_and_its_errors_come_through():
    def heuristic(names):
        return [[-len(name), 1 / (name != "p7")] for name in names]

    problem = pj.Problem(corridor(10, 4), pj.Approximation(heuristic))
    with pytest.raises(ZeroDivisionError):
        pj.learn(problem, steps=100)
    wrong = pj.Problem(lake(), pj.Approximation(lambda states: np.zeros(len(states))))
    with pytest.raises(pj.ModelError, match=r"q must give shape \(64, 4\)"):
        pj.learn(wrong, steps=100)


def far_step(state, action):
    """States are far apart in a huge space. State 30 is an end only by having no action."""
    place = state // 10**10
    outcomes = [
        (1.0, min(place + 1 + action, 30) * 10**10, -9.0 if place * action == 12 else -1.0, False)
    ]
    return outcomes[: int(place < 30 and (place, action) != (29, 1))]


@pytest.mark.bounds
@pytest.mark.parametrize("method", [None, pj.Patching()])
def test_a_huge_simulator_with_a_heuristic(method):
    def heuristic(states):
        return -np.ceil((29 - states[:, None] // 10**10 - np.arange(2)) / 2) - [1.01, 1.0]

    world = pj.Simulator(far_step, n_states=LONG, n_actions=2, start={0: 1.0}, discount=1.0)
    problem = pj.Problem(world, pj.Approximation(heuristic), rollouts=3)
    pj.learn(problem, method, steps=10, score_every=10)
    tracemalloc.start()
    run = pj.learn(problem, method, steps=20_000, score_every=20_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (run.initial, run.expected) == (-23, -16)
    assert peak < 200e6


@pytest.mark.parametrize("method", [None, pj.Patching()])
def test_a_live_environment_with_a_time_limit(method):
    problem = pj.Problem(lake_env(NEW_HOLES), pj.Approximation.from_model(lake()), rollouts=20)
    run = pj.learn(problem, method, steps=60_000, score_every=60_000)
    assert pj.evaluate(lake(NEW_HOLES), run.policy).expected > 0.95 * 0.3039
    again = [pj.learn(problem, method, steps=2000, score_every=2000) for _ in range(2)]
    assert again[0].patch.to_frame().equals(again[1].patch.to_frame())
    assert again[0].expected == again[1].expected


def test_the_fickle_passenger_is_noticed():
    table = pj.Approximation.from_model(pj.MDP.from_gymnasium("Taxi-v4", 0.99))
    assert pj.solve(table.model, tol=1e-8).expected == pytest.approx(6.327464, abs=1e-6)
    for fickle in (False, True):
        problem = pj.Problem(gymnasium.make("Taxi-v4", fickle_passenger=fickle), table, rollouts=0)
        assert (pj.learn(problem, steps=5000).storage.model_entries > 0) == fickle


class Dial(gymnasium.Env):
    """Tuples and arrays as observations and actions, and numbers that do not start at 0."""

    observation_space = gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(3, start=-1)] * 2)
    action_space = gymnasium.spaces.MultiDiscrete([3, 2], start=[-1, 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = tuple(self.np_random.integers(-1, 2, size=2))
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.shown, float(action[0] == self.shown[1]) + action[1], True, False, {}


def test_structured_spaces():
    blank = pj.Approximation(lambda states: np.zeros((len(states), 6)))
    run = pj.learn(pj.Problem(Dial(), blank, discount=1.0), steps=5000, score_every=5000)
    assert (run.expected, run.action((1, -1))) == (2.0, (-1, 1))
    with pytest.raises(pj.ModelError, match="space must be Discrete"):
        pj.Problem(gymnasium.make("CartPole-v1"), blank, discount=0.9)
    with pytest.raises(pj.ModelError, match="give the problem a discount"):
        pj.Problem(Dial(), blank)


@pytest.mark.bounds
def test_an_agent_in_the_callers_loop():
    agent = pj.Agent(pj.Approximation.from_model(corridor(10, None)), seed=1)
    for _ in range(300):
        place = 0
        while place < 10:
            move = agent.act(f"p{place}")
            after = min(place + 1 + (move == "jump"), 10)
            reward = -9.0 if (place, move) == (4, "jump") else -1.0
            agent.observe(f"p{place}", move, reward, f"p{after}", ended=after == 10)
            place = after
    assert pj.evaluate(corridor(10, 4), agent.patch.action).expected == pytest.approx(-6)
    before = agent.patch.to_frame()
    for step, message in [
        (("p0", "fly", 0.0, "p1"), "no action 'fly'"),
        (("p0", "walk", 0.0, "p99"), "no state 'p99'"),
        (("p0", "walk", np.nan, "p1"), "state 'p0', action 'walk': the reward is nan"),
    ]:
        with pytest.raises(pj.ModelError, match=message):
            agent.observe(*step)
    assert agent.patch.to_frame().equals(before)
