"""A table's committed results at one scale: an entry for each cell and seed that has been run."""

import dataclasses
import hashlib
import json
import re
from pathlib import Path
from typing import Any

from filelock import FileLock

from experiments.vision.cells import Cell
from experiments.vision.measuring import Entry
from jaxcl import InputError
from jaxcl.data import Dataset
from jaxcl.store.files import write_atomically

RESULTS = Path(__file__).parent.parent / "results"
LIST_OF_NUMBERS = re.compile(r"\[[\d\s,]+\]")


class ResultFile:
    def __init__(self, folder: Path, table: str, scale: str) -> None:
        self.path = folder / f"vision_{table}_{scale}.json"

    def entries(self, cell: Cell, dataset: Dataset | None = None) -> dict[int, Entry]:
        """The cell's finished seeds. They must have had its settings, and `dataset` if given."""
        stored = self._read().get(cell.name)
        if stored is None:
            return {}
        if stored["settings"] != dataclasses.asdict(cell):
            raise InputError(
                f"{self.path} has {cell.name} with other settings: delete that cell from it, or "
                "choose another --results."
            )
        if dataset is not None and stored["data"] != _identity(dataset):
            raise InputError(
                f"{self.path} has {cell.name} on another copy of the data ({stored['data']}, not "
                f"{_identity(dataset)}): give that copy, or choose another --results."
            )
        return {int(seed): entry for seed, entry in stored["seeds"].items()}

    def add(self, cell: Cell, dataset: Dataset, seed: int, entry: Entry, lock: Path) -> None:
        """Under `lock`, so that commands on different cells can share the file."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):
            seeds = dict(sorted((self.entries(cell, dataset) | {seed: entry}).items()))
            stored = {"settings": dataclasses.asdict(cell), "data": _identity(dataset)}
            document = self._read() | {cell.name: stored | {"seeds": seeds}}
            text = json.dumps(dict(sorted(document.items())), indent=1, allow_nan=False)
            # A curve takes one line.
            text = LIST_OF_NUMBERS.sub(lambda found: "".join(found[0].split()), text)
            write_atomically(self.path, f"{text}\n".encode())

    def _read(self) -> dict[str, Any]:
        return json.loads(self.path.read_text()) if self.path.exists() else {}


def _identity(dataset: Dataset) -> str:
    # Labels only: the pixels of a JPEG can differ from one decoder to the next.
    labels = hashlib.sha256(dataset.y.astype("<i4").tobytes()).hexdigest()[:12]
    return f"{' x '.join(map(str, dataset.x.shape))}, labels {labels}"
