"""Arrow imports pandas wherever it is installed, which takes as long as a brief command does."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("pandas is hidden from this command", name=name)


@contextmanager
def without_pandas() -> Iterator[None]:
    """Arrow has no option for this, but works as well where pandas cannot be found."""
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
