import numpy as np
import pandas as pd
import pytest

import patchjit as pj


def by_arrays(bet):
    weights, paid = np.transpose(bet)
    P, R = (np.tile(row, (len(bet), 1, 1)) for row in (weights, paid))
    return pj.MDP.from_arrays(P, R, 1, layout="sas")


def by_function(bet):
    return pj.MDP.from_function(0, [0], lambda *_: [(p, 0, r, False) for p, r in bet], 1)


def by_frame(bet):
    frame = pd.DataFrame(bet, columns=["probability", "reward"])
    return pj.MDP.from_frame(frame.assign(state=0, action=0, next_state=0), 1, minimize=True)


def by_edit(bet):
    return by_function([(1, 5)]).edit(transitions={(0, 0): [(p, 0, r, False) for p, r in bet]})


@pytest.mark.parametrize("build", [by_arrays, by_function, by_frame, by_edit])
@pytest.mark.parametrize("unit", [1e-200, 1, 1e12])
def test_a_fair_bet_pays_exactly_nothing_and_a_slight_edge_is_kept(build, unit):
    for bet in ([(0.4, 3), (0.6, -2)], [(1 / 37, 36)] + [(1 / 37, -1)] * 36):
        assert build([(p, r * unit) for p, r in bet]).rewards[0] == 0
    edge = build([(0.4, 3 * unit), (0.6, (1e-12 - 2) * unit)]).rewards[0]
    assert abs(edge) / unit == pytest.approx(6e-13, rel=1e-2, abs=0)
