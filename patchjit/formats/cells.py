"""What the text in a column's cells means: names, and numbers as people write them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from patchjit.checks import frozen
from patchjit.errors import ModelError
from patchjit.kernel import kernel
from patchjit.kernel.threads import run_blocks
from patchjit.models.builders.frame import Coded, Place, code

_QUOTE, _PLUS, _MINUS, _POINT, _ZERO, _NINE = np.frombuffer(b'"+-.09', np.uint8)
_MIXER = np.uint64(0x9E3779B97F4A7C15)
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # always fits 64 bits
# 7.0, and numpy.savetxt's 7.000e+00; not 7.000, which may be thousands
_WRITTEN_AS_FLOAT = re.compile(r"-?(?:0|[1-9][0-9]{0,14})[.,]00?|-?[0-9]\.[0-9]+e\+0[0-9]")
_EITHER_MARK = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,234 or 1.234
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,' ])[0-9]{3}(?:\1[0-9]{3})*(?=$|(?!\1)[.,])")
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u00a0\u202f\u2019", "--  '")


def code_text(cells: NDArray[Any]) -> Coded:
    """Code a column of strings, or of UTF-8 bytes in whole words, less the spaces around them."""
    if cells.dtype == object:
        codes, found = code(cells)
    else:
        codes, firsts = _code_bytes(cells)
        found = list(map(bytes.decode, cells[firsts].tolist()))
    stripped = list(map(str.strip, found))
    if stripped == found:
        return Coded(codes, found)
    merged = code(np.array(stripped, object))
    return Coded(merged.codes[codes], merged.found)


def code_names(cells: NDArray[Any]) -> Coded:
    """As ``code_text``, but as integers if all are written like ``7``, or all like ``7.0``."""
    if cells.dtype.kind in "if":
        return code(cells.astype(np.int64, copy=False))
    codes, found = code_text(cells)
    if all(map(INTEGER.fullmatch, found)):
        return Coded(codes, np.array(list(map(int, found)), np.int64))
    if all(map(_WRITTEN_AS_FLOAT.fullmatch, found)):
        values = np.array([float(text.replace(",", ".")) for text in found])
        if (values == values.round()).all() and len(np.unique(values)) == len(values):
            return Coded(codes, values.astype(np.int64))
    return Coded(codes, found)


def only_plain_integers(text: NDArray[np.uint8], separator: str) -> bool:
    """Whether parsing as integers loses nothing: no cell is like ``007``, ``+7`` or ``-0``."""
    ending = np.append(text[-3:], _QUOTE)  # the scan looks three bytes ahead
    return not any(
        any(run_blocks(_has_odd_integer, len(part[3:]), len(part), None, part, ord(separator)))
        for part in map(frozen, (np.asarray(text), ending))
    )


@kernel
def _has_odd_integer(first: int, stop: int, text: Any, separator: int) -> bool:
    """Without branches, so that it looks at many bytes at once."""
    found, parting = False, np.uint8(separator)
    for at in range(np.uint64(first), np.uint64(stop)):
        before, one = text[at], text[at + np.uint64(1)]
        two, three = text[at + np.uint64(2)], text[at + np.uint64(3)]
        begins = (before == parting) | (before <= _QUOTE)
        padded = (one == _ZERO) & (two >= _ZERO) & (two <= _NINE)
        signed = (one == _PLUS) | ((one == _MINUS) & (two == _ZERO) & (three != _POINT))
        found |= begins & (padded | signed)
    return found


def _code_bytes(cells: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each cell's code, and a row that holds each code, without a Python object for each cell."""
    import pandas as pd

    words = cells.view(np.uint64).reshape(len(cells), cells.itemsize // 8)
    digests = np.zeros(len(cells), np.uint64)
    for word in words.T:
        digests ^= word
        digests *= _MIXER
        digests ^= digests >> np.uint64(32)
    codes, found = pd.factorize(digests)
    rows = np.empty(len(found), np.int64)
    rows[codes] = np.arange(len(codes))
    if words.shape[1] > 1 and not np.array_equal(words[rows].take(codes, axis=0), words):
        _, rows, codes = np.unique(cells, return_index=True, return_inverse=True)
    return codes, rows


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark shown by the first number that can be read only one way."""
    for cell in cells:
        if "." not in cell and "," not in cell:
            continue
        text = _bare(cell).rstrip("% ")
        mark = text[max(text.rfind("."), text.rfind(","))]
        if text.count(mark) > 1:
            mark = ".,".replace(mark, "")
        if not _EITHER_MARK.fullmatch(text) and _number(cell, mark) is not None:
            return mark
    return None


def read_numbers(column: Coded, name: str, decimal: str | None, place: Place) -> NDArray[Any]:
    """The numbers in a column of text; NaN for an empty cell. ``decimal`` is None if unknown."""
    values = np.full(len(column.found), np.nan)
    for index, cell in enumerate(column.found):
        value = _number(cell, decimal or ".") if cell else np.nan
        fault = ""
        if value is None:
            fault = "is not a number" + (f" with the decimal mark {decimal!r}" if decimal else "")
        elif decimal is None and _EITHER_MARK.fullmatch(_bare(cell)):
            fault = "could have a decimal mark or a thousands separator: say which with decimal"
        if fault:
            row = int(np.argmax(column.codes == index))
            raise ModelError(f"{place(row)}: the {name} {cell[:40]!r} {fault}")
        values[index] = value
    return values[column.codes]


def _bare(cell: str) -> str:
    text = cell.translate(_TYPOGRAPHY).strip()
    return f"-{text[1:-1]}" if text[:1] + text[-1:] == "()" else text  # as accountants write it


def _number(cell: str, decimal: str) -> float | None:
    text, divisor = _bare(cell), "1"
    if text.endswith("%"):
        text, divisor = text[:-1].rstrip(), "100"
    elif "/" in text:
        text, _, divisor = text.partition("/")
    if (grouped := _GROUPED.match(text)) and grouped[1] != decimal:
        text = grouped[0].replace(grouped[1], "") + text[grouped.end() :]
    if ".,".replace(decimal, "") in text or "_" in text or not divisor.strip().isdigit():
        return None
    try:
        value = float(text.replace(",", ".")) / float(divisor)
    except (ValueError, ZeroDivisionError):
        return None
    return None if np.isnan(value) else value
