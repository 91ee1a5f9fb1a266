"""How older folders read their data. One that goes on must read it as it did.

A `run` is a `Folder`, whose module imports this one.
"""

from collections.abc import Mapping
from typing import Any

from jaxcl.tables.labels import LabelRule, doubtful_among

FORMER_WORDS = (
    *("na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "(null)", "none", "nil", "missing"),
    *("?", "-", "--", "–", "—", ".", "#n/a", "#na", "<na>", "\\n"),
)
FORMER_MARKS = sorted(
    {spelled(word) for word in FORMER_WORDS for spelled in (str.lower, str.upper, str.title)}
    | {"NaN", "-NaN", "NaT"}
)
"""What stood for no label, in a folder that names no marks of its own."""


def pooled_its_test_split(run: Any) -> bool:
    """With other pools, it could score examples that it has trained on."""
    experiment = run.configuration.get("experiment", {})
    return not experiment.get("options", {}).get("stream", {}).get("official_test")


def former_label_flags(run: Any) -> dict[str, Any]:
    """For a run on a table or on texts that names no marks. Its data's hash still has to agree."""
    if "pools" in run.configuration and "text" in (data := run.configuration["data"]):
        classes, marks = data["classes"], [*FORMER_MARKS, "-1"]
    elif "table" in run.state and "missing" not in run.state["table"]:
        classes, marks = run.state["schema"]["classes"], FORMER_MARKS
    else:
        return {}
    is_doubted = "-1" in {*classes} & {*marks} or bool(doubtful_among(classes, LabelRule()))
    return {"missing": [mark for mark in marks if mark not in classes], "as_written": is_doubted}


def without_later_marks(option: Any) -> Any:
    """A stored pin of an encoder that marks no settings was read without any."""
    return option.replace("+plain", "") if isinstance(option, str) else option


def with_later_options(fixed: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """An option that a folder of `update` does not know has always had its default."""
    return {**defaults, **fixed}
