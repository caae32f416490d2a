"""What a Sentence Transformers model's own files say about how it is used. Imports no torch."""

import json
from pathlib import Path
from typing import Any

from data_pipeline.errors import UserError

POOLING_FILE = "1_Pooling/config.json"
_MODES = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls", "lasttoken": "last"}


def has_pooling(folder: Path) -> bool:
    return (folder / "modules.json").exists()


def stated_pooling(folder: Path) -> str:
    """`mean` for a plain encoder. Whatever is not done here is refused, since it would give other vectors."""
    if not has_pooling(folder):
        return "mean"
    steps = [module["type"].rpartition(".")[2] for module in _read(folder / "modules.json")]
    config = _read(folder / POOLING_FILE)
    # Older files have a flag for each mode, and newer ones name it.
    flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if "pooling_mode_" in key and on]
    mode = str(config.get("pooling_mode") or " and ".join(flags))
    others = [step for step in steps if step not in ("Transformer", "Pooling", "Normalize")]
    if others or mode not in _MODES:
        raise UserError(
            f"The model {folder} ends in {f'a {others[0]} layer' if others else f'pooling by {mode}'}, which is not "
            "supported. Choose another, or set retro.pooling to use its hidden states all the same."
        )
    return _MODES[mode]


def stated_length(folder: Path) -> int | None:
    """The most tokens that the model was trained to embed."""
    file = folder / "sentence_bert_config.json"
    return _read(file).get("max_seq_length") if file.exists() else None


def _read(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {file}: {getattr(error, 'strerror', error)}") from None
