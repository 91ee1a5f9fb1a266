"""Which of two checkpoints, trained anywhere, is better on held-out texts."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxcl.bounds.budget import CERTIFICATES, CONFIGURATIONS, Budget
from jaxcl.bounds.named_losses import BITS, BITS_PER_TOKEN
from jaxcl.bounds.paired import PAIRED, Difference, paired_difference
from jaxcl.bounds.premises import Provenance, assess
from jaxcl.data.copies import Use, check_for_copies
from jaxcl.data.dataset import Dataset
from jaxcl.data.groups import one_of_each
from jaxcl.engine.losses import measure
from jaxcl.errors import InputError
from jaxcl.language.encoding import Encoding, Rows
from jaxcl.language.texts import Texts, read_texts
from jaxcl.losses import bits_per_token
from jaxcl.models.decoders.network import Architecture, decode
from jaxcl.models.decoders.reading import read_weights
from jaxcl.models.decoders.settings import Checkpoint, find
from jaxcl.models.decoders.tokens import Tokeniser
from jaxcl.models.heads import first_task
from jaxcl.options import checked
from jaxcl.progress import progress_if_slow
from jaxcl.tables.table_file import TableSource
from jaxcl.types import Loss, Tree

if TYPE_CHECKING:
    import pandas as pd

BITS_A_BYTE = 8.0
"""Where a document's loss is clipped: its own UTF-8 takes no more."""
TOKENS_AT_ONCE, SHORTEST_ROW = 1024, 16
UNSEEN = (
    "The documents are assumed to be independent, and neither model to have been trained on them "
    "or chosen by them. Each counts once, and is cut at {:,} tokens."
)
LOSSY = "a tokeniser cannot spell {:,} of the texts, and its model has the full loss on those."
UNLIKE = "the tokenisers split {:,} of the texts differently, and those count against each end."
OVER_GROUPS = "Each group gave one document, picked at random."


@dataclass(frozen=True)
class Versus:
    """Differences that all hold together. Each is the first model's loss less the second's."""

    overall: Difference
    by: Mapping[str, Difference]
    """For each value of the column `by`."""
    means: Mapping[str | None, tuple[int, float, float]]
    """For those, and under `None` for all: the documents, and each model's mean loss."""
    warnings: tuple[str, ...] = ()

    def frame(self) -> "pd.DataFrame":
        """A row for the whole file, and one for each value of `by`."""
        import pandas as pd

        figures = "lower", "upper", "better"
        each = dict[str | None, Difference]([(None, self.overall), *self.by.items()])
        rows = [[at, *self.means[at], *(getattr(each[at], n) for n in figures)] for at in each]
        return pd.DataFrame(rows, columns=["by", "documents", "first", "second", *figures])

    def __str__(self) -> str:
        return "\n".join(map(str, [self.overall, *self.by.values()]))


