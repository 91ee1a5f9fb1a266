"""How δ is shared among statements that must all hold together."""

import dataclasses
import math
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from jaxcl.errors import InputError, require_count

CONFIGURATIONS = "configurations"
CERTIFICATES = "certificates"
"""Those that are asserted together, such as one on all tasks and one on the recent ones."""
SHARE = "share"
"""Of a run's δ, for one of its seeds and statements."""
START = "start"
"""Of a window that may move, or be chosen afterwards."""
ENDS = "ends"
"""The lower and the upper."""
STAGES = "stages"
"""The Monte Carlo estimate of the empirical risk, and the bound on top of it."""

SMALLEST_DELTA = 1e-305
"""Below this, a float64 starts to lose digits."""


class Share(NamedTuple):
    """`fraction / ways` of what was left, paid for `name`."""

    name: str
    ways: int = 1
    fraction: float = 1.0


@dataclass(frozen=True)
class Budget:
    """A chance `total` of being wrong, and the named shares that lead to one statement's part.

    By the union bound, all statements hold together with probability 1 − `total`, if the shares
    under each name were fixed in advance and sum to at most 1.

    >>> budget = Budget(0.05).split("configurations", 5).split("ends", 2)
    >>> budget.delta, [share.name for share in budget.shares]
    (0.005, ['configurations', 'ends'])
    """

    total: float
    shares: tuple[Share, ...] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.total, Real) and 0 < self.total < 1):
            raise InputError(
                f"delta must lie strictly between 0 and 1, not {self.total!r}. It is the "
                "probability that the certificate is wrong: use 0.05 for 95% confidence."
            )

    @property
    def delta(self) -> float:
        """What is left for the one statement."""
        return self.total * math.prod(share.fraction for share in self.shares) / self.ways

    @property
    def ways(self) -> int:
        """Into how many equal parts the splits have cut it."""
        return math.prod(share.ways for share in self.shares)

    def split(self, name: str, ways: int) -> "Budget":
        """One of `ways` equal parts.

        Args:
            name: what is divided, such as `seeds`.
            ways: the number of parts.
        """
        require_count(name, ways)
        return self._after(Share(name, ways=int(ways)))

    def take(self, name: str, fraction: float) -> "Budget":
        """One of several unequal parts, whose fractions sum to at most 1.

        Args:
            name: what the part is for.
            fraction: its size, in (0, 1].
        """
        if not 0 < fraction <= 1:
            raise InputError(f"the share for {name} must be in (0, 1], not {fraction!r}.")
        return self._after(Share(name, fraction=fraction))

    def require_enough(self) -> None:
        """Refuses a part that is too small to compute with."""
        if self.delta < SMALLEST_DELTA:
            raise InputError(
                f"delta, once shared among configurations and windows, is below the limit of "
                f"{SMALLEST_DELTA:g}. Use a larger delta, or fewer configurations."
            )

    def _after(self, share: Share) -> "Budget":
        if any(share.name == earlier.name for earlier in self.shares):
            raise InputError(f"delta is shared among {share.name} already: use another name.")
        return dataclasses.replace(self, shares=(*self.shares, share))


def kth_share(k: int, usual: int = 1) -> float:
    """Fractions for k = 1, 2, … that sum to 1. The first `usual` of them take half.

    >>> [kth_share(k) for k in (1, 4)]
    [0.5, 0.05]
    """
    return usual / ((k + usual - 1) * (k + usual))
