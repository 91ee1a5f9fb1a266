"""The file that marks a folder as one comparison's. Its runs are ordinary folders inside it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxcl.errors import InputError
from jaxcl.store.configurations import first_difference
from jaxcl.store.files import json_bytes, require_unused_folder, write_atomically

MANIFEST = "comparison.json"
FORMAT_VERSION = 1


def claim_for_comparison(folder: Path, question: Mapping[str, Any]) -> None:
    """Records what δ is shared among, or checks that it is what was recorded."""
    path = folder / MANIFEST
    if not path.is_file():
        require_unused_folder(folder, remedy="it holds no comparison, so choose a new folder")
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json_bytes({"format": FORMAT_VERSION, **question}))
        return
    try:
        stored = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError):
        raise InputError(f"{path} is damaged. Restore it, or choose a new folder.") from None
    if (version := stored.pop("format", None)) != FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version!r:.20}, and this jaxcl reads {FORMAT_VERSION}. Upgrade it."
        )
    if cause := first_difference(stored, dict(question)):
        raise InputError(
            f"{folder} holds another comparison ({cause}), and its δ is spent on that one. Repeat "
            "it to resume, or choose a new folder."
        )
