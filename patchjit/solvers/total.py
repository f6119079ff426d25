"""Undiscounted total reward, reduced to a problem in which never ending loses without limit.

Cycles that pay nothing are merged into one state, which may also stop for nothing. Dead ends,
from which no policy is sure to end, are set aside. Any other cycle must lose on average.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from patchjit.checks import frozen, index_type
from patchjit.errors import ModelError
from patchjit.graphs.reachability import (
    Mask,
    avoid_dead_ends,
    end_components,
    make_proper,
    search_back,
)
from patchjit.models.equations import System
from patchjit.solvers.automatic.strategy import converge
from patchjit.solvers.gain import find_gain
from patchjit.solvers.search import Ledger, Search
from patchjit.solvers.sweeps import Target

REMEDY = "use a discount below 1, a horizon (solve_horizon) or average reward (solve_average)"
_STOP = -1


class Reduction:
    """``system`` is the reduced problem. States keep their numbers; those set aside are terminal."""

    def __init__(self, original: System) -> None:
        self.system = self._original = original
        self.doomed = np.zeros(original.n_states, np.bool_)
        self._origin: Any = None  # each pair's number in the original, or _STOP
        self._merged: tuple[Mask, NDArray[np.int32]] | None = None
        rewards, terminal = original.equations.rewards, original.equations.terminal
        terminal_pairs = np.diff(original.equations.first_pair)[terminal].sum()
        # The pairs of ends pay 0. If all others lose, so does every cycle.
        if np.count_nonzero(rewards >= 0) > terminal_pairs:
            self.system = self._original = original = _without_idle_regions(original)
            lasting = _lasting_pairs(original)
            idle, component = end_components(original, lasting & (rewards == 0))
            if idle.any():
                self._merge(idle, component)
            if (lasting & (rewards > 0)).any():
                _refuse_gainful_cycles(self.system)
        found = avoid_dead_ends(self.system)
        if found is not None:
            safe, self.doomed = np.flatnonzero(found[0]), found[1]
            self.system = self.system.select(safe, self.system.pair_state[safe])
            self._origin = safe if self._origin is None else self._origin[safe]

    def _merge(self, idle: Mask, component: NDArray[np.int32]) -> None:
        original, equations = self._original, self._original.equations
        self._merged = idle, component
        heads = np.unique(component[original.pair_state[idle]])
        others = np.flatnonzero(~idle)
        # Every stop shares one new row, which leads to a new last state.
        size, kind = len(equations.successors), index_type(len(equations.successors) + 1)
        renamed = np.take(component, equations.successors, mode="clip")
        extended = equations._replace(
            rewards=np.append(equations.rewards, 0.0),
            row_start=np.append(equations.row_start, size).astype(kind),
            row_stop=np.append(equations.row_stop, size + 1).astype(kind),
            successors=frozen(np.append(renamed, original.n_states).astype(np.uint32)),
            probabilities=frozen(np.append(equations.probabilities, 1.0)),
            terminal=np.append(equations.terminal, True),
        )
        owners = np.concatenate((component[original.pair_state[others]], heads))
        order = np.argsort(owners, kind="stable")
        self._origin = np.concatenate((others, np.full(len(heads), _STOP)))[order]
        self.system = System(extended, original.describe).select(self._origin, owners[order])
        self.doomed = np.append(self.doomed, False)

    def lift_values(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        values = np.where(self.doomed, -np.inf, values)
        return values if self._merged is None else values[self._merged[1]]

    def lift_choices(self, chosen: NDArray[np.int64]) -> NDArray[np.int64]:
        """Pairs of the original that earn what the chosen pairs earn."""
        if self._origin is None:
            return chosen
        original = self._original
        lifted = original.equations.first_pair[:-1].copy()
        pairs = self._origin[chosen[~self.system.equations.terminal]]
        pairs = pairs[pairs != _STOP]
        if self._merged is not None:
            self._walk_to_exits(lifted, original.pair_state[pairs], *self._merged)
        lifted[original.pair_state[pairs]] = pairs
        return lifted

    def _walk_to_exits(self, lifted: Any, exits: Any, idle: Mask, component: Any) -> None:
        """Inside a merged cycle, go quickly to the state whose pair leaves it, if one does."""
        original = self._original
        pairs = np.flatnonzero(idle)
        owners = original.pair_state[pairs]
        lifted[owners[::-1]] = pairs[::-1]
        walking = np.isin(component, component[exits])
        walking[exits] = False
        pairs, owners = pairs[walking[owners]], owners[walking[owners]]
        if len(pairs):
            walk = original.select(pairs, owners, rewards=np.full(len(pairs), -1.0))
            search = Search(walk, np.zeros(walk.n_states), Ledger())
            converge(search, Target(0.01))
            make_proper(walk, search.space.chosen)
            lifted[walking] = pairs[search.space.chosen[walking]]


def ending_chances(system: System) -> NDArray[np.float64]:
    """Each pair's probability of reaching a terminal state at once."""
    return system.pair_values(system.equations.terminal.astype(np.float64), rewards=False)


def _without_idle_regions(system: System) -> System:
    """Pin the states that can reach no reward or cost: they are worth 0, however long they last."""
    first_pair, terminal = system.equations.first_pair, system.equations.terminal
    acting = np.flatnonzero(np.diff(first_pair))
    paying = acting[np.logical_or.reduceat(system.equations.rewards != 0, first_pair[acting])]
    if len(paying) + np.count_nonzero(terminal) == system.n_states:
        return system
    return system.replace(terminal=search_back(system, paying).depth < 0)


def _lasting_pairs(system: System) -> Mask:
    return (ending_chances(system) == 0) & ~system.equations.terminal[system.pair_state]


def _refuse_gainful_cycles(system: System) -> None:
    rewards, owner = system.equations.rewards, system.pair_state
    cyclic, component = end_components(system, _lasting_pairs(system))
    if not (cyclic & (rewards > 0)).any():
        return
    never_losing, _ = end_components(system, cyclic & (rewards >= 0))
    gainful = owner[never_losing & (rewards > 0)]
    if not len(gainful):
        mixed = np.isin(component, component[owner[cyclic & (rewards > 0)]])
        pairs = np.flatnonzero(cyclic & mixed[owner])
        state, sure = _best_cycle(system.select(pairs, owner[pairs]), component)
        if state is None:
            return
        if not sure:
            raise ModelError(
                f"the total is undefined: from {system.describe(state)} a policy can cycle for "
                f"ever with gains and losses that cancel; {REMEDY}"
            )
        gainful = np.array([state])
    raise ModelError(
        f"the total diverges: from {system.describe(gainful[0])} a policy can cycle for ever "
        f"and keep gaining; {REMEDY}"
    )


def _best_cycle(cycles: System, component: Any) -> tuple[int | None, bool]:
    """A state whose component does not provably lose, and whether it provably gains."""
    states = np.flatnonzero(~cycles.equations.terminal)
    for gains, rounding, _ in find_gain(cycles, Ledger()):
        if gains[states].max() + rounding < 0:
            return None, False
        least = np.full(cycles.n_states, np.inf)
        np.minimum.at(least, component[states], gains[states])
        best = states[least[component[states]].argmax()]
        if least[component[best]] > rounding:
            return int(best), True
    return int(states[gains[states].argmax()]), False
