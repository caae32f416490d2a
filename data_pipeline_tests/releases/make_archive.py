"""Writes the archive of small projects that pins a release. Run it in a checkout of that release:

python path/to/make_archive.py 0.3.0.tar.xz
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.retro import save_random_encoder
from data_pipeline_tests import tiny
from data_pipeline_tests.multimodal import drawing, models
from data_pipeline_tests.project import Project

ENCODER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SCORING = {"model": "./model", "window": 64, "precision": "fp32"}


def everything(folder):
    """Scored and curated, with exports, Retro and a multimodal source."""
    project = Project(folder, tiny.save_model(folder / "model"))
    save_random_encoder(folder / "encoder", vocabulary=400, initializer_range=0.1, **ENCODER)
    (models.save_llava(folder / "processor") / "model.safetensors").unlink()
    web, wiki = tiny.texts(30, longest=80), tiny.texts(16, seed=1, longest=80)
    project.write("a.jsonl", [*web[:20], web[0], "", "Write to jo@firm.org about " + web[1][:40]])
    project.write("b.jsonl", [*web[20:], max(wiki[1::2], key=len) + " again"])
    project.write("a.jsonl", [{"text": text, "stars": 1 + n % 2 * 2 + n % 3} for n, text in enumerate(wiki)], "wiki")
    project.write("quiz.jsonl", [max(web, key=len)], "evals")
    for name, content in drawing.captioned(6).items():
        (folder / "raw/photos").mkdir(exist_ok=True)
        (folder / "raw/photos" / name).write_bytes(content.encode() if isinstance(content, str) else content)
    curation = {"personal_data": True, "language": True, "gopher_repetition": True}
    curation |= {"decontaminate": {"paths": "raw/evals"}, "near_duplicates": {"priority": ["wiki"]}}
    project.configure(
        tokenizer={"name": "./model"},
        scoring=SCORING,
        exports={"npy": True, "documents": True},
        retro={"sequence_length": 64, "chunk_length": 16, "split": "80,20", "model": "./encoder", "precision": "fp32"},
        sources={
            "web": {"path": "raw/web", "curation": curation},
            "wiki": {"path": "raw/wiki", "sampling": {"columns": {"stars": {"min": 2}}}},
            "photos": {"kind": "multimodal", "path": "raw/photos", "model": {"processor": "./processor"}},
        },
    )
    project.command("run")
    (folder / "states.json").write_text(json.dumps({name: _saved(own) for name, own in loaders(project.out).items()}))


def rebuilt_tokenizer(folder):
    """Its tokenizer.json splits digits, and the class that it names does not."""
    from tokenizers import pre_tokenizers

    model, tokenizer = tiny.save_model(folder / "model"), tiny.byte_level()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), tokenizer.pre_tokenizer])
    config = tiny.save_tokenizer(model, tokenizer) / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tokenizer_class": "GPT2Tokenizer"}))
    project = Project(folder, model)
    words = [" ".join(word for word in text.split() if word.isalpha()) for text in tiny.texts(12, longest=60)]
    project.write("a.jsonl", [*words, *tiny.texts(8, seed=1, longest=60)])
    project.configure(tokenizer={"name": "./model"}, scoring=SCORING)
    project.command("run")


def loaders(out):
    from data_pipeline.multimodal.loader import media_loader
    from data_pipeline.retro import RetroDataset
    from data_pipeline.training import open_gpt_datasets

    energon = out / json.loads((out / "photos/current.json").read_text())["energon"]
    return {
        "text": open_gpt_datasets(out, sequence_length=32, split="100")[0].loader(batch_size=2),
        "retro": RetroDataset(out, "train").loader(batch_size=2),
        "media": media_loader(energon, batch_size=1, pack=False),
    }


def ids_of(batch):
    return {name: batch[name].tolist() for name in ("tokens", "neighbor_tokens", "input_ids") if name in batch}


def _saved(loader):
    batches = iter(loader)
    next(batches), next(batches)
    return {"state": loader.state_dict(), "next": ids_of(next(batches))}


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:xz") as archive:
        for make in (everything, rebuilt_tokenizer):
            make(folder := Path(scratch, make.__name__))
            shutil.rmtree(folder / ".dagster")
            archive.add(folder, folder.name, filter=_anonymous)
