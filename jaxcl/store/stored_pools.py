"""A run that goes on must keep its pools, or it could score examples that it has trained on."""

from pathlib import Path

from jaxcl.store.checkpoints import Checkpoints
from jaxcl.store.comparison_folder import MANIFEST
from jaxcl.store.contents import Folder


def pooled_its_test_split(folder: Path) -> bool:
    """Whether the folder has a run, or a comparison of some, that kept no test split apart."""
    for place in sorted(folder.glob("*/")) if (folder / MANIFEST).is_file() else [folder]:
        if place.is_dir() and (content := Checkpoints(place).load()):
            experiment = Folder.unpack(content).configuration.get("experiment", {})
            return not experiment.get("options", {}).get("stream", {}).get("official_test")
    return False
