"""Times vLLM's own engine with each KV-cache dtype. Needs vLLM, and an H100 to itself.

Each line of the output is one engine of vllm_speed_jobs.py, with dummy weights. A probe has one or
two thin layers, and CUDA events around each layer's attention. A model is compiled as vLLM does by
default, and timed by the clock. vllm_speed_fit.py turns the lines into constants.

A start takes far longer than a timing, so many engines start at once. All others are stopped while
one is timed.
"""

# mypy: disable-error-code="import-not-found, no-untyped-call"
import argparse
import json
import multiprocessing
import multiprocessing.connection
import os
import re
import signal
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import torch
from vllm import LLM, ModelRegistry, SamplingParams
from vllm.config import KVTransferConfig
from vllm_speed_jobs import BATCHES, CHUNK, GIB, Job, all_jobs

GPU_BYTES = 73 * GIB


def skip_prefill_of_decode_requests() -> None:
    """vLLM's connector for benchmarks declares a prompt cached. We fill the cache only once."""
    from vllm.distributed.kv_transfer.kv_connector.v1.decode_bench_connector import (
        DecodeBenchConnector,
    )

    DecodeBenchConnector.update_state_after_alloc = lambda *_, **__: None
    DecodeBenchConnector.get_num_new_matched_tokens = lambda _, request, computed: (
        request.num_tokens - computed - 1 if request.request_id.startswith("decode") else 0,
        False,
    )


def record_attention_events() -> dict[str, list[torch.cuda.Event]]:
    """The events enclose the cache write and attention, and are replayed with a CUDA graph."""
    from vllm.model_executor.layers.attention.attention import Attention

    forward, events = Attention.forward, {}
    noise = torch.randn(2**26, dtype=torch.bfloat16, device="cuda")

    def timed(layer: Attention, *operands: torch.Tensor) -> torch.Tensor:
        if layer.layer_name not in events:
            events[layer.layer_name] = [
                torch.cuda.Event(enable_timing=True, external=True) for _ in range(2)
            ]
        for operand in operands:  # dummy weights give values that round to zero
            operand.copy_(noise[: operand.numel()].view(operand.shape))
        noise.sum()  # evicts L2, as a real layer's weights do
        if not torch.cuda.is_current_stream_capturing():
            torch.cuda._sleep(4_000_000)  # lets the CPU queue all of the layer's kernels
        start, end = events[layer.layer_name]
        start.record()
        output: torch.Tensor = forward(layer, *operands)
        end.record()
        return output

    Attention.forward = timed
    return events


