"""Finds the Parquet files of one data set, in the layouts of Hugging Face's repositories."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from jaxcl.data.containers import members
from jaxcl.data.splits import split_kind
from jaxcl.errors import InputError

SUFFIXES = (".parquet", ".pq")
NUMBERED = re.compile(r"(.*)-\d+-of-(\d+)\b.*")
REPOSITORY_PREFIX = "datasets--"


class Shard(NamedTuple):
    name: str
    """Its path inside the source, which tells its split."""
    path: Path


def find_shards(source: Path) -> list[Shard]:
    """The file itself or those in the folder: the training split's first, and then by path."""
    if not source.is_dir():
        return [Shard(source.name, source)] if _is_parquet(source) else []
    found = [m for m in members(source) if m.name.lower().endswith(SUFFIXES)]
    shards = [Shard(member.name, Path(member.place)) for member in found]
    return sorted(shards, key=lambda shard: (split_kind(shard.name) != "train", shard.name))


def _is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    # A file in a snapshot links to a blob, whose name is only a hash.
    try:
        with path.open("rb") as file:
            return path.name.lower().endswith(SUFFIXES) or file.read(4) == b"PAR1"
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def require_one_configuration(shards: list[Shard], source: str) -> None:
    """A repository's configurations often hold the same images, so they are never pooled."""
    if len(folders := sorted({_configuration(shard) for shard in shards})) > 1:
        raise InputError(
            f"{source} holds the Parquet files of several data sets, in "
            f"{', '.join(folder or '.' for folder in folders)}. Give the folder of one."
        )


def _configuration(shard: Shard) -> str:
    folders = shard.name.split("/")[:-1]
    # In `extra/0000.parquet`, only the folder can be the split, whatever it is called.
    if folders and (split_kind(folders[-1]) or shard.path.stem.isdigit()):
        folders.pop()
    return "/".join(folders)


def describe_missing(shards: list[Shard]) -> list[str]:
    """A note on each split that has fewer files than their names say."""
    matches = (NUMBERED.fullmatch(shard.name) for shard in shards)
    counts = Counter((match[1], int(match[2])) for match in matches if match)
    return [
        f"found only {count:,} of the {total:,} files of {split}."
        for (split, total), count in counts.items()
        if count < total
    ]


def repository_title(source: Path) -> str:
    """The parts of the path that may name the data set, which a shard's own name does not."""
    repositories = [part for part in source.parts if part.startswith(REPOSITORY_PREFIX)]
    return " ".join(repositories or source.parts[-2 if source.is_dir() else -3 :])
