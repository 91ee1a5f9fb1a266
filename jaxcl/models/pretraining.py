"""The data behind published weights, and the benchmarks that it is known to overlap.

`Model.pretrained_on` names that data, and may go on to name the weights in brackets. Only the
publisher's own weights are known: an architecture or a name says nothing of a fine-tuning.
"""

import hashlib
import re
from pathlib import Path

from jaxcl.models.hub import cached_model
from jaxcl.types import UNKNOWN_DATA

IMAGENET, LVD_142M, SENTENCE_PAIRS = "ImageNet", "LVD-142M", "a billion sentence pairs"
FINE_GRAINED = ("Flowers-102", "Oxford-IIIT Pet", "Food-101", "CUB-200", "Stanford Cars")
"""DINOv2's images were gathered by their likeness to these, and they are often fine-tuned on."""
OVERLAPS = {LVD_142M: (IMAGENET, *FINE_GRAINED), SENTENCE_PAIRS: ("Yahoo Answers",)}
TUNED = "perhaps fine-tuned"
"""In the brackets, it marks unknown weights that may have seen any benchmark."""
PUBLISHERS = {
    r"facebook/dinov2-(small|base|large|giant)(-imagenet1k-1-layer)?": LVD_142M,
    r"sentence-transformers/all-MiniLM-L\d+-v\d": SENTENCE_PAIRS,
    r"google/vit-(base|large|huge)-patch\d+-\d+(-in21k)?": IMAGENET,
    r"distilbert/distilgpt2|openai-community/gpt2(-medium|-large|-xl)?": "web pages up to 2019",
    r"HuggingFaceTB/SmolLM2-[\d.]+[MB](-Instruct)?": "web pages, code and made-up texts up to 2024",
    r"timm/resnet18\.\w+_in1k": IMAGENET,
}
# How the SHA-256 of each one's weights starts, by which a copy is known under any name.
COPIES = {
    "ae1e99fcefd534ed978cdeb8326f0803": "facebook/dinov2-small",
    "1cea07110a4a47edc51420b2dda6f3b8": "google/vit-base-patch16-224",
    "53aa51172d142c89d9012cce15ae4d6c": "sentence-transformers/all-MiniLM-L6-v2",
    "d2d541e5f101695ae495eacd867a8d02": "sentence-transformers/all-MiniLM-L12-v2",
    "80c49dee3da4822c009c5a7fe591e922": "timm/resnet18.a1_in1k",
}


def file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def published_as(weights: Path, digest: bytes) -> str | None:
    """The hub id of a file of weights, by its content or by its place in the client's cache."""
    return COPIES.get(digest[:16].hex()) or cached_model(weights)


def training_data(hub_id: str | None) -> str:
    known = (data for ids, data in PUBLISHERS.items() if re.fullmatch(ids, hub_id or "", re.I))
    return next(known, UNKNOWN_DATA)


def may_have_seen(pretrained_on: str | None, derived_from: str | None) -> bool:
    """Whether weights must not be certified on examples of that origin."""
    if pretrained_on is None or derived_from is None:
        return False
    data, _, weights = pretrained_on.partition(" (")
    if data == UNKNOWN_DATA:
        # Nearly all published weights know ImageNet, but few were pretrained on these.
        return derived_from not in FINE_GRAINED or TUNED in weights
    return derived_from in (pretrained_on, data, *OVERLAPS.get(data, ()))
