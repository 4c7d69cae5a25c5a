"""Split commands against the same ones unsplit, and on a real Slurm."""

import json
import shutil

import pytest
import yaml
from chat_corpus import passage_chats, write_lines
from safetensors import safe_open
from slurm_cluster import cluster, slurm, wait_until
from tiny_models import edit_config

PRESETS = ["--preset", "fp8_tensor", "--preset", "turboquant_4bit_nc", "--keep-last", 8]
OPTIONS = {
    "evaluate": ["--tokens", 1500, "--context", 200],
    "sensitivity": ["--tokens", 900, "--context", 200],
    "needle": ["--lengths", "160,200", "--depths", "0,100", "--repeats", 2],
    "replies": ["--prompts", 5, "--max-tokens", 12],
}


@pytest.fixture
def chats(tmp_path):
    return write_lines(tmp_path / "chats.jsonl", passage_chats()[:12])


@pytest.fixture
def command(chat_model, chats):
    def of(name="evaluate"):
        return [name, chat_model, "--text", chats, *PRESETS, *OPTIONS[name]]

    return of


def shards(cli, command, folder, count=3):
    folder.mkdir(exist_ok=True)
    files = [folder / f"{number}.kvpart" for number in range(1, count + 1)]
    for number, file in enumerate(files, 1):
        cli(*command, "--shard", f"{number}/{count}", "-o", file)
    return files


def rounded(value):
    """Sums of doubles depend on their order."""
    return json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.9g}"))


@pytest.mark.parametrize("name", OPTIONS)
def test_merge_gives_the_unsplit_result_without_the_model(cli, command, tmp_path, name, device):
    whole = [*command(name), "--device", device]
    expected, tables = cli.json(*whole), cli(*whole)
    files = shards(cli, whole, tmp_path / "parts")
    shutil.rmtree(whole[1])
    whole[3].unlink()

    merged = cli.json("merge", *reversed(files))
    assert merged == expected if name != "sensitivity" else rounded(merged) == rounded(expected)
    assert cli("merge", tmp_path / "parts", "-o", tmp_path / "all.kvstudy") == tables
    report = cli.json("report", tmp_path / "all.kvstudy", "-o", tmp_path / "all.html")
    if name == "evaluate":
        assert [one["kl_mean"] for one in report["results"]] == [
            one["kl_mean"] for one in expected["results"]
        ]


@pytest.mark.parametrize("preset", ["fp8_head", "kvquant3", "lens3_graded"])
def test_a_merged_calibration_is_the_unsplit_one(
    cli, chat_model, chats, sample_text, tmp_path, preset
):
    texts = ["--text", chats, "--text", sample_text, "--tokens", 700]
    whole = ["calibrate", chat_model, "--preset", preset, *texts]
    for folder in ("whole", "merged"):
        (tmp_path / folder).mkdir()
    cli(*whole, "-o", tmp_path / "whole/plan.yaml")
    files = shards(cli, whole, tmp_path / "parts", 2)
    assert "give -o" in cli.refusal("merge", *files)
    cli("merge", *files, "-o", tmp_path / "merged/plan.yaml")
    for file in (tmp_path / "whole").iterdir():
        assert (tmp_path / "merged" / file.name).read_bytes() == file.read_bytes()
    assert yaml.safe_load((tmp_path / "merged/plan.yaml").read_text())["calibration"]


def test_token_ids_and_more_parts_than_windows(cli, model, ids_file, tmp_path):
    whole = ["evaluate", model, "--token-ids", ids_file, "--preset", "fp8"]
    assert cli.json("merge", *shards(cli, whole, tmp_path / "parts")) == cli.json(*whole)