class Bench:
    def __init__(self, job: Job, folder: Path) -> None:
        self.job, self.ids = job, count()
        (folder / "config.json").write_text(json.dumps(job.config))
        architecture = job.config["architectures"][0]
        ModelRegistry.register_model(
            architecture, ModelRegistry.models[architecture].load_model_cls()
        )  # spares a subprocess
        skip_prefill_of_decode_requests()
        self.events = record_attention_events() if job.is_probe else {}
        uncompiled = {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"} if job.is_probe else {}
        self.llm = LLM(
            str(folder),
            load_format="dummy",
            skip_tokenizer_init=True,
            dtype="bfloat16",
            kv_cache_dtype=job.dtype,
            kv_cache_dtype_skip_layers=job.skipped,
            kv_cache_memory_bytes=job.cache_bytes,
            gpu_memory_utilization=0.01,
            max_model_len=job.longest + 64,
            max_num_batched_tokens=CHUNK,
            max_num_seqs=BATCHES[-1],
            enable_prefix_caching=False,
            async_scheduling=not job.is_probe,
            compilation_config={"cudagraph_capture_sizes": BATCHES, **uncompiled},
            kernel_config={"enable_jit_warmup": False},
            kv_transfer_config=KVTransferConfig(
                kv_connector="DecodeBenchConnector", kv_role="kv_both"
            ),
        )
        self.engine = self.llm.llm_engine
        context = self.engine.vllm_config.compilation_config.static_forward_context
        self.layers = [layer for layer in context.values() if hasattr(layer, "kv_cache_dtype")]
        for layer in self.layers:  # bytes below 64 make finite numbers of every type
            torch.empty(0, dtype=torch.uint8, device="cuda").set_(
                layer.kv_cache.untyped_storage()
            ).random_(64)
        for tokens in (2048, CHUNK + 2048):  # compiles Triton's kernels
            self.run("prefill", 1, tokens, 1)
        for batch in (1, 4, 16, 48):
            self.run("decode", batch, 120, 3)

    def run(self, phase: str, batch: int, tokens: int, new_tokens: int) -> list[list[float]] | None:
        """Each step's seconds, by layer for a probe. None if the batch did not fit."""
        prompt = {"prompt_token_ids": [3 + index % 997 for index in range(tokens)]}
        sampling = SamplingParams(
            temperature=0, max_tokens=new_tokens, ignore_eos=True, detokenize=False
        )
        for _ in range(batch):
            self.engine.add_request(f"{phase}{next(self.ids)}", prompt, sampling)
        torch.cuda.synchronize()
        clock, layers, finished = [time.perf_counter()], [], []
        while self.engine.has_unfinished_requests():
            outputs = self.engine.step()
            clock.append(time.perf_counter())
            finished.append(sum(output.finished for output in outputs))
            if self.events:
                torch.cuda.synchronize()
                layers.append(
                    [start.elapsed_time(end) / 1e3 for start, end in self.events.values()]
                )
        if max(finished) < batch:
            return None
        return layers or [[end - start] for start, end in pairwise(clock)]

    def decode(self) -> Iterator[list[float]]:
        """Rows of the batch, the context, and the median microseconds."""
        new_tokens, steady = (6, slice(2, None)) if self.job.is_probe else (14, slice(4, -2))
        for batch, context in self.job.decode_points():
            if steps := self.run("decode", batch, context - new_tokens, new_tokens):
                yield [
                    batch,
                    context,
                    *(
                        round(1e6 * statistics.median(times), 1)
                        for times in zip(*steps[steady], strict=True)
                    ),
                ]

    def prefill(self) -> Iterator[list[float]]:
        """Rows of a prompt's tokens and the least microseconds, until prompts get slow."""
        for tokens in (2048, CHUNK, 2 * CHUNK + 4096, 4 * CHUNK):
            if tokens > self.job.longest:
                return
            runs: list[list[float]] = []
            while len(runs) < 3 and sum(map(sum, runs)) < (0.02 if self.job.is_probe else 0.2):
                steps = self.run("prefill", 1, tokens, 1)
                assert steps is not None
                runs.append([sum(times) for times in zip(*steps, strict=True)])
            best = [min(times) for times in zip(*runs, strict=True)]
            yield [tokens, *(round(1e6 * seconds) for seconds in best)]
            if sum(best) > (0.06 if self.job.is_probe else 0.45):
                return

    def measure(self) -> dict[str, Any]:
        job = self.job
        return {
            "name": job.name,
            "kind": "probe" if job.is_probe else "model",
            "held_out": job.held_out,
            "dtype": job.dtype,
            "skip_layers": job.skipped,
            "backends": sorted({layer.attn_backend.get_name() for layer in self.layers}),
            "config": job.config,
            "decode": list(self.decode()),
            "prefill": list(self.prefill()),
        }


def serve(job: Job, folder: Path, port: int, pipe: multiprocessing.connection.Connection) -> None:
    """Waits for its turn to be timed, and then again, so that its exit disturbs no timing."""
    with (folder / "log").open("w") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    os.environ["VLLM_PORT"] = str(port)
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # the layers are read in this process
    try:
        bench = Bench(job, folder)
        pipe.send(True)
        pipe.recv()
        pipe.send(bench.measure())
        pipe.recv()
    except Exception:
        traceback.print_exc()
    sys.stderr.flush()
    os._exit(0)


class Worker:
    def __init__(self, job: Job, number: int, root: Path) -> None:
        self.job, self.folder, self.began = job, root / str(number), time.time()
        self.folder.mkdir()
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=serve, args=(job, self.folder, 20000 + 20 * number, theirs)
        )
        self.process.start()
        theirs.close()

    def measure(self) -> dict[str, Any] | None:
        ready = time.time()
        try:
            self.pipe.recv()
            self.pipe.send(True)
            result = self.pipe.recv() if self.pipe.poll(30) else None
        except (EOFError, OSError):
            result = None
        ending = (
            ""
            if result
            else " FAILED\n" + (self.folder / "log").read_text(errors="replace")[-2500:]
        )
        times = f"start {ready - self.began:.0f} s, timing {time.time() - ready:.1f} s"
        print(f"{self.job.title}: {times}{ending}", flush=True)
        return result

    def send(self, number: signal.Signals) -> None:
        assert self.process.pid is not None
        os.kill(self.process.pid, number)

    def end(self) -> None:
        self.process.kill()
        self.process.join()


