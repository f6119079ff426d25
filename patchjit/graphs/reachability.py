"""Graph searches over a system: what can reach its terminal states, and what can avoid them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from patchjit.kernel import kernel
from patchjit.models.equations import Equations, System

Mask = NDArray[np.bool_]


class Layers(NamedTuple):
    order: NDArray[np.uint32]  # the states that can reach a root, nearest first
    depth: NDArray[np.int32]  # (S,) the fewest steps to a root, or -1
    roots: int  # how many of `order` they are


def search_back(system: System, roots: Any, everywhere: bool = False) -> Layers:
    """Breadth first from the roots; then, if asked, on from each state still unseen."""
    depth = np.full(system.n_states, -1, np.int32)
    order = np.empty(system.n_states, np.uint32)
    depth[roots], order[: len(roots)] = 0, roots
    count = _search_back(*system.predecessors, order, depth, len(roots), everywhere)
    return Layers(order[:count], depth, len(roots))


@kernel
def _search_back(
    first: Any, sources: Any, order: Any, depth: Any, count: int, everywhere: bool
) -> int:
    unseen = 0
    for head in range(len(order)):
        if head == count:
            if not everywhere:
                break
            while depth[unseen] >= 0:
                unseen += 1
            depth[unseen], order[count] = depth[order[head - 1]] + 1, unseen
            count += 1
        state = uint64(order[head])
        for index in range(uint64(first[state]), uint64(first[state + uint64(1)])):
            source = uint64(sources[index])
            if depth[source] < 0:
                depth[source], order[uint64(count)] = depth[state] + 1, source
                count += 1
    return count


def steps_to_end(system: System) -> Layers:
    """Outward from the terminal states."""
    if system.layers is not None and system.has_terminal and system.equations.discount == 1:
        return system.layers
    return search_back(system, system.equations.terminal.nonzero()[0])


def layers_of(system: System, values: NDArray[np.float64]) -> Layers:
    """Every state, outward from where good policies lead: the ends, or else the best state."""
    if system.layers is None:
        roots = system.equations.terminal.nonzero()[0] if system.has_terminal else [values.argmax()]
        system.layers = search_back(system, roots, everywhere=True)
    return system.layers


def make_proper(system: System, chosen: NDArray[np.int64]) -> None:
    """Where the chosen pairs can never end, choose a pair that steps nearer to an end."""
    stuck = np.flatnonzero(steps_to_end(system.following(chosen)).depth < 0)
    if len(stuck):
        choose_progress(system.equations, steps_to_end(system).depth, stuck, chosen)


@kernel
def choose_progress(equations: Equations, depth: Any, states: Any, chosen: Any) -> None:
    """Of the pairs that can lead to a lesser depth, the one whose mean depth is least."""
    for state in states:
        least = np.inf
        for pair in range(equations.first_pair[state], equations.first_pair[state + 1]):
            nearer, mean = False, 0.0
            for entry in range(equations.row_start[pair], equations.row_stop[pair]):
                after, weight = depth[equations.successors[entry]], equations.probabilities[entry]
                nearer |= 0 <= after < depth[state] and weight > 0
                mean += weight * (after if after >= 0 else len(depth))
            if nearer and mean < least:
                least, chosen[state] = mean, pair


def withdraw(system: System, kept: Mask, lost: Mask) -> None:
    """Drop from ``kept`` the pairs that can reach a lost state. A state left with none is lost."""
    remaining = np.bincount(system.pair_state[kept], minlength=system.n_states)
    stack = np.empty(system.n_states, np.int64)
    count = np.count_nonzero(lost)
    stack[:count] = np.flatnonzero(lost)
    _withdraw(*system.inverse, system.pair_state, kept, lost, remaining, stack, int(count))


@kernel
def _withdraw(
    first: Any, pairs: Any, owner: Any, kept: Any, lost: Any, remaining: Any, stack: Any, count: int
) -> None:
    while count > 0:
        count -= 1
        state = stack[count]
        for index in range(first[state], first[state + 1]):
            pair = pairs[index]
            if kept[pair]:
                kept[pair] = False
                source = owner[pair]
                remaining[source] -= 1
                if remaining[source] == 0 and not lost[source]:
                    lost[source], stack[count] = True, source
                    count += 1


def avoid_dead_ends(system: System) -> tuple[Mask, Mask] | None:
    """The pairs that keep an end certain, and the states that have none; None if all pairs do."""
    layers = steps_to_end(system)
    if len(layers.order) == system.n_states:
        system.layers = layers
        return None
    kept = ~system.equations.terminal[system.pair_state]
    doomed = layers.depth < 0
    while True:
        withdraw(system, kept, doomed)
        pairs = np.flatnonzero(kept)
        safe = system.select(pairs, system.pair_state[pairs], terminal=system.equations.terminal)
        cut_off = steps_to_end(safe).depth < 0
        if not (cut_off & ~doomed).any():
            return kept, doomed
        doomed |= cut_off


def end_components(system: System, candidates: Mask) -> tuple[Mask, NDArray[np.int32]]:
    """The candidate pairs that some policy can repeat for ever, and each state's component.

    Inside a component those pairs connect every state to every other, and never lead out.
    A component is named by one of its states, and a state in none by itself.
    """
    kept = candidates.copy()
    component = np.arange(system.n_states, dtype=np.int32)
    work = np.empty((5, system.n_states), np.int64)
    while kept.any():
        work[0] = 0
        _strong_components(system.equations, kept, component, *work)
        if not _drop_leaving(system.equations, kept, component):
            break
        if kept.any():
            lost = np.ones(system.n_states, np.bool_)
            lost[system.pair_state[kept]] = False
            withdraw(system, kept, lost)
        component[:] = np.arange(system.n_states)
    return kept, component


@kernel
def _strong_components(
    equations: Equations,
    kept: Any,
    component: Any,
    low: Any,
    waiting: Any,
    path: Any,
    next_pair: Any,
    next_entry: Any,
) -> None:
    """Tarjan's search. ``low`` is 0 for an unseen state, and above all others for a finished one.

    A state's number is its place in ``waiting``, from 1.
    """
    finished = len(low) + 1
    n_waiting = 0
    for root in range(len(low)):
        if low[root] > 0:
            continue
        top, path[0] = 0, root
        while top >= 0:
            state = path[top]
            if low[state] == 0:
                waiting[n_waiting] = state
                n_waiting += 1
                low[state], next_pair[top], next_entry[top] = (
                    n_waiting,
                    equations.first_pair[state],
                    0,
                )
            pair, entry, child = next_pair[top], next_entry[top], -1
            while child < 0 and pair < equations.first_pair[state + 1]:
                index = equations.row_start[pair] + entry
                if not kept[pair] or index >= equations.row_stop[pair]:
                    pair, entry = pair + 1, 0
                elif equations.probabilities[index] == 0:
                    entry += 1
                elif low[equations.successors[index]] == 0:
                    child = int64(equations.successors[index])  # looked at again on return
                else:
                    low[state] = min(low[state], low[equations.successors[index]])
                    entry += 1
            if child >= 0:
                next_pair[top], next_entry[top] = pair, entry
                top += 1
                path[top] = child
                continue
            top -= 1
            if waiting[low[state] - 1] == state:
                while low[state] != finished:
                    n_waiting -= 1
                    low[waiting[n_waiting]], component[waiting[n_waiting]] = finished, state


@kernel
def _drop_leaving(equations: Equations, kept: Any, component: Any) -> bool:
    dropped = False
    for state in range(len(component)):
        for pair in range(equations.first_pair[state], equations.first_pair[state + 1]):
            entry = equations.row_start[pair]
            while kept[pair] and entry < equations.row_stop[pair]:
                outside = component[equations.successors[entry]] != component[state]
                if outside and equations.probabilities[entry] > 0:
                    kept[pair], dropped = False, True
                entry += 1
    return dropped
