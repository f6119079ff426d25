"""Textbook models with published or independently computed answers."""

import numpy as np
import pytest
from solver_references import METHODS, dense, forest, gambler, haddad_monmege

import patchjit as pj
from patchjit import domains

pytestmark = pytest.mark.bounds
every_method = pytest.mark.parametrize("method", METHODS, ids=repr)
MOVES = {"U": (0, 1), "R": (1, 0), "D": (0, -1), "L": (-1, 0)}


def assert_solves(mdp, method, values, policy=None, digits=1e-8):
    solution = pj.solve(mdp, method, tol=1e-8)
    assert np.abs(solution.values - values).max() <= solution.error_bound + digits
    assert np.abs(pj.evaluate(mdp, solution).values - values).max() <= 2e-8 + digits
    assert policy is None or solution.policy.tolist() == policy


@every_method
def test_russell_and_norvig(method):
    cells = {(x, y) for x in range(1, 5) for y in range(1, 4)} - {(2, 2)}

    def step(cell, action):
        if cell in ((4, 3), (4, 2)):
            return [(1.0, cell, 1.0 if cell == (4, 3) else -1.0, True)]
        dx, dy = MOVES[action]
        slips = [(0.8, dx, dy), (0.1, dy, dx), (0.1, -dy, -dx)]
        targets = [(weight, (cell[0] + x, cell[1] + y)) for weight, x, y in slips]
        return [(weight, to if to in cells else cell, -0.04, False) for weight, to in targets]

    solution = pj.solve(pj.MDP.from_function((1, 1), list(MOVES), step, 1.0), method, tol=1e-9)
    assert solution.value((1, 1)) == pytest.approx(0.70530822, abs=1e-8)
    assert solution.value((4, 1)) == pytest.approx(0.38792491, abs=1e-8)
    assert [round(solution.value((x, 3)), 3) for x in (1, 2, 3)] == [0.812, 0.868, 0.918]
    assert "".join(solution.action((x, 1)) for x in (1, 2, 3, 4)) == "ULLL"
    assert "".join(solution.action((x, y)) for x, y in [(1, 2), (3, 2), (1, 3), (3, 3)]) == "UURR"


def gridworld(size, bump, move):
    P, R = np.zeros((size, size, 4, size, size)), np.full((size, size, 4), float(move))
    for row, column, action in np.ndindex(R.shape):
        to = np.add((row, column), list(MOVES.values())[action])
        if not (to.min() >= 0 and to.max() < size):
            to, R[row, column, action] = (row, column), bump
        P[row, column, action, *to] = 1
    return P.reshape(size**2, 4, size**2), R.reshape(size**2, 4)


@every_method
def test_sutton_and_barto_jumps(method):
    P, R = gridworld(5, bump=-1, move=0)
    P[1], R[1], P[3], R[3] = np.eye(25)[21], 10, np.eye(25)[13], 5
    mdp = dense(P, R, 0.9)
    values = pj.solve(mdp, method, tol=1e-9).values
    assert values[1] == pytest.approx(10 / (1 - 0.9**5), abs=1e-9)
    assert values.round(1)[[0, 2, 3, 4, 20, 24]].tolist() == [22.0, 22.0, 19.4, 17.5, 14.4, 11.7]
    random = pj.evaluate(mdp, np.full((25, 4), 0.25)).values.round(1)
    assert random[:5].tolist() == [3.3, 8.8, 4.4, 5.3, 1.5]
    assert random[20:].tolist() == [-1.9, -1.3, -1.2, -1.4, -2.0]


def test_sutton_and_barto_random_walk():
    mdp = dense(*gridworld(4, bump=-1, move=-1), 1, terminal=[0, 15])
    steps = [0, 14, 20, 22, 14, 18, 20, 20, 20, 20, 18, 14, 22, 20, 14, 0]
    result = pj.evaluate(mdp, np.full((16, 4), 0.25))
    assert np.abs(result.values + steps).max() <= result.error_bound < 1e-8


@every_method
def test_gambler(method):
    solution = pj.solve(gambler(0.4), method, tol=1e-10)
    expected = [0.002065624776544, 0.16, 0.4, 0.64, 0.964332967227129]
    assert solution.values[[1, 25, 50, 75, 99]] == pytest.approx(expected, abs=1e-10)
    assert solution.optimal_actions(51) == [1, 49]
    assert solution.optimal_actions(64) == [11, 14, 36]
    odds = 9 / 11
    timid = np.append((1 - odds ** np.arange(100)) / (1 - odds**100), 0)
    assert_solves(gambler(0.55), method, timid)


@every_method
def test_pymdptoolbox(method):
    assert_solves(forest(0.9), method, [26.244, 29.484, 33.484], [0, 0, 0])
    assert_solves(forest(0.96), method, [74.6496, 78.1056, 82.1056], [0, 0, 0])
    P = [[[0.5, 0.5], [0.8, 0.2]], [[0, 1], [0.1, 0.9]]]
    small = pj.MDP.from_arrays(P, [[5, 10], [-1, 2]], 0.99, layout="ass")
    assert_solves(small, method, [392.29910714, 386.16071429], [1, 0])


