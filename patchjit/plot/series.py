"""Results in any of their forms as one long table, and that table as named groups of runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from patchjit.experiments.rows import rows_of
from patchjit.patching.repair.results import Repair
from patchjit.patching.run import Run
from patchjit.solvers.results import Solution

if TYPE_CHECKING:
    import pandas as pd

BANDS = {
    "sd": "mean ± standard deviation",
    "bootstrap": "mean, 95% bootstrap interval",
    None: "mean",
}
_RESAMPLES = 2000


class Series(NamedTuple):
    """The runs of one method on one problem."""

    place: int  # among all the results, so that it keeps its colour from figure to figure
    name: str
    problem: Any
    method: Any
    runs: list[pd.DataFrame]

    @property
    def label(self) -> str:
        return self.name if len(self.runs) == 1 else f"{self.name} (n = {len(self.runs)})"

    def finals(self, column: str) -> NDArray[np.float64]:
        return np.array([run[column].iloc[-1] if column in run else np.nan for run in self.runs])


def series_of(results: Any, *needed: str) -> list[Series]:
    """In order of appearance, with only the rows that have the ``needed`` columns."""
    frame = _frame_of(results)
    known = frame.reindex(columns=list(needed)).notna().all(axis=1)
    if not known.any():
        raise ValueError(f"these results have no {' and '.join(needed) or 'rows'} to show")
    frame = frame.assign(known=known)
    several = frame["problem"].nunique() > 1
    found = []
    groups = frame.groupby(["problem", "method"], sort=False, observed=True)
    for place, ((problem, method), rows) in enumerate(groups):
        name = f"{problem}: {method}" if several else str(method)
        runs = [run for _, run in rows[rows.known].sort_values("step").groupby(["seed", "repeat"])]
        if runs:
            found.append(Series(place, name, problem, method, runs))
    return found


def _frame_of(results: Any) -> pd.DataFrame:
    import pandas as pd

    if not isinstance(results, pd.DataFrame):
        named = results.items() if isinstance(results, Mapping) else [(None, results)]
        frames = [
            _table_of(result, name).assign(seed=number)
            for name, group in named
            for number, result in enumerate(_listed(group))
        ]
        results = pd.concat(frames) if frames else pd.DataFrame()
    defaults = {"problem": "", "method": "patched", "seed": 0, "step": np.arange(len(results))}
    frame = results.reset_index(drop=True)
    frame = frame.assign(**{name: own for name, own in defaults.items() if name not in frame})
    # Joined sweeps may hold a seed twice: those are two runs.
    frame["repeat"] = frame.groupby(list(defaults), sort=False, observed=True).cumcount()
    return frame


def _listed(group: Any) -> list[Any]:
    return list(group) if isinstance(group, Iterable) and not isinstance(group, str) else [group]


def _table_of(result: Any, name: Any) -> pd.DataFrame:
    import pandas as pd

    if isinstance(result, Run | Solution):
        table = pd.DataFrame(rows_of(result))
    elif isinstance(result, Repair):
        constants = {"initial": result.before, "optimum": result.optimum}
        table = result.curve.rename(columns={"size": "patch_size"})
        table = table.assign(step=result.sizes, minimize=result.mdp.minimize, **constants)
    else:
        raise TypeError(
            "expected a result, a list or dict of results, or a sweep's DataFrame, "
            f"not {type(result).__name__}"
        )
    own = result.method if isinstance(result, Run) else type(result).__name__.lower()
    return table.assign(method=str(own if name is None else name))


def spread(values: NDArray[np.float64], band: str | None) -> tuple[Any, Any, Any]:
    """The mean over the first axis and the two edges of its band, NaN where not finite."""
    if band not in BANDS:
        raise ValueError(f"band must be 'sd', 'bootstrap' or None, not {band!r}")
    values, count = np.where(np.isfinite(values), values, np.nan), len(values)
    mean = values.mean(axis=0)
    if band is None or count == 1:
        return mean, mean, mean
    if band == "sd":
        deviation = values.std(axis=0, ddof=1)
        return mean, mean - deviation, mean + deviation
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    low, high = np.quantile(draws @ values / count, [0.025, 0.975], axis=0)
    return mean, low, high


def band_title(series: list[Series], band: str | None) -> str | None:
    return BANDS[band] if any(len(own.runs) > 1 for own in series) else None


def score_name(series: list[Series]) -> str:
    signs = {float(sign) for own in series for sign in own.finals("minimize")}
    if signs == {0}:
        return "Expected reward"
    return "Expected cost" if signs == {1} else "Expected total"
