"""Policy iteration: evaluate the greedy policy by linear algebra, and improve it."""

from __future__ import annotations

from typing import Any

import numpy as np

from patchjit.chains.linear import LinearSystem, Means
from patchjit.graphs.reachability import make_proper
from patchjit.models.equations import System
from patchjit.solvers.search import Ledger, Patience, Search, Strategy
from patchjit.solvers.sweeps import Target, follow_block, typical

_EXACT = 1e-10
_ROUGH = 0.1
_RETRIES = 4  # evaluations of one policy that may fail to lower the residual
_LONGEST_STEP = 1e4  # with no discount, as a multiple of the values that it began with
_LEAKS = [10.0**-power for power in (2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 12)]


class Newton:
    """Unless ``exact``, a policy that is still changing is evaluated only roughly."""

    def __init__(self, search: Search, exact: bool = False) -> None:
        self._search = search
        self._rough = 0.0 if exact else _ROUGH
        self._lowest = np.inf  # of the residuals so far
        self._patience = Patience(100 + min(search.system.n_states, 2000))
        self._retries = Patience(_RETRIES)
        self._linear: LinearSystem | None = None
        self._longest_step = 1e150
        if _may_linger(search):
            scale = max(search.residual, -search.status["lowest"], search.status["highest"])
            self._longest_step = _LONGEST_STEP * scale

    def step(self, target: Target) -> bool:
        """Evaluate and improve, after a greedy sweep. Returns whether another step may help."""
        search, before, values = self._search, self._search.residual, self._search.values
        changing = bool(search.status["changes"])
        if changing:
            self._retries = Patience(_RETRIES)
        if search.nearly_exhausted or self._retries.lost(before):
            return False
        linear = self._linearise()
        right = self._residuals(linear)
        with np.errstate(all="ignore"):
            correction = linear.solve(right, self._reduction(right, target, changing))
        if not np.abs(correction).max() <= self._longest_step:
            return False
        values[linear.states] += correction
        if not search.system.has_terminal:
            values -= (values.min() + values.max()) / 2  # small values round less
        search.sweep()
        if search.residual > 0.99 * before:
            self._rough *= 0.7  # only exact evaluation is sure to converge
        return not self._patience.lost(search.residual)

    def _linearise(self) -> LinearSystem:
        search, linear, chosen = self._search, self._linear, self._search.space.chosen.copy()
        if _may_linger(search):
            make_proper(search.system, chosen)
        if not (linear and np.array_equal(linear.chosen, chosen)):
            means = linear.means if linear else Means.SWEEPS
            self._linear = linear = None  # frees it before its successor is made
            self._linear = linear = LinearSystem(search, chosen, means)
        return linear

    def _residuals(self, linear: LinearSystem) -> Any:
        search, values, spare = self._search, self._search.values, self._search.space.spare
        follow_block(0, len(values), search.equations, linear.chosen, False, values, spare)
        search.ledger.spend(len(linear.states))
        residuals = (spare - values)[linear.states]
        if not search.system.has_terminal:
            residuals -= typical(residuals)
        residuals[np.abs(residuals) < search.rounding / 8] = 0  # noise, which lingering magnifies
        return residuals

    def _reduction(self, right: Any, target: Target, changing: bool) -> float:
        """The factor by which an evaluation should lower its residual."""
        residual, sizes = self._search.residual, np.abs(right)
        if not self._rough or not sizes.any():
            return _EXACT
        # A better policy can raise the residual, and errors in proportion to it would feed on it.
        self._lowest = min(self._lowest, residual)
        # Nor must a few large residuals excuse errors that swamp all the others.
        rough = self._rough * self._lowest * np.sqrt(sizes.mean() / sizes.max()) * changing
        return max(_EXACT, max(rough, 0.1 * min(residual, self._search.wanted(target))) / residual)


def _may_linger(search: Search) -> bool:
    """Whether a greedy policy may take for ever, or nearly, though the best is quick."""
    return search.equations.discount == 1 and search.system.has_choices


def damped(system: System, values: Any, leak: float, ledger: Ledger) -> Search:
    """A search that discounts only the change from these values.

    Its solution is nearer the undiscounted one, and equals it if the values already do.
    """
    repaid = leak * system.pair_values(values, rewards=False, threads=ledger.threads)
    easier = system.replace(rewards=system.equations.rewards + repaid, discount=1 - leak)
    search = Search(easier, values.copy(), ledger, warm=True)
    search.sweep()
    return search


def approach_by_discounts(search: Search, target: Target, strategy: Strategy) -> None:
    """For where policy iteration has met a policy that lingers. No discounted policy can."""
    for leak in _LEAKS if _may_linger(search) else ():
        if search.finished(target):
            return
        easier = damped(search.system, search.values, leak, search.ledger)
        strategy(easier, Target(max(search.wanted(target) / 4, leak * search.residual)))
        search.values[:] = easier.values
        search.sweep()


def policy_iteration(search: Search, target: Target) -> None:
    """Howard's method, as a strategy."""
    search.sweep()
    newton = Newton(search, exact=True)
    while not search.finished(target) and newton.step(target):
        pass
    approach_by_discounts(search, target, policy_iteration)
