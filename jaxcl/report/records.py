"""A folder's history and settings, as tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxcl.report.document import Document, Note, Table
from jaxcl.store.folder import Event

HASH_DIGITS = 16


def history_section(history: Sequence[Event], most: int | None = None) -> Document:
    rows = [
        event._replace(
            time=event.time[:19].replace("T", " "),
            data_hash=event.data_hash and event.data_hash[:HASH_DIGITS],
        )
        for event in history[::-1][:most]
    ]
    headings = ["time (UTC)", *(name.replace("_", " ") for name in Event._fields[1:])]
    rest = f"The last {most} of {len(history):,} events. The folder's history.csv has them all."
    blocks = Note(rest * (len(rows) < len(history))), Table(headings, rows, "records")
    return Document("History, newest first", blocks)


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each setting that has a value, with a dotted name if it is nested."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        elif value not in (None, [], ()):
            yield prefix + name, _text(value)


def _text(value: Any) -> str:
    if not isinstance(value, list | tuple):
        return str(value)
    return ", ".join(f"({_text(v)})" if isinstance(v, list) else str(v) for v in value)
