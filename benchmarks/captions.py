"""Sends an image folder through the pipeline and a real vision-language model, with true and with swapped captions.

python -m benchmarks.captions [FOLDER] [--model NAME] [--max-tiles N]

FOLDER has a `metadata.jsonl` with `file_name` and `text`. Without it, six shapes are drawn.
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from transformers import AutoModelForImageTextToText

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.multimodal.batches import model_inputs
from data_pipeline.multimodal.loader import media_loader
from data_pipeline.stages.build import open_build
from data_pipeline.stages.chain import build_asset

SHAPES = {
    "red circle": 99,
    "blue square": 4,
    "green triangle": 3,
    "black circle": 99,
    "yellow square": 4,
    "pink triangle": 3,
}


def draw_shapes(folder):
    for name, corners in SHAPES.items():
        image = Image.new("RGB", (400, 400), "white")
        ImageDraw.Draw(image).regular_polygon((200, 200, 150), corners, fill=name.split()[0])
        image.save(folder / f"{name}.png")
        yield {"file_name": f"{name}.png", "text": f"A {name} on a white background."}


def losses(model, settings, records, folder, work):
    """Of each record, in nats a labelled token, from packed batches."""
    (work / "captions.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    source = {"kind": "multimodal", "path": f"{work}/captions.jsonl", "media_path": str(folder), "model": settings}
    pipeline = Pipeline(output=f"{work}/out", tokenizer={"name": "unused"}, sources={"pictures": source})
    with open_build(pipeline, "pictures") as source:
        dataset = build_asset(source, "energon_dataset")
    found = {}
    for batch in media_loader(work / "out" / dataset.energon):
        with torch.no_grad():
            logits = model(**model_inputs(batch, model.config.model_type)).logits[0]
        each = torch.nn.functional.cross_entropy(logits, batch["shift_labels"][0], reduction="none")
        for key, start, stop in zip(batch["keys"][0], batch["cu_seqlens"], batch["cu_seqlens"][1:], strict=False):
            found[key] = each[start:stop].sum() / batch["loss_mask"][0, start:stop].sum()
    return torch.stack([found[key] for key in sorted(found)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--max-tiles", type=int, default=1)
    flags = parser.parse_args()
    model = AutoModelForImageTextToText.from_pretrained(flags.model, dtype=torch.float32, use_safetensors=True)
    settings = {"processor": flags.model, "max_tiles": flags.max_tiles, "sequence_length": 640}
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        folder = flags.folder.absolute() if flags.folder else work
        true = list(map(json.loads, (folder / "metadata.jsonl").open()) if flags.folder else draw_shapes(work))
        # Each caption gets the picture before its own.
        swapped = [record | {"file_name": true[at - 1]["file_name"]} for at, record in enumerate(true)]
        own, other = (losses(model, settings, records, folder, work) for records in (true, swapped))
    print(
        f"True captions: {own.mean():.2f}. Swapped: {other.mean():.2f}. Lower for {(own < other).sum()} of {len(own)}."
    )
