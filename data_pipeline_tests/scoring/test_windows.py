import subprocess
import sys

import numpy as np
import pytest

from data_pipeline.errors import UserError
from data_pipeline.scoring.windows import Windowing, context_length


def test_a_window_is_start_token_then_context_then_new_tokens():
    tokens = np.arange(10, 19, dtype=np.uint16)
    tokens.flags.writeable = False
    windows = [Windowing(5, overlap=1).cut(tokens, index, start_token=70_000) for index in range(3)]
    assert [(window.tokens.tolist(), window.scored) for window in windows] == [
        ([70_000, 10, 11, 12, 13], 4),
        ([70_000, 13, 14, 15, 16], 3),
        ([70_000, 16, 17, 18], 2),
    ]


@pytest.mark.parametrize(("size", "overlap"), [(2, 0), (5, 0), (5, 1), (5, 3), (16, 8)])
def test_every_token_is_scored_exactly_once(size, overlap):
    windowing, lengths = Windowing(size, overlap), np.arange(50, dtype=np.uint32)
    for length, count in zip(lengths, windowing.counts(lengths), strict=True):
        tokens = np.arange(length)
        windows = [windowing.cut(tokens, index, -1) for index in range(count)]
        assert [token for window in windows for token in window.tokens[-window.scored :]] == tokens.tolist()
        assert all(len(window.tokens) == size for window in windows[:-1])
        assert windowing.scored(np.full(count, length), np.arange(count)).tolist() == [w.scored for w in windows]
        with pytest.raises(IndexError):
            windowing.cut(tokens, count, -1)


@pytest.mark.parametrize(("size", "overlap"), [(1, 0), (8, 7), (8, -1)])
def test_a_window_needs_room_for_a_new_token(size, overlap):
    with pytest.raises(UserError, match="overlap"):
        Windowing(size, overlap)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"max_position_embeddings": 8192}, 8192),
        ({"n_positions": 1024, "n_ctx": 512}, 1024),
        ({"text_config": {"max_position_embeddings": 4096}}, 4096),
        ({"max_position_embeddings": -1}, None),
        ({"model_type": "mamba"}, None),
    ],
)
def test_context_length(config, expected):
    assert context_length(config) == expected


def test_windows_and_probe_import_no_torch():
    code = "import sys, data_pipeline.scoring.windows, data_pipeline.scoring.probe; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
