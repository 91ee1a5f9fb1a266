"""The losses that are chosen by name: 0-1, or a power of the error, clipped to a range."""

from jaxcl.errors import InputError, require_choice, require_positive

POWERS = {"absolute": 1, "squared": 2}
LOSSES = ("0-1", *POWERS)
SOFT_ERROR = "soft error"
AT_TEMPERATURE = " at temperature "


def is_share(name: str | None, largest: float) -> bool:
    """Whether a loss's mean is a share of examples or a chance, and so is shown as a percentage.

    A ledger that names no loss, and has the range 1, is taken to hold error rates.

    >>> is_share("0-1", 1), is_share("squared error", 1), is_share(None, 1), is_share(None, 5)
    (True, False, True, False)
    """
    return largest == 1 and (name in (None, "0-1") or name.split(AT_TEMPERATURE)[0] == SOFT_ERROR)


def check_loss(name: str, largest: float | None) -> None:
    require_choice("loss", name, LOSSES)
    if (largest is None) == (name in POWERS):
        raise InputError(
            "regression needs both --loss absolute or squared, and --loss-range K, the value at "
            "which that loss is clipped. Classification takes neither."
        )
    if largest is not None:
        require_positive("loss_range", largest)


def loss_name(name: str, largest: float | None) -> str:
    return name if largest is None else f"{name} error, clipped at {largest:g}"
