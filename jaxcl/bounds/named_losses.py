"""The losses that are chosen by name: 0-1, or a power of the error, clipped to a range."""

from jaxcl.errors import InputError, require_choice, require_positive

POWERS = {"absolute": 1, "squared": 2}
LOSSES = ("0-1", *POWERS)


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
