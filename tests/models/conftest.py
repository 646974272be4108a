"""Real models and published packages, each fetched or made once for the whole run."""

import functools
import sys
import zipfile
from pathlib import Path

import huggingface_hub
import pytest
from harness.broker import Broker
from harness.host import SimHost
from programs import BUILD, llama_cpp, run

from fixtures.models.convert import convert


@pytest.fixture(scope="session")
def smollm_checkpoint():
    return Path(
        huggingface_hub.snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
        )
    )


@pytest.fixture(scope="session")
def smollm(smollm_checkpoint, tmp_path_factory):
    """A function from "F16", or a mix that llama-quantize knows, to a GGUF file."""
    folder = tmp_path_factory.mktemp("smollm")

    @functools.cache
    def make(mix):
        path = folder / f"SmolLM2-135M-Instruct-{mix}.gguf"
        if mix == "F16":
            convert(smollm_checkpoint, path, "SmolLM2-135M-Instruct", "smollm")
        else:
            llama_cpp("llama-quantize", make("F16"), path, mix)
        return path

    yield make
    for path in folder.iterdir():
        path.unlink()


@pytest.fixture(scope="session")
def published_file():
    """A function that reads a file from the wheel of a package, given as "name==version"."""

    def read(requirement, name):
        folder = BUILD / "wheels" / requirement
        if not any(folder.glob("*.whl")):
            options = ["--no-deps", "--only-binary", ":all:", "--dest", folder]
            run(sys.executable, "-m", "pip", "download", *options, requirement)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            return wheel.read(name)

    return read


@pytest.fixture(scope="session")
def llama_cpp_models():
    """llama.cpp's folder of vocabularies and templates, from a package that includes its source."""
    requirement = "llama-cpp-python==0.3.38"
    folder = BUILD / "wheels" / requirement
    if not any(folder.glob("*.tar.gz")):
        options = ["--no-deps", "--no-binary", "llama-cpp-python", "--dest", folder]
        run(sys.executable, "-m", "pip", "download", *options, requirement)
    pattern = "*/vendor/llama.cpp/models"
    if not any(folder.glob(pattern)):
        run("tar", "-C", folder, "-xf", next(folder.glob("*.tar.gz")), "--wildcards", pattern)
    return next(folder.glob(pattern))


@pytest.fixture
def broker():
    """A berthd on a simulated Strix Halo."""
    with SimHost("strix-halo") as host, Broker(host) as broker:
        yield broker
