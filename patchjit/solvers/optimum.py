"""The whole route from equations to certified values, which ``solve`` and ``evaluate`` share."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from patchjit.checks import signed
from patchjit.errors import ConvergenceError, ModelError
from patchjit.graphs.reachability import reachable_from
from patchjit.models.equations import System, Vector, start_states
from patchjit.models.mdp import MDP
from patchjit.solvers.certify import Certificate
from patchjit.solvers.ledger import Ledger
from patchjit.solvers.proving import Attempt, Proof, by_default, first_target
from patchjit.solvers.search import Search
from patchjit.solvers.targets import Target
from patchjit.solvers.tolerance import DEFAULT_RTOL, Tolerance, tolerance_of
from patchjit.solvers.total import Reduction

REMEDY = "use a discount below 1, a horizon (solve_horizon) or average reward (solve_average)"


class Request(NamedTuple):
    """How a system is to be solved."""

    tolerance: Tolerance
    ledger: Ledger
    attempt: Attempt = by_default
    start: Callable[[Reduction], Vector] | None = None
    warm: bool = False
    aim: Tolerance | None = None  # a finer tolerance to try for first
    own_target: Target | None = None  # at which the method is to stop, whatever the bounds


class Optimum(NamedTuple):
    certificate: Certificate
    converged: bool


def optimise(mdp: MDP, system: System, request: Request) -> Optimum:
    """For a model's own system, or that of one of its chains."""
    try:
        return _optimise(mdp, system, request)
    except ConvergenceError:
        unreached = ~(reachable_from(system, start_states(mdp)) | system.equations.terminal)
        if not unreached.any():
            raise
    reached = system.replace(terminal=system.equations.terminal | unreached)
    certificate, _ = _optimise(mdp, reached, request)
    certificate.values[unreached], certificate.bounds[unreached] = np.nan, np.inf
    return Optimum(certificate, False)


def _optimise(mdp: MDP, system: System, request: Request) -> Optimum:
    must_end = mdp.must_end and mdp.discount == 1
    reduction = Reduction(system, signed(mdp, math.inf) if must_end else 0.0)
    if mdp.discount == 1:
        request.ledger.enter("graph")
    rest = reduction.system
    values = request.start(reduction) if request.start else np.zeros(rest.n_states)
    if rest.n_terminal == rest.n_states:
        nothing = Certificate(values, rest.equations.first_pair[:-1].copy(), values.copy())
        certificate, complete = nothing, True
    else:
        proof = _prove(rest, values, request)
        certificate, complete = proof.best, proof.is_complete
        _clip(certificate.values, rest, reduction.prize)
    certificate = reduction.lift(certificate)
    if mdp.discount == 1 and not must_end:
        _refuse_divergence(mdp, certificate.values[: mdp.n_states])
    return Optimum(certificate, _judge(certificate, complete, rest, request))


def _prove(system: System, values: Vector, request: Request) -> Proof:
    ledger, proof = request.ledger, Proof(system, request.tolerance, request.ledger)
    search = Search(system, values, ledger, request.warm)
    if request.own_target:
        proof.attempt(search, request.attempt, request.own_target, once=True)
        return proof
    target = first_target(system, request.aim or request.tolerance)
    if values.any():
        # A start far from the answer may drown it in rounding, or overflow.
        with contextlib.suppress(ConvergenceError):
            proof.attempt(search, request.attempt, target)
            proof.refine()
        if not proof.goes_on and proof.shortfall.digits < math.inf:
            return proof
        search = Search(system, np.zeros(system.n_states), ledger)
    proof.attempt(search, request.attempt, target)
    proof.refine()
    return proof


def _clip(values: Vector, system: System, prize: float | None) -> None:
    """To the range that the true values lie in, so that probabilities are probabilities."""
    lowest, highest, _ = system.reward_range
    limit = math.inf if prize is None else abs(prize)
    if lowest >= 0 or highest <= 0:
        values.clip(-limit if lowest < 0 else 0.0, limit if highest > 0 else 0.0, out=values)


def _refuse_divergence(mdp: MDP, values: Vector) -> None:
    for state in np.flatnonzero(~(values < np.inf) & (mdp.start > 0))[:1]:
        fault, cycle = "diverges", "and keep gaining"
        if np.isnan(values[state]):
            fault, cycle = "is undefined", "with gains and losses that cancel"
        raise ModelError(
            f"the total {fault}: from {mdp.states.describe(state)} a policy can cycle for ever "
            f"{cycle}; {REMEDY}"
        )


def _judge(certificate: Certificate, complete: bool, system: System, request: Request) -> bool:
    """Whether the answer has converged. One that falls short is refused, if it had every chance.

    Rounding may keep a small value short of a relative tolerance, but not the largest. With no
    tolerance given, only bounds that prove no digit at all are refused.
    """
    tolerance, ledger = request.tolerance, request.ledger
    if complete and tolerance == tolerance_of(None, None):
        return True
    values, _, bounds = certificate
    bound, largest = float(bounds.max()), np.abs(values).max(where=np.isfinite(values), initial=0)
    wanted = tolerance.absolute
    if tolerance.relative < math.inf:
        wanted = min(wanted, 2 * tolerance.relative * max(largest, 1e-280))
    if request.own_target or ledger.remaining < system.n_pairs + 6 * system.n_states:
        return complete and bound <= wanted
    if bound <= wanted or (
        complete and tolerance.absolute == math.inf and tolerance.relative > 1e-15
    ):
        return True
    if tolerance == tolerance_of(None, None) and bound <= max(largest / 10, DEFAULT_RTOL):
        return bound <= DEFAULT_RTOL
    reason = (
        f"the best bound is {bound:.2g}; raise {'tol' if wanted == tolerance.absolute else 'rtol'}"
    )
    if bound > largest / 10:
        reason = "policies take too long to end for 64-bit floats; use a discount or a horizon"
    raise ConvergenceError(f"cannot prove an error of {wanted:.2g}: {reason}")