def test_each_missing_repeated_or_foreign_part_is_named(cli, command, chats, tmp_path):
    first, second, third, fourth = shards(cli, command(), tmp_path / "parts", 4)
    with safe_open(second, "np") as file:
        assert file.metadata()["kvlens_part"] == "2/4"
    assert "parts 2, 4 are missing" in cli.refusal("merge", first, third)
    copy = shutil.copy(second, tmp_path / "copy")
    message = cli.refusal("merge", first, second, third, fourth, copy)
    assert f"Part 2 is repeated, in {second} and in {copy}" in message

    def foreign(*changes, shard="1/4"):
        cli(*command(), *changes, "--shard", shard, "-o", copy)
        message = cli.refusal("merge", copy, second, third, fourth)
        assert f"{copy} is of another job" in message
        assert "part 1 is missing" in message
        return message

    assert "other presets" in foreign("--ignore", "3")
    assert "another deployment" in foreign("--target", "none")
    assert "other options" in foreign("--dtype", "bfloat16")
    assert "another number of parts (5, not 4)" in foreign(shard="1/5")
    write_lines(chats, passage_chats()[1:13])
    assert "another corpus of the same name (chats.jsonl)" in foreign()
    edit_config(command()[1], lambda config: config.update(rms_norm_eps=1e-3))
    assert "another model" in foreign()

    first.write_bytes(first.read_bytes()[:-100])
    assert str(first) in cli.refusal("merge", tmp_path / "parts")
    assert "not a part" in cli.refusal("merge", command()[1] / "model.safetensors")
    assert "merge" in cli.refusal("report", second, "-o", tmp_path / "report.html")


def test_a_rerun_does_only_what_is_missing(cli, command, tmp_path):
    study, folder = tmp_path / "all.kvstudy", tmp_path / "all.parts"
    split = [*command(), "--parts", 3, "-o", study]
    expected = cli.json(*command())
    # The ids name no GPU here, so each of the two workers uses the CPU.
    two_workers = cli.attempt(*split, "--json", CUDA_VISIBLE_DEVICES="GPU-a,GPU-b")
    assert json.loads(two_workers.stdout)["results"] == expected["results"]

    kept = {file: file.stat().st_mtime_ns for file in (folder / "1.kvpart", folder / "3.kvpart")}
    (folder / "2.kvpart").unlink()
    study.unlink()
    assert cli.attempt(*split, "--max-kl", 0, CUDA_VISIBLE_DEVICES="").returncode == 3
    assert not cli.json(*command(), "--shard", "1/3", "-o", folder / "1.kvpart")["ran"]
    assert study.exists()
    assert {file: file.stat().st_mtime_ns for file in kept} == kept
    assert "of an earlier job, with other presets" in cli.refusal(*split, "--ignore", "3")

    edit_config(command()[1], lambda config: config.update(rms_norm_eps=1e-3))
    (folder / "2.kvpart").unlink()
    assert "changed since it was made" in cli.refusal("run-part", folder, 2)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        *((["--shard", shard, "-o", "p"], "I/N") for shard in ("0/2", "3/2", "2", "a/b", "1/")),
        (["--shard", "1/2"], "--output"),
        (["--shard", "1/2", "--max-kl", 1, "-o", "p"], "--max-kl"),
        (["--slurm", "-o", "p"], "--parts"),
        (["-o", "p"], "--shard or --parts"),
    ],
)
def test_bad_options_fail_before_any_work(cli, options, named):
    assert named in cli.refusal("evaluate", "no-such-model", "--preset", "fp8", *options)


def test_slurm_finishes_a_job_whose_task_was_killed(cli, command, tmp_path_factory, monkeypatch):
    # Nothing in the name may reach a shell.
    home = tmp_path_factory.mktemp("job") / "it's a $(job) 100%"
    home.mkdir()
    study, folder = home / "all.kvstudy", home / "all.parts"
    split = [*command(), "--parts", 3, "--slurm", "--sbatch=--partition=gpus", "-o", study]

    def finish():
        wait_until(lambda: not slurm("squeue", "--noheader"))

    with cluster(tmp_path_factory.mktemp("slurm"), monkeypatch):
        assert "invalid partition" in cli.refusal(*split, "--sbatch=--partition=other")
        first = cli.json(*split, "--sbatch=--hold")
        assert first["submitted"] == [1, 2, 3]
        assert "still in Slurm's queue" in cli.refusal(*split)
        task = f"{first['array_job']}_2"
        assert "gpu:1" in slurm("squeue", "--noheader", "--format=%b", "--job", task)
        slurm("scontrol", "release", f"{first['array_job']},{first['merge_job']}")
        wait_until((folder / "2.log").exists)
        slurm("scancel", "--batch", "--signal=KILL", task)
        finish()
        assert "part 2 is missing" in (folder / "merge.log").read_text()
        assert not study.exists()

        assert cli.json(*split)["submitted"] == [2]
        finish()
    assert cli(*command()) in (folder / "merge.log").read_text()
    assert cli.json("report", study, "-o", home / "all.html")["results"][0]["kl_mean"] > 0
