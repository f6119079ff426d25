"""Solve one strongly connected component at a time, each after those that it leads to.

A state on no cycle takes one backup. A cycle is swept by itself, in the order of the search that
found it, and handed to another strategy if that is slow.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import int64, uint64

from patchjit.graphs.components import Components, strong_components
from patchjit.graphs.quotient import OUTSIDE, part_of
from patchjit.kernel import helper, kernel
from patchjit.models.equations import Equations, entries_of, pairs_of
from patchjit.solvers.backup import best_on_leaving
from patchjit.solvers.search import Search, Strategy
from patchjit.solvers.targets import Target, allowed_in

_LARGE = 10_000  # states; a component of more is sampled before it is swept
_SAMPLE = 256  # states
_TANGLED = 0.25  # the share of transitions against the order, from which sweeps gain little by it
_FEWEST_SWEEPS = 150  # about what another strategy costs on a large component
_HANDOVER_WORK = 1_000_000  # backups; and on a small one
_FIRST_PART, _LARGEST_PART = 64, 16_384  # states handed over at once, at least
_MARGIN = 0.5  # of the residual allowed

_PROGRESS = np.dtype(
    [
        ("component", np.int64),  # the next to solve
        ("sweeps", np.int64),  # made of it so far
        ("earlier", np.float64),  # its excess when half as many were made
        ("backups", np.int64),
    ]
)


def solve_by_components(search: Search, target: Target, strategy: Strategy) -> bool:
    """False, with nothing done, if the model is mostly one tangled component."""
    components = strong_components(search.system)
    first, tangled = components.first, _tangled(search, components)
    if any(2 * (first[c + 1] - first[c]) > len(components.order) for c in tangled):
        return False
    search.ledger.enter("components")
    search.residual, record = np.inf, np.zeros(1, _PROGRESS)
    progress, count, least = record[0], len(first) - 1, _FIRST_PART
    group = None
    while (at := int(progress["component"])) < count and search.call_budget > 0:
        stop = next((c for c in tangled if c >= at), count)
        arguments = (search.values, search.warm, record, stop, search.call_budget)
        slow = at == stop or _sweep_components(search.equations, target, components, *arguments)
        search.ledger.spend(progress["backups"])
        progress["backups"] = 0
        if slow:
            # Ever larger parts keep the number of handovers small.
            at = int(progress["component"])
            stop = min(int(first.searchsorted(first[at] + least)), count)
            group = np.full(len(search.values), OUTSIDE, np.int32) if group is None else group
            states = np.sort(components.order[first[at] : first[stop]])
            _hand_over(search, target, states, group, strategy)
            progress["component"], progress["sweeps"] = stop, 0
            least = min(2 * least, _LARGEST_PART)
    return True


def _tangled(search: Search, components: Components) -> list[int]:
    order, first = components
    large = np.flatnonzero(np.diff(first) > _LARGE).tolist() if len(order) > _LARGE else []
    if not large:
        return []
    place = np.full(len(search.values), -1, np.int32)
    place[order] = np.arange(len(order), dtype=np.int32)

    def share(component: int) -> float:
        members = order[first[component] : first[component + 1]]
        return _retreating(search.equations, members[:: len(members) // _SAMPLE].copy(), place)

    return [component for component in large if share(component) > _TANGLED]


@kernel
def _retreating(equations: Equations, states: Any, place: Any) -> float:
    against, total = 0.0, 0.0
    for state in states:
        for pair in pairs_of(equations, state):
            total += 1
            for entry in entries_of(equations, pair):
                later = place[equations.successors[entry]] > place[state]
                against += equations.probabilities[entry] * later
    return against / total


def _hand_over(search: Search, target: Target, states: Any, group: Any, strategy: Strategy) -> None:
    system = part_of(search.system, states, search.values, group)

    def restricted(vector: Any) -> Any:
        return np.append(vector[states], [0.0] * system.n_terminal) if len(vector) else vector

    part = Search(system, restricted(search.values), search.ledger, search.warm)
    strategy(part, target._replace(leeway=restricted(target.leeway)))
    search.values[states] = part.estimate()[: len(states)]


@kernel
def _sweep_components(
    equations: Equations,
    target: Target,
    components: Components,
    values: Any,
    warm: bool,
    record: Any,
    stop: int,
    budget: int,
) -> bool:
    """Work up to a component, or for a budget. Returns whether the one in hand is too slow."""
    (order, first), progress = components, record[0]
    component, sweeps, backups, slow = progress.component, progress.sweeps, 0, False
    while component < stop and backups < budget and not slow:
        members = order[first[uint64(component)] : first[uint64(component + 1)]]
        if len(members) == 1:
            state = uint64(members[0])
            values[state], _ = best_on_leaving(equations, state, values, order, -1, 0.0)
            component, backups = component + 1, backups + len(pairs_of(equations, state))
            continue
        if sweeps == 0 and not warm:
            _start_level(equations, members, values)
        excess, work = _sweep(equations, target, members, values)
        sweeps, backups = sweeps + 1, backups + work
        if excess <= _MARGIN:
            component, sweeps = component + 1, 0
        elif sweeps & (sweeps - 1) == 0:
            limit = _FEWEST_SWEEPS + _HANDOVER_WORK // work
            outlook = excess * (excess / progress.earlier) ** (2 * (limit - sweeps) / sweeps)
            slow = sweeps >= limit or (8 * sweeps >= limit and not outlook <= _MARGIN)
            progress.earlier = excess
    progress.component, progress.sweeps, progress.backups = component, sweeps, backups
    return slow


@helper
def _start_level(equations: Equations, members: Any, values: Any) -> None:
    """Give every member the value nearest 0 of those that the component leads to."""
    for state in members:
        values[state] = np.inf
    level = np.inf
    for state in members:
        for pair in pairs_of(equations, state):
            for entry in entries_of(equations, pair):
                value = values[equations.successors[entry]]
                level = value if abs(value) < abs(level) else level
    for state in members:
        values[state] = level if level < np.inf else 0.0


@helper
def _sweep(equations: Equations, target: Target, members: Any, values: Any) -> tuple[float, int]:
    """Returns the largest change, as a multiple of the residual allowed, and the backups made."""
    excess, backups = 0.0, 0
    for member in members:
        state = uint64(member)
        value, _ = best_on_leaving(equations, state, values, members, -1, 0.0)
        change, values[state] = abs(value - values[state]), value
        allowed = max(allowed_in(target, state, value), equations.precision * abs(value))
        if change > excess * allowed:
            excess = change / allowed
        backups += int64(len(pairs_of(equations, state)))
    return excess, backups
