"""Runs the built programs against references that others wrote.

KVLENS_BIN names the folder of the programs, if that is not build/bin.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
import torch
from chat_corpus import save_chat_template
from exact_model import IDS
from tiny_models import save_byte_tokenizer, save_tiny_model

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ.get("KVLENS_BIN", ROOT / "build" / "bin"))
# The package of the same build, unless one is installed.
sys.path.append(str(BIN.parent / "python"))

SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
FP8_ALONE = ["--preset", "fp8", "--target", "none"]


class Program:
    def __init__(self, name):
        self.path = BIN / name

    def attempt(self, *arguments, **environment):
        return subprocess.run(
            [self.path, *map(str, arguments)],
            capture_output=True,
            text=True,
            env=os.environ | environment,
            check=False,
        )

    def __call__(self, *arguments):
        result = self.attempt(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def refusal(self, *arguments, **environment):
        result = self.attempt(*arguments, **environment)
        assert (result.returncode, result.stdout) == (2, ""), result.stderr
        return result.stderr


@pytest.fixture(scope="session")
def cli():
    return Program("kvlens-cli")


@pytest.fixture(scope="session")
def probe():
    return Program("kvlens-probe")


@pytest.fixture(scope="session")
def model_probe():
    return Program("kvlens-model-probe")


@pytest.fixture
def ids_file(tmp_path):
    (tmp_path / "ids.json").write_text(json.dumps(IDS))
    return tmp_path / "ids.json"


@pytest.fixture(scope="session")
def window():
    if not (BIN / "kvlens").exists():
        pytest.skip("the window was not built")
    return Program("kvlens")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


@pytest.fixture(scope="session")
def sample_capture():
    return ROOT / "resources" / "sample.safetensors"


@pytest.fixture(scope="session")
def sample_text():
    return ROOT / "resources" / "sample.txt"


@pytest.fixture
def model(tmp_path):
    """The folder of a random Llama of 8 layers that reads bytes."""
    folder = save_tiny_model("llama-bytes", tmp_path / "model")
    save_byte_tokenizer(folder)
    return folder


@pytest.fixture
def chat_model(tmp_path):
    """The same with a chat template, and with heads of a size that every engine serves."""
    changes = {"hidden_size": 192, "head_dim": 64, "intermediate_size": 128}
    folder = save_tiny_model("llama-bytes", tmp_path / "chat", changes=changes)
    save_byte_tokenizer(folder)
    return save_chat_template(folder)


@pytest.fixture(scope="session", params=[SMOL, GPT2])
def hub_model(request):
    """The name of a real model, and its folder in the Hub's cache."""
    try:
        for file in ("config.json", "tokenizer.json", "model.safetensors"):
            path = huggingface_hub.hf_hub_download(request.param, file)
    except OSError as error:
        pytest.skip(f"{request.param} cannot be had: {error}")
    return request.param, Path(path).parent
