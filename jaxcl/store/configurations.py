"""What a folder was made with, as JSON, and how it differs from what a command has now."""

import json
import platform
from collections.abc import Mapping, Sequence
from typing import Any

from jaxcl import __version__
from jaxcl.errors import InputError
from jaxcl.store.migrations.inputs import without_later_marks

PACKAGES = ("jax", "jaxlib", "flax", "optax", "chex", "numpy")
CODE = "code"
"""The key of an option that is code. Its traced program is compared, and not this entry."""
ABSENT = object()


def software_on(devices: Sequence[str] = ("cpu",)) -> dict[str, Any]:
    from importlib import metadata  # Slow to import, and only a new folder needs it.

    versions = {"python": platform.python_version(), "jaxcl": __version__}
    versions |= {package: metadata.version(package) for package in PACKAGES}
    return {"versions": versions, "devices": list(devices)}


def as_stored(configuration: Mapping[str, Any]) -> dict[str, Any]:
    """A configuration as it reads after being stored, with lists for tuples."""
    try:
        return json.loads(json.dumps(configuration, allow_nan=False, default=_plain))
    except (TypeError, ValueError) as error:
        raise InputError(f"the configuration cannot be stored as JSON: {error}.") from None


def require_unchanged(fixed: Mapping[str, Any], given: Mapping[str, Any], folder: object) -> None:
    """An option may be repeated on later days, but not changed."""
    for name, value in as_stored(given).items():
        if (before := fixed.get(name)) != value:
            made = f"without `{name}`" if before is None else f"with `{name}` {before!r}"
            raise InputError(
                f"{folder} was made {made}, which is fixed for good. Drop it, or start a new "
                "folder."
            )


def first_difference(stored: Any, given: Any, name: str = "") -> str | None:
    """Where two configurations differ, in words."""
    if _has_entries(stored) and _has_entries(given) and len(stored) == len(given):
        stored, given = (dict(enumerate(entries, 1)) for entries in (stored, given))
    if not (isinstance(stored, dict) and isinstance(given, dict)):
        is_same = stored in (given, without_later_marks(given))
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


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


def _has_entries(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(entry, dict) for entry in value)


def _shown(value: Any) -> str:
    return "the default" if value is ABSENT else f"{value!r:.80}"
