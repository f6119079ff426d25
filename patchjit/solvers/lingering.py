"""Bounds for an undiscounted model in which good policies can linger almost for ever.

Rounding then adds up over more steps than any proof can count. So the optimum is bracketed by two
problems that end sooner: a policy that is a little hurried, and a model in which states of nearly
equal value are one state, which can only help.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from patchjit.graphs.quotient import quotient
from patchjit.graphs.reachability import make_proper
from patchjit.models.equations import ROUNDOFF, System, Vector
from patchjit.solvers.automatic.strategy import converge
from patchjit.solvers.certify import Certificate
from patchjit.solvers.ledger import Ledger
from patchjit.solvers.search import Search
from patchjit.solvers.targets import Target
from patchjit.solvers.tolerance import NEGLIGIBLE, Tolerance

# The share of its value that a step costs. The first few only lead the way to the others.
_LEADING, _HURRIES = (1e-5, 1e-8), (1e-11, 1e-13, 1e-15)
_LEVEL = 10  # values within this many times that share count as equal


def brackets(
    system: System,
    values: Vector,
    tolerance: Tolerance,
    ledger: Ledger,
    solve: Callable[[System, Tolerance], Certificate],
) -> Iterator[Certificate]:
    """Ever closer ones, from a rough idea of the values."""
    finer = Tolerance(tolerance.absolute / 10, tolerance.relative / 10)
    for hurry in (*_LEADING, *_HURRIES):
        search = _hurried(system, values, hurry, ledger)
        values, chosen = search.values, search.space.chosen
        if hurry in _LEADING:
            continue
        make_proper(system, chosen)
        earned = solve(system.following(chosen), Tolerance(relative=max(hurry, 1e-14)))
        merged = quotient(system, ~system.equations.terminal, head=_levels(system, earned, hurry))
        best = solve(merged.system, finer)
        with np.errstate(invalid="ignore"):
            above = (best.values + best.bounds)[merged.group] - earned.values
        bounds = np.maximum(above, earned.bounds) * (1 + 1e-9) + 4 * ROUNDOFF * np.abs(
            earned.values
        )
        bounds[system.equations.terminal] = 0
        if np.isfinite(bounds).all():
            yield Certificate(earned.values, chosen, bounds)


def _hurried(system: System, values: Vector, hurry: float, ledger: Ledger) -> Search:
    # A discount would reward putting a loss off, so there the penalty must outweigh it.
    rewards = system.equations.rewards + 2 * hurry * np.minimum(values, 0)[system.pair_state]
    search = Search(system.replace(rewards=rewards, discount=1 - hurry), values.copy(), ledger)
    search.warm = hurry != _LEADING[0]
    converge(search, Target(NEGLIGIBLE, of_own=hurry / 10))
    search.sweep()
    return search


def _levels(system: System, earned: Certificate, hurry: float) -> NDArray[np.int32]:
    """For each state, the lowest of the run of nearly equal values that it is in."""
    states = np.flatnonzero(~system.equations.terminal)
    states = states[np.argsort(earned.values[states], kind="stable")]
    values = earned.values[states]
    with np.errstate(invalid="ignore"):
        begins = np.append(True, np.diff(values) > _LEVEL * hurry * np.abs(values[1:]))
    head = np.arange(system.n_states, dtype=np.int32)
    head[states] = states[begins][begins.cumsum() - 1]
    return head
