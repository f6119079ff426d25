"""The default strategy, which picks and switches method by structure and by observed progress."""

from __future__ import annotations

from typing import Any

import numpy as np

from patchjit.kernel import kernel
from patchjit.models.equations import Equations, backup
from patchjit.solvers.automatic.front import solve_outward, spread_edit, spread_outliers
from patchjit.solvers.newton import Newton, approach_by_discounts
from patchjit.solvers.search import Patience, Search
from patchjit.solvers.sweeps import Target

_SPARSE = 48  # transitions a state; up to here, finding the predecessors is cheap
_SETUP_WORK = 400_000  # transitions; about what setting up any other method costs
_PROBE_SWEEPS = 5
_CHAIN_SWEEPS = 48
_LINEAR_SWEEPS = 80  # about what policy iteration costs, in sweeps of one policy
_MIXING_SWEEPS = 400  # and where its memory accesses are random
_FAN_STATES, _FAN_STEPS, _FAN_ROWS = 2000, 14, 6  # so many states in so many steps, on short rows
_BETWEEN_STEPS = 4  # sweeps after each step of policy iteration, which carry its news further
_NEWTON_STEPS = (
    3  # if as many choices still change, news may be crossing the model a few states at a time
)


def converge(search: Search, target: Target) -> None:
    system = search.system
    sparse = system.has_choices and search.work <= _SPARSE * system.n_states
    cold = search.residual == np.inf and not search.warm
    if search.residual == np.inf and search.warm:
        search.sweep()
        if sparse and system.has_terminal and not search.finished(target):
            cold = not spread_edit(search, target)
    if cold and sparse and system.has_terminal:
        solve_outward(search, target)
        cold = False
    if sparse and system.has_terminal and not search.finished(target):
        spread_outliers(search, target)
    _sweep_while_fast(search, target)
    outward = cold and system.has_choices and not search.finished(target)
    if outward and (system.has_terminal or (sparse and _mostly_tied(search))):
        solve_outward(search, target)
        cold = False
    _iterate_policies(search, target, sparse, may_restart=cold and sparse)
    approach_by_discounts(search, target, converge)
    patience = Patience(3)
    while not (search.finished(target) or patience.lost(search.residual)):
        search.iterate(target, 1000)


def _sweep_while_fast(search: Search, target: Target) -> None:
    """Modified policy iteration, for as long as it promises to be the quickest way."""
    system, status = search.system, search.status
    cheap = int(_SETUP_WORK / (system.n_states * (1 + system.row_length)))
    count = least = max(_PROBE_SWEEPS, cheap, _path_sweeps(search))
    began, affordable, asked = status["sweeps"], _LINEAR_SWEEPS + 2 * cheap, False
    while not search.finished(target):
        spent = status["sweeps"] - began
        outlook = search.residual * min(status["contraction"], 1) ** affordable if spent else 0.0
        if spent >= least and (
            outlook > search.wanted_in_the_end(target, status["middle"])
            or spent > 3 * affordable + least
        ):
            if asked or not _fans_out(search):
                return
            least, asked = _MIXING_SWEEPS, True
        search.iterate(target, max(count, int(status["effort"]) + 1))


def _path_sweeps(search: Search) -> int:
    """How long to wait for a residual that stays flat until paths begin to reach the ends."""
    system = search.system
    if not system.has_terminal:
        return 0
    if not system.has_choices:
        return _CHAIN_SWEEPS
    dense = search.work > _SPARSE * system.n_states  # so that every other method is dear
    return min(_MIXING_SWEEPS, 8 * system.n_pairs // system.n_states) if dense else 0


def _fans_out(search: Search) -> bool:
    """Whether the greedy policy scatters like a random graph, and so will soon mix after all."""
    system = search.system
    if system.has_terminal or system.n_states < 2 * _FAN_STATES or system.row_length > _FAN_ROWS:
        return False
    queue, seen = np.empty(_FAN_STATES, np.uint32), np.zeros(system.n_states, np.bool_)
    return _fills(search.equations, search.space.chosen, system.n_states // 2, queue, seen)


@kernel
def _fills(equations: Equations, chosen: Any, origin: int, queue: Any, seen: Any) -> bool:
    queue[0], seen[origin] = origin, True
    head, length = 0, 1
    for _ in range(_FAN_STEPS):
        for index in range(head, length):
            pair, head = chosen[queue[index]], index + 1
            for entry in range(equations.row_start[pair], equations.row_stop[pair]):
                successor = equations.successors[entry]
                if not seen[successor]:
                    queue[length], seen[successor] = successor, True
                    length += 1
                    if length == len(queue):
                        return True
    return False


def _mostly_tied(search: Search) -> bool:
    """Whether most states cannot yet tell their actions apart: no reward has reached them."""
    system = search.system
    states = np.arange(0, system.n_states, system.n_states // 200 + 1)
    return 2 * _count_tied(search.equations, search.values, states, search.rounding) > len(states)


@kernel
def _count_tied(equations: Equations, values: Any, states: Any, tie: float) -> int:
    count = 0
    for state in states:
        best, second = -np.inf, -np.inf
        for pair in range(equations.first_pair[state], equations.first_pair[state + 1]):
            value = backup(equations, pair, values)
            best, second = max(best, value), max(second, min(best, value))
        count += second >= best - tie
    return count


def _iterate_policies(search: Search, target: Target, sparse: bool, may_restart: bool) -> None:
    if search.finished(target):
        return
    newton, spreading, changes = Newton(search), sparse, []
    while not search.finished(target) and newton.step(target):
        changes.append(int(search.status["changes"]))
        if spreading and changes[-1] and not search.finished(target):
            spreading = spread_outliers(search, target)
        for _ in range(_BETWEEN_STEPS if sparse else 0):
            if search.finished(target) or not search.status["changes"]:
                break
            search.sweep()
        creeping = len(changes) == _NEWTON_STEPS and 3 * changes[-1] > changes[0]
        if creeping and may_restart and not search.finished(target):
            solve_outward(search, target)
