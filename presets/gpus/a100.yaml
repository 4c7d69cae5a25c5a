kvlens_gpu: 1
title: NVIDIA A100 SXM 80 GB
device: NVIDIA A100-SXM4-80GB
sources:
  - https://github.com/stas00/ml-engineering/blob/master/compute/accelerator/README.md
  - https://github.com/ai-dynamo/aiconfigurator, systems/a100_sxm.yaml
compute_capability: 8.0
memory_gib: 80
bandwidth_gb_per_s: 2039
matrix_tops: {bf16: 312, int8: 624}
vector_tops: 19.5
# Not measured on this GPU: these are the H100's.
compute_efficiency: 0.7
memory_efficiency: 0.91
matrix_overhead_us: 18
vector_overhead_us: 2
merge_overhead_us: 4
heads_per_read: 8
reread_speedup: 1.55
