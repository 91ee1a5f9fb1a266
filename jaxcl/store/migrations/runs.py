"""Carries on the runs of earlier releases: their draws, their arrays and their configurations."""

import dataclasses
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jaxcl.bounds.certificate import Certificate, Terms
from jaxcl.bounds.definition import SEALED_BOUNDS
from jaxcl.bounds.premises import Premise
from jaxcl.bounds.settings import Settings

COMMAND_SECTIONS = {"stream", "model", "learner"}
"""Where the command line stores every option, defaults included."""


def with_run_states(content: dict[str, Any]) -> dict[str, Any]:
    return content | {"results": [r | {"state": _run_state(r)} for r in content["results"]]}


def _run_state(results: Mapping[str, Any]) -> dict[str, Any]:
    """With the entries that earlier releases did not store."""
    state, ledger = results["state"], results["ledger"]
    tasks, loss = len(ledger["columns"].get("samples", ())), ledger["provenance"]["loss"]
    risks = state["risk_rows"]
    return {
        # NumPy drew these tasks' examples, which today's draws must avoid.
        "former_draws": {"tasks": tasks, "spent": state["audit"]["seen"]},
        "error_rows": risks if loss == "0-1" else np.full_like(risks, np.nan),
        **state,
    }


def former_description(stream: Any, key_words: list[int], number: int) -> Any:
    """A task as NumPy defined it for a run, or `NotImplemented` if chance had no part in it."""
    random, kind = np.random.RandomState([*key_words, number, 1]), type(stream)
    name = kind.__name__ if kind.__module__.startswith("jaxcl.") else None
    if name == "PermutedPixels":
        return random.permutation(math.prod(stream.spec.input_shape[:2])).astype(np.int32)
    if name == "Rotations" and stream.angles is None:
        angle = math.radians(random.uniform(0, 180))
        return np.asarray(stream.sources(math.cos(angle), math.sin(angle)))
    while name == "SplitLabels":
        classes = len(stream.dataset.class_names)
        sides = (random.permutation(classes) < classes // 2).astype(np.int32)
        if np.ptp(sides[stream.present]):
            return sides
    return stream.describe(number, random)


def with_todays_names(
    arrays: Mapping[str, np.ndarray], names: Collection[str]
) -> dict[str, np.ndarray]:
    """A stored model's arrays, under the `names` that its learner has today."""

    def renamed(name: str, array: np.ndarray) -> tuple[str, np.ndarray]:
        # A schedule-free run that stored `z` stored its training weights. It goes on from those.
        lead = re.sub(r"(optimizer_state/(.*?/)??)z/", r"\1lead/", name, count=1)
        return (
            (lead, np.zeros_like(array)) if name not in names and lead in names else (name, array)
        )

    # `continual_backprop` did not keep its units' mean outputs, which start again.
    started = {
        name: np.zeros_like(arrays[utility])
        for name in names
        if name not in arrays and (utility := name.replace("/mean_output", "/utility")) in arrays
    }
    return dict(renamed(*entry) for entry in arrays.items()) | started


def former_difference(
    stored: Mapping[str, Any], now: Mapping[str, Any], cause: str, lacks_groups: bool
) -> str:
    """`cause`, or the default that has changed since the folder was made, and explains it."""
    was, is_now = (
        each["experiment"].get("options", {}).get("stream", {}) for each in (stored, now)
    )
    if is_now.get("official_test") and not was.get("official_test"):
        return "it pooled the data's own test split with the rest, as `official_test=False` does"
    advice = ". It was made without groups: in an .npz file, rename the array 'groups'"
    return cause + advice * lacks_groups


def former_final(state: Mapping[str, Any], beside: Certificate) -> Certificate | None:
    """The final model's, where it has no ledger. Its loss and δ are those of `beside`."""
    if (stored := state.get("final_model")) is None:
        return None
    figures = "uncapped", "kl", "samples", "tasks", "first_task", "last_task", "holds_at_all_times"
    fields = {n: stored[n] for n in (*figures, "predictor", "protocol", "sampling", "weighting")}
    fields |= {name: stored.get(name) for name in ("lower", "scope", "clipped_share")}
    return dataclasses.replace(
        beside,
        **fields,
        value=stored["certificate"],
        terms=Terms(**stored["terms"]),
        premises=tuple(Premise(**premise) for premise in stored["premises"]),
    )


def former_predictor(stored: Any) -> str | None:
    """Under `self`, a folder goes on with its own predictor, though the default has changed."""
    experiment = stored.configuration.get("experiment", {}) if stored else {}
    return None if "share" in experiment.get("settings", ()) else experiment.get("predictor")


def with_todays_plan(
    stored: dict[str, Any], now: dict[str, Any], has_reserve: bool
) -> dict[str, Any]:
    """A folder from before runs chose their bounds, as today's code would have described it.

    Its runs go on under the settings in their own ledgers.
    """
    experiment, today = stored["experiment"], now["experiment"]["settings"]
    if "share" in (was := experiment["settings"]):
        return stored
    chosen = {name: today[name] for name in ("share", "off_plan", "planned_samples")}
    if was["bound"] == Settings.bound and today["bound"] in SEALED_BOUNDS:
        chosen["bound"] = today["bound"]
    if has_reserve:  # Its two certificates counted as configurations.
        chosen["configurations"] = was["configurations"] // 2
    declared = now["experiment"]["options"]["learner"].get("trained_on")
    if declared and "options" in experiment:
        experiment = _with_defaults(experiment, {"options": {"learner": {"trained_on": declared}}})
    return stored | {"experiment": experiment | {"settings": was | chosen}}


def with_added_options(
    stored: dict[str, Any], now: dict[str, Any], is_our_learner: bool
) -> dict[str, Any]:
    """An option of ours that the folder lacks came later, so the folder ran with its default."""
    experiment = now["experiment"]
    chosen = _names_in(experiment["options"])

    def at_default(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in entries.items() if name not in chosen}

    defaults: dict[str, Any] = {
        section: at_default(now[section])
        for section in COMMAND_SECTIONS
        if now.keys() >= COMMAND_SECTIONS
    }
    hyper = experiment["hyper"]
    # A weight decay was an option before it became a hyperparameter.
    decay = {name: hyper[name] for name in hyper.keys() & {"weight_decay"}}
    defaults["experiment"] = {
        "settings": dataclasses.asdict(Settings()),
        "hyper": at_default(hyper) | decay if is_our_learner else {},
    }
    filled = _with_defaults(
        stored, {name: defaults[name] for name in defaults.keys() & stored.keys()}
    )
    return filled | {"experiment": {"options": experiment["options"]} | filled["experiment"]}


def _names_in(options: Any) -> set[str]:
    return (
        set(options).union(*map(_names_in, options.values()))
        if isinstance(options, dict)
        else set()
    )


def _with_defaults(stored: Any, defaults: Any) -> Any:
    """`stored`, with the options that were added since it was written."""
    if not (isinstance(stored, dict) and isinstance(defaults, Mapping)):
        return stored
    return {**defaults, **{key: _with_defaults(stored[key], defaults.get(key)) for key in stored}}
