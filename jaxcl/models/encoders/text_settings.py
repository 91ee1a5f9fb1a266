"""How a checkpoint asks texts to be read and pooled, as sentence-transformers understands it."""

from pathlib import PurePosixPath
from typing import Any, NamedTuple

from jaxcl.errors import require_count
from jaxcl.models.encoders.network import ACTIVATIONS, NORMALIZE, Pooling
from jaxcl.models.files import Files
from jaxcl.models.hub import HUB_FILE

MODULES, SENTENCES = "modules.json", "sentence_bert_config.json"
PROMPTS, TOKENIZER_CONFIG = "config_sentence_transformers.json", "tokenizer_config.json"
USUAL_POOLING = "1_Pooling"
USUAL_TOKENS = 256
# In the order in which they are joined.
POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# What `tokenizer_config.json` calls the settings of a `BertNormalizer`, which it overrides.
NORMALIZER_NAMES = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
UNDERSTOOD = ("max_seq_length", "do_lower_case", "unpad_inputs")
ON_EMBEDDING = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")


class Dense(NamedTuple):
    file: str
    has_bias: bool


class TextSettings(NamedTuple):
    """The defaults are those of a checkpoint that states nothing."""

    max_tokens: int | None = None
    """`None` for `USUAL_TOKENS`, or as many as the model has positions."""
    prompt: str = ""
    lower_case: bool = False
    normalizer: tuple[tuple[str, Any], ...] = ()
    """Entries that replace those of the tokeniser's own."""
    cuts_start: bool = False
    pooling: Pooling = Pooling()
    dense: tuple[Dense, ...] = ()


def text_settings(files: Files, positions: int, normalizer: Any) -> TextSettings:
    """`normalizer` is the one in `tokenizer.json`."""
    modules = _modules(files)
    sentences, tokens = map(files.json_if_any, (SENTENCES, TOKENIZER_CONFIG))
    others = dict.fromkeys(name for name in sentences if name not in UNDERSTOOD)
    files.require(sentences, others | TRANSFORMER, SENTENCES)
    files.require(tokens, {"split_special_tokens": False, "auto_map": None}, TOKENIZER_CONFIG)
    whole = files.json_if_any(PROMPTS) if modules else {}
    files.require(whole, {"model_type": "SentenceTransformer"}, PROMPTS)
    prompt = whole["prompts"][name] or "" if (name := whole.get("default_prompt_name")) else ""

    usual = min(USUAL_TOKENS, positions)
    most = sentences.get("max_seq_length") or min(
        tokens.get("model_max_length") or usual, positions if modules else usual
    )
    require_count(f"max_seq_length of {files.name}", most)
    pooling, dense = _after_tokens(files, modules, bool(prompt))
    if (width := whole.get("truncate_dim")) is not None:
        require_count(f"truncate_dim of {files.name}", width)
    return TextSettings(
        None if min(most, positions) == usual else min(most, positions),
        "" + prompt,
        bool(sentences.get("do_lower_case")),
        _overrides(tokens, normalizer or {}),
        tokens.get("truncation_side") == "left",
        pooling._replace(width=width),
        dense,
    )


def _modules(files: Files) -> list[tuple[str, str]]:
    """The kind and the folder of each module that follows the transformer."""
    if not files.has(MODULES):
        return [("Pooling", USUAL_POOLING)] * files.has(f"{USUAL_POOLING}/config.json")
    modules = []
    for module in files.json(MODULES, list):
        kind, folder = module["type"], PurePosixPath(module["path"])
        if folder.is_absolute() or ".." in folder.parts:
            raise ValueError(f"the path {folder} in {MODULES} leaves the model")
        is_stock = kind.startswith("sentence_transformers.")
        modules.append((kind.rpartition(".")[2] if is_stock else kind, str(folder)))
    kinds = [kind for kind, _ in modules]
    if modules[:1] != [("Transformer", ".")] or kinds[1:2] != ["Pooling"]:
        raise files.refusal(f"the modules {', '.join(kinds)}, not a Transformer and its Pooling")
    return modules[1:]


def _after_tokens(
    files: Files, modules: list[tuple[str, str]], has_prompt: bool
) -> tuple[Pooling, tuple[Dense, ...]]:
    if not modules:
        return Pooling(), ()
    steps, dense = [], []
    for kind, folder in modules[1:]:
        where = f"{folder}/config.json"
        if kind == "Normalize":
            files.require(files.json_if_any(where), ON_EMBEDDING, where)
            steps.append(NORMALIZE)
        elif kind == "Dense":
            files.require(
                config := files.json(where), ON_EMBEDDING | {"use_residual": False}, where
            )
            activation = config.get("activation_function", "torch.nn.Tanh")
            steps.append(activation.rpartition(".")[2])
            if not activation.startswith("torch.nn.") or steps[-1] not in ACTIVATIONS:
                raise files.refusal(f"a Dense module with the activation {activation}")
            dense.append(Dense(f"{folder}/{HUB_FILE}", bool(config.get("bias", True))))
            files.path(dense[-1].file)
        else:
            raise files.refusal(f"a {kind} module")
    # Features get length 1 in any case, and a head is better off with the length that they had.
    while steps[-1:] == [NORMALIZE]:
        steps.pop()
    return Pooling(_modes(files, modules[0][1], has_prompt), tuple(steps)), tuple(dense)


def _modes(files: Files, folder: str, has_prompt: bool) -> tuple[str, ...]:
    config = files.json(where := f"{folder}/config.json")
    if has_prompt:
        files.require(config, {"include_prompt": True}, where)
    # A flag that is unknown stays as it is, and is refused below.
    flags = dict.fromkeys([*POOLING_FLAGS, *(n for n in config if n.startswith("pooling_mode_"))])
    flagged = [POOLING_FLAGS.get(flag, flag) for flag in flags if config.get(flag)]
    modes = config.get("pooling_mode") or flagged or "mean"
    modes = (modes,) if isinstance(modes, str) else tuple(modes)
    if unknown := [mode for mode in modes if mode not in POOLING_FLAGS.values()]:
        raise files.refusal(f"the pooling {unknown[0]}")
    return modes


def _overrides(tokens: dict[str, Any], normalizer: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    is_bert = (tokens.get("tokenizer_class") or "BertTokenizer").startswith("BertTokenizer")
    if not is_bert or normalizer.get("type") != "BertNormalizer":
        return ()
    stated = {own: tokens[name] for name, own in NORMALIZER_NAMES.items() if name in tokens}
    return tuple((name, value) for name, value in stated.items() if normalizer.get(name) != value)
