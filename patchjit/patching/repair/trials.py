"""What one set of overrides earns: its values, its visits, and the loops that it never leaves.

These figures guide the search. Only the final patch is proven, by ``evaluate``.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from patchjit.chains.policies import Policy, chain_of
from patchjit.checks import frozen, signed
from patchjit.kernel import kernel
from patchjit.kernel.threads import run_blocks
from patchjit.models.equations import Equations, backup, system_of
from patchjit.models.export import spans
from patchjit.patching.repair.linear import ChainSolver
from patchjit.solvers.results import Solution

Choices = NDArray[np.int64]  # for each state, the row of the equations that it follows

LEAK = 0.05  # a trap is treated as if each step had this chance to end it, at a penalty
_PENALTY = 10  # of the largest optimal value
_REDUCTION = 1e-3  # of the residual that is left by the last trial's figures
_FINAL_REDUCTION = 1e-6
_REFINEMENTS = 3
_LOSS_PRECISION = 1e-5


@dataclass(frozen=True, kw_only=True)
class Trial:
    rows: Choices
    size: int
    loss: float  # against the optimum, with a penalty for being trapped
    endless: bool  # whether the true loss is infinite
    values: NDArray[np.float64]
    visits: NDArray[np.float64]  # discounted; 0 where the start cannot lead
    trap: NDArray[np.int32]  # the number of the closed loop that each state is in, or -1
    losing: NDArray[np.bool_]  # states in a trap that keeps losing, or where every policy does
    chain: Any


class Assessor:
    """A model, its optimum and the given policy, all as rows of one set of equations."""

    def __init__(self, optimum: Solution, policy: Policy, best: Policy, precision: float) -> None:
        mdp = optimum.mdp
        self.equations = equations = system_of(mdp).equations
        self.count = len(equations.terminal)
        self.precision = precision
        self.start = self._padded(mdp.start)
        values = self._padded(signed(mdp, optimum.values))
        self.doomed = values == -np.inf
        self.free = np.flatnonzero(~equations.terminal & ~self.doomed)
        self.penalty = _PENALTY * max(np.abs(values[~self.doomed]).max(), 1.0)
        self.optimal_values = np.where(self.doomed, -self.penalty, values)
        self.optimal_rows, self.given_rows = self._rows_of(best), self._rows_of(policy)
        self.solver = ChainSolver(np.argsort(-self.optimal_values, kind="stable"))
        mixing = np.flatnonzero(np.diff(policy.first) > 1)
        if len(mixing):
            self._add_mixtures(chain_of(mdp, policy).equations, mixing)

    def _padded(self, values: Any) -> NDArray[np.float64]:
        return np.append(values, np.zeros(self.count - len(values)))

    def _rows_of(self, policy: Policy) -> Choices:
        rows, acting = np.zeros(self.count, np.int64), np.flatnonzero(np.diff(policy.first))
        rows[acting] = policy.pairs[policy.first[acting]]
        return rows

    def _add_mixtures(self, chain: Equations, mixing: Any) -> None:
        """A state's mixture of actions becomes one more row, after those of the pairs."""
        model = self.equations
        self.given_rows[mixing] = len(model.rewards) + chain.first_pair[mixing]
        joined: dict[str, Any] = {}
        for name in ("rewards", "successors", "probabilities", "row_start", "row_stop"):
            added = getattr(chain, name)
            if name.startswith("row"):
                added = added + np.int64(len(model.successors))
            joined[name] = frozen(np.append(getattr(model, name), added))
        self.equations = model._replace(**joined)

    def overridden(self, rows: Choices) -> NDArray[np.int64]:
        return np.flatnonzero(rows != self.given_rows)

    @cached_property
    def optimal_chain(self) -> Any:
        return self._chain(self.optimal_rows)

    def advantages(
        self, states: Any, rows: Choices, others: Choices, values: Any
    ) -> NDArray[np.float64]:
        """How much more ``rows`` earn than ``others`` in one step from these states."""
        result = np.empty(len(states))
        _fill_advantages(self.equations, rows[states], others[states], frozen(values), result)
        return result

    def gains(self, trial: Trial, states: Any) -> NDArray[np.float64]:
        """To first order, what would be lost without each of these overrides."""
        return trial.visits[states] * self.advantages(
            states, trial.rows, self.given_rows, trial.values
        )

    def risks_for_ever(self, trial: Trial, states: Any) -> NDArray[np.bool_]:
        """Whether one step by the given policy from each of these could lead to an endless loss."""
        hopeless = reachable(trial.chain.T.tocsr(), trial.losing)
        return (self._chain(self.given_rows) @ hopeless > 0)[states]

    def without_unvisited(self, trial: Trial) -> Trial:
        rows = np.where(trial.visits > 0, trial.rows, self.given_rows)
        return self.assess(rows, trial, precise=True)

    def best_rows(self, states: Any, values: Any) -> Choices:
        rows = np.empty(len(states), np.int64)
        work = len(states) * self.equations.n_transitions // self.count
        run_blocks(
            _fill_best, len(states), work, None, self.equations, states, frozen(values), rows
        )
        return rows

    def assess(self, rows: Choices, near: Trial | None = None, precise: bool = False) -> Trial:
        """``near`` is a trial of similar rows, to start from."""
        chain = self._chain(rows)
        reached = reachable(chain, self.start > 0)
        rewards = np.where(self.doomed, -self.penalty, 0.0)
        rewards[self.free] = self.equations.rewards[rows[self.free]]
        trap, losing = self._traps(chain, rewards)
        moving = chain
        if (trap >= 0).any():
            moving = sparse.diags_array(np.where(trap >= 0, 1 - LEAK, 1.0)) @ chain
            rewards[losing & (trap >= 0)] -= LEAK * self.penalty
        guesses = (self.optimal_values, self.start) if near is None else (near.values, near.visits)
        values, visits = self._solve(moving, rewards, guesses, precise)
        visits = np.where(reached, np.maximum(visits, np.finfo(float).tiny), 0.0)
        return Trial(
            rows=rows,
            size=len(self.overridden(rows)),
            loss=self._loss(values),
            endless=bool((losing & reached).any()),
            values=values,
            visits=visits,
            trap=trap,
            losing=losing,
            chain=chain,
        )

    def _loss(self, values: Any) -> float:
        return float((self.start * (self.optimal_values - values)).sum())

    def _solve(self, moving: Any, rewards: Any, answers: Any, precise: bool) -> list[Any]:
        """The values and the visits, from guesses at them."""
        reduction = _FINAL_REDUCTION if precise else _REDUCTION
        for _ in range(_REFINEMENTS):
            values, visits = answers = self.solver.solve(
                moving, (rewards, self.start), answers, reduction
            )
            # The start's value is off by the residuals, weighted by the visits.
            error = abs((visits * (rewards + moving @ values - values)).sum())
            if self.solver.factorises or error <= max(
                self.precision, _LOSS_PRECISION * self._loss(values)
            ):
                break
        return answers

    def _chain(self, rows: Choices) -> Any:
        equations, taken = self.equations, rows[self.free]
        entries, _ = spans(equations.row_start[taken], equations.row_stop[taken])
        indptr = np.zeros(self.count + 1, np.int64)
        indptr[self.free + 1] = equations.row_stop[taken] - equations.row_start[taken]
        weights = equations.discount * equations.probabilities[entries]
        arrays = (
            weights,
            equations.successors[entries].view(np.int32),
            indptr.cumsum(dtype=np.int32),
        )
        chain = sparse.csr_array(arrays, (self.count, self.count))
        chain.sum_duplicates()
        chain.eliminate_zeros()
        return chain

    def _traps(self, chain: Any, rewards: Any) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """``solve`` has refused cycles that gain, so a trap that pays anything loses for ever."""
        trap = np.full(self.count, -1, np.int32)
        if self.equations.discount < 1:
            return trap, self.doomed
        stuck = np.flatnonzero(~reachable(chain.T.tocsr(), np.diff(chain.indptr) == 0))
        inner = chain[stuck][:, stuck]
        _, component = csgraph.connected_components(inner, connection="strong")
        sources, targets = (component[states] for states in inner.nonzero())
        closed = ~np.isin(component, sources[sources != targets])
        trap[stuck[closed]] = component[closed]
        return trap, self.doomed | np.isin(trap, trap[(trap >= 0) & (rewards != 0)])


