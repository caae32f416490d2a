"""Decodes images of any mode to upright RGB, at no higher a resolution than is wanted."""

import io
import warnings

import numpy as np

from data_pipeline.multimodal.extra import needing_the_extra
from data_pipeline.multimodal.png import without_oversized_notes
from data_pipeline.multimodal.samples import Dropped, Media

with needing_the_extra():
    from PIL import ExifTags, Image, UnidentifiedImageError

# No other decoder sees a file: some of Pillow's start programs.
_ENDINGS = {"JPEG": "jpg", "PNG": "png", "WEBP": "webp", "GIF": "gif", "BMP": "bmp", "TIFF": "tiff"}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)


def check_image(content: bytes, max_pixels: int) -> Media:
    """Raises `Dropped`. The size is checked before any pixel is decoded."""
    try:
        content = without_oversized_notes(content)
        with warnings.catch_warnings(action="ignore"):
            image = _open(content)
            if image.width * image.height > max_pixels:
                raise Image.DecompressionBombError
            orientation = _orientation(image)
            size = _turned(image.size, orientation)
            image.draft(None, (1, 1))  # A JPEG is still read to its end.
            _rgb(image.crop((0, 0, 1, 1)))  # Decodes all of it, and converts no more than shows that it can.
    except Image.DecompressionBombError:
        raise Dropped("oversized_media", f"has more than {max_pixels:,} pixels") from None
    except UnidentifiedImageError:
        raise Dropped("corrupt_media", f"is none of {', '.join(_ENDINGS)}") from None
    except MemoryError:
        raise
    except Exception as error:  # Each decoder has its own.
        raise Dropped("corrupt_media", f"does not decode: {error}") from None
    # A camera's JPEG with a preview inside is an MPO to Pillow.
    return Media(content, _ENDINGS.get(image.format or "", "jpg"), size)


def decode_image(content: bytes, wanted: tuple[int, int]) -> Image.Image:
    """Upright, in RGB on white. A JPEG is decoded at a half, a quarter or an eighth if that covers `wanted`."""
    image = _open(content)
    orientation = _orientation(image)
    drafted = image.draft(None, _turned(wanted, orientation))
    image = _rgb(image)
    if drafted and drafted[1][2:] != image.size:  # Its last row or column is only a part of a pixel.
        image = image.resize(image.size, Image.Resampling.BICUBIC, box=drafted[1])
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def _open(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=list(_ENDINGS))


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError):  # Broken metadata does not spoil the pixels.
        return 1


def _turned(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation in _SIDEWAYS else size


def _rgb(image: Image.Image) -> Image.Image:
    image.load()
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white, or to black.
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode.startswith("I;16") else max(float(values.max()), 1)
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")
