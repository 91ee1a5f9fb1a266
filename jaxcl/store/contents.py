"""What a folder holds, whichever command made it."""

import dataclasses
import json
import os
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcl import __version__
from jaxcl.bounds.certification import task_weights
from jaxcl.bounds.ledger import ALL_COLUMNS, Ledger, Provenance
from jaxcl.errors import InputError
from jaxcl.store.checkpoint_file import AUDIT_FORMAT, FORMAT_VERSION
from jaxcl.store.checkpoints import Checkpoints
from jaxcl.store.comparison_folder import MANIFEST
from jaxcl.store.files import csv_bytes, json_bytes
from jaxcl.store.ledger_file import ledger_bytes
from jaxcl.store.migrations import (
    completed_provenance,
    true_accuracies,
    with_former_marks,
)
from jaxcl.store.migrations.runs import with_run_state

PACKAGES = ("jax", "jaxlib", "flax", "optax", "chex", "numpy")
HISTORY_FILE = "history.csv"
AUDIT = "audit"
"""The entry of `configuration`, and of `state`, that only a stratified audit has."""
MoreCopies = Callable[["Folder"], Mapping[str, bytes]]


def software_on(devices: Sequence[str] = ("cpu",)) -> dict[str, Any]:
    from importlib import metadata  # Slow to import, and only a new folder needs it.

    versions = {"python": platform.python_version(), "jaxcl": __version__}
    versions |= {package: metadata.version(package) for package in PACKAGES}
    return {"versions": versions, "devices": list(devices)}


class Event(NamedTuple):
    """One line of a folder's history."""

    time: str
    event: str
    tasks: int
    """How many the ledger had afterwards."""
    rows: int | None = None
    model_id: str | None = None
    data_hash: str | None = None
    file: str | None = None

    @classmethod
    def now(cls, event: str, tasks: int, **details: Any) -> "Event":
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

    @property
    def test_risk(self) -> float | None:
        risks = self.metrics.get("test_risk")
        if risks is None or np.isnan(risks).any():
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

    def save(
        self,
        checkpoints: Checkpoints,
        files: Mapping[str, bytes] | None = None,
        ledgers: bool = True,
        more_copies: MoreCopies = lambda _: {},
    ) -> None:
        """`files` are archived. `more_copies` gives those that only its kind of folder has."""

        def copies_of(earlier: dict[str, Any]) -> Iterable[bytes]:
            folder = Folder.unpack(earlier)
            yield from {**more_copies(folder), **folder._copies(ledgers=True)}.values()
            yield from (ledger_bytes(r.ledger, version=1) for r in folder.results if len(r.ledger))

        content = vars(self) | {
            "format": self._format,
            "history": [event._asdict() for event in self.history],
            "results": [vars(r) | {"ledger": _pack_ledger(r.ledger)} for r in self.results],
        }
        copies = {**(files or {}), **more_copies(self), **self._copies(ledgers)}
        checkpoints.save(content, copies, self.kind != "run", copies_of)

    def mend_copies(self, checkpoints: Checkpoints, more_copies: MoreCopies = lambda _: {}) -> None:
        """Saves again if a crash or an edit has left a copy, such as the ledger, out of step."""
        for name, copy in {**more_copies(self), **self._copies(ledgers=True)}.items():
            path = checkpoints.folder / name
            if not path.is_file() or path.read_bytes() != copy:
                self.save(checkpoints, more_copies=more_copies)
                return

    @property
    def _format(self) -> int:
        return AUDIT_FORMAT if AUDIT in self.configuration else FORMAT_VERSION

    def _copies(self, ledgers: bool) -> dict[str, bytes]:
        described = {"format": self._format, "kind": self.kind, **self.configuration}
        return {
            **(self._tables() if ledgers else {}),
            "config.json": json_bytes(described | dict(self.software)),
            HISTORY_FILE: csv_bytes([Event._fields, *self.history]),
        }

    @classmethod
    def unpack(cls, content: dict[str, Any]) -> "Folder":
        results = [
            Results(**r | {"ledger": _unpack_ledger(r["ledger"])}) for r in content["results"]
        ]
        for each, packed in zip(results, content["results"], strict=True):
            if "origin" not in packed["ledger"]["provenance"]:
                each.ledger.provenance = completed_provenance(each.ledger, each.metrics, content)
        history = [Event(**event) for event in content["history"]]
        results = [
            dataclasses.replace(
                r, accuracy_matrix=true_accuracies(r.accuracy_matrix, r.ledger, r.state)
            )
            for r in results
        ]
        if content["kind"] == "run":
            results = [
                dataclasses.replace(
                    r, state=with_run_state(r.state, len(r.ledger), r.ledger.provenance.loss)
                )
                for r in results
            ]
        state = with_former_marks(content["kind"], content["state"])
        return dataclasses.replace(cls(**content), results=results, history=history, state=state)

    def _tables(self) -> dict[str, bytes]:
        """Each ledger, and all the metrics as one tidy table."""
        files = {}
        rows: list[tuple[object, ...]] = []
        for results in (results for results in self.results if len(results.ledger)):
            name = f"ledger-seed{results.seed}.csv" if self.kind == "run" else "ledger.csv"
            files[name], tasks = ledger_bytes(results.ledger), len(results.ledger)
            columns = {
                **({"seed": [results.seed] * tasks} if self.kind == "run" else {}),
                "task": range(1, tasks + 1),
                **({"window": self.task_names[:tasks]} if self.task_names else {}),
                **{name: _cells(values) for name, values in results.metrics.items()},
            }
            rows += [*([] if rows else [tuple(columns)]), *zip(*columns.values(), strict=True)]
        return files | ({"metrics.csv": csv_bytes(rows)} if rows else {})


def read_folder(folder: str | os.PathLike[str]) -> Folder:
    """Reads a folder's newest checkpoint. Its other files are copies, and are not trusted."""
    content = Checkpoints(folder).load()
    if content is None and Path(folder, MANIFEST).is_file():
        raise InputError(
            f"{folder} holds a comparison, which writes its own report.html when it ends. For one "
            "learner, give a folder inside it."
        )
    if content is None:
        raise InputError(
            f"{folder} has no checkpoint: give a folder that jaxcl run, update or sample made."
        )
    return Folder.unpack(content)


def as_stored(configuration: Mapping[str, Any]) -> dict[str, Any]:
    """A configuration as it reads after being stored, with lists for tuples."""
    try:
        return json.loads(json.dumps(configuration, allow_nan=False, default=_plain))
    except (TypeError, ValueError) as error:
        raise InputError(f"the configuration cannot be stored as JSON: {error}.") from None


def _cells(values: np.ndarray) -> list[object]:
    return [None if value != value else value for value in values.tolist()]


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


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
