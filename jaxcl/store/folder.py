"""A folder, whichever command made it: what it holds, and how it is opened and saved.

A comparison is a manifest beside ordinary folders.
"""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcl.bounds.certification import task_weights
from jaxcl.bounds.ledger import ALL_COLUMNS, Ledger, Provenance
from jaxcl.errors import InputError
from jaxcl.store.checkpoints import FORMAT_VERSION, Checkpoints
from jaxcl.store.configurations import as_stored, first_difference, software_on
from jaxcl.store.files import csv_bytes, json_bytes, require_unused_folder, write_atomically
from jaxcl.store.ledger_file import ledger_bytes
from jaxcl.store.migrations import migrate
from jaxcl.store.migrations.ledgers import as_format_1

MANIFEST, MANIFEST_FORMAT = "comparison.json", 1
WHY_NOT_OURS = {
    "run": "its δ is spent. To go on from a table, give the table to jaxcl update, in a new folder",
    "update": "it has a model of its own. Use jaxcl update, or a new folder",
    "sample": "its model is trained elsewhere. Use jaxcl sample and record, or a new folder",
}


class Event(NamedTuple):
    """One line of a folder's history."""

    time: str
    event: str
    tasks: int
    """How many the folder had afterwards."""
    rows: int | None = None
    model_id: str | None = None
    data_hash: str | None = None
    file: str | None = None

    @classmethod
    def now(cls, event: str, tasks: int, **details: Any) -> "Event":
        """An `event` at the present time, in a folder that has so many `tasks`."""
        return cls(datetime.now(UTC).isoformat(timespec="seconds"), event, tasks, **details)


@dataclass(frozen=True)
class Results:
    """One ledger, and what goes with it."""

    seed: int | None
    ledger: Ledger
    metrics: Mapping[str, np.ndarray] = field(default_factory=dict)
    """One value per task."""
    accuracy_matrix: np.ndarray | None = None
    state: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The models, and whatever else it takes to go on."""
    final: Ledger | None = None
    """The final model's ledger, once a run has finished."""

    @property
    def test_risk(self) -> float | None:
        risks = self.metrics.get("test_risk")
        if risks is None or not len(self.ledger) or np.isnan(risks).any():
            return None
        return float(np.average(risks, weights=task_weights(self.ledger)))


@dataclass(frozen=True)
class Folder:
    """The contents of a folder that `jaxcl run`, `update` or `sample` made."""

    kind: str
    """The command that made it."""
    configuration: dict[str, Any]
    results: Sequence[Results] = ()
    """One for each seed."""
    history: Sequence[Event] = ()
    warnings: Sequence[str] = ()
    task_names: Sequence[str] = ()
    """For a table: where each window begins."""
    state: Mapping[str, Any] = field(default_factory=dict, repr=False)
    software: Mapping[str, Any] = field(default_factory=software_on)

    @classmethod
    def unpack(cls, content: Mapping[str, Any]) -> "Folder":
        """From a checkpoint of any format."""
        fields = {name: value for name, value in migrate(content).items() if name != "format"}
        results = [Results(**_with_ledgers(r, _unpack_ledger)) for r in fields["results"]]
        history = [Event(**event) for event in fields["history"]]
        fields.update(results=results, history=history)
        return cls(**fields)

    def packed(self) -> dict[str, Any]:
        return vars(self) | {
            "format": FORMAT_VERSION,
            "history": [event._asdict() for event in self.history],
            "results": [_with_ledgers(vars(r), _pack_ledger) for r in self.results],
        }


class OpenFolder:
    """A folder that a command may write to. Opening it creates and changes nothing.

    It must be new, empty, or of this `kind`. `own_copies` gives the files that only this kind has.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        kind: str,
        own_copies: Callable[[Folder], Mapping[str, bytes]] = lambda _: {},
    ) -> None:
        self._checkpoints, self._own_copies = Checkpoints(path), own_copies
        self.path, content = self._checkpoints.folder, self._checkpoints.load_or_claim()
        self.stored = None if content is None else Folder.unpack(content)
        """What it held when it was opened, or `None` if it is yet to be made."""
        self.locked = self._checkpoints.locked
        """Keeps other writers out between saves too."""
        self._config_file = b"" if content is None else _config_file(content)
        if self.stored is not None and (other := self.stored.kind) != kind:
            why = "it is no run. Choose a new folder" if kind == "run" else WHY_NOT_OURS[other]
            raise InputError(f"jaxcl {other} made {self.path}, so {why}.")

    def save(
        self, folder: Folder, archive: Mapping[str, bytes] | None = None, ledgers: bool = True
    ) -> None:
        """Adds a checkpoint and any `archive` files, and replaces the copies.

        Without `ledgers`, the copies of the ledgers and the metrics stay as they are.
        """
        content = folder.packed()
        files = {**(archive or {}), **self._copies(folder, _config_file(content), ledgers)}
        # Only a run can compute its state again.
        self._checkpoints.save(content, files, folder.kind != "run", self._earlier_copies)

    def mend(self) -> None:
        """Saves again if a crash or an edit has left a copy, such as the ledger, out of step."""
        if self.stored is None:
            return
        for name, copy in self._copies(self.stored, self._config_file).items():
            if not (self.path / name).is_file() or (self.path / name).read_bytes() != copy:
                self.save(self.stored)
                return

    def _copies(self, folder: Folder, config_file: bytes, ledgers: bool = True) -> dict[str, bytes]:
        return {
            **self._own_copies(folder),
            **(_tables(folder) if ledgers else {}),
            "config.json": config_file,
            "history.csv": csv_bytes([Event._fields, *folder.history]),
        }

    def _earlier_copies(self, content: Mapping[str, Any]) -> Iterable[bytes]:
        folder = Folder.unpack(content)
        yield from self._copies(folder, _config_file(content)).values()
        yield from (ledger_bytes(r.ledger, as_format_1) for r in folder.results if len(r.ledger))


def find_folder(path: str | os.PathLike[str]) -> Folder | None:
    """A folder's newest checkpoint, or `None` if it has none."""
    content = Checkpoints(path).load()
    return None if content is None else Folder.unpack(content)


