"""A checkpoint's files, in a folder or at one commit on the hub."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxcl.errors import InputError
from jaxcl.models.hub import download, download_if_any

CONFIG, PREPROCESSOR, TOKENIZER = "config.json", "preprocessor_config.json", "tokenizer.json"
INSTEAD = "a folder with the model's files"
ANOTHER_WAY = "Use another model, or give with_features a function that calls this one."


@dataclass(frozen=True)
class Files:
    name: str
    """The hub's id, or the folder's path."""
    commit: str | None
    """`None` for a folder."""
    opened: dict[str, Path] = field(default_factory=dict)

    def path(self, name: str) -> Path:
        if self.commit:
            path = download(self.name, name, self.commit, instead=INSTEAD)
        elif not (path := Path(self.name, name)).is_file():
            raise InputError(f"{self.name} has no {name}. Save the whole model, as safetensors.")
        return self.opened.setdefault(name, path)

    def has(self, name: str) -> bool:
        if self.commit:
            return download_if_any(self.name, name, self.commit, instead=INSTEAD) is not None
        # A link that leads nowhere is a lost file, not an absent one.
        return (path := Path(self.name, name)).exists() or path.is_symlink()

    def json(self, name: str, kind: type = dict) -> Any:
        content = self.path(name).read_bytes()
        try:
            if not isinstance(parsed := json.loads(content), kind):
                raise ValueError(f"it holds no {kind.__name__}")
        except ValueError as error:
            raise InputError(f"{self.name}: {name} is damaged ({error}). Save it again.") from None
        return parsed

    def json_if_any(self, name: str) -> dict[str, Any]:
        return self.json(name) if self.has(name) else {}

    def refusal(self, setting: str, remedy: str = ANOTHER_WAY) -> InputError:
        return InputError(f"{self.name} has {setting}, which jaxcl's encoder lacks. {remedy}")

    def require(self, given: Mapping[str, Any], supported: Mapping[str, Any], where: str) -> None:
        """Refuses a setting that is given with any but its `supported` value."""
        for name, value in supported.items():
            if (own := given.get(name, value)) != value and (own or value):
                raise self.refusal(f"{name} = {own!s:.80} in {where}")


def joint_digest(digests: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]