@every_method
@pytest.mark.parametrize(
    ("discount", "values", "policy"),
    [(0.95, [-60 / 7, -20], [0, 0]), (0.9, [1, -10], [1, 0]), (10 / 11, [0, -11], None)],
)
def test_puterman_two_states(method, discount, values, policy):
    mdp = dense([[[0.5, 0.5], [0, 1]], [[0, 1], [0, 1]]], [[5, 10], [-1, -np.inf]], discount)
    assert_solves(mdp, method, values, policy, digits=1e-13)
    if policy is None:
        assert pj.solve(mdp, method).optimal_actions(0) == [0, 1]


def inventory(discount):
    def step(stock, order):
        level, cost = stock + order, stock + order + (4 + 2 * order) * (order > 0)
        return [
            (weight, max(level - demand, 0), 8 * min(demand, level) - cost, False)
            for demand, weight in enumerate((0.25, 0.5, 0.25))
        ]

    return pj.MDP.from_function(0, lambda stock: range(4 - stock), step, discount)


@every_method
def test_puterman_inventory(method):
    values = [17.53180961, 21.72125353, 25.44415646, 27.53180961]
    assert_solves(inventory(0.9), method, values, [3, 0, 0, 0])


def test_three_stages():
    plan = pj.solve_horizon(inventory(1), 3)
    assert plan.values[0] == pytest.approx(np.array([67, 129, 194, 227]) / 16, abs=plan.error_bound)
    assert plan.policy[0].tolist() == [3, 0, 0, 0]
    assert plan.to_frame().iloc[0].tolist() == [0, 0, 3, 67 / 16]
    assert pj.solve_horizon(forest(0.9), 3).values[0] == pytest.approx([2.6973, 5.9373, 9.9373])


@every_method
@pytest.mark.parametrize(
    ("name", "discount", "value", "digits"),
    [
        ("FrozenLake-v1", 0.99, 0.54202593, 1e-8),
        ("FrozenLake-v1", 0.9, 0.06889090, 1e-8),
        ("FrozenLake-v1", 1, 14 / 17, 0),
        ("FrozenLake8x8-v1", 0.99, 0.41464036, 1e-8),
        ("FrozenLake8x8-v1", 1, 1, 0),
        ("CliffWalking-v1", 1, -13, 0),
        ("CliffWalking-v1", 0.99, -12.247898, 1e-6),
        ("Taxi-v4", 1, 7.93, 1e-13),
        ("Taxi-v4", 0.99, 6.327464, 1e-6),
    ],
)
def test_gymnasium(method, name, discount, value, digits):
    mdp = pj.MDP.from_gymnasium(name, discount=discount)
    solution = pj.solve(mdp, method, tol=1e-8)
    assert abs(solution.expected - value) <= solution.error_bound + digits
    assert abs(pj.evaluate(mdp, solution).expected - value) <= 2e-8 + digits


@pytest.mark.parametrize(
    ("name", "steps", "value"),
    [("FrozenLake-v1", 100, 0.74419029), ("FrozenLake8x8-v1", 200, 0.91322015)],
)
def test_gymnasium_within_its_time_limit(name, steps, value):
    plan = pj.solve_horizon(pj.MDP.from_gymnasium(name, discount=1), steps)
    assert plan.expected == pytest.approx(value, abs=1e-8)


def test_haddad_monmege():
    solution = pj.solve(haddad_monmege(20))
    assert abs(solution.value(20) - 0.7) <= solution.error_bound <= 1e-6
    steps = pj.solve(haddad_monmege(20, count_steps=True))
    assert abs(steps.value(20) - 1572862) <= steps.error_bound


@every_method
def test_end_component_trap(method):
    P, R = np.zeros((5, 2, 5)), np.zeros((5, 2))
    P[0, :, 1] = P[1, 0, 1] = P[1, 1, 2] = P[2, 1, 4] = P[3, :, 3] = P[4, :, 4] = 1
    P[2, 0, 3:], R[2, 0] = 0.5, 0.5
    assert_solves(dense(P, R, 1), method, [0.5, 0.5, 0.5, 0, 0], [0, 1, 0, 0, 0])


def test_icu_sepsis():
    package = pytest.importorskip("icu_sepsis")
    data = np.load(f"{package.__path__[0]}/envs/assets/dynamics.npz")
    ends = [713, 714, 715]
    mdp = dense(data["tx_mat"], data["r_mat"], 1, start=data["d_0"], terminal=ends)
    assert pj.solve(mdp, tol=1e-7).expected == pytest.approx(0.875142, abs=1e-6)
    assert pj.evaluate(mdp, np.full((716, 25), 0.04)).expected == pytest.approx(0.780071, abs=1e-6)


@every_method
def test_cars(method):
    solution = pj.solve(domains.car_replacement(), method, tol=1e-4)
    values = [-3784.71, -3924.71, -4331.63, -4784.71, -4945.68, -5304.71]
    assert solution.values[[0, 1, 4, 12, 16, 40]].round(2).tolist() == values
    assert solution.policy.tolist() == [0 if 4 <= age <= 26 else 13 for age in range(41)]


def test_cars_average_cost():
    cars = domains.car_replacement()
    solution = pj.solve_average(cars, tol=1e-8)
    assert (cars.n_transitions, round(solution.gain, 6)) == (3277, -150.945836)
    assert solution.policy.tolist() == [0 if 3 <= age <= 25 else 13 for age in range(41)]
