"""Turns many words into floats at once, exactly as ``float`` would."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from patchjit.checks import frozen
from patchjit.kernel import helper, kernel
from patchjit.kernel.threads import run_blocks

_NEWLINE, _POINT, _ZERO, _NINE = b"\n.09"
_POWERS = np.array([float(10**places) for places in range(23)])  # all exact
_LARGEST_START = 10**17  # one more digit still fits 64 bits
_STEPS_A_WORD = 20


def as_reals(spelling: Any, starts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Words that each end in a newline, as decimals or fractions; NaN for anything else."""
    reals = np.empty(len(starts))
    work = len(starts) * _STEPS_A_WORD
    run_blocks(_read_decimals, len(starts), work, None, frozen(spelling), starts, reals)
    others = np.flatnonzero(np.isnan(reals))
    if len(others):
        text = spelling.tobytes()
        reals[others] = [
            _as_real(text[at : text.index(b"\n", at)]) for at in starts[others].tolist()
        ]
    return reals


def _as_real(word: bytes) -> float:
    numerator, slash, denominator = word.replace(b"_", b"?").partition(b"/")
    try:
        return int(numerator) / int(denominator) if slash else float(numerator)
    except (ValueError, ArithmeticError):
        return math.nan


@kernel
def _read_decimals(first: int, stop: int, spelling: Any, starts: Any, reals: Any) -> None:
    """Only digits around one point. Anything else is left to Python, as NaN."""
    for word in range(first, stop):
        at, digits, point = starts[word], 0, -1
        while digits < _LARGEST_START:
            if _ZERO <= spelling[at] <= _NINE:
                digits = 10 * digits + spelling[at] - _ZERO
            elif spelling[at] == _POINT and point < 0:
                point = at
            else:
                break
            at += 1
        places = at - point - 1
        plain = spelling[at] == _NEWLINE and point >= 0 and 0 < places < len(_POWERS)
        reals[word] = _quotient(digits, _POWERS[places]) if plain else np.nan


@helper(inline=True)
def _quotient(digits: int, power: float) -> float:
    """Correctly rounded, or NaN if it is too near halfway between two floats to be sure."""
    high = float(digits)
    rough = high / power
    product = rough * power
    (a, b), (c, d) = _halves(rough), _halves(power)
    lost = ((a * c - product) + a * d + b * c) + b * d  # exactly, by Dekker's product
    correction = ((high - product) - lost + (digits - int(high))) / power
    doubt = rough * 2.0**-80
    lower, upper = rough + (correction - doubt), rough + (correction + doubt)
    return lower if lower == upper else np.nan


@helper(inline=True)
def _halves(value: float) -> tuple[float, float]:
    scaled = value * (2**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high
