"""A model whose weights cannot be loaded is refused without loading or downloading any."""

import json
import os
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from transformers import AutoModelForCausalLM

from data_pipeline.errors import UserError
from data_pipeline.store.pretrained import Pretrained, check_weights
from data_pipeline_tests.readers.servers import Reply, serve

COMMIT = "a" * 40


def check(folder):
    check_weights(Pretrained(str(folder), "any", "scoring.model"))


def test_a_folder_with_other_weights_or_damaged_ones(tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    weights = folder / "model.safetensors"
    check(folder)
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(UserError, match=r"model\.safetensors is cut short"):
        check(folder)
    weights.rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"scoring\.model: .* has no model\.safetensors.*save_pretrained"):
        check(folder)
    with pytest.raises(UserError, match="is not a model"):
        check(tmp_path)


def test_a_folder_that_lacks_one_of_several_files(tmp_path, tiny_model):
    AutoModelForCausalLM.from_pretrained(tiny_model).save_pretrained(tmp_path, max_shard_size="100KB")
    check(tmp_path)
    next(tmp_path.glob("model-00002-*")).unlink()
    with pytest.raises(UserError, match="lacks model-00002-"):
        check(tmp_path)


HUB_USER = f"""
import sys
from data_pipeline.errors import UserError
from data_pipeline.store.pretrained import MODEL_FILES, Pretrained, check_weights

Pretrained("us/cached", "{COMMIT}", "scoring.model").fetch(MODEL_FILES)
for name in ("us/cached", "us/safe", "us/pickled"):
    try:
        print(check_weights(Pretrained(name, "{COMMIT}", "scoring.model")))
    except UserError as error:
        print(error)
assert "torch" not in sys.modules
"""


def test_hub_names_online_and_offline(tmp_path, tiny_model):
    weights, downloaded = (tiny_model / "model.safetensors").read_bytes(), set()

    def hub(request):
        repository, action, _, name = [*urlsplit(request.path).path.partition("us/")[2].split("/"), "", ""][:4]
        files = {"config.json": b"{}", "pytorch_model.bin" if repository == "pickled" else "model.safetensors": weights}
        if action == "tree":
            entries = [{"type": "file", "path": own, "size": len(files[own]), "oid": COMMIT} for own in files]
            return Reply(json.dumps(entries).encode())
        if action != "resolve":
            return Reply(json.dumps({"id": repository, "sha": COMMIT}).encode())
        if request.command == "GET" and name != "config.json":
            downloaded.add(repository)
        return Reply(files[name], headers={"X-Repo-Commit": COMMIT, "ETag": f'"{len(files[name]):040}"'})

    def outcomes(**settings):
        environment = os.environ | {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path)} | settings
        return subprocess.check_output([sys.executable, "-c", HUB_USER], env=environment, text=True).splitlines()

    with serve(hub) as url:
        cached, safe, pickled = outcomes(HF_HUB_OFFLINE="0")
        assert (cached, safe, downloaded) == ("None", "None", {"cached"})
        assert "us/pickled has no model.safetensors" in pickled
        cached, safe, pickled = outcomes(HF_HUB_OFFLINE="1")
        assert cached == "None" and "cannot get 'us/safe'" in safe and "us/pickled" in pickled
