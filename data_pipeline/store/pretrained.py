"""The identity and the files of a tokenizer or model.

A hub name is pinned to a commit the first time that an output folder uses it. A local folder is identified by its
content. Both are remembered under `_models/`, so that later runs need neither the network nor another read.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import msgspec

from data_pipeline.errors import UserError
from data_pipeline.store.fingerprint import checksum, fingerprint
from data_pipeline.store.manifests import load_manifest, save_manifest
from data_pipeline.store.place import Place

MODELS_FOLDER = "_models"
TOKENIZER_FILES = ["*.json", "*.txt", "*.model", "*.tiktoken", "*.spm", "*.codes"]
MODEL_FILES = [*TOKENIZER_FILES, "*.safetensors"]
# Subfolders hold exports for other runtimes, and `consolidated` a second copy of the weights.
UNWANTED_FILES = ["*/*", "consolidated*"]
NOT_USED_YET = "not used yet"
_INDEX = "model.safetensors.index.json"


class _WeightIndex(msgspec.Struct):
    weight_map: dict[str, str]


class _Config(msgspec.Struct):
    transformers_weights: str | None = None


class _Pin(msgspec.Struct):
    name: str
    version: str


@dataclass(frozen=True)
class Pretrained:
    name: str
    version: str
    """The commit on the hub, or the fingerprint of the local files."""
    setting: str

    @property
    def identity(self) -> str:
        """Free of local names, so that a folder can be moved or renamed."""
        return f"{'local' if os.path.isabs(self.name) else self.name}@{self.version}"

    def fetch(self, patterns: list[str]) -> Path:
        """The local folder or file, downloaded if need be."""
        if os.path.isabs(self.name):
            if not os.path.exists(self.name):  # On a node of a cluster.
                raise UserError(f"{self.setting}: {self.name} does not exist")
            return with_companions(Path(self.name))
        # Only weights that are not here yet are worth a progress bar.
        bar = patterns is MODEL_FILES and os.isatty(2) and not any(self.fetch(TOKENIZER_FILES).glob("*.safetensors"))
        return download(self.name, patterns, self.setting, self.version, bar=bar)


def resolve(root: Place, name: str, revision: str | None, patterns: list[str], setting: str) -> Pretrained:
    """With a read-only `root`, nothing is downloaded or remembered."""
    files = _local_files(Path(name), patterns, setting) if os.path.isabs(name) else {}
    stamps = [(file.name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in files.items()]
    place = root / MODELS_FOLDER / f"pin-{fingerprint(name, revision, stamps)}.json"
    if pin := load_manifest(place, _Pin):
        return Pretrained(name, pin.version, setting)
    # A model of one file, such as fastText's, has no tokenizer, and is the same under any name.
    has_tokenizer = set(TOKENIZER_FILES) <= set(patterns)
    if files:
        version = fingerprint({file.name * has_tokenizer: _checksum(file) for file in files})
    elif root.staging:
        version = download(name, TOKENIZER_FILES if has_tokenizer else ["README.md"], setting, revision).name
    else:
        version = NOT_USED_YET
    if root.staging:
        save_manifest(place, _Pin(Path(name).name if files else name, version), durable=True)
    return Pretrained(name, version, setting)


def check_weights(model: Pretrained) -> None:
    """Raise UserError unless the model has safetensors weights, here or on the hub. None are downloaded or loaded."""
    from safetensors import SafetensorError, safe_open

    if model.version == NOT_USED_YET:
        return
    folder = model.fetch(TOKENIZER_FILES)
    if not (folder / "config.json").is_file():
        raise UserError(f"{model.setting}: {model.name} is not a model: it has no readable config.json")
    needed = _weight_files(folder, model)
    missing = {name for name in needed if not (folder / name).is_file()}
    for name in sorted(needed - missing):
        try:
            safe_open(folder / name, "numpy")
        except (OSError, SafetensorError) as error:
            raise UserError(
                f"{model.setting}: {folder / name} is cut short, or is not a safetensors file ({error}). "
                "Get it again; in a git clone, with `git lfs pull`."
            ) from None
    if missing and not os.path.isabs(model.name):
        missing -= on_hub(model, sorted(missing))
    if missing == {"model.safetensors"}:
        raise UserError(
            f"{model.setting}: {model.name} has no model.safetensors. Weights in other formats, such as "
            "pytorch_model.bin, are never loaded, since they can run code. Choose a model or revision that has the "
            "file. Or, if you trust this one, load it with transformers, call `save_pretrained(folder)` on it and on "
            "its tokenizer, and give that folder."
        )
    if missing:
        raise UserError(f"{model.setting}: {model.name} lacks {min(missing)}, which holds some of its weights.")


def _weight_files(folder: Path, model: Pretrained) -> set[str]:
    """The names of the files that transformers would load."""
    file = folder / "config.json"
    try:
        name = msgspec.convert(json.loads(file.read_bytes()), _Config).transformers_weights
        if name is None:
            is_split = (folder / _INDEX).is_file() and not (folder / "model.safetensors").is_file()
            name = _INDEX if is_split else "model.safetensors"
        if not name.endswith(".json"):
            return {name}
        file = folder / name
        return set(msgspec.json.decode(file.read_bytes(), type=_WeightIndex).weight_map.values())
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise UserError(f"{model.setting}: cannot read {file}: {error}") from None


def on_hub(model: Pretrained, names: list[str]) -> set[str]:
    """Which files of these names or patterns the hub would give."""
    with _asking_hub(model.name, model.setting, model.version, bar=False):
        from huggingface_hub import snapshot_download

        files = snapshot_download(model.name, revision=model.version, allow_patterns=names, dry_run=True)
    return {file.filename for file in files}


def with_companions(path: Path) -> Path:
    """A `tokenizer.json` stands for its folder if its special tokens are named there."""
    return path.parent if path.name == "tokenizer.json" and path.with_name("tokenizer_config.json").exists() else path


def _local_files(path: Path, patterns: list[str], setting: str) -> dict[Path, os.stat_result]:
    if not path.exists():
        raise UserError(f"{setting}: {path} does not exist")
    path = with_companions(path)
    files = (
        [path] if path.is_file() else [f for f in sorted(path.iterdir()) if any(fnmatch(f.name, p) for p in patterns)]
    )
    if not files:
        raise UserError(f"{setting}: {path} holds none of the files of a Hugging Face model or tokenizer")
    return {file: file.stat() for file in files}


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return checksum(stream)


def download(name: str, patterns: list[str], setting: str, revision: str | None = None, *, bar: bool = False) -> Path:
    unwanted = None if any("/" in pattern for pattern in patterns) else UNWANTED_FILES
    with _asking_hub(name, setting, revision, bar=bar):
        from huggingface_hub import snapshot_download

        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns=unwanted))


@contextmanager
def _asking_hub(name: str, setting: str, revision: str | None, *, bar: bool) -> Iterator[None]:
    """Turns whatever the hub's library raises into a UserError."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors, utils

    if not bar:
        utils.disable_progress_bars()
    try:
        yield
        return
    except errors.GatedRepoError:
        cause = f"it is gated. Accept its terms at https://huggingface.co/{name}, then set HF_TOKEN or `hf auth login`"
    except errors.RevisionNotFoundError:
        cause = f"it has no revision '{revision}'"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = "there is no such folder here, and no such name on the hub. If it is private, set HF_TOKEN"
    except Exception as error:  # The HTTP client's exceptions pass through the hub's library.
        detail = " ".join(str(error.__cause__ or error).split())[:200]
        cause = f"it is not a folder here, nor cached, and the hub did not give it ({detail})"
    finally:
        utils.enable_progress_bars()
    raise UserError(f"{setting}: cannot get '{name}': {cause}.")
