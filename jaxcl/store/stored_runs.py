"""A run that goes on must read its data as it did, and keep its pools."""

from pathlib import Path
from typing import Any

from jaxcl.store.checkpoints import Checkpoints
from jaxcl.store.comparison_folder import MANIFEST
from jaxcl.store.contents import Folder
from jaxcl.store.migrations import FORMER_MARKS
from jaxcl.tables.labels import LabelRule, doubtful_among


def stored_run(folder: Path) -> Folder | None:
    """The folder's run, or the first of its comparison."""
    for place in sorted(folder.glob("*/")) if (folder / MANIFEST).is_file() else [folder]:
        if place.is_dir() and (content := Checkpoints(place).load()):
            return Folder.unpack(content)
    return None


def pooled_its_test_split(run: Folder) -> bool:
    """With other pools, it could score examples that it has trained on."""
    experiment = run.configuration.get("experiment", {})
    return not experiment.get("options", {}).get("stream", {}).get("official_test")


def former_label_flags(run: Folder) -> dict[str, Any]:
    """For a run on a table or on texts that names no marks. Its data's hash still has to agree."""
    if "pools" in run.configuration and "text" in (data := run.configuration["data"]):
        classes, marks = data["classes"], [*FORMER_MARKS, "-1"]
    elif "table" in run.state and "missing" not in run.state["table"]:
        classes, marks = run.state["schema"]["classes"], FORMER_MARKS
    else:
        return {}
    is_doubted = "-1" in {*classes} & {*marks} or bool(doubtful_among(classes, LabelRule()))
    return {"missing": [mark for mark in marks if mark not in classes], "as_written": is_doubted}
