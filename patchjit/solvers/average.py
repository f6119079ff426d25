"""``solve_average``: the best long-run reward per step."""

from __future__ import annotations

from typing import Any

import numpy as np

from patchjit.chains.policies import actions_of
from patchjit.checks import check_threads, positive_number, signed
from patchjit.errors import ConvergenceError, ModelError
from patchjit.graphs.reachability import search_back
from patchjit.models.equations import system_of
from patchjit.models.mdp import MDP
from patchjit.solvers.exact import DEFAULT_TOLERANCE
from patchjit.solvers.gain import find_gain
from patchjit.solvers.proofs import Tolerance
from patchjit.solvers.results import AverageSolution
from patchjit.solvers.search import Ledger, Search


def solve_average(
    mdp: MDP, *, tol: float | None = None, threads: int | None = None, progress: bool | None = None
) -> AverageSolution:
    """The best average reward per step, within ``tol``. The model's discount is ignored.

    From every state, both the optimum and what the policy earns are within ``error_bound`` of
    ``gain``. A model in which the best average depends on where it starts is refused.

    >>> round(pj.solve_average(domains.car_replacement(), tol=1e-8).gain, 6)
    -150.945836
    """
    tolerance = DEFAULT_TOLERANCE if tol is None else Tolerance(positive_number("tol", tol))
    ledger = Ledger(check_threads(threads), None, progress)
    system, best = system_of(mdp), np.inf
    with ledger.progress:
        for gains, rounding, check in find_gain(system, ledger):
            gain = float(gains.min() + gains.max()) / 2
            bound = float(gains.max() - gains.min()) / 2 + 2 * rounding
            best = min(best, bound)
            if bound <= tolerance.allowed(abs(gain) - bound):
                bias = check.space.swept[: mdp.n_states]
                return AverageSolution(
                    mdp=mdp,
                    gain=signed(mdp, gain),
                    bias=signed(mdp, bias if system.has_terminal else bias - bias[0]),
                    policy=actions_of(mdp, check.space.chosen),
                    error_bound=bound,
                    backups=ledger.backups,
                )
            _refuse_multichain(mdp, check, gains, bound)
    allowed = tolerance.allowed(abs(gain))
    raise ConvergenceError(
        f"cannot prove an error of {allowed:.2g}: the best bound is {best:.2g}; raise tol"
    )


def _refuse_multichain(mdp: MDP, check: Search, gains: Any, bound: float) -> None:
    """Raise if one state must stay where the gains are low, and another can where they are high."""
    system, margin = check.system, bound / 2
    if margin < 4 * check.rounding:
        return
    poor = search_back(system, np.flatnonzero(gains > gains.min() + margin)).depth < 0
    chain = system.following(check.space.chosen)
    rich = search_back(chain, np.flatnonzero(gains < gains.max() - margin)).depth < 0
    if poor.any() and rich.any():
        places = [
            f"about {signed(mdp, gains[state]):.4g} "
            + (f"from {mdp.states.describe(state)}" if state < mdp.n_states else "after ending")
            for state in (int(rich.argmax()), int(poor.argmax()))
        ]
        raise ModelError(
            f"the model is multichain: the best average is {' but '.join(places)}. "
            "Solve the parts apart, or use a discount near 1"
        )
