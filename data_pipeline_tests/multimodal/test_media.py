"""Images and recordings as they come."""

import io
import sys

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from data_pipeline.config.multimodal import MediaSource
from data_pipeline.errors import UserError
from data_pipeline.multimodal.audio import decode_audio
from data_pipeline.multimodal.images import decode_image
from data_pipeline.multimodal.media import check_media
from data_pipeline.multimodal.samples import Dropped
from data_pipeline.multimodal.tiles import cut_tiles
from data_pipeline.multimodal.tiling import Tiling
from data_pipeline_tests.multimodal.drawing import picture, saved, tone

SOURCE = MediaSource(kind="multimodal", path="any")


def distance(one, other):
    return np.abs(np.asarray(one, float) - np.asarray(other, float)).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_turned_upright(kind, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    content = saved(picture(256, 128), kind, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert check_media(SOURCE, "a.jpg", content).size == upright.size == ((128, 256) if orientation > 4 else (256, 128))
    size = (upright.width // 4, upright.height // 4)
    assert distance(decode_image(content, size).resize(size), upright.resize(size)) < 4


@pytest.mark.parametrize(("mode", "kind"), [("CMYK", "JPEG"), ("P", "GIF"), ("RGBA", "PNG"), ("RGB", "BMP")])
def test_colours_survive_any_mode(mode, kind):
    image = picture().quantize() if mode == "P" else picture().convert(mode)
    assert distance(decode_image(saved(image, kind), (64, 48)), picture()) < 6


def test_a_large_jpeg_is_decoded_small_and_keeps_its_shape():
    assert decode_image(saved(picture(801, 403)), (50, 50)).size == (101, 51)


def test_grey_of_8_and_16_bits():
    grey = picture().convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    for image in (grey, deep, grey.convert("LA")):
        assert distance(decode_image(saved(image, "PNG"), (64, 48)), grey.convert("RGB")) == 0


def test_what_is_transparent_becomes_white():
    contents = [saved(Image.new(mode, (8, 8)), "PNG") for mode in ("RGBA", "LA")]
    for content in [*contents, saved(Image.new("P", (8, 8)), "GIF", transparency=0)]:
        assert np.asarray(decode_image(content, (8, 8))).min() == 255


def test_grids_are_megatrons():
    sizes = [(448, 448), (800, 600), (1000, 1000), (300, 900), (1920, 1080)]
    grids = [Tiling().grid_for(*size) for size in sizes]
    assert grids == [(1, 1), (3, 2), (2, 2), (1, 3), (2, 1)]
    assert list(map(Tiling().count, grids)) == [1, 7, 5, 4, 3]
    assert Tiling(rule="area").grid_for(1920, 1080) == (3, 2)


@settings(max_examples=40)
@given(st.integers(8, 700), st.integers(8, 700), st.integers(1, 12))
def test_tiles_are_those_of_transformers(width, height, most):
    from transformers import GotOcr2ImageProcessorPil

    content, tiling = saved(picture(width, height), quality=95, subsampling=0), Tiling(side=32, most=most)
    options = {"size": {"height": 32, "width": 32}, "crop_to_patches": True, "max_patches": most}
    processor = GotOcr2ImageProcessorPil(do_rescale=False, do_normalize=False, **options)
    theirs = np.asarray(processor(Image.open(io.BytesIO(content))).pixel_values).transpose(0, 2, 3, 1)
    ours = cut_tiles(content, tiling.grid_for(width, height), tiling)
    assert ours.shape == theirs.shape
    assert distance(ours, theirs) < 1.5


@pytest.mark.parametrize(
    ("rate", "channels", "kind"), [(8_000, 1, "WAV"), (44_100, 2, "FLAC"), (48_000, 6, "OGG"), (22_050, 2, "MP3")]
)
def test_a_tone_keeps_its_pitch_length_and_loudness(rate, channels, kind):
    content = tone(1, rate, channels, 1000, kind)
    wave = decode_audio(content, check_media(SOURCE, f"a.{kind}", content).samples)
    assert wave.shape == (16_000,)
    assert np.abs(np.fft.rfft(wave)).argmax() == 1000
    assert wave.std() == pytest.approx(0.4 / 2**0.5, rel=0.2)


def test_channels_are_averaged():
    soundfile.write(buffer := io.BytesIO(), np.tile([0.5, 0.0], (100, 1)), 16_000, format="WAV")
    assert decode_audio(buffer.getvalue(), 100).tolist() == [0.25] * 100


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "WAV", "FLAC", "OGG", "MP3"])
def test_a_file_that_is_cut_short_is_corrupt(kind):
    whole = tone(20, kind=kind) if kind in ("WAV", "FLAC", "OGG", "MP3") else saved(picture(300, 200), kind)
    assert check_media(SOURCE, f"a.{kind}", whole).content == whole
    for size in (0, 20, len(whole) // 2, len(whole) * 9 // 10):
        with pytest.raises(Dropped) as caught:
            check_media(SOURCE, f"a.{kind}", whole[:size])
        assert caught.value.reason == "corrupt_media"


def test_a_wav_from_a_pipe_is_whole():
    content = tone(1)
    assert check_media(SOURCE, "a.wav", content[:40] + b"\xff" * 4 + content[44:]).samples == 16_000


@pytest.mark.parametrize("kind", ["zTXt", "iTXt", "iCCP", "many"])
def test_a_png_loses_only_the_notes_that_pillow_refuses(kind):
    def png(size):
        (notes := PngInfo()).add_text("title", "kept", zip=True)
        if size and kind in ("zTXt", "iTXt"):
            (notes.add_text if kind == "zTXt" else notes.add_itxt)("comment", "x" * size, zip=True)
        for number in range(size // 30_000 if kind == "many" else 0):
            notes.add_text(f"note {number}", "x" * 1_000_000, zip=True)
        return saved(picture(), "PNG", pnginfo=notes, icc_profile=b"x" * size if kind == "iCCP" else None)

    assert check_media(SOURCE, "a.png", png(1 << 20)).content == png(1 << 20)
    with pytest.raises(ValueError, match="MAX_TEXT"):
        Image.open(io.BytesIO(png(2_100_000)))
    kept = Image.open(io.BytesIO(check_media(SOURCE, "a.png", png(2_100_000)).content))
    assert kept.info["title"] == "kept" and distance(kept, picture()) == 0


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    content = tone()
    monkeypatch.setitem(sys.modules, "soxr", None)
    monkeypatch.delitem(sys.modules, "data_pipeline.multimodal.audio")
    with pytest.raises(UserError, match=r'need soxr: .* pip install "\.\[multimodal\]"'):
        check_media(SOURCE, "a.wav", content)
