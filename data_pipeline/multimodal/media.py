"""Reads a media file, and checks it by decoding it."""

from pathlib import Path

from data_pipeline.config.multimodal import MediaSource
from data_pipeline.multimodal.fields import excerpt
from data_pipeline.multimodal.listing import AUDIO_ENDINGS, ending_of
from data_pipeline.multimodal.samples import Dropped, Media
from data_pipeline.readers import remote

_AUDIO_STARTS = (b"fLaC", b"OggS", b"ID3", b"\xff\xfb")


def read_media(folder: str, name: str) -> bytes:
    if not remote.is_url(folder):
        return Path(folder, name).read_bytes()
    with remote.reaching(f"{folder}/{name}"):
        store, path = remote.connect(folder)
        return store.cat_file(f"{path.rstrip('/')}/{name}")


def check_media(source: MediaSource, name: str, content: bytes) -> Media:
    """Raises `Dropped`."""
    try:
        if ending_of(name) in AUDIO_ENDINGS or content.startswith(_AUDIO_STARTS) or content[8:12] == b"WAVE":
            from data_pipeline.multimodal.audio import check_audio

            return check_audio(content, source.max_seconds)
        from data_pipeline.multimodal.images import check_image

        return check_image(content, source.max_pixels)
    except Dropped as dropped:
        raise Dropped(dropped.reason, f"{excerpt(name)} {dropped.problem}") from None
