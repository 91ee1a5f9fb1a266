"""Tiny random transformers in the hub's layout, and their forward pass in NumPy, one at a time."""

import functools
import json
import string
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy.special import erf, softmax

from jaxcl import models
from jaxcl.learners import LEARNERS
from jaxcl.models.encoders.source import SHORT_NAMES
from jaxcl.models.heads import with_heads
from jaxcl.models.low_rank import merged, new_adapter
from jaxcl.types import Additions, Model, Spec, Weights
from tests.hub import serving

COMMIT = "a" * 40
WIDTH, WIDE, HEADS, DEPTH, PATCH, SIDE, POSITIONS = 8, 16, 2, 2, 4, 8, 140
MEAN, DEVIATION = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *string.ascii_lowercase]
VOCABULARY += [f"##{letter}" for letter in string.ascii_lowercase]
# The attention's inner module, the norms of the two branches, and the MLP's layers.
NAMES = {
    "dinov2": ("attention", "norm1", "norm2", "mlp.fc1", "mlp.fc2"),
    "vit": (
        "attention",
        "layernorm_before",
        "layernorm_after",
        "intermediate.dense",
        "output.dense",
    ),
    "bert": (
        *("self", "attention.output.LayerNorm", "output.LayerNorm"),
        *("intermediate.dense", "output.dense"),
    ),
}