def next_job(jobs: list[Job], workers: list[Worker]) -> Job | None:
    """The first that has a core and memory. Models leave some memory to the probes."""
    free = GPU_BYTES - sum(worker.job.gpu_bytes() for worker in workers)
    in_models = sum(worker.job.gpu_bytes() for worker in workers if not worker.job.is_probe)
    for_models = 0.66 * GPU_BYTES - in_models if jobs and jobs[-1].is_probe else free
    fitting = (
        job for job in jobs if job.gpu_bytes() <= (free if job.is_probe else min(free, for_models))
    )
    return next(fitting, None) if len(workers) < len(os.sched_getaffinity(0)) else None


def run_all(jobs: list[Job], output: Path, deadline: float, root: Path) -> None:
    workers: list[Worker] = []
    numbers, failures_in_a_row = count(), 0
    while (jobs or workers) and time.time() < deadline and failures_in_a_row < 8:
        while job := next_job(jobs, workers):
            jobs.remove(job)
            workers.append(Worker(job, next(numbers), root))
        pipes = multiprocessing.connection.wait([worker.pipe for worker in workers], timeout=1)
        if not pipes:
            continue
        ready = [worker for worker in workers if worker.pipe in pipes]
        workers = [worker for worker in workers if worker not in ready]
        for worker in workers:
            worker.send(signal.SIGSTOP)
        time.sleep(1)  # for the kernels that they have queued
        for worker in ready:
            result = worker.measure()
            failures_in_a_row = 0 if result else failures_in_a_row + 1
            if result:
                with output.open("a") as lines:
                    print(json.dumps(result, separators=(",", ":")), file=lines)
        for worker in workers:
            worker.send(signal.SIGCONT)
        for worker in ready:
            worker.end()
    for worker in workers:
        print(f"{worker.job.title}: unfinished after {time.time() - worker.began:.0f} s")
        worker.end()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output", type=Path)
    parser.add_argument("--seconds", type=float, default=3600, help="stop after this long")
    parser.add_argument(
        "--done", type=Path, help="an earlier output, whose engines are not run again"
    )
    parser.add_argument(
        "--only", default="", help="a pattern for titles such as 'Gemma-3-1B: auto'"
    )
    options = parser.parse_args()
    earlier = map(json.loads, options.done.read_text().splitlines()) if options.done else []
    done = {(line.get("name"), line.get("dtype")) for line in earlier}
    jobs = [
        job
        for job in all_jobs()
        if (job.name, job.dtype) not in done and re.search(options.only, job.title)
    ]
    with tempfile.TemporaryDirectory() as root:
        run_all(jobs, options.output, time.time() + options.seconds, Path(root))


if __name__ == "__main__":
    main()
