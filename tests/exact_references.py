"""Exact answers, in fractions, for a model as it is stored, with each row scaled to sum to 1."""

from fractions import Fraction

import numpy as np


def exact_rows(mdp):
    """For each state that is not an end: {action: (reward, {successor: discounted chance})}."""
    rows = {}
    for pair, (state, action) in enumerate(zip(mdp.pair_state, mdp.pair_action, strict=True)):
        entries = range(mdp.row_start[pair], mdp.row_stop[pair])
        scale = Fraction(mdp.discount) / sum(Fraction(mdp.probabilities[e]) for e in entries)
        chances = {}
        for entry in entries:
            successor = int(mdp.successors[entry])
            if not (mdp.ends[successor] or (mdp.ended is not None and mdp.ended[entry])):
                weight = Fraction(mdp.probabilities[entry]) * scale
                chances[successor] = chances.get(successor, 0) + weight
        if not mdp.ends[state]:
            rows.setdefault(int(state), {})[int(action)] = Fraction(mdp.rewards[pair]), chances
    return rows


def exact_values(mdp, policy, payment=lambda reward: reward):
    """Of a policy that ends or is discounted, by Gauss-Jordan elimination. Rewards, not costs."""
    count, rows = mdp.n_states, exact_rows(mdp)
    table = [[Fraction(state == other) for other in range(count + 1)] for state in range(count)]
    for state, actions in rows.items():
        weights = {policy[state]: 1} if np.ndim(policy) == 1 else dict(enumerate(policy[state]))
        total = sum(map(Fraction, weights.values()))
        for action, weight in weights.items():
            if weight:
                reward, chances = actions[action]
                table[state][-1] += Fraction(weight) / total * payment(reward)
                for successor, chance in chances.items():
                    table[state][successor] -= Fraction(weight) / total * chance
    for state in range(count):
        pivot = table[state] = [item / table[state][state] for item in table[state]]
        for other, row in enumerate(table):
            if other != state and row[state]:
                table[other] = [a - row[state] * b for a, b in zip(row, pivot, strict=True)]
    return np.array([row[-1] for row in table])


def exact_optimum(mdp, policy):
    """By policy iteration from a policy that ends."""
    policy, rows = np.array(policy), exact_rows(mdp)
    while True:
        values, before = exact_values(mdp, policy), policy.copy()
        for state, actions in rows.items():
            q = {
                action: reward + sum(chance * values[to] for to, chance in chances.items())
                for action, (reward, chances) in actions.items()
            }
            if max(q.values()) > values[state]:
                policy[state] = max(q, key=q.get)
        if (policy == before).all():
            return values


def fractions(numbers):
    return np.array([Fraction(number) for number in numbers])
