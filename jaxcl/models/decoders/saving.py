"""A trained language model, as `transformers` or PEFT reads it."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors.numpy import save_file

from jaxcl.errors import InputError
from jaxcl.models.decoders.network import Family
from jaxcl.models.decoders.reading import ADAPTER_FILE, OUTPUTS, PEFT_PREFIX
from jaxcl.models.decoders.settings import ADAPTER_CONFIG, Checkpoint
from jaxcl.models.files import CONFIG, TOKENIZER
from jaxcl.models.hub import HUB_FILE
from jaxcl.models.low_rank import DOWN, UP, adapters_in, merged
from jaxcl.types import Tree, Weights

COPIED = (
    *(TOKENIZER, "tokenizer_config.json", "special_tokens_map.json"),
    *("generation_config.json", "chat_template.jinja"),
)
Saved = tuple[dict[str, np.ndarray], dict[str, Any]]
"""Tensors by name, and settings."""


def save(checkpoint: Checkpoint, weights: Weights, folder: Path) -> None:
    """An adapter if that is all that differs from a whole checkpoint, or else the whole model."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use. Choose a new folder, or an empty one.")
    tree = jax.device_get(merged(weights.frozen, weights.shared))
    if adapters_in(tree) and checkpoint.adapter is None:
        (tensors, config), names = _adapter(checkpoint, tree), (ADAPTER_FILE, ADAPTER_CONFIG)
    else:
        (tensors, config), names = _whole(checkpoint, tree), (HUB_FILE, CONFIG)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as partial:
        # safetensors would write a transposed view in the wrong order.
        tensors = {name: np.ascontiguousarray(each) for name, each in tensors.items()}
        save_file(tensors, Path(partial, names[0]), {"format": "pt"})
        for name in COPIED:
            for files in [each for each in (checkpoint.named, checkpoint.files) if each.has(name)][
                :1
            ]:
                shutil.copyfile(files.path(name), Path(partial, name))
        for path in list(Path(partial).iterdir()):
            path.rename(folder / path.name)
    # Last, since no reader takes the folder without it.
    (folder / names[1]).write_text(json.dumps(config, indent=2) + "\n", "utf-8")


def _adapter(checkpoint: Checkpoint, tree: Tree) -> Saved:
    family, files, adapters = checkpoint.architecture.family, checkpoint.files, adapters_in(tree)
    # A method may have kept room for adapters that it has not trained yet.
    is_used = np.any([each[DOWN].any((0, 2)) for each in adapters.values()], 0)
    tensors = {}
    for (_, name), each in adapters.items():
        for at, (down, up) in enumerate(zip(each[DOWN], each[UP], strict=True)):
            place = PEFT_PREFIX + _in_layer(family, at, name)
            tensors[f"{place}.lora_A.weight"] = down[is_used]
            tensors[f"{place}.lora_B.weight"] = up[:, is_used]
    return tensors, {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": files.name,
        "revision": files.commit,
        "target_modules": list(family.matrices),
        "fan_in_fan_out": family.is_transposed,
        **dict.fromkeys(["r", "lora_alpha"], int(is_used.sum())),
    }


def _whole(checkpoint: Checkpoint, tree: Tree) -> Saved:
    family = checkpoint.architecture.family
    tensors = {f"{family.body}.{family.last_norm}.{kind}": x for kind, x in tree["norm"].items()}
    names = {"words": family.words, "positions": family.positions}
    tensors |= {f"{family.body}.{names[own]}.weight": tree[own] for own in names if own in tree}
    tensors |= {OUTPUTS: tree["outputs"]} if "outputs" in tree else {}
    for name, part in tree["layers"].items():
        weight = part["weight"] + (part[UP] @ part[DOWN] if DOWN in part else 0)
        for at, own in enumerate(weight):
            place = _in_layer(family, at, name)
            tensors[f"{place}.weight"] = own.T if family.is_transposed else own
            tensors |= {f"{place}.bias": part["bias"][at]} if "bias" in part else {}
    types = dict.fromkeys(checkpoint.config.keys() & {"dtype", "torch_dtype"}, "float32")
    return tensors, checkpoint.config | types


def _in_layer(family: Family, number: int, name: str) -> str:
    return f"{family.body}.{family.layers}.{number}.{name}"
