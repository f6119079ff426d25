"""The matrix ``I - discount * P`` of a policy, and coarser ones that merge its states."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from patchjit.kernel import helper, kernel
from patchjit.kernel.instructions import prefetch
from patchjit.kernel.threads import run_blocks
from patchjit.models.equations import Equations, System, prefetch_row, row_mean

_STRONG = 0.25  # of a row's strongest link; a weaker one does not merge two rows
_LARGEST_GROUP = 4
_AHEAD = 8  # rows between asking for one and reading it


class Matrix(NamedTuple):
    """Row ``i`` takes ``x`` to ``leak[i] * x[i] + sum(weights * (x[i] - x[columns]))``.

    Nothing is negative, so no diagonal or pivot is ever found by a subtraction.
    """

    first: NDArray[np.int64]  # (n + 1,)
    middle: NDArray[np.int64]  # (n,) where a row's columns pass the diagonal
    columns: NDArray[np.uint32]
    weights: NDArray[np.float64]
    leak: NDArray[np.float64]
    diagonal: NDArray[np.float64]


def _new_matrix(count: int, entries: int) -> Matrix:
    offsets = np.zeros(count + 1, np.int64), np.empty(count, np.int64)
    return Matrix(*offsets, np.empty(entries, np.uint32), np.empty(entries), *np.empty((2, count)))


def policy_matrix(
    system: System, chosen: NDArray[np.int64], threads: int | None
) -> tuple[Matrix, NDArray[np.uint32]]:
    """The matrix over the free states, and the state of each row.

    A state comes after its likeliest successor, so a forward sweep all but solves a chain that
    mostly moves one way.
    """
    count, equations = system.n_states, system.equations
    likeliest, order = np.empty((2, count), np.uint32)
    size = (count, int(count * system.row_length), threads)
    entries = sum(run_blocks(_find_likeliest, *size, equations, chosen, likeliest))
    place = np.full(count, -1, np.int32)
    order = order[: _order_states(equations.terminal, likeliest, order, place)]
    matrix = _new_matrix(len(order), entries)
    _fill(equations, chosen, order, place, matrix)
    return matrix, order


@kernel
def _find_likeliest(first: int, stop: int, equations: Equations, chosen: Any, found: Any) -> int:
    """Each free state's likeliest other successor. Returns the number of transitions."""
    entries = 0
    for state in range(first, stop):
        ahead = min(state + _AHEAD, stop - 1)
        if not equations.terminal[ahead]:
            prefetch_row(equations, chosen[ahead])
        if equations.terminal[state]:
            continue
        pair, greatest, after = uint64(chosen[state]), 0.0, state
        entries += equations.row_stop[pair] - equations.row_start[pair]
        for entry in range(uint64(equations.row_start[pair]), uint64(equations.row_stop[pair])):
            successor = int64(equations.successors[entry])
            weight = equations.probabilities[entry] if successor != state else 0.0
            greatest, after = max(greatest, weight), successor if weight > greatest else after
        found[state] = after
    return entries


