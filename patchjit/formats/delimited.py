"""Reads delimited text into columns. pandas parses; this finds the table and names the faults."""

from __future__ import annotations

import csv
import io
import os
import re
import warnings
from collections.abc import Hashable, Mapping, Sequence
from itertools import islice
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from patchjit.errors import ModelError
from patchjit.formats.cells import (
    INTEGER,
    code_text,
    decimal_mark,
    only_plain_integers,
    read_numbers,
)
from patchjit.formats.decimals import exact_floats
from patchjit.formats.files import ENCODING, Source
from patchjit.models.builders.frame import match_columns, require_columns

_SEPARATORS = ",;\t|"
_HEAD_LINES = 200  # the header must be among these
_WIDEST_BYTES = 128  # longer names are read as Python strings


class Layout(NamedTuple):
    separator: str
    skipped: int  # rows above the data
    n_columns: int
    texts: Mapping[str, int]  # the position of each column of text
    numbers: Mapping[str, int]
    decimal: str | None  # None: the numbers must show it
    width: int  # bytes to allow for a cell of text
    integers: frozenset[int]  # columns of text to try as integers, which pandas reads faster
    spaced: bool  # whether cells may begin with spaces, which slows pandas by a third
    plain: bool  # whether pandas may read the numbers; it would guess where they are in doubt


class Table(NamedTuple):
    """Columns without their empty rows. Text is as ``code_text`` takes it; a gap is NaN."""

    columns: dict[str, NDArray[Any]]
    lines: Sequence[int] | NDArray[np.int64]

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}"

    def require(self, *names: str) -> None:
        for name in names:
            for row in np.flatnonzero(_is_empty(self.columns[name]))[:1]:
                raise ModelError(f"{self.place(row)} has no {name}")


def read_table(
    source: Source,
    wanted: Mapping[str, tuple[Hashable, ...]],
    *,
    optional: Sequence[str],
    numeric: Sequence[str],
    alike: Sequence[Sequence[str]] = (),
    decimal: str | None = None,
    encoding: str = ENCODING,
) -> Table:
    """Find the header and the separator, and read the wanted columns.

    A group of ``alike`` columns comes back as whole numbers if it holds nothing else.
    """
    if decimal not in (None, ".", ","):
        raise ModelError(f'decimal must be "." or ",", not {decimal!r}')
    data = _as_utf8(source, encoding)
    with _open_text(data) as file:
        head = list(islice(file, _HEAD_LINES))
    separator, skipped, rows = _find_header(head, wanted)
    try:
        positions = require_columns(rows[0], wanted, optional)
    except ModelError as error:
        raise ModelError(f"line {skipped}: {error}") from None
    texts = {name: at for name, at in positions.items() if name not in numeric}
    numbers = {name: at for name, at in positions.items() if name in numeric}

    def sample(columns: Mapping[str, int]) -> list[str]:
        return [row[at] for row in rows[1:] for at in columns.values() if at < len(row)]

    # One byte more than the sample needs tells a full cell from a cut one.
    longest = max((len(cell.encode()) for cell in sample(texts)), default=0)
    width = 8 if longest < 6 else (longest + 12) // 8 * 8
    decimal = decimal or decimal_mark(sample(numbers))
    marks = set("".join(sample(numbers))) & ({".", ","} if separator == ";" else {","})
    integers: frozenset[int] = frozenset()
    for group in alike:
        columns = {name: texts[name] for name in group}
        if all(INTEGER.fullmatch(cell) for cell in sample(columns) if cell):
            integers = integers.union(columns.values())
    if integers and not only_plain_integers(_as_array(data), separator):
        integers = frozenset()
    spaced = integers != set(texts.values()) or " " in "".join(head[skipped:])
    plain = decimal is not None or not marks
    layout = Layout(
        separator, skipped, len(rows[0]), texts, numbers, decimal, width, integers, spaced, plain
    )
    return _read_columns(data, layout)


def _as_utf8(source: Source, encoding: str = ENCODING) -> str | bytes:
    """The path of a file that pandas can read as it is, or else the contents."""
    if isinstance(source, str | os.PathLike):
        path = os.path.abspath(os.path.expanduser(source))  # absolute, so never taken for a URL
        if encoding == ENCODING and os.path.isfile(path):
            return path
        with open(path, "rb") as file:
            contents: str | bytes = file.read()
    else:
        contents = source.read()
    try:
        return (contents if isinstance(contents, str) else contents.decode(encoding)).encode()
    except LookupError as error:
        raise ModelError(str(error)) from None


def _as_array(data: str | bytes) -> NDArray[np.uint8]:
    return np.memmap(data, mode="r") if isinstance(data, str) else np.frombuffer(data, np.uint8)


def _open_text(data: str | bytes) -> IO[str]:
    if isinstance(data, str):
        return open(data, encoding=ENCODING)
    return io.TextIOWrapper(io.BytesIO(data), ENCODING)


