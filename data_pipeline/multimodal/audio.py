"""Decodes recordings of any rate and number of channels to 16 kHz mono."""

import io
import re

import numpy as np

from data_pipeline.multimodal.extra import needing_the_extra
from data_pipeline.multimodal.samples import SAMPLE_RATE, Dropped, Media

with needing_the_extra():
    import soundfile
    import soxr

_ENDINGS = {"WAV": "wav", "WAVEX": "wav", "RF64": "wav", "FLAC": "flac", "MP3": "mp3", "OGG": "ogg"}
_BLOCK_FRAMES = 1 << 16
# A WAV that was written to a pipe states a length of about 2 or 4 GiB in place of its own.
_UNKNOWN_LENGTH = 0x7FFF0000


def check_audio(content: bytes, max_seconds: float) -> Media:
    """Raises `Dropped`. Decoding stops at `max_seconds`."""
    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            if file.format not in _ENDINGS:
                raise Dropped("unsupported_media", f"is {file.format}, which is not read")
            frames = 0
            while len(block := file.read(_BLOCK_FRAMES, "float32")):
                if (frames := frames + len(block)) > max_seconds * file.samplerate:
                    raise Dropped("oversized_media", f"is longer than {max_seconds:g} seconds")
                if not np.isfinite(block).all():
                    raise Dropped("corrupt_media", "holds values that are not numbers")
            if not frames or _is_cut_short(file, content, frames):
                raise Dropped("corrupt_media", "is cut short" if frames else "holds no sound")
            return Media(content, _ENDINGS[file.format], samples=-(-frames * SAMPLE_RATE // file.samplerate))
    except soundfile.LibsndfileError as error:
        raise Dropped("corrupt_media", f"does not decode: {error.error_string}") from None


def decode_audio(content: bytes, samples: int) -> np.ndarray:
    """float32, of exactly the length that `check_audio` gave."""
    channels, rate = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)
    mono = channels.mean(axis=1)
    mono = (mono if rate == SAMPLE_RATE else soxr.resample(mono, rate, SAMPLE_RATE))[:samples]
    return np.pad(mono, (0, samples - len(mono)))


def _is_cut_short(file: "soundfile.SoundFile", content: bytes, frames: int) -> bool:
    """libsndfile reads what there is, without complaint."""
    if stated := re.search(r"^data : (\d+) \(should be", file.extra_info, re.MULTILINE):
        return int(stated[1]) < _UNKNOWN_LENGTH
    if file.format == "OGG":  # A page's 27th byte counts the bytes after it, which add up to the length of its data.
        page = content[content.rfind(b"OggS\0") :]
        return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    if file.format == "MP3":  # Without such a header, its length is a guess.
        return frames < 0.99 * file.frames and bool(re.search(rb"(Xing|Info)\0\0\0", content))
    return frames < file.frames
