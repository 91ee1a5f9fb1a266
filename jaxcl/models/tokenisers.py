"""The library `tokenizers`, which reads a checkpoint's tokeniser."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jaxcl.errors import InputError
from jaxcl.models.files import TOKENIZER, Files

TEXTS_AT_ONCE = 4096
PROBE = "Élan, ÉLAN and élan_2: 中文!"
"""Its ids show how a tokeniser treats case, accents, punctuation and Chinese."""


def built(files: Files, described: dict[str, Any]) -> Any:
    """Set up through its JSON, which the library reads alike before and after its version 1."""
    from tokenizers import Tokenizer

    try:
        tokenizer: Any = Tokenizer.from_str(json.dumps(described))
        # `transformers` needs a version below 1, which has no such step.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as error:  # The library has no narrower kind.
        raise InputError(
            f"{files.name}: cannot read {TOKENIZER} ({error}). Save it again."
        ) from None


def encoded(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    some = (list(texts[at : at + TEXTS_AT_ONCE]) for at in range(0, len(texts), TEXTS_AT_ONCE))
    return [encoding.ids for batch in some for encoding in tokenizer.encode_batch(batch)]


def digest_of(tokenizer: Any, encode: Callable[[list[str]], Iterable[list[int]]]) -> str:
    """The same for checkpoints whose ids mean the same."""
    described = ascii((sorted(tokenizer.get_vocab().items()), *encode([PROBE])))
    return hashlib.sha256(described.encode()).hexdigest()[:16]
