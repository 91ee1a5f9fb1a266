"""The folder that `jaxcl run --out` fills."""

import json
import platform
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from jaxcl.engine.results import Run
from jaxcl.errors import InputError
from jaxcl.store.files import require_unused_folder, write_atomically, write_csv
from jaxcl.store.ledger_file import write_ledger

FORMAT_VERSION = 1
PACKAGES = ("jaxcl", "jax", "jaxlib", "flax", "optax", "chex", "numpy")


def start_folder(folder: Path, configuration: dict[str, Any]) -> None:
    """Makes the folder, and stores the configuration with the versions of the software."""
    require_unused_folder(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Exclusive, so that of two runs that start together only one gets the folder.
        (folder / "config.json").touch(exist_ok=False)
    except OSError as error:
        raise InputError(f"cannot use {folder}: {error.strerror}. Choose another --out.") from None
    versions = {"python": platform.python_version()} | {p: metadata.version(p) for p in PACKAGES}
    devices = [device.device_kind for device in jax.devices()]
    write_json(folder / "config.json", configuration | {"versions": versions, "devices": devices})


def write_json(path: Path, document: dict[str, Any]) -> None:
    text = json.dumps({"format": FORMAT_VERSION} | document, indent=2, allow_nan=False)
    write_atomically(path, f"{text}\n".encode())


def write_runs(folder: Path, runs: Sequence[Run]) -> None:
    """Each seed's ledger, and all the metrics as one tidy table."""
    for run in runs:
        if run.tasks:
            write_ledger(run.ledger, folder / f"ledger-seed{run.seed}.csv")
    if rows := [row for run in runs for row in run.rows()]:
        write_csv(folder / "metrics.csv", [rows[0], *(row.values() for row in rows)])
