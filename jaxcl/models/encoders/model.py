"""A pretrained encoder under new heads, of which all, LoRA adapters or only the heads train."""

import functools
import os

import jax

from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.models.blocks import in_bfloat16
from jaxcl.models.encoders.network import encode
from jaxcl.models.encoders.reading import Encoder, read_encoder
from jaxcl.models.encoders.tokens import tokeniser_of
from jaxcl.models.heads import HEADS, with_heads
from jaxcl.models.inputs import require_one_array
from jaxcl.models.low_rank import merged, new_adapter
from jaxcl.models.wrapping import training_with
from jaxcl.options import recorded
from jaxcl.types import Additions, Backbone, Key, Model, Spec, TaskInfo, Tree, Weights

ADAPTED = ("query", "value")
MATRICES = ("query", "key", "value", "mix", "up", "down")
STACKS = ("layers", "last_layer")


@recorded()
def transformer(
    weights: str | os.PathLike[str] = "dinov2",
    *,
    lora: int | None = None,
    frozen: bool = False,
    bfloat16: bool = False,
    resolution: int | None = None,
    heads: str = "shared",
) -> Model:
    """DINOv2, ViT or BERT under new linear heads. By default every weight trains.

    There is no dropout. Images are scaled to a multiple of the patch: 14 pixels for `dinov2` and 16
    for `vit`, which by default see the whole image at 224. For texts, the heads read the embedding
    before it is scaled to length 1.

    A folder has `config.json` and `model.safetensors`, with `preprocessor_config.json` or
    `tokenizer.json`. Its settings are followed as `transformers` and sentence-transformers do:
    every mode of `Pooling`, `Dense` and `Normalize`; the length limit, truncation, casing, accents,
    default prompt and `truncate_dim`; rescaling and normalising, and without a `resolution`,
    resizing and cropping. `NAME@REVISION+plain` ignores them, and takes the mean of up to 256
    tokens, or whole standardised images.

    Anything else is refused by name, such as DINOv2's giant model or registers, RoBERTa, MPNet, an
    inexact GELU, custom code, quantisation, a residual `Dense`, a pooling that leaves out the
    prompt, or images that end up not square. For those, give `with_features` a function.

    Args:
        weights: `dinov2`, `vit`, `minilm`, a model on the Hugging Face hub, or a folder in its
            layout. `NAME@REVISION` pins it. An encoder of texts takes `with_tokens` of the data.
        lora: the rank of adapters (Hu et al., 2021), which alone train beside the heads. Each
            layer's query and value matrices W act as W + BA, and B starts at 0.
        frozen: trains the heads alone.
        bfloat16: training multiplies by the frozen layers' matrices in bfloat16. The model that is
            scored, served and saved stays in float32.
        resolution: the side to which whole images are scaled. By default the checkpoint says.
        heads: `"shared"`, or `"task"` for one each.
    """
    require_choice("kind of heads", heads, HEADS)
    if lora is not None:
        require_count("lora", lora)
        if frozen:
            raise InputError("frozen trains the heads alone, and lora adapters too: drop one.")
    elif bfloat16 and not frozen:
        raise InputError("`bfloat16` is for frozen weights, and all train. Add `lora` or `frozen`.")
    encoder = read_encoder(weights, resolution)
    if lora is not None:
        require_count("lora", lora, maximum=len(encoder.weights["norm"]["bias"]))

    tokeniser = None if encoder.architecture.pixels else tokeniser_of(encoder.source)

    def load(spec: Spec) -> Tree:
        _require_inputs(encoder, tokeniser, spec)
        return jax.tree.map(jax.numpy.asarray, spec.pretrained or encoder.weights)

    def blank(pretrained: Tree) -> jax.Array:
        return pretrained["patches" if encoder.architecture.pixels else "norm"]["bias"]

    backbone = Backbone(load, functools.partial(encode, *encoder[:2]), blank, heads)
    backbone = backbone._replace(for_training=_in_bfloat16 if bfloat16 else None)

    def init(key: Key, spec: Spec) -> Weights:
        pretrained = load(spec)
        if lora is None and not frozen:
            return Weights(pretrained)
        return Weights({} if lora is None else _adapters(key, pretrained, lora), frozen=pretrained)

    def apply(weights: Weights, _: TaskInfo, x: jax.Array) -> jax.Array:
        return backbone.apply(merged(weights.frozen, weights.shared), x, Additions()).features

    trunk = Model(init, apply, name="transformer", backbone=backbone)
    model = with_heads(training_with(trunk, backbone.for_training), heads)
    return model._replace(pretrained_on=encoder.pretrained_on, pretrained=lambda: encoder.weights)


def _in_bfloat16(pretrained: Tree) -> Tree:
    stacks = pretrained.keys() & STACKS
    return pretrained | {stack: in_bfloat16(pretrained[stack], MATRICES) for stack in stacks}


def _adapters(key: Key, pretrained: Tree, rank: int) -> Tree:
    keys = iter(jax.random.split(key, len(STACKS) * len(ADAPTED)))
    return {
        stack: {
            part: new_adapter(next(keys), pretrained[stack][part]["weight"], rank)
            for part in ADAPTED
        }
        for stack in STACKS
        if stack in pretrained
    }


def _require_inputs(encoder: Encoder, tokeniser: str | None, spec: Spec) -> None:
    require_one_array(jax.eval_shape(spec.padding).x, "transformer")
    shape, name = spec.input_shape, encoder.source.title
    if encoder.architecture.pixels is not None:
        if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
            raise InputError(
                f"{name} needs grey or RGB images with their channels last, not inputs of shape "
                f"{shape}. On features use the linear model, and on texts the weights minilm."
            )
    elif len(shape) != 1 or spec.input_dtype != "int32":
        raise InputError(
            f"{name} reads token ids, not {spec.input_dtype} inputs of shape {shape}. Make them "
            "from a data set of texts with with_tokens."
        )
    elif spec.tokeniser not in (None, tokeniser):
        raise InputError(
            f"these token ids come from another tokeniser than that of {name}, so they would be "
            "read as other words. Give with_tokens the same weights as the transformer."
        )
    elif shape[0] > (most := len(encoder.weights["positions"])):
        raise InputError(f"{name} reads at most {most} tokens, not {shape[0]}. Lower max_tokens.")
