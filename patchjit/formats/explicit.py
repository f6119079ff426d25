"""The explicit files of PRISM and Storm: transitions, labels, rewards and states."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from patchjit.errors import ModelError
from patchjit.formats.tokens import Indices, Tokens
from patchjit.models.builders.grouping import group_rows
from patchjit.models.export import spans

_SPARE_NUMBERS = 100_000  # states or choices beyond those that the file's lines could mention
_STATED_KIND = re.compile(rb"# Transitions \((\w+)\)")
_STORM_LABELS = re.compile(rb"\s*#DECLARATION\b(.*?)#END\b", re.DOTALL)
_PRISM_LABELS = re.compile(rb"(?:[ \t]*+(?:#.*+)?\n)*+(.*)")
_DECLARED = re.compile(r'(?<!\d)(\d{1,9})="([^"]*)"')
_STATE = re.compile(r"(\d{1,18})\s*:\s*\((.*)\)")


@dataclass(kw_only=True)
class Explicit:
    """A model before it has an objective. Pairs are sorted by state and then by choice."""

    n_states: int
    indptr: Indices
    pair_state: Indices
    choices: Indices  # numbered within each state
    pair_name: Indices  # an index into names, or -1
    names: list[str]
    successors: Indices
    probabilities: NDArray[np.float64]
    chain: bool = False  # whether its files leave out the choice
    counted: bool = False  # whether its files begin with their sizes, as PRISM's do
    labels: dict[str, Indices] = field(default_factory=dict)
    state_labels: list[Hashable] | None = None
    state_rewards: Any = None
    pair_rewards: Any = None
    transition_rewards: Any = None


def check_kind(kind: str) -> None:
    if kind.upper() not in ("MDP", "DTMC"):
        raise ModelError(f"the model is of type {kind[:40]!r}; only an MDP or a DTMC can be read")


def read_transitions(data: bytes) -> Explicit:
    if stated := _STATED_KIND.match(data):
        check_kind(stated[1].decode())
    tokens = Tokens(data)
    if len(tokens.starts) < 2:
        raise ModelError("the file holds no transitions")
    sizes, limit = tokens.values[: tokens.widths[0]], 2 * len(tokens.starts) + _SPARE_NUMBERS
    counted = len(sizes) in (2, 3) and sizes.min() >= 0
    if counted:
        chain = len(sizes) == 2
        _check_count(tokens, sizes[-1], len(tokens.starts) - 1, "transitions")
        if not 0 < sizes[0] <= limit:
            tokens.refuse(
                tokens.starts[:1], "the file is too short for so many states, or has none"
            )
        limit = int(sizes[0])
    else:
        if len(sizes) > 1:
            fault = "expected the numbers of states, choices and transitions, or 'mdp' or 'dtmc'"
            tokens.refuse(tokens.starts[:1], fault)
        [kind] = tokens.names(tokens.starts[:1])[1]
        check_kind(kind)
        chain = kind.upper() == "DTMC"
    at, named = tokens.starts[1:], tokens.widths[1:] - (3 if chain else 4)
    form = f"state, {'' if chain else 'choice, '}successor, probability"
    tokens.refuse(at[(named < 0) | (named > 1)], f"expected {form} and perhaps an action's name")
    states, choices, successors = _transition_keys(tokens, at, chain, limit)
    rows = group_rows(states, choices)
    if counted and not chain:
        _check_count(tokens, sizes[1], len(rows.states), "choices")
    codes = np.full(len(at), -1)
    has_name = (named == 1) & (not chain)
    codes[has_name], names = tokens.names(at[has_name] + 4)
    codes = rows.sort(codes)
    pair_name = codes[rows.indptr[:-1]]
    differs = codes != np.repeat(pair_name, np.diff(rows.indptr))
    tokens.refuse(rows.sort(at)[differs], "an earlier line gives this choice another name")
    return Explicit(
        n_states=limit if counted else int(max(states.max(), successors.max())) + 1,
        indptr=rows.indptr,
        pair_state=rows.states,
        choices=rows.actions,
        pair_name=pair_name,
        names=names,
        successors=rows.sort(successors),
        probabilities=rows.sort(tokens.probabilities(at + (2 if chain else 3))),
        chain=chain,
        counted=counted,
    )


def _check_count(tokens: Tokens, claimed: int, found: int, what: str) -> None:
    if claimed != found:
        tokens.refuse(tokens.starts[:1], f"it claims {claimed} {what}, but the file has {found}")


def _transition_keys(tokens: Tokens, at: Indices, chain: bool, n_states: int) -> tuple[Any, ...]:
    most = len(tokens.starts) + _SPARE_NUMBERS
    return (
        tokens.integers(at, "state", n_states),
        np.zeros(len(at), np.int64) if chain else tokens.integers(at + 1, "choice", most),
        tokens.integers(at + (1 if chain else 2), "successor", n_states),
    )


def add_rewards(data: bytes, model: Explicit) -> None:
    """Add a file of state rewards or of transition rewards; its lines' length tells which."""
    tokens = Tokens(data)
    sizes = tokens.values[: tokens.widths[:1].sum()]
    if not len(sizes):
        raise ModelError("the file is empty")
    if model.counted or sizes[0] == model.n_states:
        if len(sizes) not in (2, 3) or sizes[0] != model.n_states:
            fault = f"expected a header that begins with the number of states, {model.n_states}"
            tokens.refuse(tokens.starts[:1], fault)
        _check_count(tokens, sizes[-1], len(tokens.starts) - 1, "rewards")
        tokens.drop_first_line()
    at = tokens.starts
    by_state = len(at) == 0 or tokens.widths[0] == 2
    width = 2 if by_state else 3 if model.chain else 4
    form = "state" if by_state else f"state, {'' if model.chain else 'choice, '}successor"
    tokens.refuse(at[tokens.widths != width], f"expected {form} and reward")
    values = tokens.reals(at + width - 1, "reward")
    if by_state:
        keys, wanted = tokens.integers(at, "state", model.n_states), np.arange(model.n_states)
    else:
        keys, wanted = _transitions_named(tokens, model)
    order = np.argsort(keys, kind="stable")
    at, keys, values = at[order], np.append(keys[order], -1), np.append(values[order], 0.0)
    tokens.refuse(at[1:][keys[1:-1] == keys[:-2]], "this reward is given twice")
    found = np.searchsorted(keys[:-1], wanted)
    found[keys[found] != wanted] = len(at)
    unused = np.bincount(found, minlength=len(keys))[:-1] == 0
    tokens.refuse(at[unused], "the model has no such transition")
    name = "state_rewards" if by_state else "transition_rewards"
    earlier = getattr(model, name)
    setattr(model, name, values[found] + (0 if earlier is None else earlier))


