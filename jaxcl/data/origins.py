"""Recognises the public data sets that pretrained weights are known to have met."""

import re
from collections.abc import Sequence

WORDNET_ID = re.compile(r"n\d{8}\b")
# A pattern for the data set's title, and classes whose names give it away if all are there.
KNOWN = {
    "ImageNet": (r"image[-_]?net|imagewoof|imagewang", ()),
    "Flowers-102": (r"flowers?.?102|102.?flowers|oxford.?flowers", ("pinkprimrose", "moonorchid")),
    "Oxford-IIIT Pet": (r"oxford.?(iiit.?)?pet|iiit.?pet", ("abyssinian", "keeshond")),
    "Food-101": (r"food.?101", ("babybackribs", "beefcarpaccio")),
    "CUB-200": (r"cub.?200|caltech.?(ucsd.?)?birds", ("laysanalbatross", "groovebilledani")),
    "Stanford Cars": (r"stanford.?cars|cars.?196", ("amgeneralhummersuv", "acurarlsedan")),
    "Yahoo Answers": (r"yahoo.?answers", ("societyculture", "familyrelationships")),
}


def origin(class_names: Sequence[str], title: str = "") -> str | None:
    """`Dataset.derived_from`, as far as the names of the classes and of the data set tell."""
    if any(map(WORDNET_ID.match, class_names)):
        return "ImageNet"
    letters = {re.sub("[^a-z]", "", name.lower()) for name in class_names}
    for name, (_, classes) in KNOWN.items():
        if is_named_in(name, title) or (classes and letters.issuperset(classes)):
            return name
    return None


def is_named_in(data: str | None, text: str) -> bool:
    return data in KNOWN and bool(re.search(KNOWN[data][0], text, re.IGNORECASE))
