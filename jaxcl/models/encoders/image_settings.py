"""How a checkpoint asks images to be prepared, as its processor in `transformers` prepares them."""

from typing import Any, NamedTuple

from jaxcl.errors import require_count
from jaxcl.models.encoders.network import Framing
from jaxcl.models.files import PREPROCESSOR, Files

DINOV2_RESOLUTION = 224
"""It stores positions for 518 pixels, at which it was trained only briefly."""
MAX_RESOLUTION = 1120
FILTERS = {0: "nearest", 1: "lanczos3", 2: "linear", 3: "cubic"}
"""By Pillow's numbers."""
PROCESSORS = {"vit": "ViT", "dinov2": "Bit"}
UNDERSTOOD = ("do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_convert_rgb")
SHOWN_WHOLE = {
    "facebook/dinov2-small": Framing(256, 224, "cubic"),
    "google/vit-base-patch16-224": Framing((224, 224), None, "linear"),
}
"""The built-in encoders have a default `resolution` of jaxcl's, in place of these."""


class ImageSettings(NamedTuple):
    """The defaults are those of a checkpoint that states nothing."""

    brightest: float = 1.0
    """What a pixel of 255 is rescaled to."""
    normalises: bool = True
    framing: Framing | None = None
    """`None` scales the whole image to the model's own side."""


def own_side(config: dict[str, Any]) -> int:
    return DINOV2_RESOLUTION if config["model_type"] == "dinov2" else config["image_size"]


def image_settings(files: Files, config: dict[str, Any], published: str | None) -> ImageSettings:
    processor = files.json(PREPROCESSOR)
    others = (name for name in processor if name.startswith("do_") and name not in UNDERSTOOD)
    files.require(processor, dict.fromkeys([*others, "auto_map"]), PREPROCESSOR)
    factor = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    if not factor > 0:
        raise ValueError("rescale_factor")
    side, framing = own_side(config), _framing(files, processor, config)
    is_whole = framing in (Framing((side, side), None, "cubic"), SHOWN_WHOLE.get(published or ""))
    normalises = bool(processor.get("do_normalize", True))
    return ImageSettings(float(f"{255 * factor:.7g}"), normalises, None if is_whole else framing)


def _framing(files: Files, processor: dict[str, Any], config: dict[str, Any]) -> Framing:
    kind = processor.get("image_processor_type") or processor.get("feature_extractor_type")
    kind = kind or PROCESSORS[config["model_type"]]
    if not kind.startswith(("ViTImage", "ViTFeature", "BitImage")) and kind not in ("ViT", "Bit"):
        raise files.refusal(f"the image processor {kind}")
    # Without a size, the model's own is taken, and none of the processor's other defaults.
    is_bit, is_vit = ("size" in processor and kind.startswith(name) for name in ("Bit", "ViT"))
    side = own_side(config)

    size, crop = None, None
    if processor.get("do_resize", True):
        stated = processor.get("size", side)
        size = _size(files, "size", {"shortest_edge": stated} if is_bit else None, stated)
    if processor.get("do_center_crop", is_bit):
        crop = _size(files, "crop_size", None, processor.get("crop_size", side))
    if isinstance(last := crop or size, tuple) and last[0] != last[1]:
        raise files.refusal(f"a {'crop_size' if crop else 'size'} of {last}, which is not square")
    if (resample := processor.get("resample", 2 if is_vit else 3)) not in FILTERS:
        raise files.refusal(f"resample = {resample} in {PREPROCESSOR}")
    return Framing(size, crop[0] if isinstance(crop, tuple) else crop, FILTERS[resample])


def _size(files: Files, name: str, if_number: Any, stated: Any) -> int | tuple[int, int]:
    """A height and a width, or the shorter side."""
    if isinstance(stated, int):
        stated = if_number or [stated, stated]
    if isinstance(stated, list):
        stated = dict(zip(("height", "width"), stated, strict=True))
    sides = {key: side for key, side in stated.items() if side is not None}
    if sides.keys() not in ({"height", "width"}, {"shortest_edge"}):
        raise files.refusal(f"{name} = {stated} in {PREPROCESSOR}")
    for side in sides.values():
        require_count(f"{name} of {files.name}", side, maximum=2 * MAX_RESOLUTION)
    return sides.get("shortest_edge") or (sides["height"], sides["width"])
