"""The losses that are chosen by name: 0-1, or a power of the error, clipped to a range."""

from jaxcl.bounds.rounding import SHARE
from jaxcl.errors import InputError, require_choice, require_positive

POWERS = {"absolute": 1, "squared": 2}
LOSSES = ("0-1", *POWERS)
SOFT_ERROR = "soft error"
AT_TEMPERATURE = " at temperature "
BITS, BITS_PER_TOKEN = "bits", "bits a token"


def unit_of(name: str | None, largest: float) -> str:
    """`SHARE` if a loss's mean is a share of examples or a chance, `bits`, or nothing.

    A ledger that names no loss, and has the range 1, is taken to hold error rates.

    >>> unit_of("0-1", 1), unit_of("squared error", 1), unit_of(None, 1), unit_of(None, 5)
    ('%', '', '%', '')
    """
    if name and name.startswith(f"{BITS} a "):
        return BITS
    is_error = name in (None, "0-1") or name.split(AT_TEMPERATURE)[0] == SOFT_ERROR
    return SHARE if largest == 1 and is_error else ""


def check_loss(name: str, largest: float | None) -> None:
    require_choice("loss", name, LOSSES)
    if (largest is None) == (name in POWERS):
        raise InputError(
            "regression needs both `loss`, absolute or squared, and `loss_range=K`, the value at "
            "which that loss is clipped. Classification takes neither."
        )
    if largest is not None:
        require_positive("loss_range", largest)


def loss_name(name: str, largest: float | None) -> str:
    return name if largest is None else f"{name} error, clipped at {largest:g}"


def describe_clipping(loss: str | None, largest: float, share: float | None) -> str:
    """A clipped loss in words.

    >>> describe_clipping("hinge", 2, 0.125)
    'hinge, clipped to [0, 2], which changed 12.5% of the measured losses'
    """
    name = loss or "the loss"
    if name.startswith(BITS_PER_TOKEN):  # Smoothing bounds it, and only rounding is clipped.
        return name
    name += "" if "clipped at" in name else f", clipped to [0, {largest:g}]"
    changed = "an unknown share" if share is None else f"{100 * share:.3g}%"
    return f"{name}, which changed {changed} of the measured losses"
