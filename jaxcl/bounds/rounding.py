"""Figures for print. A bound is rounded outwards, so that what is printed still holds."""

from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

SIGNIFICANT_DIGITS = 3
SHARE = "%"
"""The unit of a share of examples, or of a chance. Any other, such as `bits`, follows a figure."""


def format_upper(value: float, unit: str = SHARE) -> str:
    """An upper bound, rounded up.

    >>> format_upper(0.05671), format_upper(12.341, ""), format_upper(0.4001, "bits")
    ('5.68%', '12.4', '0.401 bits')
    """
    return _rounded(value, unit, ROUND_CEILING)


def format_lower(value: float, unit: str = SHARE) -> str:
    """A lower bound, rounded down.

    >>> format_lower(0.05679), format_lower(0.0), format_lower(-0.01234)
    ('5.67%', '0%', '-1.24%')
    """
    return _rounded(value, unit, ROUND_FLOOR)


def format_estimate(value: float | None, unit: str = SHARE) -> str:
    """The nearest figure with as many digits as a bound, so that it stays between its bounds."""
    return "unknown" if value is None else _rounded(round(value, 15), unit, ROUND_HALF_EVEN)


def format_limit(value: float, unit: str = SHARE) -> str:
    """A figure that the user chose, with all its digits."""
    return with_unit(f"{value * (100 if unit == SHARE else 1):.10g}", unit)


def format_confidence(delta: float) -> str:
    """1 − δ as an exact percentage, so that a small δ never prints as 100%."""
    exact = Context(prec=400)
    return f"{exact.subtract(100, Decimal(repr(float(delta))).scaleb(2)).normalize(exact):f}%"


def with_unit(digits: str, unit: str) -> str:
    return digits + unit if unit in (SHARE, "") else f"{digits} {unit}"


def _rounded(value: float, unit: str, direction: str) -> str:
    # Adding 0.0 takes the sign from −0.0.
    rounded = Context(SIGNIFICANT_DIGITS, direction).create_decimal(Decimal(value + 0.0))
    shown = rounded.scaleb(2) if unit == SHARE else rounded
    return with_unit(f"{shown:,f}" if 1e-6 < abs(shown) < 1e7 or not shown else f"{shown:e}", unit)