@checked(Encoding)
def versus(
    first: str | os.PathLike[str],
    second: str | os.PathLike[str],
    path: TableSource,
    *,
    by: str | None = None,
    delta: float = 0.05,
    configurations: int = 1,
    smoothing: float = 0.01,
    allow_repeats: bool = False,
    **encoding: Any,
) -> Versus:
    """Proves which of two language models has the lower loss on a file of held-out texts.

    The loss is in bits a token, or where the tokenisers differ, in bits a byte.

    Bits a byte are clipped at 8. Each text is then cut until it fits both models, and one that a
    tokeniser cannot spell costs its model the full 8.

    Args:
        first, second: each as the `weights` of `language_model`.
        path: a table, a JSON Lines file or a data frame.
        by: a column, such as a domain. Each of its values gets a statement too.
        delta: the chance that any statement is wrong. With `by`, the overall one has half.
        configurations: how many pairs are tried on these texts in all.
        smoothing: as in `bits_per_token`.
        allow_repeats: declares that equal or nearly equal texts are independent observations.
        encoding: the options of `Encoding`.
    """
    budget, unsized = Budget(delta).split(CONFIGURATIONS, configurations), bits_per_token(smoothing)
    options, checkpoints = Encoding(**encoding), [find(first), find(second)]
    length = min(map(options.length, checkpoints))
    options = dataclasses.replace(options, max_tokens=length)
    texts = read_texts(path, options.text, by, options.prompt, options.group, in_time=False)
    tokenisers, whole = list(map(Tokeniser, checkpoints)), texts.whole

    def encoded(texts: Texts) -> list[Rows]:
        return [options.rows(*each, texts) for each in zip(checkpoints, tokenisers, strict=True)]

    rows, sizes = encoded(texts), [each.sizes.vocabulary for each in checkpoints]
    in_bytes = len({(each.digest, *each.merges) for each in tokenisers}) > 1
    if in_bytes:
        texts, rows = _cut_alike(texts, rows, encoded)
    numbers = np.repeat(np.arange(len(texts.lengths)), texts.lengths)
    ids = np.arange(len(numbers))
    ids = ids if texts.groups is None else one_of_each(texts.groups, ids)
    about: dict[str, Any] = {"tokeniser": tokenisers[0].digest, "made_from": whole}
    about |= {"allow_repeats": allow_repeats, "groups": texts.groups}
    dataset = Dataset(*rows[0][:2], (), texts.name, **about)
    failed = check_for_copies(dataset, Use(ids, ids[:0], ids[:0], numbers))

    losses = [bits_per_token(smoothing, size) for size in sizes]
    measured = np.array([*map(functools.partial(_losses, ids), checkpoints, losses, rows)])
    largest, risk = max(each.range for each in losses), unsized.name
    if in_bytes:
        tokens = np.array([(each.y[ids] >= 0).sum(1) for each in rows])
        sizes_in_bytes = np.array([len(texts.texts[at].encode()) for at in ids])
        measured = np.minimum(measured * tokens / sizes_in_bytes, largest := BITS_A_BYTE)
        risk = f"{risk.replace(BITS_PER_TOKEN, 'bits a byte')}, clipped at {largest:g}"
        own = [texts.texts[at] for at in ids]
        pairs = zip(tokenisers, rows, strict=True)
        is_odd = np.array([_loses(one, each.y[ids], own, options.end_token) for one, each in pairs])
        measured[is_odd] = largest
    else:
        is_odd = np.array([(rows[0].y[ids] != rows[1].y[ids]).any(1)] * 2)
    compared = measured if in_bytes else np.where(is_odd, np.nan, measured)
    odd = [(LOSSY if in_bytes else UNLIKE).format(is_odd.any(0).sum())] * bool(is_odd.any())
    names = [os.fspath(first), os.fspath(second)]
    stated: dict[str, Any] = {
        "risk": f"loss ({risk})",
        "first": names[0],
        "second": names[1] + " (the second)" * (names[0] == names[1]),
        **{"first_task": 1, "last_task": 1, "unit": BITS, "bound": PAIRED, "delta": delta},
        "premises": tuple(assess(Provenance(), failed, {})),
        "caveats": (UNSEEN.format(length), *[OVER_GROUPS] * (texts.groups is not None)),
    }
    parts: dict[str | None, Any] = {None: slice(None)}
    parts |= {texts.task_names[at]: numbers[ids] == at for at in np.unique(numbers[ids]) if by}
    budget = budget.split(CERTIFICATES, 2 if by else 1)

    def difference(name: str | None) -> Difference:
        own = budget.delta / (1 if name is None else len(parts) - 1)
        interval = paired_difference(*compared[:, parts[name]], delta=own, loss_range=largest)
        over = "" if name is None else f"on “{name}”"
        return Difference(**stated, over=over, **interval._asdict(), share=own / delta)

    means: Any = {n: (len(ids[at]), *measured[:, at].mean(1).tolist()) for n, at in parts.items()}
    each = {name: difference(name) for name in parts if name is not None}
    return Versus(difference(None), each, means, (*texts.warnings, *odd))


def _cut_alike(
    texts: Texts, rows: list[Rows], encoded: Callable[[Texts], list[Rows]]
) -> tuple[Texts, list[Rows]]:
    """Shortens each text until it fits both models whole, so that they score the same bytes."""
    while (shares := np.min([each.kept for each in rows], 0)).min() < 1:
        pairs = zip(texts.texts, shares.tolist(), strict=True)
        cut = [text if share == 1 else text[: int(len(text) * share)] for text, share in pairs]
        if not all(cut):
            raise InputError("some text's first character does not fit: raise `max_tokens`.")
        rows = encoded(texts := texts._replace(texts=cut))
    return texts, rows


def _loses(tokeniser: Tokeniser, y: np.ndarray, texts: list[str], has_end: bool) -> list[bool]:
    """Which texts its tokens do not spell. What it drops would otherwise cost it nothing."""
    spelled = (tokeniser.text_of(row[row >= 0][: -1 if has_end else None].tolist()) for row in y)
    return [own.strip() != text.strip() for own, text in zip(spelled, texts, strict=True)]


def _losses(ids: np.ndarray, checkpoint: Checkpoint, loss: Loss, rows: Rows) -> np.ndarray:
    """Those of these documents. Short ones go in short rows, whose lengths are powers of 2."""
    weights, losses = jax.device_put(read_weights(checkpoint)), np.zeros(len(rows.x))
    used = np.maximum((rows.x[ids] >= 0).sum(1), SHORTEST_ROW)
    widths, done = np.minimum(2 ** np.ceil(np.log2(used)).astype(int), rows.x.shape[1]), 0
    with progress_if_slow(len(ids), f"documents for {checkpoint.named.title}") as advance:
        for width in np.unique(widths).tolist():
            own, size = ids[widths == width], max(TOKENS_AT_ONCE // width, 1)
            for some in np.split(own, range(size, len(own), size)):
                x, y = (each[np.resize(some, size), :width] for each in rows[:2])
                losses[some] = _measured(checkpoint.architecture, loss, weights, x, y)[: len(some)]
                advance(done := done + len(some))
    return np.minimum(losses[ids], loss.range)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _measured(
    architecture: Architecture, loss: Loss, weights: Tree, x: jax.Array, y: jax.Array
) -> jax.Array:
    from_ids = functools.partial(decode, architecture, weights)
    return measure(
        loss, lambda _, ids: from_ids(ids), first_task(len(weights["words"])), x, y
    ).losses
