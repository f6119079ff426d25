"""Model checkers count a run that misses the goal as infinite, even if it pays nothing.

To the solvers, idling for ever is worth 0. So a model that can idle is changed until both agree.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from patchjit.checks import frozen, signed
from patchjit.errors import ModelError
from patchjit.models.builders.build import build_mdp
from patchjit.models.export import transitions_of
from patchjit.models.mdp import MDP
from patchjit.solvers.exact import solve
from patchjit.solvers.reachability import end_components, search_back
from patchjit.solvers.system import System, system_of


def insisting_on_the_goal(mdp: MDP) -> MDP:
    """For an undiscounted model whose goals are its states with no action."""
    goals = np.diff(mdp.first_pair) == 0
    system = System(system_of(mdp).equations._replace(pinned=frozen(goals)), mdp.states.describe)
    cyclic, component = end_components(system, (mdp.rewards == 0) | (not mdp.minimize))
    if not cyclic.any():
        return mdp
    if mdp.minimize:
        return _without_idling(mdp, system, cyclic, component)
    endless = search_back(system, np.unique(mdp.pair_state[cyclic])).depth >= 0
    for state in np.flatnonzero(endless & (mdp.start > 0))[:1]:
        raise ModelError(
            f"the greatest total is infinite: from {mdp.states.describe(state)} a policy can miss "
            "the goal. Minimise it, use a discount, or ask for the probability"
        )
    return _without_states(mdp, endless)


def _without_states(mdp: MDP, dropped: Any) -> MDP:
    """No other state leads to these. The rest are labelled as they were."""
    kept = np.flatnonzero(~dropped)
    return _part_of(
        mdp,
        np.flatnonzero(~dropped[mdp.pair_state]),
        np.cumsum(~dropped) - 1,
        n_states=len(kept),
        start=mdp.start[kept],
        state_labels=list(map(mdp.state_label, kept.tolist())),
    )


def _without_idling(mdp: MDP, system: System, idle: Any, component: Any) -> MDP:
    """Keep only the idle pairs that lead towards the best way out of their cycle.

    Where no way out is sure to reach the goal, idling costs 1 a step, and so infinity in all.
    """
    owner = mdp.pair_state
    leaves = np.bincount(component[owner[~idle]], minlength=mdp.n_states) > 0
    charged = replace(mdp, rewards=np.where(idle, -1.0, mdp.rewards))
    pairs = np.flatnonzero(~idle | ~leaves[component[owner]])
    # With each cycle as one state, and pair numbers as actions, the policy names the ways out.
    merged = solve(_part_of(charged, pairs, component, pair_action=pairs, action_labels=None))
    heads = np.unique(component[owner[idle]])
    exits = owner[merged.policy[heads[np.isfinite(merged.values[heads])]]]

    pairs = np.flatnonzero(idle)
    depth = search_back(system.select(pairs, owner[pairs]), exits).depth
    entries, rows = transitions_of(mdp, pairs)
    nearer = depth[mdp.successors[entries]] < depth[owner[pairs]][rows]
    trapped = idle & (depth[owner] < 0)
    kept = ~idle | trapped
    kept[pairs[rows[nearer]]] = True
    charged = replace(mdp, rewards=np.where(trapped, -1.0, mdp.rewards))
    return _part_of(charged, np.flatnonzero(kept), np.arange(mdp.n_states))


def _part_of(mdp: MDP, pairs: Any, numbers: Any, **changes: Any) -> MDP:
    """Some pairs, with the states renumbered. A state left with no pair is an end."""
    entries, rows = transitions_of(mdp, pairs)
    parts = {
        "n_states": mdp.n_states,
        "indptr": np.searchsorted(rows, np.arange(len(pairs) + 1)),
        "successors": numbers[mdp.successors[entries]],
        "probabilities": mdp.probabilities[entries],
        "pair_state": numbers[mdp.pair_state[pairs]],
        "pair_action": mdp.pair_action[pairs],
        "rewards": signed(mdp, mdp.rewards[pairs]),
        "start": mdp.start,
        "state_labels": mdp.state_labels,
        "action_labels": mdp.action_labels,
    } | changes
    terminal = np.bincount(parts["pair_state"], minlength=parts["n_states"]) == 0
    return build_mdp(
        MDP, discount=1.0, minimize=mdp.minimize, terminal=terminal, copy=False, **parts
    )
