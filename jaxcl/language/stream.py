"""Tasks of documents, for a language model."""

import dataclasses
import functools
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.data.dataset import Dataset
from jaxcl.errors import InputError
from jaxcl.language.encoding import Encoding
from jaxcl.language.texts import Texts, read_texts
from jaxcl.losses import bits_per_token
from jaxcl.models.decoders.settings import DEFAULT_WEIGHTS, find
from jaxcl.models.decoders.tokens import Tokeniser
from jaxcl.models.heads import first_task
from jaxcl.options import checked, declared, picked
from jaxcl.streams.given_tasks import GivenTasks
from jaxcl.streams.roles import Roles
from jaxcl.tables.table_file import TableSource
from jaxcl.types import Learner, Outline, PlainLearner, TaskInfo

FEWEST_DOCUMENTS = 3
"""One each to train, to certify and to test."""
AS_CUT = "Each document counts once, by the mean over its scored tokens, and is cut at {:,} tokens."


class Documents(GivenTasks):
    """Every task may predict any token."""

    _ATTRIBUTES = (*GivenTasks._ATTRIBUTES, "task_names", "warnings")

    def __init__(
        self, dataset: Dataset, texts: Texts, vocabulary: int, cut: int, **roles: Any
    ) -> None:
        self.vocabulary, self.task_names, self._cut = vocabulary, texts.task_names, cut
        self.warnings = texts.warnings
        one_class = np.ones((len(texts.lengths), 1), bool)
        super().__init__(dataset, texts.lengths, one_class, "domain", **roles)

    @property
    def classes(self) -> int:
        return self.vocabulary

    def info(self, number: jax.Array, description: jax.Array) -> TaskInfo:
        return TaskInfo(number, jnp.zeros_like(number), jnp.ones(self.vocabulary, bool))

    @property
    def caveats(self) -> list[str]:
        return [AS_CUT.format(self.dataset.x.shape[1]), *super(GivenTasks, self).caveats]

    @functools.cached_property
    def outline(self) -> Outline:  # type: ignore[override]
        outline = GivenTasks.outline.func(self)  # type: ignore[attr-defined]
        cut = f"{self._cut:,} of {self.examples:,} documents are longer than `max_tokens`."
        return dataclasses.replace(
            outline,
            loss=bits_per_token(),
            gain=True,
            check=self._require_causal,
            notes=[*outline.notes, *[cut] * bool(self._cut)],
            warnings=self.warnings,
            for_folder={"task_names": self.task_names},
        )

    def _require_causal(self, learner: Learner | PlainLearner, predictor: str) -> None:
        """A model of the user's own is tried on a document, and on one that differs halfway."""
        plain = learner if isinstance(learner, PlainLearner) else learner.plain
        if plain is None or plain.model.name == "language_model":
            return
        x, model = self.dataset.x[(self.dataset.x >= 0).sum(1).argmax()], plain.model
        half = max((x >= 0).sum() // 2, 1)
        other = np.where(np.arange(len(x)) < half, x, (x + 1) % self.vocabulary)
        weights, info = model.init(jax.random.key(0), self.spec), first_task(self.vocabulary)
        own, changed = (
            np.asarray(model.apply(weights, info, row[None]))[0, :half] for row in (x, other)
        )
        if not np.allclose(own, changed, atol=1e-5, equal_nan=True):
            raise InputError(
                f"the model {model.name!r} reads the tokens that it is to predict. Make it causal, "
                "or use language_model."
            )


@checked(Encoding, Roles)
def documents(
    path: TableSource,
    weights: str | os.PathLike[str] = DEFAULT_WEIGHTS,
    *,
    by: str | None = None,
    date_order: str | None = None,
    allow_repeats: bool = False,
    **options: Any,
) -> Documents:
    """Tasks from a table or a JSON Lines file of texts, for a language model.

    Every document has a row to itself, and starts with the model's start mark, so a text of one
    token has a loss. A row with no text is left out, with a warning. White space at either end of a
    cell is dropped, and a mark such as `<|endoftext|>` is plain text, except in a prompt.

    Args:
        path: a file, or a data frame.
        weights: the language model, whose tokeniser is used.
        by: the column that says which task a row is in, such as its month or its domain. Dates
            and numbers are met in their order, and names in the file's. By default there is one.
        date_order: `dmy` or `mdy`, for dates that could be either.
        allow_repeats: declares that equal or nearly equal texts are independent observations.
        options: those of `Encoding`, and of `Roles`.
    """
    encoding, roles = (
        Encoding(**picked(options, declared(Encoding))),
        picked(options, declared(Roles)),
    )
    Roles(**roles)
    checkpoint = find(weights)
    texts = read_texts(path, encoding.text, by, encoding.prompt, encoding.group, date_order)
    if (fewest := min(texts.lengths)) < FEWEST_DOCUMENTS:
        raise InputError(
            f"{texts.name}: the task {texts.task_names[texts.lengths.index(fewest)]!r:.40} has too "
            f"few documents, {fewest}, to train, certify and test on. Join it with another."
        )
    tokeniser = Tokeniser(checkpoint)
    x, y, kept = encoding.rows(checkpoint, tokeniser, texts)
    about: dict[str, Any] = {"tokeniser": tokeniser.digest, "made_from": texts.whole}
    dataset = Dataset(
        x, y, (), texts.name, allow_repeats=allow_repeats, groups=texts.groups, **about
    )
    return Documents(dataset, texts, checkpoint.sizes.vocabulary, int((kept < 1).sum()), **roles)
