"""A run's statements: the final model, what it forgot and gained, and the risk along the way."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxcl.bounds.certificate import Certificate
from jaxcl.bounds.premises import NEXT, SEEN
from jaxcl.bounds.rounding import SHARE, format_confidence, format_lower, format_upper
from jaxcl.report.document import Block, Items, sentences

Fields = Mapping[str, Any]
"""A seed's JSON, or its stored state: whatever has the entries of `Run.final_fields`."""
UNFINISHED = "the run is not finished, or an earlier release made it"


def final_figures(seed: Fields) -> dict[str, float]:
    """Those of `HEADINGS` that are certified."""
    figures = {}
    if (final := seed.get("final_model")) and final["certified"]:
        figures["final_certificate"] = final["certificate"]
    for name in "forgetting", "gain":
        if (stated := seed.get(f"certified_{name}")) and stated["certified"]:
            figures |= {f"{name}_{end}": stated[end] for end in ("lower", "upper")}
    return figures


def lead(seeds: Sequence[Fields], at: int, cumulative: Certificate) -> list[Block]:
    """A line each for the seed in place `at`, whose `cumulative` this is, and how they hold."""
    seed, unit = seeds[at], cumulative.unit
    final, forgetting = seed.get("final_model"), seed.get("certified_forgetting")
    risk, tasks = "error" if cumulative.loss == "0-1" else "risk", cumulative.tasks

    def line(name: str, stated: Fields | None, claim: str) -> str:
        if stated and stated["certified"]:
            return f"{name}: {claim} ({stated['bound']} bound)."
        why = stated["reasons"][0] if stated else seed.get("why_no_final", UNFINISHED)
        return f"{name}: not certified, since {why}."

    figures, over = final_figures(seed), f"all {tasks:,} tasks" if tasks > 1 else "its task"
    upper = format_upper(figures.get("final_certificate", 0), unit)

    def ends(name: str) -> str:
        lower = format_lower(figures.get(f"{name}_lower", 0), unit).removesuffix(unit).strip()
        upper = format_upper(figures.get(f"{name}_upper", 0), unit).replace(SHARE, " points")
        return f"from {lower} to {upper}"

    scopes = {SEEN: "all tasks so far", NEXT: "the next task"}
    scored = scopes.get(str(cumulative.scope), "that task")
    along = f"{risk} at most {cumulative.rounded()[2]}, for each task's model on {scored}"
    lines = [
        line("Final model", final, f"{risk} at most {upper} over {over}"),
        line("Forgetting", forgetting, f"{ends('forgetting')} on the earlier tasks"),
        line("Along the way", cumulative.as_dict(), along),
    ]
    if lines[0].partition(":")[2] == lines[1].partition(":")[2]:
        lines[:2] = [lines[0].replace(":", " and forgetting:", 1)]
    if gain := seed.get("certified_gain"):
        lines.insert(0, line("Gain", gain, ends("gain") + gain["quantity"].removeprefix("gain")))
    return [Items(lines), _together(seeds, seed, cumulative)]


def _together(seeds: Sequence[Fields], named: Fields, cumulative: Certificate) -> str:
    if not (cumulative.certified or final_figures(named)):
        return ""
    whose = f"This is seed {named['seed']}." * (len(seeds) > 1)
    confidence = f"with probability at least {format_confidence(cumulative.delta)}."
    if len(seeds) == 1:
        return f"All that is certified here holds together, {confidence}"
    if sum(seed["settings"]["share"] for seed in seeds) > 1:
        return f"{whose} An earlier release began these, so each seed holds alone, {confidence}"
    finals = {seed["seed"]: final_figures(seed).get("final_certificate") for seed in seeds}
    known = {seed: value for seed, value in finals.items() if value is not None}
    best = f", seed {min(known, key=known.__getitem__)}," if known else ""
    return sentences(
        whose,
        f"All that is certified here holds together for all {len(seeds):,} seeds, {confidence}",
        f"So the best{best} may be deployed, and a mean of bounds is a bound on their mean.",
    )
