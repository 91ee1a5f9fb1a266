"""Writers of small data files, by each format's specification."""

import io
import struct
import tarfile

import numpy as np
from PIL import Image


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def encode(image, file_format="PNG", **options):
    file = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file, file_format, **options)
    return file.getvalue()


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def cifar_records(images, *labels):
    """Each record is its labels, then the red, green and blue planes."""
    return b"".join(
        bytes(map(int, own)) + b"".join(image[:, :, channel].tobytes() for channel in range(3))
        for image, *own in zip(images, *labels, strict=True)
    )


def cifar10_files(images, labels):
    names = [*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]
    parts = zip(names, np.split(images, 6), np.split(labels, 6), strict=True)
    files = {name: cifar_records(x, y) for name, x, y in parts}
    files["batches.meta.txt"] = "\n".join("abcdefghij").encode() + b"\n\n"
    return {f"cifar-10-batches-bin/{name}": content for name, content in files.items()}


def write_folder(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_archive(path, files, extra=()):
    compression = {".gz": "gz", ".tgz": "gz", ".bz2": "bz2", ".xz": "xz"}.get(path.suffix, "")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, f"w:{compression}", format=tarfile.GNU_FORMAT) as archive:
        for entry in extra:
            archive.addfile(entry)
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path
