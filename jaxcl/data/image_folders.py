"""Class-per-folder images, in a directory or in tar archives."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxcl.data.cache import Contents
from jaxcl.data.class_folders import SPLIT_NAME, Folder, class_names, folder_classes, split_path
from jaxcl.data.containers import Member, is_archive, members
from jaxcl.data.images import SUFFIXES
from jaxcl.data.records import Record, read_records
from jaxcl.errors import InputError
from jaxcl.tables.labels import LabelRule


def is_image(member: Member) -> bool:
    return member.read is not None and member.name.lower().endswith(SUFFIXES)


def has_class_folders(directory: Path) -> bool:
    folders = {_folder(member.name) for member in members(directory) if is_image(member)}
    return len(class_names(folder_classes([folders])[0])) > 1


def read_images(
    containers: Sequence[Path],
    name: str,
    image_size: int | None,
    rule: LabelRule,
    beside: Path | None = None,
) -> Contents:
    """Pools the containers' images. Ids follow their paths, however an archive was packed.

    `beside` is the directory that holds the archives, whose loose images are strays.
    """
    listings = [[(m.name, is_image(m)) for m in members(container)] for container in containers]
    classes = folder_classes(
        [{_folder(file) for file, image in listing if image} for listing in listings]
    )
    strays = [m.name for m in members(beside) if is_image(m)] if beside is not None else []
    for container, listing, tops in zip(containers, listings, classes, strict=True):
        for file, image in listing:
            is_in_a_class = _folder(file) in tops
            could_be_data = (
                is_in_a_class or file.lower().endswith(SUFFIXES) or _packs(container, file)
            )
            strays += [file] * (could_be_data and not (image and is_in_a_class))
    _require_classes(sorted(set().union(*map(class_names, classes))), name)

    def records() -> Iterator[Record]:
        for container, tops in zip(containers, classes, strict=True):
            archive = "" if container.is_dir() else container.name
            splits = {folder: split_path(archive, folder, top) for folder, top in tops.items()}
            for member in filter(is_image, members(container)):
                if (folder := _folder(member.name)) in tops and member.read is not None:
                    # An empty file is a damaged image, and not a record without one.
                    content, label = member.read() or b"\0", tops[folder][-1]
                    yield Record(member.place, content, label, splits[folder], rank=member.name)

    return read_records(records, name, image_size, rule, notes=_describe_strays(strays))


def _folder(file: str) -> Folder:
    return tuple(file.split("/")[:-1])


def _packs(container: Path, file: str) -> bool:
    """Whether this is an archive beside the class folders, which may hold further examples."""
    return "/" not in file and is_archive(container / file)


def _require_classes(names: Sequence[str], source: str) -> None:
    if len(names) < 2 or all(map(SPLIT_NAME.fullmatch, names)):
        found = f"has images only in {' and '.join(names)}" if names else "has no folder of images"
        raise InputError(
            f"{source} {found}. Put each class in its own folder, as in cat/1.jpg and dog/1.jpg, "
            "or in train/cat/1.jpg and so on."
        )


def _describe_strays(strays: list[str]) -> list[str]:
    if not strays:
        return []
    if len(strays) == 1:
        return [f"left out {strays[0]}, which is not an image in a class folder."]
    return [
        f"left out {len(strays):,} files that are not images in a class folder, such as "
        f"{min(strays)}."
    ]
