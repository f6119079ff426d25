"""``solve``: the optimal values and policy over an infinite horizon."""

from __future__ import annotations

import math
from typing import Any

from patchjit.chains.policies import actions_of
from patchjit.checks import check_threads, positive_number, signed, whole_number
from patchjit.errors import ConvergenceError, ModelError
from patchjit.models.equations import system_of
from patchjit.models.mdp import MDP
from patchjit.solvers.automatic.strategy import converge
from patchjit.solvers.proofs import Proven, Tolerance, converge_and_prove
from patchjit.solvers.results import Solution
from patchjit.solvers.search import Ledger, Search
from patchjit.solvers.starts import check_start, is_warm, starting_values
from patchjit.solvers.textbook.methods import Method
from patchjit.solvers.total import REMEDY, Reduction

DEFAULT_TOLERANCE = Tolerance(1e-6, 1e-6)


def solve(
    mdp: MDP,
    method: Method | None = None,
    *,
    tol: float | None = None,
    init: Any = None,
    threads: int | None = None,
    max_backups: int | None = None,
    progress: bool | None = None,
) -> Solution:
    """The optimal values, within ``tol``, and a policy that earns them within twice that.

    ``tol`` is absolute, and by default 1e-6 of the largest value or of 1. If it cannot be proven,
    ``ConvergenceError`` is raised; but if ``max_backups`` runs out first, the answer so far is
    returned with its true bound and ``converged`` false. With no ``method``, one is chosen. The
    result is the same for any number of ``threads``.

    ``init`` is "zero", "vmax", "vmin", "optimistic", "pessimistic", a number, a value for each
    state, an earlier solution, or a function of the model that gives one of these.

    Without a discount the total reward is maximised, and a state that must risk losing for ever
    is worth ``-inf`` (a cost of ``+inf``).

    >>> P = [[[0.5, 0.5], [0.0, 1.0]], [[0.0, 1.0], [0.0, 1.0]]]
    >>> mdp = pj.MDP.from_arrays(P, [[5, 10], [-1, -np.inf]], discount=0.95, layout="sas")
    >>> solution = pj.solve(mdp, tol=1e-9)
    >>> solution.values.round(6).tolist(), solution.policy.tolist(), solution.error_bound <= 1e-9
    ([-8.571429, -20.0], [0, 0], True)
    """
    if method is not None and not isinstance(method, Method):
        raise TypeError(f"method must be a solver such as pj.ValueIteration(), not {method!r}")
    tolerance = DEFAULT_TOLERANCE if tol is None else Tolerance(positive_number("tol", tol))
    budget = None if max_backups is None else whole_number("max_backups", max_backups, 0)
    start = _choose_start(mdp, method, init)
    ledger = Ledger(check_threads(threads), budget, progress)
    system = system_of(mdp)
    reduction = Reduction(system) if mdp.discount == 1 else None
    if reduction:
        if reduction.doomed.all():
            raise ModelError(
                f"the total diverges: from {system.describe(0)} no policy ever ends; {REMEDY}"
            )
        system = reduction.system
    own_rule = method is not None and method.residual is not None
    with ledger.progress:
        values = starting_values(mdp, system, start, ledger)
        search = Search(system, values, ledger, is_warm(start))
        strategy = converge if method is None else method.run
        proven = converge_and_prove(search, strategy, tolerance, once=own_rule)
    if not own_rule and not (budget is not None and search.nearly_exhausted):
        require(proven, tolerance)
    values, chosen = proven.values, proven.chosen
    if reduction:
        values, chosen = reduction.lift_values(values), reduction.lift_choices(chosen)
    return Solution(
        mdp=mdp,
        values=signed(mdp, values[: mdp.n_states]),
        policy=actions_of(mdp, chosen),
        error_bound=proven.bound,
        converged=proven.meets(tolerance),
        backups=ledger.backups,
        seconds=ledger.seconds,
        history=ledger.history(),
    )


def _choose_start(mdp: MDP, method: Method | None, init: Any) -> Any:
    if init is None and method is not None:
        init = method.default_start if method.start is None else method.start
    start = init(mdp) if callable(init) else init
    check_start(start)
    return "zero" if start is None else start


def require(proven: Proven, tolerance: Tolerance) -> None:
    if not proven.meets(tolerance):
        best = f"the best bound is {proven.bound:.2g}; raise tol"
        if proven.bound == math.inf:
            best = "policies take too long to end for 64-bit floats; use a discount or a horizon"
        raise ConvergenceError(
            f"cannot prove an error of {tolerance.allowed(proven.largest):.2g}: {best}"
        )
