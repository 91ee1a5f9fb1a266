"""Which language model a name means, and what its settings ask for."""

import math
import os
from typing import Any, NamedTuple

import numpy as np

from jaxcl.errors import InputError, require_count
from jaxcl.models.decoders.network import ACTIVATIONS, Architecture, Family
from jaxcl.models.files import CONFIG, Files, locate, naming_bad_settings
from jaxcl.models.pretraining import training_data
from jaxcl.types import UNKNOWN_DATA

SHORT_NAMES = {"distilgpt2": "distilbert/distilgpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M"}
DEFAULT_WEIGHTS = "distilgpt2"
ADAPTER_CONFIG = "adapter_config.json"
GPT2 = Family(
    *("transformer", "h", "wte", "wpe", "ln_f", ("ln_1", "ln_2")),
    attention=("attn.c_attn", "attn.c_proj"),
    mlp=("mlp.c_fc", "mlp.c_proj"),
    is_transposed=True,
)
LLAMA = Family(
    *("model", "layers", "embed_tokens", None, "norm"),
    norms=("input_layernorm", "post_attention_layernorm"),
    attention=tuple(f"self_attn.{name}_proj" for name in "qkvo"),
    mlp=tuple(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
    is_transposed=False,
)
# Any other value would need another forward pass.
SUPPORTED: dict[str, Any] = {
    **dict.fromkeys(["auto_map", "quantization_config", "pruned_heads", "sliding_window"]),
    **dict.fromkeys(["add_cross_attention", "scale_attn_by_inverse_layer_idx", "rope_interleaved"]),
    **{"scale_attn_weights": True, "partial_rotary_factor": 1, "is_causal": True},
}


class Sizes(NamedTuple):
    depth: int
    width: int
    vocabulary: int
    context: int
    matrices: tuple[tuple[int, int], ...]
    """The (outputs, inputs) of each of `Family.matrices`."""
    biases: tuple[bool, ...]
    is_tied: bool
    """Whether the words' vectors give the logits too."""


class Checkpoint(NamedTuple):
    files: Files
    """The whole model's."""
    adapter: Files | None
    """Those of a PEFT adapter, which is added to it."""
    config: dict[str, Any]
    architecture: Architecture
    sizes: Sizes

    @property
    def named(self) -> Files:
        return self.adapter or self.files

    @property
    def pretrained_on(self) -> str:
        own = self.named
        return f"{training_data(own.published)} ({own.published or own.title}@{own.revision})"


def find(name: str | os.PathLike[str]) -> Checkpoint:
    """The checkpoint of `NAME` or `NAME@REVISION`. Its weights are not downloaded yet."""
    files, adapter = locate(name, SHORT_NAMES, "language model", CONFIG, ADAPTER_CONFIG), None
    # A folder with both holds the whole model, to which `transformers` adds the adapter.
    if training_data(files.published if files.commit else None) == UNKNOWN_DATA and files.has(
        ADAPTER_CONFIG
    ):
        files, adapter = files if files.has(CONFIG) else _base_of(files), files
    config = files.json(CONFIG)
    if "experiment" in config and "model_type" not in config:
        raise InputError(
            f"{files.name} holds a run. Save its model with jaxcl export, and give that."
        )
    if (kind := config.get("model_type")) not in ("gpt2", "llama"):
        raise InputError(f"{files.name} has the model_type {kind}, not gpt2 or llama. Use another.")
    files.require(config, SUPPORTED, CONFIG)
    with naming_bad_settings(files):
        architecture, sizes = _gpt2(config) if kind == "gpt2" else _llama(files, config)
        for size in architecture.head_size, *sizes[:4]:
            require_count(f"{files.name}: each size in {CONFIG}", size)
    if architecture.activation not in ACTIVATIONS:
        raise files.refusal(f"the activation {architecture.activation} in {CONFIG}")
    return Checkpoint(files, adapter, config, architecture, sizes)


def _base_of(adapter: Files) -> Files:
    config = adapter.json(ADAPTER_CONFIG)
    base, revision = config.get("base_model_name_or_path"), config.get("revision")
    if not isinstance(base, str) or not base:
        raise InputError(f"{adapter.name}: set base_model_name_or_path in {ADAPTER_CONFIG}.")
    return locate(f"{base}@{revision}" if revision else base, SHORT_NAMES, "base model", CONFIG)


def _gpt2(config: dict[str, Any]) -> tuple[Architecture, Sizes]:
    width = config["n_embd"]
    inner = config.get("n_inner") or 4 * width
    matrices = (3 * width, width), (width, width), (inner, width), (width, inner)
    counts = config["n_layer"], width, config["vocab_size"], config["n_positions"]
    epsilon = float(config.get("layer_norm_epsilon", 1e-5))
    activation = str(config.get("activation_function", "gelu_new"))
    return (
        Architecture(GPT2, width // config["n_head"], epsilon, activation, ()),
        Sizes(*counts, matrices, (True,) * 4, config.get("tie_word_embeddings", True)),
    )


def _llama(files: Files, config: dict[str, Any]) -> tuple[Architecture, Sizes]:
    width, heads, inner = (
        config[name] for name in ("hidden_size", "num_attention_heads", "intermediate_size")
    )
    size = config.get("head_dim") or width // heads
    asked, kept = heads * size, (config.get("num_key_value_heads") or heads) * size
    attention = (asked, width), (kept, width), (kept, width), (width, asked)
    matrices = *attention, (inner, width), (inner, width), (width, inner)
    biases = (bool(config.get("attention_bias")),) * 4 + (bool(config.get("mlp_bias")),) * 3
    context = config.get("max_position_embeddings", 2048)
    counts = config["num_hidden_layers"], width, config["vocab_size"], context
    epsilon, activation = float(config.get("rms_norm_eps", 1e-6)), config.get("hidden_act", "silu")
    return (
        Architecture(LLAMA, size, epsilon, str(activation), _frequencies(files, config, size)),
        Sizes(*counts, matrices, biases, config.get("tie_word_embeddings", False)),
    )


def _frequencies(files: Files, config: dict[str, Any], size: int) -> tuple[float, ...]:
    where = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    rope = config.get(where) or {}
    files.require(rope, SUPPORTED, where)
    base = float(rope.get("rope_theta", config.get("rope_theta", 10_000)))
    frequencies = base ** -(np.arange(0, size, 2) / size)
    if (kind := rope.get("rope_type", rope.get("type", "default"))) == "llama3":
        # Slow waves are stretched by the factor, fast ones stay, and those between are mixed.
        waves = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
        kept = np.interp(waves, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        frequencies *= kept + (1 - kept) / rope["factor"]
    elif kind != "default":
        raise files.refusal(f"rope_type = {kind} in {where}")
    return tuple(frequencies.tolist())
