"""Reduces a `transformers` processor to plain data: all that encoding needs, which can be stored and compared."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from data_pipeline.config.multimodal import MediaModel
from data_pipeline.errors import UserError
from data_pipeline.multimodal.lengths import TOKENS_PER_TILE, tiling_of
from data_pipeline.multimodal.samples import AUDIO, IMAGE
from data_pipeline.multimodal.tiling import Grid, Tiling

_CLIP_MEAN, _CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_IDEFICS = ("Idefics3Processor", "SmolVLMProcessor")
_FAMILIES = (*_IDEFICS, "LlavaProcessor")


class Vision(msgspec.Struct, frozen=True):
    tiling: Tiling
    token: str
    tokens_per_tile: int
    spellings: list[tuple[Grid, str]]
    """What stands for an image of each grid, with one `token` for each tile."""
    mean: tuple[float, ...]
    std: tuple[float, ...]


class EncoderSpec(msgspec.Struct, frozen=True):
    tokenizer: str
    """The tokenizer, in the form of `tokenizer.json`."""
    template: str
    special_tokens: dict[str, str]
    """The template's variables."""
    takes_parts: bool
    """The template takes a turn as a list of images and texts, not as one string."""
    bos: int | None
    """Goes first, unless the template puts it there."""
    pad: int
    vision: Vision
    mel_bins: int
    sequence_length: int


def describe_processor(model: MediaModel, location: Path | str) -> EncoderSpec:
    """`location` is where `model.processor` is: a folder or a hub name."""
    import transformers

    transformers.logging.set_verbosity_error()
    try:
        processor = transformers.AutoProcessor.from_pretrained(
            location, revision=model.revision, trust_remote_code=False
        )
    except Exception as error:  # `tokenizers` raises plain Exception.
        raise UserError(
            f"Cannot load a processor from {model.processor}: {' '.join(str(error).split())[:300]}"
        ) from error
    tokenizer = getattr(processor, "tokenizer", processor)
    is_bare = tokenizer is processor
    if not hasattr(tokenizer, "backend_tokenizer") or not (is_bare or type(processor).__name__ in _FAMILIES):
        raise UserError(
            f"{model.processor} has a {type(processor).__name__}. Supported are {', '.join(_FAMILIES)}, "
            "and a tokenizer alone, with `tile_size` and `tokens_per_tile`."
        )
    template = processor.chat_template or tokenizer.chat_template
    if not (template := template.get("default") if isinstance(template, dict) else template) or not tokenizer.eos_token:
        raise UserError(f"{model.processor} needs a chat template and an EOS token.")
    vision = _own_vision(model) if is_bare else _vision_of(processor, model)
    tokenizer.add_tokens([vision.token, AUDIO], special_tokens=True)
    definition = msgspec.json.decode(tokenizer.backend_tokenizer.to_str())
    # A processor adds what its tokenizer would; a tokenizer leaves all to the template.
    adds_bos = not is_bare and tokenizer.encode("a")[0] == tokenizer.bos_token_id
    return EncoderSpec(
        tokenizer=msgspec.json.encode(definition | dict.fromkeys(["truncation", "padding", "post_processor"])).decode(),
        template=template,
        special_tokens={name: token for name, token in tokenizer.special_tokens_map.items() if isinstance(token, str)},
        takes_parts=not is_bare,
        bos=tokenizer.bos_token_id if adds_bos else None,
        pad=tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
        vision=vision,
        mel_bins=model.mel_bins,
        sequence_length=model.sequence_length,
    )


def _own_vision(model: MediaModel) -> Vision:
    tiling = tiling_of(model)
    spellings = [(grid, IMAGE * tiling.count(grid)) for grid in tiling.grids()]
    return Vision(tiling, IMAGE, model.tokens_per_tile or TOKENS_PER_TILE, spellings, _CLIP_MEAN, _CLIP_STD)


def _vision_of(processor: Any, model: MediaModel) -> Vision:
    images, token = processor.image_processor, str(processor.image_token)
    if type(processor).__name__ in _IDEFICS:
        if not model.thumbnail:
            raise UserError(f"{model.processor} expects a thumbnail after its tiles; leave `thumbnail` on.")
        # Its vocabulary names six rows and six columns.
        tiling = replace(tiling_of(model), side=images.max_image_size["longest_edge"], most_across=6)
        spelled = {grid: _with_rows_and_columns(processor, grid) for grid in tiling.grids()}
    else:
        side = (images.crop_size if images.do_center_crop else images.size)["height"]
        tiling = replace(tiling_of(model), side=side, most=model.max_tiles or 1)
        one = processor.replace_image_token({"pixel_values": [np.zeros((3, side, side))]}, 0)
        spelled = {grid: one * tiling.count(grid) for grid in tiling.grids()}
    per_tile = spelled[1, 1].count(token)
    for setting, of_processor in (("tile_size", tiling.side), ("tokens_per_tile", per_tile)):
        if getattr(model, setting) not in (None, of_processor):
            raise UserError(f"{model.processor} has a `{setting}` of {of_processor}; leave that setting out.")
    spellings = [(grid, text.replace(token * per_tile, token)) for grid, text in spelled.items()]
    mean, std = (images.image_mean, images.image_std) if images.do_normalize else ((0.0,) * 3, (1.0,) * 3)
    return Vision(tiling, token, per_tile, spellings, tuple(mean), tuple(std))


def _with_rows_and_columns(processor: Any, grid: Grid) -> str:
    columns, rows = (0, 0) if grid == (1, 1) else grid
    return processor.replace_image_token({"rows": [[rows]], "cols": [[columns]]}, 0)
