"""A learner that the caller's own loop drives."""

from __future__ import annotations

import math
from typing import Any

from patchjit.checks import whole_number
from patchjit.errors import ModelError
from patchjit.kernel.callbacks import CallbackFailed, callback_error
from patchjit.kernel.pointers import Pinned
from patchjit.patching import loop
from patchjit.patching.approximation import Approximation
from patchjit.patching.learning import ActiveLearner, ActiveQLearner, ActiveSweeper
from patchjit.patching.methods import (
    FlatSweeping,
    LearnerSettings,
    Patching,
    PatchQLearning,
    Recommended,
)
from patchjit.patching.patch import Patch
from patchjit.patching.problem import Problem
from patchjit.patching.recommended.learner import ActivePlanner

_LEARNINGS: dict[type, type[ActiveLearner]] = {
    Recommended: ActivePlanner,
    Patching: ActiveSweeper,
    FlatSweeping: ActiveSweeper,
    PatchQLearning: ActiveQLearner,
}


class Agent:
    """Call ``act`` for an action, which may explore, and ``observe`` with what came of it.

    States and actions are labels. ``ended`` is true only if nothing follows: a step that was cut
    short by a time limit did not end.

    >>> problem = pj.Problem(None, pj.Approximation([[1.0, 0.0]]), discount=0.5)
    >>> agent = pj.Agent(problem, seed=0)
    >>> for _ in range(200):
    ...     action = agent.act(0)
    ...     agent.observe(0, action, 5.0 * action, 0, ended=True)
    >>> agent.patch.action(0)
    1
    """

    def __init__(
        self,
        problem: Problem | Approximation,
        method: LearnerSettings | None = None,
        *,
        seed: int = 0,
    ) -> None:
        if isinstance(problem, Approximation):
            problem = Problem(None, problem)
        if not isinstance(problem, Problem):
            raise TypeError(
                f"expected a Problem(world, approximation), not {type(problem).__name__}"
            )
        method = Recommended() if method is None else method
        if type(method) not in _LEARNINGS:
            raise TypeError(f"method must be a learner, such as Patching(), not {method!r}")
        self.problem = problem
        self.learning = _LEARNINGS[type(method)](problem, method, whole_number("seed", seed, 0))
        self._spaces = problem.spaces
        self._pinned: Pinned | None = None

    def __repr__(self) -> str:
        return f"Agent({self.problem!r}, {self.learning.method!r})"

    def act(self, state: Any) -> Any:
        return self._spaces.actions.label(self.act_by_number(self._spaces.states.number(state)))

    def observe(
        self, state: Any, action: Any, reward: float, next_state: Any, ended: bool = False
    ) -> None:
        """``reward`` is a cost if the problem has costs."""
        states, actions = self._spaces.states, self._spaces.actions
        step = (
            states.number(state),
            actions.number(action),
            float(reward),
            states.number(next_state),
        )
        self.observe_by_number(*step, bool(ended))

    @property
    def patch(self) -> Patch:
        """What has been learned so far. Its ``action`` and ``policy`` do not explore."""
        return self.learning.patch()

    def act_by_number(self, state: int) -> int:
        try:
            return loop.act(self._learner(), state)
        except CallbackFailed:
            raise callback_error() from None

    def observe_by_number(
        self, state: int, action: int, reward: float, following: int, ended: bool
    ) -> None:
        try:
            if not math.isfinite(reward):
                raise ModelError(f"the reward is {reward}")
            step = (state, action, -reward if self._spaces.minimize else reward, following, ended)
            while not loop.observe(self._learner(), *step):
                self.learning.grow()
        except CallbackFailed:
            raise callback_error() from None
        except ModelError as error:
            where = (
                f"{self._spaces.states.describe(state)}, {self._spaces.actions.describe(action)}"
            )
            raise ModelError(f"{where}: {error}") from None

    def _learner(self) -> Pinned:
        if self._pinned is None or self._pinned.record is not self.learning.compiled:
            self._pinned = Pinned(self.learning.compiled)
        return self._pinned