def read_folder(folder: str | os.PathLike[str]) -> Folder:
    """Reads a folder's newest checkpoint. Its other files are copies, and are not trusted.

    Args:
        folder: one that `jaxcl run`, `update` or `sample` made.
    """
    if (found := find_folder(folder)) is not None:
        return found
    if Path(folder, MANIFEST).is_file():
        raise InputError(
            f"{folder} holds a comparison, which writes its own report.html when it ends. For one "
            "learner, give a folder inside it."
        )
    raise InputError(
        f"{folder} has no checkpoint: give a folder that jaxcl run, update or sample made."
    )


def stored_run(folder: Path) -> Folder | None:
    """The folder's run, or the first of its comparison."""
    places = sorted(folder.glob("*/")) if (folder / MANIFEST).is_file() else [folder]
    return next(filter(None, map(find_folder, places)), None)


def stored_question(folder: Path | None) -> dict[str, Any]:
    """What a comparison's δ is shared among. Empty if the folder has none."""
    if folder is None or not (path := folder / MANIFEST).is_file():
        return {}
    try:
        stored = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError):
        raise InputError(f"{path} is damaged. Restore it, or choose a new folder.") from None
    if (version := stored.pop("format", None)) != MANIFEST_FORMAT:
        raise InputError(
            f"{path} has format {version!r:.20}, and this jaxcl reads {MANIFEST_FORMAT}. "
            "Upgrade it."
        )
    return {"on": "cumulative"} | stored


def claim_for_comparison(folder: Path, question: Mapping[str, Any]) -> None:
    """Records what δ is shared among, or checks that it is what was recorded."""
    if not (stored := stored_question(folder)):
        require_unused_folder(folder, remedy="it holds no comparison, so choose a new folder")
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / MANIFEST, json_bytes({"format": MANIFEST_FORMAT, **question}))
        return
    if cause := first_difference(dict.fromkeys(question) | stored, dict(question)):
        raise InputError(
            f"{folder} holds another comparison ({cause}), and its δ is spent on that one. Repeat "
            "it to resume, or choose a new folder."
        )


def _config_file(content: Mapping[str, Any]) -> bytes:
    about = {name: content[name] for name in ("format", "kind")}
    return json_bytes({**about, **content["configuration"], **content["software"]})


def _tables(folder: Folder) -> dict[str, bytes]:
    """Each ledger, and all the metrics as one tidy table."""
    files = {}
    rows: list[tuple[object, ...]] = []
    for results in (results for results in folder.results if len(results.ledger)):
        name = f"ledger-seed{results.seed}.csv" if folder.kind == "run" else "ledger.csv"
        files[name], tasks = ledger_bytes(results.ledger), len(results.ledger)
        if results.final is not None:
            files[f"final-seed{results.seed}.csv"] = ledger_bytes(results.final)
        columns = {
            **({"seed": [results.seed] * tasks} if folder.kind == "run" else {}),
            "task": range(1, tasks + 1),
            **({"window": folder.task_names[:tasks]} if folder.task_names else {}),
            **{name: _cells(values) for name, values in results.metrics.items()},
        }
        rows += [*([] if rows else [tuple(columns)]), *zip(*columns.values(), strict=True)]
    return files | ({"metrics.csv": csv_bytes(rows)} if rows else {})


def _cells(values: np.ndarray) -> list[object]:
    return [None if value != value else value for value in values.tolist()]


def _with_ledgers(results: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    names = (name for name in ("ledger", "final") if results.get(name) is not None)
    return results | {name: convert(results[name]) for name in names}


def _pack_ledger(ledger: Ledger) -> dict[str, Any]:
    columns = {name: ledger.column(name) for name in ALL_COLUMNS}
    return {
        "columns": {name: values for name, values in columns.items() if values is not None},
        "settings": as_stored(dataclasses.asdict(ledger.settings)),
        "provenance": dataclasses.asdict(ledger.provenance),
    }


def _unpack_ledger(packed: dict[str, Any]) -> Ledger:
    failed = {int(n): why for n, why in packed["provenance"]["failed_premises"].items()}
    provenance = Provenance(**packed["provenance"] | {"failed_premises": failed})
    return Ledger(**packed["columns"], provenance=provenance, **packed["settings"])