def _find_header(
    head: list[str], wanted: Mapping[str, tuple[Hashable, ...]]
) -> tuple[str, int, list[list[str]]]:
    """The separator, the header's row number, and the rows from the header on."""
    best, best_score = None, (0, 0)
    for separator in _SEPARATORS:
        rows = list(csv.reader(head, delimiter=separator, skipinitialspace=True))
        for number, row in enumerate(rows):
            matched = sum(map(bool, match_columns(row, wanted).values())) if len(row) > 1 else 0
            score = (matched, 0 if matched else sum(map(bool, row)))
            if score > best_score:
                best, best_score = (separator, number + 1, rows[number:]), score
            if matched >= max(len(wanted) - 1, 2):
                return separator, number + 1, rows[number:]
    if best is None:
        raise ModelError("the file is empty")
    return best


def _read_columns(data: str | bytes, layout: Layout) -> Table:
    """Read the rows below the header: again, more slowly, if they are unlike the first few."""
    while True:
        try:
            columns = _parse(data, layout)
        except ValueError as error:
            if not layout.plain or isinstance(error, ModelError | UnicodeError):
                raise
            layout = layout._replace(plain=False, spaced=True)
            continue
        tried = [columns[name] for name, at in layout.texts.items() if at in layout.integers]
        fixed = [column for column in columns.values() if column.dtype.kind == "S"]
        if not all(map(_is_whole, tried)):
            layout = layout._replace(integers=frozenset(), spaced=True)
        elif any(cells.view(np.uint8)[layout.width - 1 :: layout.width].any() for cells in fixed):
            layout = layout._replace(width=4 * layout.width)
        else:
            break
    first = layout.skipped + 1
    table = Table(columns, range(first, first + len(next(iter(columns.values())))))
    if not layout.plain:
        coded = {name: code_text(columns[name]) for name in layout.numbers}
        decimal = layout.decimal or decimal_mark(c for _, found in coded.values() for c in found)
        for name, column in coded.items():
            columns[name] = read_numbers(column, name, decimal, table.place)
    return _without_empty_rows(table)


def _parse(data: str | bytes, layout: Layout) -> dict[str, NDArray[Any]]:
    import pandas as pd

    text = f"S{layout.width}" if layout.width <= _WIDEST_BYTES else object
    # One spare column catches rows that are too long, as unquoted decimal commas make them.
    kinds: dict[int, Any] = dict.fromkeys(range(layout.n_columns + 1), "S1")
    kinds |= dict.fromkeys(layout.texts.values(), text)
    kinds |= dict.fromkeys(layout.numbers.values(), np.float64 if layout.plain else object)
    kinds |= dict.fromkeys(layout.integers)
    gaps = [at for at, kind in kinds.items() if kind is None or kind is np.float64]
    too_long = f"has more than {layout.n_columns} cells"
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                data if isinstance(data, str) else io.BytesIO(data),
                sep=layout.separator,
                skiprows=layout.skipped,
                header=None,
                names=list(kinds),
                dtype={at: kind for at, kind in kinds.items() if kind},
                decimal=layout.decimal or ".",
                keep_default_na=False,
                na_values={at: [""] for at in gaps},
                skip_blank_lines=False,
                skipinitialspace=layout.spaced,
                compression=None,
                **exact_floats(),
            )
    except pd.errors.ParserError as error:
        line = re.search(r"fields in (line \d+)", str(error))
        raise ModelError(f"{line[1]} {too_long}" if line else str(error).strip()) from None
    if not isinstance(frame.index, pd.RangeIndex):
        raise ModelError(f"line {layout.skipped + 1} {too_long}")
    for row in np.flatnonzero(np.asarray(frame[layout.n_columns], "S1").view(np.uint8))[:1]:
        raise ModelError(f"line {layout.skipped + 1 + row} {too_long}")
    positions = {**layout.texts, **layout.numbers}
    return {name: np.ascontiguousarray(frame[at], kinds[at]) for name, at in positions.items()}


def _is_whole(column: NDArray[Any]) -> bool:
    if column.dtype != np.float64:
        return column.dtype == np.int64
    filled = column[~np.isnan(column)]  # empty rows turn integers into floats
    return len(filled) < len(column) and bool(
        ((abs(filled) < 2**53) & (filled.round() == filled)).all()
    )


def _is_empty(column: NDArray[Any]) -> NDArray[np.bool_]:
    if column.dtype.kind == "S":
        return column.view(np.uint8)[:: column.itemsize] == 0
    if column.dtype.kind == "i":
        return np.zeros(len(column), np.bool_)
    return column == "" if column.dtype == object else np.isnan(column)


def _without_empty_rows(table: Table) -> Table:
    empty = np.ones(len(table.lines), np.bool_)
    for column in table.columns.values():
        empty &= _is_empty(column)
        if not empty.any():
            return table
    kept = np.flatnonzero(~empty)
    columns = {name: column[kept] for name, column in table.columns.items()}
    return Table(columns, kept + table.lines[0])
