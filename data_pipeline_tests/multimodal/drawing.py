"""Pictures, sounds and folders of them, made on the spot."""

import io
import json
import tarfile

import numpy as np
import soundfile
from PIL import Image


def picture(width=64, height=48, seed=0):
    """Smooth, and unlike any of its turns and mirror images."""
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def saved(image, kind="JPEG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def jpeg(seed=0, width=64, height=48):
    return saved(picture(width, height, seed))


def tone(seconds=1.0, rate=16_000, channels=1, pitch=440, kind="WAV"):
    wave = 0.4 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)
    soundfile.write(buffer := io.BytesIO(), np.tile(wave[:, None], channels), rate, format=kind)
    return buffer.getvalue()


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def turns(*values):
    return [{"from": ("human", "gpt")[number % 2], "value": value} for number, value in enumerate(values)]


def captioned(count, first=0, folder=""):
    """A Hugging Face image folder, with the captions in another order than the files."""
    numbers = range(first, first + count)
    records = [{"file_name": f"{number}.jpg", "text": f"picture {number}"} for number in reversed(numbers)]
    return {f"{folder}{number}.jpg": jpeg(number) for number in numbers} | {f"{folder}metadata.jsonl": lines(records)}


def tar(members, mode="w"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.size = len(content := content.encode() if isinstance(content, str) else content)
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()
