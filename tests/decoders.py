"""Tiny random language models in the layout of `transformers`, and their forward pass in NumPy."""

import json
import string

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy.special import expit, log_softmax, softmax

WIDTH, HEADS, DEPTH, CONTEXT, INNER = 8, 2, 2, 24, 12
MARK, PAIRS = "<|endoftext|>", ["ab", "Ġa", "th", "Ġb"]
LETTERS = [*string.ascii_lowercase, *"<|>.:", "Ġ", "Ċ", "Ã", "©"]
"""Bytes as GPT-2 spells them. The last are a space, a line break, and the two of é."""
VOCABULARY = 1 + len(LETTERS) + len(PAIRS)
CONFIGS = {
    "gpt2": {
        "n_embd": WIDTH,
        "n_head": HEADS,
        "n_layer": DEPTH,
        "n_positions": CONTEXT,
        "n_inner": INNER,
    },
    "llama": {
        **{"hidden_size": WIDTH, "num_attention_heads": HEADS, "num_key_value_heads": 1},
        **{"num_hidden_layers": DEPTH, "max_position_embeddings": CONTEXT},
        **{"intermediate_size": INNER, "rope_theta": 50.0, "rms_norm_eps": 1e-5},
    },
}


def _shapes(kind):
    if kind == "gpt2":
        layer = {"attn.c_attn": (WIDTH, 3 * WIDTH), "attn.c_proj": (WIDTH, WIDTH)}
        layer |= {
            "mlp.c_fc": (WIDTH, INNER),
            "mlp.c_proj": (INNER, WIDTH),
            "ln_1": (WIDTH,),
            "ln_2": (WIDTH,),
        }
        parts = {f"h.{n}.{name}": layer[name] for n in range(DEPTH) for name in layer}
        parts["ln_f"] = (WIDTH,)
        shapes = {f"{name}.weight": shape for name, shape in parts.items()}
        shapes |= {f"{name}.bias": shape[-1:] for name, shape in parts.items()}
        shapes |= {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (CONTEXT, WIDTH)}
        return {f"transformer.{name}": shape for name, shape in shapes.items()}
    layer = {f"self_attn.{n}_proj": (WIDTH // (2 if n in "kv" else 1), WIDTH) for n in "qkvo"}
    layer |= {
        "mlp.gate_proj": (INNER, WIDTH),
        "mlp.up_proj": (INNER, WIDTH),
        "mlp.down_proj": (WIDTH, INNER),
    }
    layer |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (WIDTH,))
    shapes = {
        f"model.layers.{n}.{name}.weight": layer[name] for n in range(DEPTH) for name in layer
    }
    tables = dict.fromkeys(["model.embed_tokens.weight", "lm_head.weight"], (VOCABULARY, WIDTH))
    return shapes | tables | {"model.norm.weight": (WIDTH,)}


def write_decoder(folder, kind, seed=0, merges=PAIRS, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.RandomState(seed)
    tensors = {n: random.normal(0, 0.5, s).astype(np.float32) for n, s in _shapes(kind).items()}
    save_file(tensors, folder / "model.safetensors")
    config = {"model_type": kind, "vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0}
    (folder / "config.json").write_text(json.dumps(config | CONFIGS[kind] | settings))
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    bytewise = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    vocabulary = {token: number for number, token in enumerate([MARK, *LETTERS, *merges])}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": MARK, "special": True, **flags}],
        "pre_tokenizer": bytewise,
        "decoder": bytewise,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": list(map(list, merges))},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def ids_of(*tokens):
    return [[MARK, *LETTERS, *PAIRS].index(token) for token in tokens]


def reference(folder, ids, adapter=None):
    """One unpadded text's logits, in float64. `adapter` is a folder in PEFT's layout."""
    config = json.loads((folder / "config.json").read_text())
    is_gpt2, size, count = config["model_type"] == "gpt2", WIDTH // HEADS, len(ids)
    tensors = {n: each.astype(float) for n, each in load_file(folder / "model.safetensors").items()}
    added, scale = {}, 1
    if adapter:
        added = load_file(adapter / "adapter_model.safetensors")
        settings = json.loads((adapter / "adapter_config.json").read_text())
        scale = settings["lora_alpha"] / settings["r"]

    def dense(name, x):
        weight, own = tensors[f"{name}.weight"], f"base_model.model.{name}.lora_{{}}.weight".format
        change = scale * x @ added[own("A")].T @ added[own("B")].T if own("A") in added else 0
        return change + (x @ weight + tensors[f"{name}.bias"] if is_gpt2 else x @ weight.T)

    def norm(name, x):
        x = x - is_gpt2 * x.mean(1, keepdims=True)
        x = x / np.sqrt((x**2).mean(1, keepdims=True) + 1e-5)
        return x * tensors[f"{name}.weight"] + tensors.get(f"{name}.bias", 0)

    def turned(head):
        angles = np.outer(np.arange(count), config["rope_theta"] ** -np.arange(0, 1, 2 / size))
        points = (head[:, : size // 2] + 1j * head[:, size // 2 :]) * np.exp(1j * angles)
        return np.hstack([points.real, points.imag])

    def attend(queries, keys, values):
        scores = np.where(np.tri(count), queries @ keys.T / size**0.5, -np.inf)
        return softmax(scores, 1) @ values

    if is_gpt2:
        x = tensors["transformer.wte.weight"][ids] + tensors["transformer.wpe.weight"][:count]
        for at in (f"transformer.h.{number}" for number in range(DEPTH)):
            each = np.split(dense(f"{at}.attn.c_attn", norm(f"{at}.ln_1", x)), 3 * HEADS, 1)
            x = x + dense(
                f"{at}.attn.c_proj", np.hstack([attend(*each[n::HEADS]) for n in range(HEADS)])
            )
            z = dense(f"{at}.mlp.c_fc", norm(f"{at}.ln_2", x))
            z = z / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (z + 0.044715 * z**3)))
            x = x + dense(f"{at}.mlp.c_proj", z)
        return norm("transformer.ln_f", x) @ tensors["transformer.wte.weight"].T
    x = tensors["model.embed_tokens.weight"][ids]
    for at in (f"model.layers.{number}" for number in range(DEPTH)):
        z = norm(f"{at}.input_layernorm", x)
        queries, keys, values = (dense(f"{at}.self_attn.{name}_proj", z) for name in "qkv")
        heads = [attend(turned(q), turned(keys), values) for q in np.split(queries, HEADS, 1)]
        x = x + dense(f"{at}.self_attn.o_proj", np.hstack(heads))
        z = norm(f"{at}.post_attention_layernorm", x)
        gate = dense(f"{at}.mlp.gate_proj", z)
        x = x + dense(f"{at}.mlp.down_proj", gate * expit(gate) * dense(f"{at}.mlp.up_proj", z))
    return norm("model.norm", x) @ tensors["lm_head.weight"].T


def bits(folder, ids, prompt=(), adapter=None):
    """The smoothed bits of each of a text's tokens."""
    logs = log_softmax(reference(folder, [0, *prompt, *ids[:-1]], adapter), 1)[len(prompt) :]
    return -np.log2(0.99 * np.exp(logs[np.arange(len(ids)), ids]) + 0.01 / VOCABULARY)


def texts_in(letters, count, seed=0):
    """Distinct ones, of 12 to 20 of these letters."""
    random = np.random.RandomState(seed)
    return ["".join(random.choice(list(letters), random.randint(12, 21))) for _ in range(count)]


def write_texts(path, **columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="session")
def decoders(tmp_path_factory):
    """A folder for each kind, and a file of `texts` in two alphabets."""
    root = tmp_path_factory.mktemp("decoders")
    texts = texts_in("cdefgi", 350) + texts_in("mnopqr", 350, 1)
    path = write_texts(root / "texts.jsonl", text=texts, domain=["first"] * 350 + ["second"] * 350)
    return {kind: write_decoder(root / f"tiny-{kind}", kind) for kind in CONFIGS} | {"texts": path}
