import os
import subprocess
import sys

from data_pipeline_tests.scoring.models import save_model

# In a process of its own, since oneDNN reads its settings once.
SCRIPT = """
import sys, psutil
from data_pipeline.scoring.scorer import Scorer
from data_pipeline_tests.scoring.models import random_windows

with Scorer(sys.argv[1], window=512, device="cpu", workers=2) as scorer:
    for lengths in (range(470, 512), range(200, 470)):
        for window in random_windows(list(lengths)):
            list(scorer.score([window]))
        print(psutil.Process().memory_info().rss)
"""


def test_memory_does_not_grow_with_the_shapes_of_batches(tmp_path):
    model = save_model("llama", tmp_path, spread=0.02, hidden_size=256, head_dim=64, num_hidden_layers=1)
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("CACHE_CAPACITY")}
    early, late = map(int, subprocess.check_output([sys.executable, "-c", SCRIPT, model], env=inherited).split())
    assert late - early < 50e6
