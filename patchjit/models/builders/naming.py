"""Turns the caller's names for states and actions into numbers."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from patchjit.errors import ModelError
from patchjit.models.builders.layouts import as_numbers

Labels = Sequence[Hashable] | None

# Whole-number actions keep their numbers unless that leaves more unused than this, beyond one for
# each that is used: tables of action values have a column for every number.
_SPARE_ACTION_NUMBERS = 64


def number_states(found: Sequence[Hashable]) -> tuple[NDArray[np.int64], Labels]:
    """A number for each distinct state, and the labels by number.

    Whole numbers are put in order, and need no labels if they run from 0 without a gap. Anything
    else keeps the order in which it was found.
    """
    return _number(found, len(found))


def number_actions(found: Sequence[Hashable]) -> tuple[NDArray[np.int64], Labels]:
    """As ``number_states``, but small whole numbers stay as they are even with gaps."""
    return _number(found, 2 * len(found) + _SPARE_ACTION_NUMBERS)


def _number(found: Sequence[Hashable], limit: int) -> tuple[NDArray[np.int64], Labels]:
    values = as_integers(found)
    if values is None:
        return np.arange(len(found)), list(found)
    if len(values) == 0 or (values.min() >= 0 and values.max() < limit):
        return values, None
    order = np.argsort(values)
    numbers = np.empty_like(order)
    numbers[order] = np.arange(len(order))
    return numbers, values[order].tolist()


def as_integers(found: Any) -> NDArray[np.int64] | None:
    if isinstance(found, np.ndarray) and found.dtype == np.int64:
        return found
    # Exact types: True and the members of an IntEnum are names.
    if all(kind is int or issubclass(kind, np.integer) for kind in set(map(type, found))):
        try:
            return np.fromiter(map(int, found), np.int64, len(found))
        except OverflowError:
            return None
    return None


def start_distribution(start: Any, n_states: int, labels: Labels) -> Any:
    """A distribution from a state or a ``{state: probability}``. An array passes through."""
    if start is None:
        return None
    named = isinstance(start, tuple) and labels is not None and start in labels
    if isinstance(start, np.ndarray | list | tuple) and not named:
        return np.ravel(as_numbers(start, "start"))
    if hasattr(start, "to_dict"):  # a pandas Series, indexed by state
        start = start.to_dict()
    weights = start if isinstance(start, Mapping) else {start: 1.0}
    distribution = np.zeros(n_states)
    numbers = _numbers_of(weights, n_states, labels, "start")
    try:
        distribution[numbers] = list(weights.values())
    except (TypeError, ValueError):
        raise ModelError("start must give each state a probability") from None
    return distribution


def terminal_mask(terminal: Any, n_states: int, labels: Labels) -> NDArray[np.bool_] | None:
    """A mask from a mask, a state or a collection of states."""
    if terminal is None:
        return None
    single = isinstance(terminal, str) or not isinstance(terminal, Iterable)
    if single or (isinstance(terminal, tuple) and labels is not None and terminal in labels):
        terminal = [terminal]
    if isinstance(terminal, np.ndarray) and terminal.dtype == np.bool_:
        mask = terminal
    else:
        states = list(terminal)
        if states and all(isinstance(state, bool | np.bool_) for state in states):
            mask = np.array(states)
        else:
            if labels is None and len(states) == n_states > 2 and all(s in (0, 1) for s in states):
                raise ModelError("terminal looks like a mask of 0 and 1: give it as booleans")
            mask = np.zeros(n_states, np.bool_)
            mask[_numbers_of(states, n_states, labels, "terminal")] = True
    if mask.shape != (n_states,):
        raise ModelError(f"the terminal mask has shape {mask.shape}, not ({n_states},)")
    return mask


def _numbers_of(states: Iterable[Any], n_states: int, labels: Labels, option: str) -> list[int]:
    known = None if labels is None else {label: number for number, label in enumerate(labels)}
    numbers = []
    for state in states:
        if known is not None and isinstance(state, Hashable) and state in known:
            numbers.append(known[state])
        elif known is None and isinstance(state, int | np.integer) and 0 <= state < n_states:
            numbers.append(int(state))
        else:
            raise ModelError(f"{option} names {state!r}, which is not a state of the model")
    return numbers
