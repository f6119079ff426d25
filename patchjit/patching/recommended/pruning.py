"""From the recommended learner's values to the few overrides that matter.

A policy falls short of the best by the sum, over states, of its visits times what its action loses
there. So overrides are ranked by visits times loss, and the least are left out. That changes the
visits, so trials of the pruned policy then bring back any that turn out to be needed.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from patchjit.approximations.allocation import NO_STATE
from patchjit.approximations.dynamics import expected_reward, predicts, successor_of
from patchjit.approximations.estimates import estimate, estimated_action
from patchjit.kernel import helper, kernel, reference
from patchjit.kernel.pacing import Pace
from patchjit.patching.q_patch import look_up
from patchjit.patching.recommended.evidence import OUTCOMES, REWARDS, doubts_of, simulated_successor
from patchjit.patching.recommended.planning import Planner, evidence_entry, q_value, trial_goes_on
from patchjit.structures.random import Generator, weighted
from patchjit.structures.table import MISSING, find, live_entries

_NEGLIGIBLE = 1e-5  # a loss this small, relative to its state's value, is a tie
_FALSE_ALARM = 0.01  # the chance that noise alone passes for a reason to patch
_SPREAD = 0.1  # a share of the visits is spread evenly, since the starts seen are only a sample
_ASSURED = 0.75
_LATER_ESTIMATES = 2
_LOCAL_SPREADS = 3
_PLAIN_GAIN = 0.1  # of the spread of values: what a doubtful patch must earn with no model
_FEW_WRONG = 0.1  # of the pairs tried
_DEAD_END = 1e20  # only a state that loses for ever falls so far
_MANY_TRIES = 100
_WELL_TRIED = 10
_FEW_UNTESTED = 0.1  # of a policy's steps
_ROUNDS = 8
_TRIAL_STEPS_A_STATE, _MOST_TRIAL_STEPS = 20, 4_000_000
_COMPARISON = np.dtype(  # of the best action and Q-hat's
    [("loss", float), ("samples", "f4", 2), ("squares", float, 2), ("repeats", "f4", 2)]
)
_TALLY = np.dtype(
    [
        ("state", np.int64),
        ("total", np.float64),  # of the trial under way
        ("steps", np.float64),
        ("untested", np.float64),  # steps taken on the model's word
        ("trials", np.float64),
        ("sum", np.float64),
        ("squares", np.float64),
    ]
)


class _Trials(NamedTuple):
    visits: NDArray[np.float64]  # to each record, in one trial on average
    mean: float
    error: float
    untested: float  # the share of their steps


def needed_overrides(planner: Planner, tolerance: float, max_size: int | None) -> NDArray[np.int64]:
    """The records that earn all but ``tolerance`` of the gain. The planner is left as it was."""
    planner = planner._replace(backups=np.zeros(1, np.int64))
    stored = planner.valued.patch.states
    live = live_entries(stored)
    values = stored.rows["value"][live]
    scale = float(values[values > -_DEAD_END].std()) if (values > -_DEAD_END).any() else 0.0
    found = _comparisons(planner, live, scale)
    losing = found["loss"] > 0
    records, loss = live[losing], found["loss"][losing]
    visits = stored.rows["visits"][records] / max(planner.progress[0]["weights"], 1.0)
    weights = visits + _SPREAD * visits.sum() / max(len(visits), 1) + 1e-300
    # Smaller errors are trusted only under a model that has mostly proved right, since otherwise
    # the paths tried least look best; or with no model, if Q-hat has proved plainly wrong.
    modelled = np.isinf(found["samples"][:, 0]).any()
    if modelled:
        trusting = planner.evidence.doubted[0] < _FEW_WRONG * planner.evidence.counts.table.count[0]
    else:
        trusting = len(live) > 0 and np.median(stored.rows["gap"][live]) > scale
    for local in (False, True) if trusting else (False,):
        errors = _errors(found, stored.rows["visits"][live].astype(np.float64), scale, local=local)
        credible = _credible(weights, loss, errors[losing], len(live))
        if credible.any():
            break
    else:
        return records[:0]

    del found, errors, losing
    scores = weights * loss * credible
    allowed = tolerance * min(scores.sum(), scale or np.inf)
    kept, generator = np.zeros(len(stored.keys), np.bool_), planner.generator.copy()
    kept[records[_beyond(scores, allowed / 2)]] = True
    steps = min(_TRIAL_STEPS_A_STATE * (1000 + len(live)), _MOST_TRIAL_STEPS)
    for _ in range(_ROUNDS):
        trials = _try_policy(planner, kept, steps, generator)
        met = trials.visits[records]
        # Visits far past the greedy policy's mean a loop, which is no matter of noise.
        missed = np.where(credible, met, np.maximum(met - 4 * weights, 0.0)) * loss
        missed[kept[records]] = 0.0
        if missed.sum() <= allowed:
            break
        kept[records[_beyond(missed, allowed / 2)]] = True
        scores = np.maximum(scores, missed)
    if max_size is not None and kept.sum() > max_size:
        kept[records[np.argsort(-scores * kept[records], kind="stable")[max_size:]]] = False
        trials = _try_policy(planner, kept, steps, generator)
    if modelled and not trusting and trials.untested > _FEW_UNTESTED and _mostly_wrong(planner):
        return records[:0]
    unpatched = _try_policy(planner, np.zeros_like(kept), steps, generator)
    # Trials that loop are long, few and wide apart, which must not excuse them.
    noise = math.hypot(min(trials.error, unpatched.error), unpatched.error)
    if trials.mean < unpatched.mean - 3 * noise:
        return records[:0]
    # Trials far below every value show that planning from nothing is still far from done.
    unsettled = not modelled and trials.mean < values.min() - 10 * scale
    least = 0.0 if modelled else _PLAIN_GAIN * scale
    if (local or unsettled) and not _gains_plainly(planner, kept, steps, generator, least):
        return records[:0]
    return np.flatnonzero(kept)


def _mostly_wrong(planner: Planner) -> bool:
    """Whether the model has failed at most of the pairs that were well tried.

    A path that is still untested then looks better than the others only because it is untested.
    """
    counts = planner.evidence.counts.table
    rows = counts.rows[: counts.count[0]]
    doubted = rows["doubts"][rows["total"] >= _WELL_TRIED] != 0
    return bool(2 * doubted.sum() > len(doubted))


def _gains_plainly(
    planner: Planner, kept: Any, steps: int, generator: Generator, least: float
) -> bool:
    """Whether trials show a gain of at least ``least``. They go on for longer if it is close."""
    for length in (steps, min(16 * steps, _MOST_TRIAL_STEPS)):
        ours, theirs = (_try_policy(planner, k, length, generator) for k in (kept, kept & False))
        margin, noise = ours.mean - theirs.mean - least, math.hypot(ours.error, theirs.error)
        if abs(margin) > 3 * noise:
            return margin > 0
    return False


def _comparisons(planner: Planner, live: Any, scale: float) -> Any:
    found, done, pace = np.zeros(len(live), _COMPARISON), 0, Pace()
    while done < len(live):
        batch = slice(done, done + pace.next_work())
        _compare_actions(planner, live[batch], scale, found[batch])
        done = batch.stop
    return found


def _errors(found: Any, visits: Any, scale: float, *, local: bool) -> NDArray[np.float64]:
    """The standard error of each loss.

    A few samples may hide a pair's spread, so it is taken to be no less than is usual, and one
    more sample is imagined that lies ``scale`` away. Where steps are short, as in a maze, that
    drowns every loss; the ``local`` sample lies only a few usual spreads away.
    """
    # Any chance at all of a dead end is too much, so one sight of it leaves no doubt.
    doomed = found["squares"] > _DEAD_END**2
    samples, squares = found["samples"].copy(), found["squares"].copy()
    samples[doomed], squares[doomed] = np.inf, 0.0
    sampled = np.isfinite(samples) & (samples > 1)
    freedom = max((samples[sampled] - 1).sum(dtype=float), 1.0)
    usual = squares[sampled].sum() / freedom
    if local:
        scale = min(scale, _LOCAL_SPREADS * math.sqrt(usual + scale**2 / freedom))
    np.maximum(samples, 1.0, out=samples)
    variances = squares  # in place, since there may be millions
    variances += scale**2
    variances /= samples
    np.maximum(variances, usual, out=variances)
    variances /= samples
    variances *= found["repeats"] ** 2
    # Both actions lead to states whose own values are estimates, each resting on more of them.
    # A state that many tries have never left is no such estimate: it is a dead end.
    visits = visits * (found["repeats"][:, 0] <= np.maximum(samples[:, 0], _MANY_TRIES))
    later = _LATER_ESTIMATES * (visits @ np.sqrt(variances[:, 0]) / max(visits.sum(), 1.0)) ** 2
    return np.sqrt(variances.sum(axis=1) + later) * (doomed[:, 0] | ~doomed[:, 1])


def _credible(weights: Any, loss: Any, error: Any, n_compared: int) -> NDArray[np.bool_]:
    """Which losses to believe, given that each is the largest of some noisy estimates.

    None, unless they stand out from the noise of all the comparisons. Then the surest, for as
    long as most of their gain would be left if every one were too high by its standard error.
    """
    credible, order = np.zeros(len(loss), np.bool_), np.argsort(error / loss, kind="stable")
    squared = (loss / np.maximum(error, 1e-9 * loss)) ** 2
    # What noise could give if every comparison were a tie: at most one, and in all.
    alone = 2 * math.log((n_compared + 1) / _FALSE_ALARM)
    together = n_compared / 2 + 2 * math.sqrt(1.25 * n_compared) + alone
    if squared.max(initial=0.0) > alone or squared.sum() > together:
        assured = (weights * (loss - error))[order].cumsum()
        credible[order] = np.maximum.accumulate(assured[::-1])[::-1] >= _ASSURED * assured.max()
    return credible


def _beyond(scores: NDArray[np.float64], allowed: float) -> NDArray[np.int64]:
    """All but the smallest scores that add up to no more than ``allowed``."""
    order = np.argsort(scores, kind="stable")
    return order[np.searchsorted(scores[order].cumsum(), allowed, side="right") :]


def _try_policy(planner: Planner, kept: Any, steps: int, generator: Generator) -> _Trials:
    visits, tally, pace = np.zeros(len(kept)), np.zeros(1, _TALLY), Pace()
    tally["state"] = NO_STATE
    origins = planner.origins.rows["count"][: planner.origins.count[0]].cumsum()
    while steps > 0 or tally[0]["state"] != NO_STATE:
        batch = min(pace.next_work(), steps) if steps > 0 else pace.next_work()
        _imagine_steps(planner, (origins, kept, visits, tally), generator, batch, steps > 0)
        steps -= batch
    _, _, taken, untested, trials, total, squares = tally[0]
    mean = total / trials
    error = math.sqrt(max(squares / trials - mean**2, 0.0) / trials)
    return _Trials(visits / trials, mean, error, untested / taken)


@kernel
def _compare_actions(compiled: Planner, records: Any, scale: float, found: Any) -> None:
    planner = reference(compiled)
    stored = planner.valued.patch.states
    for index in range(len(records)):
        state, own, out = stored.keys[records[index]], stored.rows[records[index]], found[index]
        usual = estimated_action(planner.valued.q_hat, state)
        out.samples[0], out.squares[0], out.repeats[0] = _spread(planner, state, own.action)
        out.samples[1] = np.inf
        if own.action != usual:
            out.samples[1], out.squares[1], out.repeats[1] = _spread(planner, state, usual)
            loss = q_value(planner, state, own.action, own.value)
            loss -= q_value(planner, state, usual, own.value)
            if loss > _NEGLIGIBLE * abs(own.value):
                out.loss = min(loss, 10 * (scale + abs(own.value)))  # endless, if it never leaves


@helper
def _spread(planner: Planner, state: int, action: int) -> tuple[float, float, float]:
    """How many samples a pair's value rests on, the sum of their squared deviations, and how
    many times it is taken before the state is left, which multiplies its error.
    """
    entry, counts = evidence_entry(planner, state, action), planner.evidence.counts
    doubts = doubts_of(planner.evidence, entry)
    if doubts == 0:
        return (np.inf if predicts(planner.valued.model, state, action) else 0.0), 0.0, 1.0
    own = counts.table.rows[entry]
    total, squares, stays = 0.0, 0.0, 0.0
    link = own.first if doubts & OUTCOMES else MISSING
    while link != MISSING:
        seen = counts.outcomes[link]
        if not seen.outcome & 1:
            successor = successor_of(planner.valued.model, state, action, seen.outcome)
            later = planner.discount * look_up(planner.valued, successor)[0]
            total, squares = total + seen.count * later, squares + seen.count * later * later
            stays += seen.count * (successor == state)
        link = seen.next
    squares = max(squares - total * total / own.total, 0.0)
    if doubts & REWARDS:
        squares += max(own.squares - own.total * own.shift * own.shift, 0.0)
    return own.total, squares, 1 / (1 - planner.discount * stays / (own.total + 1))


@kernel
def _imagine_steps(
    compiled: Planner, arrays: Any, generator: Generator, steps: int, restart: bool
) -> None:
    """Follow the kept overrides, and Q-hat elsewhere, through the corrected model."""
    origins, kept, visits, tally = arrays
    planner, now = reference(compiled), tally[0]
    model, stored = planner.valued.model, planner.valued.patch.states
    for _ in range(steps):
        if now.state == NO_STATE:
            if not restart:
                return
            now.state, now.total = planner.origins.keys[weighted(generator, origins)], 0.0
        state, record = now.state, find(stored, now.state)
        action = estimated_action(planner.valued.q_hat, state)
        if record != MISSING:
            visits[record] += 1
            action = stored.rows[record].action if kept[record] else action
        entry = evidence_entry(planner, state, action)
        doubts = doubts_of(planner.evidence, entry)
        now.steps += 1
        if doubts == 0:
            tries = 0.0 if entry == MISSING else planner.evidence.counts.table.rows[entry].total
            now.untested += tries < _WELL_TRIED
        now.total += expected_reward(model, state, action)
        if doubts & REWARDS:
            now.total += planner.evidence.counts.table.rows[entry].shift
        elif doubts == 0 and not predicts(model, state, action):
            guess = estimate(planner.valued.q_hat, state, action)
            now.total += 0.0 if guess == -np.inf else guess
        now.state = NO_STATE
        if trial_goes_on(planner, generator):
            now.state = simulated_successor(
                planner.evidence, model, entry, state, action, generator
            )
        if now.state == NO_STATE:
            now.trials += 1
            now.sum += now.total
            now.squares += now.total * now.total
