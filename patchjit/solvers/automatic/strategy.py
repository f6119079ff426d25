"""The default strategy: a short list of stages, each of which gives way once it is slow.

A stage is chosen by the model's structure and by the progress seen, never by the clock.
"""

from __future__ import annotations

import math

import numpy as np

from patchjit.solvers.automatic.front import (
    outward_order,
    pays_seldom,
    solve_outward,
    spread_edit,
    spread_outliers,
)
from patchjit.solvers.automatic.topological import solve_by_components, sweep_in_order
from patchjit.solvers.newton import Newton, approach_by_discounts, may_linger, policy_iteration
from patchjit.solvers.search import Search
from patchjit.solvers.targets import Target

_SETUP_WORK = 400_000  # transitions; about what setting up any other method costs
_LINEAR_SWEEPS = 80  # about what policy iteration costs, in sweeps of one policy
_BETWEEN_STEPS = 4  # sweeps after each step of policy iteration, which carry its news further
_TRIAL_STEPS = 3  # of policy iteration; if as many choices still change, its news is creeping


def converge(search: Search, target: Target) -> None:
    system = search.system
    # Sweeps are slow to carry values far from the ends, but quick where a discounted chain mixes.
    worth_searching = system.is_sparse or system.equations.discount == 1
    (_follow_edit if worth_searching and system.has_terminal else sweep_while_fast)(search, target)
    if search.finished(target):
        return
    if not (worth_searching and solve_by_components(search, target, converge_as_one)):
        converge_as_one(search, target)


def converge_as_one(search: Search, target: Target) -> None:
    """For a model that is all, or mostly, one strongly connected component."""
    for stage in (
        _work_outward,
        sweep_while_fast,
        _sweep_in_place,
        _iterate_policies,
        _last_resorts,
    ):
        if not search.finished(target):
            stage(search, target)


def _is_sparse(search: Search) -> bool:
    return search.system.has_choices and search.system.is_sparse


def _follow_edit(search: Search, target: Target) -> None:
    if search.warm and search.residual == np.inf:
        search.sweep()
        if _is_sparse(search) and not search.finished(target):
            search.warm = spread_edit(search, target)


def _work_outward(search: Search, target: Target) -> None:
    system = search.system
    if not (_is_sparse(search) and (system.has_terminal or pays_seldom(system))):
        return
    if not search.warm:
        solve_outward(search, target)
    if not search.finished(target):
        spread_outliers(search, target)


def sweep_while_fast(search: Search, target: Target) -> None:
    """Modified policy iteration, for as long as it promises to be the quickest way."""
    search.ledger.enter("sweeps")
    system, status = search.system, search.status
    cheap = int(_SETUP_WORK / (system.n_states * (1 + system.row_length)))
    least, affordable = max(5, cheap), _LINEAR_SWEEPS + 2 * cheap
    while not search.finished(target) and search.residual > search.rounding / 4:
        spent = status["sweeps"]
        if spent >= least and search.residual < np.inf:
            outlook = search.residual * min(status["contraction"], 1) ** affordable
            if outlook > search.wanted(target) or spent > 3 * affordable + least:
                return
        search.iterate(target, max(least, int(status["effort"]) + 1))


def _sweep_in_place(search: Search, target: Target) -> None:
    if _is_sparse(search) and search.system.work < 2**31:
        search.ledger.enter("Gauss-Seidel")
        order = outward_order(search).order[search.system.n_terminal :]
        search.values[:] = search.estimate()
        sweep_in_order(search, target, order)
        search.sweep()


def _iterate_policies(search: Search, target: Target) -> None:
    search.ledger.enter("policy iteration")
    newton, sparse, changes = Newton(search), _is_sparse(search), []
    spreading = sparse
    while not search.finished(target) and newton.step(target):
        changes.append(int(search.status["changes"]))
        if spreading and changes[-1] and not search.finished(target):
            spreading = spread_outliers(search, target)
        for _ in range(_BETWEEN_STEPS if sparse else 0):
            if search.finished(target) or not search.status["changes"]:
                break
            search.sweep()
        creeping = len(changes) == _TRIAL_STEPS and 3 * changes[-1] > changes[0]
        if creeping and sparse and not search.warm and not search.finished(target):
            solve_outward(search, target)


def _last_resorts(search: Search, target: Target) -> None:
    if may_linger(search):
        search.ledger.enter("fading discounts")
        approach_by_discounts(search, target, converge_as_one)
    if not search.finished(target):
        search.ledger.enter("exact policy iteration")
        policy_iteration(search, target)
