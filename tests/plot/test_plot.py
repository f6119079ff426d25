import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import patchjit as pj
from patchjit import domains

pytestmark = pytest.mark.filterwarnings("error")
CURVES = [pj.plot.learning_curve, pj.plot.patch_size, pj.plot.q_error, pj.plot.reward_against_size]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def runs():
    problem = domains.modified_taxi(0.95)
    return [pj.learn(problem, pj.Patching(), steps=4000, seed=seed) for seed in range(3)]


def legend(ax):
    ax.figure.savefig(io.BytesIO(), dpi=20)
    return [text.get_text() for text in ax.get_legend().get_texts()]


def table(*scores, **columns):
    rows = [(seed, *point) for seed, own in enumerate(scores) for point in enumerate(own)]
    return pd.DataFrame(rows, columns=["seed", "step", "expected"]).assign(patch_size=1, **columns)


def test_importing_loads_neither_matplotlib_nor_pandas():
    code = (
        "import sys, patchjit as pj; pj.plot.grid; print({'matplotlib', 'pandas'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_curve_is_the_mean_in_a_band_between_its_references(runs):
    ax = pj.plot.learning_curve(runs)
    scores = np.array([run.curve.expected for run in runs])
    mean, optimum, approximation = (line.get_ydata() for line in ax.lines)
    assert mean == pytest.approx(scores.mean(axis=0))
    assert (optimum[0], approximation[0]) == pytest.approx((-2.823421, runs[0].initial))
    edges = ax.collections[0].get_paths()[0].vertices
    assert np.ptp(edges[edges[:, 0] == 4000, 1]) == pytest.approx(2 * scores[:, -1].std(ddof=1))
    assert legend(ax) == ["Patching() (n = 3)", "optimum", "approximation"]
    assert "standard deviation" in ax.get_legend().get_title().get_text()


def test_a_bootstrap_interval_is_about_two_standard_errors():
    scores = np.random.default_rng(0).normal(size=(100, 2))
    ax = pj.plot.learning_curve(table(*scores), band="bootstrap")
    edges = ax.collections[0].get_paths()[0].vertices
    assert np.ptp(edges[edges[:, 0] == 1, 1]) == pytest.approx(0.392 * scores[:, 1].std(), rel=0.1)


@pytest.mark.parametrize("draw", CURVES)
def test_every_figure_takes_every_form_and_its_axes(draw, runs):
    ax, names = pyplot.subplots()[1], ["_first", r"$\nosuch$"]
    assert draw(dict(zip(names, [runs[0], runs[1:]], strict=True)), ax=ax) is ax
    assert legend(ax)[:2] == [names[0], f"{names[1]} (n = 2)"]
    assert legend(draw(runs[0]))[0] == "Patching()"
    assert legend(draw(runs[0].curve))[0] == "patched"


def test_problems_and_repeated_seeds_stay_apart():
    first, second = table([1, 2], problem="a", optimum=5), table([3, 4], problem="b", optimum=7)
    ax = pj.plot.learning_curve(pd.concat([first, second, first.assign(expected=[3, 6])]))
    assert [list(line.get_ydata()) for line in ax.lines] == [[2, 4], [3, 4], [5, 5], [7, 7]]


def test_a_mean_is_always_over_every_run():
    ax = pj.plot.learning_curve(table([-np.inf, 2, 4, 9], [1, 4, 6]))
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [np.nan, 3, 5])
    assert pj.plot.summary(table([0, -np.inf], [1, 4])).expected.item() == -np.inf


def test_the_summary_is_of_the_final_figures(runs):
    row = pj.plot.summary({"three": runs}).iloc[0]
    finals = [run.expected for run in runs]
    assert (row.method, row.runs) == ("three", 3)
    assert (row.expected, row.expected_sd) == pytest.approx(
        (np.mean(finals), np.std(finals, ddof=1))
    )
    assert row.patch_size == pytest.approx(np.mean([len(run.patch) for run in runs]))


def test_convergence_follows_the_history():
    solution = pj.solve(domains.car_replacement(), pj.ValueIteration())
    line = pj.plot.convergence(solution).lines[0]
    assert line.get_ydata() == pytest.approx(solution.history["residual"])
    assert line.get_xdata()[-1] == solution.backups


def test_a_grid_shows_values_actions_and_patched_states():
    def step(cell, move):
        to = cell[0], min(max(cell[1] + {"left": -1, "right": 1}[move], 3), 6)
        return [(1.0, to, 1.0, to == (2, 6))]

    moves = ["left", "right"]
    mdp = pj.MDP.from_function((2, 3), lambda s: moves * (s != (2, 6)), step, 0.5, minimize=True)
    fix = pj.repair(mdp, lambda cell: "left" if cell == (2, 4) else "right")
    ax = pj.plot.grid(fix)
    assert ax.images[0].get_array().filled(0)[0].tolist() == pytest.approx([1.75, 1.5, 1, 0])
    assert {text.get_position(): text.get_text() for text in ax.texts} == {
        (column, 2): "→" for column in (3, 4, 5)
    }
    [outline] = ax.collections[0].get_paths()
    assert outline.vertices[:4].mean(axis=0) == pytest.approx([4, 2]) and legend(ax) == ["patched"]
    ax = pj.plot.reward_against_size(fix)
    assert list(ax.lines[0].get_xdata()) == [0, 1] and ax.get_ylabel() == "Expected cost"


def test_what_cannot_be_drawn_is_refused_by_name(runs):
    for draw, message in (
        (lambda: pj.plot.convergence(runs), "no residual"),
        (lambda: pj.plot.learning_curve([]), "no expected"),
        (lambda: pj.plot.learning_curve("runs"), "not str"),
        (lambda: pj.plot.learning_curve(runs, band="ci"), "band must be"),
        (lambda: pj.plot.learning_curve(runs, x="time"), "x must be"),
        (lambda: pj.plot.grid(runs[0]), "give shape="),
        (lambda: pj.plot.grid(runs[0], (5, 5)), "do not fill"),
        (lambda: pj.plot.grid(runs[0], cell=lambda s: divmod(s // 20, 5)), "share the cell"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            draw()
    assert not pyplot.get_fignums()
