"""A GGUF as MODEL: on disk, in other programs' folders, and on a mock Hub."""

import hashlib
import json
import os
import shutil

import numpy as np
import pytest
from gguf_models import gguf_parts, write_gguf
from mock_hub import COMMIT, MockHub
from tiny_models import save_tiny_model

REPOSITORY = "me/tiny-GGUF"
FILE_TYPES = {"Q8_0": 7, "Q4_K_M": 15, "Q6_K": 18, "F16": 1, "BF16": 32}


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return gguf_parts(save_tiny_model("llama-bytes", tmp_path_factory.mktemp("tiny")), "llama")


@pytest.fixture
def save(parts):
    """Saves a tiny Llama that calls itself by a quantization."""

    def saved(path, quantization="Q4_K_M", extra=None, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        keys = parts[0] | {"general.file_type": FILE_TYPES[quantization], "general.name": "Tiny"}
        return write_gguf(path, "llama", keys, parts[1] | (extra or {}), **options)

    return saved


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """Each test also has a home of its own."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGINGFACE_", "XDG_", "OLLAMA_", "LLAMA_CACHE", "LMSTUDIO_")):
            monkeypatch.delenv(name)
    server = MockHub()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_UPDATE_CHECK"):
        monkeypatch.setenv(name, "1")
    monkeypatch.chdir(tmp_path)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def published(hub, save, tmp_path):
    """A repository as they are: with a projector first, a stub of a config, and splits."""
    folder = tmp_path / "upload"
    for quantization in ("BF16", "F16", "Q4_K_M", "Q8_0"):
        save(folder / f"tiny-{quantization}.gguf", quantization)
    save(folder / "Q6_K" / "tiny-Q6_K.gguf", "Q6_K", split_max_tensors=30)
    write_gguf(folder / "mmproj-F16.gguf", "clip", {})
    (folder / "config.json").write_text('{"model_type": "llama"}')
    files = {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}
    hub.repositories[REPOSITORY] = files
    shutil.rmtree(folder)
    return files


def add_to_ollama(folder, name, file):
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    layers = [
        {"mediaType": "application/vnd.ollama.image.projector", "digest": "sha256:" + "0" * 64},
        {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"},
    ]
    for made in ((folder / "manifests" / name).parent, folder / "blobs"):
        made.mkdir(parents=True, exist_ok=True)
    (folder / "manifests" / name).write_text(json.dumps({"schemaVersion": 2, "layers": layers}))
    return file.rename(folder / "blobs" / f"sha256-{digest}")


def title(cli, model):
    """The name, and the quantization if the name lacks it."""
    return cli("resolve", model, "--preset", "q8_0").splitlines()[0]


def exported(cli, model, engine, preset="q8_0"):
    return cli.json(
        "export", model, "--preset", preset, "--to", engine, "-o", "new.sh", "--dry-run"
    )


def test_files_splits_and_folders(cli, save, tmp_path):
    file = save(tmp_path / "one" / "My model.GGUF")
    write_gguf(tmp_path / "one" / "mmproj-F16.gguf", "clip", {})
    save(tmp_path / "split" / "Q6" / "a.gguf", "Q6_K", split_max_tensors=30)
    first, second, *_ = sorted((tmp_path / "split" / "Q6").iterdir())
    shutil.copy(file, "bare")
    for model, name, path in [
        (file, "My model (Q4_K_M)", file),
        ("one", "My model (Q4_K_M)", file),
        ("bare", "bare (Q4_K_M)", tmp_path / "bare"),
        (second, "a (Q6_K)", first),
        ("split", "a (Q6_K)", first),
    ]:
        assert name in title(cli, model)
        assert exported(cli, model, "llama.cpp")["command"].rstrip("'").endswith(str(path))
    other = save(tmp_path / "one" / "other.gguf")
    assert f"2 GGUF models; give one of them:\n- {file}\n- {other}\n" in cli.refusal(
        "resolve", file.parent, "--preset", "q8_0"
    )


def test_a_gguf_is_called_one_wherever_it_is_misplaced(cli, save, tmp_path):
    file = save(tmp_path / "m.gguf")
    for command in [
        ["resolve", file, "--preset", file],
        ["analyze", file, "--preset", "q8_0"],
        ["report", file, "-o", "r.html"],
        ["capture", file, "--text", file, "-o", "c.safetensors"],
        ["capture", file, "--token-ids", file, "-o", "c.safetensors"],
        ["estimate", file, "--preset", "q8_0", "--gpu", file],
        ["calibrate", file, "--preset", "lens4", "--text", file, "-o", "p.yaml"],
    ]:
        message = cli.refusal(*command)
        assert "this is a GGUF model" in message, command


def test_a_gguf_is_not_downloaded_to_be_refused(cli, published, tmp_path):
    command = ["calibrate", REPOSITORY, "--preset", "fp8", "--from-checkpoint", "-o", "p.yaml"]
    assert "KV scales cannot be loaded from a GGUF" in cli.refusal(*command)
    assert not list(tmp_path.glob(".cache/huggingface/hub/*/snapshots/*"))


def test_tags_choose_as_in_llama_cpp(cli, hub, published):
    for tag, chosen in [("", "Q4_K_M"), (":f16", "f16"), (":latest", "Q4_K_M"), (":Q6_K", "Q6_K")]:
        assert f"{REPOSITORY}:{chosen}" in title(cli, REPOSITORY + tag)
    splits = [name for name in published if name.startswith("Q6_K/")]
    assert sorted(hub.sent) == sorted(["tiny-Q4_K_M.gguf", "tiny-F16.gguf", *splits])

    hub.requests.clear()
    page = f"https://huggingface.co/{REPOSITORY}"
    for name in (f"hf.co/{REPOSITORY}:F16", f"{page}/resolve/main/tiny-F16.gguf?download=true"):
        assert exported(cli, name, "llama.cpp")["command"].endswith(f" {REPOSITORY}:F16")
    assert f"ollama run hf.co/{REPOSITORY}:Q4_K_M" in str(exported(cli, page, "ollama")["warnings"])
    assert not hub.requests
    message = cli.refusal("resolve", REPOSITORY + ":Q2_K", "--preset", "q8_0")
    assert "no GGUF model has the tag Q2_K; the tags are Q6_K, BF16, F16, Q4_K_M, Q8_0" in message


def test_sizing_fetches_only_the_header(cli, hub, save, tmp_path, monkeypatch):
    embedding = {"token_embd.weight": np.zeros((100_000, 64), np.float32)}
    file = save(tmp_path / "big-Q8_0.gguf", "Q8_0", embedding)
    hub.repositories["me/big"], hub.token = {file.name: file.read_bytes()}, "hf_" + "s" * 34
    command = ["--preset", "q8_0", "--gpu", "rtx4090"]
    assert "gated" in cli.refusal("estimate", "me/big:Q8_0", *command)
    monkeypatch.setenv("HF_TOKEN", hub.token)
    sized = cli.json("estimate", "me/big", *command)
    assert sized["results"] == cli.json("estimate", file, *command)["results"]
    assert hub.sent[file.name] <= 256 << 10 < file.stat().st_size // 50


def test_weights_are_downloaded_once_and_a_study_names_them(cli, hub, published, tmp_path):
    study = ["study", REPOSITORY + ":q6_k", "--preset", "q8_0", "--tokens", 8, "-o", "s.kvstudy"]
    cli(*study)
    snapshot = tmp_path / ".cache/huggingface/hub/models--me--tiny-GGUF/snapshots" / COMMIT
    files = {str(f.relative_to(snapshot)): f.read_bytes() for f in snapshot.rglob("*.gguf")}
    assert files == {name: content for name, content in published.items() if "Q6_K" in name}
    hub.requests.clear()
    cli("capture", REPOSITORY, "--tokens", 8, "-o", "c.safetensors")
    for saved, tag in (("s.kvstudy", "q6_k"), ("c.safetensors", "Q6_K")):
        assert exported(cli, saved, "llama.cpp")["command"].endswith(f" {REPOSITORY}:{tag}")
    assert not hub.requests


def test_a_cached_config_gets_modelopts_file_once(cli, hub, model, tmp_path):
    config = (model / "config.json").read_bytes()
    modelopt = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    for name, extra in [
        ("plain", {}),
        ("fp8", {"hf_quant_config.json": json.dumps(modelopt).encode()}),
    ]:
        hub.repositories[f"me/{name}"] = {"config.json": config} | extra
        entry = tmp_path / f".cache/huggingface/hub/models--me--{name}"
        for path, content in (
            ("refs/main", COMMIT.encode()),
            (f"snapshots/{COMMIT}/config.json", config),
        ):
            (entry / path).parent.mkdir(parents=True)
            (entry / path).write_bytes(content)
        title(cli, f"me/{name}")
        assert (entry / "snapshots" / COMMIT / "hf_quant_config.json").exists() == bool(extra)
        hub.requests.clear()
        title(cli, f"me/{name}")
        assert not hub.requests


def test_what_other_programs_have_is_listed_and_used(cli, probe, hub, save, tmp_path, monkeypatch):
    ollama, old = tmp_path / "elsewhere", tmp_path / ".cache/llama.cpp"
    monkeypatch.setenv("OLLAMA_MODELS", str(ollama))
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "own"))
    library = "registry.ollama.ai/library/tiny/latest"
    blob = add_to_ollama(tmp_path / ".ollama/models", library, save(tmp_path / "x.gguf"))
    pulled = add_to_ollama(ollama, "hf.co/a/pulled/Q8_0", save(tmp_path / "x.gguf", "Q8_0"))
    add_to_ollama(ollama, "registry.ollama.ai/me/mine/8b", save(tmp_path / "x.gguf", "F16"))
    save(old / "a_old_v2_Q6_K_tiny-Q6_K.gguf", "Q6_K")
    (old / "manifest=a=old_v2=latest.json").write_text("{}")
    save(tmp_path / "own/models--a--new/snapshots" / COMMIT / "tiny.Q8_0.gguf", "Q8_0")
    studio = save(tmp_path / "disk/a/studio/tiny-F16.gguf", "F16")
    write_gguf(studio.with_name("mmproj-F16.gguf"), "clip", {})
    (tmp_path / "home").mkdir()
    (tmp_path / ".lmstudio-home-pointer").write_text(str(tmp_path / "home"))
    (tmp_path / "home/settings.json").write_text(
        json.dumps({"downloadsFolder": str(tmp_path / "disk")})
    )

    size = blob.stat().st_size
    listed = [row for row in json.loads(probe("models")) if row[4] < 2 * size]  # not the system's
    assert listed == [
        ["a/new:Q8_0", "a/new:Q8_0", "llama.cpp", "Q8_0", size],
        ["a/old_v2:Q6_K", "a/old_v2:Q6_K", "llama.cpp", "Q6_K", size],
        ["a/studio:F16", str(studio), "LM Studio", "F16", size],
        ["hf.co/a/pulled:Q8_0", "hf.co/a/pulled:Q8_0", "Ollama", "Q8_0", size],
        ["me/mine:8b", "me/mine:8b", "Ollama", "F16", size],
        ["tiny:latest", "tiny:latest", "Ollama", "Q4_K_M", size],
    ]
    for model, served in [
        ("a/new", "-hf a/new:Q8_0"),
        ("a/old_v2:Q6_K", "-hf a/old_v2:Q6_K"),
        ("a/studio:F16", f"-m {studio}"),
        ("a/pulled:q8_0", f"-m {pulled}"),
        ("Tiny", f"-m {blob}"),
    ]:
        assert exported(cli, model, "llama.cpp")["command"].endswith(served)
    assert "tiny:latest (Q4_K_M)" in title(cli, blob)
    assert "ollama run tiny:latest" in str(exported(cli, "tiny", "ollama")["warnings"])
    assert f"FROM {studio}" in str(exported(cli, studio, "ollama")["warnings"])
    assert "- me/mine:8b\n" in cli.refusal("resolve", "tiny:70b", "--preset", "q8_0")
    assert not hub.requests

    for output in (
        blob,
        blob.with_name("new"),
        ollama / "manifests/x",
        studio,
        old / "x",
        "n.gguf",
    ):
        message = cli.refusal("export", "tiny", "--preset", "q8_0", "--to", "ollama", "-o", output)
        assert "a model's own files are never written" in message


def test_each_kind_of_new_file_names_the_gguf(cli, save, tmp_path):
    file = save(tmp_path / "m.gguf")
    lines = {
        "a.sh": f" --model {file} ",
        "a.env": f"\nLLAMA_ARG_MODEL={file}\n",
        "a.ini": f" --model {file}\n[*]\n",
    }
    for name, line in lines.items():
        cli("export", file, "--preset", "q8_0", "--to", "llama.cpp", "-o", name)
        assert line in (tmp_path / name).read_text()
    assert "may need the checkpoint" in str(exported(cli, file, "vllm", "fp8")["warnings"])
    assert cli.json("estimate", file, "--preset", "none")["target"] == "llama.cpp"


def test_a_config_leads_to_its_gguf(cli, hub, published, save, tmp_path):
    save(tmp_path / "site/models/small.gguf")
    add_to_ollama(
        tmp_path / ".ollama/models", "registry.ollama.ai/library/o/1b", save(tmp_path / "x.gguf")
    )
    image = "ghcr.io/ggml-org/llama.cpp:server"
    for name, content, found in [
        ("serve.sh", "llama-server -m models/small.gguf -ctk q8_0", "small"),
        ("serve.sh", "llama-server -m ~/site/models/small.gguf", "small"),
        (
            "compose.yaml",
            f"services:\n  a:\n    image: {image}\n    command: -m /w/small.gguf",
            "small",
        ),
        ("serve.sh", f"llama-server -hf {REPOSITORY} -hff tiny-F16.gguf", f"{REPOSITORY}:tiny-F16"),
        ("serve.sh", "ollama serve &\n# ollama run other\nollama run o:1b", "o:1b"),
        ("Modelfile", "FROM ./models/small.gguf\nPARAMETER num_ctx 4096", "small"),
    ]:
        (tmp_path / "site" / name).write_text(content + "\n")
        assert cli.json("resolve", f"site/{name}", "--preset", "q8_0")["model"] == found
    (tmp_path / "gone.sh").write_text("llama-server -m /w/gone.gguf\n")
    assert "/w/gone.gguf, is not on this disk" in cli.refusal(
        "resolve", "gone.sh", "--preset", "q8_0"
    )


def test_a_server_is_told_no_name_that_only_looks_like_one(cli, hub, model, tmp_path):
    """A saved shape has only the last part of its folder's path."""
    entry = tmp_path / ".cache/huggingface/hub/models--gpt2/snapshots/main"
    shutil.copytree(model, entry)
    for name in ("gpt2", model):
        cli("capture", name, "--tokens", 4, "-o", f"{os.path.basename(name)}.safetensors")
    shutil.rmtree(model)
    assert "serve gpt2 " in exported(cli, "gpt2.safetensors", "vllm", "fp8")["command"]
    assert "serve MODEL " in exported(cli, "model.safetensors", "vllm", "fp8")["command"]
    assert not hub.requests
