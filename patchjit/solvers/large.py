"""Sweeps of a model too large for the processor's cache: on threads, and reading little."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import uint64

from patchjit.checks import frozen
from patchjit.kernel import kernel
from patchjit.kernel.threads import run_blocks
from patchjit.models.equations import Equations, System, prefetch_row
from patchjit.solvers.shared_rows import find_shared_rows
from patchjit.solvers.sweeps import Workspace, challenge_block, follow_block

_SCATTERED = 12  # transitions a state; with more, the processor cannot guess the next chosen row
_UNCACHED = 1_000_000  # transitions; with more, even the gaps between short rows are dear
_PAIRS_AHEAD = 40  # between asking for a rival's row and reading it


class LargeSweeps:
    def __init__(self, system: System, threads: int | None) -> None:
        self._system = system
        self._equations = equations = system.equations
        self.discount, self.precision = equations.discount, equations.precision
        self.terminal = equations.terminal
        count = system.n_states
        self._threads = threads
        self._chain_size = (count, int(count * (1 + system.row_length)), threads)
        self._full_size = (count, equations.n_transitions + count, threads)
        self._scattered = equations.n_transitions > _SCATTERED * count
        self._shared_rows = find_shared_rows(system, threads)
        self._ahead = self._scattered * (1 + _PAIRS_AHEAD * count // max(system.n_pairs, 1))
        self._packing: _Packing | None = None
        # Only where the copy is at most half the size of the model.
        self._worth_packing = (
            self._scattered or equations.n_transitions > _UNCACHED
        ) and 2 * equations.longest_row * count <= equations.n_transitions

    def follow(self, space: Workspace, source: Any, result: Any) -> tuple[float, float]:
        if self._packing is None and self._worth_packing:
            self._packing = _Packing(self._equations)
        blocks = run_blocks(follow_block, *self._chain_size, *self._chain(space), source, result)
        lows, highs = zip(*blocks, strict=True)
        return min(lows), max(highs)

    def _chain(self, space: Workspace) -> tuple[Equations, Any, bool]:
        packing = self._packing
        if packing is None:
            return self._equations, space.chosen, self._scattered
        if not packing.is_current:
            arguments = (self._equations, space.chosen, packing.held, packing.rows)
            run_blocks(_pack, *self._chain_size, *arguments)
            packing.is_current = True
        return packing.equations, packing.identity, False

    def improve(self, space: Workspace, drift: float) -> tuple[int, int]:
        if self._shared_rows:
            counts = self._shared_rows.improve(space, self._threads)
        else:
            chain, ahead = self._chain(space), self._ahead

            def improve_block(first: int, stop: int) -> tuple[int, int]:
                follow_block(first, stop, *chain, space.swept, space.values)
                return challenge_block(first, stop, self._equations, space, ahead, drift)

            counts = run_blocks(improve_block, *self._full_size)
        backups, changes = map(sum, zip(*counts, strict=True))
        if changes and self._packing:
            self._packing.is_current = False
        return backups, changes


class _Packing:
    """A copy of each state's chosen row, side by side in slots of one width."""

    def __init__(self, equations: Equations) -> None:
        count, width = len(equations.terminal), equations.longest_row
        starts = np.arange(0, count * width, width, dtype=equations.row_start.dtype)
        self.is_current = False
        self.held = np.full(count, -1)
        self.identity = np.arange(count)
        rows = {
            "rewards": np.empty(count),
            "row_start": starts,
            "row_stop": starts.copy(),
            "successors": np.empty(count * width, np.uint32),
            "probabilities": np.empty(count * width),
        }
        self.rows = tuple(rows.values())
        # Pair `s` of these equations is the chosen pair of state `s`.
        views: dict[str, Any] = {name: frozen(array) for name, array in rows.items()}
        self.equations = equations._replace(**views)


@kernel
def _pack(first: int, stop: int, equations: Equations, chosen: Any, held: Any, rows: Any) -> None:
    rewards, starts, stops, successors, probabilities = rows
    for state in range(first, stop):
        ahead = min(state + 8, stop - 1)
        if held[ahead] != chosen[ahead] and not equations.terminal[ahead]:
            prefetch_row(equations, chosen[ahead])
        pair = chosen[state]
        if held[state] != pair and not equations.terminal[state]:
            slot = uint64(starts[state])
            for entry in range(uint64(equations.row_start[pair]), uint64(equations.row_stop[pair])):
                successors[slot] = equations.successors[entry]
                probabilities[slot] = equations.probabilities[entry]
                slot += uint64(1)
            held[state], rewards[state], stops[state] = pair, equations.rewards[pair], slot
