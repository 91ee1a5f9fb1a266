"""A pretrained language model, of which all or LoRA adapters train."""

import functools
import os

import jax

from jaxcl.errors import InputError, require_count
from jaxcl.logits import Logits
from jaxcl.models.blocks import in_bfloat16
from jaxcl.models.decoders.network import decode
from jaxcl.models.decoders.reading import read_weights
from jaxcl.models.decoders.saving import save
from jaxcl.models.decoders.settings import DEFAULT_WEIGHTS, Checkpoint, find
from jaxcl.models.decoders.tokens import Tokeniser
from jaxcl.models.low_rank import merged, new_adapter
from jaxcl.models.wrapping import training_with
from jaxcl.options import recorded
from jaxcl.types import Key, Model, Spec, TaskInfo, Tree, Weights


@recorded()
def language_model(
    weights: str | os.PathLike[str] = DEFAULT_WEIGHTS,
    *,
    lora: int | None = None,
    bfloat16: bool = False,
) -> Model:
    """A GPT-2 or a Llama, which predicts each next token. By default every weight trains.

    It needs safetensors and a `tokenizer.json`, and computes in float32 without dropout. A setting
    that it lacks, such as a sliding window or quantisation, is refused by name. Adapters have a
    scale of 1.

    `apply` gives `Logits`, which losses work out a block of positions at a time. A loss of your own
    can call `jnp.asarray` on them, at the cost of the memory. `der`, `er_ace` and `mas` need every
    logit, and refuse them.

    Args:
        weights: `distilgpt2`, `smollm2`, a model or a PEFT adapter on the Hugging Face hub, or a
            folder in its layout. `NAME@REVISION` pins it.
        lora: the rank of adapters (Hu et al., 2021), which alone train. Each of the layers'
            matrices W acts as W + BA, and B starts at 0.
        bfloat16: training multiplies by the frozen layers' matrices in bfloat16. The model that is
            scored, served and saved stays in float32.
    """
    if bfloat16 and lora is None:
        raise InputError("`bfloat16` is for frozen weights, and all train. Add `lora`.")
    checkpoint = find(weights)
    if lora is not None:
        require_count("lora", lora, maximum=checkpoint.sizes.width)
    architecture, tokeniser = checkpoint.architecture, Tokeniser(checkpoint).digest
    stored = read_weights(checkpoint)

    def init(key: Key, spec: Spec) -> Weights:
        _require_tokens(checkpoint, tokeniser, spec)
        pretrained = jax.tree.map(jax.numpy.asarray, spec.pretrained or stored)
        if lora is None:
            return Weights(pretrained)
        names, layers = architecture.family.matrices, pretrained["layers"]
        pairs = zip(names, jax.random.split(key, len(names)), strict=True)
        adapters = {name: new_adapter(own, layers[name]["weight"], lora) for name, own in pairs}
        return Weights({"layers": adapters}, frozen=pretrained)

    def apply(weights: Weights, _: TaskInfo, ids: jax.Array) -> Logits:
        return decode(architecture, merged(weights.frozen, weights.shared), ids)

    def rounded(frozen: Tree) -> Tree:
        return frozen | {"layers": in_bfloat16(frozen["layers"], architecture.family.matrices)}

    model = Model(
        init,
        apply,
        name="language_model",
        pretrained_on=checkpoint.pretrained_on,
        pretrained=lambda: stored,
        export=functools.partial(save, checkpoint),
    )
    return training_with(model, rounded if bfloat16 else None)


def _require_tokens(checkpoint: Checkpoint, tokeniser: str, spec: Spec) -> None:
    name, sizes = checkpoint.named.title, checkpoint.sizes
    are_ids = spec.input_dtype == spec.label_dtype == "int32" and len(spec.input_shape) == 1
    if not are_ids or spec.label_shape != spec.input_shape:
        raise InputError(
            f"{name} reads token ids, and predicts one at each position. Use the stream documents."
        )
    if spec.tokeniser not in (None, tokeniser) or spec.classes != sizes.vocabulary:
        raise InputError(
            f"these token ids come from another tokeniser than that of {name}, so they would be "
            "read as other words. Give the stream the same weights as the model."
        )
    if (length := spec.input_shape[0]) > sizes.context:
        raise InputError(f"{name} reads at most {sizes.context:,} tokens, not {length:,}.")