def _transitions_named(tokens: Tokens, model: Explicit) -> tuple[Indices, Indices]:
    """A key for the transition of each line, and the same keys for the model's transitions."""
    states, choices, successors = _transition_keys(
        tokens, tokens.starts, model.chain, model.n_states
    )
    width = max(choices.max(), model.choices.max()) + 1
    known, given = model.pair_state * width + model.choices, states * width + choices
    pairs = np.searchsorted(known, given)
    tokens.refuse(tokens.starts[np.append(known, -1)[pairs] != given], "there is no such choice")
    owners = np.repeat(np.arange(len(known)), np.diff(model.indptr))
    return pairs * model.n_states + successors, owners * model.n_states + model.successors


def read_labels(data: bytes, n_states: int) -> dict[str, Indices]:
    """The states that have each label."""
    storm = _STORM_LABELS.match(data)
    header: Any = storm or _PRISM_LABELS.match(data)
    text = header[1].decode()
    declared = {name.strip('"'): name for name in text.split()}
    if not storm:
        declared = {str(int(number)): name for number, name in _DECLARED.findall(text)}
        if not declared or _DECLARED.sub("", text).strip():
            line = data.count(b"\n", 0, header.start(1)) + 1
            raise ModelError(f'line {line}: expected 0="init" ..., or #DECLARATION ... #END')
    tokens = Tokens(data, header.end())
    starts = tokens.starts
    if not storm:
        tokens.refuse(starts[~tokens.equal(starts + 1, b":")], "expected a state and a colon")
    at, lines = spans(starts + (1 if storm else 2), starts + tokens.widths)
    codes, names = tokens.names(at)
    undeclared = np.array([name not in declared for name in names], np.bool_)
    tokens.refuse(at[undeclared[codes]], "a label has not been declared")
    found = group_labels(codes, names, tokens.integers(starts, "state", n_states)[lines])
    return {name: found.get(key, starts[:0]) for key, name in declared.items()}


def group_labels(codes: Indices, names: list[str], states: Indices) -> dict[str, Indices]:
    ends = np.cumsum(np.bincount(codes, minlength=len(names)))
    return dict(zip(names, np.split(states[np.argsort(codes)], ends)[:-1], strict=True))


def read_states(data: bytes, n_states: int) -> list[Hashable]:
    """Each state as the tuple of its variables' values."""
    lines = enumerate(map(str.strip, data.decode().split("\n")), 1)
    states: list[Hashable] = []
    for number, line in [(n, line) for n, line in lines if line and line[0] != "#"][1:]:
        state = _STATE.fullmatch(line)
        try:
            if state is None or int(state[1]) != len(states):
                raise ValueError
            states.append(tuple(map(_variable, state[2].split(","))))
        except ValueError:
            raise ModelError(f"line {number}: expected {len(states)}:(value,...)") from None
    if len(states) != n_states:
        raise ModelError(f"it lists {len(states)} states, but the model has {n_states}")
    return states


def _variable(text: str) -> int | bool:
    word = text.strip()
    return word == "true" if word in ("true", "false") else int(word)