@kernel
def _order_states(terminal: Any, likeliest: Any, order: Any, place: Any) -> int:
    count = 0
    for origin in range(len(place)):
        state, begin = uint64(origin), count
        while place[state] < 0 and not terminal[state]:
            order[count], place[state] = state, count
            state, count = uint64(likeliest[state]), count + 1
        for step in range((count - begin) // 2):
            near, far = begin + step, count - 1 - step
            order[near], order[far] = order[far], order[near]
            place[order[near]], place[order[far]] = near, far
    return count


@helper(inline=True)
def _close_row(matrix: Matrix, row: int, stop: Any, leak: float) -> None:
    """Put the columns below the diagonal first."""
    columns, weights = matrix.columns, matrix.weights
    middle, total = uint64(matrix.first[row]), leak
    for entry in range(middle, stop):
        total += weights[entry]
        if columns[entry] < row:
            columns[entry], columns[middle] = columns[middle], columns[entry]
            weights[entry], weights[middle] = weights[middle], weights[entry]
            middle += uint64(1)
    matrix.middle[row], matrix.first[row + 1] = middle, stop
    matrix.leak[row], matrix.diagonal[row] = leak, total


@kernel
def _fill(equations: Equations, chosen: Any, order: Any, place: Any, matrix: Matrix) -> None:
    stop, last = uint64(0), len(order) - 1
    for row in range(len(order)):
        prefetch(chosen, order[min(row + 3 * _AHEAD, last)])
        prefetch(equations.row_start, chosen[order[min(row + 2 * _AHEAD, last)]])
        prefetch_row(equations, chosen[order[min(row + _AHEAD, last)]])
        pair, leak = uint64(chosen[order[row]]), 1 - equations.discount
        for entry in range(uint64(equations.row_start[pair]), uint64(equations.row_stop[pair])):
            column = place[equations.successors[entry]]
            weight = equations.discount * equations.probabilities[entry]
            if column < 0:
                leak += weight
            elif column != row:
                matrix.columns[stop], matrix.weights[stop] = column, weight
                stop += uint64(1)
        _close_row(matrix, row, stop, leak)


def weigh_by_visits(matrix: Matrix) -> NDArray[np.float64]:
    """Scale each row, in place, by the root of how much flows through it. Returns the scales.

    Without this, merged rows and the Krylov method both neglect the few states that all paths
    cross, and stall on chains that funnel.
    """
    scales = np.zeros(len(matrix.leak))
    _weigh(matrix, np.ones(len(scales)), scales)
    return scales


@kernel
def _weigh(matrix: Matrix, arriving: Any, scales: Any) -> None:
    for _ in range(2):
        for row in range(len(scales) - 1, -1, -1):
            visits, arriving[row] = arriving[row] / matrix.diagonal[row], 0.0
            scales[row] += visits
            for entry in range(uint64(matrix.first[row]), uint64(matrix.first[row + 1])):
                arriving[matrix.columns[entry]] += visits * matrix.weights[entry]
    for row in range(len(scales)):
        scale = scales[row] = np.sqrt(scales[row])
        matrix.leak[row] *= scale
        matrix.diagonal[row] *= scale
        for entry in range(uint64(matrix.first[row]), uint64(matrix.first[row + 1])):
            matrix.weights[entry] *= scale


def coarsen(matrix: Matrix) -> tuple[Matrix, NDArray[np.int32]]:
    """Merge rows with their strongest neighbours. Returns the result, and each row's new number."""
    count, entries = len(matrix.leak), int(matrix.first[-1])
    first, group = np.zeros(count + 2, np.int64), np.full(count, -1, np.int32)
    incoming = first, np.empty(entries, np.uint32), np.empty(entries)
    _transpose(matrix, incoming)
    groups = _match(matrix, incoming, group, np.zeros(count, np.uint8))
    coarse = _new_matrix(groups, entries)
    _merge(matrix, group, np.full((2, groups), -1), np.empty(count, np.int64), coarse)
    return coarse, group


@kernel
def _transpose(matrix: Matrix, incoming: Any) -> None:
    first, rows, weights = incoming
    for entry in range(len(rows)):
        first[matrix.columns[entry] + 2] += 1
    for row in range(len(first) - 1):
        first[row + 1] += first[row]
    for row in range(len(matrix.leak)):
        for entry in range(uint64(matrix.first[row]), uint64(matrix.first[row + 1])):
            cursor = uint64(matrix.columns[entry]) + uint64(1)
            slot = uint64(first[cursor])
            rows[slot], weights[slot] = row, matrix.weights[entry]
            first[cursor] += 1


@helper(inline=True)
def _strongest(links: Any, row: int, group: Any, found: Any) -> Any:
    """Update the strongest link, the strongest to a row not yet in a group, and that row."""
    (first, others, weights), (strongest, free, partner) = links, found
    for entry in range(uint64(first[row]), uint64(first[row + 1])):
        strongest = max(strongest, weights[entry])
        if weights[entry] > free and group[others[entry]] < 0:
            free, partner = weights[entry], int64(others[entry])
    return strongest, free, partner


@kernel
def _match(matrix: Matrix, incoming: Any, group: Any, sizes: Any) -> int:
    """Pair each row off. One left over joins a small group that its value mostly follows."""
    count, outgoing = 0, (matrix.first, matrix.columns, matrix.weights)
    for row in range(len(group)):
        if group[row] >= 0:
            continue
        found = _strongest(incoming, row, group, (0.0, 0.0, int64(row)))
        strongest, free, partner = _strongest(outgoing, row, group, found)
        own, pull = count, _STRONG * matrix.diagonal[row]
        if free > _STRONG * strongest:
            group[partner], sizes[own] = own, 1
        else:
            for entry in range(uint64(matrix.first[row]), uint64(matrix.first[row + 1])):
                other = group[matrix.columns[entry]]
                if matrix.weights[entry] > pull and other >= 0 and sizes[other] < _LARGEST_GROUP:
                    own, pull = other, matrix.weights[entry]
        group[row] = own
        sizes[own] += 1
        count += own == count
    return count


@kernel
def _merge(matrix: Matrix, group: Any, scratch: Any, sibling: Any, coarse: Matrix) -> None:
    """Sum the rows, and the columns, of each group."""
    member, slots = scratch[0], scratch[1]
    for row in range(len(group)):
        sibling[row], member[group[row]] = member[group[row]], row
    stop = uint64(0)
    for own in range(len(member)):
        row, leak, begin = member[own], 0.0, coarse.first[own]
        while row >= 0:
            leak += matrix.leak[row]
            for entry in range(uint64(matrix.first[row]), uint64(matrix.first[row + 1])):
                column = np.uint32(group[matrix.columns[entry]])
                if column == own:
                    continue
                if slots[column] < begin:
                    slots[column], coarse.columns[stop], coarse.weights[stop] = stop, column, 0.0
                    stop += uint64(1)
                coarse.weights[uint64(slots[column])] += matrix.weights[entry]
            row = sibling[row]
        _close_row(coarse, own, stop, leak)


@helper(inline=True)
def _pull(matrix: Matrix, start: int, stop: int, vector: Any) -> float:
    return row_mean(matrix.columns, matrix.weights, start, stop, vector)


@kernel
def sweep_forward(matrix: Matrix, right: Any, answer: Any, group: Any, coarse: Any) -> None:
    """A Gauss-Seidel sweep from zero. Given groups, add their residuals to ``coarse``."""
    for row in range(len(right)):
        pulled = _pull(matrix, matrix.first[row], matrix.middle[row], answer)
        answer[row] = (right[row] + pulled) * (1 / matrix.diagonal[row])
    for row in range(len(group)):
        left = _pull(matrix, matrix.middle[row], matrix.first[row + 1], answer)
        coarse[np.uint32(group[row])] += left


@kernel
def sweep_back(matrix: Matrix, right: Any, answer: Any, group: Any, coarse: Any) -> None:
    """Add each group's correction, then make a Gauss-Seidel sweep from the last row."""
    for row in range(len(group)):
        answer[row] += coarse[np.uint32(group[row])]
    for step in range(len(right)):
        row = uint64(len(right) - 1 - step)
        pulled = _pull(matrix, matrix.first[row], matrix.first[row + uint64(1)], answer)
        answer[row] = (right[row] + pulled) * (1 / matrix.diagonal[row])


@helper
def multiply(matrix: Matrix, vector: Any, result: Any) -> None:
    for row in range(len(vector)):
        pulled = _pull(matrix, matrix.first[row], matrix.first[row + 1], vector)
        result[row] = matrix.diagonal[row] * vector[row] - pulled
