"""PyTorch's side of `encoders.py`. It imports nothing of jaxcl."""

import functools

import numpy as np

IMAGES_AT_ONCE, TEXTS_AT_ONCE, MAX_TOKENS = 4, 64, 256


@functools.lru_cache(maxsize=1)
def load(folder, reads_texts):
    import transformers

    transformers.logging.set_verbosity_error()
    reader = transformers.AutoTokenizer if reads_texts else transformers.AutoImageProcessor
    return transformers.AutoModel.from_pretrained(folder).eval(), reader.from_pretrained(folder)


def versions():
    import torch
    import transformers

    return f"torch {torch.__version__}, transformers {transformers.__version__}"


def embed(folder, x):
    import torch

    with torch.inference_mode():
        if isinstance(x, list):
            return embed_texts(*load(folder, True), x, TEXTS_AT_ONCE)
        return embed_images(*load(folder, False), x, IMAGES_AT_ONCE)


def embed_images(model, processor, images, at_once):
    """The class tokens of images that have their final size already."""
    options = {"do_resize": False, "do_center_crop": False, "return_tensors": "pt"}
    # DINOv2 always resamples its positions, and takes no such option.
    resample = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
    batches = (list(images[start : start + at_once]) for start in range(0, len(images), at_once))
    outputs = (model(**processor(batch, **options), **resample) for batch in batches)
    return np.concatenate([output.last_hidden_state[:, 0].numpy() for output in outputs])


def embed_texts(model, tokenizer, texts, at_once):
    """As sentence-transformers does, but sorted by the exact number of tokens, to pad the least."""
    import torch

    ids = tokenizer(texts, truncation=True, max_length=MAX_TOKENS)["input_ids"]
    order, rows = np.argsort(list(map(len, ids))), []
    for start in range(0, len(texts), at_once):
        some = [ids[place] for place in order[start : start + at_once]]
        batch = tokenizer.pad({"input_ids": some}, return_tensors="pt")
        real = batch["attention_mask"][..., None]
        means = (model(**batch).last_hidden_state * real).sum(1) / real.sum(1)
        rows.append(torch.nn.functional.normalize(means).numpy())
    return np.concatenate(rows)[np.argsort(order)]
