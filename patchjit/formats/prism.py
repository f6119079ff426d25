"""``read_prism``: a model checker's files, and a question about them, as an MDP."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from patchjit.errors import ModelError
from patchjit.formats import explicit
from patchjit.formats.drn import read_drn
from patchjit.formats.explicit import Explicit
from patchjit.formats.files import FilePath, reading
from patchjit.formats.goals import insisting_on_the_goal
from patchjit.formats.tokens import Indices, read_bytes
from patchjit.models.builders.build import build_mdp
from patchjit.models.builders.naming import start_distribution
from patchjit.models.mdp import MDP


def read_prism(
    path: FilePath,
    *,
    labels: FilePath | None = None,
    rewards: FilePath | Iterable[FilePath] | None = None,
    goal: str | Iterable[str] | None = None,
    minimize: bool = False,
    probability: bool = False,
    states: FilePath | None = None,
    discount: float = 1.0,
    start: Any = None,
) -> MDP:
    """Read an MDP or a DTMC from a ``.tra`` file of PRISM or Storm, or from Storm's ``.drn``.

    ``goal`` is a label, or several of which any will do. With rewards, the model's values are the
    expected total until the goal, which is infinite for a policy that may miss it. Without them,
    or with ``probability``, they are the probability of reaching it.

    For a ``.tra`` file, ``rewards`` are files of state and transition rewards, which add up;
    ``labels`` is by default the ``.lab`` file beside it; and ``states``, a ``.sta`` file, names
    the states. For a ``.drn`` file, ``rewards`` names reward models, by default its only one.
    The start is uniform over the states labelled ``init``, or else state 0.

    >>> from pathlib import Path
    >>> _ = Path("coin.tra").write_text("2 1 2\\n0 0 0 0.75 toss\\n0 0 1 0.25 toss\\n")
    >>> _ = Path("coin.lab").write_text('0="init" 1="heads"\\n0: 0\\n1: 1\\n')
    >>> _ = Path("coin.srew").write_text("2 1\\n0 1\\n")
    >>> solution = pj.solve(pj.read_prism("coin.tra", rewards="coin.srew", goal="heads"))
    >>> round(solution.expected, 4), solution.action(0)
    (4.0, 'toss')
    """
    model = _read_files(Path(path), labels, [] if probability else _listed(rewards), states)
    with reading(path):
        if probability and goal is None:
            raise ModelError("a probability needs a goal")
        model = _with_deadlocks_absorbing(model)
        reached = _goal_mask(model, _listed(goal))
        payments = _payments(model, reached)
        initial = np.unique(model.labels.get("init", []))
        if start is None:
            start = np.bincount(initial if len(initial) else [0], minlength=model.n_states)
            start = start / start.sum()
        pair_action, action_labels = _actions(model)
        mdp = build_mdp(
            MDP,
            n_states=model.n_states,
            indptr=model.indptr,
            successors=model.successors,
            probabilities=model.probabilities,
            pair_state=model.pair_state,
            pair_action=pair_action,
            discount=discount,
            start=start_distribution(start, model.n_states, model.state_labels),
            minimize=minimize,
            state_labels=model.state_labels,
            action_labels=action_labels,
            copy=False,
            **payments,
        )
        total_to_goal = payments.get("terminal") is not None and mdp.discount == 1
        return insisting_on_the_goal(mdp) if total_to_goal else mdp


def _listed(given: Any) -> list[Any] | None:
    if given is None:
        return None
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def _read_files(path: Path, labels: Any, rewards: list[Any] | None, states: Any) -> Explicit:
    def read(file: FilePath, reader: Callable[..., Any], *arguments: Any) -> Any:
        with reading(file):
            return reader(read_bytes(file), *arguments)

    if path.suffix.lower() == ".drn":
        model = read(path, read_drn, rewards and list(map(str, rewards)))
    else:
        model = read(path, explicit.read_transitions)
        for file in rewards or ():
            read(file, explicit.add_rewards, model)
        if labels is None and path.with_suffix(".lab").expanduser().exists():
            labels = path.with_suffix(".lab")
    if labels is not None:
        model.labels |= read(labels, explicit.read_labels, model.n_states)
    if states is not None:
        model.state_labels = read(states, explicit.read_states, model.n_states)
    return model


def _with_deadlocks_absorbing(model: Explicit) -> Explicit:
    """A state with no choice stays put, as in PRISM. Its pair goes last."""
    stuck = np.flatnonzero(np.bincount(model.pair_state, minlength=model.n_states) == 0)
    if not len(stuck):
        return model
    none = np.zeros(len(stuck), np.int64)
    added = {
        "indptr": model.indptr[-1] + 1 + np.arange(len(stuck)),
        "pair_state": stuck,
        "choices": none,
        "pair_name": none - 1,
        "pair_rewards": none,
        "successors": stuck,
        "probabilities": none + 1,
        "transition_rewards": none,
    }
    held = {name: getattr(model, name) for name in added if getattr(model, name) is not None}
    longer: dict[str, Any] = {name: np.append(old, added[name]) for name, old in held.items()}
    return replace(model, **longer)


def _goal_mask(model: Explicit, goals: list[str] | None) -> Any:
    if goals is None:
        return None
    if not goals:
        raise ModelError("goal names no label")
    mask = np.zeros(model.n_states, np.bool_)
    for goal in goals:
        if goal not in model.labels:
            known = ", ".join(list(model.labels)[:30]) or "none: give a .lab file as labels"
            raise ModelError(f"there is no label {goal!r}; the labels are {known}")
        mask[model.labels[goal]] = True
    return mask


def _payments(model: Explicit, goal: Any) -> dict[str, Any]:
    given = (model.state_rewards, model.pair_rewards, model.transition_rewards)
    if goal is not None and all(rewards is None for rewards in given):
        arrived = goal[model.pair_state]
        return {"rewards": arrived, "ended": np.repeat(arrived, np.diff(model.indptr))}
    rewards = np.zeros(len(model.pair_state)) if model.pair_rewards is None else model.pair_rewards
    if model.state_rewards is not None:
        rewards = rewards + model.state_rewards[model.pair_state]
    return {"rewards": rewards, "transition_rewards": model.transition_rewards, "terminal": goal}


def _actions(model: Explicit) -> tuple[Indices, list[Hashable] | None]:
    """A choice goes by its name; by ``name#number`` if its state repeats that; else by number."""
    named = model.pair_name >= 0
    if not named.any():
        return model.choices, None
    own = model.pair_state * (len(model.names) + 1) + model.pair_name + 1
    _, group, sizes = np.unique(own, return_inverse=True, return_counts=True)
    numbers = np.where(named & (sizes[group] == 1), -1, model.choices)
    width = int(model.choices.max()) + 2
    keys, actions = np.unique((model.pair_name + 1) * width + numbers + 1, return_inverse=True)
    labels: list[Hashable] = []
    for name, number in (np.transpose(np.divmod(keys, width)) - 1).tolist():
        suffix = "" if number < 0 else f"#{number}"
        labels.append(number if name < 0 else model.names[name] + suffix)
    return actions, labels
