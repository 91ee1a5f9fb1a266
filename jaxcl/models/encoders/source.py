"""Which checkpoint a name means, at which revision, and what its settings ask for."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxcl.errors import InputError
from jaxcl.models.encoders.files import (
    ANOTHER_WAY,
    CONFIG,
    INSTEAD,
    PREPROCESSOR,
    TOKENIZER,
    Files,
    joint_digest,
)
from jaxcl.models.encoders.image_settings import ImageSettings, image_settings
from jaxcl.models.encoders.text_settings import USUAL_TOKENS, TextSettings, text_settings
from jaxcl.models.hub import HUB_FILE, HUB_ID, download
from jaxcl.models.pretraining import file_digest, published_as

SHORT_NAMES = {
    "dinov2": "facebook/dinov2-small",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "vit": "google/vit-base-patch16-224",
}
PLAIN = "plain"
"""After a revision and a `+`, it leaves the checkpoint's settings unread."""
PLAIN_COMMITS = {"1110a243fdf4706b3f48f1d95db1a4f5529b4d41"}
"""Of `minilm`. Its settings are the defaults, so a cache without their files works offline."""
SETTINGS_MARK = re.compile(rf"\+({PLAIN}|[0-9a-f]{{16}})$")
# Any other value would need another forward pass.
SUPPORTED = {
    "hidden_act": "gelu",
    "is_decoder": False,
    "num_channels": 3,
    "position_embedding_type": "absolute",
    "qkv_bias": True,
    "use_swiglu_ffn": False,
}


class Source(NamedTuple):
    files: Files
    revision: str
    """The hub's commit, or a hash of the folder's files. Settings that matter add their own."""
    published: str | None
    """The hub id of these very weights, if it is known."""
    config: dict[str, Any]
    settings: TextSettings | ImageSettings

    @property
    def name(self) -> str:
        return self.files.name

    @property
    def pinned(self) -> str:
        """A name that gives these very weights and settings again, or an error."""
        return f"{self.name}@{self.revision}"

    @property
    def title(self) -> str:
        return self.name if self.files.commit else Path(self.name).name


def names_an_encoder(name: object) -> bool:
    """Whether it is a short name, a hub id or a path, rather than a mistyped word."""
    if not isinstance(name, str):
        return isinstance(name, os.PathLike)
    model, _ = _without_revision(name)
    return model in SHORT_NAMES or Path(model).name != model or Path(model, CONFIG).is_file()


def as_pinned(pinned: str) -> str:
    """The name for a `Source.pinned` that a folder stored.

    One that marks no settings was read without any, even if the checkpoint has some.
    """
    return pinned if SETTINGS_MARK.search(pinned) or "@" not in pinned else f"{pinned}+{PLAIN}"


def find(name: str | os.PathLike[str]) -> Source:
    """The source of `NAME` or `NAME@REVISION`. The encoder's weights are not downloaded yet."""
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"give the encoder as {', '.join(SHORT_NAMES)}, a hub id or a folder.")
    model, wanted = _without_revision(os.fspath(name))
    mark = found[1] if (found := SETTINGS_MARK.search(wanted)) else None
    wanted = SETTINGS_MARK.sub("", wanted)
    is_text = isinstance(name, str)
    if not (is_text and model in SHORT_NAMES) and (folder := Path(model).expanduser()).is_dir():
        files = Files(str(folder.resolve()), None)
        revision, published = _identify(folder)
        _require_same(model, "revision", revision, wanted)
    else:
        published = SHORT_NAMES.get(model, model)
        if not (is_text and HUB_ID.fullmatch(published)) or Path(published).exists():
            raise InputError(
                f"found no encoder at {name}. Give {', '.join(SHORT_NAMES)}, a hub id as "
                f"OWNER/NAME, or a folder with {CONFIG} and {HUB_FILE}."
            )
        revision = download(published, CONFIG, wanted or None, instead=INSTEAD).parent.name
        files = Files(published, revision)

    config = files.json(CONFIG)
    plain = _plain_settings(files, config)
    if mark == PLAIN:
        return Source(files, f"{revision}+{PLAIN}", published, config, plain)
    with naming_bad_settings(files):
        settings = plain if files.commit in PLAIN_COMMITS else _settings(files, config, published)
    stated = joint_digest(file_digest(path) for _, path in sorted(files.opened.items()))
    _require_same(model, "settings", stated, mark)
    revision += f"+{stated}" * (settings != plain)
    return Source(files, revision, published, config, settings)


@contextlib.contextmanager
def naming_bad_settings(files: Files) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(
            f"{files.name}: a setting is missing or wrong ({error}). Save the model again."
        ) from None


def positions_of(config: dict[str, Any]) -> int:
    return config.get("max_position_embeddings", USUAL_TOKENS)


def _plain_settings(files: Files, config: dict[str, Any]) -> TextSettings | ImageSettings:
    if (kind := config.get("model_type")) not in ("dinov2", "vit", "bert"):
        raise InputError(
            f"{files.name} has the model_type {kind}, not dinov2, vit or bert. {ANOTHER_WAY}"
        )
    files.require(config, SUPPORTED, CONFIG)
    return TextSettings() if kind == "bert" else ImageSettings()


def _settings(
    files: Files, config: dict[str, Any], published: str | None
) -> TextSettings | ImageSettings:
    files.require(config, dict.fromkeys(["auto_map", "is_causal", "quantization_config"]), CONFIG)
    if config["model_type"] != "bert":
        return image_settings(files, config, published)
    return text_settings(files, positions_of(config), files.json(TOKENIZER).get("normalizer"))


def _without_revision(name: str) -> tuple[str, str]:
    model, _, revision = name.rpartition("@")
    return (model, revision) if model and not Path(name).is_dir() else (name, "")


def _identify(folder: Path) -> tuple[str, str | None]:
    """A hash of the folder's files, and the hub id of its weights."""
    paths = (folder / name for name in (CONFIG, HUB_FILE, PREPROCESSOR, TOKENIZER))
    digests = {path.name: file_digest(path) for path in paths if path.is_file()}
    published = published_as(folder / HUB_FILE, digests[HUB_FILE]) if HUB_FILE in digests else None
    return joint_digest(digests.values()), published


def _require_same(model: str, what: str, found: str, wanted: str | None) -> None:
    if wanted and wanted != found:
        raise InputError(
            f"the files in {model} have the {what} {found}, not {wanted}. "
            "Restore them, or drop the revision."
        )
