"""Class-per-folder images, in a directory or in tar archives."""

import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxcl.data.cache import Contents
from jaxcl.data.containers import Member, is_archive, members
from jaxcl.data.images import SUFFIXES, Encoded, Survey, decode_all
from jaxcl.data.layout import SPLIT_NAME, Folder, class_names, folder_classes, split_path
from jaxcl.data.numbering import left_out, number_classes
from jaxcl.data.splits import held_out_ids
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
    examples, strays = [], []
    for number, (container, listing) in enumerate(zip(containers, listings, strict=True)):
        archive = "" if container.is_dir() else container.name
        splits = {f: split_path(archive, f, top) for f, top in classes[number].items()}
        for place, (file, image) in enumerate(listing):
            top = classes[number].get(folder := _folder(file))
            if image and top is not None:
                examples.append((file, number, place, splits[folder], top[-1]))
            elif top is not None or file.lower().endswith(SUFFIXES) or _packs(container, file):
                strays.append(file)
    if beside is not None:
        strays += [member.name for member in members(beside) if is_image(member)]

    examples.sort()
    names, every_label, _ = number_classes([label for *_, label in examples], rule, name)
    _require_classes(names, name)
    examples = list(itertools.compress(examples, every_label >= 0))
    labels = every_label[every_label >= 0]
    notes = [*_describe_strays(strays), *left_out(len(every_label) - len(labels))]
    positions = [np.full(len(listing), -1) for listing in listings]
    for position, (_, number, place, *_) in enumerate(examples):
        positions[number][place] = position

    def encoded() -> Iterator[Encoded]:
        for container, listing, wanted in zip(containers, listings, positions, strict=True):
            for member, listed, position in itertools.zip_longest(
                members(container), listing, wanted.tolist()
            ):
                if member is None or (member.name, is_image(member)) != listed:
                    raise InputError(f"{container} changed while it was being read. Run again.")
                if position >= 0 and member.read is not None:
                    yield Encoded(position, member.place, member.read())

    survey = Survey()
    for image_file in encoded():
        survey.add(io.BytesIO(image_file.content), image_file.place)
    shape = survey.shape(image_size)
    rows = decode_all(encoded(), shape, len(labels))
    test_ids = held_out_ids([split for *_, split, _ in examples])
    return Contents(shape, labels, names, rows, notes, test_ids=test_ids)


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
