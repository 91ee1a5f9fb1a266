"""The one check that examples are not copies of each other, which would fail premise 1."""

from jaxcl.data.copies.check import TOLERATED_SHARE, Use, check_for_copies

__all__ = ["TOLERATED_SHARE", "Use", "check_for_copies"]
