"""A checkpoint's files, in a folder or at one commit on the hub."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxcl.errors import InputError
from jaxcl.models.hub import HUB_FILE, HUB_ID, NoSuchFileError, download, download_if_any
from jaxcl.models.pretraining import file_digest, published_as

CONFIG, PREPROCESSOR, TOKENIZER = "config.json", "preprocessor_config.json", "tokenizer.json"
INSTEAD = "a folder with the model's files"


@dataclass(frozen=True)
class Files:
    name: str
    """The hub's id, or the folder's path."""
    commit: str | None
    """`None` for a folder."""
    revision: str
    """The commit, or a hash of the folder's files."""
    published: str | None
    """The hub id of these very weights, if it is known."""
    remedy: str = "Use another model."
    """For one that jaxcl cannot run."""
    opened: dict[str, Path] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return self.name if self.commit else Path(self.name).name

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

    def refusal(self, setting: str, remedy: str | None = None) -> InputError:
        return InputError(f"{self.name} has {setting}, which jaxcl lacks. {remedy or self.remedy}")

    def require(self, given: Mapping[str, Any], supported: Mapping[str, Any], where: str) -> None:
        """Refuses a setting that is given with any but its `supported` value."""
        for name, value in supported.items():
            if (own := given.get(name, value)) != value and (own or value):
                raise self.refusal(f"{name} = {own!s:.80} in {where}")


def locate(
    name: str | os.PathLike[str],
    short_names: Mapping[str, str],
    kind: str,
    *settings: str,
    hashed: Iterable[str] = ("*config.json", "*.safetensors", TOKENIZER),
) -> Files:
    """The files of `NAME` or `NAME@REVISION`.

    A model on the hub has one of the files of `settings`. A folder's revision is of those `hashed`.
    """
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"give the {kind} as {', '.join(short_names)}, a hub id or a folder.")
    is_text = isinstance(name, str)
    model, wanted = without_revision(os.fspath(name))
    if not (is_text and model in short_names) and (folder := Path(model).expanduser()).is_dir():
        paths = (path for pattern in hashed for path in sorted(folder.glob(pattern)))
        digests = {path.name: file_digest(path) for path in paths if path.is_file()}
        require_same(model, "revision", revision := joint_digest(digests.values()), wanted)
        own = digests.get(HUB_FILE)
        published = published_as(folder / HUB_FILE, own) if own else None
        return Files(str(folder.resolve()), None, revision, published)
    published = short_names.get(model, model)
    if not (is_text and HUB_ID.fullmatch(published)) or Path(published).exists():
        raise InputError(
            f"found no {kind} at {name}. Give {', '.join(short_names)}, a hub id as "
            f"OWNER/NAME, or a folder with {CONFIG} and {HUB_FILE}."
        )
    absent = []
    for each in settings:
        try:
            commit = download(published, each, wanted or None, instead=INSTEAD).parent.name
            return Files(published, commit, commit, published)
        except NoSuchFileError as error:
            absent.append(error)
    raise absent[0]


def without_revision(name: str) -> tuple[str, str]:
    model, _, revision = name.rpartition("@")
    return (model, revision) if model and not Path(name).is_dir() else (name, "")


def require_same(model: str, what: str, found: str, wanted: str | None) -> None:
    if wanted and wanted != found:
        raise InputError(
            f"the files in {model} have the {what} {found}, not {wanted}. "
            "Restore them, or drop the revision."
        )


@contextlib.contextmanager
def naming_bad_settings(files: Files) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(
            f"{files.name}: a setting is missing or wrong ({error}). Save the model again."
        ) from None


def joint_digest(digests: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]
