"""Gauss-Seidel backups of only the states whose successors have changed.

States are ranked outward from the ends, and a pass covers a window of layers that starts at the
nearest state still waiting. So values settle near the ends first, and are not passed outward again
and again before they have. Nothing here is trusted: a greedy sweep follows, and proves the bound.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from patchjit.graphs.reachability import Layers, search_back, steps_to_end
from patchjit.kernel import helper, kernel
from patchjit.kernel.instructions import lowest_bit
from patchjit.models.equations import Equations, System, prefetch_states
from patchjit.solvers.backup import best_on_leaving, value_on_leaving
from patchjit.solvers.search import Search
from patchjit.solvers.sweeps import typical
from patchjit.solvers.targets import Target, allowed_in

_FIRST_WINDOW = 32  # layers
_WIDENING = 8  # layers, each time that a change reaches back behind the window
_MOST_SWEEPS = 400  # backups of each state, beyond which policy iteration is cheaper
_MARGIN = 0.4  # of the residual wanted; a smaller change is not passed on
_OUTSTANDING = 1e-3  # of the largest change
_EDIT_SWEEPS = 3  # an edit that takes more work than this has spread wide
_LOCAL_SHARE = 0.02  # of the states; a change that starts from more is not local
_NEAREST, _ENTERED, _WINDOW, _STOP, _POSITION, _BACKUPS = range(6)


class _Front(NamedTuple):
    order: NDArray[np.uint32]
    depth: NDArray[np.int32]
    rank: NDArray[np.uint32]  # the inverse of `order`
    waiting: NDArray[np.bool_]  # by rank
    words: NDArray[np.uint64]  # the same memory, to look at eight ranks at once
    told: NDArray[np.float64]  # each value as its predecessors last heard of it
    held: NDArray[np.int64]  # the best pair in each rank's last backup, or -1
    cursor: NDArray[np.int64]  # indexed by the names above
    fixed: int  # the ranks below this keep their values


def pays_seldom(system: System) -> bool:
    """Whether no step costs, and most pay nothing."""
    lowest, highest, _ = system.reward_range
    paying = np.count_nonzero(system.equations.rewards) if lowest == 0 < highest else system.n_pairs
    return bool(10 * paying < system.n_pairs)


def outward_order(search: Search) -> Layers:
    """The terminal states, and then the others, outward from where good policies lead.

    That is where rewards are paid, if they seldom are; or else the ends; or else
    the best state.
    """
    system, ends = search.system, search.equations.terminal

    def search_all(roots: Any) -> Layers:
        return search_back(system, roots, everywhere=True)

    def from_rewards() -> Layers:
        paying = np.unique(system.pair_state[system.equations.rewards > 0])
        order, depth, _ = search_all(paying)
        order = np.append(order[ends[order]], order[~ends[order]])
        return Layers(order, np.where(ends, np.int32(0), depth + 1), system.n_terminal)

    if system.has_terminal and pays_seldom(system):
        return system.remembered("from rewards", from_rewards)
    if system.equations.discount == 1:
        return steps_to_end(system)
    roots = ends.nonzero()[0] if system.has_terminal else [search.values.argmax()]
    return system.remembered("outward", lambda: search_all(roots))


def _new_front(search: Search, hold_roots: bool) -> _Front:
    order, depth, roots = outward_order(search)
    count, fixed = len(order), roots if hold_roots else 0
    rank, words = np.empty(count, np.uint32), np.zeros(count // 8 + 1, np.uint64)
    _invert(order, rank)
    cursor = np.array([fixed, fixed, _FIRST_WINDOW, 0, 0, 0])
    return _Front(
        order,
        depth,
        rank,
        words.view(np.bool_),
        words,
        search.space.spare,
        np.full(count, -1),
        cursor,
        fixed,
    )


def solve_outward(search: Search, target: Target) -> None:
    """Replace the values with ones worked out from the ends, or from the best state's value."""
    search.ledger.enter("outward")
    system, values, search.warm = search.system, search.values, True
    front, earlier = _new_front(search, hold_roots=True), values.copy()
    # Rough values for all come first, since a state may lead far beyond the window.
    while front.cursor[_ENTERED] < system.n_states and search.call_budget > 0:
        front.cursor[_BACKUPS] = 0
        _enter(search.equations, values, front, 2**30, search.call_budget)
        search.ledger.spend(front.cursor[_BACKUPS])
    front.cursor[_ENTERED] = front.fixed
    settled = _run(search, front, 0.0, target, _sweeps_worth_making(front))
    if not settled and not system.has_terminal:
        values[:] = earlier
    search.sweep()


