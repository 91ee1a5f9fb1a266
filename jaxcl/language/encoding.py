"""Documents as rows of token ids, each beside the tokens that are to be predicted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxcl.errors import InputError, require_count
from jaxcl.language.texts import Texts
from jaxcl.models.decoders.settings import Checkpoint
from jaxcl.models.decoders.tokens import Tokeniser
from jaxcl.types import PADDING

USUAL_TOKENS = 128


class Rows(NamedTuple):
    x: np.ndarray
    """The start mark, any prompt and the text."""
    y: np.ndarray
    """At each position the token that comes next, if that is scored."""
    kept: np.ndarray
    """The share of each text's tokens that fit."""


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """Which columns of a table hold documents, and how those become tokens."""

    text: str = "text"
    """The column of texts."""
    prompt: str | None = None
    """A column of prompts. The model reads each before its text, and only the text is scored."""
    group: str | None = None
    """A column of names that related documents share, such as their author."""
    max_tokens: int | None = None
    """Where a document is cut, with its prompt. By default at 128, or the model's lower limit."""
    prompt_tokens: int | None = None
    """A longer prompt keeps its last so many tokens. By default, three quarters of max_tokens."""
    separator: str = " "
    """What stands between a prompt and its text. Spaces at its end are scored with the text."""
    end_token: bool = False
    """Scores the mark that ends a text too, so that the model learns where to stop."""

    def length(self, checkpoint: Checkpoint) -> int:
        most = checkpoint.sizes.context
        length = min(USUAL_TOKENS, most) if self.max_tokens is None else self.max_tokens
        require_count("max_tokens", length, maximum=most)
        return length

    def rows(self, checkpoint: Checkpoint, tokeniser: Tokeniser, documents: Texts) -> Rows:
        """Each document has a row to itself. How its prompt is cut tells nothing of its text."""
        length, texts = self.length(checkpoint), documents.texts
        prompts: list[list[int]] = [[]] * len(texts)
        start = tokeniser.mark("bos_token_id", "eos_token_id")
        if documents.prompts is not None:
            kept = 3 * length // 4 if self.prompt_tokens is None else self.prompt_tokens
            require_count("prompt_tokens", kept, minimum=0, maximum=length - 1)
            ending = self.separator.rstrip(" ")
            prompts = tokeniser.of_prompts([each and each + ending for each in documents.prompts])
            # A chat's template may bring the start mark itself.
            prompts = [ids[ids[:1] == [start] :][::-1][:kept][::-1] for ids in prompts]
            space = self.separator[len(ending) :]
            texts = [space * bool(p) + t for p, t in zip(documents.prompts, texts, strict=True)]
        elif self.prompt_tokens is not None or self.separator != Encoding.separator:
            raise InputError("`prompt_tokens` and `separator` are for prompts: give `prompt`.")
        end = [tokeniser.mark("eos_token_id")] if self.end_token else []
        x, y = np.full((2, len(texts), length), PADDING, np.int32)
        shares = np.ones(len(texts))
        for row, (before, ids) in enumerate(zip(prompts, tokeniser.of_texts(texts), strict=True)):
            read = [start, *before, *ids[:length], *end]
            x[row, : len(read)] = read[:length]
            y[row, len(before) : len(read) - 1] = read[len(before) + 1 : length + 1]
            shares[row] = min((length - len(before)) / max(len(ids) + len(end), 1), 1)
        return Rows(x, y, shares)
