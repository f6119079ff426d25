"""The counts of Grzes & Hoey's tables, and their domains."""

import pickle

import numpy as np
import pandas as pd
import pytest
from patchjit.domains import bao_paper

import patchjit as pj
from patchjit import domains


@pytest.mark.parametrize(
    ("number", "name"),
    [
        (1, "VI-V(0)"),
        (1, "VI-Vmax-BAO"),
        (1, "VI-V+-BAO"),
        (2, "VI-Vmax"),
        (2, "VI-Vmax-BAO"),
        (2, "VI-Vmax-BAOnce"),
        (3, "VI-V-"),
        (3, "VI-Vmax-BAO"),
        (3, "VI-V(0)-BAO"),
    ],
)
def test_counts_come_within_a_tenth_of_the_published(number, name):
    table = bao_paper.TABLES[number]
    runs = [pj.solve(table.instance(seed=seed), table.methods[name]) for seed in range(table.runs)]
    mean = np.mean([run.backups for run in runs])
    assert mean == pytest.approx(table.published[name][0], rel=0.1)


def test_every_row_is_a_portable_method_with_a_true_bound():
    table = bao_paper.TABLES[3]
    cars = table.instance(seed=1)
    truth = pj.solve(cars, tol=1e-7)
    assert truth.value(12) == pytest.approx(-4784.71, abs=0.01)
    for method in table.methods.values():
        assert pickle.loads(pickle.dumps(method)) == method and "0x" not in repr(method)
        solution = pj.solve(cars, method)
        assert np.abs(solution.values - truth.values).max() <= solution.error_bound + 1e-7 < 0.01


def test_reproduce_writes_the_tables(tmp_path):
    tables = bao_paper.reproduce(tmp_path / "new", runs=2)
    assert [len(table) for table in tables.values()] == [14, 10, 26]
    written = pd.read_csv(tmp_path / "new" / "table3.csv")
    assert written.method.tolist() == list(bao_paper.TABLES[3].published)
    assert (written.runs == 2).all() and written.notna().all().all()


def test_random_models_have_distinct_successors():
    P, R = domains.random_mdp(5, 2000, 3, rewards="uniform").to_arrays()
    assert (np.diff(P.indptr) == 3).all() and 1 <= R.min() < R.max() <= 100
    assert np.bincount(P.indices) == pytest.approx([6000] * 5, rel=0.05)
    with pytest.raises(ValueError, match="2 states"):
        domains.random_mdp(2, 2, 3)
