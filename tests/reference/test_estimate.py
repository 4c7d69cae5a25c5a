"""`estimate`'s options and its times. test_sizing.py checks the sizes themselves."""

import pytest
import transformers


def estimate(cli, config, folder, *options):
    config.save_pretrained(folder)
    return cli.json("estimate", folder, "--preset", "none", "--gpu", "h100", *options)["results"][0]


def test_weights_that_are_not_understood_leave_the_cache_and_can_be_given(cli, tmp_path):
    config = transformers.AutoConfig.for_model("llama", quantization_config={"quant_method": "new"})
    found = estimate(cli, config, tmp_path)
    assert (found["fit"], found["cache_bytes"]) == (None, 1 << 30)
    assert "size of the weights is unknown" in found["warnings"][0]
    given = ["--weights-gib", 20, "--memory-utilization", 0.5, "--tensor-parallel", 2]
    assert estimate(cli, config, tmp_path, *given)["fit"]["sequences"] == 60


def test_a_profile_of_ones_own(cli, sample_capture, tmp_path):
    profile = tmp_path / "mine.yaml"
    profile.write_text(
        "kvlens_gpu: 1\nmemory_gib: 8\nbandwidth_gb_per_s: 100\n"
        "matrix_tops: {bf16: 50}\nvector_tops: 5\n"
    )
    arguments = ["estimate", sample_capture, "--gpu", profile, "--preset"]
    found = cli.json(*arguments, "none")["results"][0]
    assert found["attention_seconds"] == pytest.approx(found["cache_bytes"] / 100e9, rel=1e-2)
    assert "Nothing here is measured" in cli(*arguments, "q4_0")
    assert "no tensor-core throughput for int8" in cli.refusal(*arguments, "int8_attention")


def test_times_are_the_targets_or_none_at_all(cli, tmp_path):
    sizes = {"num_key_value_heads": 8, "intermediate_size": 14336, "vocab_size": 128256}
    transformers.LlamaConfig(**sizes, max_position_embeddings=8192).save_pretrained(tmp_path)

    def report(*options):
        both = ["--preset", "none", "--preset", "turboquant_4bit_nc"]
        return cli.json("estimate", tmp_path, "--batch", 32, *both, *options)

    served = report()
    plain, packed = served["results"]
    assert (served["target"], packed["decode"]) == ("vllm", None)
    assert packed["decode_step_seconds"] > 2 * plain["decode_step_seconds"]
    layers = sum(layer["attention_seconds"] for layer in packed["layers"])
    assert layers == pytest.approx(packed["attention_seconds"])

    alone = report("--target", "none")
    plain, packed = alone["results"]
    assert (alone["target"], packed["decode_step_seconds"]) == ("none", None)
    assert packed["attention_seconds"] < plain["attention_seconds"] / 2

    mixed = report("--preset", "q8_0")
    other = mixed["results"][-1]
    assert (mixed["target"], other["speed"]) == ("mixed", ["llama.cpp's speed was not measured."])
    assert other["attention_seconds"] is other["prefill_tokens_per_second"] is None
