"""Brings the fields of a saved object from an older version of the format to today's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]

# By rising version and by kind: the fields that the version added, from those of the one before.
_ADDED: dict[int, dict[str, Callable[[Fields], Fields]]] = {
    2: {"MDP": lambda _: {"must_end": False, "final": None}},
}


def upgraded(kind: str, fields: Fields, version: int) -> Fields:
    """The fields have not been checked yet; ``load`` reports any error here as a damaged file."""
    for later, added in _ADDED.items():
        if later > version and kind in added:
            fields = fields | added[kind](fields)
    return fields
