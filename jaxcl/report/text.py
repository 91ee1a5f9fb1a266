"""A document as plain text, for a terminal."""

import textwrap
from collections.abc import Callable

from jaxcl.report.document import Cell, Document, Finding, Items, Note, Shown, Table, sentences
from jaxcl.report.tables import as_text, printable

WIDTH = 100


def to_text(document: Document, reword: Callable[[str], str] = str) -> str:
    """Without its plots, and without its warnings, which belong on standard error.

    `reword` is applied to all but tables, since a reason or a verdict may name an option.
    """
    blocks = (_block(block, reword) for block in [document.title, *document.shown()])
    return "\n\n".join(filter(None, blocks))


def _block(block: Shown, reword: Callable[[str], str]) -> str:
    match block:
        case str(text) | Note(text):
            return _wrapped(reword(text))
        case Finding(text, _, headline):
            return _wrapped(reword(sentences(headline and f"{headline}.", text)))
        case Table():
            return as_text(block)
        case Items(entries, numbered):
            markers = (f"{at}. " if numbered else "- " for at in range(1, len(entries) + 1))
            texts = (sentences(cell.text, cell.note) for cell in map(Cell.of, entries))
            return "\n".join(map(_wrapped, map(reword, texts), markers))
        case Document(is_folded=False):
            return to_text(block, reword)
    return ""


def _wrapped(text: str, marker: str = "") -> str:
    indent = " " * len(marker)
    return textwrap.fill(printable(text), WIDTH, initial_indent=marker, subsequent_indent=indent)
