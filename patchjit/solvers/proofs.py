"""Turn the residual of a greedy sweep into a bound on the error. docs/guarantees.md has proofs."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from patchjit.kernel import kernel
from patchjit.kernel.threads import run_blocks
from patchjit.models.equations import ROUNDOFF, Equations, System
from patchjit.solvers.automatic.strategy import converge
from patchjit.solvers.search import Search, Strategy
from patchjit.solvers.sweeps import Target, largest_value, spread
from patchjit.solvers.total import ending_chances

_SAFETY = 1 + 1e-9  # covers the rounding of the few operations that compute a bound
_PENALTIES = 10.0 ** -np.arange(4, 13, 2)  # of the largest reward
_BONUSES = np.array([500, 5, 0.05])  # of the rounding in a correction as large as the tolerance


class Tolerance(NamedTuple):
    """An error of ``absolute``, or of ``relative`` times the largest value if that is more."""

    absolute: float
    relative: float = 0.0

    def allowed(self, largest: float) -> float:
        return max(self.absolute, self.relative * largest)


class Proven(NamedTuple):
    """Both the optimum and the value of the ``chosen`` pairs are within ``bound`` of ``values``."""

    values: NDArray[np.float64]
    chosen: NDArray[np.int64]
    bound: float
    largest: float  # the largest true value is no smaller, in magnitude

    def meets(self, tolerance: Tolerance) -> bool:
        return self.bound <= tolerance.allowed(self.largest)


def _proven(values: Any, search: Search, bound: float) -> Proven:
    _, _, lowest, highest = spread(values, values)
    largest = max(-lowest, highest)
    bound = float((bound + 4 * ROUNDOFF * largest) * _SAFETY)
    return Proven(values, search.space.chosen.copy(), bound, float(largest) - bound)


class Discounted:
    """MacQueen's bounds: later sweeps change a value by a geometric series of the last change."""

    ceiling = math.inf

    def __init__(self, discount: float) -> None:
        self._reach = discount / (1 - discount)

    def first_target(self, tolerance: Tolerance) -> Target:
        share = 0.98 / max(self._reach, 1e-9)
        return Target(share * tolerance.absolute, share * tolerance.relative, self._reach)

    def prove(self, search: Search, tolerance: Tolerance) -> Proven:
        shift = self._reach * search.status["middle"]
        bound = self._reach * search.residual + (1 + self._reach) * search.rounding
        return _proven(search.values + shift, search, bound + 4 * ROUNDOFF * abs(shift))


class StepCosts:
    """Each step costs at least ``cost``, once ``prize`` is taken from the reward for ending.

    The values themselves then limit the expected number of steps over which a residual adds up.
    """

    def __init__(self, cost: float, prize: float) -> None:
        self._cost, self.ceiling = cost, prize

    def first_target(self, tolerance: Tolerance) -> Target:
        # With a relative tolerance, the size of the values cancels.
        share = tolerance.relative or tolerance.absolute / (100 * self._cost)
        return Target(min(0.1, share * (0.4 if self.ceiling else 0.98)) * self._cost)

    def prove(self, search: Search, tolerance: Tolerance) -> Proven:
        residual = search.residual + search.rounding
        if residual >= self._cost:
            return _proven(search.values.copy(), search, math.inf)
        steps = (self.ceiling - search.status["lowest"] + residual) / (self._cost - residual)
        return _proven(search.values.copy(), search, residual * steps + search.rounding)


class Bracketed:
    """Solve twice more, with a small bonus and a small penalty on every step.

    Values that a sweep of the true problem can only lower lie above the optimum, and values that
    it can only raise lie below what the greedy policy earns.
    """

    def __init__(self, cap: float) -> None:
        self.ceiling = cap  # no value is higher

    def first_target(self, tolerance: Tolerance) -> Target:
        return Target(tolerance.absolute / 1000, tolerance.relative / 1000)

    def prove(self, search: Search, tolerance: Tolerance) -> Proven:
        values, equations = search.values, search.equations
        nudge = 2 * search.residual + 4 * search.rounding
        # With all values and best rewards zero there is no rounding, but the policy may not end.
        nudge = nudge or 1e-100
        below = _nudged(search, -nudge, values.copy(), equations.terminal)
        # States as good as the cap need no more proof, however long a policy can linger in them.
        capped = ~equations.terminal & (
            values >= self.ceiling - tolerance.allowed(self.ceiling) / 2
        )
        start = np.where(capped, self.ceiling, 2 * values - below.values) if below else values
        above = below and _nudged(search, nudge, start, equations.terminal | capped)
        if not (above and below):
            return _proven(values.copy(), search, math.inf)
        low, high = below.space.swept, np.minimum(above.space.swept, self.ceiling)
        values = np.clip(values, low, high)
        return _proven(values, below, max((high - values).max(), (values - low).max()))


