import enum
import itertools

import numba
import numpy as np
import pytest

import patchjit as pj

MOVES = {"U": (0, 1), "R": (1, 0), "D": (0, -1), "L": (-1, 0)}
PRIZES = {(4, 3): 1.0, (4, 2): -1.0}


def grid_step(cell, move):
    if cell in PRIZES:
        yield 1.0, "out", PRIZES[cell], True
        return
    x, y = MOVES[move]
    for probability, (right, up) in ((0.8, (x, y)), (0.1, (y, x)), (0.1, (-y, -x))):
        to = cell[0] + right, cell[1] + up
        free = 1 <= to[0] <= 4 and 1 <= to[1] <= 3 and to != (2, 2)
        yield probability, to if free else cell, -0.04, False


def gamble(capital, stake):
    won, lost = capital + stake, capital - stake
    return [(0.4, won, float(won == 100), won == 100), (0.6, lost, 0.0, lost == 0)]


def stakes(capital):
    return range(1, min(capital, 100 - capital) + 1)


def test_the_four_by_three_world_answers_in_its_own_names():
    mdp = pj.MDP.from_function({(1, 1): 1.0}, MOVES, grid_step, discount=1.0)
    solution = pj.solve(mdp, tol=1e-9)
    assert mdp.n_states == 12
    assert solution.expected == pytest.approx(0.70530822)
    assert mdp.action_label(solution.policy[mdp.state_number((3, 1))]) == "L"


def test_whole_numbers_keep_the_callers_numbering():
    mdp = pj.MDP.from_function(50, stakes, gamble, discount=1.0)
    solution = pj.solve(mdp, tol=1e-10)
    assert mdp.state_labels is None and mdp.action_labels is None
    np.testing.assert_allclose(solution.values[[25, 50, 75, 100]], [0.16, 0.4, 0.64, 0])
    assert solution.policy[51] in (1, 49)


def test_other_states_and_actions_stay_what_they_are():
    Light = enum.IntEnum("Light", "RED GREEN")
    states = [None, frozenset({1}), "007", 7, (1, "a"), Light.RED]
    following = dict(zip(states, states[1:] + states[:1], strict=True))
    mdp = pj.MDP.from_function(None, Light, lambda s, _: [(1, following[s], 1, False)], 0.5)
    assert list(mdp.state_labels) == states
    assert mdp.action_label(1) is Light.GREEN


def test_only_states_that_can_be_played_are_expanded():
    asked = []

    def step(state, action):
        asked.append(state)
        return [(0.5, "end", 1, True), (0.25, "b", 0, True), (0.25, "b", 0, False), (0, "x", 0, 0)]

    mdp = pj.MDP.from_function("a", ["go"], step, 0.9)
    assert asked == ["a", "b"]
    assert list(mdp.state_labels) == ["a", "b", "end"]
    assert pj.MDP.from_function("a", ["go"], step, 0.9, terminal=["b"]).n_pairs == 1
    with pytest.raises(pj.ModelError, match="'b' has no available action"):
        pj.MDP.from_function("a", lambda state: ["go"] * (state == "a"), step, 0.9)


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        (None, "step must return"),
        ((1.0, 3, 0.0, False), "step must return"),
        ([(1.0, 3, 0.0)], "step must return"),
        ([(1.0, [3], 0.0, False)], "hashable"),
        ([(1.0, 3, "much", False)], "'much' for reward"),
        ([(0.5, 3, 0.0, False)], "0.5"),
        ([(1.0, 3, np.nan, False)], "nan"),
        ([], "no outcomes|sum to 0"),
    ],
)
def test_a_broken_step_is_named(outcomes, message):
    def step(state, action):
        return outcomes if (state, action) == (2, "b") else [(1.0, min(state + 1, 3), 0, False)]

    with pytest.raises(pj.ModelError, match=f"state 2, action 'b'.*({message})"):
        pj.MDP.from_function(0, "ab", step, 0.9)


def test_the_callers_own_error_keeps_its_kind_and_gains_the_place():
    with pytest.raises(ZeroDivisionError) as caught:
        pj.MDP.from_function(2, "a", lambda state, _: [(1, state - 1, 1 / state, False)], 0.9)
    assert caught.value.__notes__ == ["while enumerating state 0, action 'a'"]


def test_a_runaway_model_is_stopped():
    with pytest.raises(pj.ModelError, match="more than 1,000 states"):
        pj.MDP.from_function(0, "a", lambda s, _: [(1, s + 1, 0, False)], 0.9, max_states=1000)
    with pytest.raises(pj.ModelError, match="outcomes"):
        pj.MDP.from_function(0, "a", lambda s, _: itertools.repeat((0.0, s, 0, False)), 0.9)
    with pytest.raises(pj.ModelError, match="actions"):
        pj.MDP.from_function(0, lambda _: itertools.count(), lambda s, _: [(1, s, 0, False)], 0.9)


def in_order(mdp):
    frame = mdp.to_frame()
    return frame.sort_values(list(frame.columns), ignore_index=True)


@numba.njit
def wander(state, action):
    far = (state * 7 + action) % 50_021 * 3
    return [(0.25, far, 1.0 * action, far % 11 == 0), (0.75, state // 6 * 3, -1.0, False)]


@pytest.mark.parametrize(
    ("actions", "terminal"),
    [((5, 2), None), (lambda state: range(1 + state % 2), {3, 300})],
)
def test_a_compiled_step_gives_the_same_model_without_python(monkeypatch, actions, terminal):
    options = {"start": {9: 0.5, 6: 0.5}, "actions": actions, "terminal": terminal, "discount": 0.9}
    plain = pj.MDP.from_function(step=wander.py_func, **options)
    monkeypatch.delattr("patchjit.models.builders.function.enumerate_states")
    compiled = pj.MDP.from_function(step=wander, **options)
    assert compiled.n_states > 10_000
    assert in_order(compiled).equals(in_order(plain))
    assert (compiled.start == plain.start).all()
    with pytest.raises(pj.ModelError, match="more than 1,000 states"):
        pj.MDP.from_function(step=wander, max_states=1000, **options)


def test_a_compiled_step_that_only_python_can_follow():
    owing = numba.njit(lambda state, _: [(1.0, max(state - 1, -2), 0.0, False)])
    assert pj.MDP.from_function(1, [0], owing, 0.9).state_labels == (-2, -1, 0, 1)
    assert pj.MDP.from_function(1, ["go"], owing, 0.9).action_labels == ("go",)


def test_a_step_that_writes_its_outcomes():
    @numba.njit
    def step(state, action, parameters, out):
        return pj.emit(out, 0, 1.0 if state < 5 else 0.5, state + 1, 1.0, state == 2 + action)

    assert pj.solve(pj.MDP.from_function(0, [0], step, 1.0)).expected == pytest.approx(3)
    with pytest.raises(pj.ModelError, match=r"state 5, action 9.*sum"):
        pj.MDP.from_function(0, [9], step, 1.0)
