"""Which checkpoint a name means, at which revision, and what its settings ask for."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from jaxcl.errors import InputError
from jaxcl.models.encoders.image_settings import ImageSettings, image_settings
from jaxcl.models.encoders.text_settings import USUAL_TOKENS, TextSettings, text_settings
from jaxcl.models.files import (
    CONFIG,
    PREPROCESSOR,
    TOKENIZER,
    Files,
    joint_digest,
    locate,
    naming_bad_settings,
    require_same,
    without_revision,
)
from jaxcl.models.hub import HUB_FILE
from jaxcl.models.pretraining import file_digest

ANOTHER_WAY = "Use another model, or give with_features a function that calls this one."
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
        return self.files.title


def names_an_encoder(name: object) -> bool:
    """Whether it is a short name, a hub id or a path, rather than a mistyped word."""
    if not isinstance(name, str):
        return isinstance(name, os.PathLike)
    model, _ = without_revision(name)
    return model in SHORT_NAMES or Path(model).name != model or Path(model, CONFIG).is_file()


def as_pinned(pinned: str) -> str:
    """The name for a `Source.pinned` that a folder stored.

    One that marks no settings was read without any, even if the checkpoint has some.
    """
    return pinned if SETTINGS_MARK.search(pinned) or "@" not in pinned else f"{pinned}+{PLAIN}"


def find(name: str | os.PathLike[str]) -> Source:
    """The source of `NAME` or `NAME@REVISION`. The encoder's weights are not downloaded yet."""
    model, wanted = without_revision(name) if isinstance(name, str) else (name, "")
    mark = found[1] if (found := SETTINGS_MARK.search(wanted)) else None
    name = f"{model}@{SETTINGS_MARK.sub('', wanted)}" if mark else name
    hashed = CONFIG, HUB_FILE, PREPROCESSOR, TOKENIZER
    files = locate(name, SHORT_NAMES, "encoder", CONFIG, hashed=hashed)
    files = dataclasses.replace(files, remedy=ANOTHER_WAY)
    revision, published = files.revision, files.published
    config = files.json(CONFIG)
    plain = _plain_settings(files, config)
    if mark == PLAIN:
        return Source(files, f"{revision}+{PLAIN}", published, config, plain)
    with naming_bad_settings(files):
        settings = plain if files.commit in PLAIN_COMMITS else _settings(files, config, published)
    stated = joint_digest(file_digest(path) for _, path in sorted(files.opened.items()))
    require_same(str(model), "settings", stated, mark)
    revision += f"+{stated}" * (settings != plain)
    return Source(files, revision, published, config, settings)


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
