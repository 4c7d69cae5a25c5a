#include "tests/core/launch_samples.h"

namespace kvlens::test::launch_files {
namespace {

std::vector<Sample> scripts() {
  return {
      {"Continuations", "serve.sh", &kVllm, "fp8", kSkipping, {16384, {}, 2, 0.95}, R"(#!/bin/sh
# vllm serve old --kv-cache-dtype auto
cd /srv && exec vllm serve org/model \
  --kv-cache-dtype «fp8|int8_per_token_head \
  --kv-cache-dtype-skip-layers 0 3» \
  --max_model_len=16K -tp 2 --gpu-memory-utilization '0.95' \
  --api-key "a # b" > log 2>&1 &
)"},
      {"Conflicts",
       "serve.sh",
       &kVllm,
       "fp8_e5m2",
       "base: fp8",
       {},
       R"(python3 -m vllm.entrypoints.openai.api_server --model m \
«  --kv-cache-dtype-skip-layers 9 10 \
|»  --kv-cache-dtype="«fp8_e5m2|fp8»" "$@"  # mine
)"},
      {"Variables", "run.sh", &kLlamaCpp, "q4_0", "base: q8_0", {4096, 2}, R"(#!/bin/bash
set -euo pipefail
KV=«q4_0|q8_0»  # the cache
CTX=${CTX:-8192}
BIN="$(dirname "$0")/bin"
main() {
  pkill llama-server || true
  echo "starting llama-server -ctk $KV"
  "$BIN/llama-server" -m "$HOME/m.gguf" -c "$CTX" -np 2 -ctk "$KV" -ctv ${KV}
}
main "$@"
)"},
      {"OneVariableForTwoTypes",
       "run.sh",
       &kLlamaCpp,
       "q4_0",
       kMixed,
       {},
       "KV=q4_0\nllama-server -ctk «$KV|q8_0» -ctv $KV -fa «off|on»\n"},
      {"Arrays", "run.sh", &kLlamaCpp, "none", kMixed, {2048}, R"(#!/bin/bash
args=(
  -m m.gguf
  -c 2048  # short«|
  --cache-type-k q8_0
  --cache-type-v q4_0»
)
if [[ -n $DEBUG ]]; then args+=(--verbose); fi
cat <<EOF
It's starting
EOF
exec llama-server "${args[@]}"
)"},
  };
}

std::vector<Sample> scripts_with_environments() {
  return {
      {"Rotation",
       "run.sh",
       &kLlamaCpp,
       "q4_0_unrotated",
       "base: q4_0",
       {},
       "«export LLAMA_ATTN_ROT_DISABLE=1\n|»export LLAMA_ARG_CACHE_TYPE_K=q4_0\nllama-server -ctv "
       "q4_0\n"},
      {"Docker",
       "run.sh",
       &kOllama,
       "none",
       "base: q8_0",
       {8192},
       R"(sudo docker run -d --gpus all --name ollama \
  -e OLLAMA_CONTEXT_LENGTH=8192 \«|
  -e OLLAMA_KV_CACHE_TYPE=q8_0 \
  -e OLLAMA_FLASH_ATTENTION=1 \»
  ollama/ollama:latest
docker exec ollama ollama pull small
)"},
      {"Exports",
       "run.sh",
       &kOllama,
       "q4_0",
       "base: q8_0",
       {},
       "export OLLAMA_KV_CACHE_TYPE='«q4_0|q8_0»'«|\nexport OLLAMA_FLASH_ATTENTION=1»\nollama "
       "serve\n"},
      {"NestedShell",
       "run.sh",
       &kSglang,
       "fp8_e5m2",
       "base: fp8",
       {1000, {}, 4, 0.8},
       "docker run --rm lmsysorg/sglang bash -c \"python3 -m sglang.launch_server --model-path m "
       "--tp 4 \\\n  --mem-fraction-static 0.8 --context-length 1k --kv-cache-dtype "
       "«fp8_e5m2|fp8_e4m3»\"\n"},
      {"TensorRtFlags",
       "run.sh",
       &kTensorRtLlm,
       "none",
       "base: fp8",
       {4096, 8, 2},
       "trtllm-serve serve m --tp_size 2 --max_seq_len 4096 --max_batch_size 8«| --kv_cache_dtype "
       "fp8»\n"}};
}

std::vector<Sample> line_files() {
  return {
      {"Env",
       "ollama.env",
       &kOllama,
       "q4_0",
       "base: q8_0",
       {{}, 4},
       "# mine\nNOTE=it's here\nOLLAMA_KV_CACHE_TYPE=\"«q4_0|q8_0»\" # small\nOLLAMA_NUM_PARALLEL=4"
       "«|\nOLLAMA_FLASH_ATTENTION=1»\n"},
      {"ArgumentsInAVariable",
       "vllm.env",
       &kVllm,
       "fp8",
       kSkipping,
       {},
       "VLLM_ARGS=\"--kv-cache-dtype «fp8|int8_per_token_head --kv-cache-dtype-skip-layers 0 3» "
       "--port 1\"\n"},
      {"DropIn", "override.conf", &kOllama, "none", "base: q4_0", {}, R"([Service]
Environment="OLLAMA_HOST=0.0.0.0" "OLLAMA_FLASH_ATTENTION=«0|1»"«|
Environment="OLLAMA_KV_CACHE_TYPE=q4_0"»
)"},
      {"Unit", "llama.service", &kLlamaCpp, "q4_0", kUnrotated, {32768}, R"([Unit]
Description=llama-server -ctk f16

[Service]
Environment=CTX=32768«|
Environment=LLAMA_ATTN_ROT_DISABLE=1»
ExecStart=/opt/llama-server -m /m.gguf \
# the cache
    --cache-type-k «q4_0|q8_0» --cache-type-v «q4_0|q8_0» \
    -c ${CTX}

[Install]
WantedBy=default.target
)"},
      {"DockerfileList",
       "Dockerfile",
       &kVllm,
       "none",
       kSkipping,
       {4096},
       R"(# syntax=docker/dockerfile:1
FROM vllm/vllm-openai:latest
RUN pip install x
CMD ["org/model", "--max-model-len", "4096"«|, "--kv-cache-dtype", "int8_per_token_head", "--kv-cache-dtype-skip-layers", "0", "3"»]
)"},
      {"DockerfileShell", "Dockerfile", &kLlamaCpp, "q4_0", "base: q8_0", {512}, R"(FROM debian
ENV TYPE=«q4_0|q8_0» \
    LLAMA_ARG_CTX_SIZE=512
CMD /app/llama-server -ctk $TYPE -ctv $TYPE
)"},
      {"Presets", "presets.ini", &kLlamaCpp, "q4_0", kMixed, {8192}, R"(version = 1

[*]
c = 8192
ctk = q4_0

[small]
model = small.gguf ; mine
LLAMA_ARG_CACHE_TYPE_V = q4_0«|
cache-type-k = q8_0»
)"}};
}

std::vector<Sample> compose_files() {
  return {{"ComposeFolded", "compose.yml", &kVllm, "fp8", kSkipping, {16384}, R"(services:
  ui:
    image: open-webui:ollama
    environment: {OLLAMA_BASE_URL: x}
  llm:  # café
    image: vllm/vllm-openai:latest
    command: >
      --model org/model
      --kv-cache-dtype «fp8|int8_per_token_head
      --kv-cache-dtype-skip-layers 0 3»
      --max-model-len ${LEN:-16384}
)"},
          {"ComposeList",
           "compose.yml",
           &kVllm,
           "int8_per_token_head",
           "base: fp8\nignore: [1]",
           {},
           R"(x-base: &base
  image: vllm/vllm-openai
services:
  llm:
    <<: *base
    command:
      - '--kv-cache-dtype'
      - «int8_per_token_head|fp8
      - '--kv-cache-dtype-skip-layers'
      - '1'»
      # mine
      - --port=1
)"},
          {"ComposeFlow", "compose.yml", &kVllm, "fp8", "base: fp8_e5m2", {}, R"(services:
  llm:
    image: example/vllm
    command: [
      "--model=m",
«      "--kv-cache-dtype-skip-layers", "9",
|»      "--kv-cache-dtype=«fp8|fp8_e5m2»"  # mine
    ]
)"},
          {"ComposeEntrypoint",
           "compose.yml",
           &kVllm,
           "fp8",
           "base: fp8_e5m2",
           {{}, {}, 2},
           R"(services:
  llm:
    entrypoint:
      - bash
      - -c
      - |
        start() { exec vllm serve "$$@"; }
        if [ -n "$$FAST" ]; then start "$$@"; else start "$$@" --enforce-eager; fi
      - --
    command: [m, -tp, "${TP:-2}", --kv-cache-dtype, "${KV:-«fp8|fp8_e5m2»}"]
)"}};
}

std::vector<Sample> compose_environments() {
  return {
      {"ComposeWithNoEnvironment", "compose.yml", &kOllama, "none", "base: q8_0", {}, R"(services:
  ollama:
    image: ollama/ollama
    ports: ["11434:11434"]«|
    environment:
      - OLLAMA_KV_CACHE_TYPE=q8_0
      - OLLAMA_FLASH_ATTENTION=1»

volumes: {}
)"},
      {"ComposeMap", "compose.yml", &kLlamaCpp, "none", kMixed, {4096}, R"(services:
    llama:
        environment:
            LLAMA_ARG_CTX_SIZE: 4096«|
            LLAMA_ARG_CACHE_TYPE_K: "q8_0"
            LLAMA_ARG_CACHE_TYPE_V: "q4_0"»
        image: ghcr.io/ggml-org/llama.cpp:server
)"},
      {"ComposeLastVariable",
       "compose.yml",
       &kLlamaCpp,
       "q4_0_unrotated",
       "base: q4_0",
       {},
       R"(services:
  llama:
«    environment:
      - LLAMA_ATTN_ROT_DISABLE=1
|»    command: "llama-server -m \"a b.gguf\" -ctk q4_0 -ctv q4_0"
)"}};
}

std::vector<Sample> other_yaml() {
  return {{"KubernetesArgs", "llm.yaml", &kLlamaCpp, "q4_0", kUnrotated, {4096}, R"x(apiVersion: v1
kind: ConfigMap
metadata: {name: sizes}
data: {CTX: "4096"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: llm}
spec:
  template:
    spec:
      containers:
      - name: server
        image: ghcr.io/ggml-org/llama.cpp:server
        envFrom: [{configMapRef: {name: sizes}}]
        env:
        - name: TYPE
          value: «q4_0|q8_0»«|
        - name: LLAMA_ATTN_ROT_DISABLE
          value: "1"»
        args: [-c, "$(CTX)", -ctk, $(TYPE), -ctv, $(TYPE)]
      - name: proxy
        image: nginx
)x"},
          {"KubernetesShell", "llm.yaml", &kVllm, "none", "base: fp8", {{}, 64}, R"(apiVersion: v1
kind: Pod
spec:
  containers:
    - image: mine
      command: ["/bin/sh", "-c"]
      args:
        - |
          echo starting
          vllm serve $MODEL \
            --max-num-seqs 64«| \
            --kv-cache-dtype fp8»
)"},
          {"LlamaSwap", "config.yaml", &kLlamaCpp, "q4_0", kMixed, {1024}, R"(macros:
  "server": >
    /bin/llama-server --port ${PORT}
  ctx: 4096
models:
  small:
    macros: {ctx: 1024}
    cmd: |
      ${server}
      # -ctk f16
      -c ${ctx}
      -ctk «q4_0|q8_0» -ctv q4_0
)"}};
}

std::vector<Sample> flat_configs() {
  return {
      {"EvalConfig",
       "eval.yaml",
       &kVllm,
       "fp8",
       "base: fp8_e5m2",
       {4096},
       "model_name: org/model\nserver_args: \"--kv-cache-dtype «fp8|fp8_e5m2» --max-model-len "
       "4096\"\n"},
      {"VllmConfig", "serve.yaml", &kVllm, "fp8", kSkipping, {8192, {}, 4, 0.95}, R"(# mine
model:   org/model   # here
kv_cache_dtype: '«fp8|int8_per_token_head»'«|
kv-cache-dtype-skip-layers: [0, 3]»

api-key: !ENV KEY
tensor-parallel-size: 4
max-model-len: 8192
gpu-memory-utilization: 0.95)"},
      {"VllmBlockList", "serve.yaml", &kVllm, "fp8", "base: fp8", {}, R"(kv-cache-dtype: fp8
«kv-cache-dtype-skip-layers:
  - 8  |  »# why
«  - 9
|»port: 1
)"},
      {"VllmJson",
       "serve.yaml",
       &kVllm,
       "none",
       "base: fp8",
       {64},
       "{\n  \"max-model-len\": 64«|,\n  \"kv-cache-dtype\": \"fp8\"»\n}\n"},
      {"TensorRtConfig",
       "trt.yaml",
       &kTensorRtLlm,
       "fp8",
       "base: none",
       {{}, {}, {}, 0.8},
       "kv_cache_config:\n  free_gpu_memory_fraction: 0.8\n«kv_cache_dtype: fp8|  dtype: auto»\n"},
      {"TensorRtNewSection",
       "trt.yaml",
       &kTensorRtLlm,
       "none",
       "base: fp8",
       {{}, 8},
       "max_batch_size: 8\n«|kv_cache_config:\n  dtype: fp8\n»"}};
}

}  // namespace

std::vector<Sample> samples() {
  std::vector<Sample> all;
  for (const std::vector<Sample>& part :
       {scripts(), scripts_with_environments(), line_files(), compose_files(),
        compose_environments(), other_yaml(), flat_configs()})
    all.insert(all.end(), part.begin(), part.end());
  return all;
}

}  // namespace kvlens::test::launch_files