def write_encoder(folder, kind, seed=0):
    shapes, (inner, *norms, up, down) = {}, NAMES[kind]

    def affine(name, *shape):
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    for layer in (f"encoder.layer.{number}" for number in range(DEPTH)):
        for name in (f"{inner}.query", f"{inner}.key", f"{inner}.value", "output.dense"):
            affine(f"{layer}.attention.{name}", WIDTH, WIDTH)
        affine(f"{layer}.{up}", WIDE, WIDTH)
        affine(f"{layer}.{down}", WIDTH, WIDE)
        for branch, norm in enumerate(norms, 1):
            affine(f"{layer}.{norm}", WIDTH)
            if kind == "dinov2":
                shapes[f"{layer}.layer_scale{branch}.lambda1"] = (WIDTH,)
    config = {"model_type": kind, "hidden_size": WIDTH, "layer_norm_eps": 1e-3}
    config |= {"num_attention_heads": HEADS, "num_hidden_layers": DEPTH}
    config |= {"mlp_ratio": 2} if kind == "dinov2" else {"intermediate_size": WIDE}
    if kind == "bert":
        for name, rows in {"word": len(VOCABULARY), "position": POSITIONS, "token_type": 2}.items():
            shapes[f"embeddings.{name}_embeddings.weight"] = rows, WIDTH
        affine("embeddings.LayerNorm", WIDTH)
        config["max_position_embeddings"] = POSITIONS
        files = {"tokenizer.json": _tokenizer()}
    else:
        affine("embeddings.patch_embeddings.projection", WIDTH, 3, PATCH, PATCH)
        affine("layernorm", WIDTH)
        shapes["embeddings.cls_token"] = 1, 1, WIDTH
        shapes["embeddings.position_embeddings"] = 1, 1 + (SIDE // PATCH) ** 2, WIDTH
        config |= {"patch_size": PATCH, "image_size": SIDE}
        files = {"preprocessor_config.json": {"image_mean": MEAN, "image_std": DEVIATION}}
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in {"config.json": config, **files}.items():
        (folder / name).write_text(json.dumps(content))
    # As on the hub, ViT's tensors lie under a classifier.
    random, prefix = np.random.default_rng(seed), "vit." * (kind == "vit")
    tensors = {
        prefix + name: 0.4 * random.standard_normal(shape, np.float32)
        + ("norm" in name.lower() and name.endswith("weight"))
        for name, shape in shapes.items()
    }
    if kind == "bert":
        # So that the letters a to d, which tell the labels of `sentences`, outweigh the others.
        is_loud = [token.strip("#") in "abcd" for token in VOCABULARY]
        tensors["embeddings.word_embeddings.weight"] *= np.where(is_loud, 5, 0.2)[:, None]
        tensors |= {name: t / 2 for name, t in tensors.items() if "output.dense" in name}
    save_file(tensors, folder / "model.safetensors")
    return folder


def edit(folder, file, **settings):
    """Sets entries of a JSON file, which it makes if need be."""
    (path := folder / file).parent.mkdir(exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


def add_modules(folder, *kinds, **pooling):
    """Makes it a model of sentence-transformers, with these modules after its pooling."""
    modules = [
        {"path": f"{n}_{kind}" * (n > 0), "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(["Transformer", "Pooling", *kinds])
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    edit(folder, "1_Pooling/config.json", **pooling)
    return folder


def _tokenizer():
    """A token for each letter. Like MiniLM's file, it asks for padding and truncation."""
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    model |= {"max_input_chars_per_word": 100, "vocab": {t: i for i, t in enumerate(VOCABULARY)}}
    padding = {"strategy": {"Fixed": 20}, "direction": "Right", "pad_to_multiple_of": None}
    return {
        "version": "1.0",
        "truncation": {"max_length": 20, "strategy": "LongestFirst", "stride": 0},
        "padding": padding | {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"},
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        "decoder": None,
        "model": model,
    }


def token_ids(text, most=POSITIONS):
    pieces = ("##" * (at > 0) + c for word in text.lower().split() for at, c in enumerate(word))
    return [2, *[VOCABULARY.index(piece) for piece in pieces][: most - 2], 3]


def sentences(count, seed=0):
    """Different texts, and labels that their first words give away."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 4
    words = ("".join(random.choice(list("klmnopqrstuvwxyz"), 4)) for _ in labels)
    return [f"{'abcd'[y] * 6} {word}" for y, word in zip(labels, words, strict=True)], labels


def reference(
    folder,
    example,
    change=None,
    pool=lambda tokens: tokens.mean(0),
    prompt=(),
    read_prompts=False,
    prefix=(),
    read=None,
):
    """One image's class token, or one list of token ids' mean. `change` adds to named tensors.

    With `read_prompts`, it is the mean of the `prompt`'s outputs. `prefix` has keys and values for
    the first layers, and `read` collects each attention's input.
    """
    kind = json.loads((folder / "config.json").read_text())["model_type"]
    stored = load_file(folder / "model.safetensors")
    tensors = {name.removeprefix("vit."): tensor.astype(float) for name, tensor in stored.items()}
    tensors |= {name: tensors[name] + delta for name, delta in (change or {}).items()}
    inner, *norms, up, down = NAMES[kind]

    def linear(name, x):
        return x @ tensors[f"{name}.weight"].reshape(-1, x.shape[1]).T + tensors[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-3)
        return x * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def attention(layer, x):
        parts = (linear(f"{layer}.attention.{inner}.{n}", x) for n in ("query", "key", "value"))
        parts, number = list(parts), int(layer.rpartition(".")[2])
        if number < len(prefix):
            parts[1:] = [np.vstack(pair) for pair in zip(prefix[number], parts[1:], strict=True)]
        if read is not None:
            read.append(x)
        heads = zip(*(np.split(part, HEADS, 1) for part in parts), strict=True)
        mixed = [softmax(q @ k.T / np.sqrt(q.shape[1]), 1) @ v for q, k, v in heads]
        return linear(f"{layer}.attention.output.dense", np.hstack(mixed))

    def mlp(layer, x):
        x = linear(f"{layer}.{up}", x)
        return linear(f"{layer}.{down}", x * (1 + erf(x / np.sqrt(2))) / 2)

    if kind == "bert":
        word, position, kinds = (
            tensors[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type")
        )
        x = norm("embeddings.LayerNorm", word[example] + position[: len(example)] + kinds[0])
    else:
        image, side = ((example / 255 - MEAN) / DEVIATION).transpose(2, 0, 1), len(example) // PATCH
        corners = PATCH * np.array(list(np.ndindex(side, side)))
        patches = np.array([image[:, i : i + PATCH, j : j + PATCH].ravel() for i, j in corners])
        x = linear("embeddings.patch_embeddings.projection", patches)
        x = np.vstack([tensors["embeddings.cls_token"][0], x])
        x += _positions(tensors["embeddings.position_embeddings"][0], side)
    x = np.vstack([*prompt, x])
    for layer in (f"encoder.layer.{number}" for number in range(DEPTH)):
        for number, (branch, name) in enumerate(zip((attention, mlp), norms, strict=True), 1):
            if kind == "bert":
                x = norm(f"{layer}.{name}", x + branch(layer, x))
            else:
                scale = tensors.get(f"{layer}.layer_scale{number}.lambda1", 1)
                x = x + scale * branch(layer, norm(f"{layer}.{name}", x))
    if read_prompts:
        return (x if kind == "bert" else norm("layernorm", x))[: len(prompt)].mean(0)
    x = x[len(prompt) :]
    return pool(x) if kind == "bert" else norm("layernorm", x)[0]


def _positions(stored, side):
    """Keys's cubic convolution with a = −0.75, between pixel centres, with the edges repeated."""
    old = SIDE // PATCH
    grid = stored[1:].reshape(old, old, -1)

    def taps(place):
        centre = (place + 0.5) * old / side - 0.5
        for tap in range(-3, old + 3):
            s = abs(tap - centre)
            near, far = np.polyval([1.25, -2.25, 0, 1], s), np.polyval([-0.75, 3.75, -6, 3], s)
            yield min(max(tap, 0), old - 1), near if s <= 1 else far * (s < 2)

    new = [
        sum(a * b * grid[i, j] for i, a in taps(row) for j, b in taps(column))
        for row, column in np.ndindex(side, side)
    ]
    return np.vstack([stored[:1], new])


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """A folder for each kind."""
    root = tmp_path_factory.mktemp("encoders")
    return {kind: write_encoder(root / f"tiny-{kind}", kind) for kind in NAMES}


@pytest.fixture
def encoder_hub(encoders, tmp_path, monkeypatch):
    """Serves them under the published models' names, and gives the requests so far."""
    kinds = {"dinov2": "dinov2", "vit": "vit", "minilm": "bert"}
    served = {SHORT_NAMES[name]: {COMMIT: encoders[kind]} for name, kind in kinds.items()}
    with serving(served, tmp_path / "hub", monkeypatch) as requests:
        yield requests


@functools.cache
def tiny_backbone(heads="task"):
    """A real transformer that takes any inputs, by tiling their values over an image."""
    with tempfile.TemporaryDirectory() as folder:
        real = models.transformer(write_encoder(Path(folder), "vit"), heads=heads).backbone

    def init(spec):
        weights = real.init(Spec((SIDE, SIDE, 3), 2))
        return jax.tree.map(lambda leaf: leaf.astype(float), weights | {"gain": np.float32(2)})

    def apply(weights, x, additions):
        rows = jnp.hstack([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(x)])
        pixels = weights["gain"] * rows[:, np.arange(3 * SIDE**2) ** 2 // 7 % rows.shape[1]]
        return real.apply(weights, pixels.reshape(-1, SIDE, SIDE, 3), additions)

    return real._replace(init=init, apply=apply)


ON_A_BACKBONE = {
    "l2p": {"pool_size": 3, "prompt_length": 1, "top_k": 2},
    "coda_prompt": {"pool_size": 4, "per_task": 2, "prompt_length": 1, "prompted_layers": 1},
    "inflora": {"rank": 2, "energy": 0.7},
    "olora": {"adapters": 3},
}


@functools.cache
def tiny_adapted():
    """That transformer, with a LoRA adapter that trains."""
    backbone = tiny_backbone()

    def init(key, spec):
        frozen = backbone.init(spec)
        adapter = new_adapter(key, frozen["layers"]["value"]["weight"], 2)
        return Weights({"layers": {"value": adapter}}, frozen=frozen)

    def apply(weights, _, x):
        return backbone.apply(merged(weights.frozen, weights.shared), x, Additions()).features

    return with_heads(Model(init, apply), "task")


def learner_named(name, model, **options):
    """Any built-in learner. One that needs a transformer gets the tiny one."""
    model = tiny_adapted() if name == "olora" else model
    if name in ON_A_BACKBONE:
        model, options = model._replace(backbone=tiny_backbone()), ON_A_BACKBONE[name] | options
    return LEARNERS[name](model, **options)
