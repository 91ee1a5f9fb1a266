"""Which of a source's own splits it holds out for testing, by their names."""

import re
from collections.abc import Sequence

import numpy as np

SPLIT_WORD = re.compile(
    r"(?<![a-z0-9])"
    r"(?:(?P<train>train(ing)?)|(?P<test>test(ing)?|t10k)|(?P<evaluation>eval(uation)?)"
    r"|(?P<validation>val(id(ation)?)?|dev))"
    r"(set|data|images|\d+)?(?![a-z0-9])",
    re.IGNORECASE,
)
HELD_OUT = ("test", "evaluation", "validation")
"""In order of preference. An evaluation split stands for the first or the last."""


def split_kind(name: str) -> str | None:
    """`"train"` or one of `HELD_OUT`, by the last word in `name` that tells."""
    kinds = [match.lastgroup for match in SPLIT_WORD.finditer(name)]
    return kinds[-1] if kinds else None


def held_out_ids(splits: Sequence[str], sizes: Sequence[int] | int = 1) -> np.ndarray | None:
    """The ids of the test split, or else of the validation split, unless that is all there is.

    `splits` names the split of each run of examples, and `sizes` gives the runs' lengths.
    """
    kind_of = {split: split_kind(split) for split in set(splits)}
    for kind in HELD_OUT:
        held_out = np.repeat([kind_of[split] == kind for split in splits], sizes)
        if held_out.any():
            return None if held_out.all() else np.flatnonzero(held_out).astype(np.int32)
    return None
