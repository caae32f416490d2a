"""The examples of docs/megatron.md run, and it names every flag."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from data_pipeline.cli.app import app
from data_pipeline_tests.megatron_tools.oracle import write
from data_pipeline_tests.project import REPOSITORY, megatron_sequences
from data_pipeline_tests.tokenization import files

PAGE = (REPOSITORY / "docs/megatron.md").read_text()


def test_the_examples_run(gpt2_flags):
    shutil.copytree(Path(gpt2_flags[-1]).parent, ".", dirs_exist_ok=True)
    files.save_sentencepiece(Path("tokenizer.model"))
    write("corpus.jsonl", [{"title": "Lists", "text": "They are mutable."}])
    Path("train.en").write_text("one\ntwo\n")
    Path("train.de").write_text("eins\nzwei\n")
    for line in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)[0].replace("\\\n", "").splitlines():
        assert CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False).exit_code == 0
    assert [len(megatron_sequences(prefix)) for prefix in ("all", "nmt/en", "nmt/de")] == [2, 2, 2]


@pytest.mark.parametrize("command", ["preprocess", "preprocess-nmt", "merge"])
def test_every_flag_is_named(command):
    flags = re.findall(r"^  (--[\w-]+)", CliRunner().invoke(app, [command, "--help"]).output, re.MULTILINE)
    assert "--output-prefix" in flags
    assert [flag for flag in flags if f"`{flag}`" not in PAGE] == []
