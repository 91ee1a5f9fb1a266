"""jaxcl's transformers against PyTorch's `transformers`: the same embeddings, and how fast.

It needs `pip install torch transformers`, which run in a process of their own. The exit status is 1
if any value of an embedding differs by more than 1e-3.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from peers import pytorch_encoders as peer
from PIL import Image, ImageOps

TOLERANCE = 1e-3
# Pixels, and how many photographs are compared. The first size is the encoder's own, and is timed.
SIZES = {"dinov2": {224: 4, 112: 4, 518: 2}, "vit": {224: 4, 160: 4}, "minilm": {None: 200}}
# Whole batches on both sides, for each of two cores.
TIMED = {"dinov2": 32, "vit": 12, "minilm": 1000}


def photographs(folder, size, count):
    """Crops that all differ, since jaxcl computes equal examples once."""
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".jpeg"))
    crops = []
    for number in range(count):
        with Image.open(paths[number % len(paths)]) as image:
            crops.append(ImageOps.fit(image.convert("RGB"), (size, size), bleed=number / count / 4))
    return np.stack(crops)


def examples(arguments, size, count):
    from jaxcl.data.text_tables import read_texts

    if size is not None:
        return photographs(arguments.images, size, count)
    texts = dict.fromkeys(text.lower() for text in read_texts(arguments.texts, "text"))
    return np.random.default_rng(0).permutation(list(texts))[:count].tolist()


def our_embeddings(name, x, size):
    import jaxcl

    make = jaxcl.data.from_texts if isinstance(x, list) else jaxcl.data.from_arrays
    return jaxcl.with_features(make(x, np.arange(len(x)) % 2), name, resolution=size).x


def our_job(name, x):
    """What `with_features` does once it has read the weights, with nothing cached."""
    from jaxcl.features.extraction import extract
    from jaxcl.features.networks import image_extractor, of_images, of_tokens
    from jaxcl.models.encoders.reading import read_encoder
    from jaxcl.models.encoders.tokens import tokenise

    encoder = read_encoder(name)

    def tokens():
        return tokenise(encoder.source, x, None, peer.MAX_TOKENS)

    if isinstance(x, list):
        extraction = of_tokens(name, encoder, tokens())._replace(identity=None)
        return lambda: (tokens(), extract(extraction, name))
    extraction = of_images(name, image_extractor(encoder), x)._replace(identity=None)
    return lambda: extract(extraction, name)


def seconds(clock, function, *arguments):
    start = getattr(time, clock)()
    function(*arguments)
    return getattr(time, clock)() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--images", type=Path, required=True, help="a folder of JPEG photographs")
    add("--texts", type=Path, required=True, help="a table with a column called text")
    add("--only", choices=SIZES, nargs="+", default=list(SIZES))
    add("--rounds", type=int, default=3, help="of timing, in which the two sides take turns")
    add("--cpu-time", action="store_true", help="in place of the clock, on a busy machine")
    arguments = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as os.environ["JAXCL_CACHE"],
        ProcessPoolExecutor(1, spawn) as process,
    ):
        return compare(arguments, lambda *call: process.submit(*call).result())


def compare(arguments, in_peer):
    import jax

    from jaxcl.models.encoders.source import find
    from jaxcl.models.files import CONFIG

    jax.config.update("jax_default_matmul_precision", "highest")
    clock, parity, speed = "process_time" if arguments.cpu_time else "perf_counter", [], []
    for name in arguments.only:
        folder = str(find(name).files.path(CONFIG).parent)
        for size, count in SIZES[name].items():
            x = examples(arguments, size, count)
            # Long texts too, of which one is cut short. PyTorch pads the others to their length.
            x = x if size else [*x, " ".join(x[:12]), " ".join(x[:60])]
            ours, theirs = our_embeddings(name, x, size), in_peer(peer.embed, folder, x)
            inputs = f"{len(x)} images of {size} pixels" if size else f"{len(x)} texts"
            parity.append((name, inputs, abs(theirs).max(), abs(ours - theirs).max()))
        if arguments.rounds:
            x = examples(arguments, next(iter(SIZES[name])), TIMED[name])
            job = our_job(name, x)
            rounds = [
                (seconds(clock, job), in_peer(seconds, clock, peer.embed, folder, x))
                for _ in range(arguments.rounds)
            ]
            rates = (len(x) / statistics.median(side) for side in zip(*rounds, strict=True))
            speed.append((name, *rates, sorted(theirs / ours for ours, theirs in rounds)))

    print(f"jax {jax.__version__}, {in_peer(peer.versions)}\n")
    print("| Encoder | Inputs | Largest value | Largest difference |\n| --- | --- | --- | --- |")
    for name, inputs, largest, difference in parity:
        print(f"| `{name}` | {inputs} | {largest:.2g} | {difference:.1e} |")
    print("\n| Encoder | jaxcl, a second | PyTorch, a second | Ratio (least to most) |")
    print("| --- | --- | --- | --- |")
    for name, ours, theirs, ratios in speed:
        ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"| `{name}` | {ours:.3g} | {theirs:.3g} | {ratio} |")
    return int(not all(difference <= TOLERANCE for *_, difference in parity))


if __name__ == "__main__":
    sys.exit(main())
