"""Average reward per step, through a series of discounted problems."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from patchjit.models.equations import System
from patchjit.solvers.automatic.strategy import converge
from patchjit.solvers.newton import damped
from patchjit.solvers.search import Ledger, Search
from patchjit.solvers.sweeps import Target

_LEAKS = (1e-3, 1e-6, 1e-6, 1e-8, 1e-8, 1e-10, 1e-10, 1e-12)


def find_gain(
    system: System, ledger: Ledger
) -> Iterator[tuple[NDArray[np.float64], float, Search]]:
    """Ever better relative values, each with the change that one undiscounted sweep makes.

    Within any set of states that cannot be left, the best average reward lies between the least
    and the greatest change, give or take the rounding that comes with them.
    """
    undiscounted = system.replace(discount=1.0)
    relative = np.zeros(system.n_states)
    scale = float(np.abs(system.equations.rewards).max(initial=0))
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
