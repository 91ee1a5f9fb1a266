"""Compares a stored configuration with the one that a command has now."""

from typing import Any

CODE = "code"
"""The key of an option that is code. Its traced program is compared, and not this entry."""
ABSENT = object()


def first_difference(stored: Any, given: Any, name: str = "") -> str | None:
    """Where two configurations differ, in words."""
    if _has_entries(stored) and _has_entries(given) and len(stored) == len(given):
        stored, given = (dict(enumerate(entries, 1)) for entries in (stored, given))
    if not (isinstance(stored, dict) and isinstance(given, dict)):
        # A stored pin of an encoder that marks no settings was read without any.
        unmarked = given.replace("+plain", "") if isinstance(given, str) else given
        is_same = stored in (given, unmarked)
        return None if is_same else f"its {name} is {_shown(stored)}, not {_shown(given)}"
    if stored.keys() == given.keys() == {CODE}:
        return None
    # Among the options, `None` is a choice like any other. Elsewhere it means that none was made.
    absent = ABSENT if name.startswith("experiment options") else None
    differences = (
        first_difference(stored.get(key, absent), given.get(key, absent), f"{name} {key}".strip())
        for key in dict.fromkeys([*given, *stored])
    )
    return next(filter(None, differences), None)


def _has_entries(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(entry, dict) for entry in value)


def _shown(value: Any) -> str:
    return "the default" if value is ABSENT else f"{value!r:.80}"
