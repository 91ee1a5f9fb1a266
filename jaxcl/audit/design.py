"""What differs from one audit to another: how rows are drawn, and what their labels prove."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from jaxcl.audit.answers import Answers
from jaxcl.audit.evidence import Drawn
from jaxcl.audit.questions import Questions
from jaxcl.audit.state import Audit, Offer
from jaxcl.audit.status import Status
from jaxcl.store.folder import Event, Folder


class Design(ABC):
    """Each method is pure. Batches are counted from 0."""

    name: str
    takes_late_labels: bool
    """Otherwise a batch's labels come in one file, of its drawn rows alone, and are final."""
    reads_predictions: bool
    """Whether the draw depends on them, so that their spellings must be settled before it."""

    @abstractmethod
    def accepted(self, questions: Questions, sampling: str) -> Questions:
        """A new folder's questions with this design's defaults, unless it cannot answer them."""

    @abstractmethod
    def draw(
        self, audit: Audit, offer: Offer, labelled: int | None, seed: Sequence[int]
    ) -> tuple[Audit, Drawn]:
        """Adds a batch, of which `labelled` rows, or all, then wait. Nobody may foresee `seed`."""

    def drawn_again(self, audit: Audit, task: int, predictions: Answers) -> list[str]:
        """The ids that were drawn when these predictions first came."""
        return audit.drawn_ids(task)

    @abstractmethod
    def archive(
        self, questions: Questions, predictions: Answers, confidence: str | None, drawn: Drawn
    ) -> tuple[str, bytes]:
        """A batch's predictions as a file: the end of its name, and its content."""

    @abstractmethod
    def open_rows(self, audit: Audit) -> np.ndarray:
        """Which of the evidence's rows take a label now, in order."""

    @abstractmethod
    def check_labels(self, audit: Audit, labels: Answers, earlier: Sequence[Event]) -> str | None:
        """Refuses a file that is not for the open rows, or gives a warning if it must not count.

        `earlier` are the events that recorded the very same file.
        """

    @abstractmethod
    def to_close(self, audit: Audit, named: np.ndarray, gives_up: bool) -> list[int]:
        """The batches that stop waiting, after a file with rows of those `named`."""

    def close(self, audit: Audit, task: int) -> Audit:
        return audit.with_closed(task)

    @abstractmethod
    def status(
        self, folder: Folder, audit: Audit, warnings: Sequence[str], stop: int | None
    ) -> Status:
        """What the evidence proves, up to and including the task `stop`, from 1."""

    def tasks(self, audit: Audit) -> int:
        """How many batches the history counts."""
        return len(audit.batches)

    def copies(self, audit: Audit) -> dict[str, bytes]:
        """Files for people, beside those that every folder has."""
        return {}
