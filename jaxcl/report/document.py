"""A result as it describes itself, in no format: `to_text`, `to_html` and `to_json` render it.

Every string in a document is plain text, and may come from a user. Only the renderers escape it.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from jaxcl.bounds.statement import Statement


class Finding(NamedTuple):
    """A paragraph that the reader must not miss."""

    text: str
    tone: Literal["", "good", "bad", "undecided"] = ""
    headline: str = ""

    @classmethod
    def of(cls, statement: Statement, lead: str = "") -> "Finding":
        return cls(f"{lead}{statement}", "" if statement.certified else "bad")


class Note(NamedTuple):
    """A paragraph that a page shows less prominently."""

    text: str


class Cell(NamedTuple):
    """An entry of a table or a list, with a note that a page shows less prominently."""

    text: str
    note: str = ""
    is_strong: bool = False
    """Sets it in bold, where the format has that."""

    @classmethod
    def of(cls, entry: "str | float | Cell | None") -> "Cell":
        return entry if isinstance(entry, Cell) else cls("" if entry is None else str(entry))

    def __str__(self) -> str:
        return f"{self.text} ({self.note})" if self.note else self.text


class Table(NamedTuple):
    """Each row's first cell names it. `None` is an empty cell."""

    headings: Sequence[str | Cell]
    """Empty for a table that has none."""
    rows: Sequence[Sequence[str | float | Cell | None]]
    kind: Literal["figures", "words", "records"] = "figures"
    """Figures are set flush right. Records, such as a history, are small, and may scroll."""


class Items(NamedTuple):
    entries: Sequence[str | Cell]
    numbered: bool = False


class Plot(NamedTuple):
    """Only a page shows it, so text never waits for matplotlib."""

    draw: Callable[[], Any]
    """Gives a matplotlib figure."""
    description: str


class Mark(NamedTuple):
    statement: Statement
    label: str
    is_alarm: bool = False
    is_new_model: bool = False


class RangeChart(NamedTuple):
    """Statements side by side, as bars that stretch with the page. Only a page shows it."""

    caption: str
    marks: Sequence[Mark | None]
    """`None` leaves a gap."""
    ends: tuple[str, str]
    """The labels of the horizontal axis."""
    limit: float | None = None


@dataclass(frozen=True)
class Document:
    """A document among another's blocks is one of its sections."""

    title: str
    blocks: Sequence["Block"]
    warnings: Sequence[str] = ()
    """A command writes them to standard error, and a page shows them under its title."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """What `--json` prints."""
    is_folded: bool = False
    """Whether a page shows only its title, until that is clicked. Text leaves it out."""

    def shown(self) -> list["Shown"]:
        """Its blocks but the empty ones, with each statement as a finding."""
        blocks = (Finding.of(b) if isinstance(b, Statement) else b for b in self.blocks)
        return [block for block in blocks if block and not _is_empty(block)]


Shown = str | Finding | Note | Table | Items | Plot | RangeChart | Document
Block = Shown | Statement | None
"""A string is a paragraph. A block that is `None` or empty is left out, as is an empty section."""


def _is_empty(block: Shown) -> bool:
    match block:
        case Finding(text=content) | Note(content) | Table(rows=content) | Items(content):
            return not content
        case Document():
            return not (block.shown() or block.warnings)
    return False


def sentences(*parts: str | None) -> str:
    """Those that are there, as one paragraph."""
    return " ".join(filter(None, parts))


def to_json(document: Document) -> str:
    """One strict JSON object."""
    return json.dumps(dict(document.fields), indent=2, allow_nan=False)
