"""Which folder on an image's path names its class."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

SPLIT_NAME = re.compile(
    r"(.*[-_. ])?(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval)([-_ ]?(set|data|images)|\d+)?",
    re.IGNORECASE,
)

Folder = tuple[str, ...]
"""The names of the folders on the way down to a file."""


def folder_classes(containers: Sequence[Iterable[Folder]]) -> list[dict[Folder, Folder]]:
    """For each container, the class folder of each folder that holds images. Strays get none.

    The classes are the first level at which folders differ, or the level below if that one is
    made of splits such as `train` and `val`.
    """
    splits = [[_classes(*split) for split in _splits(set(folders))] for folders in containers]
    names = [class_names(classes) for container in splits for classes in container]
    known = set().union(*(found for found in names if len(found) > 1))
    # A split with one folder, such as val/images, has no labels unless that is a known class.
    return [
        {
            folder: top
            for classes in container
            for folder, top in classes.items()
            if top[-1] in known or not known
        }
        for container in splits
    ]


def class_names(classes: dict[Folder, Folder]) -> set[str]:
    return {top[-1] for top in classes.values()}


def split_path(archive: str, folder: Folder, top: Folder) -> str:
    """The names around the class folder `top` that may tell its images' split, the surest last."""
    return "/".join([archive, *filter(SPLIT_NAME.fullmatch, folder[len(top) :]), *top[:-1]])


def _below_wrappers(folders: set[Folder], depth: int) -> int:
    """The first depth, from `depth` on, that is not one folder wrapped around others."""
    while len({f[depth] for f in folders if len(f) > depth}) == 1 and any(
        len(f) > depth + 1 for f in folders
    ):
        depth += 1
    return depth


def _splits(folders: set[Folder]) -> list[tuple[set[Folder], int]]:
    """The folders of each split, and the depth at which its contents start."""
    depth = _below_wrappers(folders, 0)
    by_name: dict[str, set[Folder]] = defaultdict(set)
    for folder in folders:
        if len(folder) > depth + 1 and SPLIT_NAME.fullmatch(folder[depth]):
            by_name[folder[depth]].add(folder)
    splits = [(split, depth + 1) for split in by_name.values()]
    # A folder called `train` that holds no classes is a class itself.
    if any(len(class_names(_classes(*split))) > 1 for split in splits):
        return splits
    return [(folders, depth)]


def _classes(folders: set[Folder], depth: int) -> dict[Folder, Folder]:
    depth = _below_wrappers(folders, depth)
    return {folder: folder[: depth + 1] for folder in folders if len(folder) > depth}
