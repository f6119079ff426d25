"""The state of one solve: its values, and the work spent on them."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from patchjit.errors import ConvergenceError
from patchjit.kernel.threads import run_blocks
from patchjit.models.equations import System
from patchjit.progress import Progress
from patchjit.solvers import sweeps
from patchjit.solvers.large import LargeSweeps
from patchjit.solvers.sweeps import Target

HISTORY = np.dtype([("backups", np.int64), ("seconds", np.float64), ("residual", np.float64)])
CALL_WORK = 30_000_000  # transitions that one kernel call may read, so that Ctrl-C is prompt
SMALL_MODEL = 300_000  # transitions; below this, threads and Python between sweeps do not pay
OVERFLOW = "the values overflow 64-bit floats; scale the rewards down"
_LOGGED_ROUNDS = 64


class Ledger:
    """Counts backups against the caller's budget, and keeps the history."""

    def __init__(
        self, threads: int | None = None, budget: int | None = None, progress: bool | None = False
    ) -> None:
        self.threads = threads
        self.backups = 0
        self.budget = 2**62 if budget is None else budget
        self.progress = Progress("solving", budget, "backups", progress)
        self._began = time.perf_counter()
        self._rounds: list[tuple[int, float, float]] = []

    @property
    def remaining(self) -> int:
        return self.budget - self.backups

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def record(self, log: Any, since: float) -> None:
        """Add the rounds of one kernel call. Their times are in proportion to their backups."""
        rounds = log.tolist()
        pace = (self.seconds - since) / max(rounds[-1][0], 1)
        self._rounds += [(self.backups + n, since + pace * n, last) for n, _, last in rounds]
        self.spend(rounds[-1][0])

    def note(self, residual: float) -> None:
        """Add a round that has just ended."""
        self._rounds.append((self.backups, self.seconds, residual))

    def spend(self, backups: int) -> None:
        self.backups += int(backups)
        self.progress.update(self.backups)

    def history(self) -> NDArray[Any]:
        return np.array(self._rounds, HISTORY)


class Search:
    """Values on their way to the solution of a system. It takes over the array it is given.

    ``warm`` says that those values are worth keeping.
    """

    def __init__(
        self, system: System, values: NDArray[np.float64], ledger: Ledger, warm: bool = False
    ) -> None:
        self.system = system
        self.equations = equations = system.equations
        self.ledger = ledger
        self.values = values
        self.warm = warm
        self.space = sweeps.new_workspace(equations, values)
        self.status = self.space.status[0]
        self.status["has_terminal"] = system.has_terminal
        self.status["residual"] = np.inf
        # Of the last greedy sweep. The values are that sweep's until something changes them.
        self.residual, self.rounding = np.inf, 0.0
        self._wanted: dict[Target, float] = {}
        self.status["effort"] = 0 if warm else 2 if system.row_length > 8 else 4
        self.work = equations.n_transitions + system.n_states  # of a sweep of every pair
        self._large = LargeSweeps(system, ledger.threads) if self.work >= SMALL_MODEL else None
        self._log = np.empty(_LOGGED_ROUNDS, HISTORY)
        size = (system.n_states, system.n_pairs, ledger.threads)
        run_blocks(sweeps.prime, *size, equations, self.space)

    @property
    def exhausted(self) -> bool:
        """Whether the budget cannot pay for another sweep."""
        return self.ledger.remaining < self.system.n_pairs

    @property
    def nearly_exhausted(self) -> bool:
        """Whether the budget, and not the arithmetic, may be what stopped a method."""
        return self.ledger.remaining < self.system.n_pairs + 6 * self.system.n_states

    @property
    def call_budget(self) -> int:
        """The backups that one kernel call may make, leaving enough for a sweep after it."""
        affordable = self.ledger.remaining - self.system.n_pairs
        return min(affordable, int(CALL_WORK / (4 + self.system.row_length)))

    def wanted(self, target: Target) -> float:
        if self.residual == np.inf:
            return target.absolute
        if target not in self._wanted:
            self._wanted[target] = float(sweeps.wanted_residual(self.status, target))
        return self._wanted[target]

    def wanted_in_the_end(self, target: Target, change: float) -> float:
        """What the target will ask for, if sweeps now change most values by ``change``."""
        shift = target.reach * change
        largest = max(-self.status["lowest"] - shift, self.status["highest"] + shift)
        return max(self.wanted(target), target.relative * largest)

    def reached(self, target: Target) -> bool:
        return self.residual <= self.wanted(target)

    def finished(self, target: Target) -> bool:
        return self.reached(target) or (self.exhausted and self.residual < np.inf)

    def iterate(self, target: Target, count: int) -> None:
        """Up to ``count`` sweeps of modified policy iteration, ending on a greedy sweep."""
        since, self.status["backups"] = self.ledger.seconds, 0
        budget = self.ledger.remaining
        if self._large is None:
            count = min(count, CALL_WORK // self.work)
            rounds = sweeps.iterate(self.equations, self.space, target, count, budget, self._log)
        else:
            run = sweeps.iterate.py_func  # type: ignore[attr-defined]
            with np.errstate(all="ignore"):
                rounds = run(self._large, self.space, target, count, budget, self._log)
        self.ledger.record(self._log[:rounds], since)
        self.residual, self.rounding = (
            float(self.status["residual"]),
            float(self.status["rounding"]),
        )
        self._wanted.clear()
        if not self.rounding < np.inf:
            raise ConvergenceError(OVERFLOW)

    def sweep(self) -> None:
        """One greedy sweep."""
        self.iterate(Target(0.0), 1)

    def closing_sweep(self) -> None:
        """The uncounted sweep that proves a bound, once a method has stopped by its own rule."""
        ledger, self.ledger = self.ledger, Ledger()
        self.sweep()
        self.ledger = ledger


class Patience:
    """Runs out when the residual has gone for long without a new low."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._lowest = np.inf
        self._waited = 0.0

    def lost(self, residual: float, spent: float = 1) -> bool:
        if residual < 0.99 * self._lowest:
            self._lowest, self._waited = residual, 0.0
        else:
            self._waited += spent
        return self._waited > self._limit


# Works until the target is reached, the budget is spent or it stalls. Ends on a greedy sweep.
Strategy = Callable[[Search, Target], None]
