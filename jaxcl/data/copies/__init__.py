"""The one check that examples are not copies of each other, which would fail premise 1."""

from jaxcl.data.copies.check import Use, check_for_copies
from jaxcl.data.copies.exact import TOLERATED_SHARE

__all__ = ["TOLERATED_SHARE", "Use", "check_for_copies"]
