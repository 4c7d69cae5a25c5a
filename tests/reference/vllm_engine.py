"""Runs jobs in vLLM's own engine, in a process of their own.

    python vllm_engine.py JOB.json RESULT.json
    python vllm_engine.py serve ...          as `vllm serve ...`

With no GPU it takes vLLM's CPU platform, with Triton's interpreter. The wheel lacks its CPU
kernels, so torch's stand in. The scheduler, the planner and the model runner are vLLM's own.
"""

import json
import os
import sys
from pathlib import Path

import torch

os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
ON_GPU = torch.cuda.is_available()


def run_on_cpu():
    os.environ |= {"VLLM_TARGET_DEVICE": "cpu", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    os.environ |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    from vllm.platforms import CpuArchEnum
    from vllm.platforms.cpu import CpuPlatform

    CpuPlatform.get_cpu_architecture = classmethod(lambda cls: CpuArchEnum.OTHER)
    CpuPlatform.get_attn_backend_cls = classmethod(lambda cls, backend, **_: backend.get_path())
    torch.ops._C.init_cpu_memory_env = lambda nodes: None


if not ON_GPU:
    run_on_cpu()  # also in each worker that is spawned


def main(job_file, result_file):
    from vllm import LLM, SamplingParams
    from vllm.config.model import _FLOAT16_NOT_SUPPORTED_MODELS
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.core.single_type_kv_cache_manager import MambaManager

    _FLOAT16_NOT_SUPPORTED_MODELS.clear()  # small random ones do not overflow

    job = json.loads(Path(job_file).read_text())
    options = {"skip_tokenizer_init": True, "max_model_len": 1024, "max_num_seqs": 8}
    options |= {
        "kv_cache_memory_bytes": 1 << 28,
        "dtype": "float16",
        "gpu_memory_utilization": 0.05,
    }
    if not ON_GPU:
        options |= {"dtype": "float32", "enforce_eager": True}
        options |= {"compilation_config": {"custom_ops": ["none"]}}
        options |= {"kernel_config": {"enable_jit_warmup": False}}
    preempted = []
    preempt = Scheduler._preempt_request

    def counted(self, request, *args, **kwargs):
        preempted.append(request.request_id)
        return preempt(self, request, *args, **kwargs)

    Scheduler._preempt_request = counted
    engine = LLM(**options | job["options"])
    scheduler = engine.llm_engine.engine_core.engine_core.scheduler
    pool = scheduler.kv_cache_manager.block_pool
    block_bytes = scheduler.kv_cache_config.max_stage_bytes_per_block

    def attention_blocks():
        return sum(
            not block.is_null
            for manager in scheduler.kv_cache_manager.coordinator.single_type_managers
            if not isinstance(manager, MambaManager)
            for blocks in manager.req_to_blocks.values()
            for block in blocks
        )

    rounds = []
    for batch in job["rounds"]:
        preempted.clear()
        sampling = SamplingParams(
            max_tokens=batch["new_tokens"], ignore_eos=True, logprobs=0, seed=1, detokenize=False
        )
        for prompt in batch["prompts"]:
            engine.llm_engine.add_request(str(id(prompt)), {"prompt_token_ids": prompt}, sampling)
        outputs, held = {}, 0
        while engine.llm_engine.has_unfinished_requests():
            if any(len(output.outputs[0].token_ids) > 3 for output in outputs.values()):
                held = max(held, attention_blocks())  # while decoding
            outputs |= {output.request_id: output for output in engine.llm_engine.step()}
        replies = []
        for prompt in batch["prompts"]:
            output = outputs[str(id(prompt))]
            reply = output.outputs[0]
            chosen = zip(reply.token_ids, reply.logprobs, strict=True)
            replies.append(
                {
                    "tokens": prompt + list(reply.token_ids),
                    "log_probabilities": [choices[token].logprob for token, choices in chosen],
                    "cached_tokens": output.num_cached_tokens,
                }
            )
        rounds.append(
            {
                "replies": replies,
                "preemptions": len(preempted),
                "most_bytes": held * block_bytes,
                "leaked_blocks": pool.num_gpu_blocks - 1 - pool.get_num_free_blocks(),
            }
        )
    Path(result_file).write_text(json.dumps(rounds))


if __name__ == "__main__" and sys.argv[1] == "serve":
    from vllm.entrypoints.cli.main import main as command_line

    command_line()
elif __name__ == "__main__":
    main(*sys.argv[1:])
