"""``evaluate``: the values of a given policy."""

from __future__ import annotations

from typing import Any

import numpy as np

from patchjit.chains.policies import as_policy, chain_of
from patchjit.checks import check_threads, positive_number, signed, whole_number
from patchjit.models.mdp import MDP
from patchjit.solvers.automatic.strategy import converge
from patchjit.solvers.exact import DEFAULT_TOLERANCE, require
from patchjit.solvers.horizon import follow_for
from patchjit.solvers.proofs import Tolerance, converge_and_prove
from patchjit.solvers.results import Evaluation
from patchjit.solvers.search import Ledger, Search
from patchjit.solvers.total import Reduction

_AIM = Tolerance(1e-10, 1e-10)


def evaluate(
    mdp: MDP,
    policy: Any,
    horizon: int | None = None,
    *,
    tol: float | None = None,
    threads: int | None = None,
) -> Evaluation:
    """The expected total of a policy from each state, for ever or over ``horizon`` steps.

    A policy is an ``(S,)`` array of action numbers, an ``(S, A)`` array of probabilities, a dict
    or function of the caller's states, or a result with a ``policy``. Without a discount or a
    horizon, a state from which it may lose for ever is worth ``-inf`` (a cost of ``+inf``).
    With no ``tol`` the bound is about 1e-10 of the largest value if rounding allows, and never
    over 1e-6 of it.

    >>> mdp = pj.MDP.from_arrays([[[0.5, 0.5]], [[0.0, 1.0]]], [[1.0], [0.0]], discount=1)
    >>> pj.evaluate(mdp, [0, 0]).values.round(6).tolist()
    [2.0, 0.0]
    >>> pj.evaluate(mdp, [0, 0], horizon=2).values.tolist()
    [1.5, 0.0]
    """
    chain, threads = chain_of(mdp, as_policy(mdp, policy)), check_threads(threads)
    if horizon is not None:
        horizon = whole_number("horizon", horizon, 0)
        values, bound = follow_for(chain.equations, horizon, threads)
    else:
        reduction = Reduction(chain) if mdp.discount == 1 else None
        system = reduction.system if reduction else chain
        search = Search(system, np.zeros(system.n_states), Ledger(threads))
        tolerance = _AIM if tol is None else Tolerance(positive_number("tol", tol))
        proven = converge_and_prove(search, converge, tolerance)
        if tol is None and not proven.meets(DEFAULT_TOLERANCE):
            proven = converge_and_prove(search, converge, DEFAULT_TOLERANCE)
        require(proven, DEFAULT_TOLERANCE if tol is None else tolerance)
        values = reduction.lift_values(proven.values) if reduction else proven.values
        bound = proven.bound
    values = signed(mdp, values[: mdp.n_states])
    return Evaluation(mdp=mdp, values=values, error_bound=bound, horizon=horizon)
