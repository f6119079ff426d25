"""Modified policy iteration on a packed copy of one component, by Gauss-Seidel sweeps.

A round is a greedy sweep and some sweeps of its policy. The copy lies in the order of the sweeps,
with staying put solved for and the values of other components taken into the rewards.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from patchjit.graphs.quotient import OUTSIDE
from patchjit.kernel import helper
from patchjit.models.equations import (
    Equations,
    System,
    Vector,
    entries_of,
    pairs_of,
    prefetch_states,
)
from patchjit.solvers.automatic.anderson import KEPT, History, extrapolate, new_history
from patchjit.solvers.targets import Target, allowed_in

WORKING, SOLVED, SLOW = range(3)
_FOLLOWS, _MOST_FOLLOWS = 8, 32  # sweeps of the policy in a round: usually, and in a slow one
_PLAIN_ROUNDS = 8  # a quick component needs no more, and acceleration would only slow it
_FEWEST_ROUNDS = 64  # about what another strategy costs on a large component
_HANDOVER_WORK = 100_000  # states times rounds; and on a small one
_MARGIN = 0.5  # of the residual allowed

_PROGRESS = np.dtype(
    [
        ("rounds", np.int64),  # made of the component in hand
        ("follows", np.int64),
        ("excess", np.float64),  # its least residual so far, as a multiple of that allowed
        ("earlier", np.float64),  # the same when half as many rounds were made
        ("backups", np.int64),
    ]
)


class _Rows(NamedTuple):
    """Row ``i`` is worth ``constants[i]`` plus its entries, from ``stops[i]`` to the next stop."""

    constants: Vector
    stops: NDArray[np.uint32]
    columns: NDArray[np.uint32]
    weights: Vector


class Packed(NamedTuple):
    """Room for the largest component. Vectors are by place in the order of the sweeps."""

    place: NDArray[np.int32]  # (S,) OUTSIDE but while a component is being copied
    last_pair: NDArray[np.uint32]  # where each member's pairs stop
    pairs: _Rows
    policy: _Rows
    values: Vector
    before: Vector  # the values when the round began
    allowed: Vector  # the residual, whatever the value
    history: History
    progress: Any  # (1,) of _PROGRESS


def new_packed(system: System, states: int, pairs: int) -> Packed:
    def rows(count: int) -> _Rows:
        entries = min(count * system.equations.longest_row, system.equations.n_transitions)
        offsets, columns = np.empty(count + 1, np.uint32), np.empty(entries, np.uint32)
        offsets[0] = 0
        return _Rows(np.empty(count), offsets, columns, np.empty(entries))

    return Packed(
        np.full(system.n_states if states else 0, OUTSIDE, np.int32),
        np.empty(states, np.uint32),
        rows(pairs),
        rows(states),
        *np.empty((3, states)),
        new_history(states),
        np.zeros(1, _PROGRESS),
    )


@helper(inline=True)
def work_on(
    equations: Equations,
    target: Target,
    members: Any,
    values: Any,
    warm: bool,
    packed: Packed,
    budget: int,
) -> int:
    """Until the component is ``SOLVED``, proves ``SLOW``, or is still ``WORKING`` at a budget."""
    progress, count, outcome = packed.progress[0], len(members), WORKING
    history = packed.history.status[0]
    if progress.rounds == 0:
        _pack(equations, target, members, values, warm, packed)
        progress.excess, progress.follows, history.kept = np.inf, 0, -1
    share, limit = max(target.of_own, equations.precision), _FEWEST_ROUNDS + _HANDOVER_WORK // count
    own = packed.values[:count]
    while outcome == WORKING and progress.backups < budget:
        excess = _improve(packed, own, share)
        rounds = progress.rounds = progress.rounds + 1
        progress.excess = min(progress.excess, excess)
        progress.backups += packed.last_pair[count - 1]
        if excess <= _MARGIN:
            outcome = SOLVED
            break
        if history.kept == KEPT:
            progress.follows = min(2 * progress.follows, _MOST_FOLLOWS)
        elif progress.follows < _FOLLOWS:
            progress.follows += 2
        follows = min(progress.follows, max(budget - progress.backups, 0) // count)
        for _ in range(follows):
            _follow(packed.policy, own)
        progress.backups += follows * count
        if rounds > _PLAIN_ROUNDS:
            extrapolate(packed.history, own, packed.before, packed.allowed, share)
        if rounds & (rounds - 1) == 0:
            doublings = 2 * (limit - rounds) / rounds
            outlook = progress.excess * (progress.excess / progress.earlier) ** doublings
            if rounds >= limit or (
                rounds > max(limit // 8, 2 * _PLAIN_ROUNDS) and not outlook <= _MARGIN
            ):
                outcome = SLOW
            progress.earlier = progress.excess
    for place in range(count):
        values[members[place]] = (
            own[place] if outcome == SOLVED or abs(own[place]) < np.inf else 0.0
        )
    if outcome != WORKING:
        progress.rounds = 0
    return outcome


@helper(inline=True)
def _pack(
    equations: Equations, target: Target, members: Any, values: Any, warm: bool, packed: Packed
) -> None:
    """Unless ``warm``, every member starts from the value nearest 0 that the component leads to."""
    constants, stops, columns, weights = packed.pairs
    discount, level, row, size = equations.discount, np.inf, uint64(0), uint64(0)
    for place in range(len(members)):
        packed.place[members[place]] = place
    for place in range(len(members)):
        state = members[place]
        prefetch_states(equations, members, place)
        for pair in pairs_of(equations, state):
            begin, away, outside = size, 0.0, 0.0
            for entry in entries_of(equations, pair):
                successor, weight = equations.successors[entry], equations.probabilities[entry]
                column = packed.place[successor]
                if column == OUTSIDE:
                    outside += weight * values[successor]
                    level = values[successor] if abs(values[successor]) < abs(level) else level
                columns[size], weights[size] = column, weight
                size += uint64((column != OUTSIDE) & (column != place))
                away += weight if column != place else 0.0
            repeats = 1 / (1 - discount + discount * away)
            for entry in range(begin, size):
                weights[entry] *= discount * repeats
            if repeats < np.inf:
                constants[row] = (equations.rewards[pair] + discount * outside) * repeats
                row += uint64(1)
            else:
                size = begin
            stops[row] = size
        packed.last_pair[place] = row
    for place in range(len(members)):
        packed.place[members[place]] = OUTSIDE
        packed.allowed[place] = allowed_in(target, members[place], 0.0)
        packed.values[place] = values[members[place]] if warm or level == np.inf else level


@helper(inline=True)
def _improve(packed: Packed, values: Any, share: float) -> float:
    """Returns the largest change, as a multiple of the residual allowed."""
    (constants, stops, columns, weights), policy = packed.pairs, packed.policy
    excess, row, entry, size = 0.0, uint64(0), uint64(0), uint64(0)
    for place in range(len(values)):
        best, chosen = -np.inf, row
        while row < packed.last_pair[place]:
            value, stop = constants[row], stops[row + uint64(1)]
            while entry < stop:
                value += weights[entry] * values[columns[entry]]
                entry += uint64(1)
            best, chosen = max(best, value), row if value > best else chosen
            row += uint64(1)
        change, allowed = abs(best - values[place]), max(packed.allowed[place], share * abs(best))
        if change > excess * allowed:
            excess = change / allowed
        packed.before[place], values[place] = values[place], best
        copied, stop = uint64(stops[chosen]), stops[chosen + uint64(1)]
        while copied < stop:
            policy.columns[size], policy.weights[size] = columns[copied], weights[copied]
            copied, size = copied + uint64(1), size + uint64(1)
        policy.constants[place], policy.stops[place + 1] = constants[chosen], size
    return excess


@helper(inline=True)
def _follow(policy: _Rows, values: Any) -> None:
    constants, stops, columns, weights = policy
    entry = uint64(0)
    for place in range(len(values)):
        value, stop = constants[place], stops[place + 1]
        while entry < stop:
            value += weights[entry] * values[columns[entry]]
            entry += uint64(1)
        values[place] = value
