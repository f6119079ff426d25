"""Average reward per step, through a series of discounted problems."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from patchjit.models.equations import System, Vector
from patchjit.solvers.automatic.strategy import converge, sweep_while_fast
from patchjit.solvers.ledger import Ledger
from patchjit.solvers.newton import damped
from patchjit.solvers.search import Search
from patchjit.solvers.targets import Target

_LEAKS = (1e-3, 1e-6, 1e-6, 1e-8, 1e-8, 1e-10, 1e-10, 1e-12)
_FOR_EVER = 1e30  # steps


def find_gain(
    system: System, ledger: Ledger, aim: Target | None = None
) -> Iterator[tuple[Vector, float, Search]]:
    """Ever better relative values, each with the change that one undiscounted sweep makes.

    Within any set of states that cannot be left, the best average reward lies between the least
    and the greatest change, give or take the rounding that comes with them. With an ``aim``,
    whose ``of_least`` is a share of the gain, plain sweeps come first.
    """
    undiscounted, relative = system.replace(discount=1.0), np.zeros(system.n_states)
    if aim and not system.has_terminal:
        search = Search(undiscounted, relative.copy(), ledger)
        # A change common to all states would add up for ever, so the values' size is the gain's.
        search.status["reach"], target = _FOR_EVER, Target(aim.absolute, aim.of_least / _FOR_EVER)
        sweep_while_fast(search, target)
        if search.reached(target):
            yield search.values - search.space.swept, search.rounding, search
    scale = max(-system.reward_range.lowest, system.reward_range.highest, 0.0)
    for leak in _LEAKS:
        if relative.any():
            search = damped(system, relative, leak, ledger)
        else:
            search = Search(system.replace(discount=1 - leak), relative, ledger)
        converge(search, Target(scale * leak / 10))
        relative = search.values
        check = Search(undiscounted, relative.copy(), ledger)
        check.sweep()
        yield check.values - relative, check.rounding, check
