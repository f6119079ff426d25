import numpy as np
import pytest
from patchjit.domains import multi_taxi_rules
from patchjit.domains.multi_taxi import single_taxi

import patchjit as pj
from patchjit import domains

# The discount and whether it continues; the taxi's optimum, the modified taxi's, the original
# policy's score there, and the size of MAXQ.
SETTINGS = [
    (1.0, False, 5.148522, 1.069235, -5.604587, 632),
    (0.95, False, 0.055231, -2.823421, -6.149720, 1208),
    (0.95, True, 0.044349, -4.930024, -10.501034, 1308),
]


def six_digits(value):
    return pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(("discount", "continuing", "plain", "best", "moved", "size"), SETTINGS)
def test_taxi(discount, continuing, plain, best, moved, size):
    assert pj.solve(domains.taxi(discount, continuing), tol=1e-8).expected == six_digits(plain)
    exact = domains.modified_taxi(discount, continuing, approximation="exact")
    assert (exact.mdp.n_pairs, exact.optimum) == (3000, six_digits(best))
    score = pj.evaluate(exact.mdp, exact.approximation.policy, exact.horizon)
    assert score.expected == six_digits(moved)
    learned = domains.modified_taxi(discount, continuing).approximation
    assert learned.size == size
    assert np.isfinite(learned.q(np.arange(500))).sum() == 2420


def test_maxq_learns_the_original_taxi():
    taxi = domains.taxi(0.95)
    policies = [domains.modified_taxi(0.95, seed=seed).approximation.policy for seed in range(10)]
    assert np.mean([pj.evaluate(taxi, policy).expected for policy in policies]) > -0.3
    assert (domains.modified_taxi(0.95, seed=1).approximation.policy == policies[1]).all()
    assert (policies[0] != policies[1]).any()


def test_coordination():
    problem = domains.coordination()
    assert (problem.mdp.n_pairs, problem.approximation.size) == (120, 10)
    assert problem.optimum == six_digits(94.4)


def test_fuel():
    problem = domains.fuel_taxi(approximation="exact")
    assert (problem.mdp.n_pairs, problem.optimum) == (45_500, six_digits(-6.078625))
    assert pj.evaluate(problem.mdp, problem.approximation.policy).expected == six_digits(-12.329202)
    rows = problem.approximation.placement.rows(np.arange(6500))
    assert rows[:, 6] == pytest.approx(-10 + 0.95 * rows[:, :6].max(axis=1))  # equation 18


def test_multi_taxi():
    assert pj.solve(single_taxi(), tol=1e-8).expected == six_digits(-14.851478)
    problem = domains.multi_taxi()
    assert problem.mdp.n_states * problem.mdp.n_actions == 17_434_200
    assert np.count_nonzero(problem.mdp.start) == 153_600
    assert pj.solve(problem.mdp, tol=1e-7).expected == six_digits(-28.237907)
    capped = pj.evaluate(problem.mdp, problem.approximation.policy, 1000)
    assert capped.expected == pytest.approx(-113.99, abs=0.01)


def test_multi_taxi_without_collisions():
    run = pj.learn(domains.multi_taxi(collisions=False), pj.Patching(), steps=20_000)
    assert run.expected == pytest.approx(-27.778955, abs=3 * run.standard_error)
    assert len(run.patch) == 0


@pytest.mark.parametrize(
    ("cells", "wanted", "result"),
    [
        ((0, 1, 2), (1, 2, 3), (1, 2, 3)),  # each follows into a cell being left
        ((0, 1, 2), (1, 2, 2), (0, 1, 2)),  # a stop passes back along the line
        ((0, 1, 7), (1, 0, 8), (0, 1, 8)),
        ((0, 2, 3), (1, 1, 2), (0, 2, 3)),
    ],
)
def test_three_taxis_collide(cells, wanted, result):
    def code(fields):
        return sum(field << 5 * index for index, field in enumerate(fields))

    assert multi_taxi_rules._without_collisions(code(cells), code(wanted), 3) == code(result)


def test_three_taxis_are_never_flattened():
    problem = domains.multi_taxi(3)
    assert problem.world.n_states * problem.world.n_actions > 10**10
    with pytest.raises(pj.ModelError, match="past the limit"):
        problem.mdp  # noqa: B018
    with pytest.raises(pj.ModelError, match=r"action\(state\)"):
        problem.approximation.policy  # noqa: B018
    run = pj.learn(problem, steps=300_000, score_every=300_000)
    assert run.initial == pytest.approx(-366, abs=35)
    assert run.expected > run.initial + 200
