"""An audit's folder, whichever its design, and whether `sample` or `update` keeps it."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxcl.audit.design import Design
from jaxcl.audit.options import FOR_STRATA, given_for
from jaxcl.audit.questions import Questions
from jaxcl.audit.repeats import NOTHING_REMEMBERED
from jaxcl.audit.state import AUDIT, Audit
from jaxcl.audit.status import Status
from jaxcl.audit.stratified import Stratified
from jaxcl.audit.uniform import Uniform
from jaxcl.bounds.ledger import Ledger, Provenance
from jaxcl.errors import InputError
from jaxcl.store.configurations import as_stored, require_unchanged
from jaxcl.store.folder import Event, Folder, OpenFolder, Results, read_folder

DESIGNS: dict[str, Design] = {design.name: design for design in (Uniform(), Stratified())}


class OpenAudit:
    """A folder that a command may add to. Opening it creates and changes nothing.

    Where there is none yet, `new` gives its first contents. Otherwise `options` may repeat its
    questions, and `needs` are those of them that only a stratified audit has.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        kind: str,
        new: Callable[[Mapping[str, Any], Sequence[str]], Folder],
        options: Mapping[str, Any],
        needs: Sequence[str] = (),
    ) -> None:
        self._folder = OpenFolder(path, kind, lambda each: design_of(each).copies(Audit.of(each)))
        self.path, self.stored = self._folder.path, self._folder.stored or new(options, needs)
        self.audit, self.design = Audit.of(self.stored), design_of(self.stored)
        self.mend, self.save = self._folder.mend, self._folder.save
        _require_strata(self.stored, needs, path)
        questions, asked = self.audit.questions, given_for(Questions, options)
        if questions.requirements(asked.pop("require", ())) != questions.requirements():
            raise InputError(f"{path} has its own requirements. Give others to jaxcl record.")
        fixed, respelled = (
            as_stored(dataclasses.asdict(questions)),
            {"segment", "positive", "classes"},
        )
        require_unchanged(fixed, {n: asked[n] for n in asked if n not in respelled}, path)
        require_unchanged(fixed, dataclasses.asdict(dataclasses.replace(questions, **asked)), path)

    def unchanged(self, *warnings: str) -> Status:
        """The status after a command that adds nothing."""
        self.mend()
        return status_of(self.stored, warnings)

    def commit(self, contents: Folder, warnings: Sequence[str]) -> Status:
        """Saves only contents that have given a status."""
        status = status_of(contents, warnings)
        self.save(contents)
        return status


def design_of(folder: Folder) -> Design:
    return DESIGNS[folder.configuration[AUDIT]["design"]]


def is_stratified(folder: Folder) -> bool:
    return folder.kind != "run" and design_of(folder).name == Stratified.name


def needing_strata(options: Mapping[str, Any]) -> list[str]:
    """Those of the options that only a stratified audit has."""
    return [
        name for name in FOR_STRATA if options.get(name) is not None and options[name] is not False
    ]


def new_folder(
    kind: str, options: Mapping[str, Any], needs: Sequence[str], sampling: str
) -> Folder:
    """One with no batch, whose questions are fixed from here on. Any `needs` make it stratified."""
    design = DESIGNS[Stratified.name if needs else Uniform.name]
    questions = design.accepted(Questions(**given_for(Questions, options)), sampling)
    questions = dataclasses.replace(questions, _weights=questions.weights)
    provenance = Provenance("holdout", True, questions.loss_name, sampling=sampling, origin=kind)
    ledger = Ledger(provenance=provenance, **dataclasses.asdict(questions.ledger_settings))
    asked = as_stored({"design": design.name, **dataclasses.asdict(questions)})
    audit = Audit.new(design.name, questions)
    state = {AUDIT: audit.packed(), "remembered": NOTHING_REMEMBERED, "traces": []}
    return Folder(kind, {AUDIT: asked}, [Results(None, ledger)], state=state)


def _require_strata(stored: Folder, needs: Sequence[str], path: object) -> None:
    if needs and not is_stratified(stored):
        raise InputError(
            f"{path} holds a uniform audit, and `{needs[0]}` is for a stratified one. Drop it, or "
            "start a new folder with `stratified=True`."
        )


def with_audit(
    stored: Folder, audit: Audit, event: Event, state: Mapping[str, Any], **provenance: Any
) -> Folder:
    """The folder after an `event`, with any changes to its `state` and its ledger's provenance."""
    (results,) = stored.results
    pending = len(audit.batches) - DESIGNS[audit.design].tasks(audit)
    known = dataclasses.replace(results.ledger.provenance, pending=pending, **provenance)
    settings = dataclasses.asdict(results.ledger.settings)
    ledger = Ledger(**audit.scores, provenance=known, **settings)
    return dataclasses.replace(
        stored,
        results=[dataclasses.replace(results, ledger=ledger, metrics=audit.metrics)],
        history=[*stored.history, event],
        state={**stored.state, **state, AUDIT: audit.packed()},
    )


def status_of(folder: Folder, warnings: Sequence[str] = (), stop: int | None = None) -> Status:
    return design_of(folder).status(folder, Audit.of(folder), [*folder.warnings, *warnings], stop)


def status(folder: str | os.PathLike[str], *, stop: int | None = None) -> Status:
    """The certificates of a folder, as an `AuditStatus` if it is stratified. It changes nothing.

    Args:
        folder: one that `update` or `sample` made.
        stop: reads a stratified audit up to and including this task.
    """
    stored = read_folder(folder)
    if stored.kind == "run":
        raise InputError(f"jaxcl run made {folder}: use jaxcl report, or certify its ledgers.")
    _require_strata(stored, ["stop"] * (stop is not None), folder)
    return status_of(stored, stop=stop)
