"""The equations that the solvers work on: a model, or one derived from it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from patchjit.checks import frozen
from patchjit.kernel import helper, kernel
from patchjit.kernel.instructions import prefetch
from patchjit.kernel.threads import run_blocks
from patchjit.models import graph
from patchjit.models.mdp import MDP

ROUNDOFF = 2.0**-53  # the relative error of one floating-point operation


class Equations(NamedTuple):
    """``value[s] = max(reward + discount * row @ value)`` over the pairs of each free state.

    The arrays are an ``MDP``'s, but that ended transitions lead to an extra, last state.
    """

    first_pair: NDArray[np.int64]
    rewards: NDArray[np.float64]
    row_start: NDArray[np.integer]
    row_stop: NDArray[np.integer]
    successors: NDArray[np.uint32]
    probabilities: NDArray[np.float64]
    terminal: NDArray[
        np.bool_
    ]  # states that keep their value, such as ends; all others have a pair
    discount: float
    precision: float  # bounds the error of a backup, relative to the largest value
    reward_error: float  # bounds the error of a reward
    n_transitions: int
    longest_row: int  # or more


class System:
    """Equations, with what is worked out from them on demand."""

    def __init__(
        self,
        equations: Equations,
        describe: Callable[[int], str],
        predecessors: Callable[[], graph.Predecessors] | None = None,
    ) -> None:
        self.equations = equations
        self.describe = describe
        self.n_states = len(equations.terminal)
        self.n_pairs = len(equations.rewards)
        self.has_terminal = bool(np.count_nonzero(equations.terminal))
        self.row_length = max(1.0, equations.n_transitions / max(self.n_pairs, 1))  # on average
        self.layers: Any = None  # kept here by `reachability.layers_of`
        self._find_predecessors = predecessors

    @cached_property
    def has_choices(self) -> bool:
        """Whether any state has more than one pair."""
        return self.n_pairs > self.n_states or bool((np.diff(self.equations.first_pair) > 1).any())

    @property
    def rows(self) -> graph.Rows:
        return graph.Rows(*self.equations[2:6], graph.NEVER_ENDED)

    @cached_property
    def predecessors(self) -> graph.Predecessors:
        if self._find_predecessors:
            return self._find_predecessors()
        return graph.find_predecessors(self.equations.first_pair, self.rows)

    @cached_property
    def inverse(self) -> graph.Inverse:
        return graph.find_inverse(self.rows, self.n_states)

    @cached_property
    def pair_state(self) -> NDArray[np.int32]:
        states = np.arange(self.n_states, dtype=np.int32)
        return frozen(np.repeat(states, np.diff(self.equations.first_pair)))

    def replace(self, **changes: Any) -> System:
        """The same transitions with other rewards, terminal states or discount."""
        equations = self.equations._replace(**_read_only(changes))
        return System(equations, self.describe, lambda: self.predecessors)

    def select(self, pairs: Any, owners: Any, **changes: Any) -> System:
        """Only these pairs, for these rising states. A state left with none is terminal."""
        given = self.equations
        counts = np.bincount(owners, minlength=self.n_states)
        fields = {
            "first_pair": np.concatenate(([0], counts.cumsum())),
            "rewards": given.rewards[pairs],
            "row_start": given.row_start[pairs],
            "row_stop": given.row_stop[pairs],
            "terminal": given.terminal | (counts == 0),
        }
        fields["n_transitions"] = int((fields["row_stop"] - fields["row_start"]).sum())
        return System(given._replace(**_read_only(fields | changes)), self.describe)

    def following(self, chosen: NDArray[np.int64]) -> System:
        """The Markov chain of one pair for each free state."""
        free = np.flatnonzero(~self.equations.terminal)
        return self.select(chosen[free], free)

    def pair_values(
        self, values: NDArray[np.float64], rewards: bool = True, threads: int | None = None
    ) -> NDArray[np.float64]:
        """Each pair's backup. Values may be infinite."""
        result = np.empty(self.n_pairs)
        size = (self.n_pairs, self.equations.n_transitions, threads)
        run_blocks(_fill_pair_values, *size, self.equations, frozen(values), rewards, result)
        return result


def _read_only(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: frozen(value) if isinstance(value, np.ndarray) else value
        for name, value in fields.items()
    }


def backup_precision(mdp: MDP, terms: int) -> float:
    """Covers the distance of a row from summing to 1, its products and sums, and near-ties."""
    return mdp.row_defect + (mdp.longest_row + terms + 16) * ROUNDOFF


def system_of(mdp: MDP) -> System:
    first_pair, successors, terminal = mdp.first_pair, mdp.successors, mdp.ends
    if mdp.ended is not None:
        first_pair = frozen(np.append(first_pair, mdp.n_pairs))
        successors = frozen(np.where(mdp.ended, np.uint32(mdp.n_states), successors))
        terminal = frozen(np.append(terminal, True))
    equations = Equations(
        first_pair,
        mdp.rewards,
        mdp.row_start,
        mdp.row_stop,
        successors,
        mdp.probabilities,
        terminal,
        mdp.discount,
        backup_precision(mdp, mdp.longest_row),
        0.0,
        mdp.n_transitions,
        mdp.longest_row,
    )
    return System(equations, mdp.states.describe, lambda: mdp.predecessors)


@helper(inline=True, reorder=True)
def row_mean(successors: Any, probabilities: Any, start: int, stop: int, values: Any) -> float:
    """The mean of finite values under one row."""
    total = 0.0
    for entry in range(uint64(start), uint64(stop)):
        total += probabilities[entry] * values[successors[entry]]
    return total


@helper(inline=True)
def backup(equations: Equations, pair: int, values: Any) -> float:
    """One Q(s, a) evaluation: the unit in which all work is counted."""
    index = uint64(pair)
    start, stop = equations.row_start[index], equations.row_stop[index]
    mean = row_mean(equations.successors, equations.probabilities, start, stop, values)
    return equations.rewards[index] + equations.discount * mean


@helper(inline=True)
def prefetch_row(equations: Equations, pair: int) -> None:
    """Start loading a row that is about to be read. The processor follows a long one itself."""
    entry = int64(equations.row_start[uint64(pair)])
    stop = min(int64(equations.row_stop[uint64(pair)]), entry + 64)
    while entry < stop + 7:
        prefetch(equations.probabilities, entry)
        prefetch(equations.successors, entry)
        entry += 8


@kernel
def _fill_pair_values(
    first: int, stop: int, equations: Equations, values: Any, rewards: bool, result: Any
) -> None:
    for pair in range(uint64(first), uint64(stop)):
        mean = 0.0
        for entry in range(uint64(equations.row_start[pair]), uint64(equations.row_stop[pair])):
            if equations.probabilities[entry] > 0:
                mean += equations.probabilities[entry] * values[equations.successors[entry]]
        result[pair] = equations.rewards[pair] + equations.discount * mean if rewards else mean
