"""A copy of a model with some of its rewards or rows replaced."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from patchjit.checks import EPSILON, as_vector, frozen, index_type
from patchjit.errors import ModelError
from patchjit.models import graph
from patchjit.models.export import transitions_of
from patchjit.models.flat import FlatModel, Model
from patchjit.models.rewards import add_expected_rewards
from patchjit.models.validation import check_rows

_PAIR_FIELDS = ("rewards", "row_start", "row_stop")
_ROW_FORMS = "{next state: probability}, or a list of (probability, next state, reward, ended)"


class Editable(FlatModel):
    """The part of ``MDP`` that makes changed copies."""

    def edit(
        self, *, rewards: Any = None, transitions: Mapping[tuple[Any, Any], Any] | None = None
    ) -> Self:
        """A new model with these changes, by label. The original does not change.

        ``transitions`` maps ``(state, action)`` to ``{next state: probability}``, which keeps the
        pair's expected reward and never ends, or to a list of
        ``(probability, next state, reward, ended)``, which may also add an action. ``rewards`` maps
        ``(state, action)`` to a reward, or is an (S, A) array; ``-inf`` (a cost of ``+inf``) takes
        the action away.

        Pass the old solution to ``solve`` as ``init``, and only what the edit reaches is worked
        again.

        >>> cars = domains.car_replacement()
        >>> old = pj.solve(cars)
        >>> changed = cars.edit(transitions={(26, 0): {27: 0.5, 40: 0.5}})
        >>> old.action(26), pj.solve(changed, init=old).action(26)
        (0, 13)
        """
        edited = replace(self)
        touched = np.zeros(0, np.int64)  # the states whose successors may have changed
        if transitions is not None:
            states, actions = _read_pairs(self, transitions, "transitions")
            if len(states):
                edited, touched = (
                    _with_rows(self, states, actions, list(transitions.values())),
                    states,
                )
        if rewards is not None:
            pairs, values = _read_rewards(edited, rewards)
            removed = pairs[values == -np.inf]
            edited = _with_rewards(edited, pairs, values)
            if len(removed):
                touched = np.append(touched, edited.pair_state[removed])
                edited = _without(edited, removed)
        if "predecessors" in vars(self):
            before, after = (self.first_pair, self.rows), (edited.first_pair, edited.rows)
            mended = graph.mend_predecessors(self.predecessors, before, after, np.unique(touched))
            if mended is not None:
                vars(edited)["predecessors"] = mended
        return edited


def _describe(mdp: FlatModel, state: Any, action: Any) -> str:
    return f"{mdp.states.describe(state)}, {mdp.actions.describe(action)}"


def _read_pairs(
    mdp: FlatModel, given: Any, name: str
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    if not isinstance(given, Mapping):
        raise ModelError(f"{name} must be a dict with (state, action) keys")
    for key in given:
        if not isinstance(key, tuple) or len(key) != 2:
            raise ModelError(f"each key of {name} must be (state, action), not {key!r}")
    states = np.array([mdp.state_number(state) for state, _ in given], np.int64)
    return states, np.array([mdp.action_number(action) for _, action in given], np.int64)


def _read_rewards(mdp: FlatModel, given: Any) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The pairs to change, and their rewards in the sign to maximise."""
    sign, kind = (-1.0, "cost") if mdp.minimize else (1.0, "reward")
    if isinstance(given, Mapping):
        states, actions = _read_pairs(mdp, given, "rewards")
        pairs = mdp.pair_numbers(states, actions)
        values = sign * as_vector("rewards", list(given.values()), np.float64)
        for index in np.flatnonzero((pairs < 0) & (values != -np.inf))[:1]:
            place = _describe(mdp, states[index], actions[index])
            raise ModelError(f"{place} is not available; to add it, give its transitions")
        pairs, values = pairs[pairs >= 0], values[pairs >= 0]
    else:
        table, shape = np.asarray(given), (mdp.n_states, mdp.n_actions)
        if table.shape != shape:
            raise ModelError(f"rewards must be a dict or have shape {shape}, not {table.shape}")
        values = sign * as_vector("rewards", table[mdp.pair_state, mdp.pair_action], np.float64)
        pairs = np.flatnonzero(values != mdp.rewards)
        values = values[pairs]
    for index in np.flatnonzero(~(values < np.inf))[:1]:
        place = _describe(mdp, mdp.pair_state[pairs[index]], mdp.pair_action[pairs[index]])
        raise ModelError(f"{place}: the {kind} is {sign * values[index]}")
    return pairs, values


def _with_rewards(mdp: Model, pairs: Any, values: Any) -> Model:
    rewards, paid = mdp.rewards.copy(), mdp.transition_rewards
    rewards[pairs] = values
    if paid is not None:
        entries, rows = transitions_of(mdp, pairs)
        paid = paid.copy()
        paid[entries] = np.where(np.isfinite(values), values, 0.0)[rows]
    return replace(mdp, rewards=rewards, transition_rewards=paid)