def reach_order(links: Any, origins: Any) -> Any:
    """These states, and then those that they lead to, nearest first."""
    count = links.shape[0]  # the number of an added state that leads to every origin
    indices = np.append(links.indices, origins.astype(links.indices.dtype))
    indptr = np.append(links.indptr, len(indices)).astype(indices.dtype)
    graph = sparse.csr_array((np.ones(len(indices)), indices, indptr), (count + 1, count + 1))
    return csgraph.breadth_first_order(graph, count, return_predecessors=False)[1:].astype(np.int64)


def reachable(links: Any, origins: NDArray[np.bool_]) -> NDArray[np.bool_]:
    found = np.zeros(len(origins), np.bool_)
    found[reach_order(links, np.flatnonzero(origins))] = True
    return found


@kernel
def _fill_advantages(
    equations: Equations, rows: Any, others: Any, values: Any, result: Any
) -> None:
    for index in range(len(rows)):
        result[index] = 0.0
        if rows[index] != others[index]:
            own = backup(equations, rows[index], values)
            result[index] = own - backup(equations, others[index], values)


@kernel
def _fill_best(
    first: int, stop: int, equations: Equations, states: Any, values: Any, rows: Any
) -> None:
    for index in range(first, stop):
        best = -np.inf
        for pair in range(
            equations.first_pair[states[index]], equations.first_pair[states[index] + 1]
        ):
            value = backup(equations, pair, values)
            if value > best:
                best, rows[index] = value, pair
