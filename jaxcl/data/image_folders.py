"""Class-per-folder images, in a directory or in tar archives."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxcl.data.cache import cached, fingerprint_files
from jaxcl.data.containers import Member, is_archive, members
from jaxcl.data.contents import Contents, Request
from jaxcl.data.images import SUFFIXES, Record, read_records
from jaxcl.errors import InputError

SPLIT_NAME = re.compile(
    r"(.*[-_. ])?(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval)([-_ ]?(set|data|images)|\d+)?",
    re.IGNORECASE,
)

Folder = tuple[str, ...]
"""The names of the folders on the way down to a file."""


def has_class_folders(directory: Path) -> bool:
    folders = {_folder(member.name) for member in members(directory) if _is_image(member)}
    return len(_names(*_class_folders([folders]))) > 1


def read_image_folders(containers: Sequence[Path], request: Request) -> Contents:
    """Pools the containers' images. Ids follow their paths, however an archive was packed."""
    path = request.path
    files = (member.place for member in members(path)) if path.is_dir() else [path]
    identity, fingerprint = f"{path} {request.image_size}", fingerprint_files(files)
    return cached(
        request.name, identity, f"{fingerprint} {request.rule}", lambda: _read(containers, request)
    )


def _read(containers: Sequence[Path], request: Request) -> Contents:
    listings = [[(m.name, _is_image(m)) for m in members(container)] for container in containers]
    classes = _class_folders([{_folder(f) for f, image in each if image} for each in listings])
    if len(names := sorted(_names(*classes))) < 2 or all(map(SPLIT_NAME.fullmatch, names)):
        found = f"has images only in {' and '.join(names)}" if names else "has no folder of images"
        raise InputError(
            f"{request.name} {found}. Put each class in its own folder, as in cat/1.jpg and "
            "dog/1.jpg, or in train/cat/1.jpg and so on."
        )
    # Loose images beside archives are strays, and so are archives beside class folders.
    beside = () if request.path in containers else members(request.path)
    strays = [member.name for member in beside if _is_image(member)]
    for container, listing, tops in zip(containers, listings, classes, strict=True):
        for file, is_image in listing:
            if _folder(file) in tops:
                strays += [] if is_image else [file]
            elif file.lower().endswith(SUFFIXES) or _packs(container, file):
                strays.append(file)

    def records() -> Iterator[Record]:
        for container, tops in zip(containers, classes, strict=True):
            archive = "" if container.is_dir() else container.name
            splits = {folder: _split_path(archive, folder, top) for folder, top in tops.items()}
            for member in filter(_is_image, members(container)):
                if (folder := _folder(member.name)) in tops and member.read is not None:
                    # An empty file is a damaged image, and not a record without one.
                    content, label = member.read() or b"\0", tops[folder][-1]
                    yield Record(member.place, content, label, splits[folder], rank=member.name)

    return read_records(records, request, notes=[_stray_note(strays)] if strays else [])


def _packs(container: Path, file: str) -> bool:
    return "/" not in file and is_archive(container / file)


def _stray_note(files: list[str]) -> str:
    which = f"{len(files):,} files, such as " * (len(files) > 1) + min(files)
    return f"left out {which}: only images in a class folder are read."


def _is_image(member: Member) -> bool:
    return member.read is not None and member.name.lower().endswith(SUFFIXES)


def _folder(file: str) -> Folder:
    return tuple(file.split("/")[:-1])


def _class_folders(containers: Sequence[set[Folder]]) -> list[dict[Folder, Folder]]:
    """For each container, the class folder of each folder that holds images. Strays get none.

    The classes are the first level at which folders differ, or the level below if that one is
    made of splits such as `train` and `val`.
    """
    splits = [[_classes(*split) for split in _splits(folders)] for folders in containers]
    names = [_names(classes) for container in splits for classes in container]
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


def _names(*classes: dict[Folder, Folder]) -> set[str]:
    return {top[-1] for each in classes for top in each.values()}


def _split_path(archive: str, folder: Folder, top: Folder) -> str:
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
    if any(len(_names(_classes(*split))) > 1 for split in splits):
        return splits
    return [(folders, depth)]


def _classes(folders: set[Folder], depth: int) -> dict[Folder, Folder]:
    depth = _below_wrappers(folders, depth)
    return {folder: folder[: depth + 1] for folder in folders if len(folder) > depth}
