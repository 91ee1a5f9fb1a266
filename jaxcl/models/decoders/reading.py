"""A language model's weights from its files, with any PEFT adapter added."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxcl.errors import InputError
from jaxcl.models.decoders.network import Family
from jaxcl.models.decoders.settings import ADAPTER_CONFIG, Checkpoint
from jaxcl.models.files import Files, naming_bad_settings
from jaxcl.models.hub import HUB_FILE
from jaxcl.models.tensors import opened
from jaxcl.types import Tree

INDEX, ADAPTER_FILE = f"{HUB_FILE}.index.json", "adapter_model.safetensors"
OUTPUTS, PEFT_PREFIX = "lm_head.weight", "base_model.model."
# Other settings of PEFT's either say where the adapters are, or add tensors, which are refused.
PLAIN_LORA: dict[str, Any] = {"peft_type": "LORA"} | dict.fromkeys(
    [
        *("use_dora", "alpha_pattern", "layer_replication", "alora_invocation_tokens"),
        *("use_qalora", "use_bdlora", "arrow_config", "target_parameters"),
    ]
)
UNCHANGED_BASE = (True, False, "gaussian", "eva", "orthogonal")
"""The ways to start an adapter that leave the model's own weights as they are."""


def read_weights(checkpoint: Checkpoint) -> Tree:
    """On the host, in float32. Each of the layers' arrays is a stack, as (outputs, inputs)."""
    family, sizes = checkpoint.architecture.family, checkpoint.sizes
    with _reader(checkpoint.files, family.body) as read:

        def part(name: str, shape: tuple[int, ...], has_bias: bool) -> dict[str, np.ndarray]:
            turn = -1 if family.is_transposed else 1
            weight = read(f"{name}.weight", *shape[::turn])
            bias = {"bias": read(f"{name}.bias", shape[0])} if has_bias else {}
            return {"weight": weight.T if family.is_transposed else weight, **bias}

        def stack(name: str, *described: Any) -> dict[str, np.ndarray]:
            each = [part(f"{family.layers}.{at}.{name}", *described) for at in range(sizes.depth)]
            return {kind: np.array([layer[kind] for layer in each]) for kind in each[0]}

        norm = (sizes.width,), bool(family.positions)
        layers = {name: stack(name, *norm) for name in family.norms}
        for name, *described in zip(family.matrices, sizes.matrices, sizes.biases, strict=True):
            layers[name] = stack(name, *described)
        weights: Tree = {"layers": layers, "norm": part(family.last_norm, *norm)}
        weights["words"] = read(f"{family.words}.weight", sizes.vocabulary, sizes.width)
        if family.positions:
            weights["positions"] = read(f"{family.positions}.weight", sizes.context, sizes.width)
        if not sizes.is_tied:
            weights["outputs"] = read(OUTPUTS, sizes.vocabulary, sizes.width)
    if checkpoint.adapter is not None:
        _add_adapter(checkpoint.adapter, family, layers)
    return weights


@contextlib.contextmanager
def _reader(files: Files, body: str) -> Iterator[Callable[..., np.ndarray]]:
    """Reads from one file or from several. A name may lack that of the model's `body`."""
    with naming_bad_settings(files):
        is_split = not files.has(HUB_FILE) and files.has(INDEX)
        shards = sorted({*files.json(INDEX)["weight_map"].values()}) if is_split else [HUB_FILE]
    with contextlib.ExitStack() as stack:
        every = [stack.enter_context(opened(files.path(name), files.name)) for name in shards]
        for tensors in every:
            tensors.names.update({name.removeprefix(f"{body}."): name for name in tensors.names})
        homes = {name: tensors for tensors in every for name in tensors.names}
        yield lambda name, *shape: homes.get(name, every[0]).read(name, *shape)


def _add_adapter(files: Files, family: Family, layers: Tree) -> None:
    config = files.json(ADAPTER_CONFIG)
    files.require(config, PLAIN_LORA, ADAPTER_CONFIG)
    if (start := config.get("init_lora_weights", True)) not in UNCHANGED_BASE:
        raise files.refusal(f"init_lora_weights = {start} in {ADAPTER_CONFIG}")
    adapted = re.compile(rf"(.*\.{family.layers}\.(\d+)\.(.+))\.lora_[AB]\.weight")
    with opened(files.path(ADAPTER_FILE), files.name) as tensors, naming_bad_settings(files):
        places = {}
        for name in tensors.names:
            found = adapted.fullmatch(name)
            if not found or found[3] not in family.matrices:
                raise InputError(
                    f"{files.name} has the tensor {name}, which is no LoRA matrix of a layer. "
                    "Merge the adapter into its model, and give that."
                )
            places[found[1]] = layers[found[3]]["weight"][int(found[2])]
        for name, matrix in places.items():
            down = tensors.read(f"{name}.lora_A.weight", -1, matrix.shape[1])
            up = tensors.read(f"{name}.lora_B.weight", len(matrix), rank := len(down))
            scale = config["lora_alpha"] / (math.sqrt(rank) if config.get("use_rslora") else rank)
            matrix += scale * up @ down