def _without(mdp: Model, pairs: Any) -> Model:
    owners = mdp.pair_state[pairs]
    first = mdp.first_pair - np.searchsorted(np.sort(owners), np.arange(mdp.n_states + 1))
    for state in owners[first[owners] == first[owners + 1]][:1]:
        raise ModelError(f"the edit leaves {mdp.states.describe(state)} with no available action")
    kept: dict[str, Any] = {name: np.delete(getattr(mdp, name), pairs) for name in _PAIR_FIELDS}
    return replace(
        mdp,
        first_pair=first,
        listed_actions=np.delete(mdp.pair_action, pairs),
        n_transitions=mdp.n_transitions - _count_transitions(mdp, pairs),
        **kept,
    )


def _count_transitions(mdp: FlatModel, pairs: Any) -> int:
    return int((mdp.row_stop[pairs] - mdp.row_start[pairs]).sum())


def _read_row(
    mdp: FlatModel, row: Any, pair: int, place: str
) -> list[tuple[float, int, float, bool]]:
    sign = -1.0 if mdp.minimize else 1.0
    if isinstance(row, Mapping):
        if pair < 0:
            raise ModelError(f"{place} is new, so each of its outcomes needs a reward")
        row = [(weight, after, sign * mdp.rewards[pair], False) for after, weight in row.items()]
    try:
        outcomes = [
            (float(weight), mdp.state_number(after), sign * float(reward), bool(ended))
            for weight, after, reward, ended in row
        ]
    except ModelError as error:
        raise ModelError(f"{place}: {error}") from None
    except (TypeError, ValueError):
        raise ModelError(f"{place}: give {_ROW_FORMS}") from None
    if not outcomes:
        raise ModelError(f"{place}: the row has no outcome")
    for _, _, reward, _ in outcomes:
        if not np.isfinite(reward):
            raise ModelError(f"{place}: an outcome pays {sign * reward}")
    return outcomes


def _with_rows(mdp: Model, states: Any, actions: Any, given: list[Any]) -> Model:
    """New rows go after the old, which stay where they are."""
    pairs = mdp.pair_numbers(states, actions)
    places = [_describe(mdp, *pair) for pair in zip(states, actions, strict=True)]
    rows = [_read_row(mdp, *row) for row in zip(given, pairs, places, strict=True)]
    outcomes = (outcome for row in rows for outcome in row)
    weights, successors, paid, ended = map(np.array, zip(*outcomes, strict=True))
    size, lengths = len(mdp.successors), np.array([len(row) for row in rows])
    kind = index_type(size + len(weights))
    stops = lengths.cumsum().astype(kind)
    starts = (stops - lengths).astype(kind)
    arrays = (starts, stops, successors.astype(np.uint32), weights)
    summary = check_rows(tuple(map(frozen, arrays)), mdp.n_states, successors, places.__getitem__)
    weights = weights / np.repeat(np.add.reduceat(weights, starts), lengths)
    constant = np.minimum.reduceat(paid, starts) == np.maximum.reduceat(paid, starts)
    common, expected = paid[starts], np.zeros(len(rows))
    add_expected_rewards(starts, stops, weights, paid, expected)
    expected[constant] = common[constant]

    old_paid, old_ended = mdp.transition_rewards, mdp.ended
    if old_paid is None and not constant.all():
        entries, owners = transitions_of(mdp)
        old_paid = np.zeros(size)
        old_paid[entries] = mdp.rewards[owners]
    if old_ended is None and ended.any():
        old_ended = np.zeros(size, np.bool_)
    columns = dict(zip(_PAIR_FIELDS, (expected, starts + size, stops + size), strict=True))
    replaced = _count_transitions(mdp, pairs[pairs >= 0])
    return replace(
        mdp,
        successors=np.append(mdp.successors, arrays[2]),
        probabilities=np.append(mdp.probabilities, weights),
        ended=None if old_ended is None else np.append(old_ended, ended),
        transition_rewards=None if old_paid is None else np.append(old_paid, paid),
        n_transitions=mdp.n_transitions - replaced + len(weights),
        longest_row=max(mdp.longest_row, summary.longest_row),
        row_defect=max(mdp.row_defect, (summary.longest_row + 2) * EPSILON),
        **_placed(mdp, states, actions, pairs, columns),
    )


def _placed(mdp: FlatModel, states: Any, actions: Any, pairs: Any, columns: Any) -> dict[str, Any]:
    """The arrays by pair, with these entries overwritten or, for a new pair, inserted."""
    fields, known = {}, pairs >= 0
    for name, column in columns.items():
        fields[name] = getattr(mdp, name).astype(column.dtype)
        fields[name][pairs[known]] = column[known]
    if not known.all():
        keys = states * mdp.n_actions + actions
        new = np.flatnonzero(~known)[np.argsort(keys[~known])]
        old_keys = mdp.pair_state.astype(np.int64) * mdp.n_actions + mdp.pair_action
        places = np.searchsorted(old_keys, keys[new])
        fields = {name: np.insert(fields[name], places, columns[name][new]) for name in fields}
        fields["listed_actions"] = np.insert(mdp.pair_action, places, actions[new])
        added = np.searchsorted(states[new], np.arange(mdp.n_states + 1))
        fields["first_pair"] = mdp.first_pair + added
    return fields
