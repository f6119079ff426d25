"""The compiled learners against a transcription of the pseudocode, on one random stream."""

import dataclasses

import numpy as np
import pytest
from lakes import NEW_HOLES, changed_lake
from reference_learner import Reference

import patchjit as pj
from patchjit import domains

pytestmark = pytest.mark.bounds

QUICK = {"transition_samples": 6, "reward_samples": 4, "significance": 0.01}
PROBLEMS = {
    "taxi": lambda: dataclasses.replace(domains.modified_taxi(0.95), queue_capacity=60, **QUICK),
    "lake": lambda: changed_lake(
        ((0, 2, "H"), (2, 3, "F"), (0, 5, "G"), *NEW_HOLES),
        episode_limit=None,
        sample_capacity=20,
        **QUICK,
    ),
}
METHODS = [
    pj.Patching(),
    pj.Patching(policy_bound=True),
    pj.Patching(capacity=40),
    pj.Patching(policy_bound=True, capacity=25, backups=3),
    pj.Patching(policy_bound=True, seed_predicate=lambda state, action: state % 7 == action),
    pj.FlatSweeping(initialised=True),
    pj.FlatSweeping(initialised=True, additive=True),
    pj.PatchQLearning(capacity=30),
]


def entries(patch):
    pairs = zip(patch.states.tolist(), patch.actions.tolist(), strict=True)
    return dict(zip(pairs, patch.values.tolist(), strict=True))


@pytest.mark.parametrize("method", METHODS, ids=lambda method: repr(method)[:50])
@pytest.mark.parametrize("name", PROBLEMS)
def test_same_patch_all_along(name, method):
    problem = dataclasses.replace(PROBLEMS[name](), rollouts=0)
    reference = Reference(problem, method, seed=3)
    step = reference.q_learning_step if isinstance(method, pj.PatchQLearning) else reference.step
    run = pj.learn(problem, method, steps=0, seed=3)
    for steps in [1] * 30 + [100] * 20:
        run = pj.learn(run, steps=steps, score_every=steps)
        for _ in range(steps):
            step()
        assert entries(run.patch) == reference.q_patch, f"after {run.steps} steps"
    assert len(run.patch) > 10
    states = np.flatnonzero(~problem.mdp.ends)
    assert run.policy[states].tolist() == [reference.greedy(state) for state in states]