def _sweeps_worth_making(front: _Front) -> int:
    return min(3 + int(front.depth[front.order[-1]]) // 2, _MOST_SWEEPS)


def spread_edit(search: Search, target: Target) -> bool:
    """Follow up the changes of the last greedy sweep, in a system with ends, if they are few.

    If they spread wide, the states beyond are worked out afresh: stale values would mislead.
    """
    target = _at_least(target, search.wanted(target))
    front = _front_of_changes(search, 0.0, target)
    if front is None:
        return False
    search.ledger.enter("edit")
    if not _run(search, front, 0.0, target, _EDIT_SWEEPS):
        front.cursor[_ENTERED] = max(front.cursor[_STOP], front.fixed)
        _run(search, front, 0.0, target, _sweeps_worth_making(front))
    search.sweep()
    return True


def spread_outliers(search: Search, target: Target) -> bool:
    """Follow up the changes that stand out, if they are few. False if that proves long work."""
    space = search.space
    offset = 0.0 if search.system.has_terminal else typical(space.values - space.swept)
    target = _at_least(
        target, max(search.wanted(target), _OUTSTANDING * search.outstanding(target))
    )
    front = _front_of_changes(search, offset, target)
    if front is None:
        return True
    settled = _run(search, front, offset, target, 1)
    search.sweep()
    return settled


def _at_least(target: Target, residual: float) -> Target:
    return target._replace(absolute=max(target.absolute, residual))


def _front_of_changes(search: Search, offset: float, target: Target) -> _Front | None:
    """Undo the last greedy sweep, and have the states that it moved wait; None if they are many."""
    system, space = search.system, search.space
    moved = np.empty(int(_LOCAL_SHARE * system.n_states) + 16, np.uint32)
    count = _find_moved(space.values, space.swept, offset, target, moved)
    if count == len(moved):
        return None
    front = _new_front(search, hold_roots=system.has_terminal)
    front.cursor[_ENTERED] = system.n_states
    space.values[:] = front.told[:] = space.swept
    front.waiting[front.rank[moved[:count]]] = True
    return front


def _run(search: Search, front: _Front, offset: float, target: Target, sweeps: int) -> bool:
    """Whether it settles without more than ``sweeps`` backups for each state entered."""
    system, cursor = search.system, front.cursor
    graph, spent = system.predecessors, 0
    while cursor[_NEAREST] < system.n_states:
        entered = max(int(cursor[_ENTERED]), min(1000, system.n_states))
        allowance = sweeps * system.n_pairs * entered // system.n_states - spent
        budget = min(allowance, search.call_budget)
        if budget <= 0:
            return False
        cursor[_BACKUPS] = 0
        _advance(search.equations, search.values, front, graph, offset, target, budget)
        spent += int(cursor[_BACKUPS])
        search.ledger.spend(cursor[_BACKUPS])
    return True


@kernel
def _invert(order: Any, rank: Any) -> None:
    for position in range(len(order)):
        rank[order[position]] = position


@kernel
def _find_moved(values: Any, earlier: Any, offset: float, target: Target, moved: Any) -> int:
    count = 0
    for state in range(len(values)):
        change = abs(values[state] - earlier[state] - offset)
        if change > 0.95 * allowed_in(target, state, values[state]) and count < len(moved):
            moved[count] = state
            count += 1
    return count


@helper(inline=True)
def _next_waiting(words: Any, position: int, stop: int) -> int:
    while position < stop:
        word = words[uint64(position >> 3)] >> uint64(8 * (position & 7))
        if word:
            return min(position + (lowest_bit(word) >> 3), stop)
        position = (position | 7) + 1
    return stop


@kernel
def _enter(equations: Equations, values: Any, front: _Front, deepest: int, budget: int) -> None:
    """Estimate the states down to a depth from those ranked before."""
    position, backups = front.cursor[_ENTERED], front.cursor[_BACKUPS]
    while position < len(values) and backups < budget:
        prefetch_states(equations, front.order, position)
        state = uint64(front.order[position])
        if front.depth[state] > deepest:
            break
        value, _ = best_on_leaving(equations, state, values, front.rank, position, 0.0)
        values[state] = front.told[state] = value
        front.waiting[position] = True
        backups += equations.first_pair[state + uint64(1)] - equations.first_pair[state]
        position += 1
    front.cursor[_ENTERED], front.cursor[_BACKUPS] = position, backups


@helper
def _beyond(front: _Front, deepest: int) -> int:
    """The first rank that lies deeper."""
    low, high = 0, len(front.order)
    while low < high:
        middle = (low + high) >> 1
        if front.depth[front.order[middle]] <= deepest:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _advance(
    equations: Equations,
    values: Any,
    front: _Front,
    graph: Any,
    offset: float,
    target: Target,
    budget: int,
) -> None:
    """Make passes until no state waits or the budget is spent, which may be in mid-pass."""
    cursor, words, count = front.cursor, front.words, len(values)
    while cursor[_BACKUPS] < budget:
        if cursor[_POSITION] >= cursor[_STOP]:
            nearest = cursor[_NEAREST] = _next_waiting(words, cursor[_NEAREST], count)
            if nearest == count:
                return
            deepest = front.depth[front.order[nearest]] + cursor[_WINDOW]
            _follow_waiting(equations, values, front, offset)
            _enter(equations, values, front, deepest + 1, budget)
            cursor[_POSITION], cursor[_STOP] = nearest, _beyond(front, deepest)
        nearest, stop, backups = cursor[_NEAREST], cursor[_STOP], cursor[_BACKUPS]
        position = _next_waiting(words, cursor[_POSITION], stop)
        while position < stop and backups < budget:
            while position < stop and front.waiting[uint64(position)] and backups < budget:
                prefetch_states(equations, front.order, position)
                state = uint64(front.order[uint64(position)])
                value, pair = best_on_leaving(equations, state, values, front.rank, -1, offset)
                values[state], front.held[uint64(position)] = value, pair
                backups += equations.first_pair[state + uint64(1)] - equations.first_pair[state]
                unnoticed = _MARGIN * allowed_in(target, state, value)
                if abs(value - front.told[state]) > max(
                    unnoticed, equations.precision * abs(value)
                ):
                    front.told[state] = value
                    nearest = min(nearest, _tell_predecessors(front, graph, state))
                front.waiting[uint64(position)] = False
                position += 1
            position = _next_waiting(words, position, stop)
        if nearest < cursor[_NEAREST]:
            cursor[_WINDOW] += _WIDENING
        cursor[_NEAREST], cursor[_POSITION], cursor[_BACKUPS] = nearest, position, backups


@helper
def _follow_waiting(equations: Equations, values: Any, front: _Front, offset: float) -> None:
    """A cheap pass over the last window, by the pairs that were best. Every state still waits."""
    stop, backups = front.cursor[_STOP], 0
    position = _next_waiting(front.words, front.cursor[_NEAREST], stop)
    while position < stop:
        while position < stop and front.waiting[uint64(position)]:
            state, pair = uint64(front.order[uint64(position)]), front.held[uint64(position)]
            if pair >= 0:
                values[state] = value_on_leaving(
                    equations, state, uint64(pair), values, front.rank, -1, offset
                )
                backups += 1
            position += 1
        position = _next_waiting(front.words, position, stop)
    front.cursor[_BACKUPS] += backups


@helper(inline=True)
def _tell_predecessors(front: _Front, graph: Any, state: Any) -> int:
    """Mark them as waiting. Returns the least rank among those that may change."""
    nearest = len(front.order)
    for index in range(uint64(graph.first[state]), uint64(graph.first[state + uint64(1)])):
        rank = int64(front.rank[uint64(graph.states[index])])
        front.waiting[uint64(rank)] = True
        nearest = min(nearest, rank if rank >= front.fixed else nearest)
    return nearest
