"""A folder of finished runs: one file for each, named by its key, and an index of their names.

A run's file appears whole or not at all, so any number of sweeps may share a folder. The index is
only for ``read_sweep``: it is appended to, and a torn line is passed over.
"""

from __future__ import annotations

import contextlib
import json
import re
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from patchjit.errors import ModelError
from patchjit.experiments.rows import Columns, RunName, long_table
from patchjit.formats.files import FilePath
from patchjit.formats.saved import load, save

if TYPE_CHECKING:
    import pandas as pd

_INDEX = "index.jsonl"
_INDEX_VERSION = 1


class Entry(NamedTuple):
    problem: str | float
    method: str | float
    seed: int
    place: int  # of the problem and method among those of their sweep
    recipe: str  # the same for all seeds, until the problem, the method or the budget changes
    key: str


class Store:
    def __init__(self, folder: FilePath) -> None:
        self.folder = Path(folder).expanduser()
        self._lock = threading.Lock()
        self._listed = set(self.entries())

    def read(self, key: str) -> Columns | None:
        """None if the run is not here, or its file is damaged."""
        with contextlib.suppress(OSError, ModelError):
            match load(self.folder / f"{key}.npz"):
                case {"key": own, "rows": np.ndarray() as rows} if own == key and rows.ndim == 1:
                    names = rows.dtype.names or ()
                    return {name: rows[name] for name in names} if "step" in names else None
        return None

    def write(self, key: str, rows: Columns) -> None:
        kind = np.dtype([(name, column.dtype) for name, column in rows.items()])
        records = np.rec.fromarrays(list(rows.values()), dtype=kind)
        save({"key": key, "rows": np.asarray(records)}, self.folder / f"{key}.npz")

    def enter(self, name: RunName, place: int, recipe: str, key: str) -> None:
        """Note what a sweep calls a run."""
        problem, method = (own if type(own) in (int, float) else str(own) for own in name[:2])
        entry = Entry(problem, method, name.seed, place, recipe, key)  # type: ignore[arg-type]
        if entry not in self._listed:
            line = json.dumps({"version": _INDEX_VERSION} | entry._asdict())
            with self._lock, (self.folder / _INDEX).open("ab", buffering=0) as index:
                index.write(f"\n{line}".encode())

    def entries(self) -> list[Entry]:
        """For each problem and method, the runs of the recipe that was used last."""
        series: dict[Any, dict[str, dict[int, Entry]]] = {}
        with contextlib.suppress(FileNotFoundError):
            for line in (self.folder / _INDEX).read_bytes().splitlines():
                if entry := _entry_in(line):
                    recipes = series.setdefault(entry[:2], {})
                    recipes[entry.recipe] = seeds = recipes.pop(entry.recipe, {})
                    seeds[entry.seed] = entry
        latest = [entry for own in series.values() for entry in [*own.values()][-1].values()]
        return sorted(latest, key=lambda entry: (entry.place, entry.seed))


def _entry_in(line: bytes) -> Entry | None:
    try:
        fields = json.loads(line)
    except ValueError:
        return None
    match fields:
        case {
            "version": version,
            "problem": str() | int() | float(),
            "method": str() | int() | float(),
            "seed": int(),
            "place": int(),
            "recipe": str(),
            "key": str(key),
        } if version == _INDEX_VERSION and re.fullmatch("[0-9a-f]+", key):
            return Entry(*(fields[name] for name in Entry._fields))
        case {"version": int(version)} if version > _INDEX_VERSION:
            raise ModelError(f"{_INDEX} has format version {version}: install a newer patchjit")
    return None


def read_sweep(folder: FilePath) -> pd.DataFrame:
    """The finished runs in a sweep's folder, as ``sweep`` returns them. Nothing is run.

    Where a problem, a method or a budget has changed under one name, only the runs of the version
    that was swept last are returned.

    >>> _ = pj.sweep(domains.coordination(), pj.Patching(), seeds=range(2), steps=100, out="runs")
    >>> pj.read_sweep("runs").seed.unique().tolist()
    [0, 1]
    """
    store = Store(folder)
    found = {RunName(*entry[:3]): store.read(entry.key) for entry in store.entries()}
    if not any(found.values()):
        raise ModelError(f"{folder} holds no finished run of a sweep")
    return long_table({name: rows for name, rows in found.items() if rows})
