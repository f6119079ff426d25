"""Models from a CSV list of transitions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from patchjit.formats.cells import INTEGER, code_names, code_text
from patchjit.formats.delimited import read_table
from patchjit.formats.files import ENCODING, Source, reading
from patchjit.models.builders.frame import COLUMNS, OPTIONAL, as_flags, column_names, from_columns
from patchjit.models.mdp import MDP


def read_csv(
    path: Source,
    discount: float,
    *,
    columns: Mapping[str, str] | None = None,
    start: Any = None,
    terminal: Any = None,
    minimize: bool = False,
    reward_noise: float = 0.0,
    decimal: str | None = None,
    encoding: str = ENCODING,
) -> MDP:
    """Read the transition list that ``MDP.from_frame`` takes, from a file or an open one.

    The separator, the decimal mark and the header's line are found from the file; where they
    cannot be, the error names the line. States are integers if all are plainly written as such,
    and otherwise stay text: ``NA`` and ``007`` are names. So are actions.

    >>> from io import StringIO
    >>> text = "State;Action;Next state;Probability;Reward\\nNA;wait;NA;1,0;2,5"
    >>> mdp = pj.read_csv(StringIO(text), discount=0.9)
    >>> mdp.state_labels, mdp.rewards.tolist()
    (('NA',), [2.5])
    """
    with reading(path):
        table = read_table(
            path,
            column_names(COLUMNS, columns),
            optional=OPTIONAL,
            numeric=("probability", "reward"),
            alike=(("state", "next_state"), ("action",)),
            decimal=decimal,
            encoding=encoding,
        )
        table.require(*(name for name in COLUMNS if name not in OPTIONAL))
        cells = table.columns
        states = code_names(np.concatenate([cells["state"], cells["next_state"]]))
        numbered = isinstance(states.found, np.ndarray)
        return from_columns(
            MDP,
            states,
            code_names(cells["action"]),
            cells["probability"],
            cells["reward"],
            as_flags(code_text(cells["ended"]), table.place) if "ended" in cells else None,
            table.place,
            discount=discount,
            start=_as_read(start, numbered),
            terminal=_as_read(terminal, numbered, several=True),
            minimize=minimize,
            reward_noise=reward_noise,
        )


def _as_read(given: Any, numbered: bool, several: bool = False) -> Any:
    """The caller's 7 or "7" is the file's 7, whether its states turned out numbers or text."""
    if isinstance(given, Mapping):
        return {_as_read(state, numbered): weight for state, weight in given.items()}
    if several and isinstance(given, list | tuple | set | range):
        return [_as_read(state, numbered) for state in given]
    if type(given) in (int, str) and INTEGER.fullmatch(str(given)):
        return int(given) if numbered else str(given)
    return given
