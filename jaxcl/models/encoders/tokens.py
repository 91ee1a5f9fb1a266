"""Texts to token ids, and ids to rows that hold several texts each."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxcl.errors import InputError, require_count
from jaxcl.models.encoders.source import Source, positions_of
from jaxcl.models.encoders.text_settings import USUAL_TOKENS, TextSettings
from jaxcl.models.files import TOKENIZER
from jaxcl.models.tokenisers import built, digest_of, encoded
from jaxcl.types import PADDING

FEWEST_TOKENS = 3
"""Two mark the start and the end."""

_log = logging.getLogger(__name__)


def tokenise(
    source: Source, texts: Sequence[str], max_tokens: int | None, default: int | None = None
) -> np.ndarray:
    """A row of `max_tokens` ids for each text, cut short or filled up with `PADDING`.

    Without `max_tokens`, the checkpoint's limit holds, or `default` if that is lower.
    """
    settings, most = _settings(source), positions_of(source.config)
    own = min(settings.max_tokens or USUAL_TOKENS, most)
    length = min(own, default or own) if max_tokens is None else max_tokens
    require_count("max_tokens", length, minimum=FEWEST_TOKENS, maximum=most)
    ids = np.full((len(texts), length), PADDING, np.int32)
    for row, found in zip(ids, _encoded(source, texts, length), strict=True):
        row[: len(found)] = found
    if (ids[:, 0] == PADDING).any():
        raise InputError(
            f"{source.name}: {TOKENIZER} marks no start of a text. Save the model's own tokeniser."
        )
    full = [texts[place] for place in np.flatnonzero(ids[:, -1] != PADDING).tolist()]
    if full and (cut := sum(len(each) > length for each in _encoded(source, full, length + 1))):
        _log.warning("%d of %d texts are cut to max_tokens, which is %d", cut, len(texts), length)
    return ids


def tokeniser_of(source: Source) -> str:
    return digest_of(_tokenizer(source), lambda texts: _encoded(source, texts))


def vocabulary_size(source: Source) -> int:
    return _tokenizer(source).get_vocab_size(with_added_tokens=False)


def _settings(source: Source) -> TextSettings:
    if not isinstance(source.settings, TextSettings):
        raise InputError(f"{source.name} is no BERT, so it cannot read texts here. Use minilm.")
    return source.settings


def _encoded(source: Source, texts: Sequence[str], length: int | None = None) -> list[list[int]]:
    prompt = _settings(source).prompt
    return encoded(_tokenizer(source, length), [prompt + text for text in texts])


def _tokenizer(source: Source, length: int | None = None) -> Any:
    settings, described = _settings(source), source.files.json(TOKENIZER)
    cut = {"max_length": length, "strategy": "LongestFirst", "stride": 0}
    cut["direction"] = "Left" if settings.cuts_start else "Right"
    described |= {"padding": None, "truncation": cut if length else None}
    if settings.normalizer:
        described["normalizer"] |= dict(settings.normalizer)
    if settings.lower_case:
        steps = filter(None, [{"type": "Lowercase"}, described.get("normalizer")])
        described["normalizer"] = {"type": "Sequence", "normalizers": list(steps)}
    return built(source.files, described)


def packed(lengths: np.ndarray, width: int) -> Iterator[list[int]]:
    """Shares texts out among rows of `width` tokens: always the longest one that still fits."""
    waiting = defaultdict(list)
    for place, length in enumerate(lengths.tolist()):
        waiting[length].append(place)
    left = len(lengths)
    while left:
        row, room = [], width
        while length := next((n for n in range(room, 0, -1) if waiting[n]), 0):
            row.append(waiting[length].pop())
            room -= length
        left -= len(row)
        yield row


def laid_out(
    rows: Sequence[Sequence[np.ndarray]], shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `ids` and `starts` of `encode_packed` for rows of texts, and each text's flat place."""
    ids = np.full(shape, PADDING, np.int32)
    starts, places = np.tile(np.arange(shape[1], dtype=np.int32), (shape[0], 1)), []
    for number, texts in enumerate(rows):
        ends = itertools.accumulate(map(len, texts))
        for text, end in zip(texts, ends, strict=True):
            start = end - len(text)
            ids[number, start:end], starts[number, start:end] = text, start
            places.append(number * shape[1] + start)
    return ids, starts, np.array(places)
