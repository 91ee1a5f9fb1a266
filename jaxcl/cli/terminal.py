"""What commands share at the terminal: the progress bar, warnings and output."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxcl.cli.messages import with_flags
from jaxcl.errors import InputError
from jaxcl.progress import progress_bar as progress_bar

NOT_MET = 1


def print_json(document: dict[str, Any]) -> None:
    """Prints one strict JSON object on standard output."""
    print(json.dumps(document, indent=2, allow_nan=False))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"jaxcl: warning: {with_flags(warning)}", file=sys.stderr)


def require_new_file(path: Path | None) -> None:
    """Before any work. Whether it holds something else shows only when it is written."""
    if path is not None and not path.parent.is_dir():
        raise InputError(f"{path.parent} is not a folder: make it, or choose another name.")


def print_or_write(content: bytes, path: Path | None) -> None:
    from jaxcl.store.files import write_new

    if path is not None:
        write_new(path, content)
    elif sys.stdout.isatty():
        # Cells come from users' files, and must not drive the terminal.
        print("".join(c if c.isprintable() or c == "\n" else "?" for c in content.decode()), end="")
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
