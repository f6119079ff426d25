"""Models from Gymnasium environments that know their own rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Self

import numpy as np

from patchjit.errors import ModelError
from patchjit.models.builders.function import FromFunction, Outcome

Rules = tuple[dict[Any, float], Any, Callable[[Any, Any], Any]]  # start, actions, step

_CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
_NATURAL = "natural"
_IN_TAXI = 4


class FromGymnasium(FromFunction):
    """The builder of ``MDP`` that turns an environment into a step function."""

    @classmethod
    def from_gymnasium(cls, env: Any, discount: float) -> Self:
        """Build the exact model of a toy-text environment, or of any with a like table ``P``.

        ``env`` is an environment, wrapped or not, or its id. States are the observations of the
        unwrapped environment. A terminated step ends the episode; a time limit is not part of the
        model. Reward wrappers are applied, and a wrapper that may change the rules is refused.

        Two environments hide a little state, which their labels add. In Blackjack a dealt 21 that
        pays specially is ``(21, dealer, 1, "natural")``. With a fickle passenger, Taxi's states are
        ``(observation, settled)``, where ``settled`` says that the passenger has already been
        moved.

        >>> pj.MDP.from_gymnasium("FrozenLake-v1", discount=0.99).n_pairs
        64
        """
        import gymnasium
        from gymnasium.envs.toy_text.blackjack import BlackjackEnv

        if isinstance(env, str):
            try:
                env = gymnasium.make(env)
            except gymnasium.error.Error as error:
                raise ModelError(str(error)) from None
        transforms = _reward_transforms(env)
        core = getattr(env, "unwrapped", env)
        if isinstance(core, BlackjackEnv):
            start, actions, step = _blackjack(core.natural, core.sab)
        elif getattr(core, "fickle_passenger", False):
            start, actions, step = _fickle_taxi(core)
        else:
            start, actions, step = _table(core)

        def wrapped_step(state: Any, action: Any) -> Iterator[Outcome]:
            for probability, successor, reward, ended in step(state, action):
                for transform in transforms:
                    reward = transform(reward)
                yield probability, successor, reward, ended

        limit = max(10_000_000, len(start))
        return cls.from_function(
            start, actions, wrapped_step if transforms else step, discount, max_states=limit
        )


def _reward_transforms(env: Any) -> list[Callable[[Any], Any]]:
    """What the wrappers do to a reward, innermost first."""
    from gymnasium import ActionWrapper, RewardWrapper, Wrapper, wrappers

    changing = (ActionWrapper, wrappers.NormalizeReward, wrappers.MaxAndSkipObservation)
    transforms: list[Callable[[Any], Any]] = []
    while isinstance(env, Wrapper):
        if isinstance(env, changing) or not type(env).step.__module__.startswith("gymnasium."):
            raise ModelError(
                f"the wrapper {type(env).__name__} may change the rules, which the environment's "
                "table would not show. Pass env.unwrapped for the model without it"
            )
        if isinstance(env, RewardWrapper):
            transforms.insert(0, env.reward)
        env = env.env
    return transforms


def _keys(table: Any) -> Any:
    return table.keys() if hasattr(table, "keys") else range(len(table))


def _table(env: Any) -> Rules:
    table = getattr(env, "P", None)
    if table is None:
        raise ModelError(
            f"{type(env).__name__} has no transition table P: describe its rules with from_function"
        )
    states = list(_keys(table))
    weights = getattr(env, "initial_state_distrib", getattr(env, "isd", None))
    if weights is None:
        weights = np.ones(len(states)) / len(states)
    if len(weights) != len(states):
        raise ModelError(f"P has {len(states)} states, but the start has {len(weights)}")
    if set(states) == set(range(len(states))):
        states.sort()
    start = dict(zip(states, weights, strict=True))
    return start, lambda state: _keys(table[state]), lambda state, action: table[state][action]


def _fickle_taxi(env: Any) -> Rules:
    """The destination may change once, on the first step that moves the passenger."""

    def step(state: tuple[int, bool], action: int) -> Iterator[Outcome]:
        observation, settled = state
        row, column, passenger, destination = env.decode(observation)
        for probability, successor, reward, ended in env.P[observation][action]:
            *place, carried, _ = env.decode(successor)
            if settled or passenger != _IN_TAXI or place == [row, column]:
                yield probability, (successor, settled), reward, ended
                continue
            others = [other for other in range(len(env.locs)) if other != destination]
            yield probability * (1 - env.fickle_probability), (successor, True), reward, ended
            for other in others:
                share = probability * env.fickle_probability / len(others)
                yield share, (env.encode(*place, carried, other), True), reward, ended

    start = {(state, False): weight for state, weight in _table(env)[0].items()}
    return start, range(env.action_space.n), step


def _draw(total: int, usable_ace: int, card: int) -> tuple[int, int]:
    hard = total - 10 * usable_ace + card
    return (hard + 10, 1) if (usable_ace or card == 1) and hard <= 11 else (hard, 0)


@cache
def _dealer_scores(total: int, usable_ace: int) -> dict[int, float]:
    """The chance of each final score, with 0 for going bust."""
    if total >= 17:
        return {total if total <= 21 else 0: 1.0}
    scores: dict[int, float] = defaultdict(float)
    for card, chance in _CARDS.items():
        for score, later in _dealer_scores(*_draw(total, usable_ace, card)).items():
            scores[score] += chance * later
    return scores


def _blackjack(natural_pays: bool, natural_wins: bool) -> Rules:
    def stick(total: int, shown: int, natural: bool) -> dict[float, float]:
        payouts: dict[float, float] = defaultdict(float)
        for hidden, chance in _CARDS.items():
            dealer = _draw(*_draw(0, 0, shown), hidden)
            for score, later in _dealer_scores(*dealer).items():
                payout = float(np.sign(total - score))
                if natural and natural_wins:
                    payout = float(dealer[0] != 21)
                elif natural and payout == 1:
                    payout = 1.5
                payouts[payout] += chance * later
        return payouts

    def step(state: tuple[Any, ...], hit: int) -> Iterator[Outcome]:
        total, shown, usable_ace = state[:3]
        if hit:
            for card, chance in _CARDS.items():
                after, ace = _draw(total, usable_ace, card)
                yield chance, (after, shown, ace), -float(after > 21), after > 21
        else:
            for payout, chance in stick(total, shown, _NATURAL in state).items():
                yield chance, state, payout, True

    start: dict[Any, float] = defaultdict(float)
    for first, second, shown in ((a, b, c) for a in _CARDS for b in _CARDS for c in _CARDS):
        total, ace = _draw(*_draw(0, 0, first), second)
        special = (_NATURAL,) if total == 21 and (natural_pays or natural_wins) else ()
        start[total, shown, ace, *special] += _CARDS[first] * _CARDS[second] * _CARDS[shown]
    return start, range(2), step
