"""A chain's equations, both ways and by every means, against SciPy."""

import numpy as np
import pytest
import solver_workloads as workloads
from scipy import sparse
from scipy.sparse.linalg import spsolve

import patchjit as pj
from patchjit.chains.linear import LinearSystem, Means
from patchjit.chains.matrix import policy_matrix
from patchjit.models.equations import system_of

pytestmark = pytest.mark.bounds


@pytest.mark.parametrize("means", Means)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("side", [5, 19, 50])
def test_values_and_occupancy(means, transposed, side):
    P, R, discount = workloads.queue(side, 0.999)
    system, rng = system_of(pj.MDP.from_arrays(P, R, discount)), np.random.default_rng(0)
    chosen = 4 * np.arange(side**2) + rng.integers(4, size=side**2)
    linear = LinearSystem(*policy_matrix(system, chosen, None), means)
    matrix = (sparse.eye_array(side**2) - discount * P[chosen])[linear.states][:, linear.states]
    right = rng.random(side**2)
    truth = spsolve((matrix.T if transposed else matrix).tocsc(), right)
    np.testing.assert_allclose(linear.solve(right, 1e-11, transposed), truth, rtol=1e-6)
    np.testing.assert_allclose(linear.product(truth, transposed), right, atol=1e-9)
