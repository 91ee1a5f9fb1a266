"""What commands share at the terminal: the progress bar, warnings and output."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from jaxcl.cli.messages import with_flags
from jaxcl.errors import InputError
from jaxcl.progress import progress_bar as progress_bar
from jaxcl.report.document import Document, to_json
from jaxcl.report.tables import printable
from jaxcl.report.text import to_text
from jaxcl.store.files import write_new


def show(document: Document, as_json: bool | None = False) -> None:
    """Prints a result on standard output, and its warnings on standard error."""
    warn(document.warnings)
    print(to_json(document) if as_json else to_text(document, with_flags))


def print_json(fields: Mapping[str, object]) -> None:
    """For a result that has no other description."""
    show(Document("", (), fields=fields), as_json=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"jaxcl: warning: {with_flags(warning)}", file=sys.stderr)


def require_new_file(path: Path | None) -> None:
    """Before any work. Whether it holds something else shows only when it is written."""
    if path is not None and not path.parent.is_dir():
        raise InputError(f"{path.parent} is not a folder: make it, or choose another name.")


def print_or_write(content: bytes, path: Path | None) -> None:
    if path is not None:
        write_new(path, content)
    elif sys.stdout.isatty():
        print(*map(printable, content.decode().split("\n")), sep="\n", end="")
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
