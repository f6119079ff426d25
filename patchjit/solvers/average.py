"""``solve_average``: the best long-run reward per step."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from patchjit.chains.policies import actions_of
from patchjit.checks import check_threads, signed
from patchjit.errors import ConvergenceError, ModelError
from patchjit.graphs.reachability import can_reach, reachable_from
from patchjit.models.equations import Mask, System, start_states, system_of
from patchjit.models.mdp import MDP
from patchjit.solvers.gain import find_gain
from patchjit.solvers.ledger import Ledger
from patchjit.solvers.results import AverageSolution
from patchjit.solvers.search import Search
from patchjit.solvers.sweeps import typical
from patchjit.solvers.targets import Target
from patchjit.solvers.tolerance import DEFAULT_RTOL, Tolerance, tolerance_of

_CANCELLED = 1e-3  # of a typical reward; a gain nearer 0 is taken to be a sum that cancels


def solve_average(
    mdp: MDP,
    *,
    tol: float | None = None,
    rtol: float | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> AverageSolution:
    """The best average reward per step. The model's discount is ignored.

    From every state in which the model may start, both the optimum and what the policy earns are
    within ``error_bound`` of ``gain``. ``tol`` is absolute, and ``rtol``, by default 1e-6, a share
    of the gain. A model in which the best average depends on the start, or on chance, is refused.

    >>> round(pj.solve_average(domains.car_replacement(), tol=1e-8).gain, 6)
    -150.945836
    """
    tolerance, system, starts = tolerance_of(tol, rtol), system_of(mdp), start_states(mdp)
    ledger = Ledger(check_threads(threads), None, progress)
    with ledger.progress:
        try:
            return _best_average(mdp, system, starts, tolerance, ledger)
        except (ConvergenceError, ModelError):
            ignored = ~reachable_from(system, starts) | system.equations.terminal
            if np.count_nonzero(ignored) == system.n_terminal:
                raise
        return _best_average(mdp, system.replace(terminal=ignored), starts, tolerance, ledger)


def _best_average(
    mdp: MDP, system: System, starts: Mask, tolerance: Tolerance, ledger: Ledger
) -> AverageSolution:
    (absolute, relative), closest, fault = tolerance, None, None
    aim = Target(0.0, 1.8 * relative) if relative < math.inf else Target(absolute / 2)
    for gains, rounding, check in find_gain(system, ledger, aim):
        least_size = _CANCELLED * _usual_reward(check)
        for low, high in _ranges(check, gains, starts):
            gain, bound = (low + high) / 2, (high - low) / 2 + 2 * rounding
            allowed = min(absolute, 2 * relative * max(abs(gain) - bound, least_size))
            if closest is None or bound < closest.error_bound or bound <= allowed:
                closest = _solution(mdp, check, gain, bound)
            if bound <= allowed:
                return closest
        fault = _refuse_multichain(mdp, check, gains, starts, bound) or fault
    assert closest is not None
    if tolerance == tolerance_of(None, None) and closest.error_bound <= DEFAULT_RTOL and not fault:
        return closest
    raise fault or ConvergenceError(
        f"cannot prove an error of {allowed:.2g}: the best bound is {closest.error_bound:.2g}; "
        "raise tol"
    )


def _usual_reward(check: Search) -> float:
    """In magnitude, among those that the policy collects; or if it collects none, among all."""
    rewards = check.equations.rewards
    for among in (rewards[check.space.chosen[~check.equations.terminal]], rewards):
        if among.any():
            return typical(np.abs(among[among != 0]))
    return 1.0


def _ranges(check: Search, gains: Any, starts: Mask) -> Any:
    """Bounds on the gain: from all states, which is quick; then from those that matter."""
    yield float(gains.min()), float(gains.max())
    if not starts.all():
        chain = check.system.following(check.space.chosen)
        visited, possible = (reachable_from(own, starts) for own in (chain, check.system))
        yield float(gains[visited].min()), float(gains[possible].max())


def _solution(mdp: MDP, check: Search, gain: float, bound: float) -> AverageSolution:
    bias = check.space.swept[: mdp.n_states]
    return AverageSolution(
        mdp=mdp,
        gain=signed(mdp, gain),
        bias=signed(
            mdp, bias if check.system.has_terminal and abs(gain) <= bound else bias - bias[0]
        ),
        policy=actions_of(mdp, check.space.chosen),
        error_bound=bound,
        backups=check.ledger.backups,
    )


def _refuse_multichain(
    mdp: MDP, check: Search, gains: Any, starts: Mask, bound: float
) -> ModelError | None:
    """If one state must stay where the gains are low, and another can where they are high.

    The error is raised if both are starts, and otherwise returned: a later policy may avoid one.
    """
    system, margin = check.system, bound / 2
    if margin < 4 * check.rounding:
        return None
    possible, chain = reachable_from(system, starts), system.following(check.space.chosen)
    poor = possible & ~can_reach(system, gains > gains[possible].min() + margin)
    rich = possible & ~can_reach(chain, gains < gains[possible].max() - margin)
    if not (poor.any() and rich.any()):
        return None
    states = [int((own.astype(int) * (1 + starts)).argmax()) for own in (rich, poor)]
    places = [
        f"about {signed(mdp, gains[state]):.4g} "
        + (f"from {mdp.states.describe(state)}" if state < mdp.n_states else "after ending")
        for state in states
    ]
    fault = ModelError(
        f"the model is multichain: the best average is {' but '.join(places)}. "
        "Solve the parts apart, or use a discount near 1"
    )
    if starts[states].all():
        raise fault
    return fault
