"""A chain's values and its visits: one linear system and its transpose, many times over.

The solvers' own method relies on rows that sum to at most 1, which a transpose does not have.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph, linalg

from patchjit.kernel import kernel
from patchjit.kernel.threads import run_blocks

Vector = NDArray[np.float64]

_SMALL = 500  # states; up to this many are always factorised
_FIRST_STEPS, _MOST_STEPS = 20, 300
_LONGEST_FACTORISATION = 2e10  # operations within the band; a good order takes far fewer
_SHIFT = 1e-13  # keeps a chain that all but never ends from being singular


class ChainSolver:
    """Iterates from the last answer. Once that proves slow, it factorises, if the fill allows."""

    def __init__(self, order: NDArray[np.int64]) -> None:
        """``order`` should put most states after their successors."""
        self._order, self._place = order, np.argsort(order).astype(np.int32)
        self.work = 0  # of the last solve, in transitions of a chain that iteration solves
        self.factorises: bool | None = True if len(order) <= _SMALL else None

    def solve(
        self, chain: Any, rights: tuple[Vector, Vector], guesses: Any, reduction: float
    ) -> list[Vector]:
        """The values for some rewards, and the visits from some start, in that order."""
        rows = chain[self._order]
        links = sparse.csr_array((rows.data, self._place[rows.indices], rows.indptr), rows.shape)
        matrix = sparse.eye_array(len(self._order), format="csr") * (1 + _SHIFT) - links
        self.work = matrix.nnz
        known = [right[self._order] for right in rights]
        answers = [guess[self._order] for guess in guesses]

        def iterate(first: int, stop: int, steps: int) -> bool:
            sides = [(matrix.T.tocsr() if side else matrix, side) for side in range(first, stop)]
            done = [_iterate(own, known[at], answers[at], reduction, steps) for own, at in sides]
            return all(done)

        if self.factorises is None and not all(run_blocks(iterate, 2, matrix.nnz, 2, _FIRST_STEPS)):
            self.factorises = _is_narrow(matrix)
        if self.factorises:
            factors = linalg.splu(matrix.tocsc(), diag_pivot_thresh=0.0, relax=1, panel_size=1)
            self.work = max(self.work, factors.nnz // 4)
            answers = [factors.solve(known[0]), factors.solve(known[1], "T")]
        elif self.factorises is not None:
            run_blocks(iterate, 2, matrix.nnz, 2, _MOST_STEPS)
        return [answer[self._place] for answer in answers]


def _iterate(matrix: Any, right: Vector, answer: Vector, reduction: float, steps: int) -> bool:
    """Cut the answer's residual by ``reduction``, in place. Returns whether that was reached.

    This is BiCGSTAB. SciPy's breaks down on a sparse residual, and its threaded dot products
    crawl when the cores are busy.
    """
    diagonal, residual = matrix.diagonal(), right - matrix @ answer
    shadow = np.random.default_rng(0).random(len(right)) - 0.5
    least = _dot(residual, residual)
    enough = max(reduction**2 * least, 1e-28 * _dot(answer, answer))
    current, direction = answer.copy(), residual.copy()

    def smoothed(vector: Vector) -> tuple[Vector, Vector]:
        result = np.zeros(len(vector))
        _sweep_both_ways(matrix.indptr, matrix.indices, matrix.data, diagonal, vector, result)
        return result, matrix @ result

    def advance(length: float, move: Vector, image: Vector) -> bool:
        nonlocal least
        size = _advance(current, residual, length, move, image)
        if size < least:
            least, answer[:] = size, current
        return not enough < size < np.inf

    with np.errstate(all="ignore"):
        for _ in range(steps if least > enough else 0):
            move, image = smoothed(direction)
            slope = _dot(shadow, image)
            if advance(_dot(shadow, residual) / slope, move, image):
                break
            move, second = smoothed(residual)
            damping = _dot(second, residual) / _dot(second, second)
            if advance(damping, move, second):
                break
            direction = residual + _dot(shadow, residual) / slope * (direction / damping - image)
    return bool(least <= enough)


def _dot(left: Vector, right: Vector) -> Any:
    return np.einsum("i,i", left, right)


@kernel(reorder=True)
def _advance(answer: Any, residual: Any, length: float, move: Any, image: Any) -> float:
    """Returns the squared norm of the new residual."""
    size = 0.0
    for row in range(len(answer)):
        answer[row] += length * move[row]
        residual[row] -= length * image[row]
        size += residual[row] * residual[row]
    return size


@kernel
def _sweep_both_ways(
    first: Any, columns: Any, entries: Any, diagonal: Any, right: Any, result: Any
) -> None:
    """Symmetric Gauss-Seidel."""
    count = len(right)
    for step in range(2 * count):
        row = np.uint64(min(step, 2 * count - 1 - step))
        residual = right[row]
        for entry in range(np.uint64(first[row]), np.uint64(first[row + np.uint64(1)])):
            residual -= entries[entry] * result[np.uint32(columns[entry])]
        result[row] += residual * (1 / diagonal[row])


def _is_narrow(matrix: Any) -> bool:
    place = np.argsort(csgraph.reverse_cuthill_mckee(matrix))
    rows, columns = (place[index] for index in matrix.nonzero())
    widths = np.zeros(len(place))
    np.maximum.at(widths, np.maximum(rows, columns), np.abs(rows - columns).astype(float))
    return bool((widths**2).sum() <= _LONGEST_FACTORISATION)
