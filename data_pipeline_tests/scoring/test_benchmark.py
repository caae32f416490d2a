import re
import subprocess
import sys
from pathlib import Path


def test_the_benchmark_runs_on_random_weights_and_both_sides_agree_with_fp32():
    command = [sys.executable, "-m", "benchmarks.scoring", "--shape", "tiny", "--tokens", "3000", "--workers", "1"]
    output = subprocess.run(command, cwd=Path(__file__).parents[2], check=True, capture_output=True, text=True).stdout
    worst = [float(error) for error in re.findall(r"([\d.]+)% \(worst", output)]
    assert len(worst) == 2
    assert max(worst) < 3
    assert "matrix rate" in output