def _nudged(search: Search, nudge: float, start: Any, terminal: Any) -> Search | None:
    """Values whose residual, with ``nudge`` added to each reward, is smaller than the nudge."""
    if search.exhausted:
        return None
    system = search.system.replace(rewards=search.equations.rewards + nudge, terminal=terminal)
    nudged = Search(system, start, search.ledger, warm=True)
    nudged.sweep()  # so that `converge` goes on from here, and does not start afresh
    converge(nudged, Target(abs(nudge) / 3))
    return nudged if nudged.residual + 1.5 * nudged.rounding < abs(nudge) else None


def _bracket_from_below(search: Search, tolerance: Tolerance, ceiling: float) -> Proven | None:
    """For where nearly optimal policies linger so long that rounding alone moves the values.

    A penalty that fades keeps them from lingering, and gives the lower bound. The upper bound is
    sought as a correction to it, which is small, so that a far smaller bonus outweighs rounding.
    """
    equations, below = search.equations, None
    scale, low = np.abs(equations.rewards).max(initial=0), np.zeros(len(search.values))
    for penalty in scale * _PENALTIES:
        nearer = _nudged(search, -penalty, low.copy(), equations.terminal)
        if nearer is None:
            break
        below, low = nearer, nearer.space.swept
    if below is None:
        return None
    allowed = tolerance.allowed(np.abs(low).max())
    capped = ~equations.terminal & (low >= ceiling - allowed / 2)
    base, rewards = np.where(capped, ceiling, low), np.empty(len(equations.rewards))
    run_blocks(_shape_rewards, len(base), search.work, 1, equations, base, rewards)
    shaped = Search(search.system.replace(rewards=rewards), np.zeros(len(base)), search.ledger)
    for bonus in equations.precision * allowed * _BONUSES:
        if above := _nudged(shaped, bonus, np.zeros(len(base)), equations.terminal | capped):
            return _proven(low, below, (np.minimum(base + above.space.swept, ceiling) - low).max())
    return None


@kernel
def _shape_rewards(first: int, stop: int, equations: Equations, base: Any, rewards: Any) -> None:
    """Upper bounds on the rewards of the problem whose values are the true ones less ``base``."""
    for state in range(first, stop):
        for pair in range(equations.first_pair[state], equations.first_pair[state + 1]):
            total, magnitude = equations.rewards[pair], abs(equations.rewards[pair])
            for entry in range(equations.row_start[pair], equations.row_stop[pair]):
                rise = base[equations.successors[entry]] - base[state]
                total += equations.probabilities[entry] * rise
                magnitude += equations.probabilities[entry] * abs(rise)
            rewards[pair] = total + equations.precision * magnitude


Proof = Discounted | StepCosts | Bracketed


def choose_proof(system: System) -> Proof:
    """At discount 1, the system must be a reduced one."""
    equations = system.equations
    if equations.discount < 1:
        return Discounted(equations.discount)
    terminal_pairs = np.diff(equations.first_pair)[equations.terminal].sum()
    rewards = equations.rewards
    scale = max(-rewards.min(initial=0), rewards.max(initial=0))
    least_cost = 1e-4 * scale + 1e6 * equations.reward_error
    if np.count_nonzero(rewards >= -least_cost) == terminal_pairs:
        cost = -rewards.max(where=rewards < 0, initial=-max(scale, 1))
        return StepCosts(cost - equations.reward_error, 0.0)
    free = ~equations.terminal[system.pair_state]
    rewards, chances = rewards[free] + equations.reward_error, ending_chances(system)[free]
    ending = chances > 0
    cost = -rewards.max(where=~ending, initial=-scale)
    margin = 1 + 4 * equations.precision
    if cost > least_cost:
        prize = margin * ((rewards[ending] + cost) / chances[ending]).max(initial=0)
        if prize < 1e4 * cost:
            return StepCosts(cost, prize)
    if cost < 0:
        return Bracketed(math.inf)
    return Bracketed(margin * (rewards[ending] / chances[ending]).max(initial=0))


def converge_and_prove(
    search: Search, strategy: Strategy, tolerance: Tolerance, once: bool = False
) -> Proven:
    """The best answer proven by the time the tolerance is met, or the strategy can do no more."""
    proof = choose_proof(search.system)
    target, proven = proof.first_target(tolerance), None
    while True:
        strategy(search, target)
        proven = _better(proof.prove(search, tolerance), proven)
        if once or proven.meets(tolerance) or search.exhausted:
            return proven
        if not search.reached(target) or search.residual <= search.rounding / 4:
            break
        largest = largest_value(search.status, 0.0) if proven.bound == math.inf else proven.largest
        shortfall = tolerance.allowed(largest) / proven.bound
        target = Target(search.residual * min(0.5, 0.7 * shortfall or 1e-3))
    if isinstance(proof, Discounted):
        return proven
    if isinstance(proof, StepCosts):  # which takes every step to be as cheap as the cheapest
        proven = _better(proven, Bracketed(proof.ceiling).prove(search, tolerance))
    hopeful = tolerance.allowed(proven.largest) > 100 * search.rounding
    if hopeful and not proven.meets(tolerance):
        proven = _better(proven, _bracket_from_below(search, tolerance, proof.ceiling))
    return proven


def _better(first: Proven, second: Proven | None) -> Proven:
    return second if second and second.bound < first.bound else first
